"""Work off the GUI thread, with progress and cancelling."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from psygnal import Signal
from qtpy.QtCore import QObject, QTimer
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QVBoxLayout, QWidget

from napari_segscope.core.jit import COMPILING, is_compiling
from napari_segscope.geometry.grids import MisplacedError
from napari_segscope.io.site_questions import AmbiguousChannelsError
from napari_segscope.widgets.base.channel_question import ChannelQuestion
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.model.background import BackgroundJob

T = TypeVar("T")

_POLL_MS = 4
_PATIENCE_MS = 300
_PROGRESS_SECONDS = 0.2
"""Any repaint redraws napari's whole window, which without a graphics card takes a core."""


class Worker:
    """Runs one job at a time; starting another cancels the one before."""

    progressed = Signal(str, float)
    failed = Signal(Exception)
    stopped = Signal()
    """The job is over, however it ended."""

    def __init__(self, parent: QObject) -> None:
        self._job: BackgroundJob[Any] | None = None
        self._done: Callable[[Any], object] | None = None
        self._next_told = 0.0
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
            self._job.cancel()
        self._job = BackgroundJob(work)
        self._done = done
        self._next_told = 0.0
        self._timer.start()

    def cancel(self) -> None:
        """Drop the job at once. Its thread ends at the next checkpoint."""
        if self._job:
            self._job.cancel()
            self._finish()

    def _finish(self) -> None:
        self._job = self._done = None
        self._timer.stop()
        self.stopped.emit()

    def _poll(self) -> None:
        job = self._job
        done = self._done
        if job is None or done is None:
            return
        if not job.future.done():
            if time.monotonic() >= self._next_told:
                self._next_told = time.monotonic() + _PROGRESS_SECONDS
                stage, fraction = job.progress
                self.progressed.emit(COMPILING if is_compiling() else stage, fraction)
            return
        self._finish()
        try:
            done(job.future.result())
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
        self.question = ChannelQuestion(self.note)
        column.addWidget(self.question)

        self.cancel_button.clicked.connect(self._on_cancel)
        self.worker.progressed.connect(self._show_progress)
        self.worker.failed.connect(self._explain)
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

    def _explain(self, error: Exception) -> None:
        if isinstance(error, AmbiguousChannelsError):
            self.question.ask(error, self.button.click)
        else:
            self.note.explain(error)

    def _offer_cure(self) -> None:
        self.resample_button.setVisible(isinstance(self.note.error, MisplacedError))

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


class Task(RunBar):
    """A background job, whose progress and Cancel show only if it takes a while."""

    def __init__(self, note: Note) -> None:
        super().__init__()
        self._reveal = single_shot(self, self.show)
        self.worker.failed.connect(note.explain)
        self.worker.stopped.connect(self._conceal)
        self.hide()

    def start(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """Run `work` in place of any earlier job, and pass its result to `done`."""
        super().start(work, done)
        self._reveal.start(_PATIENCE_MS)

    def _conceal(self) -> None:
        self._reveal.stop()
        self.hide()
