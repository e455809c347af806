"""Read and set the class names and colours of a Labels layer."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels
from napari.utils.colormaps import Colormap, CyclicLabelColormap, DirectLabelColormap

from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_colours import PALETTE, Colour, default_colour, label_colours
from napari_segscope.widgets.compat.no_qt import label_rgba, set_colours

# napari limits a cyclic colormap to 2**16 colours. This leaves room to round a cycle up to a whole
# number of palettes.
_MAX_CYCLE_LENGTH = 2**16 - len(PALETTE) - 1


def class_names(layer: Labels) -> dict[int, str]:
    """Return the names that a Labels layer gives its labels."""
    if not {"index", "name"} <= set(layer.features):
        return {}
    return dict(zip(layer.features["index"].tolist(), layer.features["name"], strict=True))


def colour_of(layer: Labels, label: int) -> Colour:
    """Return the colour in which the layer shows a label."""
    return colours_of(layer, [label])[0]


def classes_of(layer: Labels) -> dict[int, LabelClass]:
    """Return the layer's named classes, each with the colour that it is shown in."""
    names = {}
    for label, name in class_names(layer).items():
        if pd.notna(label) and pd.notna(name):
            names[int(label)] = str(name)
    colours = colours_of(layer, list(names))
    return {
        label: LabelClass(names[label], colour)
        for label, colour in zip(names, colours, strict=True)
    }


def custom_colours(layer: Labels) -> dict[int, LabelClass]:
    """Return the labels in use whose colour is not the default, as classes without a name."""
    if not isinstance(layer.data, np.ndarray):
        return {}
    labels = [label for label in pd.unique(layer.data.ravel(order="K")).tolist() if label > 0]
    pairs = zip(labels, colours_of(layer, labels), strict=True)
    return {
        label: LabelClass("", colour) for label, colour in pairs if colour != default_colour(label)
    }


def colours_of(layer: Labels, labels: list[int]) -> list[Colour]:
    """Return the colours in which the layer shows these labels."""
    if not labels:
        return []
    rgba = label_rgba(layer, labels)
    return list(map(tuple, np.round(255 * rgba[:, :3]).astype(int).tolist()))


def style_of(classes: Mapping[int, LabelClass]) -> dict[str, Any]:
    """Return the options that give a new Labels layer these names and colours."""
    names = {label: label_class.name for label, label_class in classes.items() if label_class.name}
    return {"features": features_of(names), "colormap": colormap_of(classes)}


def features_of(names: Mapping[int, str]) -> pd.DataFrame | None:
    """Return the features table that gives labels these names. `class_names` is the inverse."""
    return pd.DataFrame({"index": list(names), "name": list(names.values())}) if names else None


def colormap_of(classes: Mapping[int, LabelClass]) -> CyclicLabelColormap | DirectLabelColormap:
    """Return a colormap with these classes' colours, and the default colour for other labels."""
    highest = max(classes, default=1)
    if highest > _MAX_CYCLE_LENGTH:
        colours: Any = dict(zip(classes, label_colours(list(classes), classes) / 255, strict=True))
        return DirectLabelColormap(color_dict={None: "gray", 0: "transparent", **colours})
    # A cycle also has a colour for each label that is painted later.
    length = math.ceil(highest / len(PALETTE)) * len(PALETTE)
    cycle = np.zeros((length + 1, 4))
    cycle[1:, :3] = label_colours(np.arange(1, length + 1), classes) / 255
    cycle[1:, 3] = 1
    return CyclicLabelColormap(colors=cycle)


def set_classes(layer: Labels, classes: Mapping[int, LabelClass]) -> None:
    """Give a layer these names and colours. Other labels keep their colours."""
    layer.features = features_of(
        {label: label_class.name for label, label_class in classes.items()}
    )
    if classes_of(layer) != classes:
        set_colours(layer, colormap_of(custom_colours(layer) | dict(classes)))


def opacity_for(kind: Kind | None) -> float:
    """Return the opacity for labels of this kind.

    Superpixels cover the image, so they are faint.
    """
    return 0.08 if kind is Kind.SUPERPIXELS else 0.5


def tint_options(colour: Colour) -> dict[str, Any]:
    """Return the layer options that show values from 0 to 1 in one colour, transparent at 0."""
    rgb = np.divide(colour, 255)
    name = "veil #{:02x}{:02x}{:02x}".format(*colour)
    colormap = Colormap(colors=[[*rgb, 0], [*rgb, 1]], name=name)
    return {"colormap": colormap, "contrast_limits": (0, 1), "opacity": 0.6}
