"""The Outline tool, which gives one structure in 2D or 3D."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from app_model.types import KeyCode, KeyMod
from napari.layers import Labels, Vectors
from qtpy.QtCore import Qt

from napari_segscope.annotation.outline_history import OutlineHistory
from napari_segscope.annotation.outlining import Outliner, Stroke
from napari_segscope.annotation.strokes import Indices, trace
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.text import number_text
from napari_segscope.measure.columns import SIGNS
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.edits import require_fit, take_new_label, write_into
from napari_segscope.widgets.annotate.pointer import holding_mouse, positions
from napari_segscope.widgets.annotate.toolbox import Tool
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.aids import Aid
from napari_segscope.widgets.base.columns import LEAST_MILLILITRES
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.keys import bound_key
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import button
from napari_segscope.widgets.model.annotation_session import holds_objects
from napari_segscope.widgets.model.links import connected
from napari_segscope.widgets.model.object_source import image_on

_INSIDE, _OUTSIDE = "lime", "red"
_LOOP_GAP = 0.4
"""A stroke is a loop if its ends are nearer than this share of its width."""
_LEAST_LOOP = 5
"""In pixels across."""


def label_for_a_structure(workspace: Workspace, layer: Labels) -> int:
    """The selected class or, among objects, a label that is not in use."""
    label = layer.selected_label
    if holds_objects(layer) and (label == 0 or (layer.data == label).any()):
        take_new_label(layer)
    elif label in (0, workspace.session.background):
        raise SegscopeError("The background is selected; select the label to paint with.")
    require_fit(layer, layer.selected_label)
    return int(layer.selected_label)


def size_text(layer: Labels, count: int) -> str:
    """The size of so many of a layer's pixels."""
    unit, steps = layers.length_unit(layer), layers.spacing(layer)
    if unit is None or steps is None:
        return f"{count:,} pixels"
    steps = steps[layers.is_series(layer) :][-3:]
    size = count * float(np.prod(steps))
    if unit == "mm" and len(steps) == 3 and millilitres(size) >= LEAST_MILLILITRES:
        return f"{number_text(millilitres(size))} mL"
    return f"{number_text(size)} {unit}{SIGNS[len(steps)]}"


class OutlineTool(Tool):
    """The structure follows every stroke. Each is one undo step, which also takes it back."""

    name, key = "Outline", "D"
    finds_one_structure = True
    hint = (
        "Draw a stroke in the structure and a ring around it. Then, on any slice, draw over what "
        "is missing, and with Shift over what is too much."
    )

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.options = button(
            "Next structure", self.finish, "Keep this one, and begin anew. (Enter)"
        )
        self.options.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.history: OutlineHistory | None = None
        self._layer: Labels | None = None
        self._outliner: Outliner
        self._waiting: list[Stroke] = []
        """Those that the update in hand is for."""
        self._lines, self._task = (
            Aid(workspace.dock, workspace.session.keeping_selection),
            workspace.new_task(self.name),
        )
        self._soon = single_shot(workspace.status, self._follow_undo)
        workspace.dock.listen(workspace.session.input_changed, self.finish)

    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Take the mouse, and carry on with the strokes so far."""
        self._outliner = image_on(self.session.need_image(), layer).outliner()
        self._layer = layer
        undo.callback(self._put_down)
        undo.enter_context(connected(tracker_of(layer).edited, self._on_edit))
        undo.enter_context(holding_mouse(self.workspace.viewer, layer, self._drag))
        undo.enter_context(bound_key(layer, "Enter", lambda _: self.finish()))
        undo.enter_context(bound_key(layer, KeyMod.CtrlCmd | KeyCode.KeyZ, self._undo))
        self._follow_undo()

    def finish(self) -> None:
        """Leave the structure as it is, and forget its strokes."""
        self.history, self._waiting = None, []
        self._draw()

    def _put_down(self) -> None:
        self._layer = None
        self._lines.remove()

    def _undo(self, layer: Labels) -> None:
        if self._waiting:
            self._task.worker.cancel()
            self._waiting = []
        elif not (self.history and self.history.drop_idle_stroke()):
            layer.undo()
        self._follow_undo()

    def _on_edit(self) -> None:
        self._soon.start()

    def _follow_undo(self) -> None:
        if self.history and self._layer is not None and self.history.labels is not self._layer.data:
            self.history = None
        if self.history and self._layer is not None:
            self.history.follow_undo(tracker_of(self._layer).is_undone)
        self._draw()

    def _strokes(self) -> tuple[Stroke, ...]:
        return (*self.history.strokes, *self._waiting) if self.history else ()

    def _draw(self, *further: Stroke) -> None:
        if (layer := self._layer) is None:
            return
        strokes = (*self._strokes(), *further)
        legs = [np.stack([each.path[:-1], np.diff(each.path, axis=0)], axis=1) for each in strokes]
        data = np.concatenate([np.empty((0, 2, layer.ndim)), *legs])
        shown = self._lines.layer
        if shown is None or not np.array_equal(shown.data, data):
            shown = self._lines.show(
                Vectors, data, layer, "strokes", vector_style="line", opacity=1
            )
            colours = [_OUTSIDE if each.is_outside else _INSIDE for each in strokes]
            if len(data):
                shown.edge_color = np.repeat(colours, list(map(len, legs))).tolist()

    def _drag(self, layer: Labels, event: Any) -> Iterator[None]:
        points, is_outside = [], "Shift" in event.modifiers
        for point in positions(layer, event):
            points.append(np.rint(point))
            self._draw(Stroke(np.array(points), is_outside))
            yield
        with reporting(self.workspace.note):
            self._take(layer, np.array(points), is_outside)
        self._draw()

    def _take(self, layer: Labels, path: Any, is_outside: bool) -> None:
        history = self.history
        if history and layer.selected_label in (0, self.session.background):
            is_outside = True
        elif history is None or history.label != layer.selected_label:
            label = label_for_a_structure(self.workspace, layer)
            history, self._waiting = OutlineHistory(layer.data, label), []
            self.history = history
        if _is_loop(path) and (is_outside or not any(e.is_outside for e in self._strokes())):
            path, is_outside = np.vstack([path, path[:1]]), True
        if not len(trace(path, layer.data.shape)[0]):
            raise SegscopeError("That stroke is outside the image.")
        self._waiting.append(Stroke(path, is_outside))
        strokes, outliner = self._strokes(), self._outliner
        self._task.start(
            lambda: outliner.structure_of(strokes),
            lambda pixels: self._write(layer, history, strokes, pixels),
        )

    def _write(
        self, layer: Labels, history: OutlineHistory, strokes: tuple[Stroke, ...], pixels: Indices
    ) -> None:
        self._waiting, note = [], self.workspace.note
        if layer not in self.workspace.viewer.layers or layer.data is not history.labels:
            return
        write_into(layer, *history.update(strokes, pixels))
        history.note_step(tracker_of(layer).last_step)
        if all(each.is_outside for each in strokes):
            note.say("Now draw a stroke inside the structure.")
        elif not any(each.is_outside for each in strokes):
            note.say("Now draw a ring around the structure.")
        else:
            note.say(f"Label {history.label}: {size_text(layer, history.size)} outlined.")


def _is_loop(path: Any) -> bool:
    narrow, wide = np.sort(np.ptp(path, axis=0))[-2:]
    return bool(narrow >= _LEAST_LOOP and np.linalg.norm(path[-1] - path[0]) < _LOOP_GAP * wide)
