"""Distances along the cheapest way through an image."""

from itertools import product

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps

_FAR = 1e9


def geodesic_distance(seeds: Array, costs: Array | np.float32, steps: Steps) -> Array:
    """Each (Z, Y, X) pixel's distance from the seeds, where a unit of length has its own cost.

    By raster scans over all neighbours (Toivanen 1996), so a very winding way comes out too long.
    """
    margins = np.array([len(seeds) > 1, 1, 1])
    inner, shape = tuple(map(slice, margins, margins + seeds.shape)), seeds.shape + 2 * margins
    distances, halves = np.full((2, *shape), _FAR, np.float32)
    distances[inner][seeds], halves[inner] = 0, costs / 2
    moves = np.array([m for m in product((-1, 0, 1), repeat=3) if m[:2] > (0, 0)])
    moves = moves[(moves[:, 0] == 0) | (len(seeds) > 1)]
    shifts = moves @ (shape[1] * shape[2], shape[2], 1)
    lengths = np.linalg.norm(moves * steps, axis=1).astype(np.float32)
    rows = np.arange(0, distances.size, shape[2]).reshape(shape[:2])[inner[:2]].ravel() + 1
    flat = distances.reshape(-1), halves.reshape(-1)
    for way in (1, -1, 1):
        _sweep(*flat, rows[::way].copy(), shape[2] - 2, way * shifts, lengths, steps[2])
    return np.asarray(distances[inner])


@kernel
def _sweep(
    distances: Array,
    halves: Array,
    rows: Array,
    width: int,
    shifts: Array,
    lengths: Array,
    x_step: float,
) -> None:
    """Bring each row up to date from the rows before it, and then along itself both ways."""
    step, best = np.float32(x_step), np.empty(width, np.float32)
    for row in rows:
        own, half = distances[row : row + width], halves[row : row + width]
        for x in range(width):
            best[x] = own[x]
        for move in range(len(shifts)):
            start, length = row - shifts[move], lengths[move]
            other, other_half = distances[start:], halves[start:]
            for x in range(width):
                way = other[x] + length * (half[x] + other_half[x])
                best[x] = way if way < best[x] else best[x]
        reached = best[0]
        for x in range(1, width):
            way = reached + step * (half[x] + half[x - 1])
            best[x] = reached = way if way < best[x] else best[x]
        own[width - 1] = reached
        for x in range(width - 2, -1, -1):
            way = reached + step * (half[x] + half[x + 1])
            own[x] = reached = way if way < best[x] else best[x]
