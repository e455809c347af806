"""What the metric widgets and Evaluate share: reading the form, and showing a table of scores."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from napari.layers import Layer

from napari_segscope.core.notes import noting
from napari_segscope.metrics import wording
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.call import NON_ZERO, Call
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.adapters.lineage import is_computed
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.form import Form
from napari_segscope.widgets.base.labels_table import EditWatch
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.pickers import LayersPicker
from napari_segscope.widgets.base.table import Table, label_of_row
from napari_segscope.widgets.base.worker import RunBar
from napari_segscope.widgets.methods.pairing import AutomaticPairing, Match, PairingField


@dataclass(frozen=True)
class ScoreRequest:
    """Everything that one run needs, read from the form. Any thread may use it."""

    call: Call
    # The match is None if the scores do not depend on label ids.
    match: Match | AutomaticPairing | None
    mask_name: str | None
    unit: str
    # These are the names of the reference's classes.
    names: dict[int, str]
    label_names: dict[int, str]
    notes: list[str] = field(default_factory=list)

    def scoring(self) -> Scoring:
        """Check the arrays, resolve the pairing, and store the pairing in the call's settings."""
        with noting() as notes:
            arguments = self.call.arrays()
        self.notes[:] = notes
        parameters = self.call.entry.parameters
        arrays = {name: each for name, each in arguments.items() if not parameters[name].is_setting}
        scoring = Scoring(**arrays)
        if self.match is not None:
            match = self.match
            if isinstance(match, AutomaticPairing):
                match = match.match(scoring.comparisons)
            scoring.pair(match)
            self.call.set(match=match)
        return scoring

    def describe(self, scoring: Scoring, names: Collection[str]) -> str:
        """Return a few sentences that say what was scored."""
        description = " ".join(
            [wording.describe(scoring, names, self.mask_name, self.unit), *self.notes]
        )
        if self.match is None:
            return description
        return f"{description} {wording.describe_pairing(scoring.comparisons)}"

    def class_names(self, scoring: Scoring) -> dict[int, str]:
        """Return the name of each scored id, from the reference or else from the labels."""
        pairs = pairs_of(scoring)
        names = {pairs.get(label, label): name for label, name in self.label_names.items()}
        return names | self.names


class ScorePanel:
    """Adds the pairing and more references to a form, and a table of scores to its dock."""

    def __init__(
        self, dock: DockWidget, form: Form, run_bar: RunBar, score: Callable[[], object]
    ) -> None:
        """`score` starts a run. It is called again after each edit of what was scored."""
        self._viewer = dock.viewer
        self._form = form
        self._run_bar = run_bar
        self.pairing = PairingField(form) if "match" in form.entry.parameters else None
        self._n_others = 0
        if "truth" in form.fields:
            tooltip = "Other people's labels of the same image. The scores are averaged."
            form.add("more_references", LayersPicker(dock, "labels", tooltip=tooltip))
            form.fold.show()
            dock.listen(dock.viewer.layers.events.inserted, self._keep_apart)
            form["labels"].changed.connect(self._swap_reference)
            self._keep_apart()
        self.headline = dock.add(Note())
        self.headline.setStyleSheet("font-weight: bold")
        self.table = dock.add(Table())
        self.table.row_chosen.connect(self._select_row)
        self._label_of_scored_id: dict[int, int] = {}
        self.watch = EditWatch(dock, self._blank_scores, score)
        self.table.about_to_export.connect(self.watch.check)
        form.changed.connect(self.clear)

    def _keep_apart(self) -> None:
        """Give the two pickers different layers as soon as a second layer of labels exists."""
        labels = self._form["labels"]
        truth = self._form["truth"]
        others = [each for each in labels.choices if each is not labels.value]
        if labels.value is truth.value and len(others) > self._n_others:
            is_result = is_computed(others[0]) and not is_computed(labels.value)
            picker = labels if is_result else truth
            picker.value = others[0]
        self._n_others = len(others)

    def _swap_reference(self) -> None:
        """Swap the two pickers if there are only two layers and the user picks the reference."""
        labels = self._form["labels"]
        truth = self._form["truth"]
        others = [each for each in labels.choices if each is not labels.value]
        if labels.value is truth.value and len(others) == 1:
            truth.value = others[0]

    def request(self, *, follow: bool = True) -> ScoreRequest:
        """Read the form into a request. With `follow`, edits to its layers update the scores."""
        chosen = {name: each.value for name, each in self._form.fields.items()}
        given = (chosen.get("truth"), *chosen.get("more_references", ()))
        references = list(dict.fromkeys(each for each in given if each is not None))
        truth: Any = references[0] if len(references) == 1 else references
        call = self._form.call(truth=truth) if references else self._form.call()
        labels = call.source
        if follow:
            self.watch.watch(call.layers)
            scored = " against ".join(repr(each.name) for each in (labels, *references[:1]))
            self.table.caption.say(f"Of {scored}:")
            self.table.file_name = f"{labels.name} {call.entry.name}.csv"
        match = self.pairing.chosen(labels, references) if self.pairing and references else None
        return ScoreRequest(
            call,
            match,
            _mask_name(chosen["mask"], chosen.get("image") or labels),
            wording.length_unit(layers.spacing(labels), layers.length_unit(labels)),
            class_names(references[0]) if references else {},
            class_names(labels),
        )

    def _blank_scores(self) -> None:
        self._run_bar.worker.cancel()
        self._run_bar.note.say("")
        self.headline.say("")
        self.table.blank()

    def show(self, frame: pd.DataFrame, pairs: dict[int, int]) -> None:
        """Show a table of scores. `pairs` maps labels to the ids that they were scored under."""
        self._label_of_scored_id = {scored: label for label, scored in reversed(pairs.items())}
        if self.pairing:
            self.pairing.show_pairs(pairs)
        self.table.show_frame(frame)

    def clear(self) -> None:
        """Remove the scores and cancel any run, because they no longer match the form."""
        self._run_bar.note.say("")
        self._run_bar.cancel("Stopped, because the choices changed.")
        self.headline.say("")
        self.table.clear()
        self.watch.watch(())

    def _select_row(self, row: dict[str, Any]) -> None:
        layer = self._form["labels"].value
        label = label_of_row(row)
        if layer is not None and label is not None:
            layer.selected_label = self._label_of_scored_id.get(label, label)
            self._viewer.layers.selection.active = layer


def pairs_of(scoring: Scoring) -> dict[int, int]:
    """Return the ids under which labels were scored against the first reference."""
    return scoring.comparisons[0].renumbered if scoring.comparisons else {}


def _mask_name(mask: Layer | str | None, source: Layer) -> str | None:
    if isinstance(mask, Layer):
        return repr(mask.name)
    return f"the non-zero pixels of {source.name!r}" if mask == NON_ZERO else None
