"""The widget of the fuzzy c-means methods, which also plots the iterations of the fit.

A "pass" is one iteration. The methods with the setting `least_condition` weight each pixel by a
"condition value", which is lower in a large class. The plot shows its mean over each class.
"""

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
# Each plot names its quantities on the x and y axes. None stands for the iteration number.
_VIEWS = {
    "Centres": (None, "centres"),
    "Class sizes": (None, "sizes"),
    "Condition values": (None, "conditions"),
    "Condition against size": ("sizes", "conditions"),
}
# The background class is 0 in the layer, so it has no colour there.
_BACKGROUND_COLOUR = "grey"


class FuzzyWidget(MethodWidget):
    """A method widget with a plot of the iterations, with one line for each class.

    The centres of an image with several channels have one line for each class and channel.
    """

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        titles = list(_VIEWS)
        if "least_condition" not in self.entry.parameters:
            titles = [title for title, (_, y_name) in _VIEWS.items() if y_name != "conditions"]
        self.view = ComboBox(
            choices=titles,
            tooltip="What to plot for each pass of the fit.",
        )
        allow_shrinking(self.view)
        self.plot = Plot(self)
        self.passes = self.add(CollapsibleSection("Passes", self.view, self.plot))
        self.passes.hide()
        # Each quantity has one row for each pass and one column for each class.
        self._history: dict[str, Any] = {}
        self._colours: list[Any] = []
        self.view.changed.connect(self._draw)
        self.passes.heading.toggled.connect(self._draw)

    def show_labels(self, call: Call, result: Result) -> Labels:
        """Show the labels and the table, and make the plot available."""
        layer = super().show_labels(call, result)
        classes = result.classes  # type: ignore[attr-defined]
        self._colours = [
            np.divide(colour_of(layer, label), 255) if label else _BACKGROUND_COLOUR
            for label in classes
        ]
        self._history = result.report["passes"]
        self.passes.show()
        self._draw()
        return layer

    def _draw(self, *_: object) -> None:
        self.plot.draw(self._paint if self._history and self.passes.heading.isChecked() else None)

    def _paint(self, axes: Axes) -> None:
        x_name, y_name = _VIEWS[self.view.value]
        y = np.array(self._history[y_name])
        if x_name:
            x = np.array(self._history[x_name])
        else:
            iteration_indices = np.indices(y.shape[:2])[0]
            x = iteration_indices + 1
        for index, colour in enumerate(self._colours):
            axes.plot(x[:, index], y[:, index], color=colour, marker="o", markevery=[-1], ms=4)
        axes.set(xlabel=_TITLES[x_name] if x_name else "Pass", ylabel=_TITLES[y_name])
        if x_name:
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if y_name == "sizes":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
