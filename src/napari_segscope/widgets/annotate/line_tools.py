"""The Delete, Join and Split tools."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from napari.layers import Labels, Points, Vectors

from napari_segscope.annotation.object_edits import (
    Edit,
    deletion,
    joining,
    split_between_parts,
    splitting,
    touched_pieces,
)
from napari_segscope.annotation.strokes import Indices, trace
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.widgets import key_names
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.edits import write_into
from napari_segscope.widgets.annotate.click_queue import ClickQueue
from napari_segscope.widgets.annotate.pointer import (
    capture_mouse,
    drag_positions,
    shown_axes,
)
from napari_segscope.widgets.annotate.toolbox import Tool
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.overlay_layer import OverlayLayer
from napari_segscope.widgets.model.annotation_session import holds_objects

# These are the image's pixels or the screen's, whichever are larger.
_CLICK_PIXELS = 2
_MARK = {"size": 4, "face_color": "yellow", "border_color": "black"}


class LineTool(Tool):
    """Shows the line while it is drawn, and acts on it when the button is let go."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._line = OverlayLayer(workspace.dock, workspace.session.keeping_selection)

    @abstractmethod
    def take(self, layer: Labels, points: Array) -> None:
        """Do what the (N, axes) positions of the mouse ask for."""

    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Take the mouse."""
        self.draw(layer, [])
        undo.callback(self._line.remove)
        undo.enter_context(capture_mouse(self.workspace.viewer, layer, self._drag))

    def draw(self, layer: Labels, points: Any) -> None:
        """Show a path over the layer."""
        path = np.rint(points).reshape(-1, layer.ndim)
        legs = np.stack([path[:-1], np.diff(path, axis=0)], axis=1)
        style = {"edge_color": "yellow", "vector_style": "line", "opacity": 1}
        self._line.show(Vectors, legs, layer, "line", **style)

    def write(self, layer: Labels, edit: Edit, done: str) -> None:
        """Make an edit as one undo step, and say so."""
        write_into(layer, *edit)
        self.workspace.note.say(f"{done} {key_names.UNDO} undoes it.")

    def is_click(self, layer: Labels, points: Array) -> bool:
        """Whether the mouse moved no more than an unsteady hand makes it."""
        moved = np.ptp(points, axis=0)
        on_screen = np.abs(moved * layer.scale) * self.workspace.viewer.scene.camera.zoom
        return bool(moved.max() <= _CLICK_PIXELS or on_screen.max() <= _CLICK_PIXELS)

    def _drag(self, layer: Labels, event: Any) -> Iterator[None]:
        points = []
        for point in drag_positions(layer, event):
            points.append(point)
            if len(points) > 1 and self._line.layer is not None:
                self.draw(layer, points)
            yield
        if len(points) > 1 and self._line.layer is not None:
            self.draw(layer, [])
        with reporting(self.workspace.note):
            self.take(layer, np.array(points))


def _objects_on(layer: Labels, line: Indices) -> Array:
    """The labels or, where those are classes, only the pieces that a line touches."""
    labels: Array = layer.data
    return labels if holds_objects(layer) else touched_pieces(labels, line)


class DeleteTool(LineTool):
    """Deletes objects."""

    name = "Delete"
    key = "H"
    hint = "Click an object to delete it."

    def take(self, layer: Labels, points: Array) -> None:
        """Clear what the line touches."""
        line = trace(points, layer.data.shape)
        self.write(layer, deletion(_objects_on(layer, line), line), "Deleted.")


class JoinTool(LineTool):
    """Joins objects."""

    name = "Join"
    key = "J"
    hint = "Drag from one object into another to join them."

    def take(self, layer: Labels, points: Array) -> None:
        """Join what the line touches."""
        line = trace(points, layer.data.shape)
        self.write(layer, joining(_objects_on(layer, line), line), "Joined.")


class SplitTool(LineTool):
    """Splits objects, between two clicks or along a line."""

    name = "Split"
    key = "K"
    hint = "Click in the middle of each of two merged objects, or draw a line right across them."

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._queue = ClickQueue(workspace.new_task(self.name))
        self._mark = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._first: tuple[int, ...] | None = None

    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Take the mouse."""
        super().pick_up(layer, undo)
        undo.callback(self._forget_click)

    def take(self, layer: Labels, points: Array) -> None:
        """Split what a line crosses, or note a click."""
        first = self._first
        self._forget_click()
        line = trace(points, layer.data.shape)
        if not self.is_click(layer, points):
            plane = shown_axes(self.workspace.viewer, layer)
            edit = splitting(_objects_on(layer, line), line, plane, _highest(layer))
            self.write(layer, edit, "Split.")
            return
        if not len(line[0]) or not layer.data[line][0]:
            raise SegscopeError("There is no object here; click in one that is really two.")
        pixel = tuple(int(each[0]) for each in line)
        objects = _objects_on(layer, trace([pixel], layer.data.shape))
        if first is None or first == pixel or objects[first] != objects[pixel]:
            self._first = pixel
            self._mark.show(Points, np.array([pixel]), layer, "first click", **_MARK)
            self.workspace.note.say("Now click in the middle of its other part.")
        else:
            self._part(layer, [first, pixel])

    def _part(self, layer: Labels, clicks: list[tuple[int, ...]]) -> None:
        source = self.workspace.source_of(layer)
        label = int(layer.data[clicks[0]])

        def write(parts: list[Indices]) -> None:
            is_same = layer.data is source.labels and all(layer.data[c] == label for c in clicks)
            if is_same and layer in self.workspace.viewer.layers:
                objects = _objects_on(layer, trace(clicks[:1], layer.data.shape))
                steps = layers.spacing(layer) or (1.0,) * layer.ndim
                self.write(
                    layer,
                    split_between_parts(objects, parts, label, _highest(layer), steps),
                    "Split.",
                )

        self._queue.add(lambda: source.parts_at(clicks), write)

    def _forget_click(self) -> None:
        self._first = None
        self._mark.remove()


def _highest(layer: Labels) -> int:
    """The selected label counts too, since it may be meant for an object that is to come."""
    return max(int(layer.data.max()), int(layer.selected_label))
