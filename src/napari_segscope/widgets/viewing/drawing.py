"""Planes as Qt pictures, in the colours that napari gives their layers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image, Labels
from qtpy.QtCore import QLineF, QPointF, QRect, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPen

from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters.scan_layers import AXIS_LABELS
from napari_segscope.widgets.viewing.planes import Plane

AMBER = "#e0a22b"
# In screen pixels. The crosshair leaves this gap, so that it does not hide what it points at.
_GAP = 7
# An image is drawn from one byte a pixel. The last value stands for NaN, and the rest for shades.
_NO_VALUE = 255
_Align = Qt.AlignmentFlag


@dataclass(frozen=True)
class Viewport:
    """The part of a plane that a view shows. Pairs are down, then across."""

    centre: tuple[float, ...]
    zoom: float
    """Pixels for each unit of the world."""
    size: tuple[int, int]
    directions: tuple[int, ...] = (1, 1)
    """-1 where the world's axis runs up or to the left."""

    def to_screen(self, place: Any) -> QPointF:
        """Where a place of the plane is drawn."""
        offset = np.subtract(place, self.centre) * self.zoom * self.directions
        y, x = offset + np.divide(self.size, 2)
        return QPointF(x, y)

    def to_world(self, y: Any, x: Any) -> tuple[Any, Any]:
        """The reverse of `to_screen`."""
        down = (y - self.size[0] / 2) / self.zoom * self.directions[0]
        across = (x - self.size[1] / 2) / self.zoom * self.directions[1]
        return self.centre[0] + down, self.centre[1] + across


def plane_to_qimage(layer: Image | Labels, values: Array) -> QImage:
    """A plane's values in the layer's colours, a pixel for each."""
    if isinstance(layer, Labels):
        return labels_to_qimage(layer, outlines(values, layer.contour) if layer.contour else values)
    low, high = layer.contrast_limits
    shades = np.subtract(values, low, dtype=np.float32)
    shades *= (_NO_VALUE - 1) / (high - low)
    shades += 0.5
    np.clip(shades, 0, _NO_VALUE - 1, out=shades)
    if values.dtype.kind == "f":
        shades[np.isnan(shades)] = _NO_VALUE
    codes = shades.astype(np.uint8)
    ramp = np.linspace(0, 1, _NO_VALUE) ** layer.gamma
    if layer.rgb:
        colours = np.append(_as_bytes(ramp), np.uint8(0))[codes[..., :3]]
        return _as_picture(colours, QImage.Format.Format_RGB888)
    table = np.vstack([layer.colormap.map(ramp), np.zeros(4)])
    return _looked_up(table, codes)


def labels_to_qimage(layer: Labels, values: Array) -> QImage:
    """Labels in their colours, clear where they are 0."""
    codes, labels = pd.factorize(values.ravel())
    return _looked_up(layer.colormap.map(labels), codes.reshape(values.shape))


def outlines(labels: Array, width: int) -> Array:
    """The labels with 0 wherever they are further than `width` pixels from their edge."""
    padded = np.pad(labels, width)
    rows, columns = labels.shape
    is_edge = np.zeros(labels.shape, bool)
    for start in range(2 * width + 1):
        is_edge |= padded[start : start + rows, width:-width] != labels
        is_edge |= padded[width:-width, start : start + columns] != labels
    return np.where(is_edge, labels, 0)


def _looked_up(table: Array, codes: Array) -> QImage:
    """The picture whose pixels are rows of a table of RGBA colours from 0 to 1."""
    premultiplied = np.array(table, float)
    premultiplied[:, :3] *= premultiplied[:, 3:]
    red, green, blue, alpha = _as_bytes(premultiplied).astype(np.uint32).T
    # Qt scales and blends this format without converting it first.
    packed = alpha << 24 | red << 16 | green << 8 | blue
    return _as_picture(packed.take(codes), QImage.Format.Format_ARGB32_Premultiplied)


def _as_bytes(shares: Array) -> Array:
    return np.round(255 * shares).astype(np.uint8)


def _as_picture(pixels: Array, kind: QImage.Format) -> QImage:
    pixels = np.ascontiguousarray(pixels)
    height, width = pixels.shape[:2]
    buffer: Any = pixels.data
    return QImage(buffer, width, height, pixels.strides[0], kind).copy()


def draw_layer(
    painter: QPainter, frame: Viewport, layer: Image | Labels, plane: Plane, picture: QImage
) -> None:
    """Lay a plane's picture over what is drawn. Images are interpolated across thick slices."""
    is_smooth = isinstance(layer, Image) and (
        plane.cuts_thick_slices or layer.interpolation2d != "nearest"
    )
    down, across = plane.steps * frame.zoom * frame.directions
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, is_smooth)
    painter.setOpacity(layer.opacity)
    if layer.blending == "additive":
        painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_Plus)
    painter.translate(frame.to_screen(plane.corner))
    painter.scale(across, down)
    painter.drawImage(QRectF(picture.rect()), picture)
    painter.restore()


def draw_crosshair(painter: QPainter, spot: QPointF, width: int, height: int) -> None:
    """Four lines that point at a place on a widget."""
    x = spot.x()
    y = spot.y()
    painter.setPen(QPen(QColor(AMBER), 1))
    for start, end in ((0, x - _GAP), (width, x + _GAP)):
        painter.drawLine(QLineF(start, y, end, y))
    for start, end in ((0, y - _GAP), (height, y + _GAP)):
        painter.drawLine(QLineF(x, start, x, end))


def side_letters(axes: tuple[int, ...], directions: tuple[int, ...]) -> list[str]:
    """The patient's sides above, below, left and right, for two of the three axes of space."""
    pairs = zip(axes, directions, strict=True)
    return [letter for axis, way in pairs for letter in AXIS_LABELS[axis].split("-")[::way]]


def draw_sides(painter: QPainter, area: QRect, letters: list[str]) -> None:
    """Write `side_letters` at the edges of an area."""
    places = (
        _Align.AlignTop | _Align.AlignHCenter,
        _Align.AlignBottom | _Align.AlignHCenter,
        _Align.AlignLeft | _Align.AlignVCenter,
        _Align.AlignRight | _Align.AlignVCenter,
    )
    for letter, place in zip(letters, places, strict=True):
        draw_text(painter, area, letter, place)


def draw_text(
    painter: QPainter,
    area: QRect,
    text: str,
    place: Any = _Align.AlignTop | _Align.AlignLeft,
    colour: str = AMBER,
) -> None:
    """Write near an edge of an area, with a shadow that keeps it readable on white."""
    inner = area.adjusted(4, 2, -4, -2)
    painter.setPen(QColor("black"))
    painter.drawText(inner.translated(1, 1), place, text)
    painter.setPen(QColor(colour))
    painter.drawText(inner, place, text)


def draw_caption(painter: QPainter, area: QRect, name: str) -> None:
    """Name a view's image in its corner, clear of the letter at the top."""
    room = area.width() // 2 - 16
    draw_text(
        painter, area, painter.fontMetrics().elidedText(name, Qt.TextElideMode.ElideLeft, room)
    )
