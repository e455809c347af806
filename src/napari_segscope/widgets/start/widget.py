"""The Start dock, which assembles the search, the offers and the open steps.

An offer is a suggested next step for the open layers. A job is a task to begin with, which first
asks for a file or a folder. An open step is a tool's widget, shown inside this dock.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Image, Labels, Shapes
from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QPushButton, QShortcut, QVBoxLayout  # type: ignore[attr-defined]

from napari_segscope import catalog
from napari_segscope.warm_up import warm_up
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.source_files import start_folder
from napari_segscope.widgets.base.dock import (
    PLUGIN,
    DockWidget,
    find_widget,
    open_widget,
    reporting,
)
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import CollapsibleSection, Note, button, column, row
from napari_segscope.widgets.model.connections import connected
from napari_segscope.widgets.start.cards import HIGHLIGHT_STYLE, ButtonList, Card, flow_layout
from napari_segscope.widgets.start.dispatcher import ActionDispatcher
from napari_segscope.widgets.start.offers import (
    JOBS,
    Action,
    Job,
    Offer,
    ViewerState,
    follow_up_offers,
    offers,
)
from napari_segscope.widgets.start.search import SearchField
from napari_segscope.widgets.start.steps import OpenSteps
from napari_segscope.widgets.start.viewer_state import (
    FocusedLayers,
    describe_layers,
    find_focused_layers,
)

# The offers are refreshed this many milliseconds after the last change to the layers.
_SETTLE_MS = 60
# The dock is at least this many screen pixels wide.
_MIN_WIDTH = 350
_ACTIONS_THAT_OPEN_A_FORM = (
    Action.OPEN,
    Action.BATCH,
    Action.BATCH_MODEL,
    Action.IN_REGION,
    Action.ON_WHOLE,
    Action.MODEL_ON_WHOLE,
)


class StartWidget(DockWidget):
    """Shows either the home page with the offers, or one open step with its follow-ups."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.search = SearchField()
        self.steps = OpenSteps(self.viewer)
        self.note = Note()
        self.dispatcher = ActionDispatcher(self, self.note)
        self.offer_cards = ButtonList(QVBoxLayout())
        self.jobs = ButtonList(QVBoxLayout())
        self.open_steps = ButtonList(flow_layout(), "Still open:")
        self.samples = ButtonList(flow_layout(), "Or try a sample:")
        self.follow_ups = ButtonList(QHBoxLayout(), "Next:")
        self._lay_out()

        self._shown_content: object = None
        # This is the summary of the last batch, once the user has opened other layers after it.
        self._batch_seen: object = None
        self._refresh_timer = single_shot(self.native, self.refresh, _SETTLE_MS)
        self._connections = ExitStack()
        self._connect()
        self._follow_layers()
        self.refresh()
        single_shot(self.native, self.search.setFocus).start()

    def _lay_out(self) -> None:
        everything = button("All", self._list_all, "List every tool.")
        self.add(row(self.search, everything))
        self.add(self.search.results, stretch=100)
        self._heading = Note()
        self._heading.setStyleSheet("font-weight: bold; font-size: 14px; padding-top: 4px")
        self.jobs.fill(map(self._job_card, JOBS))
        self.samples.fill(
            button(title, self._reporting_errors(self.viewer.open_sample, PLUGIN, name))
            for name, title in catalog.SAMPLES.items()
        )
        opening = row(
            button(
                "Open a file…",
                self._reporting_errors(self._ask_for_files),
                "Or drop it on the window.",
            ),
            button(
                "Open a folder…", self._reporting_errors(self._ask_for_folder), "DICOM, or a study."
            ),
        )
        self._other_jobs = CollapsibleSection("Another job, or a sample", self.jobs, self.samples)
        self._restore = button("Restore unsaved labels…", self._open_restore)
        self._overview = column(
            self._restore,
            opening,
            self._heading,
            self.offer_cards,
            self.open_steps,
            self._other_jobs,
        )
        self._restore.setVisible(bool(self.autosave.store.leftovers()))
        self.add(self._overview)
        footer: Any = column(self.note, self.dispatcher.question, self.follow_ups)
        footer.layout().setContentsMargins(6, 0, 6, 4)
        outer = self.native.layout()
        self.native.setMinimumWidth(_MIN_WIDTH)
        outer.setSpacing(0)
        outer.setStretch(0, 1)
        outer.addWidget(self.steps, 1)
        outer.addWidget(footer)

    def _job_card(self, job: Job) -> Card:
        """Return a job's card. A job on one scan has a second button, to choose a folder."""
        ask = self._reporting_errors(self._ask_and_begin, job, job.asks_for_folder)
        card = Card(job.title, job.detail, ask)
        if not job.asks_for_folder:
            ask_for_folder = self._reporting_errors(self._ask_and_begin, job, True)
            card.add_button(button("From a folder…", ask_for_folder, "Such as a DICOM study."))
        return card

    def _connect(self) -> None:
        events = self.viewer.layers.events
        for event in (events.inserted, events.removed, events.reordered):
            self.listen(event, self._follow_layers)
        self.listen(events.inserted, self._mark_batch_as_seen)
        self.listen(self.viewer.layers.selection.events.active, self._refresh_timer.start)
        self.steps.changed.connect(self._on_steps_changed)
        self.search.toggled.connect(lambda: self._overview.setVisible(not self.search.is_open))
        self.search.chosen.connect(self.take)
        for end in (
            self._connections.close,
            self._refresh_timer.stop,
            self.steps.changed.disconnect,
        ):
            self.on_close(end)
        QShortcut(QKeySequence.StandardKey.Find, self.native).activated.connect(self.go_to_search)

    def go_to_search(self) -> None:
        """Return to the home page, and give the search field the keyboard focus."""
        self.steps.show_step(None)
        self.search.setFocus()

    def take(self, offer: Offer, focus: FocusedLayers | None = None) -> None:
        """Carry out an offer, for `focus` or else for the layers that are focused now."""
        self.note.say("")
        with reporting(self.note):
            self.dispatcher.take(
                offer, focus or find_focused_layers(self.viewer, self.dispatcher.study)
            )
            step = self.steps.widgets.get(self.steps.current or "")
            if offer.action in _ACTIONS_THAT_OPEN_A_FORM and step is not None:
                step.take_keyboard()
        self.refresh()

    def begin(self, job: Job, path: Path) -> None:
        """Start a job on a file or a folder."""
        review: Any = self.steps.widgets.get("review")
        if review is not None:
            # This saves the case, and takes its layers out of the way.
            review.finish()
            self.steps.close_step("review")
        if job.first.action in (Action.BATCH, Action.LABEL_FOLDER):
            self.take(job.first, FocusedLayers(folder=path))
            return
        open_first = (
            self.dispatcher.open_folder if job.asks_for_folder else self.dispatcher.open_alone
        )
        open_first(path, partial(self.take, job.first))

    def viewer_state(self, focus: FocusedLayers) -> ViewerState:
        """Return the state of the layers, with the progress of any batch and review."""
        state = describe_layers(focus)
        batch, review = (find_widget(self.viewer, name) for name in ("batch", "review"))
        session = None if review is None else review.session
        if session is not None:
            images = session.editor.images if session.editor else []
            is_case_focused = focus.image is None or focus.image in images
            state = replace(
                state,
                is_reviewing=True,
                is_reviewed=session.is_finished,
                is_on_study=is_case_focused,
            )
        summary = None if batch is None else batch.summary
        if summary and not (session and session.review.folder == summary.table_path.parent):
            count = len(summary.outcomes) - len(summary.failures)
            state = replace(state, n_batched=count, is_on_study=summary is not self._batch_seen)
        return state

    def refresh(self) -> None:
        """Update the offers for the current layers."""
        self._refresh_timer.stop()
        focus = find_focused_layers(self.viewer, self.dispatcher.study)
        state = self.viewer_state(focus)
        step = self.steps.current
        titles = self.steps.titles()
        self._heading.say(_heading_text(focus, state))
        content = state, step, titles
        if self._shown_content == content:
            return
        self._shown_content = content
        found = offers(state)
        warm_up(*(each.entry_name for each in found if each.entry_name))
        self.offer_cards.fill(
            Card(each.title, each.detail, partial(self.take, each), is_highlighted=each is found[0])
            for each in found
        )
        self.open_steps.fill(
            button(title, partial(self.steps.show_step, name)) for name, title in titles.items()
        )
        follow_ups = follow_up_offers(state, step) if step else []
        # During a review, nothing is highlighted until every image has a verdict.
        may_highlight = state.is_reviewed or step != "review"
        self.follow_ups.fill(
            self._follow_up_button(offer, is_highlighted=may_highlight and offer is follow_ups[0])
            for offer in follow_ups
        )
        # Without offers, the jobs are shown unfolded. They are folded when the first offers appear.
        if not found:
            self._other_jobs.heading.hide()
            self._other_jobs.set_open(True)
        elif self._other_jobs.heading.isHidden():
            self._other_jobs.heading.show()
            self._other_jobs.set_open(False)

    def _follow_up_button(self, offer: Offer, *, is_highlighted: bool) -> QPushButton:
        follow_up = button(offer.short_title, partial(self.take, offer), offer.detail)
        follow_up.setMinimumWidth(60)
        follow_up.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        follow_up.setStyleSheet(HIGHLIGHT_STYLE if is_highlighted else "")
        return follow_up

    def _on_steps_changed(self) -> None:
        is_home = self.steps.current is None
        was_home = not self.scroller.isHidden()
        if is_home != was_home:
            self.scroller.setVisible(is_home)
            self.note.say("")
            if is_home:
                self.search.setFocus()
        self._refresh_timer.start()

    def _follow_layers(self) -> None:
        self._connections.close()
        for layer in self.viewer.layers:
            signals = [layer.events.visible, layer.events.name]
            if isinstance(layer, Image | Labels | Shapes):
                signals += [tracker_of(layer).edited, tracker_of(layer).moved]
            for signal in signals:
                self._connections.enter_context(connected(signal, self._on_layer_changed))
        self._refresh_timer.start()

    def _on_layer_changed(self) -> None:
        self._refresh_timer.start()

    def _mark_batch_as_seen(self) -> None:
        self._batch_seen = getattr(find_widget(self.viewer, "batch"), "summary", None)

    def _reporting_errors(
        self, action: Callable[..., object], *arguments: Any
    ) -> Callable[[], None]:
        """Return a callback that runs `action`, and shows any error in the dock's note."""

        def run() -> None:
            self.note.say("")
            with reporting(self.note):
                action(*arguments)

        return run

    def _list_all(self) -> None:
        self.search.clear()
        self.search.set_open(not self.search.is_open)
        self.search.setFocus()

    def _open_restore(self) -> None:
        self._restore.hide()
        open_widget(self.viewer, "annotate")

    def _ask_and_begin(self, job: Job, is_folder: bool) -> None:
        start = str(start_folder(self.viewer))
        if is_folder:
            path = QFileDialog.getExistingDirectory(self.native, "Choose the images' folder", start)
        else:
            path, _ = QFileDialog.getOpenFileName(self.native, "Choose the scan", start)
        if path:
            self.begin(job, Path(path))

    def _ask_for_files(self) -> None:
        start = str(start_folder(self.viewer))
        for path in QFileDialog.getOpenFileNames(self.native, "Open", start)[0]:
            self.dispatcher.open(Path(path))

    def _ask_for_folder(self) -> None:
        start = str(start_folder(self.viewer))
        path = QFileDialog.getExistingDirectory(self.native, "Open a folder", start)
        if path:
            self.dispatcher.open_folder(Path(path))


def _heading_text(focus: FocusedLayers, state: ViewerState) -> str:
    """Return the heading above the offers."""
    if state.is_on_study:
        return "The batch has finished" if state.n_batched else "A folder is under review"
    layer = focus.labels or focus.image
    return f"Next, for {layer.name}" if layer else "What would you like to do?"
