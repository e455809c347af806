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
"""A chunk of this many pixels takes far longer than the call itself, and fits in a core's cache."""

LIGHT_CHUNK_PIXELS = 4 * CHUNK_PIXELS
"""The chunk size for work as cheap as a copy, where waking a thread costs more in proportion."""

_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_threads = _cores


@cache
def _executor(n_workers: int) -> ThreadPoolExecutor:
    """Return the shared pool. With a worker per spare core, nested calls use only idle cores."""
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
    """Return the current number of threads, for libraries that start threads of their own."""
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
    n_threads = min(_threads, most_threads or _threads, len(starts))
    if n_threads > 1:
        return _run_on_threads(work, starts, n_threads)
    results = []
    for start in starts:
        checkpoint()
        results.append(work(start, min(start + starts.step, total)))
    return results


def _run_on_threads(work: Callable[[int, int], T], starts: range, n_threads: int) -> list[T]:
    """Run the chunks that begin at `starts` on the calling thread and on helper threads."""
    # Each thread has a queue of neighbouring chunks, so that it reuses its own cache and does not
    # wait for another thread's page faults. When its queue is empty, the thread steals from the far
    # end of the longest queue.
    bounds = (len(starts) * thread // n_threads for thread in range(n_threads + 1))
    queues = [deque(starts[first:last]) for first, last in pairwise(bounds)]
    results: dict[int, T] = {}

    def take(own: deque[int]) -> int | None:
        """Return the start of the next chunk for a thread, or None if no chunk is left."""
        while True:
            queue = own or max(queues, key=len)
            if not queue:
                return None
            # Another thread may empty the queue first.
            with suppress(IndexError):
                return queue.popleft() if queue is own else queue.pop()

    def drain(own: deque[int]) -> None:
        try:
            for start in iter(lambda: take(own), None):
                checkpoint()
                results[start] = work(start, min(start + starts.step, starts.stop))
        except BaseException:
            # Emptying the queues stops the other threads too.
            for queue in queues:
                queue.clear()
            raise

    # A cancelled helper stays in the executor's queue for a while. It reaches `drain` only through
    # this list, which is cleared below, so that it does not keep the caller's arrays alive.
    drain_holder = [drain]

    def help_with(queue: deque[int]) -> None:
        drain_holder[0](queue)

    helpers = [
        _executor(max(_threads - 1, 1)).submit(copy_context().run, help_with, queue)
        for queue in queues[1:]
    ]
    try:
        drain(queues[0])
    finally:
        # The caller works too and never waits for a helper to start, so calls can nest.
        started = [helper for helper in helpers if not helper.cancel()]
        errors = [helper.exception() for helper in started]
        drain_holder.clear()
    for error in filter(None, errors):
        raise error
    return [results[start] for start in starts]


def run_each(work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Call `work` on every item in parallel, and return the results in order."""
    return run_chunks(lambda index, _: work(items[index]), len(items), 1)


def even_size(total: int, size: int) -> int:
    """Return a chunk size that gives as many chunks as `size` does, but of nearly equal length."""
    return math.ceil(total / math.ceil(total / size))


def run_rows(
    work: Callable[[int, int], T], shape: tuple[int, ...], pixels: int = CHUNK_PIXELS
) -> list[T]:
    """Call `run_chunks` over the rows of a (Z, Y, X) array, which are numbered z * Y + y.

    Rows split a 2D image as well as a volume. A chunk has about `pixels` pixels.
    """
    depth, height, width = shape
    return run_chunks(work, depth * height, pixels // max(width, 1))
