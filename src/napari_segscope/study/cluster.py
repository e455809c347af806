"""A batch's jobs on a dask.distributed cluster, whose workers must see the same files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.text import sentence
from napari_segscope.study.job import Job, Outcome
from napari_segscope.study.steps import step

_CONNECT_SECONDS = 5


def run_on_cluster(jobs: Sequence[Job], address: str) -> Iterator[Outcome]:
    """Send each ordinary file to a worker whole, and spread the blocks of a large one over all."""
    from distributed import Client, wait

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise SegscopeError(
            f"No dask scheduler answers at {address}; check the address."
        ) from error
    with client:
        pending = {client.submit(job.run, pure=False): job for job in jobs if not job.is_large}
        n_whole = len(pending)
        while pending:
            progress.report("Waiting for the cluster", (n_whole - len(pending)) / len(jobs))
            with suppress(TimeoutError):
                wait(list(pending), timeout=0.2, return_when="FIRST_COMPLETED")
            for future in [each for each in pending if each.done()]:
                job = pending.pop(future)
                try:
                    outcome = future.result()
                except Exception as error:  # such as a file that brought down every worker
                    outcome = Outcome(job.name, "failed", message=sentence(error))
                yield outcome
        for index, job in enumerate((job for job in jobs if job.is_large), n_whole):
            with step(job.name, index, len(jobs)):
                outcome = job.run()
            yield outcome
