"""Real Qt mouse and key events on the canvas, aimed in a layer's pixels."""

import time

import numpy as np
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QKeyEvent, QMouseEvent
from qtpy.QtWidgets import QApplication

PLAIN, SHIFT = Qt.KeyboardModifier.NoModifier, Qt.KeyboardModifier.ShiftModifier
_LEFT, _NO_BUTTON = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


class Hands:
    def __init__(self, viewer):
        self.viewer = viewer
        self.canvas = viewer.window._qt_viewer.canvas.native

    def drag(self, *pixels, modifier=PLAIN, meanwhile=lambda: None, button=_LEFT):
        """Press at the first pixel of the selected layer, move through the rest, and let go."""
        QApplication.processEvents()
        spots = [self._spot(pixel) for pixel in pixels]
        self._mouse(QEvent.Type.MouseButtonPress, spots[0], button, button, modifier)
        for spot in spots[1:]:
            self._pause()
            self._mouse(QEvent.Type.MouseMove, spot, _NO_BUTTON, button, modifier)
        meanwhile()
        self._pause()
        self._mouse(QEvent.Type.MouseButtonRelease, spots[-1], button, _NO_BUTTON, modifier)

    click = drag

    def key(self, key, kinds=(QEvent.Type.KeyPress, QEvent.Type.KeyRelease)):
        for kind in kinds:
            QApplication.sendEvent(self.canvas, QKeyEvent(kind, ord(key.upper()), PLAIN, key))

    def undo(self):
        control = Qt.KeyboardModifier.ControlModifier
        for kind in (QEvent.Type.KeyPress, QEvent.Type.KeyRelease):
            QApplication.sendEvent(self.canvas, QKeyEvent(kind, ord("Z"), control, "z"))

    def _pause(self):
        """napari drops moves that follow each other within some milliseconds."""
        time.sleep(0.02)
        QApplication.processEvents()

    def _spot(self, pixel):
        layer, camera = self.viewer.layers.selection.active, self.viewer.scene.camera
        world = np.array(layer.data_to_world(pixel))[list(self.viewer.dims.displayed)]
        y, x = (world - camera.center[-2:]) * camera.zoom
        return QPointF(x + self.canvas.width() / 2, y + self.canvas.height() / 2)

    def _mouse(self, kind, spot, button, buttons, modifier):
        QApplication.sendEvent(
            self.canvas, QMouseEvent(kind, spot, spot, button, buttons, modifier)
        )
