"""Shows two scans together: side by side, blended, or as a checkerboard."""

from contextlib import ExitStack
from enum import StrEnum
from typing import Any

import numpy as np
from napari.layers import Image
from psygnal import Signal
from qtpy.QtCore import QEvent, QSignalBlocker, Qt
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QSizePolicy, QSlider, QVBoxLayout, QWidget

from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.layer_order import keeping_selection
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.roles import is_source_image
from napari_segscope.widgets.adapters.scans import is_scan
from napari_segscope.widgets.base.dock import DockWidget, find_widget
from napari_segscope.widgets.base.overlay_layer import OverlayLayer
from napari_segscope.widgets.base.parts import allow_shrinking
from napari_segscope.widgets.viewing.checkerboard import Checkerboard
from napari_segscope.widgets.viewing.slice_view import SecondScanView
from napari_segscope.widgets.viewing.state import is_opaque, scan_in_view, state_of

_DISPLAY_ATTRIBUTES = "contrast_limits", "colormap", "gamma", "interpolation2d"
# The second view is at least this many screen pixels wide. napari's sliders reserve 270 for the
# canvas, which would squeeze the second view in a narrow window. With this width, both side docks
# still fit in a window of 1110.
_MIN_PANE_WIDTH = 160


class Mode(StrEnum):
    """How the scan under the top one is shown."""

    HIDDEN = "Top one only"
    SIDE_BY_SIDE = "Side by side"
    BLENDED = "Blended"
    CHECKERBOARD = "Checkerboard"


class ScanComparison(QWidget):
    """The controls that show a second scan, which the top scan would otherwise hide.

    Neither scan's layer is changed.
    """

    changed = Signal()

    def __init__(self, dock: DockWidget) -> None:
        super().__init__()
        self._viewer = dock.viewer
        # This is the scan that is shown together with the top scan.
        self.other: Image | None = None
        self._candidates: list[Image] = []
        self._chosen_mode: Mode | None = None
        self._chosen_other: Image | None = None
        self._overlay = OverlayLayer(dock)
        self._overlay_key: object = None
        self._connections = ExitStack()
        self.modes = QComboBox()
        self.modes.addItems(list(map(str, Mode)))
        self.modes.setToolTip("How to show a second scan with the top one.")
        self.modes.textActivated.connect(self.set_mode)
        self.others = QComboBox()
        self.others.setToolTip("The second scan.")
        self.others.activated.connect(self._on_other)
        self.blend = QSlider(Qt.Orientation.Horizontal)
        self.blend.setRange(0, 100)
        self.blend.setValue(50)
        self.blend.setToolTip("How much of the second scan shows.")
        self.blend.valueChanged.connect(self._copy_display)
        line = QHBoxLayout(self)
        line.setContentsMargins(0, 0, 0, 0)
        line.setSpacing(3)
        for part in (self.modes, self.others, self.blend):
            allow_shrinking(part, lists_names=part is self.others)
            line.addWidget(part, 1)
        self.hide()
        dock.on_close(self._connections.close)
        dock.on_close(lambda: state_of(self._viewer).show_beside(None))

    def set_mode(self, mode: str) -> None:
        """Show the two scans in this mode, and use the mode for later pairs too."""
        self._chosen_mode = Mode(mode)
        self.refresh()

    def refresh(self) -> None:
        """Update the comparison for the current layers.

        This may add or remove a layer, so it must not be called during an event of the layer list.
        """
        top = scan_in_view(self._viewer.layers)
        is_sliced = self._viewer.dims.ndisplay == 2 and not self._viewer.canvas.grid.enabled
        self._candidates = self._hidden_by(top) if top is not None and is_sliced else []
        if self._chosen_other not in self._viewer.layers:
            self._chosen_other = None
        other = None
        mode = Mode.HIDDEN
        if top is not None and self._candidates:
            is_chosen = self._chosen_other in self._candidates
            other = self._chosen_other if is_chosen else self._candidates[0]
            assert other is not None
            mode = self._chosen_mode or self._default_mode(top, other)
        self._show_choices(mode, other)
        self.other = None if mode is Mode.HIDDEN else other
        state_of(self._viewer).show_beside(other if mode is Mode.SIDE_BY_SIDE else None)
        self._overlay_other(mode, top)
        self.changed.emit()

    def _hidden_by(self, top: Image) -> list[Image]:
        """Return the scans that overlap the top scan, with the best one to compare first."""
        below = [each for each in reversed(self._viewer.layers) if each is not top]
        scans = [each for each in below if is_opaque(each) and is_scan(each) and not each.rgb]
        # A registered scan is to be compared with its target, rather than with its own source.
        record = record_of(top)
        target = record.image and record.image()
        provenance = record.provenance
        inputs = provenance.inputs.get(provenance.step.entry.first, ()) if provenance else ()
        sources = {each.name for each in inputs}
        overlapping = (each for each in scans if _overlap(each, top))
        return sorted(overlapping, key=lambda each: (each.name in sources, each is not target))

    def _default_mode(self, top: Image, other: Image) -> Mode:
        """Return side by side for two opened scans, except during a review.

        The scan under a case in Review was opened earlier, and may belong to another patient.
        """
        is_reviewing = find_widget(self._viewer, "review") is not None
        has_two_files = is_source_image(other) and (
            is_source_image(top) or len(self._candidates) > 1
        )
        return Mode.SIDE_BY_SIDE if has_two_files and not is_reviewing else Mode.HIDDEN

    def _show_choices(self, mode: Mode, other: Image | None) -> None:
        self.setVisible(other is not None)
        self.blend.setVisible(mode is Mode.BLENDED)
        self.modes.setCurrentText(mode)
        with QSignalBlocker(self.others):
            self.others.clear()
            self.others.addItems([each.name for each in self._candidates])
            self.others.setCurrentText("" if other is None else other.name)

    def _on_other(self, index: int) -> None:
        self._chosen_other = self._candidates[index]
        self.refresh()

    def _overlay_other(self, mode: Mode, top: Image | None) -> None:
        """Show the second scan as a blend or a checkerboard, in a layer just above the top scan."""
        other = self.other
        layer_list = self._viewer.layers
        if other is None or mode is Mode.SIDE_BY_SIDE:
            self._remove_overlay()
            return
        overlay_key = mode, other, id(other.data), layers.index_to_world(other).tobytes()
        if overlay_key != self._overlay_key:
            self._remove_overlay()
            self._add_overlay(mode, other)
            self._overlay_key = overlay_key
        overlay = self._overlay.layer
        if overlay not in layer_list:
            # The user has deleted the layer.
            self.set_mode(Mode.HIDDEN)
        elif layer_list.index(overlay) != layer_list.index(top) + 1:
            with keeping_selection(self._viewer):
                layer_list.move(layer_list.index(overlay), layer_list.index(top) + 1)

    def _add_overlay(self, mode: Mode, other: Image) -> None:
        data = other.data
        if mode is Mode.CHECKERBOARD:
            data = Checkerboard(data, tuple(other.extent.step[-3:]))
        display = {name: getattr(other, name) for name in _DISPLAY_ATTRIBUTES}
        self._overlay.show(
            Image, data, other, f"{other.name} ({mode.lower()})", rgb=False, **display
        )
        for name in _DISPLAY_ATTRIBUTES:
            other.events[name].connect(self._copy_display)
            self._connections.callback(other.events[name].disconnect, self._copy_display)
        self._copy_display()

    def _remove_overlay(self) -> None:
        self._connections.close()
        self._overlay.remove()
        self._overlay_key = None

    def _copy_display(self, _: Any = None) -> None:
        """Give the overlay the contrast and the colours of the second scan."""
        overlay = self._overlay.layer
        if overlay is None or self.other is None:
            return
        display = {name: getattr(self.other, name) for name in _DISPLAY_ATTRIBUTES}
        is_chequered = isinstance(overlay.data, Checkerboard)
        display["opacity"] = 1 if is_chequered else self.blend.value() / 100
        for name, value in display.items():
            if getattr(overlay, name) != value:
                setattr(overlay, name, value)


class SecondScanPane(QWidget):
    """The pane to the right of napari's canvas, which shows the second scan at the same size."""

    def __init__(self, dock: DockWidget, canvas: QWidget) -> None:
        window: Any = canvas.window()
        super().__init__(window.centralWidget())
        self._viewer = dock.viewer
        self._canvas = canvas
        self._row = window.centralWidget().layout()
        self.view = SecondScanView(dock)
        column = QVBoxLayout(self)
        column.setContentsMargins(2, 0, 0, 0)
        column.addWidget(self.view, 1)
        column.addStretch(0)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMinimumWidth(_MIN_PANE_WIDTH)
        self.hide()
        self._row.addWidget(self, 1)
        canvas.installEventFilter(self)
        dock.listen(state_of(dock.viewer).beside_changed, self._follow_state)
        dock.on_close(self.deleteLater)
        dock.on_close(lambda: self._set_shown(False))

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Keep the pane aligned with the canvas, which has napari's sliders below it."""
        if event.type() == QEvent.Type.Resize:
            self._align()
        return False

    def _align(self) -> None:
        top = self._canvas.mapTo(self.parentWidget(), self._canvas.rect().topLeft()).y()
        self.setContentsMargins(0, top - self._row.contentsRect().top(), 0, 0)
        self.view.setMaximumHeight(self._canvas.height())

    def _follow_state(self) -> None:
        self._set_shown(state_of(self._viewer).beside is not None)

    def _set_shown(self, is_shown: bool) -> None:
        was_shown = not self.isHidden()
        if is_shown == was_shown:
            return
        before = min(self._viewer.canvas.size)
        zoom = self._viewer.scene.camera.zoom
        self._row.setStretch(0, int(is_shown))
        self.setVisible(is_shown)
        self._row.activate()
        self._align()
        # The canvas has another size now, and should show as much of the scan as it did.
        self._viewer.scene.camera.zoom = zoom * min(self._viewer.canvas.size) / max(before, 1)


def _overlap(one: Image, other: Image) -> bool:
    """Return whether two scans overlap in space, to within half a voxel."""
    low = np.maximum(one.extent.world[0, -3:], other.extent.world[0, -3:])
    high = np.minimum(one.extent.world[1, -3:], other.extent.world[1, -3:])
    tolerance = np.maximum(one.extent.step[-3:], other.extent.step[-3:]) / 2
    return bool((low <= high + tolerance).all())
