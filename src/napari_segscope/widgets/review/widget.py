"""The Review dock, which displays a `ReviewSession` and passes the user's commands to it.

A case is one image of the folder, with its labels. A verdict is the reviewer's decision on a case:
accepted, flagged or rejected. The bookmark stores the folders and the image that this user last had
open. A survey measures every image, to write the tables and to find the images with unusual
results.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import napari
from magicgui.widgets import ComboBox
from napari.layers import Image
from napari.utils.notifications import show_info, show_warning
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QLineEdit, QPushButton

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.text import error_message
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.batch.verdicts import Status
from napari_segscope.study.folder import folder_beside
from napari_segscope.study.review import Review
from napari_segscope.study.review.bookmarks import Bookmark, bookmark_of
from napari_segscope.study.review.case import Case
from napari_segscope.study.review.review import read_first_labels_recipe
from napari_segscope.widgets import key_names
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.base.columns import sort_study_columns
from napari_segscope.widgets.base.dock import DockWidget, open_below, open_widget, reporting
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.keys import DockKeys, is_mouse_up, once_per_press
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import CollapsibleSection, Note, button, row
from napari_segscope.widgets.base.paths import PathField
from napari_segscope.widgets.base.save_button import wait_for_save
from napari_segscope.widgets.base.table import Table
from napari_segscope.widgets.base.worker import RunBar, Task
from napari_segscope.widgets.compat.no_qt import bound_key
from napari_segscope.widgets.compat.qt import batched
from napari_segscope.widgets.model.review_session import ReviewSession
from napari_segscope.widgets.panels.orientation import show_orientation
from napari_segscope.widgets.review.case_list import CaseList, ReviewProgress
from napari_segscope.widgets.review.export_panel import ExportPanel
from napari_segscope.widgets.review.training_panel import TrainingPanel

# The session's background work is checked at this interval, in milliseconds.
_POLL_MS = 20
# The field for the reviewer's name is at most this many screen pixels wide.
_NAME_WIDTH = 80
_VERDICT_KEYS = "Y", "T", "R"


class ReviewWidget(DockWidget):
    """Opens a folder's images one by one, and saves what is done to their labels."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.session: ReviewSession | None = None
        self.images = PathField("scans, pictures or a CSV list")
        self.folder = PathField("a batch's, another program's or new", files=False)
        self.recipe = PathField("optional: a recipe or model", folders=False)
        self.run_bar = RunBar("Open")
        self.run_bar.button.clicked.connect(self._guarded(self.open))
        fields = Fields(images=self.images, labels=self.folder, first_labels=self.recipe)
        self.study = self.add(CollapsibleSection("Folders", fields, self.run_bar))
        self.study.set_open(True)

        self.note = Note()
        # This note says which layer Accept would save, if several are visible.
        self.saving = Note()
        self.case_list = CaseList()
        self.progress = ReviewProgress()
        self.order = ComboBox(choices=self._orders)
        # The remark is the reviewer's note on the case. `self.note` is the dock's status line.
        self.remark = QLineEdit()
        self.remark.setPlaceholderText("A note, then Enter")
        self.reviewer = QLineEdit()
        self.reviewer.setPlaceholderText("Your name")
        self.reviewer.setToolTip("It is saved with your verdicts. No exported data set has it.")
        self.reviewer.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.reviewer.setMaximumWidth(_NAME_WIDTH)
        # Each key has the text of its button, and an action.
        self.shortcuts: dict[str, tuple[str, Callable[[], object]]] = {
            "PageUp": ("◀", partial(self.step, -1)),
            "Y": ("Accept", partial(self._on_verdict, "accepted")),
            "T": ("Flag", partial(self._on_verdict, "flagged")),
            "R": ("Reject", partial(self._on_verdict, "rejected")),
            "PageDown": ("▶", partial(self.step, 1)),
        }
        self.buttons = {
            text: self._button(f"{text} ({key})" if key in _VERDICT_KEYS else text, action, key)
            for key, (text, action) in self.shortcuts.items()
        }
        for arrow in "◀▶":
            self.buttons[arrow].setMaximumWidth(36)
        self.use_button = self._button(
            "Use the other layer", self.use_other_layer, "The labels so far are kept."
        )
        self.export_panel = ExportPanel(self, self._saved_review)
        self.training_panel = TrainingPanel(self, self._require_session, self._use_model)
        self.surveying = Task(self.note)
        self.table = Table("subjects.csv")
        again = button(
            "Back to the first labels",
            self._guarded(self.start_again),
            f"{key_names.UNDO} undoes it.",
        )
        table = button("See the table", self._guarded(self.show_table), "Measure every image.")
        self.more = CollapsibleSection(
            "Table, export and more", row(again, table), self.export_panel
        )
        self._session_parts = [
            # The buttons come first, so that no message moves them from under the mouse.
            self.add(row(*self.buttons.values())),
            self.add(row(self.remark, self.order)),
            self.add(row(self.progress.native, self.reviewer)),
            self.add(self.case_list, 100),
        ]
        for message in (self.note, self.saving, self.use_button, self.surveying):
            self.add(message)
        self.add(self.training_panel.native)
        self._session_parts.append(self.add(self.more))
        self.add(self.table)
        for part in (*self._session_parts, self.use_button, self.training_panel.native):
            part.hide()

        self._keys = DockKeys(self.native, self.viewer)
        self._image_key = ExitStack()
        # This is the reason why the current image cannot be accepted, or "" if it can.
        self._obstacle = ""
        self._resume_timer = single_shot(self.native, self._guarded(self._resume))
        self._is_saving_slide = False
        self._poll_timer = QTimer(self.native)
        self._poll_timer.setInterval(_POLL_MS)
        self._connect()
        self._resume_timer.start()

    @property
    def busy(self) -> bool:
        """Whether anything is still to be read, saved or measured."""
        parts = (
            self.run_bar.worker,
            self.export_panel.run_bar.worker,
            self.training_panel.run_bar.worker,
            self.surveying.worker,
            self.session,
        )
        return self._resume_timer.isActive() or any(part.busy for part in parts if part is not None)

    def open(self, at: str | None = None, *, is_of_objects: bool = False) -> None:
        """List the chosen folders, and go to the image `at` or else to the bookmark."""
        images = self.images.paths
        labels = self.folder.paths
        recipe = self.recipe.paths
        if not images or not labels:
            raise SegscopeError("Choose the images and a folder for the labels first.")
        self._resume_timer.stop()
        self.finish()
        recipe_path = recipe[0].absolute() if recipe else None
        self.run_bar.start(
            lambda: Review(images, labels[0], read_first_labels_recipe(recipe_path)),
            partial(self.begin, recipe=recipe_path, at=at, is_of_objects=is_of_objects),
        )

    def show_input(self, images: Sequence[Path], labels: Path, name: str | None) -> None:
        """Open a batch's folder at the image `name`, or else at the user's bookmark."""
        self.images.paths = list(images)
        self.folder.paths = [labels]
        self.recipe.paths = []
        self.open(name)

    def open_to_teach(self, images: Path) -> None:
        """Open a folder to label it for training. The labels go in a folder beside it."""
        self.images.paths = [images]
        self.folder.paths = [folder_beside(images, "labels")]
        self.recipe.paths = []
        self.open(is_of_objects=True)

    def begin(
        self,
        review: Review,
        recipe: Path | None = None,
        at: str | None = None,
        *,
        is_of_objects: bool = False,
    ) -> None:
        """Start a session on a review whose images have been listed."""
        self._resume_timer.stop()
        self.finish()
        session = ReviewSession(
            self.viewer, review, recipe, partial(batched, self.viewer), is_of_objects=is_of_objects
        )
        self.session = session
        self._follow(session)
        self._fill_in(session.bookmark)
        self.export_panel.propose_folder(review)
        self.training_panel.begin()
        self.table.clear()
        with self.order.changed.blocked():
            self.order.reset_choices()
            self.order.value = session.bookmark.order
        self.reviewer.setText(review.reviewer)
        self._on_reordered()
        for fold in (self.study, self.more):
            fold.set_open(False)
        for part in self._session_parts:
            part.show()
        for key in self.shortcuts:
            self._keys.bind(key, self._binding(key))
        if self.native.parentWidget() is not None:
            open_below(self, "annotate")
        self._poll_timer.start()
        session.begin(at)
        if session.bookmark.order == "suspect":
            self.survey()

    def finish(self, *, clear: bool = True) -> None:
        """Save and close the open review, if any. With `clear`, also remove its saved layers."""
        session = self.session
        self.session = None
        if session is None:
            return
        self.training_panel.finish()
        self._keys.unbind()
        self._image_key.close()
        session.close(clear=clear)
        self._poll_timer.stop()
        self.surveying.worker.cancel()
        for part in (*self._session_parts, self.saving, self.use_button):
            part.hide()

    def step(self, step: int) -> None:
        """Go to the next image (1) or the previous one (-1), without giving a verdict."""
        self._require_session().step(step)

    def judge(self, status: Status) -> None:
        """Give the current image a verdict, and go to the next image that has none."""
        session = self._require_session()
        editor = session.editor
        if self._is_saving_slide:
            raise SegscopeError("A slide's labels are still being saved; wait, or press Cancel.")
        if editor is not None and layers.is_unloadable(editor.labels):
            self._is_saving_slide = True
            try:
                wait_for_save(partial(editor.case.save_for_verdict, status))
            finally:
                self._is_saving_slide = False
        # Events are handled during that save, so another image may be open by now.
        if self.session is session and session.editor is editor:
            session.judge(status)

    def use_other_layer(self) -> None:
        """Use the other visible layer of labels as this image's labels."""
        editor = self._require_session().editor
        if editor is not None and editor.screen.others:
            editor.use(editor.screen.others[-1])
            self.note.say("")

    def start_again(self) -> None:
        """Restore the image's original labels, as an edit that can be undone."""
        editor = self._require_session().editor
        if editor is not None:
            editor.start_again()

    def survey(self) -> None:
        """Measure every input in the background, write the tables, and sort the list."""
        self.surveying.start(self._saved_review().survey, self._require_session().rank)

    def show_table(self) -> None:
        """Measure every input, and show a row for each until the next edit or verdict."""

        def show(summary: Summary) -> None:
            self._require_session().rank(summary)
            frame = summary.subjects.replace("", None).dropna(axis=1, how="all")
            self.table.show_frame(frame[sort_study_columns(frame.columns)])
            self.table.caption.say(f"Saved as {summary.subjects_path}")
            self.scroll_to(self.table)

        self.surveying.start(self._saved_review().survey, show)

    def show_export(self) -> None:
        """Scroll to the fields for exporting."""
        # The table is cleared, because its "Saved as" caption could be mistaken for the export's.
        self.table.clear()
        self.more.set_open(True)
        self.scroll_to(self.more)

    def _require_session(self) -> ReviewSession:
        if self.session is None:
            raise SegscopeError("Open a folder first.")
        return self.session

    def _saved_review(self) -> Review:
        """Save the current case, and return the review."""
        session = self._require_session()
        session.save()
        return session.review

    def _use_model(self, path: Path) -> None:
        self.recipe.paths = [path]
        self._require_session().choose_recipe(path)

    def _connect(self) -> None:
        self._poll_timer.timeout.connect(self._poll)
        self.listen(self.viewer.layers.selection.events.active, self._take_key_from_image)
        self.case_list.chosen.connect(self._go_to)
        self.order.changed.connect(self._on_order)
        self.remark.textChanged.connect(self._on_remark)
        self.remark.editingFinished.connect(self._save_remark)
        self.remark.returnPressed.connect(self.remark.clearFocus)
        self.reviewer.textEdited.connect(self._on_reviewer)
        self.reviewer.returnPressed.connect(self.reviewer.clearFocus)
        self.on_close(partial(self.finish, clear=False))
        for end in (self._resume_timer.stop, self.run_bar.worker.cancel):
            self.on_close(end)

    def _follow(self, session: ReviewSession) -> None:
        for signal, show in (
            (session.about_to_show, self._prepare_for),
            (session.moved, self._on_moved),
            (session.item_changed, self._on_item_changed),
            (session.reordered, self._on_reordered),
            (session.saved, self.table.clear),
            (session.screen_changed, self._warn_about_other_layers),
            (session.said, self._say),
        ):
            signal.connect(partial(self._show_if_open, session, show))
        session.failed.connect(self._on_failed)

    def _show_if_open(
        self, session: ReviewSession, show: Callable[..., None], *arguments: Any
    ) -> None:
        # A closed session may still report its last save, while Qt is deleting the window.
        if session is self.session:
            show(*arguments)

    def _guarded(self, action: Callable[[], object]) -> Callable[..., None]:
        """Wrap `action` in a callback that shows its errors, and does nothing during a drag."""

        def run(*_: Any) -> None:
            if is_mouse_up():
                with reporting(self.note):
                    action()

        return run

    def _binding(self, key: str) -> Callable[[Any], object]:
        """Return the callback for a key. A verdict key does not repeat while it is held down."""
        _, command = self.shortcuts[key]
        action = self._guarded(command)
        return once_per_press(action) if key in _VERDICT_KEYS else action

    def _button(self, text: str, action: Callable[[], object], tooltip: str) -> QPushButton:
        new_button = button(text, self._guarded(action), tooltip)
        new_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        new_button.setMinimumWidth(30)
        return new_button

    def _resume(self) -> None:
        """Reopen the review that the user last worked on, if its folders still exist."""
        bookmark = bookmark_of()
        if bookmark is not None and not (self.images.paths or self.folder.paths):
            self._fill_in(bookmark)
            if all(Path(each).exists() for each in (bookmark.images[0], bookmark.labels)):
                self.open()

    def _fill_in(self, bookmark: Bookmark) -> None:
        self.images.paths = list(map(Path, bookmark.images))
        self.folder.paths = [Path(bookmark.labels)]
        self.recipe.paths = [Path(bookmark.recipe)] if bookmark.recipe else []

    def _poll(self) -> None:
        if self.session is not None:
            with reporting(self.note):
                self.session.poll()

    def _take_key_from_image(self) -> None:
        """Bind Y on a selected Image layer too, where napari's own shortcut would take it."""
        self._image_key.close()
        layer = self.viewer.layers.selection.active
        if self.session is not None and isinstance(layer, Image):
            self._image_key.enter_context(bound_key(layer, "Y", self._binding("Y")))

    def _on_verdict(self, status: Status) -> None:
        session = self._require_session()
        # A second key press that was queued while the next image loaded is not meant for it.
        if not session.has_been_drawn:
            return
        name = session.at
        outcome = ""
        with reporting(self.note):
            self.judge(status)
            outcome = f"{name} is {session.review.items[name].status}." if name else ""
        self._warn_about_other_layers()
        # The keys also work while the dock is hidden, and the outcome is then a notification.
        if not self.native.isVisible() and self.native.window().isVisible():
            notify = show_warning if self.note.is_warning else show_info
            notify(f"{outcome} {self.note.text()}".strip())

    def _go_to(self, name: str) -> None:
        session = self._require_session()
        with reporting(self.note):
            session.go_to(name)
        self.case_list.point_at(session.at)

    def _orders(self, _: Any) -> list[tuple[str, str]]:
        orders = [("By name", "name"), ("Most suspect first", "suspect")]
        if self.session is not None and self.session.is_of_consensus:
            orders.append(("Most disputed first", "disputed"))
        return orders

    def _on_reviewer(self, name: str) -> None:
        if self.session is not None:
            self.session.choose_reviewer(name)

    def _on_order(self) -> None:
        with reporting(self.note):
            self._require_session().choose_order(self.order.value)
            if self.order.value == "suspect":
                self.survey()

    def _on_remark(self, text: str) -> None:
        if self.session is not None and self.session.editor is not None:
            self.session.editor.note = text

    def _save_remark(self) -> None:
        if self.session is not None and self.session.editor is not None:
            with reporting(self.note):
                self.session.editor.save_note()

    def _prepare_for(self, case: Case) -> None:
        """Open the Orientation dock before a scan is shown."""
        if case.image.kind == "scan":
            show_orientation(self.viewer)

    def _on_moved(self) -> None:
        session = self._require_session()
        editor = session.editor
        self.remark.setText(editor.note if editor else "")
        self.remark.setEnabled(editor is not None)
        for key in _VERDICT_KEYS:
            text, _ = self.shortcuts[key]
            self.buttons[text].setEnabled(editor is not None)
        self.case_list.point_at(session.at)
        self.training_panel.follow_case()
        self._warn_about_other_layers()

    def _on_item_changed(self, name: str) -> None:
        session = self._require_session()
        self.case_list.mark(session, name)
        self.progress.show(session.review)

    def _on_reordered(self) -> None:
        session = self._require_session()
        self.case_list.fill(session)
        self.progress.show(session.review)

    def _say(self, text: str, is_warning: bool) -> None:
        if text != self.note.text() or is_warning != self.note.is_warning:
            if is_warning:
                self.note.warn(text)
            else:
                self.note.say(text)

    def _on_failed(self, error: Exception) -> None:
        # The error is also shown as a notification, because the dock may be hidden. Qt raises
        # RuntimeError if the dock is already deleted.
        with suppress(RuntimeError):
            show_warning(error_message(error))
            self.note.explain(error)

    def _warn_about_other_layers(self) -> None:
        """Warn if other labels are visible, and say which layer Accept would save."""
        editor = self._require_session().editor
        screen = editor.screen if editor else None
        obstacle = editor.obstacle(screen) if editor and screen else ""
        # A refusal to accept is cleared once its reason no longer holds.
        if self._obstacle not in ("", obstacle) and self._obstacle in self.note.text():
            self.note.say("")
        self._obstacle = obstacle
        if editor is None or screen is None or not screen.others:
            self.saving.say("")
            self.use_button.hide()
            return
        other = screen.others[-1]
        warning = obstacle or f"Accept saves {other.name!r} as {editor.case.path.name}."
        # The warning is left out if the note above already says the same.
        self.saving.warn("" if warning in self.note.text() else warning)
        self.use_button.show()


def show(review: Review, recipe: Path | None) -> None:
    """Open napari on a review, and return when it is closed."""
    viewer = napari.Viewer(title=f"Segscope review: {review.folder.name}")
    viewer.window.resize(1400, 950)
    open_widget(viewer, "review").begin(review, recipe)
    napari.run()
