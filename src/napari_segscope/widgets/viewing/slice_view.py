"""A lightweight view of one plane through the viewer's point, drawn with Qt.

The viewer's point is `viewer.dims.point`, where the crosshair lies. The "display window" is an
image's contrast limits. In a side-by-side comparison, `state.beside` is the second scan's layer.
"""

from typing import Any

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.viewing import drawing
from napari_segscope.widgets.viewing.mouse import (
    WHEEL_NOTCH,
    WINDOW_BUTTONS,
    SliceWheel,
    WindowDrag,
)
from napari_segscope.widgets.viewing.plane_cache import PlaneCache
from napari_segscope.widgets.viewing.state import layers_drawn, scan_in_view, state_of, top_image
from napari_segscope.widgets.viewing.viewport import Viewport, canvas_viewport, viewport_like_canvas

# One notch of the wheel zooms by this factor, as it does on napari's canvas.
_ZOOM_PER_NOTCH = 1.23


class SliceView(QWidget):
    """A view of one slice of the Image and Labels layers.

    The left button moves the viewer's point, the right or middle button changes the display window,
    and the wheel changes the slice.
    """

    def __init__(self, dock: DockWidget, *, shows_second_scan: bool = False) -> None:
        """With `shows_second_scan`, the view shows the second scan of a side-by-side pair."""
        super().__init__(dock.native)
        self._viewer = dock.viewer
        self._state = state_of(dock.viewer)
        self._shows_second_scan = shows_second_scan
        # These are the world axes of the slices, the rows and the columns. A 2D image has none.
        self.axes: tuple[int, ...] = ()
        # This holds the layers as last drawn, without the crosshair and letters such as L and R.
        self.rendering = QImage()
        self._viewport: Viewport | None = None
        self._is_stale = True
        self._planes = PlaneCache(dock.viewer, self._outdate)
        self._wheel = SliceWheel(dock.viewer)
        self._drag: WindowDrag | None = None
        self.setMinimumSize(100, 100)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.setMouseTracking(True)

        for name in ("inserted", "removed", "reordered"):
            dock.listen(dock.viewer.layers.events[name], self._planes.follow_layers)
        dock.listen(self._state.beside_changed, self._outdate)
        dock.listen(dock.viewer.dims.events.point, self.update)
        dock.listen(dock.viewer.scene.camera.events.zoom, self.update)
        dock.on_close(self._planes.close)
        self._planes.follow_layers()

    def show_plane(self, axes: tuple[int, ...]) -> None:
        """Draw this plane from now on."""
        if axes != self.axes:
            self.axes = axes
            self._viewport = None
        self.update()

    @property
    def image(self) -> Image | None:
        """The topmost image that this view shows."""
        return self._state.beside if self._shows_second_scan else top_image(self._viewer.layers)

    def crosshair_position(self) -> QPointF:
        """Return the position of the viewer's point on this widget, in screen pixels."""
        return self._update_viewport().to_screen(np.take(self._viewer.dims.point, self.axes[1:]))

    def paintEvent(self, event: Any) -> None:
        """Draw the layers, the crosshair and, for a scan, the patient's sides."""
        painter = QPainter(self)
        if self._has_plane():
            self._draw(painter)
        else:
            painter.fillRect(self.rect(), QColor("black"))
        painter.end()

    def mousePressEvent(self, event: Any) -> None:
        """Move the viewer's point to the press, or start to change the display window."""
        image = self.image
        self._drag = None
        if event.button() in WINDOW_BUTTONS and image is not None:
            self._drag = WindowDrag(self._viewer, image, event.position())
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: Any) -> None:
        """Continue a drag, and report the pointer's position, so that its value can be shown."""
        if not self._has_plane():
            return
        if self._drag is not None and event.buttons() != Qt.MouseButton.NoButton:
            self._drag.move_to(event.position())
            return
        world_position = self._world_position_at(event.position())
        if event.buttons() == Qt.MouseButton.LeftButton:
            self._viewer.dims.point = world_position
        self._state.pointed.emit(world_position)

    def wheelEvent(self, event: Any) -> None:
        """Go through the slices or, with Ctrl, zoom every view."""
        if not self._has_plane():
            return
        if event.modifiers() == Qt.KeyboardModifier.ControlModifier:
            notches = event.angleDelta().y() / WHEEL_NOTCH
            self._viewer.scene.camera.zoom *= _ZOOM_PER_NOTCH**notches
        else:
            self._wheel.turn(event, self.axes[0], self.image)
            self._state.pointed.emit(self._world_position_at(event.position()))

    def _has_plane(self) -> bool:
        return bool(self.axes) and max(self.axes) < self._viewer.dims.ndim

    def _world_position_at(self, screen_position: QPointF) -> tuple[float, ...]:
        y = np.clip(screen_position.y(), 0, self.height() - 1)
        x = np.clip(screen_position.x(), 0, self.width() - 1)
        world_position = list(self._viewer.dims.point)
        for axis, coordinate in zip(
            self.axes[1:], self._update_viewport().to_world(y, x), strict=True
        ):
            world_position[axis] = float(coordinate)
        return tuple(world_position)

    def _outdate(self) -> None:
        self._is_stale = True
        self.update()

    def _update_viewport(self) -> Viewport:
        """Return the current viewport, and mark the rendering as stale if the viewport changed."""
        viewport = self._wanted_viewport()
        if viewport != self._viewport:
            self._viewport = viewport
            self._is_stale = True
        return viewport

    def _wanted_viewport(self) -> Viewport:
        """Return a viewport like the canvas's, which moves only when the point would leave it."""
        viewport = viewport_like_canvas(self._viewer, self.axes[1:], (self.height(), self.width()))
        previous = self._viewport
        if previous is None or (previous.zoom, previous.size) != (viewport.zoom, viewport.size):
            return viewport
        screen_position = previous.to_screen(np.take(self._viewer.dims.point, self.axes[1:]))
        return (
            previous
            if QRectF(self.rect()).adjusted(-1, -1, 1, 1).contains(screen_position)
            else viewport
        )

    def _draw(self, painter: QPainter) -> None:
        viewport = self._update_viewport()
        has_moved = self._planes.move_to(self.axes[1:])
        if has_moved or self._is_stale:
            self.rendering = self._render(viewport)
            self._is_stale = False
        painter.drawImage(0, 0, self.rendering)
        drawing.draw_crosshair(painter, self.crosshair_position(), self.width(), self.height())
        first_spatial_axis = self._viewer.dims.ndim - 3
        if scan_in_view(self._viewer.layers) is not None and min(self.axes) >= first_spatial_axis:
            spatial_axes = tuple(axis - first_spatial_axis for axis in self.axes[1:])
            letters = drawing.side_letters(spatial_axes, viewport.directions)
            drawing.draw_sides(painter, self.rect(), letters)
        image = self.image
        if self._state.beside is not None and image is not None:
            drawing.draw_caption(painter, self.rect(), image.name)

    def _render(self, viewport: Viewport) -> QImage:
        ratio = self.devicePixelRatioF()
        rendering = QImage(self.size() * ratio, QImage.Format.Format_RGB32)
        rendering.setDevicePixelRatio(ratio)
        rendering.fill(QColor("black"))
        painter = QPainter(rendering)
        beside = self._state.beside if self._shows_second_scan else None
        try:
            drawn = layers_drawn(self._viewer.layers, beside)
            for layer, plane, qimage in self._planes.uncovered(drawn, self.axes[1:]):
                drawing.draw_layer(painter, viewport, layer, plane, qimage)
        finally:
            painter.end()
        return rendering


class SecondScanView(SliceView):
    """A view of the second scan with the same plane, zoom and centre as napari's canvas."""

    def __init__(self, dock: DockWidget) -> None:
        super().__init__(dock, shows_second_scan=True)
        camera = dock.viewer.scene.camera.events
        dock.listen(camera.center, self.update)
        dock.listen(camera.orientation, self.update)
        dock.listen(dock.viewer.dims.events.order, self._follow_canvas)
        self._follow_canvas()

    def _follow_canvas(self) -> None:
        order = self._viewer.dims.order
        self.show_plane(tuple(order[-3:]) if len(order) > 2 else ())

    def _wanted_viewport(self) -> Viewport:
        return canvas_viewport(self._viewer, (self.height(), self.width()))
