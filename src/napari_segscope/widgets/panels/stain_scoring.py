"""The part of Measure that sets the DAB threshold, below a histogram of the objects."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from napari.layers import Labels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QLabel, QVBoxLayout, QWidget
from superqt import QLabeledDoubleSlider

from napari_segscope.core.object_names import NEGATIVE_COLOUR, POSITIVE_COLOUR
from napari_segscope.measure.positivity import scores_sentence
from napari_segscope.measure.stains import DAB_THRESHOLD, with_positive
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, column, row
from napari_segscope.widgets.base.plot import Plot
from napari_segscope.widgets.model.connections import connected
from napari_segscope.widgets.model.object_class_tracker import (
    can_have_classes,
    dab_threshold,
    has_colours,
    object_class_tracker,
)

# The slider and the histogram end at this optical density, where a tenth of the light gets through.
_MAX_DENSITY = 1.0
_DECIMALS = 2
_N_BINS = 50
_PLOT_HEIGHT = 120
# The plot is drawn once the slider has rested for this many milliseconds, so that drawing does not
# delay the objects' colours.
_PLOT_DELAY_MS = 40


class StainScoring(QWidget):
    """The controls for scoring DAB, shown for objects on a colour image.

    The threshold belongs to the layer, and is saved with it.
    """

    def __init__(self, dock: DockWidget) -> None:
        super().__init__()
        self._viewer = dock.viewer
        self._class_tracker = object_class_tracker(dock.viewer)
        self._layer: Labels | None = None
        self.switch = QCheckBox("Score the brown stain (DAB)")
        self.switch.setToolTip("Call each object positive or negative, as for a Ki-67 index.")
        self.plot = Plot(dock, _PLOT_HEIGHT)
        self.slider: Any = QLabeledDoubleSlider(Qt.Orientation.Horizontal)
        self.slider.setDecimals(_DECIMALS)
        self.slider.setRange(0, _MAX_DENSITY)
        self.slider.setSingleStep(10**-_DECIMALS)
        self.slider.setToolTip("An object is positive above this mean optical density of DAB.")
        self.note = Note()
        self._controls = column(self.plot, row(QLabel("Threshold"), self.slider))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for part in (self.switch, self._controls, self.note):
            layout.addWidget(part)
        self._plot_soon = single_shot(self, self._draw, _PLOT_DELAY_MS)
        self.switch.clicked.connect(self.set_scoring)
        self.slider.valueChanged.connect(self.set_threshold)
        self.plot.clicked.connect(lambda density, _: self.slider.setValue(density))
        dock.keep_open(connected(self._class_tracker.updated, self._show))
        dock.keep_open(connected(self._class_tracker.failed, self.note.explain))
        dock.on_close(partial(self.follow, None))
        self.follow(None)

    def follow(self, layer: Labels | None) -> None:
        """Show the threshold of this layer from now on."""
        can_score = (
            layer is not None and can_have_classes(layer) and has_colours(layer, self._viewer)
        )
        self._layer = layer if can_score else None
        self.setVisible(can_score)
        self._show()

    def set_scoring(self, is_on: bool) -> None:
        """Start scoring with the threshold last used in the study, or stop scoring."""
        if self._layer is None or is_on == (dab_threshold(self._layer) is not None):
            return
        usual = self._class_tracker.usual_threshold(self._layer)
        if not is_on:
            self.set_threshold(None)
        else:
            self.set_threshold(DAB_THRESHOLD if usual is None else usual)

    def set_threshold(self, threshold: float | None) -> None:
        """Set the optical density threshold for all regions of a run. None stops scoring."""
        if self._layer is None:
            return
        rounded = None if threshold is None else round(threshold, _DECIMALS)
        with reporting(self.note):
            for layer in lineage.labels_of_same_run(self._layer, self._viewer.layers):
                if rounded != dab_threshold(layer):
                    self._class_tracker.change(
                        layer, lambda old: old.changed(dab_threshold=rounded)
                    )
                    self._show()

    def _scored(self) -> pd.DataFrame | None:
        """Return each object's DAB density and class, or None if they are not available yet."""
        threshold = None if self._layer is None else dab_threshold(self._layer)
        if self._layer is None or threshold is None or self._layer not in self._viewer.layers:
            return None
        features = self._class_tracker.features(self._layer)
        return None if features is None else with_positive(features[["dab"]], threshold)

    def _show(self) -> None:
        threshold = None if self._layer is None else dab_threshold(self._layer)
        self.switch.setChecked(threshold is not None)
        self._controls.setVisible(threshold is not None)
        if threshold is None:
            self.note.say("")
            return
        self.slider.blockSignals(True)
        self.slider.setValue(threshold)
        self.slider.blockSignals(False)
        with reporting(self.note):
            scored = self._scored()
            self.note.say("Measuring…" if scored is None else scores_sentence(scored))
            self._plot_soon.start()

    def _draw(self) -> None:
        with reporting(self.note):
            scored = self._scored()
            if scored is not None:
                self.plot.draw(partial(_draw_histogram, scored, self.slider.value()))


def _draw_histogram(scored: pd.DataFrame, threshold: float, axes: Axes) -> None:
    densities = scored["dab"].clip(0, _MAX_DENSITY)
    edges = np.linspace(0, _MAX_DENSITY, _N_BINS + 1)
    baseline = np.zeros(_N_BINS)
    for is_positive, colour in ((False, NEGATIVE_COLOUR), (True, POSITIVE_COLOUR)):
        counts, _ = np.histogram(densities[scored["positive"] == is_positive], edges)
        axes.stairs(
            baseline + counts, edges, baseline=baseline, fill=True, color=np.divide(colour, 255)
        )
        baseline = baseline + counts
    axes.axvline(threshold, color=axes.xaxis.label.get_color(), linewidth=1)
    ticks = np.linspace(0, _MAX_DENSITY, 5)
    axes.set_xticks(ticks, [*(f"{each:g}" for each in ticks[:-1]), f"≥{_MAX_DENSITY:g}"])
    axes.set(xlim=(0, _MAX_DENSITY), xlabel="Mean optical density of DAB", ylabel="Objects")
