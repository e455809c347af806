"""Three linked views: napari's canvas and the two other planes, with a crosshair on the point."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from qtpy import QtWidgets
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QPainter
from qtpy.QtWidgets import QWidget

from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, row
from napari_segscope.widgets.panels.side_view import SideView, draw_crosshair, level_to_draw

_HINT = "Click in any view to move the crosshair; scroll to go through its slices."
_LOOK = "set_data data paint visible opacity blending colormap contrast_limits gamma".split()  # noqa: SIM905
_HEIGHT = 0.4
"""Of the window."""
_CORNERS = {
    Qt.Corner.BottomLeftCorner: Qt.DockWidgetArea.LeftDockWidgetArea,
    Qt.Corner.BottomRightCorner: Qt.DockWidgetArea.RightDockWidgetArea,
}
_CLICK_SLACK = 3
"""In screen pixels."""


class ViewsWidget(DockWidget):
    """Shows the two planes that the canvas does not, through the point that the sliders are on."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.sides = [SideView(self.viewer) for _ in range(2)]
        self.add(row(*self.sides), stretch=100)
        self.note = self.add(Note())
        self.crosshair = _Crosshair(self.viewer, self.native)
        self._links = ExitStack()
        self.on_close(self._links.close)
        self.on_close(self.crosshair.deleteLater)
        point_at_clicks(self)
        dims, camera = self.viewer.dims.events, self.viewer.scene.camera.events
        for event in (dims.point, dims.order, dims.ndisplay, camera.zoom):
            self.listen(event, self._redraw)
        for event in (camera.center, camera.orientation):
            self.listen(event, self.crosshair.update)
        for name in ("inserted", "removed", "reordered"):
            self.listen(self.viewer.layers.events[name], self._follow_layers)
        self._follow_layers()
        single_shot(self.native, self._dock_below).start()

    def _dock_below(self) -> None:
        """On the right, it would be a tab that hides the tools that it is used with."""
        dock: Any = self.native.parentWidget()
        if isinstance(dock, QtWidgets.QDockWidget) and (window := dock.parentWidget()):
            assert isinstance(window, QtWidgets.QMainWindow)
            before = self.viewer.canvas.size
            for corner, side in _CORNERS.items():  # below the canvas only, not the side docks
                self.on_close(partial(window.setCorner, corner, window.corner(corner)))
                window.setCorner(corner, side)
            window.addDockWidget(Qt.DockWidgetArea.BottomDockWidgetArea, dock)
            window.resizeDocks([dock], [round(_HEIGHT * window.height())], Qt.Orientation.Vertical)
            window.layout().activate()  # type: ignore[union-attr]
            # The canvas is smaller now, and should still show all that it did.
            self.viewer.scene.camera.zoom *= min(1, *np.divide(self.viewer.canvas.size, before))

    def _follow_layers(self) -> None:
        self._links.close()
        for layer in self.viewer.layers:
            for emitter in (layer.events[name] for name in _LOOK if name in layer.events):
                emitter.connect(self._redraw)
                self._links.callback(emitter.disconnect, self._redraw)
        self._redraw()

    def _redraw(self, _: Any = None) -> None:
        dims = self.viewer.dims
        space = sorted(dims.order[-3:]) if dims.ndim > 2 else []
        across = [axis for axis in space if axis in dims.order[-2:]] or [None, None]
        for view, axis in zip(self.sides, across, strict=True):
            view.show_plane(() if axis is None else (axis, *(e for e in space if e != axis)))
        self.crosshair.update()
        drawn = (each for each in self.viewer.layers if isinstance(each, Image | Labels))
        too_large = (each.name for each in drawn if level_to_draw(each) is None)
        lacking = "".join(f" {name!r} is too large to cut across." for name in too_large)
        self.note.say(_HINT + lacking if space else "Open a 3D image to see it from the side.")


class _Crosshair(QWidget):
    """A clear sheet over the canvas, for as long as `panel` is in the window."""

    def __init__(self, viewer: Any, panel: QWidget) -> None:
        super().__init__(panel)
        self._viewer, self._panel = viewer, panel
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.hide()
        panel.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if watched is self._panel and event.type() == QEvent.Type.Show:
            dock = watched.parentWidget()  # which is a window of its own while it floats
            window: Any = (dock and dock.parentWidget()) or watched.window()
            if canvas := window.findChild(QtWidgets.QOpenGLWidget):  # type: ignore[attr-defined]
                self.setParent(canvas)
                self.resize(canvas.size())
                canvas.installEventFilter(self)
                self.show()
        elif watched is self.parent() and event.type() == QEvent.Type.Resize:
            self.resize(event.size())
        return False

    def spot(self) -> QPointF:
        """Where on the canvas the viewer's point is."""
        dims, camera = self._viewer.dims, self._viewer.scene.camera
        ways = zip(camera.orientation2d, ("down", "right"), strict=True)
        signs = [1 if way == usual else -1 for way, usual in ways]
        y, x = (np.take(dims.point, dims.displayed) - camera.center[-2:]) * camera.zoom * signs
        return QPointF(x + self.width() / 2, y + self.height() / 2)

    def paintEvent(self, event: Any) -> None:
        viewer = self._viewer
        if viewer.dims.ndisplay == 2 < viewer.dims.ndim and not viewer.canvas.grid.enabled:
            painter, spot = QPainter(self), self.spot()
            painter.setOpacity(0.7)
            draw_crosshair(painter, spot.x(), spot.y(), self.width(), self.height())
            painter.end()


def point_at_clicks(dock: DockWidget) -> None:
    """While the dock is open, a click on a slice moves the viewer's point within it."""

    def on_press(viewer: Any, event: Any) -> Iterator[None]:
        start, position, is_left = np.array(event.pos), event.position, event.button == 1
        yield
        while event.type == "mouse_move":
            yield
        dims, is_click = viewer.dims, np.abs(event.pos - start).max() <= _CLICK_SLACK
        if is_left and is_click and dims.ndisplay == 2 < dims.ndim == len(position):
            dims.set_point(dims.displayed, [position[axis] for axis in dims.displayed])

    dock.viewer.mouse_drag_callbacks.append(on_press)
    dock.on_close(lambda: dock.viewer.mouse_drag_callbacks.remove(on_press))
