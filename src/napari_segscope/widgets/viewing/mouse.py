"""The mouse controls of every view of a scan: slices, zoom, window and crosshair.

The "window" is an image's contrast limits. The viewer's point is `viewer.dims.point`.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import QEvent, QObject, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QWidget

from napari_segscope.widgets.adapters.display_window import Window
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.viewing.state import scan_in_view, state_of

# Qt reports this angle for one notch of a mouse wheel. A touchpad sends smaller steps.
WHEEL_NOTCH = 120
WINDOW_BUTTONS = Qt.MouseButton.RightButton, Qt.MouseButton.MiddleButton

# A drag of this many screen pixels doubles the window's width, or moves its level by half the
# width.
_WINDOW_DRAG_PIXELS = 150
# A drag that stays within this many screen pixels of the press is a click.
_MAX_CLICK_MOVE = 3
# In these modes of a Labels layer, napari itself draws with the right button.
_RIGHT_BUTTON_MODES = "paint", "polygon"
_NO_MODIFIER = Qt.KeyboardModifier.NoModifier
_CONTROL = Qt.KeyboardModifier.ControlModifier


class SliceWheel:
    """Turns the steps of a wheel or a touchpad into whole slices."""

    def __init__(self, viewer: Any) -> None:
        self._dims = viewer.dims
        self._unused_angle = 0

    def turn(self, event: Any, axis: int, image: Image | None) -> None:
        """Step along a world axis by the slices of `image`, which may be thicker than napari's."""
        self._unused_angle += event.angleDelta().y()
        notches = int(self._unused_angle / WHEEL_NOTCH)
        self._unused_angle -= notches * WHEEL_NOTCH
        if not notches:
            return
        dims = self._dims
        low, high, step = dims.range[axis]
        if image is not None and axis >= dims.ndim - image.ndim:
            low, high = image.extent.world[:, axis - dims.ndim]
            step = image.extent.step[axis - dims.ndim]
        index = round((dims.point[axis] - low) / step) - notches
        dims.set_point(axis, float(np.clip(low + index * step, low, high)))


class WindowDrag:
    """A drag that changes an image's window: right widens it, and down raises its level."""

    def __init__(self, viewer: Any, image: Image, start: QPointF) -> None:
        self._image = image
        self._start = start
        self._start_window = Window(*image.contrast_limits)
        state_of(viewer).window_dragged.emit(image)

    def move_to(self, position: QPointF) -> None:
        """Set the window for this position of the pointer."""
        moved = (position - self._start) / _WINDOW_DRAG_PIXELS
        width = self._start_window.width * math.pow(2, moved.x())
        level = self._start_window.level + moved.y() * self._start_window.width / 2
        set_window(self._image, Window.around(level, width))


def set_window(image: Image, window: Window) -> None:
    """Set an image's contrast limits. A window with no width in float32 is ignored."""
    if np.float32(window.low) < np.float32(window.high):
        if image.auto_contrast:
            image.auto_contrast = False
        image.contrast_limits = tuple(window)


class CanvasMouse(QObject):
    """Handles the wheel and window drags on napari's canvas, while it shows a slice of a scan."""

    def __init__(self, dock: DockWidget, canvas: QWidget) -> None:
        super().__init__(dock.native)
        self._viewer = dock.viewer
        self._wheel = SliceWheel(dock.viewer)
        self._drag: WindowDrag | None = None
        canvas.installEventFilter(self)
        dock.on_close(lambda: canvas.removeEventFilter(self))

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Return True for an event that was handled here, so that napari does not receive it."""
        kind = event.type()
        if kind == QEvent.Type.Wheel:
            return self._on_wheel(watched, event)
        if kind in (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonDblClick):
            return self._on_press(event)
        if self._drag is None:
            return False
        if kind == QEvent.Type.MouseMove and event.buttons() != Qt.MouseButton.NoButton:
            self._drag.move_to(event.position())
            return True
        if kind == QEvent.Type.MouseButtonRelease:
            self._drag = None
            return True
        return False

    def _sliced_scan(self) -> Image | None:
        return scan_in_view(self._viewer.layers) if self._viewer.dims.ndisplay == 2 else None

    def _on_wheel(self, canvas: Any, event: Any) -> bool:
        image = self._sliced_scan()
        if image is None or event.modifiers() not in (_NO_MODIFIER, _CONTROL):
            return False
        dims = self._viewer.dims
        slice_axes = [axis for axis in dims.not_displayed if axis >= dims.ndim - 3]
        if not slice_axes or image.data.shape[slice_axes[0] - (dims.ndim - image.ndim)] == 1:
            return False
        if event.modifiers() == _CONTROL:
            canvas.wheelEvent(_without_modifiers(event))
        elif event.buttons() == Qt.MouseButton.NoButton:
            self._wheel.turn(event, slice_axes[0], image)
        return True

    def _on_press(self, event: Any) -> bool:
        self._drag = None
        image = self._sliced_scan()
        button = event.button()
        if image is None or button not in WINDOW_BUTTONS or event.buttons() != button:
            return False
        active = self._viewer.layers.selection.active
        if isinstance(active, Labels):
            is_drawing = active.mode in _RIGHT_BUTTON_MODES
        elif active is None or isinstance(active, Image):
            is_drawing = False
        else:
            is_drawing = active.mode != "pan_zoom"
        if is_drawing and button == Qt.MouseButton.RightButton:
            return False
        self._drag = WindowDrag(self._viewer, image, event.position())
        return True


def _without_modifiers(event: Any) -> QWheelEvent:
    """Copy a wheel event without its keys, since napari zooms only for a plain wheel."""
    return QWheelEvent(
        event.position(),
        event.globalPosition(),
        event.pixelDelta(),
        event.angleDelta(),
        event.buttons(),
        _NO_MODIFIER,
        event.phase(),
        event.inverted(),
    )


def point_at_clicks(dock: DockWidget) -> None:
    """Move the viewer's point to each click on a slice, while the dock is open."""

    def on_press(viewer: Any, event: Any) -> Iterator[None]:
        start = np.array(event.pos)
        position = event.position
        is_click = event.button == 1
        yield
        # A drawn ring ends where it began, so every move is checked and not only the last one.
        while True:
            is_click &= np.abs(event.pos - start).max() <= _MAX_CLICK_MOVE
            if event.type != "mouse_move":
                break
            yield
        dims = viewer.dims
        is_slice_of_volume = dims.ndisplay == 2 and dims.ndim > 2
        if is_click and is_slice_of_volume and len(position) == dims.ndim:
            dims.set_point(dims.displayed, [position[axis] for axis in dims.displayed])

    dock.viewer.mouse_drag_callbacks.append(on_press)
    dock.on_close(lambda: dock.viewer.mouse_drag_callbacks.remove(on_press))
