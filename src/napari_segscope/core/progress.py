"""Progress and cancelling, through one callback that knows nothing of Qt.

The callback travels in a context variable, so no method has to pass it on, and the thread pool
can ask it between any two chunks whether to go on.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

Callback = Callable[[str, float], None]
"""Takes the stage's name and the share of it that is done; raises `Cancelled` to stop the run.

It is called often and from any thread, so it must be quick.
"""


class Cancelled(Exception):
    """Raised by a progress callback to stop the run."""


@dataclass
class _Watcher:
    callback: Callback
    stage: str = "Starting"
    fraction: float = 0.0

    def report(self, stage: str, fraction: float) -> None:
        self.stage = stage
        self.fraction = fraction
        self.callback(stage, fraction)


_watcher: ContextVar[_Watcher | None] = ContextVar("segscope_progress", default=None)


@contextmanager
def watching(callback: Callback) -> Iterator[None]:
    """Send the progress of everything run in this block to `callback`.

    Parameters
    ----------
    callback
        Takes the stage's name and the share of it that is done, and may raise `Cancelled`.
    """
    token = _watcher.set(_Watcher(callback))
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def muted() -> Iterator[None]:
    """Hide the progress that this block reports. The block can still be cancelled."""
    outer = _watcher.get()
    if outer:
        with watching(lambda *_: outer.callback(outer.stage, outer.fraction)):
            yield
    else:
        yield


@contextmanager
def one_of(title: str, index: int, total: int) -> Iterator[None]:
    """Report the progress of this block as job number `index`, from 0, of `total` jobs."""
    outer = _watcher.get()
    prefix = f"{title} ({index + 1} of {total})" if total > 1 else title

    def relay(stage: str, fraction: float) -> None:
        if outer:
            outer.report(f"{prefix}: {stage}", index / total if total > 1 else fraction)

    with watching(relay):
        checkpoint()
        yield


def report(stage: str, fraction: float = 0.0) -> None:
    """Report the stage and the fraction of it that is done. The run can be cancelled here."""
    watcher = _watcher.get()
    if watcher:
        watcher.report(stage, fraction)


def each(items: Collection[T], stage: str) -> Iterator[T]:
    """Yield the items, and report the fraction of them that is done."""
    for index, item in enumerate(items):
        report(stage, index / len(items))
        yield item


def checkpoint(note: str | None = None) -> None:
    """Let the run be cancelled here. A `note` stands in for the stage until the next call."""
    watcher = _watcher.get()
    if watcher:
        watcher.callback(note or watcher.stage, watcher.fraction)
