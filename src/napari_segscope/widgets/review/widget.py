"""The Review dock, put together from its parts."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import napari
from magicgui.widgets import ComboBox
from napari.utils.notifications import show_warning
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.text import sentence
from napari_segscope.study.batch.ranking import OUTLIER
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.batch.verdicts import Status
from napari_segscope.study.review import Review
from napari_segscope.study.review.bookmarks import Bookmark, bookmark_of
from napari_segscope.study.review.session import first_labels_by
from napari_segscope.widgets.annotate.pointer import bound_key
from napari_segscope.widgets.annotate.workspace import Task
from napari_segscope.widgets.base.dock import DockWidget, open_below, open_widget, reporting
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Fold, Note, button, row
from napari_segscope.widgets.base.paths import PathField
from napari_segscope.widgets.base.table import Table
from napari_segscope.widgets.base.worker import RunBar
from napari_segscope.widgets.review.exporting import Exporting
from napari_segscope.widgets.review.listing import Listing, Progress
from napari_segscope.widgets.review.remark import Remark
from napari_segscope.widgets.review.tables import Tables
from napari_segscope.widgets.review.tour import Tour

T = TypeVar("T")

_PLACES: dict[object, int] = {"input": -2, "status": -1, "note": 1, "edited": 1, "unit": 1}
"""The columns that come before the sizes, and those that would push the sizes out of view."""


class ReviewWidget(DockWidget):
    """Opens a folder's images one by one, and saves what is done to their labels."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.images = PathField("scans or pictures")
        self.folder = PathField("a batch's, another program's or new", files=False)
        self.recipe = PathField("optional: a recipe or classifier", folders=False)
        self.run_bar = RunBar("Open")
        self.run_bar.button.clicked.connect(self._guarded(self.open))
        fields = Fields(images=self.images, labels=self.folder, first_labels=self.recipe)
        self.study = self.add(Fold("Folders", fields, self.run_bar))
        self.study.set_open(True)

        self.note, self.saving = Note(), Note()
        self.listing, self.progress = Listing(), Progress()
        self.tour = Tour(self, self.listing, self.note)
        self.order = ComboBox(choices=[("By name", "name"), ("Most suspect first", "suspect")])
        self.remark = Remark(self.tour.desk)
        self.shortcuts: dict[str, tuple[str, Callable[[], object]]] = {
            "PageUp": ("◀", partial(self.step, -1)),
            "Y": ("Accept", partial(self.judge, "accepted")),
            "T": ("Flag", partial(self.judge, "flagged")),
            "R": ("Reject", partial(self.judge, "rejected")),
            "PageDown": ("▶", partial(self.step, 1)),
        }
        self.buttons = {text: self._button(key) for key, (text, _) in self.shortcuts.items()}
        self.exporting = Exporting(self, self._after_saves)
        self.surveying, self.table = Task(self.note), Table("subjects.csv")
        again = button(
            "Back to the first labels", self._guarded(self.start_again), "Ctrl+Z undoes it."
        )
        table = button("See the table", self._guarded(self.show_table), "Measure every image.")
        self.more = Fold("Table, export and more", row(again, table), self.exporting)
        self._session = [
            self.add(self.progress.native),
            self.add(self.listing, 100),
            self.add(row(self.remark, self.order)),
            self.add(row(*self.buttons.values())),
        ]
        self.add(self.saving)
        self.add(self.surveying)
        self.add(self.note)
        self._session.append(self.add(self.more))
        self.add(self.table)
        for part in self._session:
            part.hide()

        self._bookmark: Bookmark | None = None
        self.tables = Tables(self.native, self.tour, self.note)
        self._resuming = single_shot(self.native, self._guarded(self._resume))
        self._keys = ExitStack()
        self._connect()
        self._resuming.start()

    @property
    def review(self) -> Review:
        """That which is open."""
        if self.tour.review is None:
            raise SegscopeError("Open a folder first.")
        return self.tour.review

    @property
    def busy(self) -> bool:
        """Whether anything is still to be read, saved or measured."""
        workers = self.run_bar.worker, self.exporting.run_bar.worker, self.surveying.worker
        return self._resuming.isActive() or any(e.busy for e in (self.tour, self.tables, *workers))

    def open(self, at: str | None = None) -> None:
        """List the chosen folders, and go to an input or else to where this user was."""
        images, labels, recipe = self.images.paths, self.folder.paths, self.recipe.paths
        if not images or not labels:
            raise SegscopeError("Choose the images and a folder for the labels first.")
        self._resuming.stop()
        self._finish()
        made_by = recipe[0].absolute() if recipe else None
        self.run_bar.start(
            lambda: Review(images, labels[0], first_labels_by(made_by)),
            partial(self.begin, recipe=made_by, at=at),
        )

    def show_input(self, images: Sequence[Path], labels: Path, name: str | None) -> None:
        """Go to one input of a folder, opening that if it is not open."""
        review = self.tour.review
        if review and review.folder == labels and name and name in review.items:
            self._go_to(name)
        else:
            self.images.paths, self.folder.paths, self.recipe.paths = list(images), [labels], []
            self.open(name)

    def begin(self, review: Review, recipe: Path | None = None, at: str | None = None) -> None:
        """Work on a review that has been listed."""
        self._resuming.stop()
        self.tour.start(review)
        self.exporting.follow(review)
        self.table.clear()
        for layer in self.viewer.layers:  # or they would show around each image
            layer.visible = False
        earlier = bookmark_of(review.folder)
        self._bookmark = Bookmark(
            images=list(map(str, review.images)),
            labels=str(review.folder),
            recipe=str(recipe or ""),
        )
        self._fill_in(self._bookmark)
        with self.order.changed.blocked():
            self.order.value = earlier.order if earlier else "name"
        self.listing.fill(review.items, {})
        for fold in (self.study, self.more):
            fold.set_open(False)
        for part in self._session:
            part.show()
        self._keys.close()
        for key, (_, action) in self.shortcuts.items():
            self._keys.enter_context(bound_key(self.viewer, key, self._guarded(action)))
        if self.native.parentWidget() is not None:
            open_below(self, "annotate")
        last = [earlier.at] if earlier and earlier.at in review.items else []
        self.tour.go_to(
            [at] if at in review.items else [*last, *self.tour.still_open(), *self.tour.onward()]
        )
        self._on_moved()
        if self.order.value == "suspect":
            self.survey()

    def step(self, step: int) -> None:
        """Go to the next input, or with -1 to the one before, without a verdict."""
        self.remark.keep()
        if not self.tour.go_to(self.tour.onward(step)):
            self.note.say(f"This is the {'last' if step > 0 else 'first'}.")

    def judge(self, status: Status) -> None:
        """Give the verdict on the input in view, and go to the next that has none."""
        if self.tour.desk.case is not None and not self.tour.judge(status, self.remark.take()):
            self.note.say("That was the last.")

    def start_again(self) -> None:
        """Put the labels as first made into the layer, as an edit that can be undone."""
        self.tour.saver.flush()
        self.tour.desk.start_again()

    def survey(self) -> None:
        """Measure every input in the background, write the tables, and sort the list."""
        self.surveying.start(self._after_saves(self.review.survey), self._sort)

    def show_table(self) -> None:
        """Measure every input, and show a row for each until the next edit or verdict."""

        def show(summary: Summary) -> None:
            self._sort(summary)
            frame = summary.subjects.replace("", None).dropna(axis=1, how="all")
            self.table.show_frame(frame[sorted(frame, key=lambda name: _PLACES.get(name, 0))])
            self.table.caption.say(f"Saved as {summary.subjects_path}")
            self.scroll_to(self.table)

        self.surveying.start(self._after_saves(self.review.survey), show)

    def show_export(self) -> None:
        """Bring the export's fields into view."""
        self.table.clear()  # whose caption would seem to tell of an export
        self.more.set_open(True)
        self.scroll_to(self.more)

    def _connect(self) -> None:
        tour = self.tour
        tour.moved.connect(self._on_moved)
        tour.desk.changed.connect(self._tell_saving)
        tour.saver.finished.connect(self._on_saved)
        tour.saver.failed.connect(self._on_failed)
        self.listing.chosen.connect(self._go_to)
        self.order.changed.connect(self._guarded(self._on_order))
        self.remark.editingFinished.connect(self._guarded(self.remark.keep))
        self.on_close(partial(self._finish, clear=False))
        for end in (self._keys.close, self._resuming.stop):
            self.on_close(end)
        for bar in (self.run_bar, self.surveying):
            self.on_close(bar.worker.cancel)

    def _guarded(self, action: Callable[[], object]) -> Callable[..., None]:
        """`action` as a callback that tells its errors, and cuts no stroke short."""

        def run(*_: Any) -> None:
            if QApplication.mouseButtons() == Qt.MouseButton.NoButton:
                with reporting(self.note):
                    action()

        return run

    def _button(self, key: str) -> Any:
        text, action = self.shortcuts[key]
        made = button(f"{text} ({key})" if len(key) == 1 else text, self._guarded(action), key)
        made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        made.setMinimumWidth(30)
        if len(key) > 1:
            made.setMaximumWidth(36)
        return made

    def _resume(self) -> None:
        if (bookmark := bookmark_of()) is not None and not (self.images.paths or self.folder.paths):
            self._fill_in(bookmark)
            if all(Path(each).exists() for each in (bookmark.images[0], bookmark.labels)):
                self.open()

    def _fill_in(self, bookmark: Bookmark) -> None:
        self.images.paths = list(map(Path, bookmark.images))
        self.folder.paths = [Path(bookmark.labels)]
        self.recipe.paths = [Path(bookmark.recipe)] if bookmark.recipe else []

    def _finish(self, *, clear: bool = True) -> None:
        with suppress(RuntimeError):  # Qt may have deleted the field already
            self.remark.keep()
            self.surveying.worker.cancel()
        self.tour.stop(clear=clear)
        self.tables.finish()

    def _go_to(self, name: str) -> None:
        with reporting(self.note):
            self.remark.keep()
            if name != self.tour.at or self.tour.desk.case is None:
                self.tour.go_to([name])

    def _after_saves(self, work: Callable[[], T]) -> Callable[[], T]:
        self.tour.desk.save()
        wait = self.tour.saver.barrier()

        def run() -> T:
            wait()
            return work()

        return run

    def _on_order(self) -> None:
        self._remember()
        if self.order.value == "suspect":
            self.survey()
        else:
            self._relist({})

    def _sort(self, summary: Summary) -> None:
        ranking = summary.ranking()[: None if self.order.value == "suspect" else 0]
        reasons = ranking["why"].where(ranking["unusual"] >= OUTLIER, "")
        self._relist(dict(zip(ranking["input"], reasons, strict=True)))

    def _relist(self, reasons: dict[str, str]) -> None:
        self.listing.fill(self.review.items, reasons)
        if self.tour.at is not None:
            self.listing.point_at(self.tour.at)
        self.progress.show(self.review)

    def _remember(self) -> None:
        if self._bookmark is not None:
            changes = {"at": self.tour.at or "", "order": self.order.value}
            self.tour.saver.afterwards(self._bookmark.model_copy(update=changes).save)

    def _on_moved(self) -> None:
        self.remark.follow()
        for verdict in ("Accept", "Flag", "Reject"):
            self.buttons[verdict].setEnabled(self.tour.desk.case is not None)
        for image in self.tour.desk.images:  # where napari would turn a plane instead
            image.bind_key("Y", self._guarded(self.shortcuts["Y"][1]), overwrite=True)
        self._remember()
        self._tell_saving()
        self.progress.show(self.review)

    def _on_saved(self, name: str) -> None:
        self.tables.touch(name)
        with suppress(RuntimeError):  # the last save comes as Qt deletes the window
            self.table.clear()
            self.listing.mark(self.review.items[name])
            self.progress.show(self.review)
            self._tell_saving()

    def _on_failed(self, error: Exception) -> None:
        show_warning(sentence(error))  # the note will soon tell of the next image
        with suppress(RuntimeError):
            self.note.explain(error)

    def _tell_saving(self) -> None:
        desk = self.tour.desk
        if desk.case is None or (chosen := desk.chosen) is None or chosen is desk.labels:
            self.saving.say("")
        else:
            self.saving.warn(f"Accept saves {chosen.name!r} as {desk.case.path.name}.")


def show(review: Review, recipe: Path | None) -> None:
    """Open napari on a review, and return when it is closed."""
    viewer = napari.Viewer(title=f"Segscope review: {review.folder.name}")
    viewer.window.resize(1400, 950)
    open_widget(viewer, "review").begin(review, recipe)
    napari.run()
