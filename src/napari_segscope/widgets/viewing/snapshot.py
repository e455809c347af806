"""Saves the three planes as one PNG image, with outlines and a scale bar.

The image contains no layer names, because a name may identify the patient.
"""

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
from napari_segscope.widgets.viewing.planes import PLANES, Plane, cut_plane
from napari_segscope.widgets.viewing.state import (
    Ruler,
    layers_drawn,
    scan_in_view,
    state_of,
    top_image,
)
from napari_segscope.widgets.viewing.viewport import Viewport, centre_for

KEY = "S"
# Each view is this many pixels wide and high. Three fill the width of a page at 300 dpi.
PANE = 700

# These five sizes are in pixels of the saved image.
_OUTLINE_WIDTH = 2
_RULER_WIDTH = 3
_FONT_PIXELS = 24
_MARGIN = 20
_BAR_HEIGHT = 5
# The scale bar is the longest round length within this share of a view's width.
_MAX_BAR_FRACTION = 0.25


def bind_snapshot_key(dock: DockWidget, note: Note) -> None:
    """Let `KEY` save the three views while the dock is open."""
    keys = DockKeys(dock.native, dock.viewer)
    keys.bind(KEY, once_per_press(partial(save_views, dock, note)))
    dock.on_close(keys.unbind)


def save_views(dock: DockWidget, note: Note) -> None:
    """Ask for a file, save `three_views` in it, and say in `note` how that went."""
    with reporting(note):
        path = _ask_and_save(dock, dock.viewer)
        if path:
            note.say(f"Saved {path.name} in {path.parent}.")


def _ask_and_save(parent: Any, viewer: Any) -> Path | None:
    qimage = three_views(viewer)
    # The proposed file name is neutral, because a layer is often named after the patient.
    path = ask_to_save(parent, "Save the three views", "views.png", top_image(viewer.layers))
    if path is None:
        return None
    with atomic_path(path) as draft:
        if not qimage.save(str(draft), "PNG"):
            raise OSError("the picture could not be written")
    return path


def three_views(viewer: Any) -> QImage:
    """Return the three planes through `viewer.dims.point`, drawn at the same scale.

    If two scans are side by side, the second scan gets a second row.
    """
    image = top_image(viewer.layers)
    if image is None and any(isinstance(each, Image) for each in viewer.layers):
        way = "go back to the slices" if viewer.dims.ndisplay == 3 else "show one"
        raise SegscopeError(f"The images are hidden, so there is nothing to save; {way} first.")
    if image is None or viewer.dims.ndim < 3:
        raise SegscopeError("There are no three views to save; open a 3D image first.")
    beside = state_of(viewer).beside
    rows = [None] if beside is None else [None, beside]
    qimage = QImage(len(PLANES) * PANE, len(rows) * PANE, QImage.Format.Format_RGB32)
    qimage.fill(QColor("black"))
    painter = QPainter(qimage)
    font = painter.font()
    font.setPixelSize(_FONT_PIXELS)
    painter.setFont(font)
    try:
        for row, second_scan in enumerate(rows):
            for column, plane in enumerate(PLANES.values()):
                painter.resetTransform()
                painter.translate(column * PANE, row * PANE)
                painter.setClipRect(0, 0, PANE, PANE)
                _draw_view(painter, viewer, image, plane[1:], second_scan)
    finally:
        painter.end()
    return qimage


def _draw_view(
    painter: QPainter,
    viewer: Any,
    image: Image,
    spatial_axes: tuple[int, ...],
    second_scan: Image | None,
) -> None:
    axes = tuple(viewer.dims.ndim - 3 + axis for axis in spatial_axes)
    zoom = PANE / _field_of_view(viewer, image)
    centre = centre_for(viewer, axes, np.full(2, PANE / zoom))
    viewport = Viewport(tuple(centre), zoom, (PANE, PANE))
    for layer in layers_drawn(viewer.layers, second_scan):
        plane = cut_plane(layer, viewer.dims, axes)
        if plane is None or record_of(layer).edits.is_scribbles:
            continue
        if isinstance(layer, Labels):
            edges = drawing.outlines(_labels_on_screen(plane, viewport), _OUTLINE_WIDTH)
            inner = edges[_OUTLINE_WIDTH:-_OUTLINE_WIDTH, _OUTLINE_WIDTH:-_OUTLINE_WIDTH]
            painter.drawImage(0, 0, drawing.labels_to_qimage(layer, inner))
        else:
            qimage = drawing.plane_to_qimage(layer, plane.values)
            drawing.draw_layer(painter, viewport, layer, plane, qimage)
    for ruler in state_of(viewer).rulers:
        if _lies_in_plane(ruler, viewer, axes):
            _draw_ruler(painter, viewport, ruler, [axis - viewer.dims.ndim for axis in axes])
    if scan_in_view(viewer.layers) is not None:
        letters = drawing.side_letters(spatial_axes, viewport.directions)
        drawing.draw_sides(painter, QRect(0, 0, PANE, PANE).adjusted(6, 2, -6, -2), letters)
    _draw_scale_bar(painter, zoom, layers.length_unit(image) or "pixels")


def _field_of_view(viewer: Any, image: Image) -> float:
    """Return the width of a view in world units: as the canvas if zoomed in, or else all."""
    sides = (np.ptp(image.extent.world, axis=0) + image.extent.step)[-3:]
    on_canvas = min(viewer.canvas.size) / viewer.scene.camera.zoom
    in_plane = [axis - viewer.dims.ndim for axis in viewer.dims.displayed]
    is_zoomed = min(in_plane) >= -len(sides) and on_canvas < sides[in_plane].min()
    return float(on_canvas if is_zoomed else sides.max())


def _labels_on_screen(plane: Plane, viewport: Viewport) -> Array:
    """Return the label at each pixel of a view, and of a margin around it.

    The margin keeps the edge of the view from being drawn as an outline.
    """
    pixels = np.arange(-_OUTLINE_WIDTH, PANE + _OUTLINE_WIDTH) + 0.5
    world_positions = viewport.to_world(pixels, pixels)
    padded = np.pad(plane.values, 1)
    indices = []
    for axis, world in enumerate(world_positions):
        index = np.floor((world - plane.corner[axis]) / plane.steps[axis]).astype(int)
        # Everything outside the slice falls on the padding of zeros.
        indices.append(np.clip(index + 1, 0, padded.shape[axis] - 1))
    return np.asarray(padded[np.ix_(*indices)])


def _lies_in_plane(ruler: Ruler, viewer: Any, axes: tuple[int, ...]) -> bool:
    """Return whether a ruler is visible and lies in the slice along these axes."""
    layer = ruler.layer
    first_axis = viewer.dims.ndim - layer.ndim
    if layer not in viewer.layers or not layer.visible or min(axes) < first_axis:
        return False
    # All rulers are checked together. A ruler along a row also lies in a second plane, where it
    # would be drawn without the other diameter.
    ends = np.concatenate([each.ends for each in state_of(viewer).rulers])
    slice_axes = [axis for axis in range(layer.ndim) if axis + first_axis not in axes]
    point = np.round(layer.world_to_data(viewer.dims.point))
    return bool((np.round(ends)[:, slice_axes] == point[slice_axes]).all())


def _draw_ruler(painter: QPainter, viewport: Viewport, ruler: Ruler, axes: list[int]) -> None:
    """Draw a ruler's line, and write its length beyond its second end, inside the view."""
    world_positions = (np.take(ruler.layer.data_to_world(end), axes) for end in ruler.ends)
    line = QLineF(*map(viewport.to_screen, world_positions))
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(QColor(ruler.colour), _RULER_WIDTH))
    painter.drawLine(line)
    painter.restore()
    box = painter.fontMetrics().boundingRect(ruler.text).adjusted(-8, -4, 8, 4)
    direction = line.unitVector()
    box.moveCenter(line.p2().toPoint())
    box.translate(
        round(direction.dx() * box.width() * 0.6), round(direction.dy() * box.height() * 0.6)
    )
    box.moveLeft(min(max(box.left(), 0), PANE - box.width()))
    box.moveTop(min(max(box.top(), 0), PANE - box.height()))
    drawing.draw_text(painter, box, ruler.text, Qt.AlignmentFlag.AlignCenter, ruler.colour)


def _draw_scale_bar(painter: QPainter, zoom: float, unit: str) -> None:
    longest = _MAX_BAR_FRACTION * PANE / zoom
    decade = 10 ** math.floor(math.log10(longest))
    length = max(factor * decade for factor in (1, 2, 5) if factor * decade <= longest)
    bar = QRect(_MARGIN, PANE - _MARGIN, round(length * zoom), _BAR_HEIGHT)
    painter.fillRect(bar.adjusted(-1, -1, 1, 1), QColor("black"))
    painter.fillRect(bar, QColor(drawing.AMBER))
    above = QRect(QPoint(_MARGIN - 4, 0), QPoint(PANE, bar.top()))
    place = Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignLeft
    drawing.draw_text(painter, above, f"{length:g} {unit}", place)
