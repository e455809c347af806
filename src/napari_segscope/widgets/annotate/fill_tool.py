"""The Fill tool and "Snap to edges", which both label whole superpixels.

A `Mosaic` holds the finest superpixels of the image. A `Brush`, which is called `patches` here,
holds those superpixels merged to the size that the user chose.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from napari.layers import Labels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSlider

from napari_segscope.annotation import Mosaic
from napari_segscope.annotation.mosaic import DEFAULT_SIZE, N_SIZES
from napari_segscope.annotation.patches import Brush, Part
from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.class_style import classes_of, style_of
from napari_segscope.widgets.adapters.edits import write_into
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord, record_of
from napari_segscope.widgets.annotate.pointer import capture_mouse, drag_positions, line_through
from napari_segscope.widgets.annotate.toolbox import Tool
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.hairlines import Hairlines
from napari_segscope.widgets.base.parts import row


class FillTool(Tool):
    """A brush that fills whole superpixels."""

    name = "Fill"
    key = "W"
    hint = "Click or drag to fill superpixels with the label. Shift erases; M takes a new label."

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.size = QSlider(Qt.Orientation.Horizontal)
        self.size.setRange(0, N_SIZES - 1)
        self.size.setValue(DEFAULT_SIZE)
        self.size.setPageStep(1)
        self.size.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.size.setToolTip(
            "The size of the superpixels, for Fill and for Snap to edges. Coarse ones divide "
            "where you fill them with two labels."
        )
        self.size.valueChanged.connect(workspace.attempt(self._prepare))
        self.options = row(QLabel("Finer"), self.size, QLabel("Coarser"))
        self.patches: Brush | None = None
        self._layer: Labels | None = None
        self.outlines = Hairlines(
            workspace.dock,
            lambda: None if self.patches is None else self._layer,
            lambda _: self.patches and self.patches.labels,
            workspace.session.keeping_selection,
        )
        self._task = workspace.new_task()
        self._snap_task = workspace.new_task("Snap to edges")

    def activate(self, layer: Labels, cleanup: ExitStack) -> None:
        """Capture the mouse and show the superpixels."""
        cleanup.callback(self._deactivate)
        self._layer = layer
        self.session.prepare_to_paint()
        self._prepare()
        cleanup.enter_context(capture_mouse(self.workspace.viewer, layer, self._drag))

    def resize(self, steps: int) -> None:
        """Make the superpixels coarser, or with negative steps finer."""
        self.size.setValue(self.size.value() + steps)

    def snap(self) -> None:
        """Fit the labels to the superpixels, in a new layer."""
        workspace = self.workspace
        painted_layer = self.session.labels
        size = self.size.value()
        if painted_layer is None:
            raise SegscopeError("Choose the painting to snap as Labels first.")
        make_superpixels = self._superpixel_maker(painted_layer)
        painting = np.array(layers.pixels(painted_layer))

        def show(snapped: Any) -> None:
            style = style_of(classes_of(painted_layer)) | {
                "colormap": painted_layer.colormap.model_copy()
            }
            report = {"method": "snap to edges", "parameters": {"size": size}}
            record = LayerRecord(lineage.kind_of(painted_layer), report=report)
            name = f"{painted_layer.name} snapped"
            Output(workspace.viewer).labels(
                snapped, painted_layer, name, record=record, opacity=painted_layer.opacity, **style
            )
            workspace.note.say(
                f"Snapped. The painting is unchanged, hidden in {painted_layer.name!r}."
            )

        workspace.with_mosaic(
            lambda mosaic: self._snap_task.start(
                lambda: make_superpixels(mosaic).snap(painting), show
            )
        )

    def _superpixel_maker(self, layer: Labels) -> Callable[[Mosaic], Brush]:
        """Return a slow function that merges a mosaic into superpixels of the chosen size.

        The superpixels are on the layer's grid. The function may run on any thread.
        """
        image = self.session.require_image()
        size = self.size.value()
        if image.ndim != layer.ndim:
            require_shape("labels", layers.shape_of(layer), layers.shape_of(image))
        reorder = scans.reordering(image, layer)
        return lambda mosaic: mosaic.brush(size).reordered(reorder)

    def _prepare(self) -> None:
        """Compute the superpixels of the chosen size in the background, and then show them."""
        layer = self._layer
        if layer is None:
            return
        make_superpixels = self._superpixel_maker(layer)

        def start(mosaic: Mosaic) -> None:
            if self._layer is layer:
                self._task.start(lambda: make_superpixels(mosaic), self._show)

        self.workspace.with_mosaic(start)

    def _show(self, patches: Brush) -> None:
        self.patches = patches
        self.outlines.outdate()
        self.workspace.note.say(f"{len(patches):,} superpixels.")

    def _deactivate(self) -> None:
        self._layer = None
        self.patches = None
        self._task.worker.cancel()
        self.outlines.outdate()

    def _drag(self, layer: Labels, event: Any) -> Iterator[None]:
        patches = self.patches
        if patches is None:
            self.workspace.note.warn("The superpixels are not ready; wait for their outlines.")
            return
        with reporting(self.workspace.note):
            yield from fill_along(layer, event, patches, self.session.background)


def fill_along(
    layer: Labels, event: Any, patches: Brush, background: int | None = None
) -> Iterator[None]:
    """Fill each superpixel that a drag passes over.

    The whole drag is one undo step, even if it is interrupted.

    The filled pixels count as corrections, so scribbles will not change them.
    """
    erasing = "Shift" in event.modifiers or layer.selected_label in (0, background)
    filled: dict[Part, Indices] = {}
    path: list[Any] = []
    label = 0 if erasing else layer.selected_label
    with layer.block_history(), suppress(GeneratorExit):
        for point in drag_positions(layer, event):
            path = [*path[-1:], point]
            for part, pixels in patches.along(line_through(layer, path), label, layer.data, filled):
                filled[part] = paint(layer, pixels, erasing)
            yield
    corrections = record_of(layer).edits.corrections
    if filled and corrections:
        corrections.hold(list(filled.values()), label)


def paint(layer: Labels, pixels: Indices, erasing: bool) -> Indices:
    """Paint or erase pixels, and return the pixels that "preserve labels" did not protect."""
    if layer.preserve_labels:
        is_paintable = layer.data[pixels] == (layer.selected_label if erasing else 0)
        pixels = tuple(axis[is_paintable] for axis in pixels)
    write_into(layer, pixels, 0 if erasing else layer.selected_label)
    return pixels
