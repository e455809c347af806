"""The Outline tool, which segments one structure in 2D or 3D from a few strokes."""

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
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.overlay_layer import OverlayLayer
from napari_segscope.widgets.base.parts import button, row
from napari_segscope.widgets.compat.no_qt import bound_key
from napari_segscope.widgets.model.annotation_session import holds_objects
from napari_segscope.widgets.model.connections import connected
from napari_segscope.widgets.model.object_source import image_on

_INSIDE_COLOUR = "lime"
_OUTSIDE_COLOUR = "red"
# A stroke is a loop if the gap between its ends is less than this fraction of its width.
_MAX_LOOP_GAP = 0.4
# A loop must also be at least this many image pixels across.
_MIN_LOOP_WIDTH = 5
# A drag must move more than this many screen pixels to draw. A smaller move is a click, which only
# moves the crosshair.
_MIN_DRAG = 5


def label_for_a_structure(workspace: Workspace, layer: Labels) -> int:
    """Return the label for a new structure: the selected class, or an unused object label."""
    label = layer.selected_label
    if holds_objects(layer) and (label == 0 or (layer.data == label).any()):
        take_new_label(layer)
    elif label in (0, workspace.session.background):
        raise SegscopeError("The background is selected; select the label to paint with.")
    require_fit(layer, layer.selected_label)
    return int(layer.selected_label)


def size_text(layer: Labels, count: int) -> str:
    """Return the area or volume of `count` pixels of a layer, as text with a unit."""
    unit = layers.length_unit(layer)
    spacing = layers.spacing(layer)
    if unit is None or spacing is None:
        return f"{count:,} pixels"
    if layers.is_series(layer):
        spacing = spacing[1:]
    spacing = spacing[-3:]
    size = count * float(np.prod(spacing))
    if unit == "mm" and len(spacing) == 3 and millilitres(size) >= MIN_MILLILITRES:
        return f"{number_text(millilitres(size))} mL"
    return f"{number_text(size)} {unit}{SUPERSCRIPTS[len(spacing)]}"


class OutlineTool(Tool):
    """A tool that segments the structure again after every stroke.

    Each stroke is one undo step. Undoing it restores the labels and removes the stroke.
    """

    name = "Outline"
    key = "D"
    finds_one_structure = True
    hint = (
        "Draw a stroke in the structure and a ring around it. Then, on any slice, draw over what "
        "is missing, and with Shift over what is too much. A click draws nothing."
    )

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        next_button = button(
            "Next structure", self.finish, "Keep this one, and begin anew. (Enter)"
        )
        next_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.open_ends = OpenEndMarks(workspace)
        self.options = row(self.open_ends.button, next_button)
        # This holds the strokes of the structure that is being outlined, if there is one.
        self.history: OutlineHistory | None = None
        self._layer: Labels | None = None
        self._outliner: Outliner
        # These strokes are drawn, but their segmentation is still running.
        self._pending_strokes: list[Stroke] = []
        self._lines = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._task = workspace.new_task(self.name)
        self._sync_timer = single_shot(workspace.status, self._sync_with_undo)
        workspace.dock.listen(workspace.session.input_changed, self.finish)

    def activate(self, layer: Labels, cleanup: ExitStack) -> None:
        """Capture the mouse, and continue with the strokes drawn so far."""
        self._outliner = image_on(self.session.require_image(), layer).outliner()
        self._layer = layer
        cleanup.callback(self._deactivate)
        cleanup.enter_context(connected(tracker_of(layer).edited, self._on_edit))
        cleanup.enter_context(capture_mouse(self.workspace.viewer, layer, self._drag))
        cleanup.enter_context(bound_key(layer, "Enter", lambda _: self.finish()))
        cleanup.enter_context(bound_key(layer, KeyMod.CtrlCmd | KeyCode.KeyZ, self._undo))
        self._sync_with_undo()

    def finish(self) -> None:
        """Leave the structure as it is, and forget its strokes."""
        self.history = None
        self._pending_strokes = []
        self._draw()

    def _deactivate(self) -> None:
        self._layer = None
        self._lines.remove()
        self.open_ends.show(None, ())

    def _undo(self, layer: Labels) -> None:
        """Undo the last stroke, whether it is still running, changed nothing, or changed labels."""
        if self._pending_strokes:
            self._task.worker.cancel()
            self._pending_strokes = []
        elif not (self.history and self.history.drop_idle_stroke()):
            layer.undo()
        self._sync_with_undo()

    def _on_edit(self) -> None:
        self._sync_timer.start()

    def _sync_with_undo(self) -> None:
        """Bring the strokes into line with the layer's undo history."""
        if self.history and self._layer is not None and self.history.labels is not self._layer.data:
            self.history = None
        if self.history and self._layer is not None:
            self.history.follow_undo(tracker_of(self._layer).is_undone)
        self._draw()

    def _strokes(self) -> tuple[Stroke, ...]:
        return (*self.history.strokes, *self._pending_strokes) if self.history else ()

    def _draw(self, *unfinished: Stroke) -> None:
        """Draw the strokes of the structure, and any strokes that are still being dragged."""
        layer = self._layer
        if layer is None:
            return
        self.open_ends.show(layer, self.history.open_ends if self.history else ())
        strokes = (*self._strokes(), *unfinished)
        segments = [
            np.stack([each.path[:-1], np.diff(each.path, axis=0)], axis=1) for each in strokes
        ]
        data = np.concatenate([np.empty((0, 2, layer.ndim)), *segments])
        shown = self._lines.layer
        if shown is None or not np.array_equal(shown.data, data):
            shown = self._lines.show(
                Vectors, data, layer, "strokes", vector_style="line", opacity=1
            )
            colours = [_OUTSIDE_COLOUR if each.is_outside else _INSIDE_COLOUR for each in strokes]
            if len(data):
                n_segments = [len(each) for each in segments]
                shown.edge_color = np.repeat(colours, n_segments).tolist()

    def _drag(self, layer: Labels, event: Any) -> Iterator[None]:
        points = []
        is_outside = "Shift" in event.modifiers
        pressed_at = np.array(event.pos)
        is_drag = False
        for point in drag_positions(layer, event):
            points.append(np.rint(point))
            is_drag = is_drag or np.abs(event.pos - pressed_at).max() > _MIN_DRAG
            if is_drag:
                self._draw(Stroke(np.array(points), is_outside))
            yield
        if not is_drag:
            return
        with reporting(self.workspace.note):
            self._add_stroke(layer, np.array(points), is_outside)
        self._draw()

    def _add_stroke(self, layer: Labels, path: Any, is_outside: bool) -> None:
        """Add a finished stroke, and segment the structure in the background."""
        history = self.history
        if history and layer.selected_label in (0, self.session.background):
            is_outside = True
        elif history is None or history.label != layer.selected_label:
            label = label_for_a_structure(self.workspace, layer)
            history = OutlineHistory(layer.data, label)
            self._pending_strokes = []
            self.history = history
        # The first loop is the ring around the structure, even if Shift was not held.
        has_outside_stroke = any(stroke.is_outside for stroke in self._strokes())
        if _is_loop(path) and (is_outside or not has_outside_stroke):
            path = np.vstack([path, path[:1]])
            is_outside = True
        if not len(trace(path, layer.data.shape)[0]):
            raise SegscopeError("That stroke is outside the image.")
        self._pending_strokes.append(Stroke(path, is_outside))
        strokes = self._strokes()
        outliner = self._outliner
        self._task.start(
            lambda: outliner.structure_of(strokes),
            lambda structure: self._write(layer, history, strokes, structure),
        )

    def _write(
        self,
        layer: Labels,
        history: OutlineHistory,
        strokes: tuple[Stroke, ...],
        structure: Structure,
    ) -> None:
        """Write the segmented structure into the layer, and tell the user what to draw next."""
        self._pending_strokes = []
        note = self.workspace.note
        if layer not in self.workspace.viewer.layers or layer.data is not history.labels:
            return
        write_into(layer, *history.update(strokes, structure))
        history.note_step(tracker_of(layer).last_step)
        self._draw()
        if all(each.is_outside for each in strokes):
            note.say("Now draw a stroke inside the structure.")
        elif not any(each.is_outside for each in strokes):
            note.say("Now draw a ring around the structure.")
        else:
            outlined = f"Label {history.label}: {size_text(layer, history.size)} outlined."
            note.say(f"{outlined} {self.open_ends.sentence()}".strip())
            # The first outline comes when a stroke of the second kind (inside or outside) is drawn.
            is_first_outline = len({each.is_outside for each in strokes[:-1]}) == 1
            if is_first_outline or _is_loop(strokes[-1].path):
                self._move_crosshair_into(layer, structure.pixels, strokes[-1])

    def _move_crosshair_into(self, layer: Labels, pixels: Indices, stroke: Stroke) -> None:
        """Move the crosshair well inside the structure, so that the side views cut through it.

        The slice in view does not change. If the structure has several pieces on that slice, the
        piece nearest to the stroke is used.
        """
        viewer = self.workspace.viewer
        plane = list(shown_axes(viewer, layer))
        slice_axes = [axis for axis in range(layer.ndim) if axis not in plane]
        points = np.transpose(pixels)
        is_on_slice = (points[:, slice_axes] == stroke.path[0, slice_axes]).all(axis=1)
        points = points[is_on_slice]
        if not slice_axes or not len(points):
            return
        nearest = np.linalg.norm(points - stroke.path.mean(axis=0), axis=1).argmin()
        piece = np.transpose(piece_at(tuple(points[nearest]), points))
        corner = piece.min(axis=0)
        section = np.zeros(np.ptp(piece[:, plane], axis=0) + 1, bool)
        rows, columns = (piece - corner)[:, plane].T
        section[rows, columns] = True
        corner[plane] += deepest_pixel(section)
        world = np.take(layer.data_to_world(corner), plane)
        viewer.dims.set_point(viewer.dims.displayed, world.tolist())


def _is_loop(path: Any) -> bool:
    """Return whether a path is wide enough, and nearly enough closed, to be a loop."""
    narrow, wide = np.sort(np.ptp(path, axis=0))[-2:]
    gap = np.linalg.norm(path[-1] - path[0])
    return bool(narrow >= _MIN_LOOP_WIDTH and gap < _MAX_LOOP_GAP * wide)
