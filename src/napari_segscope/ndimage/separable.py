"""Running a filter along one axis after another, in place, on a contiguous float array.

A filter's kernel takes the strips `start:stop` of (outer, length, inner) lines. A strip is a few
neighbouring lines, its lanes, copied flat into `scratch[0]` in the order of `sources`, which also
extends their ends. The next pixel of a line then lies `lanes` further on, so one flat loop serves
every axis and vectorises. It needs next to no memory, spreads over threads and can be cancelled.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks

Steps = tuple[float, ...]
"""The size of a pixel along each axis. A filter's lengths are in their unit."""

_STRIP_PIXELS = 2**14
_LEAST_LANES = 32


def widths(shape: tuple[int, ...], steps: Steps, width: float) -> Iterator[tuple[int, int]]:
    """Each axis along which `width` spans several pixels, with their odd number."""
    for axis, (length, step) in enumerate(zip(shape, steps, strict=True)):
        if reach := min(round(width / step / 2), length - 1):
            yield axis, 2 * reach + 1


def along(
    values: Array,
    axis: int,
    work: Callable[..., None],
    *settings: Any,
    reach: int = 0,
    ends: Literal["edge", "symmetric"] = "symmetric",
) -> None:
    """Run a kernel on all lines along `axis`, extended by `reach` at their `ends`."""
    length = values.shape[axis]
    if length == 1:
        return
    lines = values.reshape(math.prod(values.shape[:axis]), length, -1)
    sources = np.pad(np.arange(length, dtype=np.uint32), reach, ends)
    lanes = max(_STRIP_PIXELS // len(sources) // _LEAST_LANES, 1) * _LEAST_LANES
    lanes = min(lanes, lines.shape[2], max(values.size // (8 * len(sources)), 8))
    room = len(sources) * lanes

    def run(start: int, stop: int) -> None:
        work(lines, start, stop, sources, np.empty((2, room), values.dtype), *settings)

    count = len(lines) * math.ceil(lines.shape[2] / lanes)
    # All the threads' scratch together stays within a third of the image.
    run_chunks(run, count, 2 * CHUNK_PIXELS // room, max(values.size // (6 * room), 1))


@kernel
def _locate(lines: Array, strip: int, widest: int) -> tuple[Array, int]:
    """The flat pixels from a strip's first on, and how many lanes it has."""
    _, length, inner = lines.shape
    abreast = (inner + widest - 1) // widest
    first = strip % abreast * widest
    return lines.ravel()[strip // abreast * length * inner + first :], min(widest, inner - first)


@kernel
def load_strip(lines: Array, strip: int, sources: Array, scratch: Array) -> int:
    """Copy a strip into `scratch[0]`, and return how many lanes it has."""
    pixels, lanes = _locate(lines, strip, scratch.shape[1] // len(sources))
    flat, inner = scratch[0], lines.shape[2]
    if inner == 1:
        for i in range(len(sources)):
            flat[i] = pixels[sources[i]]
        return 1
    for row in range(len(sources)):
        there, here = np.uint64(sources[row] * inner), np.uint64(row * lanes)
        for i in range(np.uint64(lanes)):
            flat[here + i] = pixels[there + i]
    return lanes


@kernel
def store_strip(lines: Array, strip: int, sources: Array, flat: Array) -> None:
    """Copy a filtered strip back."""
    pixels, lanes = _locate(lines, strip, len(flat) // len(sources))
    _, length, inner = lines.shape
    if lanes == inner:
        for i in range(length * lanes):
            pixels[i] = flat[i]
        return
    for row in range(length):
        there, here = np.uint64(row * inner), np.uint64(row * lanes)
        for i in range(np.uint64(lanes)):
            pixels[there + i] = flat[here + i]
