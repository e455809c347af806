"""Layers for the extra images of a result, such as memberships or a bias field."""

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

# These extra images have one plane for each class. The value is the name of one such plane.
_PER_CLASS = {"memberships": "membership", "fractions": "fraction"}
_BACKGROUND = LabelClass("background", (128, 128, 128))
# A bias field is blue where it darkens the image, orange where it brightens, and clear at 1.
_BIAS_FIELD_COLORMAP = Colormap(
    colors=["#0060ffff", "#0060ff00", "#ff400000", "#ff4000ff"],
    controls=[0, 0.499, 0.501, 1],
    name="gain",
)
# The colormap spans at least this much either side of 1, so that a flat field looks faint.
_MIN_BIAS_FIELD_RANGE = 0.05


class _Plane(NamedTuple):
    """The data and the display options of one layer."""

    # The key is the result's attribute name, and the label or the channel index.
    key: tuple[str, int]
    title: str
    data: Array
    style: dict[str, Any]


class ExtraLayers:
    """A tick box for each extra image of a method, and the layers of the ticked ones."""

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
        """Add or update the layers, and return a hint for the user if any of them is hidden.

        New layers start hidden, because they would cover each other.
        """
        planes: list[_Plane] = []
        for name, image in images.items():
            if name in _PER_CLASS:
                planes.extend(_planes_per_class(name, image, result, classes))
            else:
                planes.extend(_planes_per_channel(name, image, result, call.source))
        # The layer of a class that no longer exists would mislead, so it is removed.
        for key in self._outputs.keys() - {plane.key for plane in planes}:
            output = self._outputs[key]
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
                **style,
            )
            for key, title, data, style in planes
        ]
        if all(layer.visible for layer in written):
            return ""
        return "Click the eye of an added layer to see it."

    def remove(self) -> None:
        """Remove the layers, for example because they belong to labels that were replaced."""
        for output in self._outputs.values():
            output.remove()


def _planes_per_class(
    name: str, image: Array, result: Any, classes: Mapping[int, LabelClass]
) -> Iterator[_Plane]:
    for label, plane in zip(result.classes, image, strict=True):
        title, colour = classes.get(label, LabelClass("")) if label else _BACKGROUND
        style = tint_options(colour or default_colour(label))
        class_name = title or f"class {label}"
        yield _Plane((name, label), f"{class_name} {_PER_CLASS[name]}", plane, style)


def _planes_per_channel(name: str, image: Array, result: Result, source: Any) -> Iterator[_Plane]:
    title = result.extras[name].lower()
    shape = result.labels.shape
    if image.shape == shape or (source.rgb and image.shape[-1] in (3, 4)):
        yield _Plane((name, 0), title, image, _display_options(name, image, source))
        return
    planes = image if image.shape[1:] == shape else np.moveaxis(image, -1, 0)
    for channel, plane in enumerate(planes):
        style = _display_options(name, plane, None if channel else source)
        yield _Plane((name, channel), f"{title} {channel}", plane, style)


def _display_options(name: str, image: Array, source: Any) -> dict[str, Any]:
    """Return the display options of an extra image.

    A bias field is a translucent tint. Any other image is displayed like its source.
    """
    if name == "field":
        max_deviation = 0.0
        if isinstance(image, np.ndarray):
            sample = image[(slice(None, None, 4),) * image.ndim]
            max_deviation = float(np.abs(sample - 1).max())
        half_range = max(max_deviation, _MIN_BIAS_FIELD_RANGE)
        return {
            "colormap": _BIAS_FIELD_COLORMAP,
            "contrast_limits": (1 - half_range, 1 + half_range),
            "opacity": 0.6,
        }
    if source is None or source.rgb:
        return {}
    return {key: getattr(source, key) for key in ("colormap", "contrast_limits", "gamma")}
