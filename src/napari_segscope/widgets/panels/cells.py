"""The "Cells and spots" dock, which finds nuclei, cells and spots, and measures each cell.

Each of the three results is known by its role: "nuclei", "cells" or "spots". The stains are the
channels of the image, and the user chooses one channel for each role.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from magicgui.widgets import ComboBox
from napari.layers import Labels
from qtpy.QtWidgets import QApplication, QMenu, QPushButton

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.result import Result
from napari_segscope.measure.cells import named_cells
from napari_segscope.pipeline.runner import RecipeRun
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.call import Call, stored_settings
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.shown_result import ShownResult
from napari_segscope.widgets.adapters.source_files import source_file, study_of
from napari_segscope.widgets.adapters.stains import Stains
from napari_segscope.widgets.base.dock import DockWidget, open_widget, reporting
from napari_segscope.widgets.base.form import Fields, Form
from napari_segscope.widgets.base.labels_table import EditWatch, LabelsTable
from napari_segscope.widgets.base.parts import CollapsibleSection, Note, allow_shrinking
from napari_segscope.widgets.base.paths import ask_to_save
from napari_segscope.widgets.base.pickers import LayerPicker
from napari_segscope.widgets.base.table import in_units_of, label_of_row
from napari_segscope.widgets.compat.qt import signal_none

# Each result has the operation that makes it, and the title of its channel field.
_ROLES = {
    "nuclei": ("nuclei", "Nuclei"),
    "cells": ("grow_cells", "Cell bodies"),
    "spots": ("spots", "Spots"),
}
# The labels are drawn as outlines of this many pixels, so that the stains stay visible.
_OUTLINE_WIDTHS = {"nuclei": 2, "cells": 2, "spots": 1}


class CellsWidget(DockWidget):
    """Runs one recipe that keeps all three results, and measures them together."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.add(
            Note("Say which channel shows what. You get a layer for each, and one row per cell.")
        )
        self.image = LayerPicker(self, "image", name="image", tooltip="Any of its channels.")
        self._stains: Stains | None = None
        # Each result has a field whose value is the index of a channel of the image.
        self.channels: dict[str, ComboBox] = {}
        self.forms: dict[str, Form] = {}
        self._folds: dict[str, CollapsibleSection] = {}
        fields = self.add(Fields(image=self.image))
        for role, (method, title) in _ROLES.items():
            self._add_role(fields, role, catalog.operation(method), title)
        self.run_bar = self.add_run_bar("Run", self.run)
        self.note = self.run_bar.note
        self._add_menu()
        self.table = self.add(LabelsTable(self))
        self.outputs = {role: Output(self.viewer) for role in _ROLES}
        # The table measures these layers.
        self._shown: dict[str, Labels] = {}
        # These are the channels of the last run, in which the table measures intensities.
        self._measured: Stains | None = None
        self._stack_axis: int | None = None
        self._watch = EditWatch(self, self.table.blank, self._follow)

        self.changes_labels(self.entry.title, lambda: self.run_bar.worker.busy)
        self.table.about_to_export.connect(self._watch.check)
        self.table.row_chosen.connect(self._go_to)
        self.table.blanked.connect(self._drop_summary)
        self.image.changed.connect(self._list_channels)
        events = self.viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed):
            self.listen(event, self._list_channels)
        self.listen(events.removed, self._on_removed)
        self._list_channels()

    def _add_role(self, fields: Fields, role: str, entry: catalog.Operation, title: str) -> None:
        choice = ComboBox(choices=partial(self._choices, role), tooltip=entry.summary)
        allow_shrinking(choice, lists_names=True)
        signal_none(choice)
        choice.changed.connect(self._show_settings)
        fields.add(title, choice)
        self.channels[role] = choice
        # All three steps use the `stack_axis` of the nuclei, so that they have the same frames.
        shared = [] if role == "nuclei" else ["stack_axis"]
        arrays = [each.name for each in entry.parameters.values() if each.pixels]
        self.forms[role] = Form(self, entry, without=[*arrays, *shared])
        self._folds[role] = self.add(
            CollapsibleSection(f"Settings for {title.lower()}", self.forms[role])
        )

    def _add_menu(self) -> None:
        more = QPushButton("More")
        self.menu = QMenu(more)
        more.setMenu(self.menu)
        self.run_bar.row.addWidget(more)
        for text, action in (
            ("Copy as Python", self.copy_as_python),
            ("Save recipe…", self._ask_to_save_recipe),
            ("Run on a folder…", self.open_batch),
        ):
            self.menu.addAction(text, partial(self._attempt, action))

    def _attempt(self, action: Callable[[], object]) -> None:
        with reporting(self.note):
            action()

    def _choices(self, role: str, _: Any) -> list[tuple[str, int | None]]:
        titles = self._stains.titles if self._stains else ()
        nothing = [] if role == "nuclei" else [("None", None)]
        return [*nothing, *((title, channel_index) for channel_index, title in enumerate(titles))]

    def _list_channels(self, _: Any = None) -> None:
        """List the image's channels. The choices are kept if the channel names have not changed."""
        image = self.image.value
        layer_list = self.viewer.layers
        earlier = self._stains
        self._stains = Stains.of(image, layer_list) if image in layer_list else None
        titles = self._stains and self._stains.titles
        if earlier is None or titles != earlier.titles:
            likely = self._stains.likely_roles() if self._stains else {}
            for role, choice in self.channels.items():
                choice.native.clear()
                choice.reset_choices()
                if likely:
                    choice.value = likely[role]
        self._show_settings()

    def _show_settings(self, _: Any = None) -> None:
        for role, fold in self._folds.items():
            fold.setVisible(self.channels[role].value is not None)

    def _call(self) -> Call:
        """Return a call that reads the channels, and whose provenance holds the whole recipe."""
        stains = self._stains
        if stains is None:
            raise SegscopeError("Open an image first.")
        stains.require_numbers_in_order()
        first, *other_channels = stains.layers
        call = Call(catalog.method("nuclei"), {"image": first}, {}, other_channels)
        stack_axis = self.forms["nuclei"].settings()["stack_axis"]
        steps = []
        for role, form in self.forms.items():
            channel_index = self.channels[role].value
            if channel_index is not None:
                shown = form.settings() | {"stack_axis": stack_axis}
                settings = stored_settings(form.entry, shown, first, call.view)
                channel = stains.keys[channel_index] if len(stains.keys) > 1 else None
                # Spots are found in the whole image, so that a cell added later has its spots.
                is_aside = role == "spots"
                steps.append(io.Step(form.entry.name, settings, channel=channel, aside=is_aside))
        call.provenance = replace(call.provenance, whole_recipe=tuple(steps))
        return call

    def recipe(self) -> io.Recipe:
        """Return the steps that Run would take."""
        return self._call().provenance.recipe()

    def run(self) -> None:
        """Find the nuclei, the cells and the spots in the background."""
        call = self._call()
        stains = self._stains
        assert stains is not None
        layers.require_loadable(call.source, self.entry.title)
        channel_indices = {role: choice.value for role, choice in self.channels.items()}

        def work() -> dict[str, Result]:
            run = RecipeRun(call.arguments()["image"], (), {})
            run.through(call.provenance.whole_recipe)
            return run.named

        self.run_bar.start(work, partial(self._show, call, stains, channel_indices))

    def _show(
        self,
        call: Call,
        stains: Stains,
        channel_indices: dict[str, int],
        results: dict[str, Result],
    ) -> None:
        if any(layer not in self.viewer.layers for layer in stains.layers):
            raise SegscopeError("The image was removed while its cells were found.")
        whole = call.provenance
        main = "cells" if "cells" in results else "nuclei"
        self._watch.watch(())
        self._shown = {}
        for role in self.outputs.keys() - results.keys():
            self.outputs[role].remove()
        sentences = [results[role].outcome for role in results if role != "cells"]
        if "spots" in results:
            sentences.append(
                f"Only those in a {'cell' if main == 'cells' else 'nucleus'} are counted."
            )
        sentences += results[main].report.get("notes", ())
        # The main labels are added last, so that they are selected for the next step.
        for role in sorted(results, key=lambda each: each == main):
            steps = whole.whole_recipe if role == main else _steps_to(role, whole.whole_recipe)
            call.provenance = replace(whole, whole_recipe=steps)
            result = results[role]
            output = self.outputs[role]
            like = stains.layer_of(channel_indices[role])
            record = call.record(
                result.report, kind=Kind.OBJECTS, result=ShownResult(result, call.view)
            )
            layer = output.labels(
                result.labels,
                like,
                f"{_image_name(stains)} {role}",
                record=record,
                view=call.view,
                spare=[
                    each.layer for each in self.outputs.values() if each.layer and not each.edited
                ],
                opacity=1.0,
            )
            if layer.ndim == 2:
                layer.contour = _OUTLINE_WIDTHS[role]
            self._shown[role] = layer
            sentences.append(output.side_effects)
        self._measured = stains
        self._stack_axis = whole.whole_recipe[0].parameters["stack_axis"]
        self._follow()
        self.note.say(" ".join(filter(None, sentences)))

    def _follow(self) -> None:
        """Show the table of the current layers, and measure again whenever one changes."""
        cell_layer = self._shown.get("cells") or self._shown.get("nuclei")
        if cell_layer is None or self._measured is None:
            self._watch.watch(())
            self.table.clear()
            return
        others = [layer for layer in self._shown.values() if layer is not cell_layer]
        self._watch.watch([*others, *self._measured.layers])
        with reporting(self.note):
            self.table.follow(cell_layer, self._measure)

    def _measure(self, cell_layer: Labels) -> Callable[[], pd.DataFrame]:
        stains = self._measured
        stack_axis = self._stack_axis
        assert stains is not None
        results = {role: scans.snapshot(layer, cell_layer) for role, layer in self._shown.items()}
        channels = [scans.snapshot(layer, cell_layer) for layer in stains.layers]
        convert = in_units_of(cell_layer)

        def work() -> pd.DataFrame:
            image: Any = channels[0]()
            if len(channels) > 1:
                named = zip(channels, stains.titles, strict=True)
                image = [replace(read(), name=title) for read, title in named]
            read_results = {role: read() for role, read in results.items()}
            return convert(named_cells(read_results, image, stack_axis=stack_axis))

        return work

    def _on_removed(self) -> None:
        layer_list = self.viewer.layers
        if self._measured and any(layer not in layer_list for layer in self._measured.layers):
            self._measured = None
            self._shown = {}
            self._follow()
        elif any(layer not in layer_list for layer in self._shown.values()):
            self._shown = {
                role: layer for role, layer in self._shown.items() if layer in layer_list
            }
            self._follow()

    def _drop_summary(self) -> None:
        # The summary may count objects that the user has just corrected.
        if not self.run_bar.worker.busy and not self.note.is_warning:
            self.note.say("")

    def _go_to(self, row: dict[str, Any]) -> None:
        label = label_of_row(row)
        if label is not None and self.table.layer is not None:
            frame = [int(row["frame"])] if "frame" in row else []
            layers.go_to_label(self.viewer, self.table.layer, label, frame)

    def copy_as_python(self) -> None:
        """Put the recipe on the clipboard as Python code."""
        clipboard: Any = QApplication.clipboard()
        clipboard.setText(self._call().python())
        self.note.say("Copied. Paste it into napari's console; result.kept has the other layers.")

    def _ask_to_save_recipe(self) -> None:
        recipe = self.recipe()
        path = ask_to_save(self, "Save recipe", "cells.toml")
        if path:
            io.write_recipe(path, recipe)
            self.note.say(f"Saved {path.name}. It holds the channels and the settings.")

    def open_batch(self) -> None:
        """Open Batch with the recipe and the image's folder."""
        provenance = self._call().provenance
        folder = study_of(self.viewer, source_file(self.image.value, self.viewer.layers))
        open_widget(self.viewer, "batch").take_over(provenance.recipe(), folder, tried=provenance)


def _steps_to(role: str, steps: tuple[io.Step, ...]) -> tuple[io.Step, ...]:
    """Return the first steps of the recipe, up to the one that makes the result `role`."""
    end = next(index for index, step in enumerate(steps) if step.entry.result_name == role)
    return *steps[:end], replace(steps[end], aside=False)


def _image_name(stains: Stains) -> str:
    """Return the name of the first layer, without the name of its channel."""
    return str(stains.layers[0].name).removesuffix(f" {stains.titles[0]}")
