"""A block laid out for the HMRF passes: flat and padded, with its windows and superpixels.

A "plane" is a flat array with one value for each pixel. A "vector" is `WIDTH` consecutive values of
a plane, which the processor handles at once, and a "lane" is a position in a vector. A pixel's
"window" is its neighbourhood, and its "owner" is its superpixel.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from napari_segscope.core.fast_math import fast_exp
from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.prepared_image import Block
from napari_segscope.core.simd import (
    WIDTH,
    load,
    repeat,
    store,
    zero_planes,
)
from napari_segscope.ndimage.region_graph import region_graph

f32 = np.float32
# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64

# Exponents are held above this, so that no product of a weight is a slow, subnormal number.
_MIN_EXPONENT = -50

# A thread describes superpixels with about this many runs at a time.
_RUNS_PER_CHUNK = 2**13


class Layout:
    """Flat planes with a margin, so that a neighbour is a fixed offset away and always exists."""

    def __init__(self, block: Block, window: int) -> None:
        self.shape = block.inside.shape
        steps = np.array(block.spacing) / min(block.spacing)
        margins = np.minimum(np.maximum(window // 2 // steps, 1), np.array(self.shape) - 1)
        margins = margins.astype(int)
        self._margins = margins
        # The z and y axes have a margin at both ends. Along x, the margin between two rows serves
        # both.
        self._padded = tuple(int(n) for n in self.shape + margins * [2, 2, 1])
        self.length = WIDTH * (math.prod(self._padded) // WIDTH + 4)
        strides = np.array([self._padded[1] * self._padded[2], self._padded[2], 1])
        self.faces = strides[margins > 0]
        """The offset of the next pixel along each axis."""
        moves = np.array(list(itertools.product(*(range(-m, m + 1) for m in margins))))
        moves = moves[len(moves) // 2 + 1 :]
        self.offsets = moves @ strides
        """The flat offset of one of each pair of opposite neighbours in the window."""
        reached = np.r_[0, self.offsets, -self.offsets]
        self._nearby = np.unique(np.r_[reached, reached + WIDTH - 1] // WIDTH)
        self.distances = np.linalg.norm(moves * steps, axis=1)
        self.stretch = self.distances / np.linalg.norm(moves, axis=1)
        """How many times further each neighbour is than it would be with cubic voxels."""
        self.inside = np.zeros(self.length, bool)
        self.view(self.inside)[...] = block.inside
        # The 16 flags of a vector are read as two 64-bit words, which is quicker than `any`.
        self.starts = WIDTH * np.flatnonzero(self.inside.view(np.uint64).reshape(-1, 2) @ [1, 1])
        """The first index of each vector that holds a pixel."""

    def view(self, flat: Array) -> Array:
        """Return a view of the (..., Z, Y, X) pixels in (..., length) planes."""
        padded = flat[..., WIDTH : WIDTH + math.prod(self._padded)]
        z, y, x = (slice(m, m + n) for m, n in zip(self._margins, self.shape, strict=True))
        return padded.reshape(*flat.shape[:-1], *self._padded)[..., z, y, x]

    def spread(self, bits: Array) -> Array:
        """Return, for each vector, the union of `bits` over the vectors that its windows reach."""
        spread = np.zeros_like(bits)
        for step in self._nearby.tolist():
            length = max(len(bits) - abs(step), 0)
            spread[max(-step, 0) :][:length] |= bits[max(step, 0) :][:length]
        return spread

    def planes(self, values: Array) -> Array:
        """Lay (C, Z, Y, X) values out as (C, length) float32 planes."""
        flat = zero_planes(len(values), self.length)
        self.view(flat)[...] = values
        return flat


class Runs(NamedTuple):
    """The pixels of each superpixel, as runs that each lie within one vector."""

    first: Array
    """The index of each superpixel's first run, and at the end the number of runs.

    Superpixel 0 is the outside, and has no runs.
    """
    starts: Array
    lengths: Array


class SuperpixelContext:
    """The weights and means that follow from the superpixels, and are the same in every pass."""

    def __init__(self, layout: Layout, values: Array, superpixels: Array, count: int) -> None:
        self.count = count
        self.owners = np.zeros(layout.length, np.int32)
        """Each pixel's superpixel, and 0 outside the mask."""
        layout.view(self.owners)[...] = superpixels
        self.runs = _runs(self.owners, count)
        self.terms = np.zeros((count_terms(len(values)), count + 1), f32)
        """The mean of `expand`'s terms over each superpixel."""
        self.contributions = _depths(layout, self.owners)
        """The (1, length) weight of each pixel in its superpixel.

        A superpixel's weights sum to 1.
        """
        means = np.zeros_like(values)
        arrays = self.runs, values, self.terms, means, self.contributions
        size = _RUNS_PER_CHUNK * count // max(len(self.runs.starts), 1)

        def describe(start: int, stop: int) -> None:
            _describe(*arrays, start + 1, stop + 1)

        run_chunks(describe, count, size)

        graph = region_graph(superpixels, count)
        colours = self.terms[1 : 1 + len(values)]
        steps = ((colours[:, graph.pairs[:, 0]] - colours[:, graph.pairs[:, 1]]) ** 2).sum(axis=0)
        # This is the mean squared difference in colour across the superpixels' borders.
        contrast = (steps * graph.lengths).sum() / max(graph.lengths.sum(), 1)
        self.weights = zero_planes(len(layout.offsets), layout.length)
        """How much each pixel and its neighbour at each offset count for one another."""
        closeness = (1 / (1 + layout.distances)).astype(f32)
        rate = f32(0.5 / max(contrast, 1e-6))
        window = means, layout.offsets, closeness, rate, self.weights

        def weigh(start: int, stop: int) -> None:
            _weigh(layout.starts[start:stop], *window)

        run_chunks(weigh, len(layout.starts), 2**11)


def count_terms(n_channels: int) -> int:
    """Return the number of rows that `expand` writes."""
    return (n_channels + 1) * (n_channels + 2) // 2


@inline
def expand(values: Array, at: Any, terms: Array, to: Any) -> None:
    """Write 1, the channels, and their products in the order of `np.tril_indices`, from lane `to`.

    A Gaussian's log density is a weighted sum of these terms, and its fit needs only their sums.
    """
    store(terms, 0, to, repeat(1))
    row = 1 + len(values)
    for channel in range(len(values)):
        value = load(values, channel, at)
        store(terms, 1 + channel, to, value)
        for other in range(channel + 1):
            store(terms, row, to, value * load(values, other, at))
            row += 1


def _runs(owners: Array, count: int) -> Runs:
    """Split the flat superpixel labels into runs, and sort the runs by superpixel."""
    begins = np.r_[True, owners[1:] != owners[:-1]]
    begins[::WIDTH] = True
    starts = np.flatnonzero(begins).astype(np.uint32)
    lengths = np.diff(starts, append=len(owners)).astype(np.uint8)
    owned_by = owners[starts]
    sizes = np.bincount(owned_by, minlength=count + 1)
    order = np.argsort(owned_by.astype(np.min_scalar_type(count)), kind="stable")[sizes[0] :]
    return Runs(np.r_[0, np.cumsum(sizes) - sizes[0]], starts[order], lengths[order])


def _depths(layout: Layout, owners: Array) -> Array:
    """Return a (1, length) plane with 1 on a superpixel's rim, 2 next to it and 3 further in."""
    rim = np.zeros(len(owners), bool)
    for face in layout.faces:
        differs = owners[face:] != owners[:-face]
        rim[face:] |= differs
        rim[:-face] |= differs
    near = rim.copy()
    for face in layout.faces:
        near[face:] |= rim[:-face]
        near[:-face] |= rim[face:]
    return (np.uint8(3) - rim - near).astype(f32)[None]


@kernel
def _describe(
    runs: Runs,
    values: Array,
    averages: Array,
    means: Array,
    contributions: Array,
    start: int,
    stop: int,
) -> None:
    """Describe the superpixels from `start` to `stop`.

    `averages` gets each superpixel's mean of `expand`'s terms, and `means` gets its mean colour at
    each of its pixels. `contributions` comes in with each pixel's depth. That is multiplied by the
    pixel's closeness to the mean colour, and scaled to sum to 1 over the superpixel.
    """
    first, starts, lengths = runs
    n_channels = len(values)
    for owner in range(start, stop):
        own_runs = range(u64(first[owner]), u64(first[owner + 1]))
        size = 0
        for run in own_runs:
            size += lengths[run]

        averages[0, owner] = 1
        row = 1 + n_channels
        variance = 0.0
        for channel in range(n_channels):
            for other in range(channel + 1):
                value_sum = 0.0
                product_sum = 0.0
                for run in own_runs:
                    for i in range(u64(starts[run]), u64(starts[run] + lengths[run])):
                        value_sum += values[channel, i]
                        product_sum += values[channel, i] * values[other, i]
                averages[1 + channel, owner] = value_sum / size
                averages[row, owner] = product_sum / size
                row += 1
            # The last product was that of the channel with itself.
            variance += averages[row - 1, owner] - averages[1 + channel, owner] ** 2

        rate = f32(0.5 / max(variance, 0.01))
        weight_sum = 0.0
        for run in own_runs:
            for i in range(u64(starts[run]), u64(starts[run] + lengths[run])):
                square = f32(0)
                for channel in range(n_channels):
                    means[channel, i] = averages[1 + channel, owner]
                    square += (values[channel, i] - means[channel, i]) ** 2
                contributions[0, i] *= math.exp(max(-square * rate, f32(_MIN_EXPONENT)))
                weight_sum += contributions[0, i]
        for run in own_runs:
            for i in range(u64(starts[run]), u64(starts[run] + lengths[run])):
                contributions[0, i] /= weight_sum


@kernel
def _weigh(
    starts: Array, means: Array, offsets: Array, closeness: Array, rate: Any, weights: Array
) -> None:
    """Write the weight between each pixel and its neighbours, from their superpixels' means.

    `weights` must be zero from the first of `starts` to the last.
    """
    # `fast_exp` saves 0.35 s on a photograph of 12 million pixels.
    first = np.uint64(starts[0])
    stop = np.uint64(starts[-1] + WIDTH)
    for j in range(len(offsets)):
        ahead = np.uint64(offsets[j])
        nearness = closeness[j]
        for channel in range(len(means)):
            for i in range(first, stop):
                step = means[channel, i + ahead] - means[channel, i]
                weights[j, i] += step * step
        for i in range(first, stop):
            weights[j, i] = fast_exp(max(-weights[j, i] * rate, f32(_MIN_EXPONENT))) * nearness
