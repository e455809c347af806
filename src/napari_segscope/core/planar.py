"""Copying pixels of any type and layout into the planes that the kernels read."""

from functools import partial

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, LIGHT_CHUNK_PIXELS, run_chunks


def planar(source: Array, pivot: Array) -> Array:
    """(channels, Z, Y, X) pixels less each channel's `pivot`, as contiguous float32."""
    values = np.empty(source.shape, np.float32)
    pixels = source.transpose(1, 2, 3, 0)
    if len(source) == 3 and source.dtype == np.uint8 and pixels.flags.c_contiguous:
        photograph, planes = pixels.reshape(-1), values.reshape(3, -1)
        photograph.flags.writeable = False  # as some are, and one signature then serves all
        run_chunks(partial(_split_colours, photograph, planes), planes.shape[1], LIGHT_CHUNK_PIXELS)
    else:
        copy_slabs(source, values, pivot.reshape(-1, 1, 1, 1) if pivot.any() else None)
    return values


def copy_slabs(source: Array, target: Array, less: Array | None = None) -> None:
    """Copy (..., Z, Y, X) pixels on all cores, perhaps taking `less` from each."""

    def copy(start: int, stop: int) -> None:
        # Slabs along y hold whole (z, x) planes, so Fortran order transposes within the cache.
        slab = source[..., start:stop, :]
        with np.errstate(over="ignore", invalid="ignore"):
            target[..., start:stop, :] = slab if less is None else slab - less

    depth, height, width = source.shape[-3:]
    run_chunks(copy, height, CHUNK_PIXELS // (depth * width))


@kernel
def _split_colours(photograph: Array, planes: Array, start: int, stop: int) -> None:
    part = photograph[3 * start :]
    red, green, blue = planes[0, start:], planes[1, start:], planes[2, start:]
    for i in range(stop - start):
        red[i], green[i], blue[i] = part[3 * i], part[3 * i + 1], part[3 * i + 2]


@kernel
def scale_to_unit(
    values: Array, inside: Array, low: Array, gain: Array, start: int, stop: int
) -> None:
    """Bring each channel between 0 and 1 in place, and to 0 outside the mask."""
    keep, zero, one = inside[start:stop], np.float32(0), np.float32(1)
    for channel in range(len(values)):
        line, shift, factor = values[channel, start:stop], low[channel], gain[channel]
        for i in range(len(line)):
            scaled = min(max((line[i] - shift) * factor, zero), one)
            line[i] = scaled if keep[i] else zero
