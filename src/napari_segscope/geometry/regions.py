"""Regions that are drawn on an image: their pixels, and the boxes that hold them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, box_shape, enclosing, overlap, whole_box
from napari_segscope.core.parameters import Array

# Transforms leave noise beyond this many decimals, which would move an edge by a whole pixel.
_DECIMALS = 4
# Regions share a box if that has at most so many pixels, which takes seconds with any method.
_MOST_SHARED_PIXELS = 2048**2
# The mask of a slide is worked out in squares of this many pixels a side.
_MASK_TILE = 2048


@dataclass(frozen=True, eq=False)
class Region:
    """A polygon in one plane. It reaches through all slices and frames.

    A pixel belongs to it if its centre does, so regions that share an edge share no pixel. It is
    filled row by row, since a slide's region is needed a tile at a time and may have thousands of
    corners; scikit-image would test every pixel against every edge.
    """

    corners: Array
    """(N, 2), in pixel indices."""
    axes: tuple[int, int] = (-2, -1)
    """Those of its plane, counted from the image's last."""
    number: int = 1
    name: str = ""

    @classmethod
    def of(cls, corners: ArrayLike, number: int = 1, name: str = "") -> Self:
        """The region within corners that have an index for each of the image's axes."""
        points = np.asarray(corners, float).round(_DECIMALS)
        if points.ndim != 2 or points.shape[1] < 2 or not np.isfinite(points).all():
            raise SegscopeError("A region needs a row of finite pixel indices for each corner.")
        by_extent = np.argsort(np.ptp(points, axis=0), kind="stable")
        down, across = (np.sort(by_extent[-2:]) - points.shape[1]).tolist()
        return cls(points[:, [down, across]], (down, across), number, name)

    def corners_on(self, ndim: int) -> Array:
        """The reverse of `of`."""
        points = np.zeros((len(self.corners), ndim))
        points[:, self.axes] = self.corners
        return points

    def box_in(self, shape: tuple[int, ...]) -> Box:
        """The box around its pixels in an image; it is empty if there are none."""
        rows, starts, stops = self._spans(whole_box(shape))
        box = list(whole_box(shape))
        down, across = self.axes
        if len(rows):
            box[down] = slice(int(rows[0]), int(rows[-1]) + 1)
            box[across] = slice(int(starts.min()), int(stops.max()))
        else:
            box[down] = slice(0, 0)
        return tuple(box)

    def relative_to(self, box: Box) -> Self:
        """The same region in what a box cuts out."""
        return replace(self, corners=self.corners - [box[axis].start for axis in self.axes])

    def inside(self, box: Box) -> Array:
        """Which pixels of a box it holds, as a read-only array."""
        rows, starts, stops = self._spans(box)
        down, across = (box[axis] for axis in self.axes)
        height, width = box_shape((down, across))
        steps = np.zeros((height, width + 1), np.int8)
        steps[rows - down.start, starts - across.start] += 1
        steps[rows - down.start, stops - across.start] -= 1
        plane = steps[:, :-1].cumsum(axis=1, dtype=np.int8).view(bool)
        others = [axis for axis in range(-len(box), 0) if axis not in self.axes]
        return np.broadcast_to(np.expand_dims(plane, others), box_shape(box))

    def holds(self, points: Array, shape: tuple[int, ...]) -> Array:
        """For (N, axes) points of an image, whether it holds the pixel that each lies in."""
        rows, starts, stops = self._spans(whole_box(shape))
        width = shape[self.axes[1]]
        row, column = np.floor(points[:, self.axes] + 0.5).astype(np.int64).T
        ends = np.column_stack([rows * width + starts, rows * width + stops]).ravel()
        return np.asarray(np.searchsorted(ends, row * width + column, side="right") % 2 == 1)

    def _spans(self, box: Box) -> tuple[Array, Array, Array]:
        """The row, the start and the stop of each run of its pixels in a box, in reading order."""
        down, across = (box[axis] for axis in self.axes)
        y, x = self.corners.T
        next_y, next_x = np.roll(self.corners, -1, axis=0).T
        first = np.ceil(np.minimum(y, next_y)).clip(down.start, down.stop).astype(np.int64)
        last = np.ceil(np.maximum(y, next_y)).clip(down.start, down.stop).astype(np.int64)
        n_rows = last - first
        edges = np.repeat(np.arange(len(y)), n_rows)
        rows = np.arange(len(edges)) + (last - n_rows.cumsum())[edges]
        slopes = (next_x - x)[edges] / (next_y - y)[edges]
        crossings = (x[edges] + slopes * (rows - y[edges])).round(_DECIMALS)
        columns = np.ceil(crossings).clip(across.start, across.stop).astype(np.int64)
        order = np.lexsort((columns, rows))
        starts = columns[order[::2]]
        stops = columns[order[1::2]]
        is_filled = starts < stops
        return rows[order[::2]][is_filled], starts[is_filled], stops[is_filled]


Regions = tuple[Region, ...]


def inside_any(regions: Sequence[Region], box: Box) -> Array:
    """Which pixels of a box lie in any of them."""
    inside = np.zeros(box_shape(box), bool)
    for region in regions:
        inside |= region.inside(box)
    return inside


def mask_of(regions: Sequence[Region], shape: tuple[int, ...], *, is_lazy: bool = False) -> Array:
    """An image's mask, which is 1 in any of them."""

    def part(box: Box) -> Array:
        return inside_any(regions, box).view(np.uint8)

    if not is_lazy:
        return part(whole_box(shape))
    sides = (1,) * (len(shape) - 2) + (_MASK_TILE, _MASK_TILE)
    return lazy.lazy_array(part, shape, np.uint8, sides)


def boxes_around(regions: Sequence[Region], shape: tuple[int, ...]) -> list[tuple[Box, Regions]]:
    """Boxes that do not overlap, each with its regions. Those far apart get a box each.

    Any that lie off the image go with the first box, so that a table still has their rows.
    """
    groups: list[tuple[Box, Regions]] = [(each.box_in(shape), (each,)) for each in regions]
    strays = tuple(own[0] for box, own in groups if 0 in box_shape(box))
    groups = [group for group in groups if 0 not in box_shape(group[0])]
    n_before = len(groups) + 1
    while len(groups) < n_before:
        n_before = len(groups)
        for first, second in combinations(range(len(groups)), 2):
            box, own = groups[first]
            other_box, others = groups[second]
            if _belong_together(box, other_box):
                groups[first] = enclosing([box, other_box]), own + others
                del groups[second]
                break
    return [(box, own if index else own + strays) for index, (box, own) in enumerate(groups)]


def _belong_together(box: Box, other: Box) -> bool:
    is_near = math.prod(box_shape(enclosing([box, other]))) <= _MOST_SHARED_PIXELS
    return is_near or 0 not in box_shape(overlap(box, other))
