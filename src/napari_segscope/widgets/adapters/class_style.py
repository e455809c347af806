"""Class names and colours, between a Labels layer and a file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap, DirectLabelColormap, label_colormap

from napari_segscope.core.kinds import LabelClass

_LONGEST_CYCLE = 1024


def class_names(layer: Labels) -> dict[int, str]:
    """The names that a Labels layer gives its labels."""
    if not {"index", "name"} <= set(layer.features):
        return {}
    return dict(zip(layer.features["index"].tolist(), layer.features["name"], strict=True))


def classes_of(layer: Labels) -> dict[int, LabelClass]:
    """The layer's named classes, each with the colour that it is shown in."""
    colormap = layer.colormap
    if colormap.use_selection:  # which would give all classes but one no colour
        colormap = type(colormap)(**colormap.model_dump() | {"use_selection": False})
    classes = {}
    for label, name in class_names(layer).items():
        if not (pd.isna(label) or pd.isna(name)):
            red, green, blue = (round(255 * float(c)) for c in colormap.map(int(label))[:3])
            classes[int(label)] = LabelClass(str(name), (red, green, blue))
    return classes


def style_of(classes: Mapping[int, LabelClass]) -> dict[str, Any]:
    """The options that give a new Labels layer these names and colours."""
    if not classes:
        return {}
    features = pd.DataFrame({"index": list(classes), "name": [c.name for c in classes.values()]})
    colours: dict[Any, Any] = {
        label: np.append(np.divide(colour, 255), 1)
        for label, (_, colour) in classes.items()
        if colour
    }
    if max(classes) > _LONGEST_CYCLE:
        direct = DirectLabelColormap(color_dict={None: "gray", 0: "transparent", **colours})
        return {"features": features, "colormap": direct}
    # A cycle also has a colour for each label that is painted later.
    cycle = np.array(label_colormap(max(49, *classes)).colors)
    for label, rgba in colours.items():
        cycle[label] = rgba
    return {"features": features, "colormap": CyclicLabelColormap(colors=cycle)}
