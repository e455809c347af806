"""Run work off the GUI thread, with progress and cancelling."""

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

# The GUI thread checks a job at this interval, in milliseconds. The value was chosen by hand.
_POLL_MS = 4
# A `Task` shows its progress only if it takes longer than this many milliseconds.
_REVEAL_DELAY_MS = 300
# Progress is shown at this interval. Each repaint redraws napari's whole window, which takes a core
# on a machine without a graphics card.
_PROGRESS_SECONDS = 0.2


class Worker:
    """A worker runs one job at a time. Starting another job cancels the one before."""

    progressed = Signal(str, float)
    failed = Signal(Exception)
    stopped = Signal()
    """The job is over, whether it finished, failed or was cancelled."""

    def __init__(self, parent: QObject) -> None:
        self._job: BackgroundJob[Any] | None = None
        self._done: Callable[[Any], object] | None = None
        self._next_progress_time = 0.0
        self._timer = QTimer(parent)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._poll)

    @property
    def busy(self) -> bool:
        """Return whether a job's outcome is still to come."""
        return self._job is not None

    def start(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """Call `work` on another thread, and then `done` with its result on the GUI thread."""
        if self._job:
            self._job.cancel()
        self._job = BackgroundJob(work)
        self._done = done
        self._next_progress_time = 0.0
        self._timer.start()

    def cancel(self) -> None:
        """Drop the job at once. Its thread ends at the next checkpoint."""
        if self._job:
            self._job.cancel()
            self._finish()

    def _finish(self) -> None:
        self._job = None
        self._done = None
        self._timer.stop()
        self.stopped.emit()

    def _poll(self) -> None:
        job = self._job
        done = self._done
        if job is None or done is None:
            return
        if not job.future.done():
            if time.monotonic() >= self._next_progress_time:
                self._next_progress_time = time.monotonic() + _PROGRESS_SECONDS
                stage, fraction = job.progress
                self.progressed.emit(COMPILING if is_compiling() else stage, fraction)
            return
        self._finish()
        try:
            done(job.future.result())
        except Exception as error:
            self.failed.emit(error)


class RunBar(QWidget):
    """The Run button turns into a progress bar with Cancel, above a line for messages."""

    def __init__(self, text: str = "Run") -> None:
        super().__init__()
        self.worker = Worker(self)
        self.button = QPushButton(text)
        self.button.setStyleSheet("font-weight: bold; padding: 5px")
        # This makes the Enter key press the button.
        self.button.setAutoDefault(True)
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.cancel_button = QPushButton("Cancel")
        self.note = Note()
        self.row = QHBoxLayout()
        """Further buttons may be added to this layout."""
        self.row.addWidget(self.button, 1)
        self.row.addWidget(self.bar, 1)
        self.row.addWidget(self.cancel_button)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addLayout(self.row)
        column.addWidget(self.note)
        self.resample_button = QPushButton("Resample…")
        column.addWidget(self.resample_button)
        self.note.changed.connect(self._offer_resample)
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

    def _offer_resample(self) -> None:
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
    """A task is a background job whose progress and Cancel button show only if it is slow."""

    def __init__(self, note: Note) -> None:
        super().__init__()
        self._reveal = single_shot(self, self.show)
        self.worker.failed.connect(note.explain)
        self.worker.stopped.connect(self._conceal)
        self.hide()

    def start(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """Run `work` in place of any earlier job, and pass its result to `done`."""
        super().start(work, done)
        self._reveal.start(_REVEAL_DELAY_MS)

    def _conceal(self) -> None:
        self._reveal.stop()
        self.hide()
