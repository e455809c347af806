"""The superpixels' first centres: spread evenly over the mask, and moved off edges."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array


def spread_seeds(inside: Array, sides: Array, count: int) -> Array:
    """Return (count, 3) pixels that are spread evenly over the mask `inside`.

    The mask is cut into bands along x that are one cell high and deep. Each band gets seeds in
    proportion to its part of the mask, as near to the band's middle as the mask allows.

    A cell is the box that an average superpixel would fill, and `sides` are its lengths in pixels.
    """
    cuts = [max(round(inside.shape[axis] / sides[axis]), 1) for axis in range(2)]
    slabs, bands = (np.arange(n + 1) * inside.shape[axis] // n for axis, n in enumerate(cuts))
    seeds = np.empty((count, 3), np.int64)
    cumulative = np.empty(inside.shape[2], np.int64)
    _spread(inside, slabs, bands, int(np.count_nonzero(inside)), cumulative, seeds)
    return seeds


@kernel
def _spread(
    inside: Array, slabs: Array, bands: Array, total: int, cumulative: Array, seeds: Array
) -> None:
    """Fill `seeds` band by band. `cumulative` is scratch for a band's running count along x."""
    n_pixels_seen = n_placed = 0
    for slab in range(len(slabs) - 1):
        for band in range(len(bands) - 1):
            z0 = slabs[slab]
            z1 = slabs[slab + 1]
            y0 = bands[band]
            y1 = bands[band + 1]
            size = 0
            for x in range(len(cumulative)):
                for z in range(z0, z1):
                    for y in range(y0, y1):
                        size += inside[z, y, x]
                cumulative[x] = size
            n_pixels_seen += size
            n_seeds = int(n_pixels_seen / total * len(seeds) + 0.5) - n_placed
            x = 0
            for seed in range(n_seeds):
                while cumulative[x] <= (seed + 0.5) * size / n_seeds:
                    x += 1
                nearest = np.inf
                for z in range(z0, z1):
                    for y in range(y0, y1):
                        dz = 2 * z + 1 - z0 - z1
                        dy = 2 * y + 1 - y0 - y1
                        if inside[z, y, x] and dz * dz + dy * dy < nearest:
                            nearest = dz * dz + dy * dy
                            seeds[n_placed, 0] = z
                            seeds[n_placed, 1] = y
                            seeds[n_placed, 2] = x
                n_placed += 1


def move_off_edges(colours: Array, inside: Array, reach: Array, seeds: Array) -> None:
    """Move each seed to the lowest gradient within `reach` pixels along each axis."""
    if not reach.any():
        return
    moves = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    shape = np.array(inside.shape)
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    flat = colours.reshape(len(colours), -1), inside.reshape(-1), shape, strides
    chosen = np.empty(len(seeds), np.int64)
    _find_lowest_gradients(*flat, np.ascontiguousarray(moves), seeds, chosen)
    seeds += moves[chosen]


@kernel
def _find_lowest_gradients(
    colours: Array,
    inside: Array,
    shape: Array,
    strides: Array,
    moves: Array,
    seeds: Array,
    chosen: Array,
) -> None:
    """Write the index of the move to the lowest gradient for each seed."""
    for seed in range(len(seeds)):
        lowest = np.inf
        for move in range(len(moves)):
            at = 0
            fits = True
            for axis in range(3):
                place = seeds[seed, axis] + moves[move, axis]
                at += place * strides[axis]
                fits &= (place >= 0) & (place < shape[axis])
            if not (fits and inside[at]):
                continue
            # Every move has a small penalty, so that a seed stays where it is on a tie.
            gradient = 0.0 if move == len(moves) // 2 else 1e-3
            for axis in range(3):
                place = seeds[seed, axis] + moves[move, axis]
                behind = at - strides[axis] * (place > 0)
                ahead = at + strides[axis] * (place + 1 < shape[axis])
                for c in range(len(colours)):
                    rise = colours[c, ahead] - colours[c, behind]
                    gradient += rise * rise
            if gradient < lowest:
                lowest = gradient
                chosen[seed] = move
