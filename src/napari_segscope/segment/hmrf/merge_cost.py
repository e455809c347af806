"""Which neighbouring pieces merge first.

A logistic model gives the chance that a person would draw a border between two regions. Its
weights were fitted on every other photograph of the Berkeley validation set, and checked on the
rest. Pairs that likely belong together merge in order of that chance. The others are also weighed
by their sizes, because merging them misplaces as many pairs of pixels as their product.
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
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.segment.hmrf.start import blurred

f32 = np.float32

_SIZE, _PAINTED, _ROUGHNESS, _HISTOGRAM = range(4)
_LIKELY_TOGETHER = 0.4
_BINS = {1: (12, 0.4), 2: (8, 0.5), 3: (4, 0.8)}
"""By number of channels: the bins along each, and their width in standard deviations."""


def merge_pieces(block: Block, pieces: Array, count: int, painted: Array) -> Merges:
    """Merge (Z, Y, X) pieces as far as they go. No two that are `painted` ever meet."""
    colours = lab(block, snap=True)
    shades = colours[:1] if block.colour else colours
    roughness = np.log(_gradient(shades, block) + f32(0.5))
    size, roughness = region_sums(pieces, count, roughness[None]).T
    sums = np.column_stack([size, painted, roughness, _histograms(colours, block, pieces, count)])
    edges = _gradient(blurred(shades, block, 1.0), block)
    whole = max(size[1:].sum(), 1)
    n_axes = max(sum(n > 1 for n in pieces.shape), 1)
    graph = region_graph(pieces, count, block.spacing, edges)
    return merge(graph, sums, rule=_by_chance, settings=(whole, whole ** (1 - 1 / n_axes)))


def _gradient(values: Array, block: Block) -> Array:
    """(Z, Y, X): the length of the central difference over all channels, within the mask."""
    squares = np.zeros(block.inside.shape, f32)
    for axis, step in enumerate(block.spacing):
        inside = np.moveaxis(block.inside, axis, 0)
        total = np.moveaxis(squares, axis, 0)
        scale = (inside[2:] & inside[:-2]) * f32(min(block.spacing) / step / 2)
        for channel in np.moveaxis(values, axis + 1, 1):
            total[1:-1] += ((channel[2:] - channel[:-2]) * scale) ** 2
    return np.sqrt(squares, out=squares)


def _histograms(colours: Array, block: Block, pieces: Array, count: int) -> Array:
    """(count + 1, bins): each piece's joint histogram of the three channels that vary most."""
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
def _cost(sums: Array, a: Any, b: Any, length: Any, strength: Any, settings: Array) -> Any:
    size_a = sums[a, _SIZE]
    size_b = sums[b, _SIZE]
    overlap = 0.0
    for column in range(_HISTOGRAM, sums.shape[1]):
        overlap += np.sqrt(sums[np.uint32(a), column] * sums[np.uint32(b), column])
    geometric = np.sqrt(size_a * size_b) / settings[0]
    union = (size_a + size_b) / settings[0]
    texture = abs(sums[a, _ROUGHNESS] / size_a - sums[b, _ROUGHNESS] / size_b)
    odds = (
        6.55
        * (geometric**2 / union) ** 0.59
        * union**0.1
        * (length / settings[1]) ** -0.55
        * (1.05 - overlap / np.sqrt(size_a * size_b)) ** 0.91
        * (strength / length + 0.2) ** 0.81
        * (texture + 0.3) ** 0.42
    )
    doubt = odds / (1 + odds) - _LIKELY_TOGETHER
    if sums[a, _PAINTED] > 0 and sums[b, _PAINTED] > 0:
        return np.inf
    return doubt * geometric if doubt > 0 else doubt


@kernel
def _by_chance(state: Merging, start: int, stop: int) -> int:
    return merge_steps(state, start, stop, _cost)
