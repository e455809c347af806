"""Polygons as plain arrays, and their rasterisation with shapely.

A pixel belongs to a polygon if its centre lies inside. The first pixel's centre is (0.5, 0.5).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from napari_segscope.core import progress
from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.parameters import Array

Polygon = list[Array]
"""The outer ring and then the holes. Each is a closed (n, 2) array of x and y."""

# Pixel centres are moved by these tiny amounts, in pixels. A centre exactly on an edge then belongs
# to one of the two polygons that share the edge, and to the same one as in ImageJ.
_NUDGE_X = -1e-6
_NUDGE_Y = -1e-9
# A large polygon is tested in blocks of this many pixels a side, and pixel by pixel only in the
# blocks that its edge crosses. Testing a block takes as long as testing about thirty pixels.
_BLOCK_SIDE = 16
_MIN_PIXELS_FOR_BLOCKS = 64**2
_POLYGONS_AT_ONCE = 2048


def to_shapely(polygons: Sequence[Polygon]) -> Array:
    """Convert polygons to an array of shapely polygons."""
    rings = [ring for polygon in polygons for ring in polygon]
    ring_bounds = np.cumsum([0, *map(len, rings)])
    polygon_bounds = np.cumsum([0, *map(len, polygons)])
    points = np.ascontiguousarray(np.concatenate(rings), np.float64)
    kind = shapely.GeometryType.POLYGON
    return np.asarray(shapely.from_ragged_array(kind, points, (ring_bounds, polygon_bounds)))


def polygons_of(geometry: Any) -> list[Polygon]:
    """Convert a shapely polygon or multipolygon to a list of polygons."""
    parts = (part for part in shapely.get_parts(geometry) if not part.is_empty)
    return [[shapely.get_coordinates(ring) for ring in shapely.get_rings(part)] for part in parts]


def even_odd_polygons(rings: Sequence[Array]) -> list[Polygon]:
    """Return the area inside an odd number of these rings, which may cross each other."""
    if len(rings) < 2:
        return [[ring] for ring in rings]
    shapes = to_shapely([[ring] for ring in rings])
    is_invalid = ~shapely.is_valid(shapes)
    # Mending a ring may leave stray lines, which a buffer of no width drops.
    shapes[is_invalid] = shapely.buffer(shapely.make_valid(shapes[is_invalid]), 0)
    # Taken in pairs, each ring is worked on only a logarithmic number of times.
    while len(shapes) > 1:
        progress.checkpoint()
        n_paired = len(shapes) // 2 * 2
        paired = shapely.symmetric_difference(shapes[:n_paired:2], shapes[1:n_paired:2])
        shapes = np.concatenate([paired, shapes[n_paired:]])
    return polygons_of(shapes[0])


def as_one_path(polygon: Polygon) -> Array:
    """Return a polygon as one path that goes to each hole and back.

    Under the even-odd rule, an edge that is walked twice has no effect.
    """
    shell, *holes = polygon
    path = [shell]
    for hole in holes:
        path += [hole, shell[:1]]
    return np.concatenate(path)[:-1]


def bounds_of(polygons: Sequence[Polygon]) -> Array:
    """Return the left, top, right and bottom of each polygon, as (n, 4)."""
    bounds = [np.empty((0, 4))]
    for first in range(0, len(polygons), _POLYGONS_AT_ONCE):
        shells = [polygon[0] for polygon in polygons[first : first + _POLYGONS_AT_ONCE]]
        starts = np.cumsum([0, *map(len, shells[:-1])])
        points = np.concatenate(shells)
        lows = np.minimum.reduceat(points, starts)
        bounds.append(np.hstack([lows, np.maximum.reduceat(points, starts)]))
    return np.concatenate(bounds)


class LabelledPolygons:
    """Polygons that fill any box of a plane with their labels, on any thread.

    Where they overlap, the smaller one lies on top, so that none is hidden.
    """

    def __init__(self, polygons: Sequence[Polygon], labels: Array) -> None:
        self._polygons = polygons
        self._labels = labels
        self.bounds = bounds_of(polygons)

    def fill(self, box: Box, step: int = 1) -> Array:
        """Rasterise one box of the label image, which is first subsampled by `step`."""
        filled = np.zeros(box_shape(box), self._labels.dtype)
        rows, columns = box
        xs = np.arange(columns.start, columns.stop) * step + 0.5 + _NUDGE_X
        ys = np.arange(rows.start, rows.stop) * step + 0.5 + _NUDGE_Y
        if not filled.size:
            return filled
        left, top, right, bottom = self.bounds.T
        near = np.flatnonzero((right > xs[0]) & (left < xs[-1]) & (bottom > ys[0]) & (top < ys[-1]))
        x_spans = xs.searchsorted(self.bounds[near, 0::2])
        y_spans = ys.searchsorted(self.bounds[near, 1::2])
        has_pixels = (x_spans[:, 0] < x_spans[:, 1]) & (y_spans[:, 0] < y_spans[:, 1])
        if not has_pixels.any():
            return filled
        near = near[has_pixels]
        spans = np.hstack([x_spans, y_spans])[has_pixels].tolist()
        # GEOS's prepared shapes cannot be shared between threads, so each call makes its own.
        shapes = to_shapely([self._polygons[index] for index in near.tolist()])
        for index in np.argsort(-shapely.area(shapes), kind="stable").tolist():
            progress.checkpoint()
            first_x, last_x, first_y, last_y = spans[index]
            inside = _inside(shapes[index], xs[first_x:last_x], ys[first_y:last_y])
            filled[first_y:last_y, first_x:last_x][inside] = self._labels[near[index]]
            shapes[index] = None
        return filled


def _inside(shape: Any, xs: Array, ys: Array) -> Array:
    """Return whether each point of a grid lies in a polygon."""
    shapely.prepare(shape)
    if len(xs) * len(ys) < _MIN_PIXELS_FOR_BLOCKS:
        return np.asarray(shapely.intersects_xy(shape, xs, ys[:, None]))
    lefts = xs[::_BLOCK_SIDE]
    tops = ys[::_BLOCK_SIDE, None]
    rights = np.append(lefts[1:], xs[-1] + 1)
    bottoms = np.append(tops[1:], ys[-1] + 1)[:, None]
    edge = shape.boundary
    shapely.prepare(edge)

    def by_pixel(blocks: Array) -> Array:
        return blocks.repeat(_BLOCK_SIDE, axis=0).repeat(_BLOCK_SIDE, axis=1)[: len(ys), : len(xs)]

    if not edge.intersects(shapely.box(xs[0], ys[0], rights[-1], bottoms[-1, 0])):
        return np.full((len(ys), len(xs)), shapely.intersects_xy(shape, xs[0], ys[0]))
    inside = by_pixel(shapely.intersects_xy(shape, lefts, tops))
    is_crossed = shapely.intersects(edge, shapely.box(lefts, tops, rights, bottoms))
    rows, columns = np.nonzero(by_pixel(is_crossed))
    inside[rows, columns] = shapely.intersects_xy(shape, xs[columns], ys[rows])
    return inside
