"""The Add tool: a click finds an object, and a loop draws one."""

from contextlib import ExitStack

import numpy as np
from napari.layers import Labels

from napari_segscope.annotation.lesions import LesionSource, touched_lesion
from napari_segscope.annotation.object_edits import continued_label, pixels_in_loop, redraw_object
from napari_segscope.annotation.strokes import Indices, trace
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.annotate.click_queue import ClickQueue
from napari_segscope.widgets.annotate.line_tools import LineTool
from napari_segscope.widgets.annotate.outline_tool import label_for_a_structure, size_text
from napari_segscope.widgets.annotate.pointer import shown_axes
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.model.annotation_session import holds_objects


class AddTool(LineTool):
    """Adds the object under a click, or within a loop."""

    name = "Add"
    key = "A"
    hint = "Click in an object that was missed. Or draw a loop, which replaces what it encloses."

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._queue = ClickQueue(workspace.new_task(self.name))

    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Take the mouse, if the labels lie on the image."""
        self.workspace.source_of(layer)
        super().pick_up(layer, undo)

    def take(self, layer: Labels, points: Array) -> None:
        """Queue a click, or fill a loop."""
        if not self.is_click(layer, points):
            self._fill(layer, points)
            return
        pixel = trace(points[:1], layer.data.shape)
        if len(pixel[0]):
            self._add_at(layer, tuple(int(each[0]) for each in pixel))

    def _fill(self, layer: Labels, path: Array) -> None:
        plane = shown_axes(self.workspace.viewer, layer)
        inside = pixels_in_loop(path, plane, layer.data.shape)
        label = label_for_a_structure(self.workspace, layer)
        if holds_objects(layer):
            across = set(range(layers.is_series(layer), layer.ndim)) - set(plane)
            label = continued_label(layer.data, inside, across) or label
            edit = redraw_object(layer.data, inside, plane, label)
        else:
            edit = inside, label
        self.write(layer, edit, f"Drew {size_text(layer, len(inside[0]))}.")

    def _add_at(self, layer: Labels, pixel: tuple[int, ...]) -> None:
        plane = shown_axes(self.workspace.viewer, layer)
        source = self.workspace.source_of(layer)

        def add(pixels: Indices) -> None:
            if layer not in self.workspace.viewer.layers or layer.data is not source.labels:
                return
            is_free = layer.data[pixels] == 0
            size = size_text(layer, int(np.count_nonzero(is_free)))
            free = tuple(each[is_free] for each in pixels)
            touched = touched_lesion(layer.data, free) if isinstance(source, LesionSource) else 0
            if touched:
                self.write(layer, (free, touched), f"Added {size} to lesion {touched}.")
                return
            label = label_for_a_structure(self.workspace, layer)
            self.write(layer, (free, label), f"Added {size} as label {label}.")

        self._queue.add(lambda: source.object_at(pixel, plane), add)
