"""Decides which neighbouring pieces merge first.

A logistic model gives the probability that a person would draw a border between two regions. Pairs
that likely belong together merge in the order of that probability. The other pairs are also weighed
by their sizes, because merging them misplaces as many pairs of pixels as the product of the sizes.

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
from napari_segscope.ndimage.region_graph import RegionGraph, region_graph
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.segment.hmrf.start import blurred

f32 = np.float32

# The odds of a border are this factor, times each of `border_features` to its exponent. The seven
# weights were fitted on every other photograph of the Berkeley validation set, and checked on the
# rest. `tools/fit_merge_cost.py` fits the same photographs, but does not reproduce these numbers:
# its weights differ a little, and score about as well. Weights that were fitted on generated
# collages instead lowered the Rand index of the other photographs from 0.79 to 0.65.
ODDS_FACTOR = 6.55
EXPONENTS = (0.59, 0.1, -0.55, 0.91, 0.81, 0.42)

# These index the columns of a region's sums. The histogram fills all the remaining columns.
_SIZE, _PAINTED, _ROUGHNESS, _HISTOGRAM = range(4)
# Two regions likely belong together if a border between them is less probable than this.
_LIKELY_TOGETHER = 0.4
# For each number of channels, this gives the number of histogram bins along each channel, and their
# width in standard deviations.
_BINS = {1: (12, 0.4), 2: (8, 0.5), 3: (4, 0.8)}


def merge_pieces(block: Block, pieces: Array, count: int, painted: Array) -> Merges:
    """Merge (Z, Y, X) pieces as far as they go. Two `painted` pieces are never merged."""
    graph, sums, settings = describe_pieces(block, pieces, count, painted)
    return merge(graph, sums, rule=_by_probability, settings=settings)


def describe_pieces(
    block: Block, pieces: Array, count: int, painted: Array
) -> tuple[RegionGraph, Array, tuple[float, float]]:
    """Return the pieces' graph, their sums and the settings, as `border_features` takes them."""
    colours = lab(block, snap=True)
    shades = colours[:1] if block.colour else colours
    roughness = np.log(_gradient(shades, block) + f32(0.5))
    size, roughness = region_sums(pieces, count, roughness[None]).T
    sums = np.column_stack([size, painted, roughness, _histograms(colours, block, pieces, count)])
    edges = _gradient(blurred(shades, block, 1.0), block)
    total_size = max(size[1:].sum(), 1)
    n_axes = max(sum(n > 1 for n in pieces.shape), 1)
    graph = region_graph(pieces, count, block.spacing, edges)
    return graph, sums, (total_size, total_size ** (1 - 1 / n_axes))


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
def border_features(
    sums: Array, a: Any, b: Any, length: Any, strength: Any, settings: Array
) -> tuple[Any, ...]:
    """Return the six positive features of the border between regions `a` and `b`.

    `strength` is the gradient summed along the border. `settings` holds the size of the whole
    image, and that of a cross-section through it.
    """
    size_a = sums[a, _SIZE]
    size_b = sums[b, _SIZE]
    overlap = 0.0
    for column in range(_HISTOGRAM, sums.shape[1]):
        overlap += np.sqrt(sums[np.uint32(a), column] * sums[np.uint32(b), column])
    geometric = np.sqrt(size_a * size_b) / settings[0]
    union = (size_a + size_b) / settings[0]
    texture = abs(sums[a, _ROUGHNESS] / size_a - sums[b, _ROUGHNESS] / size_b)

    # The small constants keep the logarithms of the last three features finite.
    reduced_size = geometric**2 / union
    relative_length = length / settings[1]
    histogram_distance = 1.05 - overlap / np.sqrt(size_a * size_b)
    edge_strength = strength / length + 0.2
    return reduced_size, union, relative_length, histogram_distance, edge_strength, texture + 0.3


@inline
def _cost(sums: Array, a: Any, b: Any, length: Any, strength: Any, settings: Array) -> Any:
    """Return the cost of merging two regions, which is negative if they likely belong together."""
    if sums[a, _PAINTED] > 0 and sums[b, _PAINTED] > 0:
        return np.inf
    features = border_features(sums, a, b, length, strength, settings)
    odds = ODDS_FACTOR
    for index in range(len(EXPONENTS)):
        odds *= features[index] ** EXPONENTS[index]
    excess = odds / (1 + odds) - _LIKELY_TOGETHER
    if excess <= 0:
        return excess
    mean_size = np.sqrt(sums[a, _SIZE] * sums[b, _SIZE]) / settings[0]
    return excess * mean_size


@kernel
def _by_probability(state: Merging, start: int, stop: int) -> int:
    return merge_steps(state, start, stop, _cost)
