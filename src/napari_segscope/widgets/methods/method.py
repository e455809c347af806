"""The widget of a segmentation or superpixel method."""

import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from napari.layers import Labels, Layer

from napari_segscope import catalog
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_table import with_names
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.channels import channel_names, channels_of_file
from napari_segscope.widgets.adapters.class_style import class_names, opacity_for, style_of
from napari_segscope.widgets.adapters.cropping import RegionCrop
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.pyramids import pyramid_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.shown_result import ShownResult
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.labels_table import LabelsTable
from napari_segscope.widgets.base.region_table import RegionTable
from napari_segscope.widgets.base.table import in_units_of, label_of_row
from napari_segscope.widgets.methods.extra_layers import ExtraLayers
from napari_segscope.widgets.methods.function import FunctionWidget
from napari_segscope.widgets.methods.preview import Preview
from napari_segscope.widgets.methods.region_crops import call_on_crop, crops_for

_SEPARATE_REGIONS_MESSAGE = (
    "The regions lie far apart, so each was worked on by itself and has a layer of its own. "
    "Click a region's row for its table."
)


@dataclass(frozen=True)
class MethodOutput:
    """A result together with its table and extra images, all computed on the worker thread."""

    result: Result
    table: pd.DataFrame
    extras: dict[str, Array]
    seconds: float


class MethodWidget(FunctionWidget):
    """Runs a method, and shows its labels as a layer and its measurements as a table."""

    entry: catalog.Method
    preview_type: type[Preview] = Preview
    table_type: type[LabelsTable] = LabelsTable

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.result: Result | None = None
        self._whole_output = Output(self.viewer)
        self.output = self._whole_output
        # Each region has its own output, so that a new run replaces the labels of each region.
        self._outputs: weakref.WeakKeyDictionary[Layer, Output] = weakref.WeakKeyDictionary()
        self._ticked_extras: list[str] = []
        self.extra_layers = ExtraLayers(self.viewer, self.entry.result_type.extras)
        self.extras = self.extra_layers.boxes
        for box in self.extras.values():
            self.form.advanced.add("", box)

        if "model" in self.form.fields:
            self.form["model"].changed.connect(self._choose_channel_of_model)
        self.add_fields()
        self.preview = self.preview_type(self)
        self.form.basic.add("", self.preview.switch)
        self.region_table = self.add(RegionTable(self))
        self.region_table.labels_chosen.connect(self._show_table_of)
        self.table = self.add(self.table_type(self))
        self.table.row_chosen.connect(self._select_row)
        self.table.blanked.connect(self._drop_summary)

    def add_fields(self) -> None:
        """Add a subclass's own fields to the form, above the tick box of the preview."""

    def run(self) -> None:
        """Segment the image, or its regions, in the background."""
        self.preview.switch.value = False
        self._ticked_extras = [name for name, box in self.extras.items() if box.value]
        with reporting(self.note):
            call = self.call()
            crops = crops_for(call, self.viewer.layers)
            if crops:
                self.start_on(call.source, partial(_read_crops, crops), partial(self._run_on, call))
            else:
                self.start_on(call.source, partial(self.compute, call), partial(self._show, call))

    def _run_on(self, whole: Call, crops: list[RegionCrop]) -> None:
        """Run the method on each cropped region in turn, in the background."""
        calls = [call_on_crop(whole, each) for each in crops]

        def compute() -> list[MethodOutput]:
            method_outputs = []
            for index, call in enumerate(calls):
                with progress.one_of("Region", index, len(calls)):
                    method_outputs.append(self.compute(call))
            return method_outputs

        def show(method_outputs: list[MethodOutput]) -> None:
            self._show_regions(crops, calls, method_outputs)

        self.start_on(whole.source, compute, show)

    def _show(self, call: Call, method_output: MethodOutput) -> None:
        self.show_result(call, method_output)
        self.region_table.follow(self.output.layer)
        self.finished.emit()

    def _show_regions(
        self, crops: list[RegionCrop], calls: list[Call], method_outputs: list[MethodOutput]
    ) -> None:
        # The layers of one run share this token, by which other widgets treat them as a group.
        run = object()
        for crop, call, method_output in zip(crops, calls, method_outputs, strict=True):
            crop.show(self.viewer)
            self.show_result(call, method_output)
            assert self.output.layer is not None
            record_of(self.output.layer).run = run
        if len(calls) > 1:
            self._show_table_of(self._outputs[calls[0].source].layer)
            seconds = sum(each.seconds for each in method_outputs)
            notes = (
                note for each in method_outputs for note in each.result.report.get("notes", ())
            )
            self.note.say(
                " ".join(
                    [_SEPARATE_REGIONS_MESSAGE, *dict.fromkeys(notes), f"Took {seconds:.2f} s."]
                )
            )
        self.region_table.follow(self.output.layer)
        self.finished.emit()

    def _show_table_of(self, layer: Labels) -> None:
        """Select the labels of another region of the same run, and show their table."""
        shown = record_of(layer).result
        output = next((each for each in self._outputs.values() if each.layer is layer), None)
        if output is not None and layer is not self.table.layer and shown is not None:
            self.viewer.layers.selection.active = layer
            self.output = output
            self.result = shown.source
            self.table.follow(layer, partial(_measure, shown.source, layers.spacing(layer, "mm")))

    def compute(self, call: Call) -> MethodOutput:
        """Run the method, and compute its table and the extra images that are ticked."""
        start = time.perf_counter()
        result = call.run()
        extras = {name: getattr(result, name) for name in self._ticked_extras}
        # The pyramid is cached, so computing it here keeps that work off the GUI thread.
        pyramid_of(result)
        table = result.table
        # A result is lazy, so most of a slide's time is spent after the call has returned.
        seconds = time.perf_counter() - start
        return MethodOutput(result, table, extras, seconds)

    def show_result(self, call: Call, result: MethodOutput) -> None:
        """Write the layers and fill the table."""
        made = result.result
        extras_hint = self.extra_layers.show(call, made, result.extras, call.classes_of(made))
        self.show_labels(call, made)
        self.tell(self.summary_of(made), f"Took {result.seconds:.2f} s.", extras_hint)

    def summary_of(self, result: Result) -> str:
        """Return the message that is shown under the Run button."""
        return result.summary

    def tell(self, *sentences: str) -> None:
        """Show these sentences, and say which other layers were kept or hidden."""
        self.note.say(" ".join(filter(None, [*sentences, self.output.side_effects])))

    def show_labels(self, call: Call, result: Result) -> Labels:
        """Show a result's labels and table."""
        self.result = result
        shown = ShownResult(result, call.view)
        labels, *levels = pyramid_of(result)
        self.output = self._output_for(call.source)
        layer = self.output.labels(
            labels,
            call.source,
            f"{call.source.name} {call.entry.name}",
            record=call.record(result.report, kind=result.kind, result=shown),
            view=call.view,
            levels=levels,
            keep=call.layers,
            spare=call.strokes,
            opacity=opacity_for(result.kind),
            **style_of(call.classes_of(result)),
        )
        self.show_table(layer, result)
        return layer

    def _output_for(self, image: Layer) -> Output:
        if record_of(image).part_of is None:
            return self._whole_output
        if image not in self._outputs:
            self._outputs[image] = Output(self.viewer)
        return self._outputs[image]

    def show_table(self, layer: Labels, result: Result) -> None:
        """Show the result's table, and update it whenever the layer is edited."""
        table = _table_formatter(layer)(result.table)
        self.table.follow(layer, partial(_measure, result, layers.spacing(layer, "mm")), table)

    def _choose_channel_of_model(self) -> None:
        """Choose the channel that the model was trained on, if the file has several channels."""
        image = self.form["image"].value
        channels = channels_of_file(image, self.viewer.layers) if image else []
        if len(channels) < 2:
            return
        # The file name may be half typed. Errors are ignored here, because Run reports them.
        with suppress(SegscopeError), noting():
            model = self.entry.parameters["model"].check(self.form["model"].value)
            channel = getattr(model, "channel", None)
            if channel is not None:
                names = channel_names(channels)
                index = channel.index_in(len(channels), names)
                self.form["image"].value = channels[index]
                self.note.say(f"It takes the channel {names[index]}, as the model did.")

    def _drop_summary(self) -> None:
        if not self.run_bar.worker.busy and not self.note.is_warning:
            # The summary may count objects that the user has just corrected.
            self.note.say("")

    def _select_row(self, row: dict[str, Any]) -> None:
        layer = self.output.layer
        label = label_of_row(row)
        if layer is None or label is None:
            return
        self.viewer.layers.selection.active = layer
        if "position_0" in row:
            position = [value for name, value in row.items() if name.startswith("position_")]
            layers.go_to(self.viewer, layer, scans.view_of(layer).index_shown(position))


def _read_crops(crops: list[RegionCrop]) -> list[RegionCrop]:
    for crop in crops:
        crop.read()
    return crops


def _measure(result: Result, spacing: object, layer: Labels) -> Callable[[], pd.DataFrame]:
    """Read the edited layer now, and return a function that computes its table."""
    if layers.spacing(layer, "mm") != spacing:
        raise SegscopeError(f"The pixels of {layer.name!r} have another size now; run again.")
    read = scans.snapshot(layer)
    shown = _table_formatter(layer)
    return lambda: shown(result.table_of(read().data))


def _table_formatter(layer: Labels) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a function that gives a table the layer's units and class names."""
    names = class_names(layer)
    convert = in_units_of(layer)

    return lambda table: with_names(convert(table), names)
