"""The Delete, Join and Split tools."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from napari.layers import Labels, Vectors

from napari_segscope.annotation.objects import Edit, deletion, joining, splitting, touched_pieces
from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters.edits import write_into
from napari_segscope.widgets.annotate.pointer import (
    holding_mouse,
    line_through,
    positions,
    shown_axes,
)
from napari_segscope.widgets.annotate.toolbox import Tool
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.aids import Aid
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.model.annotation_session import holds_objects


class _LineTool(Tool):
    """Shows the line while it is drawn, and makes one edit of it when the button is let go."""

    done: str

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._line = Aid(workspace.dock, workspace.session.keeping_selection)

    @abstractmethod
    def edit(self, layer: Labels, objects: Array, line: Indices) -> Edit:
        """What the line asks for."""

    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Take the mouse."""
        self._draw(layer, [])
        undo.callback(self._line.remove)
        undo.enter_context(holding_mouse(self.workspace.viewer, layer, self._drag))

    def _draw(self, layer: Labels, points: list[Any]) -> None:
        path = np.rint(points).reshape(-1, layer.ndim)
        legs = np.stack([path[:-1], np.diff(path, axis=0)], axis=1)
        style = {"edge_color": "yellow", "vector_style": "line", "opacity": 1}
        self._line.show(Vectors, legs, layer, "line", **style)

    def _drag(self, layer: Labels, event: Any) -> Iterator[None]:
        points = []
        for point in positions(layer, event):
            points.append(point)
            if len(points) > 1 and self._line.layer is not None:
                self._draw(layer, points)
            yield
        if self._line.layer is not None:
            self._draw(layer, [])
        with reporting(self.workspace.note):
            line, objects = line_through(layer, points), layer.data
            if not holds_objects(layer):
                objects = touched_pieces(objects, line)
            write_into(layer, *self.edit(layer, objects, line))
            self.workspace.note.say(f"{self.done} Ctrl+Z undoes it.")


class DeleteTool(_LineTool):
    """Deletes objects."""

    name, key, done = "Delete", "H", "Deleted."
    hint = "Click an object to delete it."

    def edit(self, layer: Labels, objects: Array, line: Indices) -> Edit:
        """Clear what the line touches."""
        return deletion(objects, line)


class JoinTool(_LineTool):
    """Joins objects."""

    name, key, done = "Join", "J", "Joined."
    hint = "Drag from one object into another to join them."

    def edit(self, layer: Labels, objects: Array, line: Indices) -> Edit:
        """Join what the line touches."""
        return joining(objects, line)


class SplitTool(_LineTool):
    """Splits objects."""

    name, key, done = "Split", "K", "Split."
    hint = "Draw a line right across an object to split it."

    def edit(self, layer: Labels, objects: Array, line: Indices) -> Edit:
        """Split what the line crosses."""
        plane = shown_axes(self.workspace.viewer, layer)
        promised = layer.selected_label  # perhaps to a new object that is not painted yet
        return splitting(objects, line, plane, max(int(layer.data.max()), promised))
