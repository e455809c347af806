"""Evaluate: every score that applies, a map of the mistakes, and a plot of them."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from napari.utils import DirectLabelColormap
from qtpy.QtWidgets import QLabel

from napari_segscope import catalog
from napari_segscope.core import progress
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.metrics.evaluation import evaluate, holds_objects
from napari_segscope.metrics.mistakes import MISTAKES, confusion_matrix, error_map
from napari_segscope.metrics.object_matching import (
    OBJECT_COUNTS,
    OBJECT_MISTAKES,
    Matching,
    object_error_map,
)
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.study.evaluation.score_names import is_higher_better, title_of
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.class_style import features_of
from napari_segscope.widgets.adapters.layer_order import bring_forward
from napari_segscope.widgets.adapters.layers import fill_canvas
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.form import Form
from napari_segscope.widgets.base.parts import Note, button
from napari_segscope.widgets.base.plot import Plot
from napari_segscope.widgets.evaluate.case_layers import CaseLayers, show_most_different_slice
from napari_segscope.widgets.evaluate.folders import StudyScores
from napari_segscope.widgets.methods.metric import title_with_unit
from napari_segscope.widgets.methods.pairing import AutomaticPairing
from napari_segscope.widgets.methods.scores import ScorePanel, ScoreRequest, pairs_of
from napari_segscope.widgets.panels.agreement import open_agreement

if TYPE_CHECKING:
    from napari_segscope.study.evaluation.study import ScoredLabels

# These are the colours of the error map's values. They differ in lightness too, so that they can be
# told apart with every common colour blindness. None is pink or purple, which H&E would hide.
_COLOURS: dict[Any, Any] = {
    None: "transparent",
    1: "#648fff",
    2: "#ffb000",
    3: "#00802f",
    4: "#00e0b0",
}
_COLOUR_NAMES = {1: "blue", 2: "gold", 3: "dark green", 4: "mint"}

# These titles are short enough for the dock, where the usual ones are not.
_SHORT_TITLES = {
    "misclassification_error": "Misclassification",
    "hausdorff": "Hausdorff",
    "average_surface_distance": "Avg surface dist.",
    "boundary_displacement_error": "BDE",
    "variation_of_information": "VoI",
    "global_consistency_error": "GCE",
    "undersegmentation_error": "Undersegmentation",
    "snr": "SNR",
}
# The confusion matrix shows at most this many classes.
_MAX_CLASSES_PLOTTED = 9
# Object F1 is plotted at these thresholds of intersection over union.
_IOU_THRESHOLDS = tuple(step / 20 for step in range(2, 20))
# About this many characters of class names fit side by side under the confusion matrix.
_MAX_AXIS_CHARACTERS = 48


@dataclass(frozen=True)
class _Outcome:
    """The scores, the error map and the plot, as a worker thread hands them to the dock."""

    frame: pd.DataFrame
    pairs: dict[int, int]
    description: str
    mistakes: Array | None = None
    legend: dict[int, str] = field(default_factory=dict)
    draw_plot: Callable[[Axes], None] | None = None


class EvaluateWidget(DockWidget):
    """Scores labels against references, against the image, or both."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.add(Note("Score labels against a reference or the image."))
        self.folders = self.add(StudyScores(self, self._open_case))
        self._case_layers = CaseLayers(self.viewer)
        self.form = self.add(Form(self, catalog.EVALUATE, without=("match", "metrics")))
        self.run_bar = self.add_run_bar("Evaluate", self.run)
        self.note = self.run_bar.note
        self.scores = ScorePanel(self, self.form, self.run_bar, self._score)
        self.table = self.scores.table
        self.error_map = Output(self.viewer)
        self._hid_map = False
        """Whether this dock hid an outdated error map, and must show the next one."""
        self._is_asked_for = False
        """Whether the next scores follow a press of the button, rather than an edit."""
        self.legend = self.add(QLabel())
        self.legend.setWordWrap(True)
        self.plot = self.add(Plot(self, height=220))
        self.add(button("Agreement between annotators…", self._open_agreement))
        self.form.changed.connect(self._hide_map_and_plot)
        self.table.blanked.connect(self._hide_map_and_plot)
        self._hide_map_and_plot()
        self._suggest_inputs()
        self.folders.set_open(self.form["labels"].value is None)

    def _open_agreement(self) -> None:
        """Go on to Agreement, with any folders that are chosen here."""
        folders = [*self.folders.truth.paths, *self.folders.methods]
        open_agreement(self.viewer, folders=folders or None)

    def _open_case(self, scored: "ScoredLabels") -> str:
        """Show a case of a study, score it as the study did, and return a sentence about it."""
        self.error_map.remove()
        masks = [scored.mask] if scored.mask else []
        images = [scored.image] if scored.image else []
        added = self._case_layers.show([*images, *masks, *scored.references, scored.labels])
        # The layers come in the order of the files, but one image file may give several layers.
        n_label_layers = len(masks) + len(scored.references) + 1
        image_layers = added[:-n_label_layers]
        *references, labels = added[len(image_layers) + len(masks) :]
        self.form["labels"].value = labels
        self.form["truth"].value = references[0] if references else None
        self.form["more_references"].value = references[1:]
        self.form["image"].value = None if references else image_layers[0]
        self.form["mask"].value = added[len(image_layers)] if masks else None
        self.form["kind"].value = "objects" if scored.kind == "objects" else "classes"
        if self.scores.pairing:
            self.scores.pairing.choose(True if scored.kind == "regions" else scored.pairs or False)
        if references:
            show_most_different_slice(self.viewer, labels, references[0])
        fill_canvas(self.viewer, labels)
        self.run()
        if not references:
            return scored.description
        names = OBJECT_MISTAKES if scored.kind == "objects" else MISTAKES
        legend = ", ".join(f"{_COLOUR_NAMES[value]} is {name}" for value, name in names.items())
        return f"{scored.description} In the error map, {legend}."

    def _suggest_inputs(self) -> None:
        """Start on the image that the labels came from, and on the only likely reference."""
        labels = self.form["labels"].value
        if labels is None:
            return
        images = [each for each in self.form["image"].choices if each is not None]
        own = lineage.image_of(labels, self.viewer.layers)
        if own:
            images = [own]
        others = self.form["labels"].choices
        references = [
            each for each in others if each is not labels and not lineage.is_computed(each)
        ]
        for name, likely in (("image", images), ("truth", references)):
            if len(likely) == 1:
                self.form[name].value = likely[0]

    def _hide_map_and_plot(self) -> None:
        self.legend.hide()
        self.plot.draw(None)
        mistakes = self.error_map.layer
        if mistakes is not None and mistakes.visible:
            mistakes.visible = False
            self._hid_map = True

    def run(self) -> None:
        """Score in the background."""
        self.scores.clear()
        self._hide_map_and_plot()
        self._is_asked_for = True
        self._score()

    def _score(self) -> None:
        with reporting(self.note):
            request = self.scores.request()
            self.run_bar.start(lambda: _evaluate(request), partial(self._show, request))

    def _show(self, request: ScoreRequest, outcome: _Outcome) -> None:
        source = request.call.source
        names = outcome.legend.items()
        swatches = (f'<font color="{_COLOURS[k]}">■</font> {name}' for k, name in names)
        legend = "Errors: " + " ".join(swatches)
        # An edit does not bring back a map that was deleted, which would interrupt the user's tool.
        has_map = self._is_asked_for or self.error_map.layer is not None
        if legend != self.legend.text():
            # The values of the earlier error map mean something else.
            self.error_map.remove()
            self.legend.setText(legend)
        if outcome.mistakes is not None and has_map:
            mistakes = self.error_map.labels(
                outcome.mistakes,
                source,
                f"{source.name} errors",
                record=LayerRecord(is_overlay=True, describes=(weakref.ref(source),)),
                view=request.call.view,
                features=features_of(outcome.legend),
                colormap=DirectLabelColormap(color_dict=dict(_COLOURS)),
                opacity=1,
            )
            if self._is_asked_for:
                # Other labels are hidden, since their colours could be taken for mistakes.
                bring_forward(self.viewer, mistakes)
            mistakes.visible |= self._hid_map
            self._hid_map = False
            self._is_asked_for = False
            self.legend.show()
        self.plot.draw(outcome.draw_plot)
        self.scores.show(outcome.frame, outcome.pairs)
        self.note.say(outcome.description)


def _evaluate(request: ScoreRequest) -> _Outcome:
    scoring = request.scoring()
    as_objects = _should_score_objects(request, scoring)
    if as_objects:
        scoring.pair(False)
        request = replace(request, match=None)
    table = evaluate(scoring, kind="objects" if as_objects else "classes")
    description = request.describe(scoring, set(table["metric"]))
    if len(scoring.comparisons) > 1:
        description += " The pictures show the first reference."
    if table["label"].nunique() > _MAX_CLASSES_PLOTTED:
        # The scores of the whole image go first, so that they are not lost among the classes.
        table = table.sort_values("label", key=pd.notna, kind="stable")
    if as_objects:
        # Counts show without decimals.
        rows = zip(table["metric"], table["value"], strict=True)
        shown = [int(value) if name in OBJECT_COUNTS else value for name, value in rows]
        table["value"] = pd.Series(shown, dtype=object)
    titles = {name: _title(name, request.unit) for name in table["metric"].unique()}
    table["metric"] = table["metric"].map(titles)
    if table["label"].isna().all():
        del table["label"]
    outcome = partial(_Outcome, table, pairs_of(scoring), description)
    if not scoring.comparisons:
        return outcome()

    progress.report("Drawing the mistakes", 1)
    first = scoring.comparisons[0]
    names = request.class_names(scoring)
    if as_objects:
        objects = first.by_object.table
        curve = [Matching(objects, iou).scores()["f1"] for iou in _IOU_THRESHOLDS]
        return outcome(scoring.apply(object_error_map), OBJECT_MISTAKES, partial(_plot_f1, curve))
    confusion = confusion_matrix(first.confusion, _MAX_CLASSES_PLOTTED).rename(
        index=names, columns=names
    )
    return outcome(scoring.apply(error_map), MISTAKES, partial(_plot_confusion, confusion))


def _should_score_objects(request: ScoreRequest, scoring: Scoring) -> bool:
    """Return whether to score the labels as objects, and not as classes.

    With the kind "auto", a user who chose how to pair the ids is taken to mean classes.
    """
    kind = request.call.settings["kind"]
    match = request.match
    if kind != "auto" or not isinstance(match, AutomaticPairing):
        return kind == "objects" and bool(scoring.comparisons)
    are_known_objects = match.computed and match.kind is Kind.OBJECTS
    return match.kind is Kind.OBJECTS and holds_objects(
        scoring, labels_are_objects=are_known_objects
    )


def _title(name: str, unit: str) -> str:
    title = _SHORT_TITLES.get(name, title_of(name))
    return f"{title_with_unit(title, name, unit)} {'↑' if is_higher_better(name) else '↓'}"


def _plot_f1(scores: list[float], axes: Axes) -> None:
    axes.plot(_IOU_THRESHOLDS, scores, color=_COLOURS[1], marker=".")
    axes.set(xlabel="Least IoU of a match", ylabel="Object F1", xlim=(0, 1), ylim=(0, 1.03))


def _plot_confusion(counts: pd.DataFrame, axes: Axes) -> None:
    shares = counts.to_numpy() / np.maximum(counts.to_numpy().sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (true, found), share in np.ndenumerate(shares):
        if share:
            text = "<1" if share < 0.005 else f"{100 * share:.0f}"
            ink = "white" if share > 0.5 else "black"
            axes.text(found, true, text, color=ink, ha="center", va="center")
    names = [str(name)[:12] for name in counts.index]
    is_crowded = len(names) * max(map(len, names)) > _MAX_AXIS_CHARACTERS
    axes.set_xticks(range(len(names)), names, rotation=90 if is_crowded else 0)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Labelled as (% of the row)", ylabel="Reference")
