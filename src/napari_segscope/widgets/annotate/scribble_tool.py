"""The Scribble tool, which segments the image again after every stroke.

Pixels that the user has corrected by hand keep their labels.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox
from napari.layers import Labels

from napari_segscope import catalog
from napari_segscope.annotation import Mosaic, spread, swept
from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.segment.classifier.result import Classified
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.edit_tracker import Cause, tracker_of
from napari_segscope.widgets.adapters.edits import require_fit
from napari_segscope.widgets.adapters.layer_order import bring_forward, move_to_top
from napari_segscope.widgets.adapters.record import REPORT, record_of
from napari_segscope.widgets.adapters.shown_result import ShownResult
from napari_segscope.widgets.annotate.model_buttons import ModelButtons
from napari_segscope.widgets.annotate.pointer import (
    drag_positions,
    line_through,
    registered_callback,
    shown_axes,
)
from napari_segscope.widgets.annotate.toolbox import Tool
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.form import Fields, Form
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import allow_shrinking, column
from napari_segscope.widgets.model.annotation_session import SCRIBBLE
from napari_segscope.widgets.model.connections import connected

LEARN = "Learn from strokes"
SPREAD = "Spread from strokes"

_CLASS_METHODS = [
    method
    for method in catalog.METHODS
    if method.gives is Kind.CLASSES and "scribbles" in method.parameters
]
# The tool supplies these parameters of a method, so the method's form leaves them out.
_SUPPLIED = "image", "mask", "scribbles", "background"


class ScribbleTool(Tool):
    """A tool that paints scribbles with napari's brush.

    Any change to the scribbles, including an undo, updates the labels.
    """

    name = SCRIBBLE
    key = "Q"
    hint = "Draw a stroke in each class, then more where the result is wrong."
    modes = "paint", "erase", "fill", "polygon", "pan_zoom"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        methods = [(method.title, method) for method in _CLASS_METHODS]
        self.method = ComboBox(
            choices=[(LEARN, LEARN), (SPREAD, SPREAD), *methods],
            tooltip="Learning goes by colour and texture, and carries over to the next image. "
            "Spreading goes by place and colour, which suits photographs. The other methods go by "
            "colour, and also find classes that have no stroke.",
        )
        allow_shrinking(self.method)
        self.forms: dict[catalog.Method, Form] = {}
        self.model_buttons = ModelButtons(workspace, self.update)
        self.options = column(Fields(method=self.method), self.model_buttons)
        self._task = workspace.new_task()
        # This is set from the start of an update until it has succeeded.
        self._is_outdated = False
        self._watched: Labels | None = None
        self._connections = ExitStack()
        # One edit sends several events, and the timer combines them into one update.
        self._update_timer = single_shot(self.options, workspace.attempt(self._update_if_started))

        workspace.dock.changes_labels(self.name, self._is_updating)
        self.method.changed.connect(workspace.attempt(self._on_method))
        workspace.dock.listen(self.session.mask_chosen, workspace.attempt(self._update_if_started))
        workspace.dock.listen(self.session.layers_changed, self._watch_scribbles)
        closing = ExitStack()
        closing.enter_context(
            registered_callback(workspace.viewer.mouse_drag_callbacks, _record_brush_corrections)
        )
        for end in (closing.close, self._connections.close, self._update_timer.stop):
            workspace.dock.on_close(end)
        self._watch_scribbles()

    def layer(self) -> Labels:
        """Return the layer of scribbles."""
        scribbles, _ = self.session.ensure_pair()
        return scribbles

    def activate(self, layer: Labels, cleanup: ExitStack) -> None:
        """Switch to napari's brush, and bring the labels up to date."""
        layer.mode = "paint"
        cleanup.callback(setattr, layer, "mode", "pan_zoom")
        self.workspace.attempt(partial(self._catch_up, layer))()

    def _catch_up(self, scribbles: Labels) -> None:
        """Update the labels if the scribbles or the training data have changed."""
        _, labels = self.session.ensure_pair()
        matches_scribbles = record_of(labels).edits.up_to == tracker_of(scribbles).checksum()
        is_learning = self.method.value == LEARN
        has_new_training_data = is_learning and self.session.training.is_outdated(
            self.session.in_hand
        )
        if self._is_outdated or has_new_training_data or not matches_scribbles:
            self.update()

    def _is_updating(self) -> bool:
        awaits_superpixels = self._is_outdated and self.workspace.mosaic_task.worker.busy
        return self._update_timer.isActive() or self._task.worker.busy or awaits_superpixels

    def update(self) -> None:
        """Compute the labels from the scribbles, in the background."""
        workspace = self.workspace
        scribbles, labels = workspace.session.ensure_pair()
        image = workspace.session.require_image()
        background = workspace.session.background
        # This call only raises an error if the labels are not on the image's grid.
        scans.reordering(labels, image)
        checksum = tracker_of(scribbles).checksum()
        self._update_timer.stop()
        self._is_outdated = True

        show = partial(self._show, labels, checksum)
        entry = self.method.value
        if entry == LEARN:
            self._train_and_label(
                labels, layers.region_in_view(workspace.viewer, labels), background, show
            )
        elif entry == SPREAD:
            strokes = np.array(scans.pixels_on(scribbles, image))

            def spread_over(mosaic: Mosaic) -> None:
                if self.method.value == SPREAD:
                    self._label(
                        lambda: spread(mosaic, strokes, background) if strokes.any() else None, show
                    )

            workspace.with_mosaic(spread_over)
        else:
            call = self.forms[entry].call(
                as_shown=True,
                image=image,
                mask=workspace.session.mask,
                scribbles=scribbles,
                background=background,
            )
            self._label(call.run, show)

    def _label(self, work: Callable[[], Any], show: Callable[[Any, Array], None]) -> None:
        """Run `work` in the background, and pass its result and the result's labels to `show`."""

        def labelled() -> tuple[Any, Array]:
            result = work()
            # Without a result, a single 0 is broadcast to clear all the automatic labels.
            return result, np.asarray(result.labels if result else 0)

        self._task.start(labelled, lambda done: show(*done))

    def _train_and_label(
        self,
        layer: Labels,
        view: Box | None,
        background: int | None,
        show: Callable[[Any, Array], None],
    ) -> None:
        """Train the classifier, label the slice in view, and then label the rest of the image."""
        train = self.session.training.job(self.session.in_hand)
        is_part = view is not None and box_shape(view) != layer.data.shape

        def train_and_label_view() -> tuple[Classified | None, Array | None]:
            trained = train()
            if not trained:
                return None, None
            result = trained.result(background)
            if view and is_part:
                return result, result.labels_in(view)
            return result, None

        def label_the_rest(done: tuple[Classified | None, Array | None]) -> None:
            result, part = done
            if result is None:
                show(None, np.array(0))
                self.workspace.note.say("Draw a stroke in at least two classes.")
                return
            if view and part is not None and self._may_write(layer, result):
                _write_part(layer, view, part)
            self._label(lambda: result, show)

        self._task.start(train_and_label_view, label_the_rest)

    def _may_write(self, layer: Labels, result: Any) -> bool:
        """Return whether the layer is still open and still follows scribbles.

        An error is raised if the layer's type cannot hold the result's classes.
        """
        if layer not in self.workspace.viewer.layers or not lineage.follows_scribbles(layer):
            return False
        require_fit(layer, result.classes if result else 0)
        return True

    def _show(self, layer: Labels, checksum: int | None, result: Any, labels: Array) -> None:
        """Write new automatic labels into the layer, except where the user has corrected it."""
        workspace = self.workspace
        record = record_of(layer)
        if not self._may_write(layer, result):
            return
        assert record.edits.corrections is not None
        if layer is workspace.session.labels:
            is_first = not record.edits.corrections.automatic.any()
            if is_first:
                bring_forward(workspace.viewer, layer)
            else:
                move_to_top(workspace.viewer, layer)
        # The update bypasses the undo history, which therefore holds only the user's corrections.
        with tracker_of(layer).changing(Cause.RELABELLED):
            n_corrected = record.edits.corrections.update(layer.data, labels)
        layer.refresh()
        is_method = isinstance(result, Result)
        record.result = ShownResult(result, scans.IDENTITY_VIEW) if is_method else result
        # A layer with a report counts as computed, with label ids that mean nothing. The user chose
        # the ids of a classifier, so its labels get no report.
        record.report = result.report if is_method and not isinstance(result, Classified) else None
        record.edits.up_to = checksum
        layer.metadata.pop(REPORT, None)
        layer.metadata.update(record.metadata())
        self._is_outdated = False
        if result:
            message = result.summary if isinstance(result, Classified) else "Updated."
            if n_corrected:
                message += f" Your {n_corrected:,} corrected pixels stay."
            workspace.note.say(message)
        workspace.result_changed.emit()

    def _on_method(self) -> None:
        entry = self.method.value
        self.model_buttons.native.setVisible(entry == LEARN)
        self.session.training.is_used = entry == LEARN
        if entry not in (LEARN, SPREAD, *self.forms):
            form = Form(self.workspace.dock, entry, without=_SUPPLIED)
            self.forms[entry] = form
            form.changed.connect(self.workspace.attempt(self._update_if_started))
            self.options.layout().addWidget(form)  # type: ignore[union-attr]
        for each, form in self.forms.items():
            form.setVisible(each == entry)
        self._update_if_started()

    def _watch_scribbles(self) -> None:
        layer = self.session.scribbles
        if layer is self._watched:
            return
        self._connections.close()
        self._update_timer.stop()
        self._watched = layer
        self._is_outdated = False
        if layer is not None:
            tracker_of(layer).verify()
            self._connections.enter_context(connected(tracker_of(layer).edited, self._on_stroke))

    def _on_stroke(self, _: Labels, cause: Cause) -> None:
        if cause is not Cause.DESCRIBED:
            self._update_timer.start()

    def _update_if_started(self) -> None:
        """Update the labels, unless there is no layer of scribbles yet."""
        if self.session.scribbles is not None:
            self.update()


def _write_part(layer: Labels, box: Box, labels: Array) -> None:
    """Write automatic labels into one box of the layer, except at corrected pixels."""
    corrections = record_of(layer).edits.corrections
    assert corrections is not None
    is_uncorrected = ~corrections.corrected(layer.data)[box]
    with tracker_of(layer).changing(Cause.RELABELLED):
        for array in (layer.data, corrections.automatic):
            np.copyto(array[box], labels, casting="unsafe", where=is_uncorrected)
    layer.refresh()


def _record_brush_corrections(viewer: Any, event: Any) -> Iterator[None]:
    """Record every pixel under napari's brush as corrected, even if its label did not change."""
    layer = viewer.layers.selection.active
    corrections = layer and record_of(layer).edits.corrections
    if not corrections or layer.mode not in ("paint", "erase"):
        return
    label = layer.selected_label if layer.mode == "paint" else 0
    points = []
    for point in drag_positions(layer, event):
        points.append(point)
        yield
    axes = list(shown_axes(viewer, layer, layer.n_edit_dimensions))
    radii = np.zeros(layer.ndim)
    spacing = np.abs(layer.scale[axes])
    # The brush is round in world units, so it spans fewer pixels along a coarser axis.
    radii[axes] = (layer.brush_size // 2 + 0.5) * spacing.min() / spacing
    covered = swept(line_through(layer, points), radii, layer.data.shape)
    corrections.hold([covered], label)
