"""The widget of an operation that turns an image into an image, or labels into labels."""

from typing import Any

from napari.layers import Image

from napari_segscope.core.notes import noting
from napari_segscope.core.result import Result
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.class_style import classes_of, style_of
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.base.save_button import SaveButton
from napari_segscope.widgets.methods.function import FunctionWidget

_IMAGE_STYLE = "colormap", "contrast_limits", "gamma"


class ToolWidget(FunctionWidget):
    """Runs an operation, and adds the result as a layer that is styled like its input."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.output = Output(self.viewer)
        self.add(SaveButton(self, lambda: self.output.layer, self.note, "Save result…"))

    def compute(self, call: Call) -> tuple[Scan, str]:
        """Run the operation, and return its result with a message that says what it did."""
        with noting() as notes:
            produced = call.run()
        message = produced.summary if isinstance(produced, Result) else " ".join(notes)
        return as_scan(produced), message

    def show_result(self, call: Call, result: tuple[Scan, str]) -> None:
        """Add the result as a layer, or update the layer of the last run."""
        produced, message = result
        input_layer = call.inputs[self.entry.first]
        record = call.record(kind=produced.label_kind, covered=produced.covered)
        name = f"{input_layer.name} {self.entry.name.replace('_', ' ')}"
        options: dict[str, Any] = {"record": record, "view": call.view, "keep": call.layers}
        if isinstance(input_layer, Image):
            style = {each: getattr(input_layer, each) for each in _IMAGE_STYLE}
            layer = self.output.image(
                produced.data, call.source, name, input_layer.rgb, **options, **style
            )
        else:
            style = style_of(produced.classes) | {"opacity": input_layer.opacity}
            if not produced.classes or produced.classes == classes_of(input_layer):
                style["colormap"] = input_layer.colormap.model_copy()
            layer = self.output.labels(produced.data, call.source, name, **options, **style)
        self.note.say(f"{message} The result is {layer.name!r}.".strip())
