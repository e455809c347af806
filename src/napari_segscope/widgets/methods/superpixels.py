"""The widget of a superpixel method: outlines over the image, and a slider for their number."""

import math
from typing import Any

from napari.layers import Labels
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QSlider

from napari_segscope.core.result import Result
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.base.hairlines import Hairlines
from napari_segscope.widgets.methods.method import MethodWidget

# The slider is logarithmic, with this many steps for each factor of ten.
_STEPS_PER_DECADE = 20
# The slider runs between these powers of ten, so from 10 to 100,000 superpixels.
_DECADES = (1, 5)


class SuperpixelWidget(MethodWidget):
    """Runs a superpixel method. Moving the slider starts the live preview."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.outlines = Hairlines(self, lambda: self.preview.layer or self.output.layer)
        self.table.row_chosen.connect(self._go_to_row)
        if "n_segments" in self.form.fields:
            self.slider = QSlider(Qt.Orientation.Horizontal)
            self.slider.setRange(*(decade * _STEPS_PER_DECADE for decade in _DECADES))
            self.slider.setToolTip("Drag to preview fewer or more superpixels.")
            self.slider.valueChanged.connect(self._on_slide)
            self.form.basic.add("Fewer or more", self.slider)
            self.form["n_segments"].changed.connect(self._place_slider)
            self._place_slider(self.form["n_segments"].value)

    def show_labels(self, call: Call, result: Result) -> Labels:
        """Show the labels, and their number on the slider."""
        if "n_segments" in self.form.fields:
            self._place_slider(result.report["parameters"]["n_segments"])
        return super().show_labels(call, result)

    def _on_slide(self, position: int) -> None:
        count = 10 ** (position / _STEPS_PER_DECADE)
        rounded_to_two_digits = float(f"{count:.2g}")
        self.form["n_segments"].value = int(rounded_to_two_digits)
        self.preview.switch.value = True

    def _place_slider(self, count: object) -> None:
        if isinstance(count, int) and count > 0 and not self.slider.isSliderDown():
            with QSignalBlocker(self.slider):
                self.slider.setValue(round(math.log10(count) * _STEPS_PER_DECADE))

    def _go_to_row(self, row: dict[str, Any]) -> None:
        layer = self.output.layer
        if layer is not None:
            layers.go_to_label(self.viewer, layer, row["label"])
