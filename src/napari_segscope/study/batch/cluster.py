"""Running a batch's jobs on a dask.distributed cluster, whose workers must see the same files."""

from collections.abc import Iterator, Sequence
from itertools import compress
from queue import Empty, SimpleQueue
from typing import Any

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.batch.job import Job
from napari_segscope.study.batch.outcomes import Outcome, failed_outcome

# A scheduler that has not answered after this many seconds counts as absent.
_CONNECT_SECONDS = 5
# While the batch waits for the cluster, it checks this often whether the user has cancelled.
_POLL_SECONDS = 0.2


def run_on_cluster(jobs: Sequence[Job], address: str) -> Iterator[Outcome]:
    """Run each ordinary file on one worker, and spread the tiles of a large file over all."""
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise SegscopeError(
            f"No dask scheduler answers at {address}; check the address."
        ) from error
    is_tiled = [job.is_tiled for job in jobs]
    whole_jobs = [job for job, has_tiles in zip(jobs, is_tiled, strict=True) if not has_tiles]
    with client:
        pending = {client.submit(job.run, pure=False): job for job in whole_jobs}
        n_whole = len(pending)
        finished = SimpleQueue[Any]()
        for future in pending:
            future.add_done_callback(finished.put)
        while pending:
            progress.report("Waiting for the cluster", (n_whole - len(pending)) / len(jobs))
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            job = pending.pop(future)
            try:
                outcome = future.result()
            except Exception:
                # A job reports its own errors in its outcome, so this error comes from the cluster.
                message = "The cluster could not finish it; see the workers' logs."
                outcome = failed_outcome(job, message)
            yield outcome
        for index, job in enumerate(compress(jobs, is_tiled), n_whole):
            with progress.one_of(job.name, index, len(jobs)):
                outcome = job.run()
            yield outcome
