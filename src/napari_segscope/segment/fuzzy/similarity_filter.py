"""The filter of Cai, Chen and Zhang (2007), for fuzzy c-means on noisy images.

Each pixel becomes a mean of its neighbours, weighted by how near and how similar they are.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import add_halo, box_shape, relative
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, LIGHT_CHUNK_PIXELS, run_chunks, run_rows
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.simd import WIDTH, decay, if_less, load, repeat, store_first, total
from napari_segscope.ndimage.histogram import histogram
from napari_segscope.ndimage.impulse_noise import Neighbourhoods
from napari_segscope.segment.model import BlockModel
from napari_segscope.segment.points import Points, painted_means

# Above each noise level, the filter needs this many neighbours. The noise level is a fraction of
# the gap between classes.
_NEIGHBOURS_NEEDED = {0.05: 8, 0.08: 24}
# An automatically chosen window is at most this many pixels wide.
_MAX_AUTOMATIC_WINDOW = 7

# This value marks padding and pixels outside the mask. Real values lie between 0 and 1.
_OUTSIDE = -1.0

# Fitting and labelling share the filtered copy of a block, while the image keeps that block.
_filtered: WeakKeyDictionary[Block, tuple["SimilarityFilter", Block]] = WeakKeyDictionary()


@dataclass(frozen=True)
class SimilarityFilter:
    """The filter, laid out on one image's grid."""

    window: int
    """The filter's width in pixels along the finest axis; 1 leaves the image unchanged."""
    steps: tuple[float, ...]
    """The step along z, y and x in units of the finest; infinite where the image is flat."""
    spatial_scale: float
    grey_scale: float

    @classmethod
    def of(
        cls,
        prepared: PreparedImage,
        n_classes: int,
        window: int | None,
        spatial_scale: float,
        grey_scale: float,
    ) -> Self:
        """Return the filter for an image. Without a `window`, the noise decides the width."""
        sample = Neighbourhoods.of(prepared)
        if len(np.unique(sample.pixels.round(3))) < n_classes:
            # This refuses too many classes now, before filtering creates new values for them.
            Points.of(prepared, n_classes, grey=True)
        chosen = cls(window or 1, _steps_of(prepared), spatial_scale, grey_scale)
        if window is None:
            noise = sample.noise * (n_classes - 1)
            needed = max((n for level, n in _NEIGHBOURS_NEEDED.items() if noise > level), default=0)
            while chosen.n_neighbours < needed and chosen.window < _MAX_AUTOMATIC_WINDOW:
                chosen = replace(chosen, window=chosen.window + 2)
        return chosen

    @property
    def reach(self) -> tuple[int, ...]:
        """Return the filter's radius in pixels along z, y and x."""
        return tuple(math.ceil(self.window // 2 / step - 0.5) for step in self.steps)

    @property
    def n_neighbours(self) -> int:
        """Return the number of pixels that a mean is taken over."""
        return math.prod(2 * reach + 1 for reach in self.reach) - 1

    def points(self, prepared: PreparedImage, n_classes: int) -> Points:
        """Return the histogram of the filtered image."""
        halo = max(self.reach)

        def tally(block: Block) -> Array:
            box = add_halo(block.box, halo, prepared.box[1:])
            wider = block if box == block.box else prepared.block(block.frame, box)
            grey = self.apply(wider).grey[relative(block.box, box)]
            return histogram(np.ascontiguousarray(grey), block.inside)

        painted = painted_means(prepared, n_classes, grey=True)
        progress.report("Filtering")
        merged = np.asarray(sum(prepared.map_blocks(tally, halo, "Filtering")))
        if self.n_neighbours and np.count_nonzero(merged[:, 0]) < n_classes:
            raise SegscopeError(
                f"The filter leaves too few grey levels for {n_classes} classes; set window to 1."
            )
        return Points.from_histogram(merged, painted, n_classes)

    def apply(self, block: Block) -> Block:
        """Return a grey block of the filtered brightness."""
        known = _filtered.get(block)
        if known is None or known[0] != self:
            grey = self._filter(block.grey, block.inside) if self.n_neighbours else block.grey
            known = self, replace(block, values=grey[None], colour=False)
            _filtered[block] = known
        return known[1]

    def _filter(self, grey: Array, inside: Array) -> Array:
        reach = np.minimum(self.reach, np.subtract(grey.shape, 1))
        shifts = np.array(list(itertools.product(*(range(-r, r + 1) for r in reach))))
        shifts = shifts[shifts.any(axis=1)]
        if not len(shifts):
            return grey
        distances = (np.abs(shifts) * np.where(reach > 0, self.steps, 0)).max(axis=1)
        spatial_terms = ((distances - distances.min()) / self.spatial_scale).astype(np.float32)

        # The kernel reads a flat, padded copy, in which each neighbour has a fixed offset.
        depth, height, width = grey.shape + 2 * reach
        strides = np.array([height * width, width, 1])
        padded = np.empty(depth * height * width + WIDTH, np.float32)
        run_chunks(lambda a, b: padded[a:b].fill(_OUTSIDE), len(padded), LIGHT_CHUNK_PIXELS)
        z, y = np.ogrid[: grey.shape[0], : grey.shape[1]]
        starts = (z * strides[0] + y * strides[1] + reach @ strides).ravel()
        rows = grey.reshape(len(starts), -1)
        keep = inside.reshape(len(starts), -1)
        run_rows(lambda a, b: _pad(rows[a:b], keep[a:b], starts[a:b], padded), grey.shape)

        offsets = shifts @ strides
        length = grey.shape[2]
        filtered = np.empty((1, grey.size + WIDTH), np.float32)

        def work(a: int, b: int) -> None:
            _filter(
                padded[None],
                starts,
                offsets,
                spatial_terms,
                self.grey_scale,
                length,
                a,
                b,
                filtered,
            )

        run_rows(work, grey.shape, 32 * CHUNK_PIXELS // len(offsets))
        return filtered[0, : grey.size].reshape(grey.shape)


def _steps_of(prepared: PreparedImage) -> tuple[float, ...]:
    steps = np.where(np.array(box_shape(prepared.box[1:])) > 1, prepared.grid.spacing, np.inf)
    return tuple((steps / (steps.min() if np.isfinite(steps).any() else 1)).tolist())


class FilteredModel(BlockModel):
    """A model of grey levels that sees each block through the filter."""

    def __init__(self, similarity: SimilarityFilter, levels: BlockModel) -> None:
        self.similarity = similarity
        self.levels = levels
        self.centres = levels.centres
        self.sizes = levels.sizes
        self.halo = max(similarity.reach)

    def adapted_to(self, prepared: PreparedImage) -> Self:
        """Return the same model, with the filter on the grid of another image."""
        return type(self)(replace(self.similarity, steps=_steps_of(prepared)), self.levels)

    def classify(self, block: Block) -> Array:
        """Return the class of each pixel's filtered value."""
        return self.levels.classify(self.similarity.apply(block))

    def memberships(self, block: Block) -> Array:
        """Return the memberships of each pixel's filtered value."""
        return self.levels.memberships(self.similarity.apply(block))


@kernel
def _pad(rows: Array, inside: Array, starts: Array, padded: Array) -> None:
    """Copy rows into the padded array, marking the pixels outside the mask."""
    for row in range(len(rows)):
        start = np.uint64(starts[row])
        for x in range(np.uint64(rows.shape[1])):
            value = rows[row, x]
            padded[start + x] = value if inside[row, x] else np.float32(_OUTSIDE)


@kernel
def _filter(
    padded: Array,
    starts: Array,
    offsets: Array,
    spatial_terms: Array,
    grey_scale: float,
    width: int,
    start: int,
    stop: int,
    filtered: Array,
) -> None:
    """Filter the rows from `start` to `stop`, a vector of `WIDTH` pixels at a time.

    A first loop over the neighbours measures their mean squared difference from the pixel. A second
    loop takes the weighted mean. Negative values are outside, and are skipped.
    """
    # The explicit vectors save 0.15 s on a volume of 256 cubed, or 0.7 s with a window of 5.
    for row in range(start, stop):
        for x in range(0, width, WIDTH):
            at = starts[row] + x
            own = load(padded, 0, at)
            mean = repeat(0)
            if total(if_less(own, 0, 0, 1)) > 0:
                count = repeat(0)
                squares = repeat(1e-20)
                for offset in offsets:
                    other = load(padded, 0, at + offset)
                    difference = if_less(other, 0, 0, other - own)
                    count += if_less(other, 0, 0, 1)
                    squares += difference * difference
                sharpness = count / (squares * grey_scale)
                weights = repeat(1e-30)
                weighted_sum = repeat(0)
                for n in range(len(offsets)):
                    other = load(padded, 0, at + offsets[n])
                    difference = other - own
                    weight = if_less(
                        other, 0, 0, decay(spatial_terms[n] + difference * difference * sharpness)
                    )
                    weights += weight
                    weighted_sum += weight * difference
                mean = if_less(own, 0, 0, own + weighted_sum / weights)
            store_first(filtered, 0, row * width + x, mean, min(width - x, WIDTH))
