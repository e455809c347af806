"""Cai's filter, a mean of each pixel's neighbours weighted by how near and how alike they are."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.grid import box_shape, grown, relative
from napari_segscope.core.histogram import histogram
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.picture import Block, Picture
from napari_segscope.core.pool import CHUNK_PIXELS, run_rows
from napari_segscope.core.scalar import f32, fast_exp
from napari_segscope.segment.impulses import Neighbourhoods
from napari_segscope.segment.model import Model
from napari_segscope.segment.points import Points, painted_means

# From which noise, as a share of the gap between evenly spread classes, how many neighbours it takes.
_NEIGHBOURS_NEEDED = {0.05: 8, 0.08: 24}
_WIDEST_CHOSEN = 7

# Rows are filtered in whole tiles, so that no pixel falls to a loop's slow, scalar remainder.
_TILE = 64
_OUTSIDE = -1.0

# Fitting and labelling share one filtering of a block, for as long as its picture keeps the block.
_filtered: WeakKeyDictionary[Block, tuple["SimilarityFilter", Block]] = WeakKeyDictionary()


@dataclass(frozen=True)
class SimilarityFilter:
    """The filter, laid out on one picture's grid."""

    window: int
    """Its width in pixels along the finest axis; 1 leaves the picture as it is."""
    steps: tuple[float, ...]
    """The step along z, y and x in units of the finest; infinite where the picture is flat."""
    spatial_scale: float
    grey_scale: float

    @classmethod
    def of(
        cls,
        picture: Picture,
        n_classes: int,
        window: int | None,
        spatial_scale: float,
        grey_scale: float,
    ) -> Self:
        """The filter for a picture. Without a `window`, the narrowest that its noise allows."""
        steps = np.where(np.array(box_shape(picture.box[1:])) > 1, picture.grid.spacing, np.inf)
        steps /= steps.min() if np.isfinite(steps).any() else 1
        sample = Neighbourhoods.of(picture)
        if len(np.unique(sample.pixels.round(3))) < n_classes:
            # Refuses too many classes now, before filtering makes up values for them.
            Points.of(picture, n_classes, grey=True)
        chosen = cls(window or 1, tuple(steps.tolist()), spatial_scale, grey_scale)
        if window is None:
            noise = sample.noise * (n_classes - 1)
            needed = max((n for level, n in _NEIGHBOURS_NEEDED.items() if noise > level), default=0)
            while chosen.n_neighbours < needed and chosen.window < _WIDEST_CHOSEN:
                chosen = replace(chosen, window=chosen.window + 2)
        return chosen

    @property
    def reach(self) -> tuple[int, ...]:
        """How many pixels it looks along z, y and x."""
        return tuple(math.ceil(self.window // 2 / step - 0.5) for step in self.steps)

    @property
    def n_neighbours(self) -> int:
        """How many pixels a mean is taken over."""
        return math.prod(2 * reach + 1 for reach in self.reach) - 1

    def points(self, picture: Picture, n_classes: int) -> Points:
        """The histogram of the filtered picture."""
        halo = max(self.reach)

        def tally(block: Block) -> Array:
            box = grown(block.box, halo, picture.box[1:])
            wider = block if box == block.box else picture.block(block.frame, box)
            grey = self.apply(wider).grey[relative(block.box, box)]
            return histogram(np.ascontiguousarray(grey), block.inside)

        painted = painted_means(picture, n_classes, grey=True)
        progress.report("Filtering")
        tallies = picture.map_blocks(tally, halo, "Filtering")
        return Points.from_histogram(np.asarray(sum(tallies)), painted, n_classes)

    def apply(self, block: Block) -> Block:
        """A grey block of the filtered brightness."""
        known = _filtered.get(block)
        if known is None or known[0] != self:
            grey = self._filter(block.grey, block.inside) if self.n_neighbours else block.grey
            known = _filtered[block] = self, replace(block, values=grey[None], colour=False)
        return known[1]

    def _filter(self, grey: Array, inside: Array) -> Array:
        reach = np.minimum(self.reach, np.subtract(grey.shape, 1))
        shifts = np.array([s for s in itertools.product(*(range(-r, r + 1) for r in reach))])
        shifts = shifts[shifts.any(axis=1)]
        if not len(shifts):
            return grey
        distances = (np.abs(shifts) * np.where(reach > 0, self.steps, 0)).max(axis=1)
        nearness = ((distances.min() - distances) / self.spatial_scale).astype(np.float32)

        depth, height, width = grey.shape + 2 * reach
        strides = np.array([height * width, width, 1])
        padded = np.full(depth * height * width + _TILE, _OUTSIDE, np.float32)
        z, y = np.indices(grey.shape[:2]).reshape(2, -1)
        starts = z * strides[0] + y * strides[1] + reach @ strides
        rows, keep = grey.reshape(len(starts), -1), inside.reshape(len(starts), -1)
        run_rows(lambda a, b: _pad(rows[a:b], keep[a:b], starts[a:b], padded), grey.shape)

        filtered, offsets = np.empty_like(rows), shifts @ strides
        sharpness = 1 / self.grey_scale

        def work(a: int, b: int) -> None:
            scratch = np.empty((4, rows.shape[1] + _TILE), np.float32)
            _filter(padded, starts[a:b], offsets, nearness, sharpness, scratch, filtered[a:b])

        run_rows(work, grey.shape, 16 * CHUNK_PIXELS // len(offsets))
        return filtered.reshape(grey.shape)


class FilteredModel(Model):
    """A model of grey levels that sees each block through the filter."""

    def __init__(self, similarity: SimilarityFilter, levels: Model) -> None:
        self.similarity, self.levels = similarity, levels
        self.centres, self.sizes, self.halo = levels.centres, levels.sizes, max(similarity.reach)

    def classify(self, block: Block) -> Array:
        """The class of each pixel's filtered value."""
        return self.levels.classify(self.similarity.apply(block))

    def memberships(self, block: Block) -> Array:
        """The memberships of each pixel's filtered value."""
        return self.levels.memberships(self.similarity.apply(block))


@kernel
def _pad(rows: Array, inside: Array, starts: Array, padded: Array) -> None:
    for row in range(len(rows)):
        line, keep, out = rows[row], inside[row], padded[starts[row] :]
        for x in range(len(line)):
            out[x] = line[x] if keep[x] else f32(_OUTSIDE)


@kernel
def _filter(
    padded: Array,
    starts: Array,
    offsets: Array,
    nearness: Array,
    sharpness: float,
    scratch: Array,
    filtered: Array,
) -> None:
    zero, one = f32(0), f32(1)
    counts, squares, weights, sums = scratch[0], scratch[1], scratch[2], scratch[3]
    for row in range(len(filtered)):
        line, out = padded[starts[row] :], filtered[row]
        first, stop = 0, len(out)
        while first < stop and line[first] < 0:
            first += 1
        while first < stop and line[stop - 1] < 0:
            stop -= 1
        length = (stop - first + _TILE - 1) // _TILE * _TILE
        own = line[first:]
        for x in range(length):
            counts[x] = squares[x] = weights[x] = sums[x] = zero
        for offset in offsets:
            other = padded[starts[row] + first + offset :]
            for x in range(length):
                there, jump = other[x] >= zero, other[x] - own[x]
                counts[x] += one if there else zero
                squares[x] += jump * jump if there else zero
        for x in range(length):
            squares[x] = f32(sharpness) * counts[x] / max(squares[x], f32(1e-20))
        for n in range(len(offsets)):
            other, near = padded[starts[row] + first + offsets[n] :], nearness[n]
            for x in range(length):
                jump = other[x] - own[x]
                weight = fast_exp(near - jump * jump * squares[x]) if other[x] >= zero else zero
                weights[x] += weight
                sums[x] += weight * jump
        for x in range(length):
            sums[x] = own[x] + sums[x] / max(weights[x], f32(1e-36))
        for x in range(len(out)):
            out[x] = zero
        out = out[first:stop]
        for x in range(len(out)):
            out[x] = min(max(sums[x], zero), one) if own[x] >= zero else zero
