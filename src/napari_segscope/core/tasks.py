"""Run a task for each tile of a large image, on this machine or on a dask cluster."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import count
from typing import Any, TypeVar

from napari_segscope.core import pool, progress

Item = TypeVar("Item")
T = TypeVar("T")

MOST_AT_ONCE = 4
"""At most this many local tasks run at once, which bounds the memory. Each can use every core."""


def run_tasks(
    stage: str, work: Callable[[Item], T], items: Sequence[Item], most_at_once: int = MOST_AT_ONCE
) -> list[T]:
    """Call `work` on every item, on the current `dask.distributed.Client` if there is one.

    A task whose worker dies is run again, so running `work` twice must do no harm.
    """
    progress.report(stage)
    client = _current_client()
    if client:
        return _on_cluster(client, stage, work, items)
    finished = count(1)

    def run(index: int, _: int) -> T:
        with progress.muted():
            result = work(items[index])
        progress.report(stage, next(finished) / len(items))
        return result

    return pool.run_chunks(run, len(items), 1, most_threads=most_at_once)


def distributed_if_in_use() -> Any:
    """Return the `distributed` module if anything has imported it, else None."""
    # Unlike `sys.modules`, an import waits for another thread that is halfway through it.
    return import_module("distributed") if "distributed" in sys.modules else None


def _current_client() -> Any:
    distributed = distributed_if_in_use()
    try:
        return distributed and distributed.default_client()
    except ValueError:
        return None


def _on_cluster(client: Any, stage: str, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    from dask.delayed import delayed
    from distributed import wait

    # As a task in the graph, `work` is sent once to each worker. Unlike scattered data, it is not
    # lost when a worker dies.
    shared = delayed(work, traverse=False)
    futures = client.compute([delayed(_call)(shared, item) for item in items])
    try:
        pending = set(futures)
        while pending:
            progress.report(stage, 1 - len(pending) / len(items))
            try:
                done, pending = wait(pending, timeout=0.2, return_when="FIRST_COMPLETED")
            except TimeoutError:
                continue
            # Gathering a failed task raises that task's error.
            client.gather([each for each in done if each.status != "finished"])
        return list(client.gather(futures))
    finally:
        client.cancel(futures)


def _call(work: Callable[[Item], T], item: Item) -> T:
    return work(item)
