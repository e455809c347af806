"""The fields for a scan's window and level, which set its contrast limits, with presets."""

import math
from contextlib import ExitStack

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QAbstractSpinBox, QComboBox, QDoubleSpinBox, QHBoxLayout, QLabel, QWidget

from napari_segscope.io.inference import contrast_named
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.display_window import (
    CT_PRESETS,
    Window,
    robust_window,
    sample_of,
)
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scans import is_scan
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.parts import allow_shrinking
from napari_segscope.widgets.viewing.mouse import set_window
from napari_segscope.widgets.viewing.state import scan_in_view, state_of

FROM_FILE = "From the file"
AUTOMATIC = "Automatic"
FULL_RANGE = "Full range"

_HINT = "Or drag in any view with the right or the middle button."
# The fields accept any value up to this magnitude, which is in effect no limit.
_MAX_VALUE = 1e12
# The fields show the width to this many significant digits.
_DIGITS = 3


class WindowControls(QWidget):
    """A list of presets, and fields for the width and the level.

    They act on the scan that was last selected or dragged on, or else on the scan in view.
    """

    def __init__(self, dock: DockWidget) -> None:
        super().__init__()
        self._viewer = dock.viewer
        self.image: Image | None = None
        self._connections = ExitStack()
        self.presets = QComboBox()
        self.presets.setPlaceholderText("Window")
        self.presets.textActivated.connect(self.apply_preset)
        self.width_field = self._field()
        self.level_field = self._field()
        line = QHBoxLayout(self)
        line.setContentsMargins(0, 0, 0, 0)
        line.setSpacing(3)
        allow_shrinking(self.presets)
        line.addWidget(self.presets, 3)
        for letter, field in (("W", self.width_field), ("L", self.level_field)):
            line.addWidget(QLabel(letter))
            line.addWidget(field, 2)

        dock.listen(dock.viewer.layers.selection.events.active, self.follow_view)
        dragged = state_of(dock.viewer).window_dragged
        dragged.connect(self._choose)
        dock.on_close(lambda: dragged.disconnect(self._choose))
        dock.on_close(lambda: self._choose(None))

    def follow_view(self) -> None:
        """Choose the image again, after the layers or their selection have changed."""
        layer_list = self._viewer.layers
        active = layer_list.selection.active
        is_selected = isinstance(active, Image) and active.visible and is_scan(active)
        self._choose(active if is_selected and active in layer_list else scan_in_view(layer_list))

    def apply_preset(self, name: str) -> None:
        """Show the image with one of the listed windows."""
        window = None if self.image is None else _preset(self.image, name)
        if self.image is not None and window is not None:
            set_window(self.image, window)
            self.presets.setCurrentText(name)

    def _field(self) -> QDoubleSpinBox:
        field = QDoubleSpinBox()
        field.setRange(-_MAX_VALUE, _MAX_VALUE)
        field.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
        field.setStyleSheet("padding: 1px 2px; min-width: 44px")
        field.setKeyboardTracking(False)
        field.valueChanged.connect(self._on_typed)
        allow_shrinking(field)
        return field

    def _choose(self, image: Image | None) -> None:
        self.setEnabled(image is not None)
        if image is self.image:
            return
        self._connections.close()
        self.image = image
        self.presets.clear()
        if image is None:
            return
        stated = [FROM_FILE] if record_of(image).stated_window else []
        self.presets.addItems([*stated, AUTOMATIC, FULL_RANGE, *CT_PRESETS])
        self.presets.view().setMinimumWidth(130)  # type: ignore[union-attr]
        self.presets.setToolTip(f"A preset for the window. {_HINT}")
        self.width_field.setToolTip(f"Window width. {_HINT}")
        self.level_field.setToolTip(f"Window level. {_HINT}")
        image.events.contrast_limits.connect(self._show_window)
        self._connections.callback(image.events.contrast_limits.disconnect, self._show_window)
        self._show_window()

    def _show_window(self) -> None:
        assert self.image is not None
        window = Window(*self.image.contrast_limits)
        magnitude = math.floor(math.log10(window.width))
        decimals = max(_DIGITS - 1 - magnitude, 0)
        for field, value in ((self.width_field, window.width), (self.level_field, window.level)):
            with QSignalBlocker(field):
                field.setDecimals(decimals)
                field.setSingleStep(10.0 ** (magnitude - 1))
                field.setValue(value)
        named = {FROM_FILE: record_of(self.image).stated_window, **CT_PRESETS}
        name = next((name for name, preset in named.items() if preset == window), "")
        self.presets.setCurrentIndex(self.presets.findText(name))

    def _on_typed(self) -> None:
        if self.image is None:
            return
        width = self.width_field.value()
        if width > 0:
            set_window(self.image, Window.around(self.level_field.value(), width))
        self._show_window()


def _preset(image: Image, name: str) -> Window | None:
    """Return the window of a preset for this image, or None if the preset does not apply."""
    if name in CT_PRESETS:
        return CT_PRESETS[name]
    if name == FROM_FILE:
        return record_of(image).stated_window
    pixels = layers.pixels(image)
    if name == AUTOMATIC:
        return robust_window(sample_of(pixels), is_flair=contrast_named(image.name) == "FLAIR")
    is_finite = np.isfinite(pixels)
    if not is_finite.any():
        return None
    start = pixels.flat[is_finite.argmax()]
    low = np.min(pixels, where=is_finite, initial=start)
    high = np.max(pixels, where=is_finite, initial=start)
    return Window(float(low), float(high))
