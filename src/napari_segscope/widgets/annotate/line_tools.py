"""The Delete, Join and Split tools, which edit the objects under a click or a drawn line."""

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
from napari_segscope.widgets.adapters.line_colours import line_colour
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

# A drag counts as a click if it moves at most this many image pixels or screen pixels.
_CLICK_PIXELS = 2
_MARK_STYLE = {"size": 4, "face_color": "yellow", "border_color": "black"}


class LineTool(Tool):
    """A tool that shows a line while it is drawn, and edits the labels when the drag ends."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._line = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._colour = line_colour(None)

    @abstractmethod
    def apply(self, layer: Labels, points: Array) -> None:
        """Edit the labels for a drag. `points` holds the mouse positions, with shape (N, ndim)."""

    def activate(self, layer: Labels, cleanup: ExitStack) -> None:
        """Capture the mouse."""
        self._colour = line_colour(self.workspace.session.image)
        self.draw(layer, [])
        cleanup.callback(self._line.remove)
        cleanup.enter_context(capture_mouse(self.workspace.viewer, layer, self._drag))

    def draw(self, layer: Labels, points: Any) -> None:
        """Show a path over the layer."""
        path = np.rint(points).reshape(-1, layer.ndim)
        segments = np.stack([path[:-1], np.diff(path, axis=0)], axis=1)
        style = {"edge_color": self._colour, "vector_style": "line", "opacity": 1}
        self._line.show(Vectors, segments, layer, "line", **style)

    def write(self, layer: Labels, edit: Edit, message: str) -> None:
        """Apply an edit as one undo step, and show `message` in the status line."""
        write_into(layer, *edit)
        self.workspace.note.say(f"{message} {key_names.UNDO} undoes it.")

    def is_click(self, layer: Labels, points: Array) -> bool:
        """Return whether the mouse moved so little that the drag is a click."""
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
            self.apply(layer, np.array(points))


def _objects_on(layer: Labels, line: Indices) -> Array:
    """Return an array of objects for a tool to edit.

    A layer of objects is returned as it is. A layer of classes gives the connected components that
    the line touches.
    """
    labels: Array = layer.data
    return labels if holds_objects(layer) else touched_pieces(labels, line)


class DeleteTool(LineTool):
    """A tool that deletes objects."""

    name = "Delete"
    key = "H"
    hint = "Click an object to delete it."

    def apply(self, layer: Labels, points: Array) -> None:
        """Delete the objects that the line touches."""
        line = trace(points, layer.data.shape)
        self.write(layer, deletion(_objects_on(layer, line), line), "Deleted.")


class JoinTool(LineTool):
    """A tool that merges objects."""

    name = "Join"
    key = "J"
    hint = "Drag from one object into another to join them."

    def apply(self, layer: Labels, points: Array) -> None:
        """Merge the objects that the line touches."""
        line = trace(points, layer.data.shape)
        self.write(layer, joining(_objects_on(layer, line), line), "Joined.")


class SplitTool(LineTool):
    """A tool that splits an object between two clicks, or along a line."""

    name = "Split"
    key = "K"
    hint = "Click in the middle of each of two merged objects, or draw a line right across them."

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._queue = ClickQueue(workspace.new_task(self.name))
        self._mark = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._first_click: tuple[int, ...] | None = None

    def activate(self, layer: Labels, cleanup: ExitStack) -> None:
        """Capture the mouse."""
        super().activate(layer, cleanup)
        cleanup.callback(self._forget_click)

    def apply(self, layer: Labels, points: Array) -> None:
        """Split the objects that a line crosses, or handle the first or the second click."""
        first_click = self._first_click
        self._forget_click()
        line = trace(points, layer.data.shape)
        if not self.is_click(layer, points):
            plane = shown_axes(self.workspace.viewer, layer)
            edit = splitting(_objects_on(layer, line), line, plane, _highest_label(layer))
            self.write(layer, edit, "Split.")
            return
        if not len(line[0]) or not layer.data[line][0]:
            raise SegscopeError("There is no object here; click in one that is really two.")
        pixel = tuple(int(each[0]) for each in line)
        objects = _objects_on(layer, trace([pixel], layer.data.shape))
        if first_click is None or first_click == pixel or objects[first_click] != objects[pixel]:
            self._first_click = pixel
            self._mark.show(Points, np.array([pixel]), layer, "first click", **_MARK_STYLE)
            self.workspace.note.say("Now click in the middle of its other part.")
        else:
            self._split_between(layer, [first_click, pixel])

    def _split_between(self, layer: Labels, clicks: list[tuple[int, ...]]) -> None:
        """Find the part around each click in the background, and then split the object."""
        source = self.workspace.source_of(layer)
        label = int(layer.data[clicks[0]])

        def write(parts: list[Indices]) -> None:
            is_unchanged = layer.data is source.labels and all(
                layer.data[click] == label for click in clicks
            )
            if is_unchanged and layer in self.workspace.viewer.layers:
                objects = _objects_on(layer, trace(clicks[:1], layer.data.shape))
                spacing = layers.spacing(layer) or (1.0,) * layer.ndim
                self.write(
                    layer,
                    split_between_parts(objects, parts, label, _highest_label(layer), spacing),
                    "Split.",
                )

        self._queue.add(lambda: source.parts_at(clicks), write)

    def _forget_click(self) -> None:
        self._first_click = None
        self._mark.remove()


def _highest_label(layer: Labels) -> int:
    """Return the highest label in use.

    The selected label counts as used, since the user may be about to paint an object with it.
    """
    return max(int(layer.data.max()), int(layer.selected_label))
