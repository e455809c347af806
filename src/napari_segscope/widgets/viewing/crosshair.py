"""The crosshair on napari's canvas."""

from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QPainter
from qtpy.QtWidgets import QWidget

from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.viewing import drawing
from napari_segscope.widgets.viewing.state import state_of, top_image
from napari_segscope.widgets.viewing.viewport import canvas_viewport


class Crosshair(QWidget):
    """A transparent widget over the canvas, which draws the crosshair.

    All docks share one crosshair, and it is visible while any of them needs it.
    """

    def __init__(self, viewer: Any, canvas: QWidget) -> None:
        super().__init__(canvas)
        self._viewer = viewer
        self._conditions: list[Callable[[], bool]] = []
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.resize(canvas.size())
        canvas.installEventFilter(self)

    @classmethod
    def shared(
        cls, dock: DockWidget, canvas: QWidget, is_wanted: Callable[[], bool] = lambda: True
    ) -> "Crosshair":
        """Return the canvas's crosshair, and show it while the dock is open and `is_wanted()`."""
        crosshair = canvas.findChild(cls) or cls(dock.viewer, canvas)
        crosshair._conditions.append(is_wanted)
        dock.on_close(crosshair.refresh)
        dock.on_close(lambda: crosshair._conditions.remove(is_wanted))
        camera = dock.viewer.scene.camera.events
        dims = dock.viewer.dims.events
        for event in (dims.point, dims.order, camera.zoom, camera.center, camera.orientation):
            dock.listen(event, crosshair.update)
        crosshair.refresh()
        return crosshair

    def refresh(self) -> None:
        """Show or hide the crosshair, depending on whether any dock needs it."""
        self.setVisible(any(is_wanted() for is_wanted in self._conditions))
        self.update()

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Resize this widget together with the canvas."""
        if event.type() == QEvent.Type.Resize:
            self.resize(event.size())
        return False

    def crosshair_position(self) -> QPointF:
        """Return the position of `viewer.dims.point` on the canvas, in screen pixels."""
        dims = self._viewer.dims
        viewport = canvas_viewport(self._viewer, (self.height(), self.width()))
        return viewport.to_screen(np.take(dims.point, dims.displayed))

    def paintEvent(self, event: Any) -> None:
        """Draw the lines, and the scan's name if two scans are side by side."""
        viewer = self._viewer
        if viewer.dims.ndisplay != 2 or viewer.dims.ndim < 3 or viewer.canvas.grid.enabled:
            return
        painter = QPainter(self)
        image = top_image(viewer.layers)
        if state_of(viewer).beside is not None and image is not None:
            drawing.draw_caption(painter, self.rect(), image.name)
        painter.setOpacity(0.7)
        drawing.draw_crosshair(painter, self.crosshair_position(), self.width(), self.height())
        painter.end()
