"""Guessing the outline around a point, as a radius along each of many rays.

One guess follows the edges, and one for each of several thresholds follows the region above or
below it. The best is small and smooth, and has an edge all the way round.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array

ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
RADII = np.geomspace(1.5, 160, 72)
"""In pixels."""

_BAND = 6
"""How many of those make up the rim on either side of an outline."""
_CLUTTER = 0.7
"""How much the largest change on the way out counts against an edge behind it."""
_BENDS = 0.18 * np.abs(np.arange(-3, 4)) ** 1.15
"""The cost of each change of radius from one ray to the next, against a usual edge."""
_WALL = 0.5
_TRESPASS = 0.2
"""The worth as an edge of another label or the image's end, and the cost of each step beyond."""
_STRAY = 1.5
_REGION_GAIN = 3.0
_WORST = -6.0
"""The cost of a pixel on the wrong side of a threshold; the gain of a usual ray, and the least."""
_NEAR = 40
_LEAST_SHARE = 0.08
"""A region must hold this share of the places within so many radii."""
_WEAK = 0.2
"""The quantile of an outline's edges that counts."""
_FAINT = 0.02
"""A contrast that is as good as none, in deviations of all that the rays see."""
_MERITS = np.array([4.1, 1.45, -0.77, -0.85, -4.2])
"""Of the logarithms of that edge and of the deviations around and within the outline, of the
squared logarithm of its radius, and of its bends."""


def star_around(values: Array, is_taken: Array, centre: Array, rays: Array) -> Array:
    """The radius of the object along each of (2, n) rays, on a (channels, Y, X) slice."""
    places = centre[:, None, None] + rays[..., None] * RADII
    seen = np.array([ndimage.map_coordinates(e, places, order=1, mode="nearest") for e in values])
    is_wall = ndimage.map_coordinates(is_taken, places, order=0, cval=True)
    beyond = np.cumsum(np.maximum.accumulate(is_wall, axis=1), axis=1)
    grey = _first_component(seen)
    is_free = beyond == 0
    along_edges = np.where(is_free, _edge_gains(seen), _WALL - _TRESPASS * beyond)
    loops = [best_loop(gains) for gains in (along_edges, *_region_gains(grey, is_free))]
    best = max(loops, key=lambda loop: _merit(loop, grey, is_free))
    return np.asarray(RADII[best] * np.sqrt(RADII[1] / RADII[0]))


def _first_component(seen: Array) -> Array:
    centred = (seen - seen.mean(axis=(1, 2), keepdims=True)).astype(np.float64)
    axis = np.linalg.eigh(np.einsum("iar,jar->ij", centred, centred))[1][:, -1]
    grey = np.einsum("i,iar->ar", axis, centred)
    return np.asarray(grey / (grey.std() or 1))


def _edge_gains(seen: Array) -> Array:
    """How far the values turn unlike those within at each radius, up to 1 for a usual edge."""
    within = np.cumsum(np.median(seen, axis=1), axis=1) / np.arange(1, len(RADII) + 1)
    padded = np.pad(seen, ((0, 0), (0, 0), (_BAND - 1, _BAND)), "edge")
    bands = sliding_window_view(padded, _BAND, axis=2).mean(axis=3)
    inner, outer = (
        np.linalg.norm(each - within[:, None], axis=0)
        for each in (bands[..., :-_BAND], bands[..., _BAND:])
    )
    edges = outer - inner - _CLUTTER * np.maximum.accumulate(inner, axis=1)
    return np.asarray(np.minimum(edges / (np.median(edges.max(axis=1).clip(0)) or 1), 1))


def _region_gains(grey: Array, is_free: Array) -> Iterator[Array]:
    """For each side of each threshold, how much of that region lies within each radius."""
    low, high = np.quantile(grey, (0.02, 0.98))
    even = np.linspace(low, high, 8)[1:-1]
    for level in np.union1d(np.quantile(grey, np.linspace(0.1, 0.9, 9)), even):
        for region in (grey > level) & is_free, (grey < level) & is_free:
            gains = np.cumsum(np.where(region, 1, -_STRAY) * RADII, axis=1)
            usual = np.median(gains.max(axis=1))
            if usual > 0 and region[:, :_NEAR].mean() >= _LEAST_SHARE:
                yield np.maximum(_REGION_GAIN * gains / usual, _WORST)


def _merit(loop: Array, grey: Array, is_free: Array) -> float:
    def out(values: Array, steps: int) -> Array:
        return np.asarray(values[np.arange(len(loop)), (loop + steps).clip(0, len(RADII) - 1)])

    past = np.arange(len(RADII)) - loop[:, None]
    areas = RADII**2 * (past <= 0)
    mean = np.average(grey, weights=areas)
    within = np.sqrt(np.average((grey - mean) ** 2, weights=areas))
    around = grey[_if_enough((past >= 0) & (past <= _BAND), is_free & (past > 0))]
    edges = (out(grey, -2) + out(grey, -1) - out(grey, 2) - out(grey, 3)) / 2
    edges = edges[_if_enough(np.ones(len(loop), bool), out(is_free, 2))]
    edge = max(np.quantile(np.sign(mean - np.median(around)) * edges, _WEAK), 0)
    contrasts = np.log(np.array([edge, around.std(), within]) + _FAINT)
    size = np.log(RADII[loop].mean()) ** 2
    bends = np.abs(loop - np.roll(loop, 1)).mean()
    return float(_MERITS @ [*contrasts, size, bends])


def _if_enough(places: Array, is_free: Array) -> Array:
    """Those of the places that are free, or all if too few are."""
    free = places & is_free
    return free if free.sum() >= _BAND else places


def best_loop(gains: Array) -> Array:
    """For each row the column on the closed path of the highest gain, by dynamic programming."""
    laps = np.tile(gains.astype(np.float64), (3, 1))  # three times round, so that the middle closes
    came_from = np.zeros(laps.shape, np.intp)
    path = np.empty(len(laps), np.intp)
    _follow(laps, came_from, path)
    return path[len(gains) : 2 * len(gains)]


@kernel
def _follow(totals: Array, came_from: Array, path: Array) -> None:
    count, width = totals.shape
    for row in range(1, count):
        for column in range(width):
            best = -np.inf
            for move in range(_BENDS.size):
                source = column + move - _BENDS.size // 2
                if 0 <= source < width and totals[row - 1, source] - _BENDS[move] > best:
                    best = totals[row - 1, source] - _BENDS[move]
                    came_from[row, column] = source
            totals[row, column] += best
    end = 0
    for column in range(width):
        end = column if totals[count - 1, column] > totals[count - 1, end] else end
    for row in range(count - 1, -1, -1):
        path[row] = end
        end = came_from[row, end]
