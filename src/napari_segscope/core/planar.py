"""Copy pixels of any type and memory layout into the float32 planes that the kernels read."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from napari_segscope.core.grid import slowest_axis
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, LIGHT_CHUNK_PIXELS, run_chunks

# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64


def to_planar(source: Array, offset: Array) -> Array:
    """Return (channels, Z, Y, X) pixels minus each channel's `offset`, as contiguous float32."""
    values = np.empty(source.shape, np.float32)
    pixels = source.transpose(1, 2, 3, 0)
    if len(source) == 3 and source.dtype == np.uint8 and pixels.flags.c_contiguous:
        interleaved = pixels.reshape(-1)
        planes = values.reshape(3, -1)
        # Some inputs are read-only. Making all read-only lets one compiled signature serve both.
        interleaved.flags.writeable = False
        run_chunks(
            partial(_deinterleave_rgb, interleaved, planes), planes.shape[1], LIGHT_CHUNK_PIXELS
        )
    else:
        copy_slabs(source, values, offset.reshape(-1, 1, 1, 1) if offset.any() else None)
    return values


def copy_slabs(source: Array, target: Array, subtract: Array | None = None) -> None:
    """Copy (..., Z, Y, X) pixels on all cores, subtracting `subtract` if that is given."""
    # Slabs along y hold whole (z, x) planes, so Fortran order transposes within the cache.
    depth, height, width = source.shape[-3:]
    is_along_z = depth > 1 and height * width <= CHUNK_PIXELS and slowest_axis(source, 3) == -3

    def copy(start: int, stop: int) -> None:
        slab = np.s_[..., start:stop, :, :] if is_along_z else np.s_[..., start:stop, :]
        with np.errstate(over="ignore", invalid="ignore"):
            target[slab] = source[slab] if subtract is None else source[slab] - subtract

    length, other = (depth, height) if is_along_z else (height, depth)
    run_chunks(copy, length, 2 * CHUNK_PIXELS // (other * width))


def pixels_where(test: Callable[[Array], Array], channels: Array) -> Array:
    """Apply `test` to (channels, ...) values on all cores, and return the boolean image."""
    if channels.size <= LIGHT_CHUNK_PIXELS:
        return test(channels)
    passed = np.empty_like(channels[0], bool)
    axis = slowest_axis(passed, passed.ndim)

    def work(start: int, stop: int) -> None:
        later_axes = [slice(None)] * (-1 - axis)
        slab: Any = (..., slice(start, stop), *later_axes)
        passed[slab] = test(channels[slab])

    run_chunks(work, passed.shape[axis], 2 * LIGHT_CHUNK_PIXELS * passed.shape[axis] // passed.size)
    return passed


@kernel
def _deinterleave_rgb(interleaved: Array, planes: Array, start: int, stop: int) -> None:
    for i in range(u64(start), u64(stop)):
        planes[0, i] = interleaved[u64(3) * i]
        planes[1, i] = interleaved[u64(3) * i + u64(1)]
        planes[2, i] = interleaved[u64(3) * i + u64(2)]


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
