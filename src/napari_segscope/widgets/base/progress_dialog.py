"""Wait for slow work behind a progress dialog, so the window stays responsive."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from qtpy.QtCore import QEventLoop
from qtpy.QtWidgets import QApplication, QProgressDialog

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note, noting
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.worker import Worker

T = TypeVar("T")

# The dialog appears only if the work takes longer than this many milliseconds.
_DIALOG_DELAY_MS = 400


def run_with_progress(
    work: Callable[[], T],
    doing: str = "Reading…",
    cancelled: str = "Cancelled; nothing was opened.",
) -> T:
    """Run `work` on another thread and return its result. Slow work shows progress and Cancel."""
    if QApplication.instance() is None or threading.current_thread() is not threading.main_thread():
        return work()
    dialog = QProgressDialog(doing, "Cancel", 0, 100, QApplication.activeWindow())
    dialog.setLabel(Note(doing))
    dialog.setMinimumDuration(_DIALOG_DELAY_MS)
    dialog.setAutoReset(False)
    dialog.setValue(0)
    loop = QEventLoop(dialog)
    worker = Worker(dialog)
    outcome = Future[T]()

    def show(stage: str, fraction: float) -> None:
        dialog.setLabelText(f"{stage}…")
        dialog.setValue(round(100 * fraction))

    worker.progressed.connect(show)
    worker.failed.connect(outcome.set_exception)
    worker.stopped.connect(lambda: loop.quit())
    dialog.canceled.connect(lambda: worker.cancel())
    worker.start(work, outcome.set_result)
    loop.exec()
    # Qt raises RuntimeError if the dialog was deleted with its window.
    with suppress(RuntimeError):
        dialog.reset()
        dialog.close()
        dialog.deleteLater()
    if not outcome.done():
        raise SegscopeError(cancelled)
    return outcome.result()


def run_with_progress_and_notes(work: Callable[[], T], *messages: str) -> T:
    """Run `work` as `run_with_progress` does, and repeat its notes on the caller's thread."""

    def work_with_notes() -> tuple[T, list[str]]:
        with noting() as notes:
            return work(), notes

    result, notes = run_with_progress(work_with_notes, *messages)
    for text in notes:
        note(text)
    return result
