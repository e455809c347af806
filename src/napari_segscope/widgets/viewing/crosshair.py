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
    """A clear sheet over the canvas. The docks share one, which shows while any wants it."""

    def __init__(self, viewer: Any, canvas: QWidget) -> None:
        super().__init__(canvas)
        self._viewer = viewer
        self._wishes: list[Callable[[], bool]] = []
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.resize(canvas.size())
        canvas.installEventFilter(self)

    @classmethod
    def shared(
        cls, dock: DockWidget, canvas: QWidget, is_wanted: Callable[[], bool] = lambda: True
    ) -> "Crosshair":
        """The canvas's crosshair, shown for as long as the dock is open and `is_wanted`."""
        crosshair = canvas.findChild(cls) or cls(dock.viewer, canvas)
        crosshair._wishes.append(is_wanted)
        dock.on_close(crosshair.refresh)
        dock.on_close(lambda: crosshair._wishes.remove(is_wanted))
        camera = dock.viewer.scene.camera.events
        dims = dock.viewer.dims.events
        for event in (dims.point, dims.order, camera.zoom, camera.center, camera.orientation):
            dock.listen(event, crosshair.update)
        crosshair.refresh()
        return crosshair

    def refresh(self) -> None:
        """Ask the docks again whether they want it."""
        self.setVisible(any(is_wanted() for is_wanted in self._wishes))
        self.update()

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Keep the canvas's size."""
        if event.type() == QEvent.Type.Resize:
            self.resize(event.size())
        return False

    def crosshair_position(self) -> QPointF:
        """Where on the canvas the viewer's point is."""
        dims = self._viewer.dims
        frame = canvas_viewport(self._viewer, (self.height(), self.width()))
        return frame.to_screen(np.take(dims.point, dims.displayed))

    def paintEvent(self, event: Any) -> None:
        """Draw the lines and, beside a twin, the name of the canvas's image."""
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
