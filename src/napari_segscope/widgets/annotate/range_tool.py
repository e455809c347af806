"""A brush that paints only within a range of intensity."""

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

_SAMPLED = (1, 99)
"""The percentiles of a sample that become the range."""


class RangeTool(Tool):
    """It has the size, the label and the rules of napari's own brush."""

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
        self._ranged: int | None = None
        """The `id` of the image that the range was made for."""

    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Take the mouse. A new image starts with the brighter half of what it shows."""
        image: Image = self.session.require_image()
        self._pixels = image_on(self.session.require_image(), layer).pixels
        self.session.prepare_to_paint()
        if self._ranged != id(image):
            self._ranged = id(image)
            self.lowest.value = _rounded(np.mean(image.contrast_limits))
            self.highest.value = None
        undo.enter_context(capture_mouse(self.workspace.viewer, layer, self._drag))
        layer.cursor = "circle"
        undo.callback(self._put_down, layer)

    def _put_down(self, layer: Labels) -> None:
        self._pixels = None
        if layer.mode == "pan_zoom":
            layer.cursor = "standard"

    def _drag(self, layer: Labels, event: Any) -> Iterator[None]:
        with reporting(self.workspace.note):
            is_sampling = "Control" in event.modifiers or "Meta" in event.modifiers
            yield from (self._sample if is_sampling else self._paint)(layer, event)

    def _dabs(self, layer: Labels, event: Any) -> Iterator[tuple[Indices, Array]]:
        """The pixels that the brush covers at each move, with their brightness."""
        axes = list(shown_axes(self.workspace.viewer, layer, layer.n_edit_dimensions))
        steps = np.array(layers.spacing(layer) or (1,) * layer.ndim)[axes]
        radii = np.zeros(layer.ndim)
        path = list[Any]()
        radii[axes] = (layer.brush_size // 2 + 0.5) * steps.min() / steps
        for point in drag_positions(layer, event):
            path = [*path[-1:], point]
            pixels = swept(line_through(layer, path), radii, layer.data.shape)
            yield pixels, _brightness_at(self._pixels, pixels)

    def _sample(self, layer: Labels, event: Any) -> Iterator[None]:
        seen = np.empty(0)
        for _, values in self._dabs(layer, event):
            seen = np.append(seen, values[np.isfinite(values)])
            if len(seen):
                self.lowest.value, self.highest.value = map(_rounded, np.percentile(seen, _SAMPLED))
            yield

    def _paint(self, layer: Labels, event: Any) -> Iterator[None]:
        low, high = self._range()
        erasing = "Shift" in event.modifiers or layer.selected_label in (
            0,
            self.session.background,
        )
        stroke = []
        with layer.block_history(), suppress(GeneratorExit):
            for pixels, values in self._dabs(layer, event):
                is_within = (values >= low) & (values <= high)
                stroke.append(paint(layer, tuple(each[is_within] for each in pixels), erasing))
                yield
        if corrections := record_of(layer).edits.corrections:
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
    """Only the box around the pixels is read, since the image may be on disk."""
    if not len(pixels[0]):
        return np.empty(0)
    box = np.asarray(image[tuple(slice(each.min(), each.max() + 1) for each in pixels)])
    values = box[tuple(each - each.min() for each in pixels)]
    return values if values.ndim == 1 else brightness(values.T[:3].astype(np.float32), True)


def _rounded(value: Any) -> float:
    return float(f"{value:.7g}")
