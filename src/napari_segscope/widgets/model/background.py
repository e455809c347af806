"""One call on a thread of its own, with its progress, for whoever looks in on it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from napari_segscope.core.progress import Cancelled, watching

T = TypeVar("T")


class BackgroundJob(Generic[T]):
    """It starts at once. It touches no Qt object, so it may outlive any widget."""

    def __init__(self, work: Callable[[], T]) -> None:
        self.future: Future[T] = Future()
        self.progress = ("Starting", 0.0)
        """The stage, and the share of it that is done."""
        self._is_cancelled = False
        threading.Thread(target=self._run, args=[work], name="segscope-job", daemon=True).start()

    def cancel(self) -> None:
        """Have the thread end at its next checkpoint."""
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
