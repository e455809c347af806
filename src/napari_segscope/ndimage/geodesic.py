"""Distances along the cheapest way through an image."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps

u64 = np.uint64
_FAR = 1e9
_EARLIER_ROWS = np.array([(0, 1), (1, -1), (1, 0), (1, 1)])
"""How far back along z and y the rows lie that touch a row."""


def geodesic_distance(seeds: Array, costs: Array | np.float32, steps: Steps) -> Array:
    """Each (Z, Y, X) pixel's distance from the seeds, where a unit of length has its own cost.

    By raster scans over all neighbours (Toivanen 1996), so a very winding way comes out too long.
    """
    margins = np.array([len(seeds) > 1, 1, 1])
    inner = tuple(map(slice, margins, margins + seeds.shape))
    shape = seeds.shape + 2 * margins
    distances, halves = np.full((2, *shape), _FAR, np.float32)
    distances[inner][seeds] = 0
    halves[inner] = costs / 2
    moves = _EARLIER_ROWS if len(seeds) > 1 else _EARLIER_ROWS[:1]
    shifts = moves @ (shape[1] * shape[2], shape[2])
    across = np.hypot(*(moves * steps[:2]).T)
    lengths = np.stack([across, np.hypot(across, steps[2])], axis=1).astype(np.float32)
    rows = np.arange(0, distances.size, shape[2]).reshape(shape[:2])[inner[:2]].ravel() + 1
    flat = distances.reshape(-1), halves.reshape(-1)
    room = np.empty((3, shape[2] - 2), np.float32)
    for way in (1, -1, 1):
        _sweep(*flat, rows[::way].copy(), way * shifts, lengths, float(steps[2]), room)
    return np.asarray(distances[inner])


@kernel
def _sweep(
    distances: Array,
    halves: Array,
    rows: Array,
    shifts: Array,
    lengths: Array,
    x_step: float,
    room: Array,
) -> None:
    """Bring each row up to date from the rows before it, and then along itself both ways."""
    step = np.float32(x_step)
    width = u64(room.shape[1])
    one = u64(1)
    for index in range(rows.size):
        row = u64(rows[index])
        for x in range(width):
            room[0, x] = distances[row + x]
        for move in range(shifts.size):
            other = u64(rows[index] - shifts[move])
            straight = lengths[move, 0]
            slanted = lengths[move, 1]
            for x in range(width):
                at = other + x
                half = halves[row + x]
                left = distances[at - one] + slanted * (half + halves[at - one])
                right = distances[at + one] + slanted * (half + halves[at + one])
                ahead = distances[at] + straight * (half + halves[at])
                room[0, x] = _less(_less(left, right), _less(ahead, room[0, x]))
        rightwards = leftwards = np.float32(_FAR)
        for x in range(width):  # both ways at once, since each step waits for the one before
            back = width - one - x
            rightwards += step * (halves[row + x] + halves[row + x - one])
            leftwards += step * (halves[row + back] + halves[row + back + one])
            room[1, x] = rightwards = _less(rightwards, room[0, x])
            room[2, back] = leftwards = _less(leftwards, room[0, back])
        for x in range(width):
            distances[row + x] = _less(room[1, x], room[2, x])


@kernel
def _less(a: np.float32, b: np.float32) -> np.float32:
    return a if a < b else b
