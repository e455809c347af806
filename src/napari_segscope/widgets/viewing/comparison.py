"""Two scans in one view: side by side, blended, or as a checkerboard."""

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
from napari_segscope.widgets.viewing.slice_view import CanvasTwin
from napari_segscope.widgets.viewing.state import is_opaque, scan_in_view, state_of

_LOOK = "contrast_limits", "colormap", "gamma", "interpolation2d"
# In screen pixels. napari's sliders keep 270 for the canvas, which in a narrow window would leave
# the twin a sliver. With this much, both side docks still fit a window of 1110.
_LEAST_TWIN_WIDTH = 160


class Mode(StrEnum):
    """How the scan under the top one is shown."""

    HIDDEN = "Top one only"
    SIDE_BY_SIDE = "Side by side"
    BLENDED = "Blended"
    CHECKERBOARD = "Checkerboard"


class ScanComparison(QWidget):
    """Shows a scan that the top one hides. It changes neither of their layers."""

    changed = Signal()

    def __init__(self, dock: DockWidget) -> None:
        super().__init__()
        self._viewer = dock.viewer
        self.other: Image | None = None
        """The scan that is shown with the top one."""
        self._candidates: list[Image] = []
        self._chosen_mode: Mode | None = None
        self._chosen_other: Image | None = None
        self._overlay = OverlayLayer(dock)
        self._overlaid: object = None
        self._links = ExitStack()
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
        self.blend.valueChanged.connect(self._copy_look)
        line = QHBoxLayout(self)
        line.setContentsMargins(0, 0, 0, 0)
        line.setSpacing(3)
        for part in (self.modes, self.others, self.blend):
            allow_shrinking(part)
            line.addWidget(part, 1)
        self.hide()
        dock.on_close(self._links.close)
        dock.on_close(lambda: state_of(self._viewer).show_beside(None))

    def set_mode(self, mode: str) -> None:
        """Show the two scans in this way, and any later two as well."""
        self._chosen_mode = Mode(mode)
        self.refresh()

    def refresh(self) -> None:
        """Follow the layers. It adds and removes one, so no event of the list may be under way."""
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
        """The scans under the top one that overlap it, the likeliest partner first."""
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
        """Under a case in Review lies whatever was open before, which may be another patient."""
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
        """Blend or chequer the other scan in a layer of its own, just above the top one."""
        other = self.other
        stack = self._viewer.layers
        if other is None or mode is Mode.SIDE_BY_SIDE:
            self._remove_overlay()
            return
        wanted = mode, other, id(other.data), layers.index_to_world(other).tobytes()
        if wanted != self._overlaid:
            self._remove_overlay()
            self._add_overlay(mode, other)
            self._overlaid = wanted
        overlay = self._overlay.layer
        if overlay not in stack:
            # The user has deleted the layer.
            self.set_mode(Mode.HIDDEN)
        elif stack.index(overlay) != stack.index(top) + 1:
            with keeping_selection(self._viewer):
                stack.move(stack.index(overlay), stack.index(top) + 1)

    def _add_overlay(self, mode: Mode, other: Image) -> None:
        data = other.data
        if mode is Mode.CHECKERBOARD:
            data = Checkerboard(data, tuple(other.extent.step[-3:]))
        look = {name: getattr(other, name) for name in _LOOK}
        self._overlay.show(Image, data, other, f"{other.name} ({mode.lower()})", rgb=False, **look)
        for name in _LOOK:
            other.events[name].connect(self._copy_look)
            self._links.callback(other.events[name].disconnect, self._copy_look)
        self._copy_look()

    def _remove_overlay(self) -> None:
        self._links.close()
        self._overlay.remove()
        self._overlaid = None

    def _copy_look(self, _: Any = None) -> None:
        overlay = self._overlay.layer
        if overlay is None or self.other is None:
            return
        look = {name: getattr(self.other, name) for name in _LOOK}
        is_chequered = isinstance(overlay.data, Checkerboard)
        look["opacity"] = 1 if is_chequered else self.blend.value() / 100
        for name, value in look.items():
            if getattr(overlay, name) != value:
                setattr(overlay, name, value)


class TwinPane(QWidget):
    """Holds the canvas's twin to its right, at the same height and width."""

    def __init__(self, dock: DockWidget, canvas: QWidget) -> None:
        window: Any = canvas.window()
        super().__init__(window.centralWidget())
        self._viewer = dock.viewer
        self._canvas = canvas
        self._row = window.centralWidget().layout()
        self.view = CanvasTwin(dock)
        column = QVBoxLayout(self)
        column.setContentsMargins(2, 0, 0, 0)
        column.addWidget(self.view, 1)
        column.addStretch(0)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMinimumWidth(_LEAST_TWIN_WIDTH)
        self.hide()
        self._row.addWidget(self, 1)
        canvas.installEventFilter(self)
        dock.listen(state_of(dock.viewer).beside_changed, self._follow_state)
        dock.on_close(self.deleteLater)
        dock.on_close(lambda: self._set_shown(False))

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Keep level with the canvas, which has napari's sliders under it."""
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
        if is_shown != self.isHidden():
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
    low = np.maximum(one.extent.world[0, -3:], other.extent.world[0, -3:])
    high = np.minimum(one.extent.world[1, -3:], other.extent.world[1, -3:])
    slack = np.maximum(one.extent.step[-3:], other.extent.step[-3:]) / 2
    return bool((low <= high + slack).all())
