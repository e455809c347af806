"""The Batch dock, which runs a method or a recipe on files and folders.

A recipe is a list of steps, of which the main one is a method. A companion is a further file that
each input needs, such as its mask, its reference or a T1 scan. The companion's role is the name of
the parameter that takes it.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, LineEdit
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_table import SIZES
from napari_segscope.core.notes import noting
from napari_segscope.io.bids import subject_folder
from napari_segscope.io.listing import is_listing
from napari_segscope.io.sites import channel_names_of
from napari_segscope.pipeline.dab_scoring import dab_threshold_of, with_dab_scoring
from napari_segscope.pipeline.provenance import Provenance
from napari_segscope.study.batch import Batch, place_of
from napari_segscope.study.batch.derivatives import default_folder
from napari_segscope.study.batch.outcomes import Outcome
from napari_segscope.study.batch.rows import HEAD_METHODS
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.folder import folder_beside
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.source_files import own_file
from napari_segscope.widgets.base.columns import sort_study_columns
from napari_segscope.widgets.base.dock import DockWidget, open_widget, reporting
from napari_segscope.widgets.base.form import Fields, Form
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import (
    CollapsibleSection,
    Note,
    allow_shrinking,
    button,
    column,
    row,
)
from napari_segscope.widgets.base.paths import PathField, ask_to_open, ask_to_save
from napari_segscope.widgets.base.progress_dialog import run_with_progress
from napari_segscope.widgets.base.table import Table

_THRESHOLD_DECIMALS = 3
_COMPANION_TITLES = {"mask": "Masks", "lesions": "Lesions", "t1": "T1"}
# The dock's table shows these columns of the batch's table of subjects.
_OVERVIEW_COLUMNS = (
    "percent_positive",
    "h_score",
    "intracranial_ml",
    "brain_ml",
    "lesion_ml",
    "unit",
)
# A column with one of these endings may start with the name of a class.
_OVERVIEW_ENDINGS = "regions", *SIZES, "area_um2", "volume_um3"


class BatchWidget(DockWidget):
    """Runs the same batch as the command line, so either one can resume the other's run."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.add(
            Note("Run a method or a recipe on a folder. Running again carries on where it stopped.")
        )
        self.inputs = PathField("scans, pictures or a CSV list")
        self.out = PathField("folder for the results", files=False)
        self.method = ComboBox(choices=[(each.title, each.name) for each in catalog.LABELLING])
        allow_shrinking(self.method)
        self.add(Fields(inputs=self.inputs, output=self.out, method=self.method))
        # This is the loaded recipe. The form shows its main step, and the other steps are kept.
        self._recipe: io.Recipe | None = None
        self.steps = self.add(Note())
        self._settings = self.add(column())
        self._forms: dict[str, Form] = {}
        self.dab_threshold = FloatSpinBox(
            max=3,
            step=0.01,
            tooltip="An object is positive above this mean optical density of DAB.",
        )
        self.dab_threshold.native.setDecimals(_THRESHOLD_DECIMALS)
        self._stain_fields = self.add(Fields())
        self._stain_fields.add("DAB threshold", self.dab_threshold)

        self.lesions = PathField("optional, paired by session")
        self.lesions.setToolTip(
            "Lesions to count as white matter, such as a batch's of the FLAIRs."
        )
        self.t1 = PathField("optional, paired by session")
        self.t1.setToolTip("A T1 of each FLAIR's session.")
        self.bids = CheckBox(
            text="Write BIDS derivatives",
            tooltip="Labels go to sub-01/ses-1/anat/, with their sidecars.",
        )
        self._head_fields = self.add(Fields(lesions=self.lesions))
        self._head_fields.add("T1", self.t1)
        self._head_fields.add("", self.bids)

        self.masks = PathField("paired by name")
        self.truths = PathField("paired by name")
        self.non_zero = CheckBox(text="Mask is the non-zero pixels")
        self.match = CheckBox(text="Pair classes with the reference's", value=True)
        self.keep_names = CheckBox(
            text="Name outputs after DICOM folders", tooltip="Those often name the patient."
        )
        self.scheduler = LineEdit(tooltip="The address of a dask.distributed scheduler.")
        self.scheduler.native.setPlaceholderText("this computer")
        self.contrasts = PathField("paired by name")
        self.channel = LineEdit(tooltip="The one channel to use, by its name or its number from 0.")
        self.channel.native.setPlaceholderText("all")
        self.join_channels = ComboBox(
            choices=[("By their names", None), ("One image", True), ("Separate images", False)],
            tooltip="What files such as a_w1 and a_w2, or a_DAPI and a_GFP, are taken for.",
        )
        allow_shrinking(self.join_channels)
        more = Fields(
            channel_files=self.join_channels,
            channel=self.channel,
            more_channels=self.contrasts,
            masks=self.masks,
            non_zero=self.non_zero,
            references=self.truths,
            match=self.match,
            keep_names=self.keep_names,
            cluster=self.scheduler,
        )
        self.fold = self.add(CollapsibleSection("Channels, masks, references and cluster", more))
        self.add(
            row(
                button("Load recipe…", self._ask_to_load_recipe),
                button("Save recipe…", self._ask_to_save_recipe),
            )
        )
        self.run_bar = self.add_run_bar("Run", self.run)
        self.report_button = self.add(button("Open the report", self.open_report))
        self.report_button.hide()
        self.table = self.add(Table("batch.csv"))
        self.cells = self.add(Table("cells.csv"))
        self.summary: Summary | None = None
        self._batch: Batch | None = None
        # This is the output folder that the dock last suggested. A suggestion may be replaced, but
        # a folder that the user chose may not.
        self._suggested_out: list[Path] = []
        # This is the folder of masks that `take_over` last filled in, which may be replaced too.
        self._handed_masks: list[Path] = []
        self._suggest_timer = single_shot(self.native, self._suggest_out)

        self.table.row_chosen.connect(self._open_row)
        self.cells.row_chosen.connect(self._open_row)
        self.method.changed.connect(self._show_form)
        self.method.changed.connect(self._suggest_out)
        self.bids.changed.connect(self._suggest_out)
        self.inputs.edit.textChanged.connect(lambda _: self._suggest_timer.start())
        self._show_form()

    @property
    def form(self) -> Form:
        """The form of the chosen method. Each method has its own form, which keeps its settings."""
        name = self.method.value
        if name not in self._forms:
            entry = catalog.method(name)
            arrays = [each.name for each in entry.parameters.values() if each.pixels]
            self._forms[name] = Form(self, entry, without=arrays)
            self._settings.layout().addWidget(self._forms[name])  # type: ignore[union-attr]
        return self._forms[name]

    def _show_form(self) -> None:
        current = self.form
        for form in self._forms.values():
            form.setVisible(form is current)
        if self._recipe and self._recipe.method != self.method.value:
            self._recipe = None
        paired_fields = self._paired_fields()
        for field in (self.lesions, self.t1):
            self._head_fields.set_shown(field, field in paired_fields.values())
        self._head_fields.set_shown(self.bids, self.method.value in HEAD_METHODS)
        steps = self._recipe.steps if self._recipe else ()
        self._stain_fields.setVisible(dab_threshold_of(steps) is not None)
        titles = ", then ".join(map(_step_title, steps))
        if len(steps) > 1:
            self.steps.say(f"Steps: {titles}. Choose another method to drop them.")
        else:
            self.steps.say("")

    def _paired_fields(self) -> dict[str, PathField]:
        """Return the fields for the paired scans that the method takes, by parameter name."""
        parameters = catalog.method(self.method.value).parameters
        fields = {"lesions": self.lesions, "t1": self.t1}
        return {role: field for role, field in fields.items() if role in parameters}

    @property
    def _writes_bids(self) -> bool:
        return bool(self.bids.value) and self.method.value in HEAD_METHODS

    def _chosen_channel(self) -> int | str | tuple[int | str, ...] | None:
        """Return the typed channel, a tuple if several are typed, or None if none is."""
        words = [word.strip() for word in self.channel.value.split(",")]
        channels = tuple(int(word) if word.isdecimal() else word for word in words if word)
        if len(channels) == 1:
            return channels[0]
        return channels or None

    def recipe(self) -> io.Recipe:
        """Return the method and settings of the form, with the other steps of a loaded recipe."""
        recipe = self._recipe or io.Recipe(self.method.value)
        loaded = dab_threshold_of(recipe.steps)
        if loaded is not None and round(loaded, _THRESHOLD_DECIMALS) != self.dab_threshold.value:
            recipe = io.Recipe(with_dab_scoring(recipe.steps, self.dab_threshold.value))
        return recipe.with_main(
            parameters=self.form.settings(),
            non_zero_mask=self.non_zero.value,
            channel=self._chosen_channel(),
        )

    def set_recipe(self, recipe: io.Recipe) -> None:
        """Show a recipe."""
        self.method.value = catalog.method(recipe.method).name
        self._recipe = recipe
        self.form.set_settings(recipe.parameters)
        self.non_zero.value = recipe.non_zero_mask
        self.dab_threshold.value = round(dab_threshold_of(recipe.steps) or 0, _THRESHOLD_DECIMALS)
        self.channel.value = ", ".join(map(str, recipe.main.channels))
        self._show_form()

    def take_over(
        self,
        recipe: io.Recipe,
        folder: Path | None,
        masks: Path | None = None,
        companions: Collection[str] = (),
        tried: Provenance | None = None,
    ) -> None:
        """Fill in the form, to run on a folder what another dock ran on one image.

        `companions` names the other inputs that were used, such as a mask. `tried` is the
        provenance of that run.
        """
        files = _single_files(tried, self.viewer.layers) if tried else []
        names = run_with_progress(lambda: channel_names_of(files)) if files else []
        self.set_recipe(recipe.with_channel_names(names))
        if folder is not None:
            self.inputs.paths = [folder]
        if masks is not None or self.masks.paths == self._handed_masks:
            self._handed_masks = [masks] if masks else []
            self.masks.paths = self._handed_masks
        self.fold.set_open(bool(self.masks.paths) or "mask" in companions)
        self._suggest_out()
        if not self.run_bar.worker.busy:
            self._clear_results()
            self._ask_for(companions)

    def _ask_for(self, companions: Collection[str]) -> None:
        """Ask for a folder of masks, lesions or T1 scans, since each input needs its own."""
        fields = {"mask": self.masks, **self._paired_fields()}
        missing = [
            _COMPANION_TITLES[role]
            for role, field in fields.items()
            if role in companions and not field.paths
        ]
        if missing:
            titles = " and ".join(missing)
            self.run_bar.note.warn(
                f"You tried it with a further layer. Choose a folder as {titles} that has one for "
                "each input, or the batch runs without."
            )

    def _suggest_out(self) -> None:
        """Suggest an output folder beside the input folder, unless the user has chosen one."""
        if self.out.paths in ([], self._suggested_out):
            first = self.inputs.paths[0] if self.inputs.paths else None
            if first is not None and first.exists():
                self.out.paths = [self._folder_for(first if first.is_dir() else first.parent)]
            else:
                self.out.paths = []
            self._suggested_out = self.out.paths

    def _folder_for(self, inputs: Path) -> Path:
        # In a BIDS data set, a folder beside one subject's folder would be among the raw data.
        # `subject_folder` takes the path of a file, so "scan" stands for any file in the folder.
        if self._writes_bids or subject_folder(inputs / "scan"):
            return default_folder(inputs, self.method.value)
        return folder_beside(inputs, self.method.value)

    def _clear_results(self) -> None:
        self._batch = None
        self.summary = None
        self.table.clear()
        self.cells.clear()
        self.report_button.hide()
        self.run_bar.note.say("")

    def run(self) -> None:
        """Start the batch in the background."""
        inputs = self.inputs.paths
        out = self.out.paths
        recipe = self.recipe()
        if not inputs or not out:
            raise SegscopeError("Choose the inputs and a folder for the results first.")
        paired = {"mask": self.masks.paths, "truth": self.truths.paths}
        paired |= {role: field.paths for role, field in self._paired_fields().items()}
        companions = {role: paths for role, paths in paired.items() if paths}
        channels = [self.contrasts.paths] if self.contrasts.paths else []
        match = bool(self.match.value and ("truth" in companions or any(map(is_listing, inputs))))
        keep_names = self.keep_names.value
        bids = self._writes_bids
        join_channels = self.join_channels.value
        scheduler = self.scheduler.value.strip() or None

        def work() -> tuple[Batch, Summary, list[str]]:
            with noting() as notes:
                batch = Batch(
                    recipe,
                    inputs,
                    out[0],
                    companions=companions,
                    channels=channels,
                    match=match,
                    keep_names=keep_names,
                    bids=bids,
                    join_channels=join_channels,
                )
            return batch, batch.run(scheduler), notes

        self._clear_results()
        self.run_bar.start(work, lambda done: self._show(*done))

    def _show(self, batch: Batch, summary: Summary, notes: list[str]) -> None:
        self._batch = batch
        self.summary = summary
        self.table.show_frame(_overview(summary))
        if len(summary.cells):
            self.cells.caption.say(f"One row per cell, saved as {summary.cells_path.name}:")
            self.cells.show_frame(summary.cells)
        self.report_button.setVisible(len(summary.failures) < len(summary.outcomes))
        message = " ".join([summary.sentence, *notes])
        if summary.failures:
            first = summary.failures[0]
            self.run_bar.note.warn(f"{message} {first.name}: {first.message}")
        else:
            self.run_bar.note.say(message)

    def _open_row(self, row: dict[str, Any]) -> None:
        batch = self._batch
        name = row["input"]
        assert batch is not None
        outcome = next((each for each in batch.outcomes if each.name == name), None)
        if outcome is None:
            self.run_bar.note.say(f"{name} is of an earlier run into this folder.")
            return
        self.run_bar.note.say(
            f"{name} is {place_of(batch.sources[name])}. {outcome.message}".strip()
        )
        if outcome.output is not None:
            with reporting(self.run_bar.note):
                self.review(name)

    def review(self, name: str | None = None) -> None:
        """Open the results in Review, at one input or else at the first without a verdict."""
        assert self._batch is not None
        open_widget(self.viewer, "review").show_input(self._batch.inputs, self._batch.out, name)

    def open_report(self) -> None:
        """Show the page of thumbnails in a browser."""
        assert self.summary is not None
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.summary.report_path)))

    def _ask_to_load_recipe(self) -> None:
        path = ask_to_open(self, "Load recipe", "*.toml")
        if path:
            with reporting(self.run_bar.note):
                self.set_recipe(io.read_recipe(path))
                self.run_bar.note.say(f"Loaded {path.name}.")

    def _ask_to_save_recipe(self) -> None:
        with reporting(self.run_bar.note):
            path = ask_to_save(self, "Save recipe", f"{self.method.value}.toml")
            if path:
                io.write_recipe(path, self.recipe())
                self.run_bar.note.say(f"Saved {path.name}.")


def _single_files(provenance: Provenance, layer_list: Any) -> list[Path]:
    """Return the files behind a result, if each was opened separately as a single channel."""
    names = [each.name for each in provenance.files()]
    images = [layer_list[name] for name in names if name in layer_list]
    if len(images) < len(names) or any(record_of(each).channel for each in images):
        return []
    files = [own_file(each) for each in images]
    return [each for each in files if each] if all(files) else []


def _overview(summary: Summary) -> pd.DataFrame:
    """Return a table with a row for each input. Inputs with a note come first."""
    outcomes = sorted(summary.outcomes, key=lambda each: not each.message)
    rows = [(each.name, each.status, _note(each)) for each in outcomes]
    statuses = pd.DataFrame(rows, columns=["input", "status", "note"])
    results = sort_study_columns(name for name in summary.subjects.columns if _is_result(name))
    table = statuses.merge(summary.subjects[["input", *results]], how="left", on="input")
    return table[["input", *results, "status", "note"]]


def _is_result(column: str) -> bool:
    """Return whether a column of the subjects' table belongs in the overview."""
    return column in _OVERVIEW_COLUMNS or column.endswith(_OVERVIEW_ENDINGS)


def _step_title(step: io.Step) -> str:
    channels = ", ".join(map(str, step.channels))
    return f"{step.entry.title} (channel {channels})" if channels else step.entry.title


def _note(outcome: Outcome) -> str:
    """Return an input's note, unless it may name a patient, because the table can be saved."""
    return "Click to see why." if outcome.private else outcome.message
