"""The widget of a single metric."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from napari_segscope import catalog
from napari_segscope.core.text import number_text
from napari_segscope.metrics.wording import LENGTHS
from napari_segscope.pipeline.recipe import Recipe
from napari_segscope.pipeline.step import Step
from napari_segscope.widgets.adapters.call import NON_ZERO, Call
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.methods.function import FunctionWidget
from napari_segscope.widgets.methods.scores import ScorePanel, ScoreRequest, pairs_of


@dataclass(frozen=True)
class _Outcome:
    """The table and the texts that the widget shows for one run."""

    frame: pd.DataFrame
    pairs: dict[int, int]
    headline: str
    description: str


class MetricWidget(FunctionWidget):
    """Scores the chosen labels, and says what was scored and how to read the number."""

    entry: catalog.Metric
    without = ("match",)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.about.say(f"{self.entry.summary} {range_text(self.entry)}")
        self.scores = ScorePanel(self, self.form, self.run_bar, self._score)
        self.table = self.scores.table

    def call(self) -> Call:
        """Return the call that Run would make, with any automatic pairing resolved."""
        request = self.scores.request(follow=False)
        request.scoring()
        return request.call

    def recipe(self) -> Recipe:
        """Return a recipe of this metric alone, with any automatic pairing resolved."""
        settings = self.call().settings if self.scores.pairing else self.form.settings()
        return Recipe(self.entry.name, settings, self.form["mask"].value == NON_ZERO)

    def show_step(self, step: Step) -> None:
        """Show the settings with their pairing."""
        if self.scores.pairing:
            self.scores.pairing.choose(step.settings["match"])
        super().show_step(step)

    def run(self) -> None:
        """Score in the background."""
        self.scores.clear()
        self._score()

    def _score(self) -> None:
        with reporting(self.note):
            request = self.scores.request()
            self.run_bar.start(lambda: _score(self.entry, request), self._show)

    def _show(self, outcome: _Outcome) -> None:
        self.scores.show(outcome.frame, outcome.pairs)
        self.scores.headline.say(outcome.headline)
        self.note.say(outcome.description)
        self.finished.emit()


def range_text(metric: catalog.Metric) -> str:
    """Return a sentence that gives a metric's range, and says which direction is better."""
    low, high = (f"{end:g}".replace("inf", "∞") for end in metric.bounds)
    direction = "higher" if metric.higher_is_better else "lower"
    return f"From {low} to {high}; {direction} is better."


def title_with_unit(title: str, name: str, unit: str) -> str:
    """Return a score's title, followed by its unit if it has one."""
    units = dict.fromkeys(LENGTHS, unit) | {"snr": "dB"}
    units |= dict.fromkeys(("variation_of_information", "region_entropy"), "bits")
    return f"{title} ({units[name]})" if name in units else title


def _score(metric: catalog.Metric, request: ScoreRequest) -> _Outcome:
    scoring = request.scoring()
    result = metric.function(scoring, None, **request.call.settings)
    title = title_with_unit(metric.title, metric.name, request.unit)
    if isinstance(result, dict):
        frame = pd.DataFrame({"label": list(result), title: list(result.values())})
        names = request.class_names(scoring)
        if names:
            frame.insert(1, "name", [names.get(label, "") for label in result])
        headline = _class_headline(list(result.values()))
    else:
        frame = pd.DataFrame({"metric": [title], "value": [result]})
        headline = ""
    description = request.describe(scoring, [metric.name])
    return _Outcome(frame, pairs_of(scoring), headline, description)


def _class_headline(values: list[float]) -> str:
    if not values:
        return "Both layers hold only 0, so there is no class to score."
    if math.inf in values:
        return "A class that only one layer has is infinitely far away."
    if len(values) == 1:
        return ""
    return f"Mean of {len(values):,} classes: {number_text(fmean(values))}"
