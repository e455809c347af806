"""The three planes as one picture, with outlines and a scale bar, and with no name in it."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import QLineF, QPoint, QRect, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPen

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.io.atomic import atomic_path
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.keys import DockKeys, once_per_press
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.paths import ask_to_save
from napari_segscope.widgets.viewing import drawing
from napari_segscope.widgets.viewing.drawing import Viewport
from napari_segscope.widgets.viewing.planes import PLANES, Plane, cut_plane
from napari_segscope.widgets.viewing.state import (
    Ruler,
    layers_drawn,
    scan_in_view,
    state_of,
    top_image,
)
from napari_segscope.widgets.viewing.viewport import centre_for

KEY = "S"
PANE = 700
"""The side of each view in pixels. Three fill a page's width at 300 pixels an inch."""

_OUTLINE_WIDTH = 2
_RULER_WIDTH = 3
_FONT_PIXELS = 24
_MARGIN = 20
_BAR_HEIGHT = 5
# The scale bar is the longest round length within this share of a view's width.
_LONGEST_BAR = 0.25


def bind_snapshot_key(dock: DockWidget, note: Note) -> None:
    """Let `KEY` save the three views while the dock is open."""
    keys = DockKeys(dock.native, dock.viewer)
    keys.bind(KEY, once_per_press(partial(save_views, dock, note)))
    dock.on_close(keys.unbind)


def save_views(dock: DockWidget, note: Note) -> None:
    """Ask for a file, save `three_views` in it, and say in `note` how that went."""
    with reporting(note):
        if path := _ask_and_save(dock, dock.viewer):
            note.say(f"Saved {path.name} in {path.parent}.")


def _ask_and_save(parent: Any, viewer: Any) -> Path | None:
    picture = three_views(viewer)
    # A layer is named after its file, and that often after the patient.
    path = ask_to_save(parent, "Save the three views", "views.png", top_image(viewer.layers))
    if path is None:
        return None
    if path.suffix.lower() != ".png":
        raise SegscopeError(f"The views are saved as PNG; give {path.name} the ending .png.")
    with atomic_path(path) as draft:
        if not picture.save(str(draft), "PNG"):
            raise OSError("the picture could not be written")
    return path


def three_views(viewer: Any) -> QImage:
    """The planes through the viewer's point at one scale, in a row for each scan side by side."""
    image = top_image(viewer.layers)
    if image is None and any(isinstance(each, Image) for each in viewer.layers):
        way = "go back to the slices" if viewer.dims.ndisplay == 3 else "show one"
        raise SegscopeError(f"The images are hidden, so there is nothing to save; {way} first.")
    if image is None or viewer.dims.ndim < 3:
        raise SegscopeError("There are no three views to save; open a 3D image first.")
    beside = state_of(viewer).beside
    rows = [None] if beside is None else [None, beside]
    picture = QImage(len(PLANES) * PANE, len(rows) * PANE, QImage.Format.Format_RGB32)
    picture.fill(QColor("black"))
    painter = QPainter(picture)
    font = painter.font()
    font.setPixelSize(_FONT_PIXELS)
    painter.setFont(font)
    try:
        for row, twin in enumerate(rows):
            for column, plane in enumerate(PLANES.values()):
                painter.resetTransform()
                painter.translate(column * PANE, row * PANE)
                painter.setClipRect(0, 0, PANE, PANE)
                _draw_view(painter, viewer, image, plane[1:], twin)
    finally:
        painter.end()
    return picture


def _draw_view(
    painter: QPainter, viewer: Any, image: Image, in_space: tuple[int, ...], twin: Image | None
) -> None:
    axes = tuple(viewer.dims.ndim - 3 + axis for axis in in_space)
    zoom = PANE / _field_of_view(viewer, image)
    centre = centre_for(viewer, axes, np.full(2, PANE / zoom))
    frame = Viewport(tuple(centre), zoom, (PANE, PANE))
    for layer in layers_drawn(viewer.layers, twin):
        plane = cut_plane(layer, viewer.dims, axes)
        if plane is None or record_of(layer).edits.is_scribbles:
            continue
        if isinstance(layer, Labels):
            edges = drawing.outlines(_on_screen(plane, frame), _OUTLINE_WIDTH)
            inner = edges[_OUTLINE_WIDTH:-_OUTLINE_WIDTH, _OUTLINE_WIDTH:-_OUTLINE_WIDTH]
            painter.drawImage(0, 0, drawing.labels_to_qimage(layer, inner))
        else:
            picture = drawing.plane_to_qimage(layer, plane.values)
            drawing.draw_layer(painter, frame, layer, plane, picture)
    for ruler in state_of(viewer).rulers:
        if _lies_in_plane(ruler, viewer, axes):
            _draw_ruler(painter, frame, ruler, [axis - viewer.dims.ndim for axis in axes])
    if scan_in_view(viewer.layers) is not None:
        letters = drawing.side_letters(in_space, frame.directions)
        drawing.draw_sides(painter, QRect(0, 0, PANE, PANE).adjusted(6, 2, -6, -2), letters)
    _draw_scale_bar(painter, zoom, layers.length_unit(image) or "pixels")


def _field_of_view(viewer: Any, image: Image) -> float:
    """What the canvas shows if it is zoomed in, and else all of the image."""
    sides = (np.ptp(image.extent.world, axis=0) + image.extent.step)[-3:]
    on_canvas = min(viewer.canvas.size) / viewer.scene.camera.zoom
    in_plane = [axis - viewer.dims.ndim for axis in viewer.dims.displayed]
    is_zoomed = min(in_plane) >= -len(sides) and on_canvas < sides[in_plane].min()
    return float(on_canvas if is_zoomed else sides.max())


def _on_screen(plane: Plane, frame: Viewport) -> Array:
    """The labels at each pixel of a view and of a rim, so that its edge gets no outline."""
    pixels = np.arange(-_OUTLINE_WIDTH, PANE + _OUTLINE_WIDTH) + 0.5
    places = frame.to_world(pixels, pixels)
    padded = np.pad(plane.values, 1)
    rows, columns = (
        np.clip(np.floor((place - corner) / step).astype(int) + 1, 0, length - 1)
        for place, corner, step, length in zip(
            places, plane.corner, plane.steps, padded.shape, strict=True
        )
    )
    return np.asarray(padded[np.ix_(rows, columns)])


def _lies_in_plane(ruler: Ruler, viewer: Any, axes: tuple[int, ...]) -> bool:
    """Whether it is shown, and wholly in the slice through the viewer's point along these axes."""
    layer = ruler.layer
    first = viewer.dims.ndim - layer.ndim
    if layer not in viewer.layers or not layer.visible or min(axes) < first:
        return False
    # A line along a row also lies in a second plane, where its partner would be missing.
    ends = np.concatenate([each.ends for each in state_of(viewer).rulers])
    across = [axis for axis in range(layer.ndim) if axis + first not in axes]
    point = np.round(layer.world_to_data(viewer.dims.point))
    return bool((np.round(ends)[:, across] == point[across]).all())


def _draw_ruler(painter: QPainter, frame: Viewport, ruler: Ruler, axes: list[int]) -> None:
    """Draw the line, and its length beyond its second end but within the view."""
    places = (np.take(ruler.layer.data_to_world(end), axes) for end in ruler.ends)
    line = QLineF(*map(frame.to_screen, places))
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(QColor(ruler.colour), _RULER_WIDTH))
    painter.drawLine(line)
    painter.restore()
    box = painter.fontMetrics().boundingRect(ruler.text).adjusted(-8, -4, 8, 4)
    way = line.unitVector()
    box.moveCenter(line.p2().toPoint())
    box.translate(round(way.dx() * box.width() * 0.6), round(way.dy() * box.height() * 0.6))
    box.moveLeft(min(max(box.left(), 0), PANE - box.width()))
    box.moveTop(min(max(box.top(), 0), PANE - box.height()))
    drawing.draw_text(painter, box, ruler.text, Qt.AlignmentFlag.AlignCenter, ruler.colour)


def _draw_scale_bar(painter: QPainter, zoom: float, unit: str) -> None:
    longest = _LONGEST_BAR * PANE / zoom
    decade = 10 ** math.floor(math.log10(longest))
    length = max(factor * decade for factor in (1, 2, 5) if factor * decade <= longest)
    bar = QRect(_MARGIN, PANE - _MARGIN, round(length * zoom), _BAR_HEIGHT)
    painter.fillRect(bar.adjusted(-1, -1, 1, 1), QColor("black"))
    painter.fillRect(bar, QColor(drawing.AMBER))
    above = QRect(QPoint(_MARGIN - 4, 0), QPoint(PANE, bar.top()))
    place = Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignLeft
    drawing.draw_text(painter, above, f"{length:g} {unit}", place)
