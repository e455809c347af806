"""The mean-shift filter: every pixel climbs to a mode of the density in space and colour."""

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

MAX_STEPS = 100
CELL_OFFSET = f32(0.4371)
"""Added before rounding down, it keeps the round values of drawn images off the walls of cells."""

_SETTLED = f32(0.01)
_FAR = f32(1e12)
_EDGE = f32(1.0001)  # a pixel exactly one bandwidth away is inside, whatever the rounding
_PAIRS_PER_CHUNK = 2**23
_TRAIL_SLOTS = 2**14


class _Cloud(NamedTuple):
    colours: Array
    """(1, or 3 or more, pixels + WIDTH) in bandwidths; far away outside the mask."""
    channels: tuple[int, ...]
    """As a tuple, their number is known to the compiler, which drops the loops not needed."""
    shape: tuple[int, ...]
    reach: tuple[Any, ...]
    """The spatial bandwidth in pixels along z, y and x."""


def find_modes(
    colours: Array, inside: Array, reach: tuple[float, ...], bandwidth: float, cells: float = 4
) -> tuple[Array, int]:
    """The (channels, Z, Y, X) mode of each pixel, written over `colours`, and the most steps taken.

    `reach` is the spatial bandwidth in pixels along z, y and x; `bandwidth` is that in colour.
    A path that enters a cell which an earlier one crossed takes that one's mode. There are `cells`
    to a bandwidth along every axis; with very many, each pixel goes all the way by itself.
    """
    modes = colours.reshape(len(colours), -1)
    scaled = np.zeros((3 if len(modes) == 2 else len(modes), inside.size + WIDTH), f32)
    np.divide(modes, f32(bandwidth), out=scaled[: len(modes), :-WIDTH])
    np.copyto(scaled[0, :-WIDTH], _FAR, where=~inside.reshape(-1))
    cloud = _Cloud(
        scaled, tuple(range(len(scaled))), inside.shape, tuple(f32(each) for each in reach)
    )
    window = math.prod(min(2 * r + 1, n) for r, n in zip(reach, inside.shape, strict=True))
    size = max(int(_PAIRS_PER_CHUNK / window), 1)
    begun = itertools.count()

    def work(start: int, stop: int) -> int:
        progress.report("Finding modes", next(begun) * size / inside.size)
        colour = np.zeros(len(scaled) + 2, f32)
        pulls = np.zeros((len(scaled), WIDTH), f32)
        room = colour, pulls, np.zeros((_TRAIL_SLOTS, 2), np.int64)
        return _climb(cloud, f32(bandwidth), f32(cells), start, stop, *room, modes)

    return colours, max(run_chunks(work, inside.size, size))


@kernel
def _span(centre: Any, reach: Any, length: int) -> tuple[int, int]:
    return max(math.ceil(centre - reach), 0), min(math.floor(centre + reach) + 1, length)


@kernel
def _hash_on(key: Any, value: Any) -> Any:
    return (key + math.floor(value + CELL_OFFSET)) * 0x1E3779B97F4A7C15


@kernel
def _climb(
    cloud: _Cloud,
    bandwidth: Any,
    cells: Any,
    start: int,
    stop: int,
    colour: Array,
    pulls: Array,
    trail: Array,
    modes: Array,
) -> int:
    # Three channels stay in registers. Any further ones go through `colour` and `pulls`.
    colours, channels, (depth, height, width), (reach_z, reach_y, reach_x) = cloud
    n_channels = len(channels)
    most = 0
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
        while shift >= _SETTLED and steps < MAX_STEPS:
            cell = np.int64(1)
            for value in z * per_z, y * per_y, x * per_x, c0, c1, c2:
                cell = _hash_on(cell, value * cells)
            for channel in range(3, n_channels):
                cell = _hash_on(cell, colour[channel] * cells)
            slot = (cell >> 40) & (_TRAIL_SLOTS - 1)
            if trail[slot, 0] == cell and trail[slot, 1] != pixel:
                leader = trail[slot, 1]
                break
            trail[slot, 0] = cell
            trail[slot, 1] = pixel
            counts = pull_z = pull_y = pull_x = pull0 = pull1 = pull2 = d1 = d2 = repeat(0)
            left, right = _span(x, reach_x * _EDGE, width)
            near, far = _span(z, reach_z * _EDGE, depth)
            for column in range(left, right, WIDTH):
                dx = (ramp() + (f32(column) - x)) * per_x
                across = if_less(ramp(), width - column, dx * dx, _FAR)
                gap = max(f32(column) - x, f32(0)) * per_x
                for plane in range(near, far):
                    dz = (f32(plane) - z) * per_z
                    room = _EDGE - dz * dz
                    found = repeat(0)
                    top, bottom = _span(y, reach_y * np.sqrt(max(room - gap * gap, f32(0))), height)
                    dy = repeat((f32(top) - y) * per_y)
                    spare = room - across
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
                        weight = if_less(distance, _EDGE, if_less(dy * dy, spare, 1, 0), 0)
                        found += weight
                        pull_y += weight * dy
                        pull0 += weight * d0
                        if n_channels > 1:
                            pull1 += weight * d1
                            pull2 += weight * d2
                        for channel in range(3, n_channels):
                            d = load(colours, channel, at) - colour[channel]
                            store(pulls, channel, 0, load(pulls, channel, 0) + weight * d)
                        dy += per_y
                    counts += found
                    pull_z += found * dz
                    pull_x += found * dx
            share = f32(1) / max(total(counts), f32(1))
            dz = total(pull_z) * share
            up = total(pull_y) * share
            dx0 = total(pull_x) * share
            e0 = total(pull0) * share
            e1 = total(pull1) * share
            e2 = total(pull2) * share
            z = z + dz * reach_z
            y = y + up * reach_y
            x = x + dx0 * reach_x
            c0 = c0 + e0
            c1 = c1 + e1
            c2 = c2 + e2
            shift = dz * dz + up * up + dx0 * dx0 + e0 * e0 + e1 * e1 + e2 * e2
            for channel in range(3, n_channels):
                move = total(load(pulls, channel, 0)) * share
                store(pulls, channel, 0, repeat(0))
                colour[channel] += move
                shift += move * move
            steps += 1
        colour[0] = c0
        colour[1] = c1
        colour[2] = c2
        most = max(most, steps)
        for channel in range(len(modes)):
            modes[channel, pixel] = colour[channel] * bandwidth
            modes[channel, pixel] = modes[channel, leader]
    return most
