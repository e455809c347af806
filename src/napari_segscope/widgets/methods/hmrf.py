"""The widget of the hidden Markov random field (HMRF) methods.

The widget shows the values of the chosen preset, and has a slider for the number of regions.
"""

import copy
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt
from superqt import QLabeledSlider

from napari_segscope.segment.hmrf.methods import PRESETS
from napari_segscope.segment.hmrf.regions import Regions
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.methods.method import MethodOutput, MethodWidget

# The slider ends at this many regions, or at twice the number of the last run if that is more. A
# longer range would be too fine to aim with.
_SLIDER_MAX_REGIONS = 100


class RegionWidget(MethodWidget):
    """Runs an HMRF method, and then changes the number of regions without a new fit."""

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
        regions = result.result
        if isinstance(regions, Regions) and regions.most > regions.fewest:
            with QSignalBlocker(self.slider):
                max_regions = max(_SLIDER_MAX_REGIONS, 2 * regions.count)
                self.slider.setRange(regions.fewest, min(regions.most, max_regions))
                self.slider.setValue(regions.count)
            self._offer_slider(call)

    def _offer_slider(self, call: Call | None) -> None:
        """Show the slider for the result of this call, or hide it if the call is None."""
        self._call = call
        self.form.basic.set_shown(self.slider, call is not None)

    def _on_layer_removed(self) -> None:
        if self._call and self._call.source not in self.viewer.layers:
            self._offer_slider(None)

    def _cut(self, count: int) -> None:
        """Cut the tree of merges at `count` regions, and show the new labels."""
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
        """Show the preset's value as the placeholder of each empty field."""
        image = self.form["image"].value
        # A volume uses smaller windows than the preset lists, so no values are shown for one.
        is_2d = image is not None and image.ndim == 2
        values = PRESETS.get(self.form["preset"].value, {}) if is_2d else {}
        for name in PRESETS["photograph"].keys() & self.form.fields.keys():
            text = f"preset: {values[name]:g}" if values else "as the preset says"
            field = self.form[name].native
            if name == "window":
                field.setItemText(0, text)
            else:
                field.setPlaceholderText(text)
