"""The geodesic distance transform: the cost of the cheapest path through an image."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps

# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64
# This distance stands for "not reached", and is the cost of the border around the image.
_FAR = 1e9
# The earlier rows that touch a row lie this far back along z and y.
_EARLIER_ROWS = np.array([(0, 1), (1, -1), (1, 0), (1, 1)])


def geodesic_distance(seeds: Array, costs: Array | np.float32, steps: Steps) -> Array:
    """Return each (Z, Y, X) pixel's distance from the seeds, given costs per unit of length.

    The distances come from three raster scans over all neighbours (Toivanen 1996), so a very
    winding path comes out too long.
    """
    margins = np.array([len(seeds) > 1, 1, 1])
    inner = tuple(map(slice, margins, margins + seeds.shape))
    shape = seeds.shape + 2 * margins
    distances, half_costs = np.full((2, *shape), _FAR, np.float32)
    distances[inner][seeds] = 0
    # A move costs its length times the mean cost of its two pixels, which is a sum of two halves.
    half_costs[inner] = costs / 2
    moves = _EARLIER_ROWS if len(seeds) > 1 else _EARLIER_ROWS[:1]
    shifts = moves @ (shape[1] * shape[2], shape[2])
    # Each earlier row has two lengths: to the pixel at the same x, and to a diagonal neighbour.
    across = np.hypot(*(moves * steps[:2]).T)
    lengths = np.stack([across, np.hypot(across, steps[2])], axis=1).astype(np.float32)
    # These are the flat indices of the first pixel in each row, not counting the border.
    rows = np.arange(0, distances.size, shape[2]).reshape(shape[:2])[inner[:2]].ravel() + 1
    flat = distances.reshape(-1), half_costs.reshape(-1)
    scratch = np.empty((3, shape[2] - 2), np.float32)
    for direction in (1, -1, 1):
        _sweep(
            *flat, rows[::direction].copy(), direction * shifts, lengths, float(steps[2]), scratch
        )
    return np.asarray(distances[inner])


@kernel
def _sweep(
    distances: Array,
    half_costs: Array,
    rows: Array,
    shifts: Array,
    lengths: Array,
    x_step: float,
    scratch: Array,
) -> None:
    """Bring each row up to date from the rows before it, and then along itself both ways."""
    step = np.float32(x_step)
    width = u64(scratch.shape[1])
    one = u64(1)
    for index in range(rows.size):
        row = u64(rows[index])
        for x in range(width):
            scratch[0, x] = distances[row + x]
        for move in range(shifts.size):
            other = u64(rows[index] - shifts[move])
            straight = lengths[move, 0]
            slanted = lengths[move, 1]
            for x in range(width):
                at = other + x
                half = half_costs[row + x]
                left = distances[at - one] + slanted * (half + half_costs[at - one])
                right = distances[at + one] + slanted * (half + half_costs[at + one])
                ahead = distances[at] + straight * (half + half_costs[at])
                scratch[0, x] = _minimum(_minimum(left, right), _minimum(ahead, scratch[0, x]))
        rightwards = leftwards = np.float32(_FAR)
        # Each step depends on the one before, so doing both directions in one loop is faster.
        for x in range(width):
            back = width - one - x
            rightwards += step * (half_costs[row + x] + half_costs[row + x - one])
            leftwards += step * (half_costs[row + back] + half_costs[row + back + one])
            scratch[1, x] = rightwards = _minimum(rightwards, scratch[0, x])
            scratch[2, back] = leftwards = _minimum(leftwards, scratch[0, back])
        for x in range(width):
            distances[row + x] = _minimum(scratch[1, x], scratch[2, x])


@kernel
def _minimum(a: np.float32, b: np.float32) -> np.float32:
    """Return the smaller value. Unlike `min`, this has no case for NaN, so it vectorises."""
    return a if a < b else b
