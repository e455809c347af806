"""Polygons as plain arrays, their conversion to and from shapely, and their rasterisation.

A pixel belongs to a polygon if its centre lies inside. The first pixel's centre is (0.5, 0.5).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from napari_segscope.core import progress
from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks

Polygon = list[Array]
"""The outer ring and then the holes. Each is a closed (n, 2) array of x and y."""

# Pixel centres are moved by these tiny amounts, in pixels. A centre exactly on an edge then belongs
# to one of the two polygons that share the edge, and to the same one as in ImageJ.
_NUDGE_X = -1e-6
_NUDGE_Y = -1e-9
# A box is filled in strips of about this many pixels, each on one thread.
_STRIP_PIXELS = 2**19
# `bounds_of` copies the points of this many polygons at a time.
_POLYGONS_AT_ONCE = 2048


def _as_ragged_arrays(polygons: Sequence[Polygon]) -> tuple[Array, Array, Array]:
    """Return all the points, the first point of each ring, and the first ring of each polygon.

    The last two are arrays of indices, and each ends with the total count.
    """
    rings = [ring for polygon in polygons for ring in polygon]
    ring_bounds = np.cumsum([0, *map(len, rings)])
    polygon_bounds = np.cumsum([0, *map(len, polygons)])
    return np.ascontiguousarray(np.concatenate(rings), np.float64), ring_bounds, polygon_bounds


def to_shapely(polygons: Sequence[Polygon]) -> Array:
    """Convert polygons to an array of shapely polygons."""
    points, ring_bounds, polygon_bounds = _as_ragged_arrays(polygons)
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
    # The shapes are combined in pairs, so each ring takes part a logarithmic number of times.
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
        if not filled.size:
            return filled
        rows, columns = box
        xs = np.arange(columns.start, columns.stop) * step + 0.5 + _NUDGE_X
        ys = np.arange(rows.start, rows.stop) * step + 0.5 + _NUDGE_Y
        left, top, right, bottom = self.bounds.T
        near = np.flatnonzero((right > xs[0]) & (left < xs[-1]) & (bottom > ys[0]) & (top < ys[-1]))
        x_spans = xs.searchsorted(self.bounds[near, 0::2])
        y_spans = ys.searchsorted(self.bounds[near, 1::2])
        has_pixels = (x_spans[:, 0] < x_spans[:, 1]) & (y_spans[:, 0] < y_spans[:, 1])
        if not has_pixels.any():
            return filled
        near = near[has_pixels]
        spans = np.hstack([x_spans, y_spans])[has_pixels]
        arrays = _as_ragged_arrays([self._polygons[index] for index in near.tolist()])
        areas = np.empty(len(near))
        _measure_areas(*arrays, areas)
        largest_first = np.argsort(-areas, kind="stable")
        # Signed and unsigned labels of one size share a compiled kernel.
        unsigned = f"u{filled.itemsize}"
        labels = self._labels[near].view(unsigned)

        def fill_strip(start: int, stop: int) -> None:
            strip_spans = spans - [0, 0, start, start]
            strip_spans[:, 2:] = strip_spans[:, 2:].clip(0, stop - start)
            is_in_strip = strip_spans[:, 2] < strip_spans[:, 3]
            order = largest_first[is_in_strip[largest_first]]
            crossings = np.zeros((stop - start, len(xs) + 1), np.uint8)
            strip = filled[start:stop].view(unsigned)
            _fill_polygons(
                *arrays, labels, order, strip_spans, xs, ys[start:stop], crossings, strip
            )

        run_chunks(fill_strip, len(ys), _STRIP_PIXELS // len(xs))
        return filled


@kernel
def _measure_areas(points: Array, ring_bounds: Array, polygon_bounds: Array, areas: Array) -> None:
    """Write the area of each polygon without its holes, by the shoelace formula."""
    for polygon in range(len(areas)):
        areas[polygon] = 0.0
        for ring in range(polygon_bounds[polygon], polygon_bounds[polygon + 1]):
            first = ring_bounds[ring]
            total = 0.0
            for point in range(first + 1, ring_bounds[ring + 1] - 1):
                x = points[point, 0] - points[first, 0]
                total += x * (points[point + 1, 1] - points[point - 1, 1]) / 2
            is_hole = ring > polygon_bounds[polygon]
            areas[polygon] += -abs(total) if is_hole else abs(total)


@kernel
def _fill_polygons(
    points: Array,
    ring_bounds: Array,
    polygon_bounds: Array,
    labels: Array,
    order: Array,
    spans: Array,
    xs: Array,
    ys: Array,
    crossings: Array,
    filled: Array,
) -> None:
    """Paint the polygons in `order` by the even-odd rule, each with its label.

    `xs` and `ys` are the pixel centres. `spans` holds each polygon's range of columns and then its
    range of rows. `crossings` is scratch space that starts and ends as zeros.
    """
    for polygon in order:
        left = spans[polygon, 0]
        right = spans[polygon, 1]
        top = spans[polygon, 2]
        bottom = spans[polygon, 3]
        # Where an edge crosses a row, the first pixel to its right is marked.
        for ring in range(polygon_bounds[polygon], polygon_bounds[polygon + 1]):
            for point in range(ring_bounds[ring], ring_bounds[ring + 1] - 1):
                # Each edge is followed downwards, so that two polygons that share it round alike.
                upper = point if points[point, 1] < points[point + 1, 1] else point + 1
                # This is the other one of `point` and `point + 1`.
                lower = 2 * point + 1 - upper
                height = points[lower, 1] - points[upper, 1]
                if height == 0:
                    continue
                width = points[lower, 0] - points[upper, 0]
                row = _first_not_below(ys, points[upper, 1], top, bottom)
                while row < bottom and ys[row] < points[lower, 1]:
                    x = points[upper, 0] + width * (ys[row] - points[upper, 1]) / height
                    crossings[row, _first_not_below(xs, x, left, right)] ^= 1
                    row += 1
        for row in range(top, bottom):
            is_inside = 0
            for column in range(left, right):
                is_inside ^= crossings[row, column]
                crossings[row, column] = 0
                if is_inside:
                    filled[row, column] = labels[polygon]
            crossings[row, right] = 0


@kernel
def _first_not_below(values: Array, value: float, start: int, stop: int) -> int:
    """Return the first index in `start:stop` whose sorted value is at least `value`, or `stop`."""
    while start < stop:
        middle = (start + stop) // 2
        if values[middle] < value:
            start = middle + 1
        else:
            stop = middle
    return start
