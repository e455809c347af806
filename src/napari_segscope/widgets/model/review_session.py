"""Go through a review: hold the current case, order the other cases, and move between them.

An input is one image of the review's folder, known by its name. Its item is its entry in the list,
and its case is the input once it has been read. A verdict is the reviewer's decision on a case. The
bookmark stores where this user was in the review, so that the review can be resumed.

Cases are read in the background. To move, the session lists candidates, and shows the first of them
that can be read and locked.
"""

import math
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from psygnal import Signal

from napari_segscope.core.kinds import Kind
from napari_segscope.core.text import error_message
from napari_segscope.io import label_store
from napari_segscope.study.annotators.disputes import holds_consensus
from napari_segscope.study.batch.object_classes import rename_everywhere
from napari_segscope.study.batch.ranking import OUTLIER_Z_SCORE
from napari_segscope.study.batch.records import InUseError, Records
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.batch.verdicts import Status
from napari_segscope.study.review import Review
from napari_segscope.study.review.bookmarks import Bookmark, Order, bookmark_of
from napari_segscope.study.review.case import Case, OutdatedError
from napari_segscope.study.review.opened import note_opened, was_opened
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scans import shared_to_patient
from napari_segscope.widgets.adapters.source_files import note_study, sync_save_dialog_folder
from napari_segscope.widgets.model.annotation_session import annotation_session
from napari_segscope.widgets.model.case_editor import CaseEditor, ReviewPreferences
from napari_segscope.widgets.model.case_loader import LoadedCase, ReadAhead, load_case
from napari_segscope.widgets.model.study_tables import StudyTables

# The next cases are read this many seconds after one is shown, so that they do not delay its
# drawing.
_DRAWING_SECONDS = 0.03
# At most this many warnings about earlier cases are shown with a new case.
_MAX_EARLIER_WARNINGS = 3


class ReviewSession:
    """A session runs one review in one viewer. Call `poll` often, and `close` at the end.

    The session never leaves a case that has unsaved work. A method that would do so raises an error
    instead.
    """

    about_to_show = Signal(Case)
    moved = Signal()
    """The current case has changed, or there is none now."""
    item_changed = Signal(str)
    reordered = Signal()
    saved = Signal()
    """The current case's labels or verdict have been written to disk."""
    screen_changed = Signal()
    said = Signal(str, bool)
    """This signal carries a message for the user, and whether the message is a warning."""
    failed = Signal(Exception)
    """A save in the background has failed."""

    def __init__(
        self,
        viewer: Any,
        review: Review,
        recipe: Path | None = None,
        changing_layers: Callable[[], AbstractContextManager[object]] | None = None,
        *,
        is_of_objects: bool = False,
    ) -> None:
        """Start a session, without showing a case yet.

        `changing_layers` returns a context manager, inside which one case's layers are exchanged
        for the next case's. With `is_of_objects`, blank labels start as objects instead of classes.
        """
        self.viewer = viewer
        self.review = review
        self.editor: CaseEditor | None = None
        self.at: str | None = None
        """This is the name of the current input, which may still be being read."""
        earlier = bookmark_of(review.folder)
        self.is_of_consensus = holds_consensus(review.folder)
        """This is true if the review's labels were merged from those of several annotators."""
        order: Order = "disputed" if self.is_of_consensus else "name"
        if earlier is not None and (self.is_of_consensus or earlier.order != "disputed"):
            order = earlier.order
        latest = bookmark_of()
        typed_name = latest.reviewer if latest else None
        if typed_name is not None:
            review.reviewer = typed_name
        self.bookmark = Bookmark(
            images=list(map(str, review.images)),
            labels=str(review.folder),
            recipe=str(recipe or ""),
            order=order,
            reviewer=typed_name,
            at=earlier.at if earlier else "",
            is_of_objects=is_of_objects or (earlier is not None and earlier.is_of_objects),
        )
        self.names: list[str] = []
        """These are the names of the inputs, in the order in which they are shown."""
        self.suspicions: dict[str, str] = {}
        """This says what is unusual about each ranked input. The most suspect input is first."""
        self._changing_layers = changing_layers or viewer.layers.batched_update
        self._closing = ExitStack()
        self._case_lock = ExitStack()
        self._annotation = self._closing.enter_context(annotation_session(viewer))
        self._preferences = ReviewPreferences(
            kind=Kind.OBJECTS if self.bookmark.is_of_objects else None
        )
        self._tables = StudyTables(review)
        self._reader = ReadAhead(self._work_for)
        self._items = review.items
        # While the session is moving, these are the names of the inputs to try, in order.
        self._candidates: list[str] = []
        # If this is true, candidates that have been given a verdict meanwhile are skipped.
        self._skips_judged = False
        # These warnings are shown with the next case.
        self._warnings: list[str] = []
        self._read_ahead_at: float | None = None
        # This was the `_current_progress` when the reviewer last chose an order.
        self._progress_before_ranking: object = None
        # These renamings of classes have been applied to the other images' files.
        self._renamings: object = ()
        self._rank_by_dispute()
        self._sort()
        sync_save_dialog_folder(viewer)
        self._note_study()

    @property
    def busy(self) -> bool:
        """Return whether anything is still to be read or saved."""
        is_moving = bool(self._candidates) or self._read_ahead_at is not None or self._reader.busy
        return is_moving or self._tables.busy or (self.editor is not None and self.editor.busy)

    @property
    def has_been_drawn(self) -> bool:
        """Return whether the window has had time to draw the current case."""
        return self.editor is not None and self._read_ahead_at is None

    @property
    def is_finished(self) -> bool:
        """Return whether no input is waiting for a verdict."""
        return not any(self._awaits_verdict(name) for name in self.names)

    def begin(self, at: str | None = None) -> None:
        """Go to the input named `at`, or else to the input that this user last had open."""
        # Other layers would show around each image.
        for layer in self.viewer.layers:
            layer.visible = False
        last = [self.bookmark.at] if self.bookmark.at in self._items else []
        wanted = (
            [at]
            if at in self._items
            else [*last, *self._without_verdict(), *self._openable_after()]
        )
        if not self._go_to_first_of(wanted):
            self.moved.emit()

    def go_to(self, name: str) -> None:
        """Go to the case with this name. The current case is read again only if it is outdated."""
        if name != self.at:
            # If another reviewer has locked the case, this raises before the current case is left.
            self.review.hold(name).release()
        if name != self.at or self.editor is None or not self._is_current(self.editor):
            self._go_to_first_of([name])

    def step(self, step: int) -> None:
        """Go to the next input, or with -1 to the previous input, without giving a verdict."""
        if not self._go_to_first_of(self._openable_after(step)):
            self.said.emit(f"This is the {'last' if step > 0 else 'first'}.", False)

    def judge(self, status: Status) -> None:
        """Give the verdict on the current case, and go to the next case that has no verdict."""
        if self.editor is None:
            return
        was_finished = self.is_finished
        try:
            self.editor.judge(status, self.review.reviewer)
        except OutdatedError as error:
            self._warnings.append(f"{error} Look at it again.")
            self._go_to_first_of([self.editor.case.name])
            return
        if self.is_finished:
            self._tables.hurry()
        # After the last open input, one more key press must not overwrite another input's verdict.
        candidates = self._openable_after() if was_finished else self._without_verdict()
        if not self._go_to_first_of(candidates, skips_judged=not was_finished):
            self.said.emit("That was the last.", False)

    def save(self) -> None:
        """Return once the current case is on disk as it is on screen, or else raise an error."""
        if self.editor is not None:
            self.editor.save()
            self.editor.save_note()

    def choose_recipe(self, path: Path) -> None:
        """Remember the file that makes the review's first labels from now on."""
        self.bookmark.recipe = str(path)
        self._save_bookmark()

    def take_up_new_labels(self) -> None:
        """Bring the list, the tables and the cases read ahead up to date with the folder."""
        for name, item in self.review.items.items():
            if item.has_labels and not was_opened(self.review.folder, name):
                self._tables.touch(name, n_pixels=0)
        if not self._candidates:
            self._reader.want(())
            self._read_ahead()
        self._sort()

    def choose_reviewer(self, name: str) -> None:
        """Store this name with each verdict from now on, also in this user's later reviews."""
        self.review.reviewer = name
        self.bookmark.reviewer = name
        self._save_bookmark()

    def choose_order(self, order: Order) -> None:
        """Sort by name or by dispute now, or by suspicion once `rank` is given a summary."""
        self.bookmark.order = order
        self._save_bookmark()
        self._progress_before_ranking = self._current_progress()
        if order != "suspect":
            self._rank_by_dispute()
            self._sort()

    def rank(self, summary: Summary) -> None:
        """Rank the inputs from a summary. If the order was just chosen, go to the most suspect."""
        self._rank_by_dispute()
        if self.bookmark.order == "suspect":
            ranking = summary.ranking()
            reasons = ranking["why"].where(ranking["unusual"] >= OUTLIER_Z_SCORE, "")
            self.suspicions = dict(zip(ranking["input"], reasons, strict=True))
        self._sort()
        # A reviewer who has carried on meanwhile must not have the image taken away.
        is_unchanged = self._progress_before_ranking == self._current_progress()
        self._progress_before_ranking = None
        if is_unchanged and self.suspicions:
            first = next(filter(self._awaits_verdict, self.names), self.names[0])
            with suppress(InUseError):
                self.go_to(first)

    def poll(self) -> None:
        """Continue the reading and saving that is under way in the background."""
        try:
            if self.editor is not None:
                self.editor.poll()
            has_written_tables = self._tables.poll()
        except Exception as error:
            self.failed.emit(error)
            has_written_tables = False
        if has_written_tables or self._items is not self.review.items:
            self._sort()
        for name in self._reader.arrivals():
            self._on_arrived(name)
        if self._candidates:
            self.said.emit(f"{self.at}: {self._reader.stage_of(self._candidates[0])}…", False)
        if self._read_ahead_at is not None and time.monotonic() >= self._read_ahead_at:
            self._read_ahead_at = None
            self._read_ahead()

    def close(self, *, clear: bool = True) -> None:
        """Save the current case and the tables. With `clear`, remove the saved case's layers."""
        self._candidates = []
        self._reader.want(())
        try:
            if self.editor is not None and not clear:
                self.save()
            elif self.editor is not None:
                self._leave()
        except Exception as error:
            self.failed.emit(error)
        if self.editor is not None:
            self.editor.close(clear=False)
            self.editor = None
        self._case_lock.close()
        self._closing.close()
        self._tables.finish()
        label_store.wait_for_queue()

    def _awaits_verdict(self, name: str) -> bool:
        return self._items[name].status in ("open", "changed")

    def _names_after(self, step: int = 1) -> list[str]:
        """Return the names after the current one in the list, or with -1 those before it."""
        names = self.names[::step]
        return names[names.index(self.at) + 1 :] if self.at in self._items else names

    def _without_verdict(self) -> list[str]:
        """Return the inputs without a verdict, from the current one on and then from the top."""
        names = dict.fromkeys([*self._names_after(), *self.names])
        return [name for name in names if name != self.at and self._awaits_verdict(name)]

    def _openable_after(self, step: int = 1) -> list[str]:
        """Return the inputs that can be opened after the current one, or with -1 before it."""
        return [name for name in self._names_after(step) if self._items[name].can_be_opened]

    def _rank_by_dispute(self) -> None:
        """Rank the inputs by their annotators' agreement. In any other order, clear the ranking."""
        disputes = self.review.disputes() if self.bookmark.order == "disputed" else {}
        self.suspicions = {name: dispute.remark for name, dispute in disputes.items()}
        if disputes:
            unlabelled = [name for name, item in self.review.items.items() if not item.has_labels]
            self.suspicions |= dict.fromkeys(unlabelled, "No consensus.")

    def _sort(self) -> None:
        items = self.review.items
        self._items = items
        ranked = (name for name in self.suspicions if name in items)
        self.names = list(dict.fromkeys([*ranked, *sorted(items, key=_natural_sort_key)]))
        self.reordered.emit()

    def _current_progress(self) -> object:
        """Return a value that changes when the reviewer moves on or edits the labels."""
        revision = None if self.editor is None else tracker_of(self.editor.labels).revision
        return self.at, revision

    def _is_current(self, editor: CaseEditor) -> bool:
        """Save the case, and return whether no other program has changed the case's files."""
        with suppress(OutdatedError):
            editor.save()
        return editor.case.is_current

    def _go_to_first_of(self, candidates: Iterable[str], *, skips_judged: bool = False) -> bool:
        """Go to the first of these cases that opens. Return False if there are no candidates."""
        names = list(candidates)
        if not names:
            return False
        self._save_all_work()
        with self._changing_layers():
            self._close_case()
            self._candidates = names
            self._skips_judged = skips_judged
            self._read_ahead_at = None
            self._try_next()
        return True

    def _leave(self) -> None:
        self._save_all_work()
        with self._changing_layers():
            self._close_case()

    def _save_all_work(self) -> None:
        if self.editor is None:
            return
        try:
            self._warnings += self.editor.save_all_work()
        except OutdatedError as error:
            # The edits are in `kept/` by now, and the note has no labels left to go with.
            self._warnings.append(str(error))
            self.editor.note = self.editor.case.verdict.note
            self._save_all_work()

    def _close_case(self) -> None:
        editor = self.editor
        self.editor = None
        if editor is not None:
            editor.close()
        self._case_lock.close()

    def _try_next(self) -> None:
        """Show the first candidate that has been read, or start reading it. Skip any that fail."""
        while self._candidates:
            name = self._candidates[0]
            self.at = name
            try:
                loaded = self._reader.take(name)
                if loaded is not None and self._was_judged_meanwhile(name):
                    self._candidates.pop(0)
                elif loaded is None or not self._show(loaded):
                    self._reader.want([name])
                    break
            except Exception as error:
                reason = error_message(error)
                self._warnings.append(
                    reason if isinstance(error, InUseError) else f"{name}: {reason}"
                )
                self._candidates.pop(0)
            self.item_changed.emit(name)
        if not self._candidates:
            self._emit_warnings()
        self._save_bookmark()
        self.moved.emit()

    def _was_judged_meanwhile(self, name: str) -> bool:
        """Return whether to skip a candidate because another reviewer has judged it."""
        return self._skips_judged and len(self._candidates) > 1 and not self._awaits_verdict(name)

    def _show(self, loaded: LoadedCase) -> bool:
        """Lock a case and show it. Return False if the case has changed since it was read."""
        case = loaded.case
        with ExitStack() as lock:
            lock.callback(self.review.hold(case.name).release)
            if not case.is_current:
                return False
            note_opened(self.review.folder, case.name)
            self.about_to_show.emit(case)
            self.editor = CaseEditor(self._annotation, loaded, self._preferences)
            self._case_lock = lock.pop_all()
        self.editor.saved.connect(self._on_saved)
        self.editor.screen_changed.connect(self._on_screen_changed)
        self._candidates = []
        self._warnings = [*self._warnings[-_MAX_EARLIER_WARNINGS:], *case.state.warnings]
        self._warnings += [note for note in loaded.notes if note not in self._warnings]
        self._read_ahead_at = time.monotonic() + _DRAWING_SECONDS
        return True

    def _emit_warnings(self) -> None:
        warnings = self._warnings
        self._warnings = []
        self.said.emit(" ".join(warnings), bool(warnings))

    def _read_ahead(self) -> None:
        self._reader.want([*self._without_verdict()[:1], *self._openable_after()[:1]])

    def _work_for(self, name: str) -> Callable[[], LoadedCase]:
        """Return a function that reads the named case on any thread."""
        case_layers = self.editor.layers if self.editor else []
        to_patient = shared_to_patient(
            layer for layer in self.viewer.layers if layer not in case_layers
        )
        return partial(load_case, self.review, name, to_patient)

    def _on_arrived(self, name: str) -> None:
        """React to a case whose reading has finished or failed."""
        if self._candidates[:1] == [name]:
            with self._changing_layers():
                self._try_next()
        elif name in self._items:
            self.item_changed.emit(name)
            if self._items[name].read_error and not self._candidates:
                self._read_ahead()

    def _on_saved(self) -> None:
        assert self.editor is not None
        case = self.editor.case
        self._tables.touch(case.name, math.prod(case.image.shape))
        self._share_renamings(self.editor)
        self.item_changed.emit(case.name)
        self.saved.emit()

    def _share_renamings(self, editor: CaseEditor) -> None:
        """Rename classes in the other images' files too, so that the tables use one name."""
        classes = record_of(editor.labels).edits.object_classes
        if classes is None or classes.renamings == self._renamings:
            return
        self._renamings = classes.renamings
        for name in rename_everywhere(Records(self.review.folder), classes):
            self._tables.touch(name, n_pixels=0)
        # The cases that were read ahead still have the earlier names.
        self._reader.want(())
        self._read_ahead()

    def _on_screen_changed(self) -> None:
        self.screen_changed.emit()

    def _save_bookmark(self) -> None:
        self.bookmark.at = self.at or ""
        label_store.enqueue(self.bookmark.model_copy().save)

    def _note_study(self) -> None:
        """Record the images' folder as one study, so that they share classes and strokes."""
        files = [item.source.path for item in self._items.values() if item.source]
        # Files on several drives have no folder in common.
        with suppress(ValueError):
            note_study(self.viewer, _folder_of(self.review.images, files))


def _folder_of(chosen: Sequence[Path], files: Sequence[Path]) -> Path:
    """Return the folder that was chosen, or else the nearest folder that holds all the files."""
    if len(chosen) == 1 and chosen[0].is_dir():
        return chosen[0]
    return Path(os.path.commonpath([file.absolute().parent for file in files]))


def _natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts the numbers in names by value, so that 2 comes before 10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
