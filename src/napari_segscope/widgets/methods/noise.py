"""The widget that adds noise to an image."""

from typing import Any

from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.output import RECORD, Output
from napari_segscope.widgets.methods.function import FunctionWidget


class NoiseWidget(FunctionWidget):
    """Adds a noisy copy of an image as a layer that looks like the original."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.output = Output(self.viewer)

    def show_result(self, call: Call, result: Array) -> None:
        """Write the layer."""
        source = call.source
        look = {name: getattr(source, name) for name in ("colormap", "contrast_limits", "gamma")}
        record = {"method": self.entry.name, "python": call.python()}
        name = f"{source.name} noisy"
        layer = self.output.image(
            result, source, name, metadata={RECORD: record}, keep=call.layers, **look
        )
        self.note.say(f"The noisy copy is {layer.name!r}.")
