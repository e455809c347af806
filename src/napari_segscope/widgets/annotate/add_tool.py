"""The Add tool, which adds the object under a click or inside a drawn loop."""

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
    """A tool that segments the object under a click, or fills a drawn loop."""

    name = "Add"
    key = "A"
    hint = "Click in an object that was missed. Or draw a loop, which replaces what it encloses."

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._queue = ClickQueue(workspace.new_task(self.name))

    def activate(self, layer: Labels, cleanup: ExitStack) -> None:
        """Capture the mouse. Raise an error if the labels do not fit the image."""
        self.workspace.source_of(layer)
        super().activate(layer, cleanup)

    def apply(self, layer: Labels, points: Array) -> None:
        """Add the object under a click, or fill a loop."""
        if not self.is_click(layer, points):
            self._fill_loop(layer, points)
            return
        pixel = trace(points[:1], layer.data.shape)
        if len(pixel[0]):
            self._add_at(layer, tuple(int(each[0]) for each in pixel))

    def _fill_loop(self, layer: Labels, path: Array) -> None:
        plane = shown_axes(self.workspace.viewer, layer)
        inside = pixels_in_loop(path, plane, layer.data.shape)
        label = label_for_a_structure(self.workspace, layer)
        if holds_objects(layer):
            spatial_axes = range(int(layers.is_series(layer)), layer.ndim)
            slice_axes = set(spatial_axes) - set(plane)
            label = continued_label(layer.data, inside, slice_axes) or label
            edit = redraw_object(layer.data, inside, plane, label)
        else:
            edit = inside, label
        self.write(layer, edit, f"Drew {size_text(layer, len(inside[0]))}.")

    def _add_at(self, layer: Labels, pixel: tuple[int, ...]) -> None:
        """Segment the object at a pixel in the background, and write it into unlabelled pixels."""
        plane = shown_axes(self.workspace.viewer, layer)
        source = self.workspace.source_of(layer)

        def add(pixels: Indices) -> None:
            if layer not in self.workspace.viewer.layers or layer.data is not source.labels:
                return
            is_free = layer.data[pixels] == 0
            size = size_text(layer, int(np.count_nonzero(is_free)))
            free = tuple(each[is_free] for each in pixels)
            touched_label = (
                touched_lesion(layer.data, free) if isinstance(source, LesionSource) else 0
            )
            if touched_label:
                self.write(layer, (free, touched_label), f"Added {size} to lesion {touched_label}.")
                return
            label = label_for_a_structure(self.workspace, layer)
            self.write(layer, (free, label), f"Added {size} as label {label}.")

        self._queue.add(lambda: source.object_at(pixel, plane), add)
