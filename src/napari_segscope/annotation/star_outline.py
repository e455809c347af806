"""Guessing a star-shaped outline around a point, as a radius along each of many rays.

The image is sampled in polar coordinates, where an outline is a closed path that dynamic
programming can find. One guess follows the edges. Further guesses follow the region above or below
each of several thresholds. The chosen guess is small and smooth, and has an edge all the way round.

`is_taken` marks the pixels that have a label already. A sample is free if its ray has met neither
such a pixel nor the end of the image. The gain of a sample is the reward for passing the outline
through it.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array

# These are the directions of the rays.
ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
# Each ray is sampled at these distances from the click, in pixels.
RADII = np.geomspace(1.5, 160, 72)

# The rim on either side of an outline is this many samples wide.
_BAND = 6
# An edge is weakened by this fraction of the largest change between it and the centre.
_CLUTTER = 0.7
# These are the costs of moving the outline by -3 to 3 samples from one ray to the next. A typical
# edge gains 1.
_BEND_COSTS = 0.18 * np.abs(np.arange(-3, 4)) ** 1.15
# Another label, or the end of the image, counts as an edge of this strength.
_BARRIER_GAIN = 0.5
# Each sample beyond such a barrier costs this much.
_BEYOND_BARRIER_COST = 0.2
# A sample on the wrong side of a threshold costs this much, and any other gains 1.
_WRONG_SIDE_COST = 1.5
# The gains of a thresholded region are scaled so that a typical ray gains this much.
_REGION_GAIN = 3.0
# No ray of a thresholded region gains less than this.
_MIN_REGION_GAIN = -6.0
# This many samples of each ray count as near the click.
_CENTRAL_SAMPLES = 40
# A thresholded region must hold this fraction of the samples near the click.
_MIN_CENTRAL_FRACTION = 0.08
# An outline is judged by this quantile of its edge strengths, so by its weaker edges.
_EDGE_QUANTILE = 0.2
# This is added to each contrast before its logarithm is taken. The unit is the standard deviation
# of all samples.
_CONTRAST_FLOOR = 0.02
# The guess with the highest weighted sum of its `_features` is chosen.
# `tools/fit_object_weights.py` fitted the weights on the network's training images, and on tumours
# that it draws on FLAIR scans.
OUTLINE_WEIGHTS = np.array([5.03, 2.78, 2.0, -1.58, -2.35])


def star_around(values: Array, is_taken: Array, centre: Array, rays: Array) -> Array:
    """Return the radius of the object along each of (2, n) rays, on a (channels, Y, X) slice."""
    radii, features = candidate_outlines(values, is_taken, centre, rays)
    return np.asarray(radii[np.argmax(features @ OUTLINE_WEIGHTS)])


def candidate_outlines(
    values: Array, is_taken: Array, centre: Array, rays: Array
) -> tuple[Array, Array]:
    """Return the radii along the rays, and the features, with a row for each guessed outline."""
    places = centre[:, None, None] + rays[..., None] * RADII
    samples = np.array(
        [ndimage.map_coordinates(channel, places, order=1, mode="nearest") for channel in values]
    )
    is_barrier = ndimage.map_coordinates(is_taken, places, order=0, cval=True)
    n_beyond = np.cumsum(np.maximum.accumulate(is_barrier, axis=1), axis=1)
    is_free = n_beyond == 0
    barrier_gains = _BARRIER_GAIN - _BEYOND_BARRIER_COST * n_beyond
    edge_gains = np.where(is_free, _edge_gains(samples), barrier_gains)
    grey = _first_component(samples)
    loops = [best_loop(gains) for gains in (edge_gains, *_region_gains(grey, is_free))]
    features = np.array([_features(loop, grey, is_free) for loop in loops])
    # The outline lies midway between its last sample and the next one.
    return RADII[np.array(loops)] * np.sqrt(RADII[1] / RADII[0]), features


def _first_component(samples: Array) -> Array:
    """Return the first principal component of the samples, with a standard deviation of 1."""
    centred = (samples - samples.mean(axis=(1, 2), keepdims=True)).astype(np.float64)
    axis = np.linalg.eigh(np.einsum("iar,jar->ij", centred, centred))[1][:, -1]
    grey = np.einsum("i,iar->ar", axis, centred)
    return np.asarray(grey / (grey.std() or 1))


def _edge_gains(samples: Array) -> Array:
    """Return the edge strength at each sample, which is at most 1 for a typical edge.

    An edge is where the values start to differ from those nearer to the centre.
    """
    within = np.cumsum(np.median(samples, axis=1), axis=1) / np.arange(1, len(RADII) + 1)
    padded = np.pad(samples, ((0, 0), (0, 0), (_BAND - 1, _BAND)), "edge")
    bands = sliding_window_view(padded, _BAND, axis=2).mean(axis=3)
    inner = np.linalg.norm(bands[..., :-_BAND] - within[:, None], axis=0)
    outer = np.linalg.norm(bands[..., _BAND:] - within[:, None], axis=0)
    edges = outer - inner - _CLUTTER * np.maximum.accumulate(inner, axis=1)
    return np.asarray(np.minimum(edges / (np.median(edges.max(axis=1).clip(0)) or 1), 1))


def _region_gains(grey: Array, is_free: Array) -> Iterator[Array]:
    """Yield, for each side of each threshold, the gain for ending each ray at each radius."""
    low, high = np.quantile(grey, (0.02, 0.98))
    even = np.linspace(low, high, 8)[1:-1]
    for level in np.union1d(np.quantile(grey, np.linspace(0.1, 0.9, 9)), even):
        for region in (grey > level) & is_free, (grey < level) & is_free:
            gains = np.cumsum(np.where(region, 1, -_WRONG_SIDE_COST) * RADII, axis=1)
            typical = np.median(gains.max(axis=1))
            if typical > 0 and region[:, :_CENTRAL_SAMPLES].mean() >= _MIN_CENTRAL_FRACTION:
                yield np.maximum(_REGION_GAIN * gains / typical, _MIN_REGION_GAIN)


def _features(loop: Array, grey: Array, is_free: Array) -> list[float]:
    """Return the features by which an outline is judged. `loop` is its last sample on each ray.

    They are the logarithms of its weaker edges, of the standard deviation around it and of that
    within it, then the squared logarithm of its radius, and its mean bend.
    """

    def at_offset(values: Array, offset: int) -> Array:
        columns = (loop + offset).clip(0, len(RADII) - 1)
        return np.asarray(values[np.arange(len(loop)), columns])

    offsets = np.arange(len(RADII)) - loop[:, None]
    # The area that a sample stands for grows with the square of its radius.
    areas = RADII**2 * (offsets <= 0)
    mean = np.average(grey, weights=areas)
    spread_within = np.sqrt(np.average((grey - mean) ** 2, weights=areas))
    is_rim = (offsets >= 0) & (offsets <= _BAND)
    rim = grey[_free_if_enough(is_rim, is_free & (offsets > 0))]

    just_inside = at_offset(grey, -2) + at_offset(grey, -1)
    edges = (just_inside - at_offset(grey, 2) - at_offset(grey, 3)) / 2
    edges = edges[_free_if_enough(np.ones(len(loop), bool), at_offset(is_free, 2))]
    polarity = np.sign(mean - np.median(rim))
    weak_edge = max(np.quantile(polarity * edges, _EDGE_QUANTILE), 0)

    contrasts = np.log(np.array([weak_edge, rim.std(), spread_within]) + _CONTRAST_FLOOR)
    size = np.log(RADII[loop].mean()) ** 2
    bend = np.abs(loop - np.roll(loop, 1)).mean()
    return [*contrasts, size, bend]


def _free_if_enough(places: Array, is_free: Array) -> Array:
    """Return the free ones among `places`, or all `places` if too few of them are free."""
    free = places & is_free
    return free if free.sum() >= _BAND else places


def best_loop(gains: Array) -> Array:
    """Return each row's column on the closed path of highest gain, by dynamic programming."""
    # The path goes round three times, so that its middle lap is closed.
    laps = np.tile(gains.astype(np.float64), (3, 1))
    came_from = np.zeros(laps.shape, np.intp)
    path = np.empty(len(laps), np.intp)
    _best_path(laps, came_from, path)
    return path[len(gains) : 2 * len(gains)]


@kernel
def _best_path(totals: Array, came_from: Array, path: Array) -> None:
    """Accumulate the best gains into `totals` row by row, and trace the best path back."""
    count, width = totals.shape
    for row in range(1, count):
        for column in range(width):
            best = -np.inf
            for move in range(_BEND_COSTS.size):
                source = column + move - _BEND_COSTS.size // 2
                if 0 <= source < width and totals[row - 1, source] - _BEND_COSTS[move] > best:
                    best = totals[row - 1, source] - _BEND_COSTS[move]
                    came_from[row, column] = source
            totals[row, column] += best
    end = 0
    for column in range(width):
        end = column if totals[count - 1, column] > totals[count - 1, end] else end
    for row in range(count - 1, -1, -1):
        path[row] = end
        end = came_from[row, end]
