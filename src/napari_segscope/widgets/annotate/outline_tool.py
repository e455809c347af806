"""The Outline tool, which gives one structure in 2D or 3D."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from app_model.types import KeyCode, KeyMod
from napari.layers import Labels, Vectors
from qtpy.QtCore import Qt

from napari_segscope.annotation.clicking import piece_at
from napari_segscope.annotation.open_ends import deepest_pixel
from napari_segscope.annotation.outline_history import OutlineHistory
from napari_segscope.annotation.outlining import Outliner, Stroke, Structure
from napari_segscope.annotation.strokes import Indices, trace
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.text import number_text
from napari_segscope.measure.columns import SUPERSCRIPTS
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.edits import require_fit, take_new_label, write_into
from napari_segscope.widgets.annotate.open_ends import OpenEndMarks
from napari_segscope.widgets.annotate.pointer import capture_mouse, drag_positions, shown_axes
from napari_segscope.widgets.annotate.toolbox import Tool
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.columns import MIN_MILLILITRES
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.keys import bound_key
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.overlay_layer import OverlayLayer
from napari_segscope.widgets.base.parts import button, row
from napari_segscope.widgets.model.annotation_session import holds_objects
from napari_segscope.widgets.model.connections import connected
from napari_segscope.widgets.model.object_source import image_on

_INSIDE = "lime"
_OUTSIDE = "red"
_LOOP_GAP = 0.4
"""A stroke is a loop if its ends are nearer than this share of its width."""
_LEAST_LOOP = 5
"""In pixels across."""
# The mouse must move further than this many screen pixels to draw. An unsteady click moves less,
# and a click is for the crosshair.
_LEAST_DRAG = 5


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
    unit = layers.length_unit(layer)
    steps = layers.spacing(layer)
    if unit is None or steps is None:
        return f"{count:,} pixels"
    steps = steps[layers.is_series(layer) :][-3:]
    size = count * float(np.prod(steps))
    if unit == "mm" and len(steps) == 3 and millilitres(size) >= MIN_MILLILITRES:
        return f"{number_text(millilitres(size))} mL"
    return f"{number_text(size)} {unit}{SUPERSCRIPTS[len(steps)]}"


class OutlineTool(Tool):
    """The structure follows every stroke. Each is one undo step, which also takes it back."""

    name = "Outline"
    key = "D"
    finds_one_structure = True
    hint = (
        "Draw a stroke in the structure and a ring around it. Then, on any slice, draw over what "
        "is missing, and with Shift over what is too much. A click draws nothing."
    )

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        onward = button("Next structure", self.finish, "Keep this one, and begin anew. (Enter)")
        onward.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.open_ends = OpenEndMarks(workspace)
        self.options = row(self.open_ends.button, onward)
        self.history: OutlineHistory | None = None
        self._layer: Labels | None = None
        self._outliner: Outliner
        self._waiting: list[Stroke] = []
        """Those that the update in hand is for."""
        self._lines, self._task = (
            OverlayLayer(workspace.dock, workspace.session.keeping_selection),
            workspace.new_task(self.name),
        )
        self._soon = single_shot(workspace.status, self._follow_undo)
        workspace.dock.listen(workspace.session.input_changed, self.finish)

    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Take the mouse, and carry on with the strokes so far."""
        self._outliner = image_on(self.session.require_image(), layer).outliner()
        self._layer = layer
        undo.callback(self._put_down)
        undo.enter_context(connected(tracker_of(layer).edited, self._on_edit))
        undo.enter_context(capture_mouse(self.workspace.viewer, layer, self._drag))
        undo.enter_context(bound_key(layer, "Enter", lambda _: self.finish()))
        undo.enter_context(bound_key(layer, KeyMod.CtrlCmd | KeyCode.KeyZ, self._undo))
        self._follow_undo()

    def finish(self) -> None:
        """Leave the structure as it is, and forget its strokes."""
        self.history = None
        self._waiting = []
        self._draw()

    def _put_down(self) -> None:
        self._layer = None
        self._lines.remove()
        self.open_ends.show(None, ())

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
        self.open_ends.show(layer, self.history.open_ends if self.history else ())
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
        points = []
        is_outside = "Shift" in event.modifiers
        pressed_at = np.array(event.pos)
        is_drag = False
        for point in drag_positions(layer, event):
            points.append(np.rint(point))
            is_drag = is_drag or np.abs(event.pos - pressed_at).max() > _LEAST_DRAG
            if is_drag:
                self._draw(Stroke(np.array(points), is_outside))
            yield
        if not is_drag:
            return
        with reporting(self.workspace.note):
            self._take(layer, np.array(points), is_outside)
        self._draw()

    def _take(self, layer: Labels, path: Any, is_outside: bool) -> None:
        history = self.history
        if history and layer.selected_label in (0, self.session.background):
            is_outside = True
        elif history is None or history.label != layer.selected_label:
            label = label_for_a_structure(self.workspace, layer)
            history = OutlineHistory(layer.data, label)
            self._waiting = []
            self.history = history
        if _is_loop(path) and (is_outside or not any(e.is_outside for e in self._strokes())):
            path = np.vstack([path, path[:1]])
            is_outside = True
        if not len(trace(path, layer.data.shape)[0]):
            raise SegscopeError("That stroke is outside the image.")
        self._waiting.append(Stroke(path, is_outside))
        strokes = self._strokes()
        outliner = self._outliner
        self._task.start(
            lambda: outliner.structure_of(strokes),
            lambda found: self._write(layer, history, strokes, found),
        )

    def _write(
        self, layer: Labels, history: OutlineHistory, strokes: tuple[Stroke, ...], found: Structure
    ) -> None:
        self._waiting, note = [], self.workspace.note
        if layer not in self.workspace.viewer.layers or layer.data is not history.labels:
            return
        write_into(layer, *history.update(strokes, found))
        history.note_step(tracker_of(layer).last_step)
        self._draw()
        if all(each.is_outside for each in strokes):
            note.say("Now draw a stroke inside the structure.")
        elif not any(each.is_outside for each in strokes):
            note.say("Now draw a ring around the structure.")
        else:
            outlined = f"Label {history.label}: {size_text(layer, history.size)} outlined."
            note.say(f"{outlined} {self.open_ends.sentence()}".strip())
            is_first = len({each.is_outside for each in strokes[:-1]}) == 1
            if is_first or _is_loop(strokes[-1].path):
                self._point_into(layer, found.pixels, strokes[-1])

    def _point_into(self, layer: Labels, pixels: Indices, stroke: Stroke) -> None:
        """Put the crosshair deep in the structure, so that the side views cut through it.

        The slice stays as it is. Of several pieces on it, that nearest to the stroke is taken.
        """
        viewer = self.workspace.viewer
        plane = list(shown_axes(viewer, layer))
        across = [axis for axis in range(layer.ndim) if axis not in plane]
        points = np.transpose(pixels)
        points = points[(points[:, across] == stroke.path[0, across]).all(axis=1)]
        if not across or not len(points):
            return
        nearest = np.linalg.norm(points - stroke.path.mean(axis=0), axis=1).argmin()
        piece = np.transpose(piece_at(tuple(points[nearest]), points))
        corner = piece.min(axis=0)
        section = np.zeros(np.ptp(piece[:, plane], axis=0) + 1, bool)
        section[*(piece - corner)[:, plane].T] = True
        corner[plane] += deepest_pixel(section)
        world = np.take(layer.data_to_world(corner), plane)
        viewer.dims.set_point(viewer.dims.displayed, world.tolist())


def _is_loop(path: Any) -> bool:
    narrow, wide = np.sort(np.ptp(path, axis=0))[-2:]
    return bool(narrow >= _LEAST_LOOP and np.linalg.norm(path[-1] - path[0]) < _LOOP_GAP * wide)
