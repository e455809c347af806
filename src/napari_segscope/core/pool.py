"""The thread pool that runs serial kernels over fixed chunks."""

import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from itertools import pairwise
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


def thread_count() -> int:
    """The present setting, for a library that has threads of its own."""
    return _threads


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
    n_threads = max(min(_threads, most_threads or _threads, len(starts)), 1)
    # A thread keeps to a stretch of its own, where it meets its own data again and where no other
    # waits for the same fresh page. Then it takes from the far end of what the others have left.
    bounds = (len(starts) * thread // n_threads for thread in range(n_threads + 1))
    stretches = [deque(starts[first:last]) for first, last in pairwise(bounds)]
    results: dict[int, T] = {}

    def take(own: deque[int]) -> int | None:
        while left := own or max(stretches, key=len):
            with suppress(IndexError):  # another thread was quicker
                return left.popleft() if left is own else left.pop()
        return None

    def drain(own: deque[int]) -> None:
        try:
            while (start := take(own)) is not None:
                checkpoint()
                results[start] = work(start, min(start + starts.step, total))
        except BaseException:
            for stretch in stretches:  # leave the other threads nothing to do
                stretch.clear()
            raise

    # A helper that never starts stays in the queue, where it must not keep the arrays alive.
    loan = [drain]
    helpers = [
        _executor(max(_threads - 1, 1)).submit(copy_context().run, lambda own: loan[0](own), each)
        for each in stretches[1:]
    ]
    try:
        drain(stretches[0])
    finally:
        # The caller works too and never waits for a helper to start, so calls can nest.
        started = [helper for helper in helpers if not helper.cancel()]
        errors = [helper.exception() for helper in started]
        loan.clear()
    for error in filter(None, errors):
        raise error
    return [results[start] for start in starts]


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
