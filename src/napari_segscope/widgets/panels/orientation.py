"""Orientation letters on the canvas, and buttons for the three anatomical planes."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from napari.components.overlays import TextOverlay
from napari.layers import Image
from qtpy.QtCore import Qt

from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.roles import is_opened
from napari_segscope.widgets.adapters.scan_layers import AXIS_LABELS
from napari_segscope.widgets.adapters.scans import is_scan
from napari_segscope.widgets.base.dock import DockWidget, open_widget
from napari_segscope.widgets.base.parts import button, row
from napari_segscope.widgets.panels.side_view import AMBER, centre_for
from napari_segscope.widgets.panels.views import point_at_clicks

PLANES = {"Axial": (0, 1, 2), "Coronal": (1, 0, 2), "Sagittal": (2, 0, 1)}
"""Of napari's last three world axes: the one to scroll through, the rows and the columns."""

_SIDES = ("top_center", "bottom_center", "middle_left", "middle_right")
_THICK = 1.5
"""Slices are thick if they lie this many times as far apart as their pixels."""


class OrientationWidget(DockWidget):
    """Turns the view to a plane, and names the patient's side at each edge of the canvas."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.buttons = {
            plane: button(plane, partial(self.show_plane, plane), f"Show {plane.lower()} slices.")
            for plane in PLANES
        }
        for each in self.buttons.values():
            each.setCheckable(True)
        views = partial(open_widget, self.viewer, "views")
        self.views = button("All", views, "Show the two other planes as well, with a crosshair.")
        buttons = self.add(row(*self.buttons.values(), self.views))
        self.scroller.setMinimumWidth(0)
        self.scroller.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.native.setFixedHeight(buttons.sizeHint().height() + 12)
        overlays = self.viewer.canvas.overlays
        for side in _SIDES:
            if f"segscope_{side}" not in overlays:
                overlays[f"segscope_{side}"] = TextOverlay(
                    position=side, font_size=14, box=False, color=AMBER
                )
        self.letters = [overlays[f"segscope_{side}"] for side in _SIDES]
        """Above, below, left and right."""
        dims, in_list = self.viewer.dims.events, self.viewer.layers.events
        camera = self.viewer.scene.camera.events
        for event in (
            dims.order,
            dims.ndisplay,
            camera.orientation,
            in_list.inserted,
            in_list.removed,
            in_list.reordered,
        ):
            self.listen(event, self._refresh)
        self._had_scan = any(map(is_scan, self.viewer.layers))
        self._aimed_from: tuple[float, ...] | None = None
        """The camera's centre when the point was last moved within the plane."""
        self._point = self.viewer.dims.point
        self.listen(dims.point, self._on_point)
        in_list.connect(self._on_any_layer)
        self.on_close(lambda: in_list.disconnect(self._on_any_layer))
        point_at_clicks(self)
        self.on_close(self._erase)
        self._refresh()

    def show_plane(self, plane: str) -> None:
        """Show axial, coronal or sagittal slices through the same point, at the same zoom."""
        dims, camera = self.viewer.dims, self.viewer.scene.camera
        zoom, was_flat = camera.zoom, dims.ndisplay == 2
        if was_flat and not self._is_aimed():
            dims.set_point(dims.displayed, camera.center[-2:])
        self._turn(plane)
        if was_flat:
            field = np.divide(self.viewer.canvas.size, zoom)
            camera.zoom, camera.center = zoom, tuple(centre_for(self.viewer, dims.displayed, field))
        self._aimed_from = camera.center
        self._refresh()

    def _turn(self, plane: str) -> None:
        dims = self.viewer.dims
        first = dims.ndim - 3
        dims.ndisplay = 2
        dims.order = (*range(first), *(first + axis for axis in PLANES[plane]))
        dims.last_used = dims.order[-3]

    def _on_any_layer(self, event: Any) -> None:
        if event.type == "visible":
            self._refresh()

    def _on_point(self) -> None:
        dims, before, self._point = self.viewer.dims, self._point, self.viewer.dims.point
        if len(before) == dims.ndim and any(before[a] != dims.point[a] for a in dims.displayed):
            self._aimed_from = self.viewer.scene.camera.center

    def _is_aimed(self) -> bool:
        """Whether the point was chosen and not left behind. If not, the middle of the view is."""
        dims, camera = self.viewer.dims, self.viewer.scene.camera
        away = np.abs(np.take(dims.point, dims.displayed) - camera.center[-2:]) * camera.zoom
        is_in_view = bool((2 * away <= self.viewer.canvas.size).all())
        return self._aimed_from == camera.center or (self._aimed_from is not None and is_in_view)

    def _refresh(self) -> None:
        scans = list(filter(is_scan, self.viewer.layers))
        dims = self.viewer.dims
        is_first, self._had_scan = bool(scans) and not self._had_scan, bool(scans)
        if is_first and len(self.viewer.layers) == 1 and dims.ndisplay == 2:
            self._turn(_best_plane(scans[0]))
            self.viewer.reset_view()
            self._aimed_from = None
        shown = [axis - (dims.ndim - 3) for axis in dims.displayed]
        is_oriented = _shows_a_scan(self.viewer.layers)
        anatomical = is_oriented and dims.ndisplay == 2 and min(shown) >= 0
        for plane, each in self.buttons.items():
            each.setEnabled(is_oriented)
            each.setChecked(anatomical and PLANES[plane][0] not in shown)
        letters = ["", "", "", ""]
        if anatomical:
            ways = zip(self.viewer.scene.camera.orientation2d, ("down", "right"), strict=True)
            letters = [
                letter
                for axis, (way, usual) in zip(shown, ways, strict=True)
                for letter in AXIS_LABELS[axis].split("-")[:: 1 if way == usual else -1]
            ]
        self._write(letters)

    def _erase(self) -> None:
        with suppress(Exception):  # a window that is closing has deleted its canvas already
            self._write(["", "", "", ""])

    def _write(self, letters: list[str]) -> None:
        for overlay, letter in zip(self.letters, letters, strict=True):
            overlay.text, overlay.visible = letter, bool(letter)


def show_orientation(viewer: Any) -> None:
    """Dock the widget under the layer list, where no other widget's tab hides it."""
    if not any(isinstance(w, OrientationWidget) for w in viewer.window.dock_widgets.values()):
        dock = open_widget(viewer, "orientation", tabify=False).native.parentWidget()
        dock.parentWidget().addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, dock)


def _shows_a_scan(stack: Any) -> bool:
    """A picture over a hidden or covered scan must not borrow its left and right."""
    shown = [each for each in stack if each.visible]
    images = [each for each in shown if isinstance(each, Image) and is_opened(each)]
    return any(map(is_scan, images[-1:] or shown))


def _best_plane(layer: Any) -> str:
    """The plane that thick or single slices were taken in; else axial."""
    steps = np.where(np.array(layers.shape_of(layer)[-3:]) == 1, np.inf, layer.scale[-3:])
    return list(PLANES)[int(steps.argmax()) if steps.max() > _THICK * np.median(steps) else 0]
