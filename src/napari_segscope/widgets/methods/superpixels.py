"""The widget of a superpixel method: outlines over the image, and a slider for their number."""

import math
from typing import Any

import numpy as np
from napari.layers import Labels
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QSlider

from napari_segscope.core.result import Result
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.methods.method import MethodWidget

_STEPS_A_DECADE = 20
_DECADES = (1, 5)


class SuperpixelWidget(MethodWidget):
    """Runs a superpixel method. Moving the slider starts the live preview."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.listen(self.viewer.layers.events.inserted, self._outline_preview)
        self.table.row_chosen.connect(self._go_to_row)
        if "n_segments" in self.form.fields:
            self.slider = QSlider(Qt.Orientation.Horizontal)
            self.slider.setRange(*(decade * _STEPS_A_DECADE for decade in _DECADES))
            self.slider.setToolTip("Drag to preview fewer or more superpixels.")
            self.slider.valueChanged.connect(self._on_slide)
            self.form.basic.add("Fewer or more", self.slider)
            self.form["n_segments"].changed.connect(self._place_slider)
            self._place_slider(self.form["n_segments"].value)

    def layer_style(self) -> dict[str, Any]:
        """Outlines hide little, and so can be solid."""
        return {"opacity": 1.0}

    def show_labels(self, call: Call, result: Result) -> Labels:
        """Show the labels as outlines. A layer that is written again keeps the look it has."""
        previous = self.output.layer
        layer = super().show_labels(call, result)
        if layer is not previous:
            layer.contour = 1
        if self.extras["mean_colours"].value:  # which would hide outlines from an earlier run
            self.viewer.layers.move(self.viewer.layers.index(layer), len(self.viewer.layers))
        if "n_segments" in self.form.fields:
            self._place_slider(result.report["parameters"]["n_segments"])
        return layer

    def _outline_preview(self) -> None:
        if (layer := self.preview.layer) is not None and layer is self.viewer.layers[-1]:
            layer.contour = 1

    def _on_slide(self, position: int) -> None:
        self.form["n_segments"].value = int(float(f"{10 ** (position / _STEPS_A_DECADE):.2g}"))
        self.preview.switch.value = True

    def _place_slider(self, count: object) -> None:
        if isinstance(count, int) and count > 0 and not self.slider.isSliderDown():
            with QSignalBlocker(self.slider):
                self.slider.setValue(round(math.log10(count) * _STEPS_A_DECADE))

    def _go_to_row(self, row: dict[str, Any]) -> None:
        if (layer := self.output.layer) is None:
            return
        flat = np.flatnonzero(layer.data == row["label"])
        if len(flat):
            pixels = np.transpose(np.unravel_index(flat[:: len(flat) // 999 + 1], layer.data.shape))
            middle = np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()
            layers.go_to(self.viewer, layer, pixels[middle])
