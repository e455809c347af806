"""Decides which neighbouring pieces merge first.

The cost of a merge is the information that is lost when two regions share one colour histogram,
which is half of their G statistic. It is multiplied by the mean gradient along their border, and
divided by the square root of the border's length. Dividing by the length itself, as in Mumford-Shah
region merging, would keep small, distinct regions at the expense of large ones.

A "piece" is a connected part of one class, and a "region" is one or more merged pieces.
"""

from typing import Any

import numpy as np

from napari_segscope.core.errors import require_memory
from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block
from napari_segscope.ndimage.colour import lab
from napari_segscope.ndimage.merging import Merges, Merging, merge, merge_steps
from napari_segscope.ndimage.region_graph import region_graph
from napari_segscope.segment.hmrf.start import blurred

f32 = np.float32

# These index the columns of a region's sums. The histogram fills all the remaining columns.
_SIZE, _PAINTED, _HISTOGRAM = range(3)
# Each loss is raised by about this many nats for each pixel of the smaller region. Otherwise all
# regions with equal histograms would tie at 0, whatever their sizes and borders.
_TIE_BREAK = 0.01
# For each number of channels, this gives the number of histogram bins along each channel, and their
# width in standard deviations.
_BINS = {1: (12, 0.4), 2: (8, 0.5), 3: (4, 0.8)}


def merge_pieces(block: Block, pieces: Array, count: int, painted: Array) -> Merges:
    """Merge (Z, Y, X) pieces as far as they go. Two `painted` pieces are never merged."""
    colours = lab(block, snap=True)
    histograms = _histograms(colours, block, pieces, count)
    sums = np.column_stack([histograms.sum(axis=1), painted, histograms])
    edges = _gradient(blurred(colours, block, 1.0), block)
    graph = region_graph(pieces, count, block.spacing, edges)
    return merge(graph, sums, rule=_by_lost_information)


def _gradient(values: Array, block: Block) -> Array:
    """Return the (Z, Y, X) length of the gradient over all channels, within the mask."""
    squares = np.zeros(block.inside.shape, f32)
    for axis, step in enumerate(block.spacing):
        inside = np.moveaxis(block.inside, axis, 0)
        total = np.moveaxis(squares, axis, 0)
        scale = (inside[2:] & inside[:-2]) * f32(min(block.spacing) / step / 2)
        for channel in np.moveaxis(values, axis + 1, 1):
            total[1:-1] += ((channel[2:] - channel[:-2]) * scale) ** 2
    return np.sqrt(squares, out=squares)


def _histograms(colours: Array, block: Block, pieces: Array, count: int) -> Array:
    """Return each piece's joint histogram of the three channels that vary most, as a row."""
    channels = colours.reshape(len(colours), -1)
    if not count:
        return np.zeros((1, 1))
    inside = np.flatnonzero(block.inside)
    sample = channels[:, inside[:: len(inside) // 4096 + 1]]
    means = sample.mean(axis=1)
    deviations = sample.std(axis=1) + 1
    used = np.argsort(-deviations, kind="stable")[:3]
    n_bins, width = _BINS[len(used)]
    require_memory(32 * count * n_bins ** len(used), "use a mask, or a larger softness")
    index = pieces.reshape(-1).astype(np.int64)
    for channel in used:
        place = (channels[channel] - means[channel]) / f32(width * deviations[channel]) + n_bins / 2
        index *= n_bins
        index += place.clip(0, n_bins - 1).astype(np.uint8)
    return np.bincount(index, minlength=(count + 1) * n_bins ** len(used)).reshape(count + 1, -1)


@inline
def _mixing_entropy(first: Any, second: Any) -> Any:
    """Return the nats that it takes to say which pixels are which, given two positive counts."""
    total = first + second
    return first * np.log(total / first) + second * np.log(total / second)


@inline
def _cost(sums: Array, a: Any, b: Any, length: Any, strength: Any, settings: Array) -> Any:
    """Return the cost of merging two regions. `strength` is the gradient summed on their border."""
    if sums[a, _PAINTED] > 0 and sums[b, _PAINTED] > 0:
        return np.inf
    size_a = sums[a, _SIZE]
    size_b = sums[b, _SIZE]
    # The loss is the mutual information between a pixel's bin and its region, over all pixels.
    loss = _mixing_entropy(size_a, size_b)
    for column in range(_HISTOGRAM, sums.shape[1]):
        count_a = sums[np.uint32(a), column]
        count_b = sums[np.uint32(b), column]
        if count_a * count_b > 0:
            loss -= _mixing_entropy(count_a, count_b)
    loss += _TIE_BREAK * size_a * size_b / (size_a + size_b)
    mean_gradient = strength / length
    return loss * mean_gradient / np.sqrt(length)


@kernel
def _by_lost_information(state: Merging, start: int, stop: int) -> int:
    return merge_steps(state, start, stop, _cost)
