"""A batch's jobs on a dask.distributed cluster, whose workers must see the same files."""

from collections.abc import Iterator, Sequence
from itertools import compress
from queue import Empty, SimpleQueue
from typing import Any

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.batch.job import Job, Outcome

_CONNECT_SECONDS = 5


def run_on_cluster(jobs: Sequence[Job], address: str) -> Iterator[Outcome]:
    """Send each ordinary file to a worker whole, and spread the blocks of a large one over all."""
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise SegscopeError(
            f"No dask scheduler answers at {address}; check the address."
        ) from error
    is_spread = [job.is_spread for job in jobs]
    whole = [job for job, spread in zip(jobs, is_spread, strict=True) if not spread]
    with client:
        pending = {client.submit(job.run, pure=False): job for job in whole}
        n_whole = len(pending)
        finished = SimpleQueue[Any]()
        for future in pending:
            future.add_done_callback(finished.put)
        while pending:
            progress.report("Waiting for the cluster", (n_whole - len(pending)) / len(jobs))
            try:
                future = finished.get(timeout=0.2)
            except Empty:
                continue
            job = pending.pop(future)
            try:
                outcome = future.result()
            except Exception:  # a job tells of its own faults, so this one is the cluster's
                outcome = job.failure("The cluster could not finish it; see the workers' logs.")
            yield outcome
        for index, job in enumerate(compress(jobs, is_spread), n_whole):
            with progress.one_of(job.name, index, len(jobs)):
                outcome = job.run()
            yield outcome
