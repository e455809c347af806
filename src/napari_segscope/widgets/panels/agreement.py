"""The Agreement and Consensus docks, which compare the labels of several annotators.

The labels are either open layers of one image, or a folder for each annotator. Agreement scores how
well they agree. Consensus also merges them into one set of labels.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import pandas as pd
from magicgui.widgets import ComboBox
from napari.layers import Labels
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QLabel

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.geometry.scan import Scan
from napari_segscope.metrics.agreement_tables import SCORE_TITLES, titled, without_repeats
from napari_segscope.metrics.annotations import Annotations
from napari_segscope.metrics.annotators import Agreement
from napari_segscope.metrics.consensus_rule import Rule
from napari_segscope.study.annotators.report import REPORT
from napari_segscope.study.annotators.running import compare_annotators
from napari_segscope.study.annotators.tables import StudyAgreement
from napari_segscope.study.cases import listed
from napari_segscope.study.folder import folder_beside
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.class_style import class_names, opacity_for, style_of
from napari_segscope.widgets.adapters.layer_order import bring_forward, keeping_selection
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord
from napari_segscope.widgets.adapters.source_files import require_upright
from napari_segscope.widgets.base.dock import DockWidget, open_widget, reporting
from napari_segscope.widgets.base.fields import setting_field
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.labels_table import EditWatch
from napari_segscope.widgets.base.parts import CollapsibleSection, Note, button, column, row
from napari_segscope.widgets.base.paths import PathField
from napari_segscope.widgets.base.pickers import LayerPicker, LayersPicker
from napari_segscope.widgets.base.save_button import SaveButton
from napari_segscope.widgets.base.table import Table

# The dock starts with fields for this many annotators' folders.
_FIRST_FOLDERS = 2
# The list of layers is this many screen pixels high.
_LIST_HEIGHT = 90


@dataclass(frozen=True)
class _Outcome:
    """The scores, texts and maps that the worker computes for one image."""

    table: pd.DataFrame
    headline: str
    description: str
    rule: Rule
    disagreement: Scan
    consensus: Scan | None


class AnnotatorFolders:
    """The fields for each annotator's folder, for the images and for the results."""

    def __init__(self, on_change: Callable[[], object]) -> None:
        self._on_change = on_change
        self._rows = Fields()
        self.fields: list[PathField] = []
        for _ in range(_FIRST_FOLDERS):
            self.add_field()
        self.images = self._field("optional")
        self.images.setToolTip("Outlines need their images, and so does Review.")
        self.out = self._field("beside the first")
        more = button("Add an annotator", self.add_field)
        self.native = column(self._rows, more, Fields(images=self.images, results=self.out))

    def add_field(self) -> None:
        """Add a field for one more annotator's folder."""
        field = self._field("a folder of labels")
        self.fields.append(field)
        self._rows.add(f"Annotator {len(self.fields)}", field)

    @property
    def paths(self) -> list[Path]:
        """The annotators' folders, without any field that is blank."""
        return [path for field in self.fields for path in field.paths]

    @paths.setter
    def paths(self, paths: list[Path]) -> None:
        while len(self.fields) < len(paths):
            self.add_field()
        for number, field in enumerate(self.fields):
            field.paths = paths[number : number + 1]

    def _field(self, hint: str) -> PathField:
        field = PathField(hint, files=False)
        field.edit.textChanged.connect(lambda _: self._on_change())
        return field


class AgreementWidget(DockWidget):
    """Scores the annotators and shows where they differ. As Consensus, it also merges them."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._is_consensus = self.entry is catalog.CONSENSUS
        self.add(Note(self.entry.summary))
        self.source = ComboBox(choices=[("open layers", "layers"), ("folders", "folders")])
        self.annotators = LayersPicker(self, "labels", tooltip="Click a layer for each annotator.")
        self.annotators.native.setFixedHeight(_LIST_HEIGHT)
        self.folders = AnnotatorFolders(self._clear)
        parameters = self.entry.parameters
        self.settings = {
            name: setting_field(each) for name, each in parameters.items() if each.is_setting
        }
        self.mask = LayerPicker(
            self, "labels", nothing="None", tooltip=parameters["mask"].description
        )
        basic = {name: each for name, each in self.settings.items() if parameters[name].basic}
        further = {name: each for name, each in self.settings.items() if name not in basic}
        self._further_fields = Fields(**further, mask=self.mask)
        self.add(Fields(annotators=self.source))
        self.add(self.annotators)
        self.add(self.folders.native)
        self.add(Fields(**basic))
        self.add(CollapsibleSection("Advanced", self._further_fields))

        self.run_bar = self.add_run_bar("Merge" if self._is_consensus else "Compare", self.run)
        self.note = self.run_bar.note
        self.headline = self.add(Note())
        self.headline.setStyleSheet("font-weight: bold")
        self.legend = self.add(QLabel())
        self.legend.setWordWrap(True)
        self.report_button = button("Open the report", self._open_report)
        self.review_button = button("Review", self.review, "The most disputed cases come first.")
        self.add(row(self.report_button, self.review_button))
        self.table = self.add(Table("agreement.csv"))
        self.output = Output(self.viewer)
        self.disagreement = Output(self.viewer)
        self.save_button = SaveButton(self, lambda: self.output.layer, self.table.note)
        self.table.buttons.layout().insertWidget(0, self.save_button)
        self._results: Path | None = None
        self._suggested_out: Path | None = None
        self.watch = EditWatch(self, self._outdate, self._follow_edit)
        self.table.about_to_export.connect(self.watch.check)

        self._tick_likely_layers()
        if len(self.annotators.choices) < 2:
            self.source.value = "folders"
        for field in (self.annotators, self.mask, *self.settings.values()):
            field.changed.connect(self._clear)
        self.source.changed.connect(self._show_source)
        self._show_source()

    def run(self) -> None:
        """Work on the ticked layers, or on the folders, in the background."""
        self._clear()
        if self.source.value == "folders":
            self._run_on_folders()
        else:
            self._run_on_layers(is_asked_for=True)

    def review(self) -> None:
        """Open the consensus that was just written in Review."""
        if not self.folders.images.paths:
            self.note.warn("Review shows each consensus on its image; choose the images first.")
        elif self._results is not None:
            review = open_widget(self.viewer, "review")
            with reporting(review.note):
                review.show_input(self.folders.images.paths, self._results, None)

    def _rule(self) -> Rule:
        parameters = self.entry.parameters
        settings = {
            name: parameters[name].check(each.value) for name, each in self.settings.items()
        }
        return Rule(**settings)

    def _tick_likely_layers(self) -> None:
        """Tick the selected layers, or else all the layers that people drew on one image."""
        choices = self.annotators.choices
        selected = [each for each in choices if each in self.viewer.layers.selection]
        drawn = [
            each
            for each in choices
            if not (lineage.is_computed(each) or lineage.is_scribbles(each))
        ]
        drawn = [each for each in drawn if lineage.shares_grid(each, drawn[0])]
        self.annotators.value = selected if len(selected) > 1 else drawn

    def _show_source(self) -> None:
        are_layers = self.source.value == "layers"
        self.annotators.native.setVisible(are_layers)
        self._further_fields.set_shown(self.mask, are_layers)
        self.folders.native.setVisible(not are_layers)
        self.save_button.setVisible(are_layers and self._is_consensus)
        self._clear()

    def _clear(self) -> None:
        """Stop any work and remove the results, because the choices have changed."""
        self.run_bar.cancel("Stopped, because the choices changed.")
        self._outdate()
        self.table.clear()
        self.watch.watch(())
        self._results = None
        for part in (self.legend, self.report_button, self.review_button):
            part.hide()
        if self.disagreement.layer is not None:
            self.disagreement.layer.visible = False

    def _outdate(self) -> None:
        """Stop any work and blank the scores, because the labels or the choices have changed."""
        self.run_bar.worker.cancel()
        self.headline.say("")
        self.note.say("")
        self.table.blank()

    def _follow_edit(self) -> None:
        """Score again after an edit. A consensus is only replaced when the user asks."""
        if self._is_consensus:
            self._clear()
            self.note.say("An annotator's labels have changed; press Merge again.")
            return
        with reporting(self.note):
            self._run_on_layers(is_asked_for=False)

    def _run_on_layers(self, *, is_asked_for: bool) -> None:
        """Compare the ticked layers in the background.

        `is_asked_for` is true if the user pressed the button, and false for a rerun after an edit.
        """
        ticked = self.annotators.value
        chosen = [each for each in self.viewer.layers if each in ticked]
        mask = self.mask.value
        if mask in chosen:
            chosen.remove(mask)
        if len(chosen) < 2:
            raise SegscopeError(
                "Click two or more Labels layers in the list, one for each annotator."
            )
        inputs = chosen if mask is None else [*chosen, mask]
        for layer in inputs:
            require_upright(layer)
            layers.require_loadable(layer, self.entry.title)
        # The largest layer gives the grid. Some programs save only the box around their labels, and
        # that box would cut off the other annotators' labels. Among equals, the layer of the last
        # run is kept, or else reordering the layers would add a second map and a second consensus.
        like = max(
            chosen, key=lambda each: (prod(layers.shape_of(each)), self.disagreement.lies_on(each))
        )
        readers = {each.name: _reader(each, like) for each in chosen}
        read_mask = None if mask is None else scans.snapshot(mask, like)
        work = partial(_compare, readers, like.name, read_mask, self._rule(), self._is_consensus)
        self.watch.watch(inputs)
        self.run_bar.start(work, partial(self._show_layers, chosen, like, is_asked_for))

    def _show_layers(
        self, chosen: list[Labels], like: Labels, is_asked_for: bool, outcome: _Outcome
    ) -> None:
        view = scans.view_of(like)
        description = outcome.description
        consensus = outcome.consensus
        if consensus is not None:
            report = {"method": self.entry.name, "parameters": vars(outcome.rule)}
            self.output.labels(
                consensus.data,
                like,
                "consensus",
                record=LayerRecord(kind=consensus.label_kind, report=report),
                view=view,
                keep=chosen,
                opacity=opacity_for(consensus.label_kind),
                **style_of(consensus.classes),
            )
            description = f"{description} {self.output.side_effects}".strip()
        counts = outcome.disagreement.classes
        # An edit does not bring back a map that was deleted, which would interrupt the user's tool.
        if is_asked_for or self.disagreement.layer is not None:
            with keeping_selection(self.viewer):
                self.disagreement.labels(
                    outcome.disagreement.data,
                    like,
                    "disagreement",
                    record=LayerRecord(is_overlay=True, describes=tuple(map(weakref.ref, chosen))),
                    view=view,
                    opacity=1,
                    **style_of(counts),
                )
        if is_asked_for:
            # The annotators' layers are hidden, since they may have the same colours as the map.
            spare = [self.output.layer] if consensus else []
            bring_forward(self.viewer, self.disagreement.layer, spare)
        swatches = [
            f'<font color="#{bytes(each.colour or ()).hex()}">■</font>&nbsp;{count}'
            for count, each in counts.items()
        ]
        self.legend.setText(f"How many differ from the consensus: {' '.join(swatches)}")
        self.legend.setVisible(bool(swatches))
        self.table.caption.say("")
        self.table.show_frame(outcome.table)
        self.headline.say(outcome.headline)
        self.note.say(description)

    def _run_on_folders(self) -> None:
        folders = self.folders.paths
        if len(folders) < 2:
            raise SegscopeError("Choose a folder for each of two or more annotators.")
        # The folder that was suggested for other annotators holds another study's results.
        if self.folders.out.paths in ([], [self._suggested_out]):
            self._suggested_out = folder_beside(folders[0], self.entry.name)
            self.folders.out.paths = [self._suggested_out]
        out = self.folders.out.paths[0].absolute()
        work = partial(
            compare_annotators,
            folders,
            out,
            self._rule(),
            images=next(iter(self.folders.images.paths), None),
            writes_consensus=self._is_consensus,
        )
        self.run_bar.start(work, partial(self._show_study, out))

    def _show_study(self, out: Path, study: StudyAgreement) -> None:
        self._results = out
        self.table.caption.say(f"Over the cases. All tables and plots are in {out}.")
        self.table.show_frame(_compact(study.summary, "mean"))
        warned = [each for each in study.results if each.warnings]
        if warned:
            first = f"{warned[0].name}: {' '.join(warned[0].warnings)}"
            others = f" See the report for {listed([each.name for each in warned[1:]])}."
            self.note.warn(f"{study.sentence} {first}{others if warned[1:] else ''}")
        else:
            self.note.say(study.sentence)
        self.report_button.show()
        self.review_button.setVisible(self._is_consensus)

    def _open_report(self) -> None:
        if self._results is not None:
            QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._results / REPORT)))


def _reader(layer: Labels, like: Labels) -> Callable[[], Scan]:
    """Read a layer now, and return a function that makes its scan on any thread."""
    read = scans.snapshot(layer, None if layer is like else like)
    if lineage.is_computed(layer) or class_names(layer):
        return read
    # The layer's kind may have been guessed from its own pixels, which would take a left and a
    # right kidney for two objects. So the kind is left for the comparison to decide.
    return lambda: replace(read(), label_kind=None)


def _compare(
    readers: dict[str, Callable[[], Scan]],
    like: str,
    read_mask: Callable[[], Scan] | None,
    rule: Rule,
    wants_consensus: bool,
) -> _Outcome:
    """Compare the annotators of one image. `like` names the one whose grid is used."""
    with noting() as notes:
        given = {name: read() for name, read in readers.items()}
        annotations = Annotations(given, read_mask() if read_mask else None, given[like])
        agreement = Agreement(annotations, rule)
        table = without_repeats(agreement.table())
    if annotations.empty:
        notes.append(f"Left empty: {listed(annotations.empty)}.")
    headline = f"{SCORE_TITLES[agreement.main_score]} {agreement.mean_score:.3f}"
    if not pd.isna(agreement.kappa):
        headline += f", kappa {agreement.kappa:.3f}"
    said = [f"The labels were taken as {agreement.kind}.", agreement.rule.sentence, *notes]
    return _Outcome(
        _compact(table, "value"),
        headline,
        " ".join(said),
        agreement.rule,
        agreement.disagreement,
        agreement.consensus if wants_consensus else None,
    )


def _compact(table: pd.DataFrame, value: str) -> pd.DataFrame:
    """Return a table that fits the dock.

    Its first three columns are the metric with its class, the annotators, and the column named
    `value`.
    """
    table = titled(table)
    people = table[["annotator", "other"]].itertuples(index=False)
    names = [" & ".join(filter(pd.notna, pair)) or "all" for pair in people]
    compact = pd.DataFrame({"metric": table["metric"], "annotators": names, value: table[value]})
    if "label" in table:
        classes = table["label"].astype("string")
        if "name" in table:
            classes = classes.where(table["name"] == "", table["name"])
        compact["metric"] += (", " + classes).fillna("")
    shown = ["metric", "annotator", "other", "name", value]
    return compact.join(table.drop(columns=shown, errors="ignore"))


def open_agreement(viewer: Any, *, folders: list[Path] | None = None) -> AgreementWidget:
    """Open Agreement on the open layers, or on the annotators' `folders` if they are given."""
    widget: AgreementWidget = open_widget(viewer, catalog.AGREEMENT.name)
    if folders is not None:
        widget.source.value = "folders"
        widget.folders.paths = folders
    return widget
