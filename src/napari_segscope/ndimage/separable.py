"""Running a filter along one axis after another, in place, on a contiguous float array.

A filter's kernel takes the strips `start:stop` of (outer, length, inner) lines. A strip is a few
neighbouring lines, its lanes, copied flat into `scratch[0]` in the order of `sources`, which also
extends their ends. The next pixel of a line then lies `lanes` further on, so one flat loop serves
every axis and vectorises. It needs next to no memory, spreads over threads and can be cancelled.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from napari_segscope.core.jit import inline, kernel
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
    sources = _extended(length, reach, ends)
    lanes = max(_STRIP_PIXELS // len(sources) // _LEAST_LANES, 1) * _LEAST_LANES
    lanes = min(lanes, lines.shape[2], max(values.size // (8 * len(sources)), 8))
    room = len(sources) * lanes

    def run(start: int, stop: int) -> None:
        work(lines, start, stop, sources, np.empty((2, room), values.dtype), *settings)

    count = len(lines) * math.ceil(lines.shape[2] / lanes)
    # All the threads' scratch together stays within a third of the image.
    run_chunks(run, count, 2 * CHUNK_PIXELS // room, max(values.size // (6 * room), 1))


@lru_cache(256)
def _extended(length: int, reach: int, ends: str) -> Array:
    """The indices along a line and `reach` beyond its ends."""
    at = np.arange(-reach, length + reach)
    at = (
        at.clip(0, length - 1)
        if ends == "edge"
        else np.minimum(at % (2 * length), ~at % (2 * length))
    )
    return np.asarray(at, np.uint32)


@inline
def _locate(lines: Array, strip: int, widest: int) -> tuple[int, int]:
    """The flat index of a strip's first pixel, and how many lanes it has."""
    _, length, inner = lines.shape
    abreast = (inner + widest - 1) // widest
    first = strip % abreast * widest
    lanes = widest if first + widest < inner else inner - first
    return strip // abreast * length * inner + first, lanes


@kernel
def load_strip(lines: Array, strip: int, sources: Array, scratch: Array) -> int:
    """Copy a strip into `scratch[0]`, and return how many lanes it has."""
    first, lanes = _locate(lines, strip, scratch.shape[1] // len(sources))
    pixels, flat, (_, length, inner) = lines.flat, scratch.flat, lines.shape
    row = 0
    while row < len(sources):
        # Between its extended ends, a strip with all the lanes is one stretch of memory.
        rows = length if lanes == inner and 2 * row + length == len(sources) else 1
        there, here = np.uint64(first + sources[row] * inner), np.uint64(row * lanes)
        for i in range(np.uint64(rows * lanes)):
            flat[here + i] = pixels[there + i]
        row += rows
    return lanes


@kernel
def store_strip(lines: Array, strip: int, sources: Array, flat: Array) -> None:
    """Copy a filtered strip back."""
    first, lanes = _locate(lines, strip, len(flat) // len(sources))
    pixels, (_, length, inner) = lines.flat, lines.shape
    for row in range(1 if lanes == inner else length):
        there, here = np.uint64(first + row * inner), np.uint64(row * lanes)
        for i in range(np.uint64(length * lanes if lanes == inner else lanes)):
            pixels[there + i] = flat[here + i]
