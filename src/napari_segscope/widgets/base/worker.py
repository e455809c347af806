"""Work off the GUI thread, with progress and cancelling."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from psygnal import Signal
from qtpy.QtCore import QObject, QTimer
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QVBoxLayout, QWidget

from napari_segscope.core.jit import COMPILING, is_compiling
from napari_segscope.core.progress import Cancelled, watching
from napari_segscope.geometry.grids import Misplaced
from napari_segscope.widgets.base.parts import Note

T = TypeVar("T")

_POLL_MS = 4
_PROGRESS_SECONDS = 0.2
"""Any repaint redraws napari's whole window, which without a graphics card takes a core."""


class _Job:
    """One call on a thread of its own. It touches no Qt object, so it may outlive its widget."""

    def __init__(self, work: Callable[[], Any], done: Callable[[Any], object]) -> None:
        self.done = done
        self.future: Future[Any] = Future()
        self.progress = ("Starting", 0.0)
        self.next_told = 0.0
        self.cancelled = False
        threading.Thread(target=self._run, args=[work], name="segscope-job", daemon=True).start()

    def _run(self, work: Callable[[], Any]) -> None:
        try:
            with watching(self._on_progress):
                self.future.set_result(work())
        except Cancelled:
            self.future.cancel()
        except Exception as error:
            self.future.set_exception(error)

    def _on_progress(self, stage: str, fraction: float) -> None:
        if self.cancelled:
            raise Cancelled
        self.progress = stage, fraction


class Worker:
    """Runs one job at a time; starting another cancels the one before."""

    progressed = Signal(str, float)
    failed = Signal(Exception)
    stopped = Signal()
    """The job is over, however it ended."""

    def __init__(self, parent: QObject) -> None:
        self._job: _Job | None = None
        self._timer = QTimer(parent)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._poll)

    @property
    def busy(self) -> bool:
        """Whether a job's outcome is still to come."""
        return self._job is not None

    def start(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """Call `work` on another thread, then `done` with its result on this one."""
        if self._job:
            self._job.cancelled = True
        self._job = _Job(work, done)
        self._timer.start()

    def cancel(self) -> None:
        """Drop the job at once. Its thread ends at the next checkpoint."""
        if self._job:
            self._job.cancelled = True
            self._finish()

    def _finish(self) -> None:
        self._job = None
        self._timer.stop()
        self.stopped.emit()

    def _poll(self) -> None:
        job = self._job
        if job is None:
            return
        if not job.future.done():
            if time.monotonic() >= job.next_told:
                job.next_told, (stage, fraction) = (
                    time.monotonic() + _PROGRESS_SECONDS,
                    job.progress,
                )
                self.progressed.emit(COMPILING if is_compiling() else stage, fraction)
            return
        self._finish()
        try:
            job.done(job.future.result())
        except Exception as error:
            self.failed.emit(error)


class RunBar(QWidget):
    """A Run button that turns into a progress bar with Cancel, over a line for messages."""

    def __init__(self, text: str = "Run") -> None:
        super().__init__()
        self.worker = Worker(self)
        self.button = QPushButton(text)
        self.button.setStyleSheet("font-weight: bold; padding: 5px")
        self.button.setAutoDefault(True)  # so that Enter presses it
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.cancel_button = QPushButton("Cancel")
        self.note = Note()
        self.row = QHBoxLayout()
        """Has room for further buttons."""
        self.row.addWidget(self.button, 1)
        self.row.addWidget(self.bar, 1)
        self.row.addWidget(self.cancel_button)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addLayout(self.row)
        column.addWidget(self.note)
        self.resample_button = QPushButton("Resample…")
        column.addWidget(self.resample_button)
        self.note.changed.connect(self._offer_cure)

        self.cancel_button.clicked.connect(self._on_cancel)
        self.worker.progressed.connect(self._show_progress)
        self.worker.failed.connect(self.note.explain)
        self.worker.stopped.connect(self._show_state)
        self._show_state()

    def start(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """Run `work` in the background and pass its result to `done`; errors become a message."""
        self.worker.start(work, done)
        self._show_state()

    def cancel(self, reason: str = "Cancelled.") -> None:
        """Stop the run, if there is one, and say why."""
        if self.worker.busy:
            self.worker.cancel()
            self.note.say(reason)

    def _offer_cure(self) -> None:
        self.resample_button.setVisible(isinstance(self.note.error, Misplaced))

    def _on_cancel(self) -> None:
        self.cancel()

    def _show_state(self) -> None:
        busy = self.worker.busy
        self.button.setEnabled(not busy)
        self.button.setVisible(not busy)
        self.bar.setVisible(busy)
        self.cancel_button.setVisible(busy)
        self.bar.setValue(0)
        self.note.say("")

    def _show_progress(self, stage: str, fraction: float) -> None:
        self.bar.setValue(round(100 * fraction))
        self.note.say(f"{stage}…")
