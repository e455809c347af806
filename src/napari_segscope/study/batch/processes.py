"""Running a batch's jobs on this computer, several at a time if that is worth it.

Much of a job is Python that holds the GIL, such as tables and records, so only further processes
make a batch of many images faster. They take seconds to start, and this process works meanwhile.
"""

import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

import psutil

from napari_segscope import catalog
from napari_segscope.core import pool, progress
from napari_segscope.study.batch.job import Job
from napari_segscope.study.batch.outcomes import Outcome
from napari_segscope.study.batch.record_fields import size_of

# A worker needs about two seconds to start. It earns that back with this many jobs of its own, or
# with this many bytes of input. Both were chosen by hand.
_JOBS_PER_PROCESS = 16
_BYTES_PER_PROCESS = 2**25
# A process is given this much memory, plus this multiple of its largest input. The multiple is
# generous because the size of a compressed file says little about that of its pixels.
_BASE_MEMORY = 2**30
_MEMORY_PER_INPUT_BYTE = 200
# Processes are used only if the number of cores is at most this multiple of their number.
_MAX_CORES_PER_PROCESS = 4
# A worker that has had no job for this many seconds ends, as after its parent was killed.
_IDLE_SECONDS = 10
# While the main process waits for a worker, it checks this often for a cancel.
_POLL_SECONDS = 0.1

# In a worker, this event tells that the batch was cancelled.
_cancelled: Any = None


def run_locally(jobs: Sequence[Job]) -> Iterator[Outcome]:
    """Yield the outcomes in the order in which the jobs end."""
    n_workers = _count_processes(jobs) - 1
    waiting = deque(jobs)
    n_done = 0
    if n_workers > 0:
        with _Workers(waiting, n_workers) as workers, _one_thread():
            while True:
                outcome = _next_outcome(workers, n_done, len(jobs))
                if outcome is None:
                    break
                n_done += 1
                yield outcome
    # These are all the jobs of a small batch, and any that a dying worker has given back.
    for index, job in enumerate(waiting, n_done):
        with progress.one_of(job.name, index, len(jobs)):
            outcome = job.run()
        yield outcome


def _count_processes(jobs: Sequence[Job]) -> int:
    """Choose how many processes share the jobs, this one included."""
    if len(jobs) < 2 or pool.thread_count() < 2:
        return 1
    sizes = [sum(map(size_of, job.sources)) for job in jobs]
    worth_starting = max(len(jobs) // _JOBS_PER_PROCESS, sum(sizes) // _BYTES_PER_PROCESS)
    memory_each = _BASE_MEMORY + _MEMORY_PER_INPUT_BYTE * max(sizes)
    fit_in_memory = psutil.virtual_memory().available // memory_each
    count = min(pool.thread_count(), len(jobs), worth_starting, fit_in_memory)
    # The tiles of a slide keep every core busy already.
    if count < 2 or any(job.is_tiled for job in jobs):
        return 1
    # With far fewer processes than cores, the threads of one process would do more.
    return count if _MAX_CORES_PER_PROCESS * count >= pool.thread_count() else 1


@contextmanager
def _one_thread() -> Iterator[None]:
    """Leave the other cores to the workers."""
    before = pool.thread_count()
    pool.set_threads(1)
    try:
        yield
    finally:
        pool.set_threads(before)


def _next_outcome(workers: "_Workers", n_done: int, n_jobs: int) -> Outcome | None:
    """Return a worker's outcome, or else run a job here. None means that no job is running."""
    while True:
        try:
            return workers.outcomes.get_nowait()
        except Empty:
            job = workers.take_job()
        if job is not None:
            with progress.one_of(job.name, n_done, n_jobs):
                return job.run()
        if not workers.are_busy() and workers.outcomes.empty():
            return None
        progress.checkpoint()
        try:
            return workers.outcomes.get(timeout=_POLL_SECONDS)
        except Empty:
            continue


class _Workers:
    """Worker processes, each fed by a thread that takes jobs from `waiting` once it is ready."""

    def __init__(self, waiting: deque[Job], count: int) -> None:
        # Unlike multiprocessing, loky does not run the user's script again in each worker.
        import loky

        self.outcomes = SimpleQueue[Outcome]()
        self._waiting = waiting
        self._methods = [step.method for step in waiting[0].recipe.steps]
        self._n_running = 0
        self._has_lost_worker = False
        self._changed = threading.Condition()
        context = loky.backend.get_context("loky")
        self._cancelled = context.Event()
        self._executor = loky.ProcessPoolExecutor(
            count,
            context=context,
            timeout=_IDLE_SECONDS,
            initializer=_start_worker,
            initargs=(self._cancelled,),
        )
        for _ in range(count):
            threading.Thread(target=self._feed, name="segscope-batch", daemon=True).start()

    def __enter__(self) -> "_Workers":
        return self

    def __exit__(self, *_: object) -> None:
        """Let running jobs stop at a safe point, and end workers that are still starting."""
        self._cancelled.set()
        with self._changed:
            self._changed.wait_for(lambda: self._n_running == 0)
        self._executor.shutdown(kill_workers=True)

    def take_job(self) -> Job | None:
        """Take the next job. There is none after a cancel, or once a worker has died."""
        with self._changed:
            if self._has_lost_worker or self._cancelled.is_set() or not self._waiting:
                return None
            return self._waiting.popleft()

    def are_busy(self) -> bool:
        """Return whether any worker has a job."""
        with self._changed:
            return self._n_running > 0

    def _feed(self) -> None:
        """Wait until a worker is ready, and then send one job at a time until none is left."""
        try:
            self._executor.submit(_import_methods, self._methods).result()
        except Exception:
            # The worker could not start, or the batch ended first. The main process does its jobs.
            return
        while True:
            with self._changed:
                job = self.take_job()
                if job is None:
                    return
                self._n_running += 1
            self._run(job)

    def _run(self, job: Job) -> None:
        try:
            self.outcomes.put(self._executor.submit(_run_in_worker, job).result())
        except Exception:
            # A job reports its own faults, so the worker has died, perhaps for lack of memory.
            with self._changed:
                self._has_lost_worker = True
                self._waiting.appendleft(job)
        finally:
            with self._changed:
                self._n_running -= 1
                self._changed.notify_all()


def _start_worker(cancelled: Any) -> None:
    global _cancelled
    _cancelled = cancelled
    pool.set_threads(1)
    # Ctrl+C reaches every process of the terminal. The main process answers it for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _import_methods(names: list[str]) -> None:
    for name in names:
        _ = catalog.operation(name).function


def _run_in_worker(job: Job) -> Outcome:
    def stop_if_cancelled(stage: str, fraction: float) -> None:
        if _cancelled.is_set():
            raise progress.Cancelled

    with progress.watching(stop_if_cancelled):
        return job.run()
