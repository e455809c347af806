"""Polygonal regions that a user draws on an image: their masks and their bounding boxes."""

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

# Coordinates are rounded to this many decimals. Otherwise the rounding noise of a transform could
# move an edge by a whole pixel.
_DECIMALS = 4
# Regions are processed in one box if that box has at most this many pixels. Any method labels such
# a box within seconds.
_MAX_SHARED_BOX_PIXELS = 2048**2
# The mask of a slide is computed in square tiles with this many pixels per side.
_MASK_TILE = 2048


@dataclass(frozen=True, eq=False)
class Region:
    """A polygon in one plane, which extends through all slices and frames.

    A pixel belongs to the region if its centre does, so regions that share an edge share no pixel.
    The polygon is filled by scan lines, because a slide's region is needed one tile at a time and
    may have thousands of corners. scikit-image would test every pixel against every edge.
    """

    corners: Array
    """The (N, 2) corners, in pixel indices."""
    axes: tuple[int, int] = (-2, -1)
    """The two image axes that span the polygon's plane, as negative indices."""
    number: int = 1
    name: str = ""

    @classmethod
    def of(cls, corners: ArrayLike, number: int = 1, name: str = "") -> Self:
        """Make a region from corners that have a coordinate for each axis of the image."""
        points = np.asarray(corners, float).round(_DECIMALS)
        if points.ndim != 2 or points.shape[1] < 2 or not np.isfinite(points).all():
            raise SegscopeError("A region needs a row of finite pixel indices for each corner.")
        # The polygon's plane is spanned by the two axes along which the corners spread most.
        by_extent = np.argsort(np.ptp(points, axis=0), kind="stable")
        row_axis, column_axis = (np.sort(by_extent[-2:]) - points.shape[1]).tolist()
        return cls(points[:, [row_axis, column_axis]], (row_axis, column_axis), number, name)

    def corners_on(self, ndim: int) -> Array:
        """Return the corners with `ndim` coordinates each. This is the reverse of `of`."""
        points = np.zeros((len(self.corners), ndim))
        points[:, self.axes] = self.corners
        return points

    def box_in(self, shape: tuple[int, ...]) -> Box:
        """Return the bounding box of the region's pixels in an image. The box may be empty."""
        rows, starts, stops = self._runs(whole_box(shape))
        box = list(whole_box(shape))
        row_axis, column_axis = self.axes
        if len(rows):
            box[row_axis] = slice(int(rows[0]), int(rows[-1]) + 1)
            box[column_axis] = slice(int(starts.min()), int(stops.max()))
        else:
            box[row_axis] = slice(0, 0)
        return tuple(box)

    def relative_to(self, box: Box) -> Self:
        """Return the same region in the coordinates of a crop."""
        return replace(self, corners=self.corners - [box[axis].start for axis in self.axes])

    def inside(self, box: Box) -> Array:
        """Return a read-only mask of the pixels of a box that lie in the region."""
        rows, starts, stops = self._runs(box)
        row_side, column_side = (box[axis] for axis in self.axes)
        height, width = box_shape((row_side, column_side))
        # Each run adds 1 at its start and -1 at its stop, so a cumulative sum fills the run.
        steps = np.zeros((height, width + 1), np.int8)
        steps[rows - row_side.start, starts - column_side.start] += 1
        steps[rows - row_side.start, stops - column_side.start] -= 1
        plane = steps[:, :-1].cumsum(axis=1, dtype=np.int8).view(bool)
        others = [axis for axis in range(-len(box), 0) if axis not in self.axes]
        return np.broadcast_to(np.expand_dims(plane, others), box_shape(box))

    def holds(self, points: Array, shape: tuple[int, ...]) -> Array:
        """Return whether each of the (N, axes) points lies in a pixel of the region."""
        rows, starts, stops = self._runs(whole_box(shape))
        width = shape[self.axes[1]]
        row, column = np.floor(points[:, self.axes] + 0.5).astype(np.int64).T
        ends = np.column_stack([rows * width + starts, rows * width + stops]).ravel()
        # Starts and stops alternate, so a pixel is inside if an odd number of them precede it.
        return np.asarray(np.searchsorted(ends, row * width + column, side="right") % 2 == 1)

    def _runs(self, box: Box) -> tuple[Array, Array, Array]:
        """Return the row, start and stop of each run of the region's pixels in a box, in order."""
        row_side, column_side = (box[axis] for axis in self.axes)
        y, x = self.corners.T
        next_y, next_x = np.roll(self.corners, -1, axis=0).T
        first = np.ceil(np.minimum(y, next_y)).clip(row_side.start, row_side.stop).astype(np.int64)
        last = np.ceil(np.maximum(y, next_y)).clip(row_side.start, row_side.stop).astype(np.int64)
        n_rows = last - first
        # There is one crossing for each edge of the polygon in each row that the edge spans.
        edges = np.repeat(np.arange(len(y)), n_rows)
        rows = np.arange(len(edges)) + (last - n_rows.cumsum())[edges]
        slopes = (next_x - x)[edges] / (next_y - y)[edges]
        crossings = (x[edges] + slopes * (rows - y[edges])).round(_DECIMALS)
        columns = np.ceil(crossings).clip(column_side.start, column_side.stop).astype(np.int64)
        # By the even-odd rule, the sorted crossings of a row alternately start and stop a run.
        order = np.lexsort((columns, rows))
        starts = columns[order[::2]]
        stops = columns[order[1::2]]
        is_filled = starts < stops
        return rows[order[::2]][is_filled], starts[is_filled], stops[is_filled]


Regions = tuple[Region, ...]


def inside_any(regions: Sequence[Region], box: Box) -> Array:
    """Return a mask of the pixels of a box that lie in any of the regions."""
    inside = np.zeros(box_shape(box), bool)
    for region in regions:
        inside |= region.inside(box)
    return inside


def mask_of(regions: Sequence[Region], shape: tuple[int, ...], *, is_lazy: bool = False) -> Array:
    """Return a mask of a whole image, which is 1 in the regions and 0 elsewhere."""

    def part(box: Box) -> Array:
        return inside_any(regions, box).view(np.uint8)

    if not is_lazy:
        return part(whole_box(shape))
    sides = (1,) * (len(shape) - 2) + (_MASK_TILE, _MASK_TILE)
    return lazy.lazy_array(part, shape, np.uint8, sides)


def boxes_around(regions: Sequence[Region], shape: tuple[int, ...]) -> list[tuple[Box, Regions]]:
    """Group the regions into boxes that do not overlap. Distant regions get separate boxes.

    Regions outside the image are added to the first box, so that a table still has their rows.
    """
    groups: list[tuple[Box, Regions]] = [(each.box_in(shape), (each,)) for each in regions]
    outside_regions = tuple(members[0] for box, members in groups if 0 in box_shape(box))
    groups = [group for group in groups if 0 not in box_shape(group[0])]
    # Two groups are merged in each round, until no two belong together.
    n_before = len(groups) + 1
    while len(groups) < n_before:
        n_before = len(groups)
        for first, second in combinations(range(len(groups)), 2):
            box, members = groups[first]
            other_box, others = groups[second]
            if _belong_together(box, other_box):
                groups[first] = enclosing([box, other_box]), members + others
                del groups[second]
                break
    if groups:
        box, members = groups[0]
        groups[0] = box, members + outside_regions
    return groups


def _belong_together(box: Box, other: Box) -> bool:
    """Return whether two boxes overlap, or fit in one box that is small enough."""
    is_near = math.prod(box_shape(enclosing([box, other]))) <= _MAX_SHARED_BOX_PIXELS
    return is_near or 0 not in box_shape(overlap(box, other))
