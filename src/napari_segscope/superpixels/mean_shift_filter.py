"""The mean-shift filter of Comaniciu and Meer (2002), with a flat kernel.

Every pixel moves to the mean of its neighbours in space and colour, until it reaches a mode.

The "bandwidths" are the radii of that neighbourhood, or window. The positions that a pixel passes
on its way are its "path". A pixel whose path meets an earlier one copies the mode of the earlier
pixel, its "leader".
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.simd import WIDTH, if_less, load, ramp, repeat, store, total

f32 = np.float32

# A pixel makes at most this many steps.
MAX_STEPS = 100
# This arbitrary offset is added before rounding down to a cell, so that the round values of
# synthetic images do not lie exactly between two cells.
CELL_OFFSET = f32(0.4371)

# A pixel has converged once its squared step, in bandwidths, is under this.
_CONVERGED_SHIFT = f32(0.01)
# Pixels outside the mask get this colour, which lies in no window.
_FAR = f32(1e12)
# The limit is a little over 1, so that a pixel exactly one bandwidth away is always inside.
_WINDOW_LIMIT = f32(1.0001)
# A chunk holds enough pixels for about this many comparisons in each step.
_PAIRS_PER_CHUNK = 2**23
# A hash table of this many slots remembers which pixel's path last crossed a cell.
_VISITED_SLOTS = 2**14


class _PointCloud(NamedTuple):
    colours: Array
    """(channels, pixels + WIDTH), in bandwidths. Two channels are padded to three."""
    channels: tuple[int, ...]
    """The channels' indices. A tuple's length is known to the compiler, which drops unused loops.
    """
    shape: tuple[int, ...]
    reach: tuple[Any, ...]
    """The spatial bandwidth in pixels along z, y and x."""


def find_modes(
    colours: Array, inside: Array, reach: tuple[float, ...], bandwidth: float, cells: float = 4
) -> tuple[Array, int]:
    """Overwrite (channels, Z, Y, X) colours with their modes. Return them and the most steps.

    `reach` is the spatial bandwidth in pixels along z, y and x, and `bandwidth` is that in colour.

    Space and colour are divided into cells, with `cells` to a bandwidth along every axis. A path
    that enters a cell which an earlier path crossed takes the earlier path's mode. With very many
    cells, each pixel goes all the way by itself.
    """
    modes = colours.reshape(len(colours), -1)
    scaled = np.zeros((3 if len(modes) == 2 else len(modes), inside.size + WIDTH), f32)
    np.divide(modes, f32(bandwidth), out=scaled[: len(modes), :-WIDTH])
    np.copyto(scaled[0, :-WIDTH], _FAR, where=~inside.reshape(-1))
    cloud = _PointCloud(
        scaled, tuple(range(len(scaled))), inside.shape, tuple(f32(each) for each in reach)
    )
    window = math.prod(min(2 * r + 1, n) for r, n in zip(reach, inside.shape, strict=True))
    size = max(int(_PAIRS_PER_CHUNK / window), 1)
    n_started = itertools.count()

    def work(start: int, stop: int) -> int:
        progress.report("Finding modes", next(n_started) * size / inside.size)
        colour = np.zeros(len(scaled) + 2, f32)
        offset_sums = np.zeros((len(scaled), WIDTH), f32)
        scratch = colour, offset_sums, np.zeros((_VISITED_SLOTS, 2), np.int64)
        return _shift_to_modes(cloud, f32(bandwidth), f32(cells), start, stop, *scratch, modes)

    return colours, max(run_chunks(work, inside.size, size))


@kernel
def _span(centre: Any, reach: Any, length: int) -> tuple[int, int]:
    """Return the start and stop of the indices within `reach` of `centre`."""
    return max(math.ceil(centre - reach), 0), min(math.floor(centre + reach) + 1, length)


@kernel
def _add_to_hash(key: Any, value: Any) -> Any:
    return (key + math.floor(value + CELL_OFFSET)) * 0x1E3779B97F4A7C15


@kernel
def _shift_to_modes(
    cloud: _PointCloud,
    bandwidth: Any,
    cells: Any,
    start: int,
    stop: int,
    colour: Array,
    offset_sums: Array,
    visited: Array,
    modes: Array,
) -> int:
    """Write the modes of the pixels `start:stop`, and return the most steps that one took."""
    # The explicit vectors save 15 s on a photograph of 12 million pixels.
    # Three channels stay in registers. Any further ones go through `colour` and `offset_sums`.
    colours, channels, (depth, height, width), (reach_z, reach_y, reach_x) = cloud
    n_channels = len(channels)
    max_steps = 0
    per_z = f32(1) / reach_z
    per_y = f32(1) / reach_y
    per_x = f32(1) / reach_x
    for pixel in range(start, stop):
        if colours[0, pixel] == _FAR:
            continue
        z = f32(pixel // (height * width))
        y = f32(pixel // width % height)
        x = f32(pixel % width)
        for channel in range(n_channels):
            colour[channel] = colours[channel, pixel]
        c0 = colour[0]
        c1 = colour[1]
        c2 = colour[2]
        steps = 0
        shift = f32(1)
        leader = pixel
        while shift >= _CONVERGED_SHIFT and steps < MAX_STEPS:
            # If an earlier path crossed this cell, that path's pixel becomes the leader.
            cell = np.int64(1)
            for value in z * per_z, y * per_y, x * per_x, c0, c1, c2:
                cell = _add_to_hash(cell, value * cells)
            for channel in range(3, n_channels):
                cell = _add_to_hash(cell, colour[channel] * cells)
            slot = (cell >> 40) & (_VISITED_SLOTS - 1)
            if visited[slot, 0] == cell and visited[slot, 1] != pixel:
                leader = visited[slot, 1]
                break
            visited[slot, 0] = cell
            visited[slot, 1] = pixel
            # Sum the offsets of all pixels in the window, `WIDTH` columns at a time.
            counts = sum_z = sum_y = sum_x = sum0 = sum1 = sum2 = d1 = d2 = repeat(0)
            left, right = _span(x, reach_x * _WINDOW_LIMIT, width)
            near, far = _span(z, reach_z * _WINDOW_LIMIT, depth)
            for column in range(left, right, WIDTH):
                dx = (ramp() + (f32(column) - x)) * per_x
                across = if_less(ramp(), width - column, dx * dx, _FAR)
                gap = max(f32(column) - x, f32(0)) * per_x
                for plane in range(near, far):
                    dz = (f32(plane) - z) * per_z
                    limit_xy = _WINDOW_LIMIT - dz * dz
                    found = repeat(0)
                    top, bottom = _span(
                        y, reach_y * np.sqrt(max(limit_xy - gap * gap, f32(0))), height
                    )
                    dy = repeat((f32(top) - y) * per_y)
                    limit_y = limit_xy - across
                    for row in range(top, bottom):
                        at = (plane * height + row) * width + column
                        d0 = load(colours, 0, at) - c0
                        distance = d0 * d0
                        if n_channels > 1:
                            d1 = load(colours, 1, at) - c1
                            d2 = load(colours, 2, at) - c2
                            distance = distance + d1 * d1 + d2 * d2
                        for channel in range(3, n_channels):
                            d = load(colours, channel, at) - colour[channel]
                            distance += d * d
                        weight = if_less(
                            distance, _WINDOW_LIMIT, if_less(dy * dy, limit_y, 1, 0), 0
                        )
                        found += weight
                        sum_y += weight * dy
                        sum0 += weight * d0
                        if n_channels > 1:
                            sum1 += weight * d1
                            sum2 += weight * d2
                        for channel in range(3, n_channels):
                            d = load(colours, channel, at) - colour[channel]
                            store(
                                offset_sums, channel, 0, load(offset_sums, channel, 0) + weight * d
                            )
                        dy += per_y
                    counts += found
                    sum_z += found * dz
                    sum_x += found * dx
            # Move to the window's mean.
            share = f32(1) / max(total(counts), f32(1))
            move_z = total(sum_z) * share
            move_y = total(sum_y) * share
            move_x = total(sum_x) * share
            move0 = total(sum0) * share
            move1 = total(sum1) * share
            move2 = total(sum2) * share
            z += move_z * reach_z
            y += move_y * reach_y
            x += move_x * reach_x
            c0 += move0
            c1 += move1
            c2 += move2
            shift = move_z * move_z + move_y * move_y + move_x * move_x
            shift = shift + move0 * move0 + move1 * move1 + move2 * move2
            for channel in range(3, n_channels):
                move = total(load(offset_sums, channel, 0)) * share
                store(offset_sums, channel, 0, repeat(0))
                colour[channel] += move
                shift += move * move
            steps += 1
        colour[0] = c0
        colour[1] = c1
        colour[2] = c2
        max_steps = max(max_steps, steps)
        for channel in range(len(modes)):
            modes[channel, pixel] = colour[channel] * bandwidth
            # A pixel that met no earlier path is its own leader.
            modes[channel, pixel] = modes[channel, leader]
    return max_steps
