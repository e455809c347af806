"""Copying pixels of any type and layout into the planes that the kernels read."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from napari_segscope.core.grid import slowest_axis
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, LIGHT_CHUNK_PIXELS, run_chunks

u64 = np.uint64


def to_planar(source: Array, pivot: Array) -> Array:
    """(channels, Z, Y, X) pixels less each channel's `pivot`, as contiguous float32."""
    values = np.empty(source.shape, np.float32)
    pixels = source.transpose(1, 2, 3, 0)
    if len(source) == 3 and source.dtype == np.uint8 and pixels.flags.c_contiguous:
        photograph = pixels.reshape(-1)
        planes = values.reshape(3, -1)
        photograph.flags.writeable = False  # as some are, and one signature then serves all
        run_chunks(partial(_split_colours, photograph, planes), planes.shape[1], LIGHT_CHUNK_PIXELS)
    else:
        copy_slabs(source, values, pivot.reshape(-1, 1, 1, 1) if pivot.any() else None)
    return values


def copy_slabs(source: Array, target: Array, less: Array | None = None) -> None:
    """Copy (..., Z, Y, X) pixels on all cores, perhaps taking `less` from each."""
    # Slabs along y hold whole (z, x) planes, so Fortran order transposes within the cache.
    depth, height, width = source.shape[-3:]
    is_along_z = depth > 1 and height * width <= CHUNK_PIXELS and slowest_axis(source, 3) == -3

    def copy(start: int, stop: int) -> None:
        slab = np.s_[..., start:stop, :, :] if is_along_z else np.s_[..., start:stop, :]
        with np.errstate(over="ignore", invalid="ignore"):
            target[slab] = source[slab] if less is None else source[slab] - less

    length, other = (depth, height) if is_along_z else (height, depth)
    run_chunks(copy, length, 2 * CHUNK_PIXELS // (other * width))


def pixels_where(test: Callable[[Array], Array], channels: Array) -> Array:
    """Which pixels of (channels, ...) values pass a `test`, worked out on all cores."""
    if channels.size <= LIGHT_CHUNK_PIXELS:
        return test(channels)
    passed = np.empty_like(channels[0], bool)
    axis = slowest_axis(passed, passed.ndim)

    def work(start: int, stop: int) -> None:
        slab: Any = (..., slice(start, stop), *[slice(None)] * (-1 - axis))
        passed[slab] = test(channels[slab])

    run_chunks(work, passed.shape[axis], 2 * LIGHT_CHUNK_PIXELS * passed.shape[axis] // passed.size)
    return passed


@kernel
def _split_colours(photograph: Array, planes: Array, start: int, stop: int) -> None:
    for i in range(u64(start), u64(stop)):
        planes[0, i] = photograph[u64(3) * i]
        planes[1, i] = photograph[u64(3) * i + u64(1)]
        planes[2, i] = photograph[u64(3) * i + u64(2)]


@kernel
def scale_to_unit(
    values: Array, inside: Array, low: Array, gain: Array, start: int, stop: int
) -> None:
    """Bring each channel between 0 and 1 in place, and to 0 outside the mask."""
    zero = np.float32(0)
    one = np.float32(1)
    for channel in range(len(values)):
        shift = low[channel]
        factor = gain[channel]
        for i in range(u64(start), u64(stop)):
            scaled = (values[channel, i] - shift) * factor
            scaled = one if scaled > one else scaled
            values[channel, i] = scaled if inside[i] & (scaled > zero) else zero
