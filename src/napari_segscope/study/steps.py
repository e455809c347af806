"""Progress of a job that is one of many."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context

from napari_segscope.core import progress


@contextmanager
def step(title: str, index: int, total: int) -> Iterator[None]:
    """Report what runs in the block as step `index`, from 0, of `total`."""
    outer = copy_context()
    prefix = f"{title} ({index + 1} of {total})" if total > 1 else title

    def relay(stage: str, fraction: float) -> None:
        # A context cannot be entered by two threads at once, so each call takes a copy.
        done = index / total if total > 1 else fraction
        outer.copy().run(progress.report, f"{prefix}: {stage}", done)

    with progress.watching(relay):
        progress.checkpoint()
        yield
