"""Keeping the study's tables true of the labels on disk, while a review goes on."""

from contextlib import suppress
from functools import partial

from qtpy.QtCore import QObject

from napari_segscope.core.errors import SegscopeError
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.worker import Worker
from napari_segscope.widgets.review.tour import Tour

_IDLE_MS = 2000


class Tables:
    """Writes them once the reviewer pauses, and at the end."""

    def __init__(self, parent: QObject, tour: Tour, note: Note) -> None:
        self._tour, self._note = tour, note
        self._touched: set[str] = set()
        """The inputs whose rows are out of date."""
        self._worker = Worker(parent)
        self._idle = single_shot(parent, self._update, _IDLE_MS)
        self._worker.failed.connect(note.explain)

    @property
    def busy(self) -> bool:
        """Whether they are still to be written."""
        return self._idle.isActive() or self._worker.busy

    def touch(self, name: str) -> None:
        """Note that an input's labels or verdict have been saved."""
        self._touched.add(name)
        self._worker.cancel()
        with suppress(RuntimeError):  # the last save comes as Qt deletes the window
            self._idle.start()

    def finish(self) -> None:
        """Write them now, if they are out of date."""
        names, self._touched = self._touched, set()
        with suppress(RuntimeError):
            self._idle.stop()
            self._worker.cancel()
        if names and self._tour.review is not None:
            with suppress(SegscopeError):  # the labels are saved, and the next survey catches up
                self._tour.review.survey(names)

    def _update(self) -> None:
        if self._tour.review is not None:
            work = partial(self._tour.review.survey, sorted(self._touched))
            self._worker.start(work, lambda _: self._touched.clear())
