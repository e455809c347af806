"""The further images of a result, such as memberships, as layers that leave the anatomy in view."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from magicgui.widgets import CheckBox
from napari.utils import Colormap

from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import default_colour
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.class_style import tint_options
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord

_PER_CLASS = {"memberships": "membership", "fractions": "fraction"}
"""The further images that have a plane for each class, and what one such plane is called."""
_GROUND = LabelClass("background", (128, 128, 128))
_GAIN = Colormap(
    colors=["#0060ffff", "#0060ff00", "#ff400000", "#ff4000ff"],
    controls=[0, 0.499, 0.501, 1],
    name="gain",
)
_LEAST_GAIN_SHOWN = 0.05


class _Plane(NamedTuple):
    key: tuple[str, int]
    """The attribute of the result, and the label or channel."""
    title: str
    data: Array
    look: dict[str, Any]


class ExtraLayers:
    """A tick box for each further image that a method has, and the layers of those ticked."""

    def __init__(self, viewer: Any, titles: Mapping[str, str]) -> None:
        self.boxes = {
            name: CheckBox(text=f"Add layer: {title.lower()}") for name, title in titles.items()
        }
        self._outputs: dict[tuple[str, int], Output] = defaultdict(lambda: Output(viewer))

    def show(
        self,
        call: Call,
        result: Result,
        images: Mapping[str, Array],
        classes: Mapping[int, LabelClass],
    ) -> str:
        """Write the layers. New ones are hidden, or they would pile up; the sentence says so."""
        planes = [
            plane
            for name, image in images.items()
            for plane in (
                _per_class(name, image, result, classes)
                if name in _PER_CLASS
                else _per_channel(name, image, result, call.source)
            )
        ]
        for key in self._outputs.keys() - {plane.key for plane in planes}:
            output = self._outputs[key]  # that of a vanished class would mislead
            if key[0] in images and output.lies_on(call.source) and output.layer not in call.layers:
                output.remove()
        written = [
            self._outputs[key].image(
                data,
                call.source,
                f"{call.source.name} {title}",
                rgb=data.ndim > result.labels.ndim,
                record=LayerRecord(report=result.report),
                view=call.view,
                keep=call.layers,
                visible=False,
                **look,
            )
            for key, title, data, look in planes
        ]
        is_any_hidden = not all(layer.visible for layer in written)
        return "Click the eye of an added layer to see it." * is_any_hidden

    def remove(self) -> None:
        """Take the layers away, as when they are of other labels than those on show."""
        for output in self._outputs.values():
            output.remove()


def _per_class(
    name: str, image: Array, result: Any, classes: Mapping[int, LabelClass]
) -> Iterator[_Plane]:
    for label, plane in zip(result.classes, image, strict=True):
        title, colour = classes.get(label, LabelClass("")) if label else _GROUND
        look = tint_options(colour or default_colour(label))
        yield _Plane((name, label), f"{title or f'class {label}'} {_PER_CLASS[name]}", plane, look)


def _per_channel(name: str, image: Array, result: Result, source: Any) -> Iterator[_Plane]:
    title = result.extras[name].lower()
    shape = result.labels.shape
    if image.shape == shape or (source.rgb and image.shape[-1] in (3, 4)):
        yield _Plane((name, 0), title, image, _look(name, image, source))
        return
    planes = image if image.shape[1:] == shape else np.moveaxis(image, -1, 0)
    for channel, plane in enumerate(planes):
        look = _look(name, plane, None if channel else source)
        yield _Plane((name, channel), f"{title} {channel}", plane, look)


def _look(name: str, image: Array, source: Any) -> dict[str, Any]:
    """A gain tints the image, blue where it darkens. Any other image stands in for its source."""
    if name == "field":
        sample = image[(slice(None, None, 4),) * image.ndim] if isinstance(image, np.ndarray) else 1
        reach = max(float(np.abs(sample - 1).max()), _LEAST_GAIN_SHOWN)
        return {"colormap": _GAIN, "contrast_limits": (1 - reach, 1 + reach), "opacity": 0.6}
    if source is None or source.rgb:
        return {}
    return {key: getattr(source, key) for key in ("colormap", "contrast_limits", "gamma")}
