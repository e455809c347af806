"""Running a filter along one axis after another, in place, on a contiguous float array.

A strip is a few neighbouring lines, its lanes, with their ends extended. A filter gets a batch of
them as (strips, length, lanes), small enough to stay in the cache. The next pixel of a line lies
`lanes` further on, so one flat loop serves every axis and vectorises. It needs next to no memory,
spreads over threads and can be cancelled.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, even_size, run_chunks

Steps = tuple[float, ...]
"""The size of a pixel along each axis. A filter's lengths are in their unit."""

_LEAST_BATCH = 2**15
_MOST_BATCH = 2**16
"""In pixels."""
_LEAST_LANES = 16


def window_sizes(shape: tuple[int, ...], steps: Steps, width: float) -> Iterator[tuple[int, int]]:
    """Each axis along which `width` spans several pixels, with their odd number."""
    for axis, (length, step) in enumerate(zip(shape, steps, strict=True)):
        if reach := min(round(width / step / 2), length - 1):
            yield axis, 2 * reach + 1


def filter_along_axis(
    values: Array,
    axis: int,
    work: Callable[..., Array],
    *settings: Any,
    reach: int = 0,
    ends: Literal["edge", "symmetric"] = "symmetric",
) -> None:
    """Filter all lines along `axis`, extended by `reach` at their `ends`.

    `work(batch, spare, *settings)` returns one of those two, with each line's result at its start.
    """
    length = values.shape[axis]
    inner = math.prod(values.shape[axis + 1 :])
    if length == 1:
        return
    pixels = values.reshape(-1)
    sources = _extended(length, reach, ends)
    own = _extended(length, 0, ends)
    # A batch is a small part of the image, unless that is small itself.
    most = min(max(values.size // 16, _LEAST_BATCH), _MOST_BATCH)
    lanes = even_size(inner, max(most // len(sources), _LEAST_LANES))
    room = len(sources) * lanes
    count = values.size // (length * inner) * math.ceil(inner / lanes)
    shape = (length, inner, lanes, room)
    at_once = max(most // room, 1)

    def run(start: int, stop: int) -> None:
        scratch = np.zeros((2, min(at_once, stop - start), len(sources), lanes), values.dtype)
        for first in range(start, stop, at_once):
            batch = scratch[0, : stop - first]
            spare = scratch[1, : stop - first]
            _copy(pixels, shape, first, sources, batch.ravel(), False)
            _copy(pixels, shape, first, own, work(batch, spare, *settings).ravel(), True)

    # All the threads' scratch together stays within a third of the image.
    threads = max(values.size // (6 * room * at_once), 1)
    run_chunks(run, count, even_size(count, max(2 * CHUNK_PIXELS // room, 1)), threads)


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


@kernel
def _copy(
    pixels: Array,
    shape: tuple[int, int, int, int],
    start: int,
    sources: Array,
    batch: Array,
    back: bool,
) -> None:
    """Fill a flat batch with the strips from `start` on, or copy the first rows of each back."""
    length, inner, lanes, room = shape
    abreast = (inner + lanes - 1) // lanes
    reach = (len(sources) - length) // 2
    for strip in range(len(batch) // room):
        lane = (start + strip) % abreast * lanes
        first = (start + strip) // abreast * length * inner + lane
        row = 0
        while row < len(sources):
            # Between its extended ends, a strip with all the lanes is one stretch of memory.
            rows = length if lanes == inner and row == reach else 1
            count = np.uint64(rows * lanes if lane + lanes <= inner else inner - lane)
            there = np.uint64(first + sources[row] * inner)
            here = np.uint64(strip * room + row * lanes)
            if back:
                for i in range(count):
                    pixels[there + i] = batch[here + i]
            else:
                for i in range(count):
                    batch[here + i] = pixels[there + i]
            row += rows
