"""The widget of the fuzzy c-means family, which also plots how the fit went."""

from typing import Any

import numpy as np
from magicgui.widgets import ComboBox
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from napari.layers import Labels

from napari_segscope.core.result import Result
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.class_style import colour_of
from napari_segscope.widgets.base.parts import CollapsibleSection, allow_shrinking
from napari_segscope.widgets.base.plot import Plot
from napari_segscope.widgets.methods.method import MethodWidget

_TITLES = {"centres": "Centre", "sizes": "Class size", "conditions": "Condition value"}
_VIEWS = {
    "Centres": (None, "centres"),
    "Class sizes": (None, "sizes"),
    "Condition values": (None, "conditions"),
    "Condition against size": ("sizes", "conditions"),
}
_GROUND_COLOUR = "grey"  # the class that comes out as 0 has none in the layer


class FuzzyWidget(MethodWidget):
    """A method widget with a plot of the passes, a line for each class in its label's colour."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        conditioned = "least_condition" in self.entry.parameters
        self.view = ComboBox(
            choices=[title for title, (_, y) in _VIEWS.items() if conditioned or y != "conditions"],
            tooltip="What to plot for each pass of the fit.",
        )
        allow_shrinking(self.view)
        self.plot = Plot(self)
        self.passes = self.add(CollapsibleSection("Passes", self.view, self.plot))
        self.passes.hide()
        self._history: dict[str, Any] = {}
        self._colours: list[Any] = []
        self.view.changed.connect(self._draw)
        self.passes.heading.toggled.connect(self._draw)

    def show_labels(self, call: Call, result: Result) -> Labels:
        """Show the labels and the table, and offer the passes."""
        layer = super().show_labels(call, result)
        classes = result.classes  # type: ignore[attr-defined]
        self._colours = [
            np.divide(colour_of(layer, label), 255) if label else _GROUND_COLOUR
            for label in classes
        ]
        self._history = result.report["passes"]
        self.passes.show()
        self._draw()
        return layer

    def _draw(self, *_: object) -> None:
        self.plot.draw(self._paint if self._history and self.passes.heading.isChecked() else None)

    def _paint(self, axes: Axes) -> None:
        across, up = _VIEWS[self.view.value]
        y = np.array(self._history[up])
        x = np.array(self._history[across]) if across else np.indices(y.shape[:2])[0] + 1
        for index, colour in enumerate(self._colours):
            axes.plot(x[:, index], y[:, index], color=colour, marker="o", markevery=[-1], ms=4)
        axes.set(xlabel=_TITLES[across] if across else "Pass", ylabel=_TITLES[up])
        if across:
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if up == "sizes":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
