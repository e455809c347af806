"""The "Three views" dock, which shows the two planes that napari's canvas does not show."""

from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from qtpy import QtWidgets
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, row
from napari_segscope.widgets.compat.qt import when_beside_canvas
from napari_segscope.widgets.viewing.crosshair import Crosshair
from napari_segscope.widgets.viewing.mouse import point_at_clicks
from napari_segscope.widgets.viewing.planes import level_to_draw
from napari_segscope.widgets.viewing.slice_view import SliceView
from napari_segscope.widgets.viewing.snapshot import bind_snapshot_key
from napari_segscope.widgets.viewing.state import state_of

_HINT = "Click in any view to move the crosshair; scroll to go through its slices. S saves them."
# The dock takes this fraction of the window's height.
_HEIGHT_FRACTION = 0.4
_CORNERS = {
    Qt.Corner.BottomLeftCorner: Qt.DockWidgetArea.LeftDockWidgetArea,
    Qt.Corner.BottomRightCorner: Qt.DockWidgetArea.RightDockWidgetArea,
}


class ViewsWidget(DockWidget):
    """Two side views through `viewer.dims.point`, linked to the canvas by a crosshair."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.sides = [SliceView(self) for _ in range(2)]
        # These show the same planes of the second scan, while two scans are side by side.
        self.second_views = [SliceView(self, shows_second_scan=True) for _ in range(2)]
        self.add(row(*self.sides, *self.second_views), stretch=100)
        self.note = self.add(Note())
        self.crosshair: Crosshair | None = None
        when_beside_canvas(self.native, self._add_crosshair)
        point_at_clicks(self)
        bind_snapshot_key(self, self.note)
        layer_events = self.viewer.layers.events
        for event in (self.viewer.dims.events.order, layer_events.inserted, layer_events.removed):
            self.listen(event, self._choose_planes)
        self.listen(state_of(self.viewer).beside_changed, self._choose_planes)
        self._choose_planes()
        single_shot(self.native, self._dock_below).start()

    def _add_crosshair(self, canvas: QWidget) -> None:
        self.crosshair = Crosshair.shared(self, canvas)

    def _dock_below(self) -> None:
        """Move the dock below the canvas. On the right, its tab would hide the annotation tools."""
        dock: Any = self.native.parentWidget()
        window = dock.parentWidget() if isinstance(dock, QtWidgets.QDockWidget) else None
        if window is not None:
            assert isinstance(window, QtWidgets.QMainWindow)
            before = self.viewer.canvas.size
            # The side docks keep the bottom corners, so this dock lies only below the canvas.
            for corner, side in _CORNERS.items():
                self.on_close(partial(window.setCorner, corner, window.corner(corner)))
                window.setCorner(corner, side)
            window.addDockWidget(Qt.DockWidgetArea.BottomDockWidgetArea, dock)
            window.resizeDocks(
                [dock], [round(_HEIGHT_FRACTION * window.height())], Qt.Orientation.Vertical
            )
            window.layout().activate()  # type: ignore[union-attr]
            # The canvas is smaller now, and should still show all that it did.
            shrunk = np.min(self.viewer.canvas.size) / max(np.min(before), 1)
            self.viewer.scene.camera.zoom *= min(1, shrunk)

    def _choose_planes(self) -> None:
        dims = self.viewer.dims
        spatial_axes = sorted(dims.order[-3:]) if dims.ndim > 2 else []
        slice_axes = [axis for axis in spatial_axes if axis in dims.order[-2:]] or [None, None]
        for side, second_view, axis in zip(self.sides, self.second_views, slice_axes, strict=True):
            axes = () if axis is None else (axis, *(each for each in spatial_axes if each != axis))
            side.show_plane(axes)
            second_view.show_plane(axes)
            second_view.setVisible(state_of(self.viewer).beside is not None)
        drawn = (each for each in self.viewer.layers if isinstance(each, Image | Labels))
        too_large = (each.name for each in drawn if level_to_draw(each) is None)
        warnings = "".join(f" {name!r} is too large to cut across." for name in too_large)
        self.note.say(
            _HINT + warnings if spatial_axes else "Open a 3D image to see it from the side."
        )
