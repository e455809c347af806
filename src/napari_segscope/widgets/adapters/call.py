"""One call of a catalog function on layers: read on the GUI thread, then run on any."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from napari.layers import Labels, Layer

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.masks import non_zero
from napari_segscope.widgets.adapters import layers

NON_ZERO = "Non-zero pixels"
"""The choice of mask that stands for the image's own non-zero pixels."""


class Call:
    """A function with everything a form chose for it, safe from later changes to the layers.

    `inputs` maps each array parameter to a layer, a list of layers, `NON_ZERO` or None. The first
    is the `source`, on whose grid the others and all outputs lie. `channels` join it as channels.
    """

    def __init__(
        self,
        entry: catalog.Function,
        inputs: Mapping[str, Any],
        settings: Mapping[str, Any],
        channels: Sequence[Layer] = (),
    ) -> None:
        self.entry, self.inputs, self.settings = entry, dict(inputs), dict(settings)
        self._first, self.source = next(iter(inputs.items()))
        self.layers: list[Layer] = []
        """Every layer that is read."""
        self._arrays: dict[str, Any] = {}
        self._code: dict[str, str] = {}
        self._non_zero = inputs.get("mask") == NON_ZERO
        for name, chosen in inputs.items():
            if isinstance(chosen, Layer):
                self._arrays[name], self._code[name] = self._read(chosen)
            elif isinstance(chosen, list) and chosen:
                self._arrays[name], self._code[name] = self._read_all(chosen)
        image = inputs.get("image")
        self._channel_axis: int | str | None = layers.channel_axis(image) if image else None
        if channels:
            if any(layers.channel_axis(each) for each in (image, *channels)):
                raise SegscopeError("A colour image cannot be joined with further channels.")
            self._arrays["image"], code = self._read_all([self.source, *channels])
            self._code["image"], self._channel_axis = f"np.stack({code})", 0
        self.geometry: dict[str, Any] = {
            name: layers.spacing(self.source, each.geometry.unit)
            if name == "spacing"
            else self._channel_axis
            for name, each in entry.parameters.items()
            if each.geometry
        }
        if "stack_axis" in entry.parameters and layers.is_series(self.source):
            self._keep_frames_apart()

    def _keep_frames_apart(self) -> None:
        """A method would take the frames of a single slice for the slices of a volume."""
        if layers.shape_of(self.source)[0] > 1 and not self.settings.get("stack_axis"):
            self.settings["stack_axis"] = 0
            if self.source.ndim == 3:  # one step fewer than axes marks the first as time
                self.geometry["spacing"] = (self.geometry["spacing"] or (1.0, 1.0, 1.0))[1:]

    def _read(self, layer: Layer) -> tuple[Any, str]:
        self.layers.append(layer)
        code = f"viewer.layers[{layer.name!r}].data" + "[0]" * bool(layer.multiscale)
        array = layers.pixels(layer)
        if isinstance(layer, Labels) and isinstance(array, np.ndarray):
            array = array.copy(order="K")  # painting may go on during the run
        if layer is self.source:
            return array, code
        reorder = layers.reordering(layer, self.source)
        return reorder(array), code + reorder.python

    def _read_all(self, chosen: Sequence[Layer]) -> tuple[list[Any], str]:
        arrays, code = zip(*map(self._read, chosen), strict=True)
        return list(arrays), f"[{', '.join(code)}]"

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments. This may take a while, so call it in the worker."""
        arrays = dict(self._arrays)
        if self._channel_axis == 0:
            arrays["image"] = np.stack(arrays["image"])
        if self._non_zero:
            image = arrays.get("image")
            first = arrays[self._first]
            arrays["mask"] = first != 0 if image is None else non_zero(image, self._channel_axis)
        return arrays | self.geometry | self.settings

    def run(self) -> Any:
        """Call the function."""
        return self.entry.function(**self.arguments())

    def python(self) -> str:
        """Code for napari's console that gives the same result."""
        code = dict(self._code)
        lines = [f"from napari_segscope import {self.entry.package}", ""]
        if self._channel_axis == 0:
            lines.insert(0, "import numpy as np")
        for name in code.keys() & {"image", self._first} if self._non_zero else ():
            lines.append(f"{name} = {code[name]}")
            code[name] = name
        if self._non_zero:
            code["mask"] = {
                None: f"{'image' if 'image' in code else self._first} != 0",
                "auto": "(image[..., :3] != 0).any(axis=-1)",
                0: "(image != 0).any(axis=0)",
            }[self._channel_axis]
        for name, value in (self.geometry | self.settings).items():
            if value != self.entry.parameters[name].default:
                code[name] = repr(value)
        lines.append(f"result = {self.entry.package}.{self.entry.name}(")
        return "\n".join([*lines, *(f"    {name}={value}," for name, value in code.items()), ")"])
