"""Moving through a review: which input comes next, and getting it into the viewer."""

import gc
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from psygnal import Signal

from napari_segscope.core.text import sentence
from napari_segscope.study.batch.verdicts import Status
from napari_segscope.study.review import Review
from napari_segscope.study.review.case import InUse, hold
from napari_segscope.widgets.adapters.origin import note_study
from napari_segscope.widgets.adapters.scans import viewers_place
from napari_segscope.widgets.base.canvas import batched
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.review.desk import Desk
from napari_segscope.widgets.review.listing import Listing
from napari_segscope.widgets.review.reading import ReadAhead, Ready, read_ready
from napari_segscope.widgets.review.saving import Saver

_AFTER_DRAWING_MS = 30


class Tour:
    """Goes to the first of some inputs that can be opened, and marks those that cannot."""

    moved = Signal()

    def __init__(self, dock: DockWidget, listing: Listing, note: Note) -> None:
        self._viewer, self._listing, self._note = dock.viewer, listing, note
        self.review: Review | None = None
        self.at: str | None = None
        """The input in view, or being read."""
        self.saver = Saver(dock.native)
        self.desk = Desk(dock, self.saver)
        self._candidates: list[str] = []
        self._passed: list[str] = []
        """Why those before the first candidate did not open."""
        self._judged: list[str | None] = []
        """Those whose verdict may not be written yet."""
        self._ahead = ReadAhead(dock.native, self._work_for)
        self._ahead.arrived.connect(self._on_arrived)
        self._ahead.progressed.connect(self._on_progress)
        self._look_ahead = single_shot(dock.native, self._read_ahead, _AFTER_DRAWING_MS)

    @property
    def busy(self) -> bool:
        """Whether anything is still to be read or saved."""
        waiting = self._look_ahead.isActive() or bool(self._candidates)
        return waiting or self._ahead.busy or self.desk.busy or self.saver.busy

    def start(self, review: Review) -> None:
        """Take up a review."""
        self.review = review
        if files := [each.source.path for each in review.items.values() if each.source]:
            with suppress(ValueError):  # they are on several drives
                note_study(self._viewer, _folder_of(review.images, files))
        # napari collects garbage whenever layers go, which takes longer than adding the next
        # ones. Until `stop`, it need look only at what is made from now on.
        gc.collect()
        gc.freeze()

    def stop(self, *, clear: bool = True) -> None:
        """Save and leave the case in view, and read no more."""
        self._candidates, self.at = [], None
        gc.unfreeze()
        self.desk.leave(clear=clear)
        self.saver.flush()
        self._ahead.want(())
        self._look_ahead.stop()

    def still_open(self) -> list[str]:
        """The inputs without a verdict, from here on and then from the top."""
        assert self.review is not None
        names = dict.fromkeys([*self._listing.after(self.at), *self._listing.names])
        items = self.review.items
        passed = {self.at, *(self._judged if self.saver.busy else ())}
        return [name for name in names if name not in passed and items[name].status == "open"]

    def judge(self, status: Status, note: str) -> bool:
        """Give the verdict, and go on to the next that has none; False at the end."""
        self._judged = [*(self._judged if self.saver.busy else ()), self.at]
        self.desk.judge(status, note)
        return self.go_to(self.still_open() or self.onward())

    def onward(self, step: int = 1) -> list[str]:
        """The inputs after this one or before it, whatever their verdict."""
        assert self.review is not None
        items = self.review.items
        return [name for name in self._listing.after(self.at, step) if not items[name].fault]

    def go_to(self, candidates: Iterable[str]) -> bool:
        """Leave the case in view for the first of these that opens; False if there are none."""
        if not (names := list(candidates)):
            return False
        self._candidates, self._passed = names, []
        self._look_ahead.stop()
        with batched(self._viewer):
            self.desk.leave()
            self._try_next()
        return True

    def _try_next(self) -> None:
        assert self.review is not None
        while self._candidates:
            name = self.at = self._candidates[0]
            self._listing.point_at(name)
            read = self._ahead.take(name)
            try:
                if isinstance(read, Exception):
                    raise read
                if read is None or not self._show(read):
                    self._ahead.want([name])
                    self._on_progress(name, "Reading")
                    break
            except Exception as error:
                self._passed.append(
                    f"{name}: {sentence(error)}" if not isinstance(error, InUse) else str(error)
                )
                self._candidates.pop(0)
                self._note.warn(self._passed[-1])
            self._listing.mark(self.review.items[name])
        self.moved.emit()

    def _show(self, ready: Ready) -> bool:
        """False if somebody has saved it since it was read."""
        assert self.review is not None
        lock = hold(self.review.folder, ready.case.item.name)
        with ExitStack() as undo:
            undo.callback(lock.release)
            if not ready.case.is_current:
                return False
            self.desk.show(ready, lock)
            undo.pop_all()
        self._candidates = []
        told = " ".join([*self._passed[-2:], *ready.notes])
        (self._note.warn if self._passed else self._note.say)(told)
        self._look_ahead.start()
        return True

    def _read_ahead(self) -> None:
        self._ahead.want([*self.still_open()[:1], *self.onward()[:1]])

    def _work_for(self, name: str) -> Callable[[], Ready]:
        review, own, after_saves = self.review, self.desk.layers, self.saver.barrier()
        place = viewers_place(each for each in self._viewer.layers if each not in own)
        assert review is not None

        def work() -> Ready:
            after_saves()
            return read_ready(review, name, place)

        return work

    def _on_arrived(self, name: str) -> None:
        assert self.review is not None
        self._listing.mark(self.review.items[name])
        if self._candidates[:1] == [name]:
            with batched(self._viewer):
                self._try_next()
        elif self.review.items[name].fault and not self._candidates:
            self._read_ahead()

    def _on_progress(self, name: str, stage: str) -> None:
        if self._candidates[:1] == [name]:
            self._note.say(f"{name}: {'Reading' if stage == 'Starting' else stage}…")


def _folder_of(chosen: Sequence[Path], files: Sequence[Path]) -> Path:
    """The folder that was chosen, or else the nearest that holds all the files."""
    if len(chosen) == 1 and chosen[0].is_dir():
        return chosen[0]
    return Path(os.path.commonpath([each.absolute().parent for each in files]))
