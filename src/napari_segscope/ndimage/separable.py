"""Apply a one-dimensional filter along any axis of a contiguous float array, in place.

A "strip" is a few neighbouring lines, called its lanes, with their ends extended. A filter receives
a batch of strips as (strips, length, lanes), small enough to stay in the cache. The next pixel of a
line lies `lanes` further on, so one flat loop serves every axis and can be vectorised. The
filtering needs little memory, runs on all threads and can be cancelled.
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
"""The size of a pixel along each axis. A filter's lengths are given in the same unit."""

# A batch has between these numbers of pixels, so that it stays in a core's cache.
_MIN_BATCH_PIXELS = 2**15
_MAX_BATCH_PIXELS = 2**16
# A strip has about this many lanes or more if the image allows, to fill a vector register.
_MIN_LANES = 16


def window_sizes(shape: tuple[int, ...], steps: Steps, width: float) -> Iterator[tuple[int, int]]:
    """Yield each axis along which `width` spans several pixels, with that odd number of pixels."""
    for axis, (length, step) in enumerate(zip(shape, steps, strict=True)):
        reach = min(round(width / step / 2), length - 1)
        if reach:
            yield axis, 2 * reach + 1


def filter_along_axis(
    values: Array,
    axis: int,
    work: Callable[..., Array],
    *settings: Any,
    reach: int = 0,
    ends: Literal["edge", "symmetric"] = "symmetric",
) -> None:
    """Filter all lines along `axis`, each extended by `reach` pixels at both `ends`.

    `work(batch, spare, *settings)` may write to both arrays. It returns the one that holds the
    result. There, each filtered line must start at index 0, without the extension before it.
    """
    length = values.shape[axis]
    # Consecutive pixels of a line lie `inner` apart in memory.
    inner = math.prod(values.shape[axis + 1 :])
    if length == 1:
        return
    pixels = values.reshape(-1)
    sources = _extended_indices(length, reach, ends)
    targets = _extended_indices(length, 0, ends)
    # A batch is a sixteenth of the image, within the limits above.
    batch_pixels = min(max(values.size // 16, _MIN_BATCH_PIXELS), _MAX_BATCH_PIXELS)
    lanes = even_size(inner, max(batch_pixels // len(sources), _MIN_LANES))
    strip_size = len(sources) * lanes
    n_strips = values.size // (length * inner) * math.ceil(inner / lanes)
    shape = (length, inner, lanes, strip_size)
    strips_per_batch = max(batch_pixels // strip_size, 1)

    def run(start: int, stop: int) -> None:
        scratch = np.zeros(
            (2, min(strips_per_batch, stop - start), len(sources), lanes), values.dtype
        )
        for first in range(start, stop, strips_per_batch):
            batch = scratch[0, : stop - first]
            spare = scratch[1, : stop - first]
            _copy_strips(pixels, shape, first, sources, batch.ravel(), False)
            filtered = work(batch, spare, *settings)
            _copy_strips(pixels, shape, first, targets, filtered.ravel(), True)

    # All the threads' scratch together stays within a third of the image.
    threads = max(values.size // (6 * strip_size * strips_per_batch), 1)
    run_chunks(run, n_strips, even_size(n_strips, max(2 * CHUNK_PIXELS // strip_size, 1)), threads)


@lru_cache(256)
def _extended_indices(length: int, reach: int, ends: str) -> Array:
    """Return the source index of each pixel of a line that is extended by `reach` at both ends."""
    indices = np.arange(-reach, length + reach)
    if ends == "edge":
        indices = indices.clip(0, length - 1)
    else:
        period = 2 * length
        indices = np.minimum(indices % period, (-1 - indices) % period)
    return np.asarray(indices, np.uint32)


@kernel
def _copy_strips(
    pixels: Array,
    shape: tuple[int, int, int, int],
    start: int,
    sources: Array,
    batch: Array,
    back: bool,
) -> None:
    """Copy the strips from `start` on into a flat batch or, with `back`, out of the batch.

    `shape` is (length, inner, lanes, strip_size), as `filter_along_axis` defines them. `sources`
    gives the position on the line for each row of a strip.
    """
    length, inner, lanes, strip_size = shape
    strips_across = (inner + lanes - 1) // lanes
    reach = (len(sources) - length) // 2
    for strip in range(len(batch) // strip_size):
        lane = (start + strip) % strips_across * lanes
        first = (start + strip) // strips_across * length * inner + lane
        row = 0
        while row < len(sources):
            # Between its extended ends, a strip with all the lanes is one stretch of memory.
            rows = length if lanes == inner and row == reach else 1
            count = np.uint64(rows * lanes if lane + lanes <= inner else inner - lane)
            there = np.uint64(first + sources[row] * inner)
            here = np.uint64(strip * strip_size + row * lanes)
            if back:
                for i in range(count):
                    pixels[there + i] = batch[here + i]
            else:
                for i in range(count):
                    batch[here + i] = pixels[there + i]
            row += rows
