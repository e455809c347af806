"""A light view of one plane through the viewer's point, drawn from its Image and Labels layers."""

from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from qtpy.QtCore import QLineF, QPointF, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPen
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_segscope.core import lazy
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.scan_layers import AXIS_LABELS
from napari_segscope.widgets.adapters.scans import is_scan

AMBER = "#e0a22b"
_GAP = 7
"""In screen pixels, so that the crosshair does not hide what it points at."""
_WHEEL_NOTCH = 120
_Align = Qt.AlignmentFlag


def draw_crosshair(painter: QPainter, x: float, y: float, width: int, height: int) -> None:
    """Four lines that point at a place on a widget."""
    painter.setPen(QPen(QColor(AMBER), 1))
    for ends in ((0, x - _GAP), (width, x + _GAP)):
        painter.drawLine(QLineF(ends[0], y, ends[1], y))
    for ends in ((0, y - _GAP), (height, y + _GAP)):
        painter.drawLine(QLineF(x, ends[0], x, ends[1]))


def centre_for(viewer: Any, axes: tuple[int, ...], field: Array) -> Array:
    """Where to centre a view of that size: on the point, or on the data if all of it fits."""
    low, high = np.array([viewer.dims.range[axis][:2] for axis in axes]).T
    return np.where(high - low <= field, (low + high) / 2, np.take(viewer.dims.point, axes))


class SideView(QWidget):
    """A click or a drag moves the viewer's point, and the wheel goes through the slices."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self.axes: tuple[int, ...] = ()
        """The world axes across the plane, down its rows and along its columns; none in 2D."""
        self.picture = QImage()
        self._centre, self._zoom, self._wheel = np.zeros(2), 0.0, 0
        self._is_stale = True
        self.setMinimumSize(120, 120)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setCursor(Qt.CursorShape.CrossCursor)

    def show_plane(self, axes: tuple[int, ...]) -> None:
        """Draw this plane anew, once the events at hand are over."""
        if axes != self.axes:
            self.axes, self._zoom = axes, 0.0
        self._is_stale = True
        self.update()

    def resizeEvent(self, event: Any) -> None:
        """Draw anew at the new size."""
        self._is_stale = True

    def spot(self) -> QPointF:
        """Where on the widget the viewer's point is."""
        place = np.take(self._viewer.dims.point, self.axes[1:])
        y, x = (place - self._centre) * self._zoom + self._size / 2
        return QPointF(x, y)

    def paintEvent(self, event: Any) -> None:
        """Draw the layers, the crosshair and, for a scan, the patient's sides."""
        painter = QPainter(self)
        painter.fillRect(self.rect(), QColor("black"))
        if self.axes and max(self.axes) < self._viewer.dims.ndim:
            if self._is_stale:
                self._frame()
                self.picture, self._is_stale = self._rendered(), False
            painter.drawImage(0, 0, self.picture)
            spot = self.spot()
            draw_crosshair(painter, spot.x(), spot.y(), self.width(), self.height())
            if any(map(is_scan, self._viewer.layers)):
                self._write_sides(painter)
        painter.end()

    def mousePressEvent(self, event: Any) -> None:
        """Move the point there."""
        if self.axes and self._zoom:
            spot = np.clip((event.pos().y(), event.pos().x()), 0, self._size - 1)
            place = self._centre + (spot - self._size / 2) / self._zoom
            self._viewer.dims.set_point(self.axes[1:], place.tolist())

    def mouseMoveEvent(self, event: Any) -> None:
        """Follow a drag."""
        self.mousePressEvent(event)

    def wheelEvent(self, event: Any) -> None:
        """Go through the slices."""
        self._wheel += event.angleDelta().y()
        notches = int(self._wheel / _WHEEL_NOTCH)
        self._wheel -= notches * _WHEEL_NOTCH
        if self.axes and notches:
            dims, axis = self._viewer.dims, self.axes[0]
            dims.set_current_step(axis, dims.current_step[axis] - notches)

    @property
    def _size(self) -> Array:
        return np.array([self.height(), self.width()])

    def _frame(self) -> None:
        """Show as much as the canvas does, and move only when the point would leave the view."""
        viewer = self._viewer
        zoom = viewer.scene.camera.zoom * self._size.min() / max(min(viewer.canvas.size), 1)
        away = np.abs(np.take(viewer.dims.point, self.axes[1:]) - self._centre) * zoom
        if zoom != self._zoom or (away > self._size / 2 + 1).any():
            self._zoom, self._centre = zoom, centre_for(viewer, self.axes[1:], self._size / zoom)

    def _rendered(self) -> QImage:
        world: list[Any] = list(self._viewer.dims.point)
        offsets = np.ogrid[: self.height(), : self.width()]
        for axis, offset, length, centre in zip(
            self.axes[1:], offsets, self._size, self._centre, strict=True
        ):
            world[axis] = centre + (offset + 0.5 - length / 2) / self._zoom
        mixed = np.zeros((*self._size, 3), np.float32)
        for layer in self._viewer.layers:
            if isinstance(layer, Image | Labels) and layer.visible:
                _blend(mixed, layer, world)
        pixels = (255 * np.clip(mixed, 0, 1)).astype(np.uint8)
        size = self.width(), self.height(), 3 * self.width()
        return QImage(pixels.tobytes(), *size, QImage.Format.Format_RGB888).copy()

    def _write_sides(self, painter: QPainter) -> None:
        first = self._viewer.dims.ndim - 3
        letters = [each for axis in self.axes[1:] for each in AXIS_LABELS[axis - first].split("-")]
        sides = _Align.AlignTop, _Align.AlignBottom, _Align.AlignLeft, _Align.AlignRight
        middles = (_Align.AlignHCenter,) * 2 + (_Align.AlignVCenter,) * 2
        for letter, side, middle in zip(letters, sides, middles, strict=True):
            painter.drawText(self.rect().adjusted(4, 2, -4, -2), side | middle, letter)


def level_to_draw(layer: Layer) -> Any:
    """The finest of a layer's arrays that can be cut across quickly, if it has one."""
    levels = layer.data if layer.multiscale else [layer.data]
    return next((e for e in levels if isinstance(e, np.ndarray) or not lazy.is_large(e)), None)


def _blend(mixed: Array, layer: Layer, world: list[Any]) -> None:
    """Lay a layer over (rows, columns, 3) colours, which lie at these coordinates."""
    if (data := level_to_draw(layer)) is None:
        return
    to_index = np.linalg.inv(layers.index_to_world(layer))[:-1]
    inside, indices = np.ones(mixed.shape[:2], bool), []
    for line, full, length in zip(to_index, layers.shape_of(layer), data.shape, strict=False):
        terms = zip(line, [*world[-layer.ndim :], 1], strict=True)
        index = np.floor((sum(a * b for a, b in terms if a) + 0.5) * length / full).astype(int)
        inside &= (index >= 0) & (index < length)
        indices.append(np.clip(index, 0, length - 1))
    box = np.asarray(data[tuple(slice(each.min(), each.max() + 1) for each in indices)])
    colours = _colours(layer, box[tuple(np.atleast_2d(each - each.min()) for each in indices)])
    cover = (colours[..., 3] * inside * layer.opacity)[..., None]
    mixed += cover * (colours[..., :3] - mixed * (layer.blending != "additive"))


def _colours(layer: Layer, values: Array) -> Array:
    """RGBA from 0 to 1, as the layer shows these values."""
    if isinstance(layer, Labels):
        ids, places = np.unique(values, return_inverse=True)
        return np.asarray(layer.colormap.map(ids)[places.reshape(values.shape)])
    low, high = layer.contrast_limits
    shades = (
        np.clip(np.nan_to_num((values.astype(float) - low) / (high - low)), 0, 1) ** layer.gamma
    )
    if layer.rgb:
        return np.dstack([shades[..., :3], np.ones(shades.shape[:2])])
    return np.asarray(layer.colormap.map(np.linspace(0, 1, 256))[(255 * shades).astype(int)])
