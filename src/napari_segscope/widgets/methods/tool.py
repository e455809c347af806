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

_IMAGE_LOOK = "colormap", "contrast_limits", "gamma"


class ToolWidget(FunctionWidget):
    """Adds the outcome as a layer that looks like the one it was made from."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.output = Output(self.viewer)
        self.add(SaveButton(self, lambda: self.output.layer, self.note, "Save result…"))

    def compute(self, call: Call) -> tuple[Scan, str]:
        """Run the step, and put into words what it did."""
        with noting() as notes:
            made = call.run()
        return as_scan(made), made.summary if isinstance(made, Result) else " ".join(notes)

    def show_result(self, call: Call, result: tuple[Scan, str]) -> None:
        """Write the layer."""
        made, said = result
        taken = call.inputs[self.entry.first]
        record = call.record(kind=made.label_kind, covered=made.covered)
        name = f"{taken.name} {self.entry.name.replace('_', ' ')}"
        options: dict[str, Any] = {"record": record, "view": call.view, "keep": call.layers}
        if isinstance(taken, Image):
            look = {each: getattr(taken, each) for each in _IMAGE_LOOK}
            layer = self.output.image(made.data, call.source, name, taken.rgb, **options, **look)
        else:
            look = style_of(made.classes) | {"opacity": taken.opacity}
            if not made.classes or made.classes == classes_of(taken):
                look["colormap"] = taken.colormap.model_copy()
            layer = self.output.labels(made.data, call.source, name, **options, **look)
        self.note.say(f"{said} The result is {layer.name!r}.".strip())
