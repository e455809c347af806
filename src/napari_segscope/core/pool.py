"""The thread pool that runs serial kernels over fixed chunks."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from napari_segscope.core.progress import checkpoint

T = TypeVar("T")
Item = TypeVar("Item")

CHUNK_PIXELS = 2**17
"""Enough work to hide the cost of a call, little enough to stay in a core's cache."""

LIGHT_CHUNK_PIXELS = 4 * CHUNK_PIXELS
"""For work that is little more than a copy. On fewer pixels, waking a thread takes longer."""

_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_threads = _cores
_APART = 8
"""Chunks between two threads. Closer, both would wait for the same fresh page to be zeroed."""


@cache
def _executor(n_workers: int) -> ThreadPoolExecutor:
    """No more workers than spare cores, so a nested call is helped only by those that are idle."""
    return ThreadPoolExecutor(n_workers, thread_name_prefix="segscope")


def set_threads(count: int | None) -> None:
    """Set the number of threads from now on. Results do not depend on it.

    Parameters
    ----------
    count
        How many, or None for every core.
    """
    global _threads
    _threads = max(1, count or _cores)


def run_chunks(
    work: Callable[[int, int], T],
    total: int,
    size: int = CHUNK_PIXELS,
    most_threads: int | None = None,
) -> list[T]:
    """Call `work(start, stop)` for each chunk of `range(total)`; return the results in order.

    Chunks depend only on `total` and `size`, so sums over the results are the same at every
    thread count. The run can be cancelled between any two chunks.
    """
    starts = range(0, total, max(1, size))
    n_helpers = min(_threads, most_threads or _threads, len(starts)) - 1
    pending = iter(_staggered(starts, n_helpers + 1) if n_helpers > 0 else starts)
    results: dict[int, T] = {}

    def drain() -> None:
        try:
            for start in pending:
                checkpoint()
                results[start] = work(start, min(start + starts.step, total))
        finally:
            for _ in pending:  # after an error, leave the other threads nothing to do
                pass

    if n_helpers < 1:
        drain()
        return list(results.values())
    # A helper that never starts stays in the queue, where it must not keep the arrays alive.
    loan, executor = [drain], _executor(max(_threads - 1, 1))
    helpers = [executor.submit(copy_context().run, lambda: loan[0]()) for _ in range(n_helpers)]
    try:
        drain()
    finally:
        # The caller works too and never waits for a helper to start, so calls can nest.
        started = [helper for helper in helpers if not helper.cancel()]
        errors = [helper.exception() for helper in started]
        loan.clear()
    for error in filter(None, errors):
        raise error
    return [results[start] for start in starts]


def _staggered(starts: range, n_threads: int) -> list[int]:
    """The starts, in an order that keeps those taken at the same time `_APART`."""
    span = _APART * n_threads
    return [
        start
        for first in range(0, len(starts), span)
        for turn in range(_APART)
        for start in starts[first + turn : first + span : _APART]
    ]


def run_each(work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """`work` of each item, in their order."""
    return run_chunks(lambda index, _: work(items[index]), len(items), 1)


def even_size(total: int, size: int) -> int:
    """The chunk size that cuts `total` into as many chunks as `size` does, but all alike."""
    return math.ceil(total / math.ceil(total / size))


def run_rows(
    work: Callable[[int, int], T], shape: tuple[int, ...], pixels: int = CHUNK_PIXELS
) -> list[T]:
    """`run_chunks` over the rows of a (Z, Y, X) array, numbered z * Y + y.

    Rows split a 2D image as well as a volume. A chunk has about `pixels` pixels.
    """
    depth, height, width = shape
    return run_chunks(work, depth * height, pixels // max(width, 1))
