"""The position and the values under the pointer, in the scan's own units."""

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

# The patient's sides towards which each coordinate of RAS falls and rises.
_SIDES = "LR", "PA", "IS"
_OFF_THE_SCAN = "Wheel: slices. Ctrl+wheel: zoom.\nRight-drag: window and level."


class Readout(QLabel):
    """Two lines that follow the pointer in every view. Off the scan, they explain the mouse."""

    def __init__(self, dock: DockWidget) -> None:
        super().__init__(_OFF_THE_SCAN)
        self._viewer = dock.viewer
        self.compared: Image | None = None
        """A second image, whose value is shown too."""
        self.setTextFormat(Qt.TextFormat.PlainText)
        # A fixed size spares the window a new layout at each move of the pointer.
        allow_shrinking(self)
        self.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 4)
        dock.listen(dock.viewer.cursor.events.position, self._on_cursor)
        # The values would otherwise stay until the pointer moves, though their scan has gone.
        dock.listen(dock.viewer.dims.events.ndisplay, self._forget_place)
        dock.listen(dock.viewer.layers.events.removed, self._forget_place)
        pointed = state_of(dock.viewer).pointed
        pointed.connect(self.show_place)
        dock.on_close(lambda: pointed.disconnect(self.show_place))

    def show_place(self, place: Sequence[float]) -> None:
        """Describe a place of the viewer's world."""
        stack = self._viewer.layers
        image = scan_in_view(stack)
        index = None if image is None else index_at(image, place)
        if image is None or index is None:
            self.setText(_OFF_THE_SCAN)
            return
        values = [_value_text(image, place)]
        if self.compared is not None:
            values[0] += f" | {_value_text(self.compared, place)}"
        shown = (each for each in reversed(stack) if isinstance(each, Labels) and each.visible)
        names = filter(None, (_label_text(each, place) for each in shown))
        values.append(next(names, ""))
        self.setText(f"{'   '.join(values).strip()}\n{_position_text(image, index)}")

    def _forget_place(self) -> None:
        self.setText(_OFF_THE_SCAN)

    def _on_cursor(self) -> None:
        if self._viewer.dims.ndisplay == 2:
            self.show_place(self._viewer.cursor.position)
        else:
            self.setText(_OFF_THE_SCAN)


def index_at(layer: Layer, place: Sequence[float]) -> tuple[int, ...] | None:
    """The layer's pixel at a place of the world; None beyond its edge."""
    if len(place) < layer.ndim:
        return None
    index = np.round(layer.world_to_data(place)).astype(int)
    is_inside = (index >= 0).all() and (index < layers.shape_of(layer)).all()
    return tuple(index.tolist()) if is_inside else None


def voxel_at(image: Image, place: Sequence[float]) -> tuple[Any, tuple[int, ...]] | None:
    """The array of the file's own values and the index of a place in it; None beyond its edge."""
    index = index_at(image, place)
    if index is None:
        return None
    original = record_of(image).original
    view = view_of(image)
    if original is None or not isinstance(view, ScanView):
        return layers.pixels(image), index
    # What the layer holds is interpolated, and so may be a value that the scanner never gave.
    in_file = np.round(view.index_in_file(image.world_to_data(place)[-3:])).astype(int)
    if (in_file < 0).any() or (in_file >= view.shape).any():
        return None
    return original, (*index[:-3], *in_file.tolist())


def _value_text(image: Image, place: Sequence[float]) -> str:
    voxel = voxel_at(image, place)
    if voxel is None:
        return "none"
    array, index = voxel
    numbers = ", ".join(map(_number_text, np.atleast_1d(array[index]).tolist()))
    return f"{numbers} {record_of(image).value_unit}".strip()


def _number_text(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _label_text(layer: Labels, place: Sequence[float]) -> str:
    index = index_at(layer, place)
    if index is None or record_of(layer).is_overlay or not isinstance(layer.data, np.ndarray):
        return ""
    label = int(layer.data[index])
    return str(class_names(layer).get(label) or f"label {label}") if label else ""


def _position_text(image: Image, index: tuple[int, ...]) -> str:
    view = view_of(image)
    assert isinstance(view, ScanView)
    ras = (view.shown_affine @ [*index[-3:], 1])[:3]
    pairs = zip(_SIDES, ras.tolist(), strict=True)
    position = "  ".join(f"{sides[value >= 0]} {abs(value):.1f}" for sides, value in pairs)
    return f"{position} {view.unit or ''}".strip()
