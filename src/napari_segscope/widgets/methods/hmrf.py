"""The widget of an HMRF method: the paper's presets, and a slider through the merges."""

import copy
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt
from superqt import QLabeledSlider

from napari_segscope.segment.hmrf.methods import PRESETS
from napari_segscope.segment.hmrf.regions import Regions
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.methods.method import MethodOutput, MethodWidget

_SLIDER_REACH = 100
"""Beyond this, or twice the count that was run, the slider would be too fine to aim with."""


class RegionWidget(MethodWidget):
    """Runs an HMRF method. After a run with a number of regions, the slider changes it at once."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._call: Call | None = None
        self.slider = QLabeledSlider(Qt.Orientation.Horizontal)
        self.slider.setToolTip("Move through the merges of the last run, without clustering again.")
        self.slider.valueChanged.connect(self._cut)
        self.form.basic.add("Fewer or more", self.slider)
        self._offer_slider(None)
        self.listen(self.viewer.layers.events.removed, self._on_layer_removed)
        self.form["n_regions"].native.setPlaceholderText("none: keep the classes")
        self.form.changed.connect(self._show_preset)
        self._show_preset()

    def run(self) -> None:
        """Segment the whole image in the background."""
        self._offer_slider(None)
        super().run()

    def show_result(self, call: Call, result: MethodOutput) -> None:
        """Write the layers and fill the table, and offer the slider if there are merges."""
        super().show_result(call, result)
        if isinstance(regions := result.result, Regions) and regions.most > regions.fewest:
            with QSignalBlocker(self.slider):
                reach = max(_SLIDER_REACH, 2 * regions.count)
                self.slider.setRange(regions.fewest, min(regions.most, reach))
                self.slider.setValue(regions.count)
            self._offer_slider(call)

    def _offer_slider(self, call: Call | None) -> None:
        self._call = call
        self.form.basic.set_shown(self.slider, call is not None)

    def _on_layer_removed(self) -> None:
        if self._call and self._call.source not in self.viewer.layers:
            self._offer_slider(None)

    def _cut(self, count: int) -> None:
        if self._call is None or not isinstance(self.result, Regions):
            return
        self.preview.switch.value = False
        self.form["n_regions"].value = count
        call = copy.copy(self._call)
        call.set(n_regions=count)
        with reporting(self.note):
            regions = self.result.cut(count)
            self.extra_layers.remove()
            self.show_labels(call, regions)
            self.tell(regions.summary)

    def _show_preset(self) -> None:
        """Say in each empty field what the preset puts there."""
        image = self.form["image"].value
        is_flat = image is not None and image.ndim == 2  # a volume gets smaller windows
        values = PRESETS.get(self.form["preset"].value, {}) if is_flat else {}
        for name in PRESETS["photograph"].keys() & self.form.fields.keys():
            text = f"preset: {values[name]:g}" if values else "as the preset says"
            field = self.form[name].native
            if name == "window":
                field.setItemText(0, text)
            else:
                field.setPlaceholderText(text)
