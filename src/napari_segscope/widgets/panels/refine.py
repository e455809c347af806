"""The Refine dock, which applies the functions of `refine` to a layer in place."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, ComboBox
from napari.layers import Labels

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.text import heading_text
from napari_segscope.geometry.view import ScanView
from napari_segscope.measure.columns import SHAPE_COLUMNS, SUPERSCRIPTS
from napari_segscope.measure.intensity import STATISTICS
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.edits import require_editable
from napari_segscope.widgets.adapters.in_place import Change, change_by
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate.pointer import capture_mouse
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.form import Fields, Form
from napari_segscope.widgets.base.parts import Note, allow_shrinking, button, column
from napari_segscope.widgets.base.paths import ask_to_save
from napari_segscope.widgets.base.pickers import LayerPicker

# The forms leave out these parameters, which come from the dock's fields, the layer or the mouse.
_SUPPLIED = "labels", "image", "label", "position", "measurement", "keep_ids"
# An empty field for one of these parameters means no limit.
_LIMITS = {"at_least", "at_most", "max_size"}


class RefineWidget(DockWidget):
    """Applies each refinement as one undo step. Steps that are not undone form a recipe."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.layer = LayerPicker(self, "labels", name="labels", tooltip="What to change.")
        self.step = ComboBox(choices=[(each.title, each) for each in catalog.REFINEMENTS])
        self.image = LayerPicker(self, "image", nothing="None", tooltip="The labels' image.")
        self.measurement = ComboBox(choices=self._measurements, tooltip="As in Measure.")
        self.only_selected = CheckBox(text="Only the selected label")
        for each in (self.step, self.measurement):
            allow_shrinking(each)
        self.add(Fields(labels=self.layer, step=self.step))
        self._about = self.add(Note())
        self._fields = self.add(Fields(image=self.image, measurement=self.measurement))
        self.forms = {each: Form(self, each, _SUPPLIED) for each in catalog.REFINEMENTS}
        for form in self.forms.values():
            for name in _LIMITS & form.fields.keys():
                form[name].native.setPlaceholderText("no limit")
        self.add(column(*self.forms.values(), self.only_selected))
        self.run_bar = self.add_run_bar("Apply", self.run)
        self.note = self.run_bar.note
        tooltip = "The method that made these labels, and the steps applied to them here."
        self.run_bar.row.addWidget(button("Save recipe…", self._ask_to_save_recipe, tooltip))

        self._mouse = ExitStack()
        self.changes_labels("Refine", lambda: self.run_bar.worker.busy)
        self.on_close(self._mouse.close)
        self.listen(self.viewer.layers.selection.events.active, self._on_selection)
        self.layer.changed.connect(self._on_labels)
        self.image.changed.connect(self._show_step)
        self.step.changed.connect(self._show_step)
        self._on_labels()

    def run(self) -> None:
        """Apply the step, or wait for the click that it needs."""
        layer = self.layer.value
        if layer is None:
            raise SegscopeError("Open or make some labels first.")
        require_editable(layer)
        # The layer is selected, because napari's undo acts on the selected layer.
        self.viewer.layers.selection.active = layer
        if "position" not in self.step.value.parameters:
            self._apply(layer)
        elif self.viewer.dims.ndisplay == 3:
            raise SegscopeError("A piece is clicked on a slice; switch the viewer to 2D.")
        else:
            self._mouse.close()
            self._mouse.enter_context(capture_mouse(self.viewer, layer, self._on_click))
            self.note.say("Click the piece to keep.")

    def recipe(self) -> io.Recipe:
        """Return the steps that made the chosen layer, without any edits by hand."""
        steps = [] if self.layer.value is None else lineage.steps_behind(self.layer.value)
        if not steps:
            raise SegscopeError("Apply a step first.")
        return io.Recipe(steps)

    def save_recipe(self, path: Path) -> None:
        """Save the recipe of the chosen layer to a file."""
        recipe = self.recipe()
        io.write_recipe(path, recipe)
        steps = ", then ".join(step.entry.title for step in recipe.steps)
        self.note.say(f"Saved {path.name}: {steps}. It holds no edits by hand.")

    def _ask_to_save_recipe(self) -> None:
        with reporting(self.note):
            # This raises an error before the dialog opens, if there is nothing to save.
            self.recipe()
            path = ask_to_save(self, "Save recipe", "refine.toml")
            if path:
                self.save_recipe(path)

    def _on_click(self, layer: Labels, event: Any) -> Iterator[None]:
        """Apply the step at the clicked position, converted to the file's grid, on release."""
        index = np.array(layer.world_to_data(event.position))
        view = scans.view_of(layer)
        yield
        while event.type == "mouse_move":
            yield
        if isinstance(view, ScanView):
            in_file = np.linalg.solve(view.affine, view.shown_affine @ [*index[-3:], 1])
            index = np.append(index[:-3], in_file[: len(view.shape)])
        with reporting(self.note):
            # The first pixel is centred on 0, so the labels start at -0.5.
            if (index < -0.5).any():
                raise SegscopeError("That is outside the labels; click the piece to keep.")
            self._apply(layer, position=np.rint(index).astype(int).tolist())

    def _apply(self, layer: Labels, **arguments: Any) -> None:
        entry = self.step.value
        is_in_place = entry.gives is None or lineage.kind_of(layer) is entry.gives
        label = layer.selected_label if self.only_selected.value else None
        if label == 0:
            raise SegscopeError("The background is selected; select a label, or change them all.")
        arguments |= {"labels": layer, "label": label, "image": self.image.value}
        arguments |= {"measurement": self.measurement.value, "keep_ids": is_in_place}
        call = self.forms[entry].call(
            **{name: value for name, value in arguments.items() if name in entry.parameters}
        )
        if is_in_place:
            self.run_bar.start(lambda: change_by(call), lambda change: self._write(call, change))
        else:
            self.run_bar.start(call.run, lambda result: self._add_layer(call, result))

    def _write(self, call: Call, change: Change) -> None:
        layer = call.source
        self._mouse.close()
        if layer in self.viewer.layers:
            tracker = tracker_of(layer)
            before = tracker.last_step
            self.note.say(change.write(layer))
            if tracker.last_step is not None and tracker.last_step != before:
                step = call.provenance.recipe().steps[-1]
                record_of(layer).refinements.append((tracker.last_step, step))

    def _add_layer(self, call: Call, result: Any) -> None:
        """Put objects in a new layer, because the names and colours of classes do not fit them."""
        input_layer = call.source
        record = call.record(kind=Kind.OBJECTS)
        new_layer = Output(self.viewer).labels(
            result.labels, input_layer, f"{input_layer.name} objects", record=record, view=call.view
        )
        self.layer.value = new_layer
        self.note.say(
            f"{result.summary} They are in {new_layer.name!r}; {input_layer.name!r} is unchanged."
        )

    def _on_selection(self) -> None:
        self._mouse.close()
        layer = self.viewer.layers.selection.active
        if isinstance(layer, Labels) and layer in self.layer.choices:
            self.layer.value = layer

    def _on_labels(self) -> None:
        layer = self.layer.value
        image = layer and lineage.image_of(layer, self.viewer.layers)
        self.image.value = image if image in self.image.choices else None
        self._show_step()

    def _show_step(self) -> None:
        self._mouse.close()
        entry = self.step.value
        layer = self.layer.value
        for each, form in self.forms.items():
            form.setVisible(each == entry)
        self.measurement.reset_choices()
        for name, field in (("image", self.image), ("measurement", self.measurement)):
            self._fields.set_shown(field, name in entry.parameters)
        about = entry.summary
        if layer is not None and any(each.is_length for each in entry.parameters.values()):
            unit = layers.length_unit(layer)
            exponent = SUPERSCRIPTS[_n_axes(layer)]
            about += f" Lengths are in {unit} and sizes in {unit}{exponent}." if unit else ""
        self._about.say(about)

    def _measurements(self, _: Any) -> list[tuple[str, str]]:
        layer = self.layer.value
        image = self.image.value
        names = ["size", *SHAPE_COLUMNS[2 if layer is None else _n_axes(layer)]]
        if image is not None:
            endings = ("_red", "_green", "_blue") if image.rgb else ("",)
            names += [name + ending for name in STATISTICS for ending in endings]
        return [(heading_text(name), name) for name in names]


def _n_axes(layer: Labels) -> int:
    return int(min(3, layer.ndim - layers.is_series(layer)))
