"""A quick survey of a whole slide, which finds the tissue and chooses a sample of it.

The survey divides the slide into square cells. It measures the span of each cell, which is its
highest minus its lowest value, and its texture. Bare glass has little of either. `work` is the
level of the pyramid on which objects are searched for.

The constants were chosen by hand.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import ndimage

from napari_segscope.core import lazy
from napari_segscope.core.grid import Box, absolute, box_shape, enclosing, overlap, whole_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.tasks import run_tasks

# The survey averages squares of this many pixels per side, which reduces noise but keeps nuclei.
_POOLING = 4
# Averaging over this many pixels per side removes dust on the glass, but not wider objects.
_DUST_WIDTH = 2 * _POOLING
# The survey divides the slide into square cells of this many pixels per side.
CELL = 64
# The slide is read in squares with this many cells along each side.
_CELLS_AT_ONCE = 32
# A cell holds tissue if it has this fraction of the texture of the most textured cells.
_MIN_RELATIVE_TEXTURE = 0.4
# The most textured cells are those at this quantile.
_TOP_TEXTURE_QUANTILE = 0.99
# The sample is a square with this many patches along each side.
_PATCHES = 3
# Each patch has this many cells along each side.
_PATCH_CELLS = 8


@dataclass(frozen=True, eq=False)
class Level:
    """A level of a pyramid, read as (channels, rows, columns) whatever the order of its axes."""

    pixels: lazy.LazyPixels
    shape: tuple[int, ...]
    factor: int
    """One pixel of this level spans this many pixels of the full-size image."""

    def read(self, box: Box) -> Array:
        """Return the pixels of a box that is given in this level's coordinates."""
        return self.pixels[0, slice(0, 1), *box][:, 0]


@dataclass(frozen=True, eq=False)
class Survey:
    """The range of values and the texture in each cell of the level that is worked on."""

    shape: tuple[int, ...]
    spans: Array
    """The (channels, rows, columns) difference between each cell's highest and lowest value."""
    spans_without_dust: Array
    """The same difference after a blur that removes dust."""
    textures: Array
    """The (rows, columns) mean difference between neighbouring pixels. One sharp edge hardly raises
    it."""

    @classmethod
    def of(cls, work: Level, levels: Sequence[Level], mask: Any = None) -> Self:
        """Survey the coarsest level that shows as much as `work` does. `mask` is on level 0."""
        fitting = [each for each in levels if each.factor % work.factor == 0]
        suited = [each for each in fitting if each.factor <= _POOLING * work.factor]
        suited = [each for each in suited if CELL % (each.factor // work.factor) == 0]
        level = max(suited, key=lambda each: each.factor)
        cell = CELL * work.factor // level.factor
        pooling = max(_POOLING * work.factor // level.factor, 1)
        boxes = lazy.tiles_of(whole_box(level.shape), [cell * _CELLS_AT_ONCE] * 2)
        measure_box = partial(_cell_statistics, level, mask, cell, pooling)
        parts = run_tasks("Looking for tissue", measure_box, boxes)
        n_cells = [math.ceil(length / CELL) for length in work.shape]
        statistics = np.zeros((3, parts[0].shape[1], *n_cells), np.float32)
        for box, part in zip(boxes, parts, strict=True):
            target = statistics[..., box[0].start // cell :, box[1].start // cell :]
            rows, columns = np.minimum(part.shape[-2:], target.shape[-2:])
            target[..., :rows, :columns] = part[..., :rows, :columns]
        spans, spans_without_dust, textures = statistics
        # Each channel is scaled by its own maximum, so that all channels count equally.
        textures /= textures.max(axis=(1, 2), keepdims=True).clip(np.finfo(np.float32).tiny)
        return cls(work.shape, spans, spans_without_dust, textures.sum(axis=0))

    def spans_for(self, width: float) -> Array:
        """Return the spans without dust, unless that would also remove objects of this width."""
        return self.spans_without_dust if width > _DUST_WIDTH else self.spans

    def patches(self) -> list[Box]:
        """Return boxes of one size, spread evenly over the tissue, for `mosaic` to join."""
        sides = [min(_PATCH_CELLS * CELL, length) for length in self.shape]
        # Each cell stands for the patch that ends with it.
        patch_textures = ndimage.uniform_filter(
            self.textures, _PATCH_CELLS, mode="nearest", origin=(_PATCH_CELLS - 1) // 2
        )
        textured = patch_textures[patch_textures > 0] if patch_textures.any() else patch_textures
        threshold = _MIN_RELATIVE_TEXTURE * np.quantile(textured, _TOP_TEXTURE_QUANTILE)
        cells = np.argwhere(patch_textures >= threshold)
        picks = (np.arange(_PATCHES**2) + 0.5) * len(cells) // _PATCHES**2
        ends = np.clip((cells[picks.astype(int)] + 1) * CELL, sides, self.shape)
        return [tuple(map(slice, (end - sides).tolist(), end.tolist())) for end in ends]


def occupied_boxes(box: Box, is_occupied: Array, period: int) -> list[Box]:
    """Return separate boxes within `box` that hold its occupied cells and some glass around.

    The boxes start at multiples of `period`. So a speck of dust costs the time of one cell, and not
    that of a whole tile.
    """
    cells = tuple(slice(side.start // CELL, math.ceil(side.stop / CELL)) for side in box)
    if not is_occupied[cells].any():
        return []
    islands, _ = ndimage.label(is_occupied[cells], np.ones((3, 3)))
    boxes: list[Box] = []
    for island in ndimage.find_objects(islands):
        # Some glass around an island shows the network where an object at its edge ends.
        wider = tuple(
            slice((side.start * CELL // period - 1) * period, side.stop * CELL + period)
            for side in absolute(island, cells)
        )
        boxes = _with_box(boxes, overlap(wider, box))
    return [each for each in boxes if 0 not in box_shape(each)]


def _with_box(boxes: list[Box], new: Box) -> list[Box]:
    """Add a box to a list of separate boxes, merging it with every box that it overlaps."""
    met = [each for each in boxes if 0 not in box_shape(overlap(each, new))]
    if not met:
        return [*boxes, new]
    return _with_box([each for each in boxes if each not in met], enclosing([new, *met]))


def mosaic(patches: Sequence[Array]) -> Array:
    """Return the pixels of `Survey.patches` as one square image, along their last two axes."""
    rows = [list(patches[first : first + _PATCHES]) for first in range(0, len(patches), _PATCHES)]
    return np.block(rows)


def mask_on(level: Level, mask: Any, box: Box) -> Array:
    """Sample a full-size mask at the centres of the pixels in a box of a level."""
    factor = level.factor
    covered = tuple(slice(side.start * factor, side.stop * factor) for side in box)
    part = mask[0, slice(0, 1), *covered][0]
    return np.asarray(np.abs(part[factor // 2 :: factor, factor // 2 :: factor]) > 0)


def _cell_statistics(level: Level, mask: Any, cell: int, pooling: int, box: Box) -> Array:
    """Return the two spans and the texture of a box's cells, as (3, channels, rows, columns)."""
    values = np.nan_to_num(level.read(box), posinf=0, neginf=0)
    pooled = _in_squares(values, pooling).sum(axis=2, dtype=np.float32).sum(axis=3) / pooling**2
    cells = _in_squares(pooled, cell // pooling)
    spans = np.ptp(cells, axis=(2, 4))
    textures = np.abs(np.diff(cells, axis=4)).mean(axis=(2, 4))
    window = _DUST_WIDTH // _POOLING
    blurred = ndimage.uniform_filter(pooled, (1, window, window), mode="nearest")
    spans_without_dust = np.ptp(_in_squares(blurred, cell // pooling), axis=(2, 4))
    statistics = np.stack([spans, spans_without_dust, textures])
    if mask is not None:
        inside = _in_squares(mask_on(level, mask, box)[None], cell)
        statistics[:2] *= inside.any(axis=(2, 4))
        statistics[2] *= inside.mean(axis=(2, 4), dtype=np.float32)
    return statistics


def _in_squares(values: Array, side: int) -> Array:
    """Reshape to (channels, rows, side, columns, side), padding the last squares with the edge."""
    lacking = [(0, -length % side) for length in values.shape[1:]]
    if any(after for _, after in lacking):
        values = np.pad(values, [(0, 0), *lacking], mode="edge")
    return values.reshape(len(values), values.shape[1] // side, side, -1, side)
