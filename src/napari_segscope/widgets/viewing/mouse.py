"""What the mouse does in every view of a scan: slices, zoom, window and crosshair."""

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

WHEEL_NOTCH = 120
"""Qt's count for one notch of a wheel. A touchpad sends smaller steps."""
WINDOW_BUTTONS = Qt.MouseButton.RightButton, Qt.MouseButton.MiddleButton

# A drag of this many screen pixels doubles the width, or moves the level by half of it.
_WINDOW_DRAG_PIXELS = 150
# A press and a release that lie within this many screen pixels are a click.
_CLICK_SLACK = 3
# In these modes of a Labels layer, napari itself draws with the right button.
_RIGHT_BUTTON_MODES = "paint", "polygon"
_NO_MODIFIER = Qt.KeyboardModifier.NoModifier
_CONTROL = Qt.KeyboardModifier.ControlModifier


class SliceWheel:
    """Turns the steps of a wheel or a touchpad into whole slices."""

    def __init__(self, viewer: Any) -> None:
        self._dims = viewer.dims
        self._turned = 0

    def turn(self, event: Any, axis: int, image: Image | None) -> None:
        """Move along a world axis by the slices of `image`, which may be thicker than others."""
        self._turned += event.angleDelta().y()
        notches = int(self._turned / WHEEL_NOTCH)
        self._turned -= notches * WHEEL_NOTCH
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
    """One drag on an image: to the right widens its window, and down raises its level."""

    def __init__(self, viewer: Any, image: Image, start: QPointF) -> None:
        self._image = image
        self._start = start
        self._before = Window(*image.contrast_limits)
        state_of(viewer).window_dragged.emit(image)

    def move_to(self, spot: QPointF) -> None:
        """Set the window for the pointer's place."""
        moved = (spot - self._start) / _WINDOW_DRAG_PIXELS
        width = self._before.width * math.pow(2, moved.x())
        level = self._before.level + moved.y() * self._before.width / 2
        set_window(self._image, Window.around(level, width))


def set_window(image: Image, window: Window) -> None:
    """Show an image with a window. One too narrow to tell black from white is ignored."""
    if np.float32(window.low) < np.float32(window.high):
        if image.auto_contrast:
            image.auto_contrast = False
        image.contrast_limits = tuple(window)


class CanvasMouse(QObject):
    """Takes the wheel and the window's drag from napari's canvas, while it shows a scan's slice."""

    def __init__(self, dock: DockWidget, canvas: QWidget) -> None:
        super().__init__(dock.native)
        self._viewer = dock.viewer
        self._wheel = SliceWheel(dock.viewer)
        self._drag: WindowDrag | None = None
        canvas.installEventFilter(self)
        dock.on_close(lambda: canvas.removeEventFilter(self))

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Return whether the event was ours, so that napari does not see it."""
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
        unseen = [axis for axis in dims.not_displayed if axis >= dims.ndim - 3]
        if not unseen or image.data.shape[unseen[0] - (dims.ndim - image.ndim)] == 1:
            return False
        if event.modifiers() == _CONTROL:
            canvas.wheelEvent(_without_modifiers(event))
        elif event.buttons() == Qt.MouseButton.NoButton:
            self._wheel.turn(event, unseen[0], image)
        return True

    def _on_press(self, event: Any) -> bool:
        self._drag = None
        image = self._sliced_scan()
        button = event.button()
        if image is None or button not in WINDOW_BUTTONS or event.buttons() != button:
            return False
        active = self._viewer.layers.selection.active
        is_drawing = active is not None and not isinstance(active, Image | Labels)
        is_drawing = is_drawing and active.mode != "pan_zoom"
        if isinstance(active, Labels):
            is_drawing = active.mode in _RIGHT_BUTTON_MODES
        if is_drawing and button == Qt.MouseButton.RightButton:
            return False
        self._drag = WindowDrag(self._viewer, image, event.position())
        return True


def _without_modifiers(event: Any) -> QWheelEvent:
    """Napari zooms about the pointer only for a wheel without keys."""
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
    """While the dock is open, a click on a slice moves the viewer's point within it."""

    def on_press(viewer: Any, event: Any) -> Iterator[None]:
        start = np.array(event.pos)
        position = event.position
        is_click = event.button == 1
        yield
        # A ring ends where it began, so every move counts and not only the last.
        while True:
            is_click &= np.abs(event.pos - start).max() <= _CLICK_SLACK
            if event.type != "mouse_move":
                break
            yield
        dims = viewer.dims
        if is_click and dims.ndisplay == 2 < dims.ndim == len(position):
            dims.set_point(dims.displayed, [position[axis] for axis in dims.displayed])

    dock.viewer.mouse_drag_callbacks.append(on_press)
    dock.on_close(lambda: dock.viewer.mouse_drag_callbacks.remove(on_press))
