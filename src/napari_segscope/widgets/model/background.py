"""Run one function on a thread of its own, and record its progress for polling."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from napari_segscope.core.progress import Cancelled, watching

T = TypeVar("T")


class BackgroundJob(Generic[T]):
    """A job starts when it is made. It touches no Qt object, so it may outlive any widget."""

    def __init__(self, work: Callable[[], T]) -> None:
        self.future: Future[T] = Future()
        self.progress = ("Starting", 0.0)
        """This is the name of the current stage, and the fraction of that stage that is done."""
        self._is_cancelled = False
        threading.Thread(target=self._run, args=[work], name="segscope-job", daemon=True).start()

    def cancel(self) -> None:
        """Make the thread stop the next time that it reports progress."""
        self._is_cancelled = True

    def _run(self, work: Callable[[], T]) -> None:
        try:
            with watching(self._on_progress):
                self.future.set_result(work())
        except Cancelled:
            self.future.cancel()
        except Exception as error:
            self.future.set_exception(error)

    def _on_progress(self, stage: str, fraction: float) -> None:
        if self._is_cancelled:
            raise Cancelled
        self.progress = stage, fraction
