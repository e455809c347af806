"""The Orientation dock, which opens with a scan.

The dock chooses the plane, sets the window, reads out values, compares two scans and plots time
curves.

The window is the range of values that is shown from black to white. The point is the position of
napari's sliders, where the crosshair lies. The side letters at the edges of the canvas name the
patient's sides, such as L and R.
"""

import weakref
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.components.overlays import TextOverlay
from napari.layers import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.roles import is_source_image
from napari_segscope.widgets.adapters.scans import is_scan
from napari_segscope.widgets.base.dock import DockWidget, open_widget
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, button, column, row
from napari_segscope.widgets.compat.qt import when_beside_canvas
from napari_segscope.widgets.viewing import snapshot
from napari_segscope.widgets.viewing.comparison import ScanComparison, SecondScanPane
from napari_segscope.widgets.viewing.crosshair import Crosshair
from napari_segscope.widgets.viewing.drawing import AMBER, side_letters
from napari_segscope.widgets.viewing.mouse import CanvasMouse, point_at_clicks
from napari_segscope.widgets.viewing.planes import PLANES, THICK
from napari_segscope.widgets.viewing.readout import Readout
from napari_segscope.widgets.viewing.state import scan_in_view
from napari_segscope.widgets.viewing.viewport import canvas_directions, centre_for
from napari_segscope.widgets.viewing.window_controls import WindowControls

if TYPE_CHECKING:
    from napari_segscope.widgets.viewing.curves import Curves

_SIDES = ("top_center", "bottom_center", "middle_left", "middle_right")
# These changes of a layer can change which scan is in view, or which lies under it.
_LAYER_EVENTS = "visible", "opacity", "blending", "name", "data", *layers.PLACEMENT
# A scan is a slab if its shortest axis has less than this fraction of the voxels of its median
# axis. A whole head in sagittal slices has more than a half.
_MAX_SLAB_FRACTION = 0.25
# A message is cleared after this many milliseconds, since it takes room from the layer list.
_NOTE_MS = 10_000
# napari's own bars, layer list and label controls need this many screen pixels of height.
_HEIGHT_OF_NAPARIS_DOCKS = 700
# The dock keeps this many screen pixels, which show the plane buttons and the window's fields.
_MIN_HEIGHT = 64
# The dock's top and bottom margins take this many screen pixels together.
_MARGINS = 12


class OrientationWidget(DockWidget):
    """Turns the view to a plane, names the patient's sides, and holds the tools for viewing."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.note = Note()
        self.buttons = {
            plane: button(plane, partial(self.show_plane, plane), f"Show {plane.lower()} slices.")
            for plane in PLANES
        }
        for each in self.buttons.values():
            each.setCheckable(True)
        views = partial(open_widget, self.viewer, "views")
        self.views = button("All", views, "Show the two other planes as well, with a crosshair.")
        self.snapshot = button(
            "PNG",
            partial(snapshot.save_views, self, self.note),
            f"Save the three views with outlines and a scale bar ({snapshot.KEY}).",
        )
        self.window_controls = WindowControls(self)
        self.comparison = ScanComparison(self)
        self.readout = Readout(self)
        self.curves: Curves | None = None
        self.second_pane: SecondScanPane | None = None
        self.crosshair: Crosshair | None = None
        buttons = row(*self.buttons.values(), self.views, self.snapshot)
        parts = buttons, self.window_controls, self.comparison, self.readout, self.note
        self._parts = self.add(column(*parts))
        self.scroller.setMinimumWidth(0)
        self._follow_soon = single_shot(self.native, self._follow_layers)
        self._clear_note = single_shot(self.native, partial(self.note.say, ""), _NOTE_MS)
        self._interpolated: weakref.WeakSet[Image] = weakref.WeakSet()
        self.note.changed.connect(self._on_note)
        self.comparison.changed.connect(self._on_comparison)
        self.listen(self.viewer.canvas.grid.events.enabled, self._follow_soon.start)
        self.on_close(self._follow_soon.stop)
        when_beside_canvas(self.native, self._take_canvas)
        snapshot.bind_snapshot_key(self, self.note)
        overlays = self.viewer.canvas.overlays
        for side in _SIDES:
            if f"segscope_{side}" not in overlays:
                overlays[f"segscope_{side}"] = TextOverlay(
                    position=side, font_size=14, box=False, color=AMBER
                )
        # The letters are in the order: above, below, left, right.
        self.letters = [overlays[f"segscope_{side}"] for side in _SIDES]
        dims = self.viewer.dims.events
        list_events = self.viewer.layers.events
        camera = self.viewer.scene.camera.events
        for event in (
            dims.order,
            dims.ndisplay,
            camera.orientation,
            list_events.inserted,
            list_events.removed,
            list_events.reordered,
        ):
            self.listen(event, self._refresh)
        self._had_scan = any(map(is_scan, self.viewer.layers))
        # This was the camera's centre when the user last moved the point within the plane.
        self._centre_at_last_point: tuple[float, ...] | None = None
        self._point = self.viewer.dims.point
        self.listen(dims.point, self._on_point)
        list_events.connect(self._on_any_layer)
        self.on_close(lambda: list_events.disconnect(self._on_any_layer))
        point_at_clicks(self)
        self.on_close(self._clear_letters)
        self._refresh()
        self._fit_height()

    def begin_with(self, tool: str) -> None:
        """Start a tool from Start's search: "window", "comparison", "curves" or "snapshot"."""
        if tool == "snapshot":
            self.snapshot.click()
        elif scan_in_view(self.viewer.layers) is None:
            self.note.say("Open a scan first.")
        elif tool == "window":
            self.note.say("Type them, pick a preset, or drag on the scan with the right button.")
            self.window_controls.width_field.setFocus()
            self.window_controls.width_field.selectAll()
        elif tool == "comparison" and self.comparison.isHidden():
            self.note.say("Open a second scan of the same place, and show both layers.")
        elif tool == "comparison":
            self.comparison.modes.showPopup()
        elif self._series_in_view() is None:
            self.note.say("The curves need a 4D scan on top of the other images.")

    def show_plane(self, plane: str) -> None:
        """Show axial, coronal or sagittal slices through the same point, at the same zoom."""
        dims = self.viewer.dims
        camera = self.viewer.scene.camera
        zoom = camera.zoom
        was_2d = dims.ndisplay == 2
        if was_2d and not self._is_point_chosen():
            dims.set_point(dims.displayed, camera.center[-2:])
        self._turn(plane)
        if was_2d:
            field = np.divide(self.viewer.canvas.size, zoom)
            camera.zoom = zoom
            camera.center = tuple(centre_for(self.viewer, dims.displayed, field))
        self._centre_at_last_point = camera.center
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
        elif event.type in _LAYER_EVENTS:
            self._follow_soon.start()

    def _take_canvas(self, canvas: QWidget) -> None:
        """Attach the mouse handling, the second pane and the crosshair to the canvas."""
        CanvasMouse(self, canvas)
        self.second_pane = SecondScanPane(self, canvas)
        self.crosshair = Crosshair.shared(self, canvas, self._needs_crosshair)

    def _needs_crosshair(self) -> bool:
        return self.comparison.other is not None or self._series_in_view() is not None

    def _series_in_view(self) -> Image | None:
        image = scan_in_view(self.viewer.layers)
        return image if image is not None and image.ndim == 4 and not image.rgb else None

    def _follow_layers(self) -> None:
        """Update the parts for the current layers.

        This runs from a timer after the layer list's events, because it may change that list.
        """
        self.window_controls.follow_view()
        self._interpolate_thick_slices()
        series = self._series_in_view()
        if series is not None and self.curves is None:
            # Only a series needs matplotlib, which takes a while to import.
            from napari_segscope.widgets.viewing.curves import Curves

            self.curves = Curves(self, self.note)
            self._parts.layout().addWidget(self.curves)  # type: ignore[union-attr]
        if self.curves is not None:
            self.curves.follow(series)
        self.comparison.refresh()

    def _interpolate_thick_slices(self) -> None:
        """Show a scan with linear interpolation while the view cuts across its thick slices.

        An interpolation that the user has chosen is left alone.
        """
        shown = [axis - self.viewer.dims.ndim for axis in self.viewer.dims.displayed[-2:]]
        for image in self.viewer.layers:
            if not isinstance(image, Image) or not is_scan(image) or min(shown) < -3:
                continue
            steps = image.extent.step[shown]
            is_thick = steps.max() > THICK * steps.min()
            if is_thick and image.interpolation2d == "nearest" and image not in self._interpolated:
                image.interpolation2d = "linear"
                self._interpolated.add(image)
            elif not is_thick and image in self._interpolated:
                self._interpolated.remove(image)
                if image.interpolation2d == "linear":
                    image.interpolation2d = "nearest"

    def _on_comparison(self) -> None:
        self.readout.compared = self.comparison.other
        if self.crosshair is not None:
            self.crosshair.refresh()
        self._fit_height()

    def _on_note(self) -> None:
        if self.note.text():
            self._clear_note.start()
        self._fit_height()

    def _fit_height(self) -> None:
        """Make the dock only as high as its visible parts, to leave room for the layer list."""
        layout: Any = self._parts.layout()
        layout.activate()
        height = max(layout.heightForWidth(self._parts.width()), layout.minimumSize().height())
        height += _MARGINS
        # On a small screen the dock scrolls, or the window would be taller than the screen.
        room = self.native.screen().availableGeometry().height() - _HEIGHT_OF_NAPARIS_DOCKS
        self.scroller.setMinimumHeight(1)
        self.native.setMinimumHeight(min(height, max(room, _MIN_HEIGHT)))
        self.native.setMaximumHeight(height)

    def _on_point(self) -> None:
        dims = self.viewer.dims
        before = self._point
        self._point = self.viewer.dims.point
        if len(before) == dims.ndim and any(
            before[axis] != dims.point[axis] for axis in dims.displayed
        ):
            self._centre_at_last_point = self.viewer.scene.camera.center

    def _is_point_chosen(self) -> bool:
        """Return whether the user chose `viewer.dims.point`, and has not panned away from it.

        Otherwise a change of plane turns about the middle of the view.
        """
        dims = self.viewer.dims
        camera = self.viewer.scene.camera
        away = np.abs(np.take(dims.point, dims.displayed) - camera.center[-2:]) * camera.zoom
        is_in_view = bool((2 * away <= self.viewer.canvas.size).all())
        return self._centre_at_last_point == camera.center or (
            self._centre_at_last_point is not None and is_in_view
        )

    def _refresh(self) -> None:
        """Update the plane buttons and the side letters. Turn a first scan to its best plane."""
        scans = list(filter(is_scan, self.viewer.layers))
        dims = self.viewer.dims
        is_first = bool(scans) and not self._had_scan
        self._had_scan = bool(scans)
        if is_first and len(self.viewer.layers) == 1 and dims.ndisplay == 2:
            self._turn(_best_plane(scans[0]))
            self.viewer.reset_view()
            self._centre_at_last_point = None
        shown = [axis - (dims.ndim - 3) for axis in dims.displayed]
        is_oriented = _shows_a_scan(self.viewer.layers)
        anatomical = is_oriented and dims.ndisplay == 2 and min(shown) >= 0
        # A surface in 3D hides the scans, and choosing a plane brings them back.
        can_turn = is_oriented or (dims.ndisplay == 3 and bool(scans))
        for plane, each in self.buttons.items():
            each.setEnabled(can_turn)
            each.setChecked(anatomical and PLANES[plane][0] not in shown)
        letters = ["", "", "", ""]
        if anatomical:
            letters = side_letters(tuple(shown), canvas_directions(self.viewer))
        self._show_letters(letters)
        self._follow_soon.start()

    def _clear_letters(self) -> None:
        # A window that is closing has already deleted its canvas.
        with suppress(Exception):
            self._show_letters(["", "", "", ""])

    def _show_letters(self, letters: list[str]) -> None:
        for overlay, letter in zip(self.letters, letters, strict=True):
            overlay.text = letter
            overlay.visible = bool(letter)


def show_orientation(viewer: Any) -> None:
    """Dock the widget under the layer list, where no other widget's tab hides it."""
    if not any(
        isinstance(widget, OrientationWidget) for widget in viewer.window.dock_widgets.values()
    ):
        dock = open_widget(viewer, "orientation", tabify=False).native.parentWidget()
        dock.parentWidget().addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, dock)


def _shows_a_scan(layer_list: Any) -> bool:
    """Return whether the top visible image is a scan, so that the side letters apply to it."""
    shown = [each for each in layer_list if each.visible]
    images = [each for each in shown if isinstance(each, Image) and is_source_image(each)]
    return any(map(is_scan, images[-1:] or shown))


def _best_plane(layer: Any) -> str:
    """Return the plane of acquisition if slices are thick or few, and otherwise axial."""
    counts = np.array(layers.shape_of(layer)[-3:])
    steps = np.where(counts == 1, np.inf, layer.scale[-3:])
    axis = 0
    if steps.max() > THICK * np.median(steps):
        axis = int(steps.argmax())
    elif counts.min() < _MAX_SLAB_FRACTION * np.median(counts):
        axis = int(counts.argmin())
    return list(PLANES)[axis]
