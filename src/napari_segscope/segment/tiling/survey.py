"""A quick look at all of a slide: where it holds anything, and a sample of that."""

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

# The survey looks at means of this many pixels a side, which calms noise and keeps a nucleus.
_POOLING = 4
# Dust on glass fades in means of this many pixels a side, and objects that are wider do not.
_DUST_WIDTH = 2 * _POOLING
# It judges cells of this many pixels a side, and reads so many cells a side at once.
CELL = 64
_CELLS_AT_ONCE = 32
# A cell holds tissue if it has this share of the texture that the busiest cells have.
_SHARE_OF_BUSIEST = 0.4
_BUSIEST_QUANTILE = 0.99
# The sample is a square of so many patches a side, each of so many cells a side.
_PATCHES = 3
_PATCH_CELLS = 8


@dataclass(frozen=True, eq=False)
class Level:
    """A level of a pyramid, read as (channels, rows, columns) whatever the order of its axes."""

    pixels: lazy.LazyPixels
    shape: tuple[int, ...]
    factor: int
    """How many of the image's pixels one of its own spans."""

    def read(self, box: Box) -> Array:
        """A box in its own pixels."""
        return self.pixels[0, slice(0, 1), *box][:, 0]


@dataclass(frozen=True, eq=False)
class Survey:
    """Three figures for each channel and each cell of the level that is worked on."""

    shape: tuple[int, ...]
    spans: Array
    """(channels, rows, columns): from a cell's lowest value to its highest."""
    spans_without_dust: Array
    textures: Array
    """(rows, columns): the mean step between neighbours, which one sharp edge hardly raises."""

    @classmethod
    def of(cls, work: Level, levels: Sequence[Level], mask: Any = None) -> Self:
        """Read the coarsest level that still shows what `work` does. `mask` is on level 0."""
        fitting = [each for each in levels if each.factor % work.factor == 0]
        suited = [each for each in fitting if each.factor <= _POOLING * work.factor]
        suited = [each for each in suited if CELL % (each.factor // work.factor) == 0]
        level = max(suited, key=lambda each: each.factor)
        cell = CELL * work.factor // level.factor
        pooling = max(_POOLING * work.factor // level.factor, 1)
        boxes = lazy.tiles_of(whole_box(level.shape), [cell * _CELLS_AT_ONCE] * 2)
        look = partial(_figures_of_cells, level, mask, cell, pooling)
        parts = run_tasks("Looking for tissue", look, boxes)
        n_cells = [math.ceil(length / CELL) for length in work.shape]
        figures = np.zeros((3, parts[0].shape[1], *n_cells), np.float32)
        for box, part in zip(boxes, parts, strict=True):
            target = figures[..., box[0].start // cell :, box[1].start // cell :]
            rows, columns = np.minimum(part.shape[-2:], target.shape[-2:])
            target[..., :rows, :columns] = part[..., :rows, :columns]
        spans, spans_without_dust, textures = figures
        # Each channel counts by its own scale.
        textures /= textures.max(axis=(1, 2), keepdims=True).clip(np.finfo(np.float32).tiny)
        return cls(work.shape, spans, spans_without_dust, textures.sum(axis=0))

    def spans_for(self, width: float) -> Array:
        """The spans in which objects of this width show, and as little else as may be."""
        return self.spans_without_dust if width > _DUST_WIDTH else self.spans

    def patches(self) -> list[Box]:
        """Boxes of one size, spread evenly over the tissue, that `mosaic` can join."""
        sides = [min(_PATCH_CELLS * CELL, length) for length in self.shape]
        # Each cell stands for the patch that ends with it.
        busy = ndimage.uniform_filter(
            self.textures, _PATCH_CELLS, mode="nearest", origin=(_PATCH_CELLS - 1) // 2
        )
        textured = busy[busy > 0] if busy.any() else busy
        least = _SHARE_OF_BUSIEST * np.quantile(textured, _BUSIEST_QUANTILE)
        cells = np.argwhere(busy >= least)
        picks = (np.arange(_PATCHES**2) + 0.5) * len(cells) // _PATCHES**2
        ends = np.clip((cells[picks.astype(int)] + 1) * CELL, sides, self.shape)
        return [tuple(map(slice, (end - sides).tolist(), end.tolist())) for end in ends]


def occupied_boxes(box: Box, is_occupied: Array, period: int) -> list[Box]:
    """Separate boxes within `box` that hold its occupied cells, each with some glass around it.

    They start at multiples of `period`. A speck of dust thus costs a cell, and not a whole tile.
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
    """Boxes that do not overlap, with one more, which takes in all that it meets."""
    met = [each for each in boxes if 0 not in box_shape(overlap(each, new))]
    if not met:
        return [*boxes, new]
    return _with_box([each for each in boxes if each not in met], enclosing([new, *met]))


def mosaic(patches: Sequence[Array]) -> Array:
    """The pixels of `Survey.patches` as one square image, along their last two axes."""
    rows = [list(patches[first : first + _PATCHES]) for first in range(0, len(patches), _PATCHES)]
    return np.block(rows)


def mask_on(level: Level, mask: Any, box: Box) -> Array:
    """A mask of the image's shape, at the middles of the pixels of a level's box."""
    factor = level.factor
    covered = tuple(slice(side.start * factor, side.stop * factor) for side in box)
    part = mask[0, slice(0, 1), *covered][0]
    return np.asarray(np.abs(part[factor // 2 :: factor, factor // 2 :: factor]) > 0)


def _figures_of_cells(level: Level, mask: Any, cell: int, pooling: int, box: Box) -> Array:
    """(3, channels, rows, columns): the two spans and the texture of each cell of a box."""
    values = np.nan_to_num(level.read(box), posinf=0, neginf=0)
    pooled = _in_squares(values, pooling).sum(axis=2, dtype=np.float32).sum(axis=3) / pooling**2
    cells = _in_squares(pooled, cell // pooling)
    spans = np.ptp(cells, axis=(2, 4))
    textures = np.abs(np.diff(cells, axis=4)).mean(axis=(2, 4))
    window = _DUST_WIDTH // _POOLING
    blurred = ndimage.uniform_filter(pooled, (1, window, window), mode="nearest")
    spans_without_dust = np.ptp(_in_squares(blurred, cell // pooling), axis=(2, 4))
    figures = np.stack([spans, spans_without_dust, textures])
    if mask is not None:
        inside = _in_squares(mask_on(level, mask, box)[None], cell)
        figures[:2] *= inside.any(axis=(2, 4))
        figures[2] *= inside.mean(axis=(2, 4), dtype=np.float32)
    return figures


def _in_squares(values: Array, side: int) -> Array:
    """(channels, rows, side, columns, side), with the last squares filled from their edge."""
    lacking = [(0, -length % side) for length in values.shape[1:]]
    if any(after for _, after in lacking):
        values = np.pad(values, [(0, 0), *lacking], mode="edge")
    return values.reshape(len(values), values.shape[1] // side, side, -1, side)
