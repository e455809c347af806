"""The Range tool, a brush that paints only the pixels within a range of intensity."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import Qt

from napari_segscope.annotation.strokes import Indices, swept
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import brightness
from napari_segscope.widgets import key_names
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate.fill_tool import paint
from napari_segscope.widgets.annotate.pointer import (
    capture_mouse,
    drag_positions,
    line_through,
    shown_axes,
)
from napari_segscope.widgets.annotate.toolbox import Tool
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.fields import LiteralEdit
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.model.object_source import image_on

# When the user samples a structure, the range is set to these percentiles of its intensities.
_SAMPLE_PERCENTILES = (1, 99)


class RangeTool(Tool):
    """A threshold brush that uses the size, label and settings of napari's own brush."""

    name = "Range"
    key = "I"
    hint = (
        f"Paint only pixels within the range; Shift erases. Drag with {key_names.COMMAND} over the "
        "structure to take the range from it. [ and ] size the brush."
    )

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.lowest = LiteralEdit()
        self.highest = LiteralEdit()
        for each in (self.lowest, self.highest):
            each.native.setPlaceholderText("no limit")
            each.native.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.options = Fields(lowest=self.lowest, highest=self.highest)
        self._pixels: Any = None
        # This is the `id` of the image for which the range was set.
        self._range_image_id: int | None = None

    def activate(self, layer: Labels, cleanup: ExitStack) -> None:
        """Capture the mouse. A new image starts with the upper half of its contrast limits."""
        image: Image = self.session.require_image()
        self._pixels = image_on(self.session.require_image(), layer).pixels
        self.session.prepare_to_paint()
        if self._range_image_id != id(image):
            self._range_image_id = id(image)
            self.lowest.value = _rounded(np.mean(image.contrast_limits))
            self.highest.value = None
        cleanup.enter_context(capture_mouse(self.workspace.viewer, layer, self._drag))
        layer.cursor = "circle"
        cleanup.callback(self._deactivate, layer)

    def _deactivate(self, layer: Labels) -> None:
        self._pixels = None
        if layer.mode == "pan_zoom":
            layer.cursor = "standard"

    def _drag(self, layer: Labels, event: Any) -> Iterator[None]:
        with reporting(self.workspace.note):
            is_sampling = "Control" in event.modifiers or "Meta" in event.modifiers
            if is_sampling:
                yield from self._sample(layer, event)
            else:
                yield from self._paint(layer, event)

    def _brush_footprints(self, layer: Labels, event: Any) -> Iterator[tuple[Indices, Array]]:
        """Yield the pixels that the brush covers at each mouse move, with their intensities."""
        axes = list(shown_axes(self.workspace.viewer, layer, layer.n_edit_dimensions))
        spacing = np.array(layers.spacing(layer) or (1,) * layer.ndim)[axes]
        radii = np.zeros(layer.ndim)
        path = list[Any]()
        # The brush is round in world units, so it spans fewer pixels along a coarser axis.
        radii[axes] = (layer.brush_size // 2 + 0.5) * spacing.min() / spacing
        for point in drag_positions(layer, event):
            path = [*path[-1:], point]
            pixels = swept(line_through(layer, path), radii, layer.data.shape)
            yield pixels, _brightness_at(self._pixels, pixels)

    def _sample(self, layer: Labels, event: Any) -> Iterator[None]:
        """Set the range from the intensities that a drag passes over."""
        sampled = np.empty(0)
        for _, values in self._brush_footprints(layer, event):
            sampled = np.append(sampled, values[np.isfinite(values)])
            if len(sampled):
                low, high = np.percentile(sampled, _SAMPLE_PERCENTILES)
                self.lowest.value = _rounded(low)
                self.highest.value = _rounded(high)
            yield

    def _paint(self, layer: Labels, event: Any) -> Iterator[None]:
        low, high = self._range()
        is_background = layer.selected_label in (0, self.session.background)
        erasing = "Shift" in event.modifiers or is_background
        stroke = []
        with layer.block_history(), suppress(GeneratorExit):
            for pixels, values in self._brush_footprints(layer, event):
                is_within = (values >= low) & (values <= high)
                pixels_in_range = tuple(each[is_within] for each in pixels)
                stroke.append(paint(layer, pixels_in_range, erasing))
                yield
        corrections = record_of(layer).edits.corrections
        if corrections:
            corrections.hold(stroke, 0 if erasing else layer.selected_label)

    def _range(self) -> tuple[float, float]:
        low = self.lowest.value
        high = self.highest.value
        if not all(isinstance(each, int | float | None) for each in (low, high)):
            raise SegscopeError("Lowest and Highest must be numbers, or empty for no limit.")
        low = -np.inf if low is None else low
        high = np.inf if high is None else high
        if low > high:
            raise SegscopeError("Lowest is above Highest, so nothing can be painted.")
        return low, high


def _brightness_at(image: Any, pixels: Indices) -> Array:
    """Return the intensity at some pixels.

    Only the bounding box of the pixels is read, since the image may be on disk.
    """
    if not len(pixels[0]):
        return np.empty(0)
    box = np.asarray(image[tuple(slice(each.min(), each.max() + 1) for each in pixels)])
    values = box[tuple(each - each.min() for each in pixels)]
    if values.ndim == 1:
        return np.asarray(values)
    rgb = values.T[:3].astype(np.float32)
    return brightness(rgb, True)


def _rounded(value: Any) -> float:
    """Round to seven significant digits, which is about the precision of float32."""
    return float(f"{value:.7g}")
