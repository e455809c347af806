"""Where the superpixels start: seeds spread evenly over the mask, and kept off edges."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array


def spread_seeds(inside: Array, sides: Array, count: int) -> Array:
    """(count, 3) pixels, spread evenly over `inside` in bands one cell high and deep."""
    seeds = np.empty((count, 3), np.int64)
    slabs, bands = (max(round(inside.shape[axis] / sides[axis]), 1) for axis in range(2))
    _spread(inside, slabs, bands, int(np.count_nonzero(inside)), seeds)
    return seeds


@kernel
def _spread(inside: Array, slabs: int, bands: int, total: int, seeds: Array) -> None:
    depth, height, width = inside.shape
    columns = np.empty(width, np.int64)
    passed = placed = 0
    for band in range(slabs * bands):
        z0, z1 = band // bands * depth // slabs, (band // bands + 1) * depth // slabs
        y0, y1 = band % bands * height // bands, (band % bands + 1) * height // bands
        for x in range(width):
            columns[x] = 0
        size = 0
        for z in range(z0, z1):
            for y in range(y0, y1):
                for x in range(width):
                    columns[x] += inside[z, y, x]
                    size += inside[z, y, x]
        passed += size
        share = int(passed / total * len(seeds) + 0.5) - placed
        x, before = 0, columns[0]
        for seed in range(share):
            while before <= (seed + 0.5) * size / share:
                x += 1
                before += columns[x]
            nearest = np.inf
            for z in range(z0, z1):
                for y in range(y0, y1):
                    distance = (2 * z + 1 - z0 - z1) ** 2 + (2 * y + 1 - y0 - y1) ** 2
                    if inside[z, y, x] and distance < nearest:
                        nearest = distance
                        seeds[placed, 0], seeds[placed, 1], seeds[placed, 2] = z, y, x
            placed += 1


@kernel
def move_off_edges(colours: Array, inside: Array, reach: Array, seeds: Array) -> None:
    """Move each seed to the lowest gradient within `reach` pixels along each axis."""
    depth, height, width = inside.shape
    for seed in range(len(seeds)):
        sz, sy, sx = seeds[seed, 0], seeds[seed, 1], seeds[seed, 2]
        lowest = np.inf
        for z in range(max(sz - reach[0], 0), min(sz + reach[0] + 1, depth)):
            for y in range(max(sy - reach[1], 0), min(sy + reach[1] + 1, height)):
                for x in range(max(sx - reach[2], 0), min(sx + reach[2] + 1, width)):
                    z0, y0, x0 = max(z - 1, 0), max(y - 1, 0), max(x - 1, 0)
                    z1, y1, x1 = (
                        min(z + 1, depth - 1),
                        min(y + 1, height - 1),
                        min(x + 1, width - 1),
                    )
                    slope = 0.0 if z == sz and y == sy and x == sx else 1e-3  # a tie stays put
                    for c in range(len(colours)):
                        slope += (colours[c, z1, y, x] - colours[c, z0, y, x]) ** 2
                        slope += (colours[c, z, y1, x] - colours[c, z, y0, x]) ** 2
                        slope += (colours[c, z, y, x1] - colours[c, z, y, x0]) ** 2
                    if inside[z, y, x] and slope < lowest:
                        lowest = slope
                        seeds[seed, 0], seeds[seed, 1], seeds[seed, 2] = z, y, x
