"""The widget of a segmentation or superpixel method."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from magicgui.widgets import CheckBox
from napari.layers import Labels

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.study.warm_up import warm_up
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.class_style import class_names, classes_of, style_of
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord
from napari_segscope.widgets.adapters.shown import ShownResult
from napari_segscope.widgets.base.following import LabelsTable
from napari_segscope.widgets.base.table import in_units_of, label_of_row
from napari_segscope.widgets.methods.function import FunctionWidget
from napari_segscope.widgets.methods.preview import Preview

_PER_CLASS = {"memberships": "membership", "fractions": "fraction"}
"""The further images that have a plane for each class, and what one such plane is called."""


@dataclass(frozen=True)
class Outcome:
    """A result with everything slow about it already worked out."""

    result: Result
    table: pd.DataFrame
    extras: dict[str, Array]
    seconds: float


class MethodWidget(FunctionWidget):
    """Runs a method, and shows its labels as a layer and its table."""

    entry: catalog.Method

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.result: Result | None = None
        self.output = Output(self.viewer)
        self._extra_outputs: dict[str, Output] = defaultdict(lambda: Output(self.viewer))
        self._wanted: list[str] = []
        self.extras = {
            name: CheckBox(text=f"Add layer: {title.lower()}")
            for name, title in self.entry.result_type.extras.items()
        }
        for box in self.extras.values():
            self.form.advanced.add("", box)

        self.preview = Preview(self, self.layer_style())
        self.form.basic.add("", self.preview.switch)
        self.table = self.add(LabelsTable(self))
        self.table.row_chosen.connect(self._select_row)
        self.table.blanked.connect(self._drop_summary)
        image = self.form["image"].value
        warm_up(self.entry, *((3, False) if image is None else (image.ndim, image.rgb)))

    def layer_style(self) -> dict[str, Any]:
        """How a new Labels layer of this method looks, in preview too."""
        return {"opacity": 0.5}

    def run(self) -> None:
        """Segment the whole image in the background."""
        self.preview.switch.value = False
        self._wanted = [name for name, box in self.extras.items() if box.value]
        super().run()

    def compute(self, call: Call) -> Outcome:
        """Run the method, and work out its table and the further layers asked for."""
        start = time.perf_counter()
        result = call.run()
        seconds = time.perf_counter() - start
        extras = {name: getattr(result, name) for name in self._wanted}
        return Outcome(result, result.table, extras, seconds)

    def show_result(self, call: Call, result: Outcome) -> None:
        """Write the layers and fill the table."""
        images = dict(_extra_images(call, result))
        for name in _PER_CLASS.keys() & result.extras:  # those of vanished classes would mislead
            for title, output in self._extra_outputs.items():
                stale = title.startswith(_PER_CLASS[name]) and title not in images
                if stale and output.lies_on(call.source) and output.layer not in call.layers:
                    output.remove()
        for title, image in images.items():
            name, rgb = f"{call.source.name} {title}", image.ndim > result.result.labels.ndim
            record = LayerRecord(report=result.result.report)
            self._extra_outputs[title].image(
                image, call.source, name, rgb, record=record, view=call.view, keep=call.layers
            )
        kept = self.output.layer if self.output.edited else None
        self.show_labels(call, result.result)
        note = f"{result.result.summary} Took {result.seconds:.2f} s."
        self.note.say(note + (f" Your edits stay in {kept.name!r}." if kept else ""))

    def show_labels(self, call: Call, result: Result) -> Labels:
        """Show a result's labels and table."""
        self.result = result
        layer = show_labels(self.output, call, result, **self.layer_style())
        present = _presenter(layer)(result.table)
        self.table.follow(layer, partial(_measure, result, layers.spacing(layer, "mm")), present)
        return layer

    def _drop_summary(self) -> None:
        if not self.run_bar.worker.busy and not self.note.is_warning:
            self.note.say("")  # it may count what has just been corrected

    def _select_row(self, row: dict[str, Any]) -> None:
        layer, label = self.output.layer, label_of_row(row)
        if layer is None or label is None:
            return
        self.viewer.layers.selection.active = layer
        if "position_0" in row:
            position = [value for name, value in row.items() if name.startswith("position_")]
            layers.go_to(self.viewer, layer, scans.view_of(layer).index_shown(position))


def _measure(result: Result, spacing: object, layer: Labels) -> Callable[[], pd.DataFrame]:
    if layers.spacing(layer, "mm") != spacing:
        raise SegscopeError(f"The pixels of {layer.name!r} have another size now; run again.")
    read, shown = scans.snapshot(layer), _presenter(layer)
    return lambda: shown(result.table_of(read().data))


def _presenter(layer: Labels) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """What gives a result's table the layer's units and class names."""
    names, convert = class_names(layer), in_units_of(layer)

    def present(table: pd.DataFrame) -> pd.DataFrame:
        table = convert(table)
        if names:
            table = table.drop(columns="name", errors="ignore")
            table.insert(list(table).index("label") + 1, "name", table["label"].map(names))
        return table

    return present


def show_labels(output: Output, call: Call, result: Result, **style: Any) -> Labels:
    """Write a result's labels as a layer that records how it was made."""
    scribbles = call.inputs.get("scribbles")
    classes = result.named_classes | (classes_of(scribbles) if scribbles else {})
    return output.labels(
        result.labels,
        call.source,
        f"{call.source.name} {call.entry.name}",
        record=call.record(result.report, kind=result.kind, result=ShownResult(result, call.view)),
        view=call.view,
        keep=call.layers,
        **style_of(classes) | style,
    )


def _extra_images(call: Call, outcome: Outcome) -> Iterator[tuple[str, Array]]:
    """Each further image with its title; one with a plane per class or channel is split."""
    result, shape = outcome.result, outcome.result.labels.shape
    for name, image in outcome.extras.items():
        title = result.extras[name].lower()
        if name in _PER_CLASS:
            classes = result.classes  # type: ignore[attr-defined]
            for label, plane in zip(classes, image, strict=True):
                yield f"{_PER_CLASS[name]} {label}", plane
        elif image.shape == shape or (call.source.rgb and image.shape[-1] in (3, 4)):
            yield title, image
        else:
            first = image.shape[1:] == shape
            for channel, plane in enumerate(image if first else np.moveaxis(image, -1, 0)):
                yield f"{title} {channel}", plane
