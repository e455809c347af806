"""The readout of the position and the values under the pointer, in the scan's own units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel

from napari_segscope.geometry.view import ScanView
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scans import view_of
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.parts import allow_shrinking
from napari_segscope.widgets.viewing.state import scan_in_view, state_of

# For each RAS coordinate, these are the patient's sides at negative and at positive values.
_SIDES = ("L", "R"), ("P", "A"), ("I", "S")
_MOUSE_HINT = "Wheel: slices. Ctrl+wheel: zoom.\nRight-drag: window and level."


class Readout(QLabel):
    """Two lines of text that follow the pointer. Outside the scan, they explain the mouse."""

    def __init__(self, dock: DockWidget) -> None:
        super().__init__(_MOUSE_HINT)
        self._viewer = dock.viewer
        # The value of this second scan is shown too.
        self.compared: Image | None = None
        self.setTextFormat(Qt.TextFormat.PlainText)
        # A fixed size spares the window a new layout at each move of the pointer.
        allow_shrinking(self)
        self.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 4)
        dock.listen(dock.viewer.cursor.events.position, self._on_cursor)
        # Without these, the values of a scan that has gone would stay until the pointer moves.
        dock.listen(dock.viewer.dims.events.ndisplay, self._show_hint)
        dock.listen(dock.viewer.layers.events.removed, self._show_hint)
        pointed = state_of(dock.viewer).pointed
        pointed.connect(self.show_place)
        dock.on_close(lambda: pointed.disconnect(self.show_place))

    def show_place(self, world_position: Sequence[float]) -> None:
        """Show the values and the coordinates at a world position."""
        layer_list = self._viewer.layers
        image = scan_in_view(layer_list)
        index = None if image is None else index_at(image, world_position)
        if image is None or index is None:
            self.setText(_MOUSE_HINT)
            return
        values = [_value_text(image, world_position)]
        if self.compared is not None:
            values[0] += f" | {_value_text(self.compared, world_position)}"
        shown = (each for each in reversed(layer_list) if isinstance(each, Labels) and each.visible)
        names = filter(None, (_label_text(each, world_position) for each in shown))
        values.append(next(names, ""))
        self.setText(f"{'   '.join(values).strip()}\n{_position_text(image, index)}")

    def _show_hint(self) -> None:
        self.setText(_MOUSE_HINT)

    def _on_cursor(self) -> None:
        if self._viewer.dims.ndisplay == 2:
            self.show_place(self._viewer.cursor.position)
        else:
            self.setText(_MOUSE_HINT)


def index_at(layer: Layer, world_position: Sequence[float]) -> tuple[int, ...] | None:
    """Return the index of the layer's pixel at a world position, or None outside the layer."""
    if len(world_position) < layer.ndim:
        return None
    index = np.round(layer.world_to_data(world_position)).astype(int)
    is_inside = (index >= 0).all() and (index < layers.shape_of(layer)).all()
    return tuple(index.tolist()) if is_inside else None


def voxel_at(image: Image, world_position: Sequence[float]) -> tuple[Any, tuple[int, ...]] | None:
    """Return the file's own array and the index of a world position in it, or None outside."""
    index = index_at(image, world_position)
    if index is None:
        return None
    file_pixels = record_of(image).file_pixels
    view = view_of(image)
    if file_pixels is None or not isinstance(view, ScanView):
        return layers.pixels(image), index
    # The layer is resampled for display, so its values may differ from the scanner's.
    in_file = np.round(view.index_in_file(image.world_to_data(world_position)[-3:])).astype(int)
    if (in_file < 0).any() or (in_file >= view.shape).any():
        return None
    return file_pixels, (*index[:-3], *in_file.tolist())


def _value_text(image: Image, world_position: Sequence[float]) -> str:
    voxel = voxel_at(image, world_position)
    if voxel is None:
        return "none"
    array, index = voxel
    numbers = ", ".join(map(_number_text, np.atleast_1d(array[index]).tolist()))
    return f"{numbers} {record_of(image).value_unit}".strip()


def _number_text(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _label_text(layer: Labels, world_position: Sequence[float]) -> str:
    index = index_at(layer, world_position)
    if index is None or record_of(layer).is_overlay or not isinstance(layer.data, np.ndarray):
        return ""
    label = int(layer.data[index])
    return str(class_names(layer).get(label) or f"label {label}") if label else ""


def _position_text(image: Image, index: tuple[int, ...]) -> str:
    view = view_of(image)
    assert isinstance(view, ScanView)
    ras = (view.shown_affine @ [*index[-3:], 1])[:3]
    coordinates = []
    for (negative_side, positive_side), value in zip(_SIDES, ras.tolist(), strict=True):
        side = positive_side if value >= 0 else negative_side
        coordinates.append(f"{side} {abs(value):.1f}")
    position = "  ".join(coordinates)
    return f"{position} {view.unit or ''}".strip()
