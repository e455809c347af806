"""Class names and colours, between a Labels layer and a file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels
from napari.utils.colormaps import Colormap, CyclicLabelColormap, DirectLabelColormap

from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_colours import PALETTE, Colour, default_colour, label_colours

_LONGEST_CYCLE = 2**16 - len(PALETTE) - 1
"""napari's limit, less the rest of a turn through the palette."""


def class_names(layer: Labels) -> dict[int, str]:
    """The names that a Labels layer gives its labels."""
    if not {"index", "name"} <= set(layer.features):
        return {}
    return dict(zip(layer.features["index"].tolist(), layer.features["name"], strict=True))


def colour_of(layer: Labels, label: int) -> Colour:
    """The colour in which the layer shows a label."""
    return colours_of(layer, [label])[0]


def classes_of(layer: Labels) -> dict[int, LabelClass]:
    """The layer's named classes, each with the colour that it is shown in."""
    pairs = class_names(layer).items()
    names = {int(label): str(name) for label, name in pairs if pd.notna(label) and pd.notna(name)}
    described = map(LabelClass, names.values(), colours_of(layer, list(names)))
    return dict(zip(names, described, strict=True))


def custom_colours(layer: Labels) -> dict[int, LabelClass]:
    """The labels in use that are not shown in their default colour, as classes without a name."""
    if not isinstance(layer.data, np.ndarray):
        return {}
    labels = [each for each in pd.unique(layer.data.ravel(order="K")).tolist() if each > 0]
    pairs = zip(labels, colours_of(layer, labels), strict=True)
    return {label: LabelClass("", own) for label, own in pairs if own != default_colour(label)}


def colours_of(layer: Labels, labels: list[int]) -> list[Colour]:
    """The colours in which the layer shows these labels."""
    if not labels:
        return []
    colormap = layer.colormap
    if colormap.use_selection:  # which would give all labels but one no colour
        colormap = type(colormap)(**colormap.model_dump() | {"use_selection": False})
    if isinstance(colormap, DirectLabelColormap):  # which would compile a kernel for an array
        rgba = np.array([colormap.map(label) for label in labels])
    else:
        rgba = colormap.map(np.array(labels, np.int64))
    return list(map(tuple, np.round(255 * rgba[:, :3]).astype(int).tolist()))


def style_of(classes: Mapping[int, LabelClass]) -> dict[str, Any]:
    """The options that give a new Labels layer these names and colours."""
    names = {label: each.name for label, each in classes.items() if each.name}
    return {"features": features_of(names), "colormap": colormap_of(classes)}


def features_of(names: Mapping[int, str]) -> pd.DataFrame | None:
    """The reverse of `class_names`."""
    return pd.DataFrame({"index": list(names), "name": list(names.values())}) if names else None


def colormap_of(classes: Mapping[int, LabelClass]) -> CyclicLabelColormap | DirectLabelColormap:
    """The colours of these classes, and the default for any other label."""
    highest = max(classes, default=1)
    if highest > _LONGEST_CYCLE:
        own: Any = dict(zip(classes, label_colours(list(classes), classes) / 255, strict=True))
        return DirectLabelColormap(color_dict={None: "gray", 0: "transparent", **own})
    # A cycle also has a colour for each label that is painted later.
    length = highest + -highest % len(PALETTE)
    cycle = np.zeros((length + 1, 4))
    cycle[1:, :3] = label_colours(np.arange(1, length + 1), classes) / 255
    cycle[1:, 3] = 1
    return CyclicLabelColormap(colors=cycle)


def set_colours(layer: Labels, colormap: CyclicLabelColormap | DirectLabelColormap) -> None:
    """Give a layer other colours. If it shows only the selected label, it goes on doing so."""
    colormap.use_selection = layer.show_selected_label
    colormap.selection = layer.selected_label
    layer.colormap = colormap


def set_classes(layer: Labels, classes: Mapping[int, LabelClass]) -> None:
    """Give a layer these names and colours. Other labels keep their colours."""
    layer.features = features_of({label: each.name for label, each in classes.items()})
    if classes_of(layer) != classes:
        set_colours(layer, colormap_of(custom_colours(layer) | dict(classes)))


def opacity_for(kind: Kind | None) -> float:
    """How strongly labels tint their image. Superpixels cover all of it, and tell little."""
    return 0.08 if kind is Kind.SUPERPIXELS else 0.5


def tint_options(colour: Colour) -> dict[str, Any]:
    """The options that show shares from 0 to 1 as a veil of one colour, clear at 0."""
    rgb = np.divide(colour, 255)
    name = "veil #{:02x}{:02x}{:02x}".format(*colour)
    colormap = Colormap(colors=[[*rgb, 0], [*rgb, 1]], name=name)
    return {"colormap": colormap, "contrast_limits": (0, 1), "opacity": 0.6}
