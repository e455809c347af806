"""Progress and cancelling, through one callback that knows nothing of Qt.

The callback travels in a context variable, so no method has to pass it on, and the thread pool
can ask it between any two chunks whether to go on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

Callback = Callable[[str, float], None]
"""Takes the stage's name and the share of it that is done; raises `Cancelled` to stop the run.

It is called often and from any thread, so it must be quick.
"""


class Cancelled(Exception):
    """Raised by a progress callback to stop the run."""


@dataclass
class _Watch:
    callback: Callback
    stage: str = "Starting"
    fraction: float = 0.0

    def report(self, stage: str, fraction: float) -> None:
        self.stage = stage
        self.fraction = fraction
        self.callback(stage, fraction)


_watch: ContextVar[_Watch | None] = ContextVar("segscope_progress", default=None)


@contextmanager
def watching(callback: Callback) -> Iterator[None]:
    """Send the progress of everything run in this block to `callback`.

    Parameters
    ----------
    callback
        Takes the stage's name and the share of it that is done, and may raise `Cancelled`.
    """
    token = _watch.set(_Watch(callback))
    try:
        yield
    finally:
        _watch.reset(token)


@contextmanager
def muted() -> Iterator[None]:
    """Keep the stage as it is, whatever this block reports. It can still be cancelled."""
    if outer := _watch.get():
        with watching(lambda *_: outer.callback(outer.stage, outer.fraction)):
            yield
    else:
        yield


@contextmanager
def one_of(title: str, index: int, total: int) -> Iterator[None]:
    """Report what runs in this block as job `index`, from 0, of `total`."""
    outer = _watch.get()
    prefix = f"{title} ({index + 1} of {total})" if total > 1 else title

    def relay(stage: str, fraction: float) -> None:
        if outer:
            outer.report(f"{prefix}: {stage}", index / total if total > 1 else fraction)

    with watching(relay):
        checkpoint()
        yield


def report(stage: str, fraction: float = 0.0) -> None:
    """Say how far the run is, which also lets it be cancelled."""
    if watch := _watch.get():
        watch.report(stage, fraction)


def checkpoint(note: str | None = None) -> None:
    """Let the run be cancelled here. A `note` stands in for the stage until the next call."""
    if watch := _watch.get():
        watch.callback(note or watch.stage, watch.fraction)
