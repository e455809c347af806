"""Draws slices with Qt, in the colours that napari gives their layers."""

from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image, Labels
from qtpy.QtCore import QLineF, QPointF, QRect, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPen

from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters.scan_layers import AXIS_LABELS
from napari_segscope.widgets.viewing.planes import Plane
from napari_segscope.widgets.viewing.viewport import Viewport

AMBER = "#e0a22b"
# The crosshair leaves a gap of this many screen pixels, so that it does not hide its target.
_CROSSHAIR_GAP = 7
# An image is converted to one byte per pixel. This value stands for NaN, and the values below it
# are the shades.
_NAN_CODE = 255
_Align = Qt.AlignmentFlag


def plane_to_qimage(layer: Image | Labels, values: Array) -> QImage:
    """Return the values of a slice as a QImage, in the layer's contrast and colours."""
    if isinstance(layer, Labels):
        if layer.contour:
            values = outlines(values, layer.contour)
        return labels_to_qimage(layer, values)
    low, high = layer.contrast_limits
    shades = np.subtract(values, low, dtype=np.float32)
    shades *= (_NAN_CODE - 1) / (high - low)
    shades += 0.5
    np.clip(shades, 0, _NAN_CODE - 1, out=shades)
    if values.dtype.kind == "f":
        shades[np.isnan(shades)] = _NAN_CODE
    codes = shades.astype(np.uint8)
    ramp = np.linspace(0, 1, _NAN_CODE) ** layer.gamma
    if layer.rgb:
        byte_of_code = np.append(_as_bytes(ramp), np.uint8(0))
        colours = byte_of_code[codes[..., :3]]
        return _as_qimage(colours, QImage.Format.Format_RGB888)
    table = np.vstack([layer.colormap.map(ramp), np.zeros(4)])
    return _apply_colour_table(table, codes)


def labels_to_qimage(layer: Labels, values: Array) -> QImage:
    """Return labels as a QImage in the layer's colours, transparent where they are 0."""
    codes, labels = pd.factorize(values.ravel())
    return _apply_colour_table(layer.colormap.map(labels), codes.reshape(values.shape))


def outlines(labels: Array, width: int) -> Array:
    """Return the labels with 0 wherever they are more than `width` pixels from their edge."""
    padded = np.pad(labels, width)
    rows, columns = labels.shape
    is_edge = np.zeros(labels.shape, bool)
    for start in range(2 * width + 1):
        is_edge |= padded[start : start + rows, width:-width] != labels
        is_edge |= padded[width:-width, start : start + columns] != labels
    return np.where(is_edge, labels, 0)


def _apply_colour_table(table: Array, codes: Array) -> QImage:
    """Return a QImage whose pixels are looked up in a table of RGBA colours from 0 to 1."""
    premultiplied = np.array(table, float)
    premultiplied[:, :3] *= premultiplied[:, 3:]
    red, green, blue, alpha = _as_bytes(premultiplied).astype(np.uint32).T
    # Qt scales and blends this format without converting it first.
    packed = alpha << 24 | red << 16 | green << 8 | blue
    return _as_qimage(packed.take(codes), QImage.Format.Format_ARGB32_Premultiplied)


def _as_bytes(fractions: Array) -> Array:
    return np.round(255 * fractions).astype(np.uint8)


def _as_qimage(pixels: Array, kind: QImage.Format) -> QImage:
    pixels = np.ascontiguousarray(pixels)
    height, width = pixels.shape[:2]
    buffer: Any = pixels.data
    return QImage(buffer, width, height, pixels.strides[0], kind).copy()


def draw_layer(
    painter: QPainter, viewport: Viewport, layer: Image | Labels, plane: Plane, qimage: QImage
) -> None:
    """Draw one layer's slice over the layers below. Thick slices are interpolated."""
    is_smooth = isinstance(layer, Image) and (
        plane.cuts_thick_slices or layer.interpolation2d != "nearest"
    )
    down, across = plane.steps * viewport.zoom * viewport.directions
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, is_smooth)
    painter.setOpacity(layer.opacity)
    if layer.blending == "additive":
        painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_Plus)
    painter.translate(viewport.to_screen(plane.corner))
    painter.scale(across, down)
    painter.drawImage(QRectF(qimage.rect()), qimage)
    painter.restore()


def draw_crosshair(painter: QPainter, position: QPointF, width: int, height: int) -> None:
    """Draw four lines that point at a position on a widget."""
    x = position.x()
    y = position.y()
    painter.setPen(QPen(QColor(AMBER), 1))
    for start, end in ((0, x - _CROSSHAIR_GAP), (width, x + _CROSSHAIR_GAP)):
        painter.drawLine(QLineF(start, y, end, y))
    for start, end in ((0, y - _CROSSHAIR_GAP), (height, y + _CROSSHAIR_GAP)):
        painter.drawLine(QLineF(x, start, x, end))


def side_letters(axes: tuple[int, ...], directions: tuple[int, ...]) -> list[str]:
    """Return the letters of the patient's sides above, below, left and right of a view."""
    letters = []
    for axis, direction in zip(axes, directions, strict=True):
        sides = AXIS_LABELS[axis].split("-")
        letters += sides if direction == 1 else sides[::-1]
    return letters


def draw_sides(painter: QPainter, area: QRect, letters: list[str]) -> None:
    """Write `side_letters` at the edges of an area."""
    alignments = (
        _Align.AlignTop | _Align.AlignHCenter,
        _Align.AlignBottom | _Align.AlignHCenter,
        _Align.AlignLeft | _Align.AlignVCenter,
        _Align.AlignRight | _Align.AlignVCenter,
    )
    for letter, alignment in zip(letters, alignments, strict=True):
        draw_text(painter, area, letter, alignment)


def draw_text(
    painter: QPainter,
    area: QRect,
    text: str,
    alignment: Any = _Align.AlignTop | _Align.AlignLeft,
    colour: str = AMBER,
) -> None:
    """Draw text near an edge of an area, with a shadow that keeps it readable on white."""
    inner = area.adjusted(4, 2, -4, -2)
    painter.setPen(QColor("black"))
    painter.drawText(inner.translated(1, 1), alignment, text)
    painter.setPen(QColor(colour))
    painter.drawText(inner, alignment, text)


def draw_caption(painter: QPainter, area: QRect, name: str) -> None:
    """Draw an image's name in the top left corner, shortened to leave room for the top letter."""
    max_width = area.width() // 2 - 16
    shortened = painter.fontMetrics().elidedText(name, Qt.TextElideMode.ElideLeft, max_width)
    draw_text(painter, area, shortened)
