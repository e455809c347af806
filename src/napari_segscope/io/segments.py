"""Segmentations whose segments may overlap, as layers of labels that do not."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan

Layer = tuple[Array, dict[int, LabelClass]]


def pack_layers(layers: Iterable[Layer], grid: Scan) -> list[Scan]:
    """Each layer joined to the first that it does not overlap. An id that is taken there moves."""
    joined: list[Layer] = []
    for labels, classes in layers:
        marked = labels != 0
        free = next((n for n, (held, _) in enumerate(joined) if not held[marked].any()), None)
        if free is None:
            joined.append((labels, dict(classes)))
        else:
            joined[free] = _with(joined[free], labels, classes)
    return [grid.with_labels(labels, grid.label_kind, classes) for labels, classes in joined]


def _with(layer: Layer, labels: Array, classes: dict[int, LabelClass]) -> Layer:
    held, names = layer
    ids = sorted({*classes, *np.unique(labels[labels != 0]).tolist()})
    for label in ids:
        new = max(*names, *ids, int(held.max())) + 1 if label in names else label
        held = held.astype(np.promote_types(held.dtype, np.min_scalar_type(new)), copy=False)
        held[labels == label] = new
        names[new] = classes.get(label, LabelClass(f"Segment {new}"))
    return held, names


def single_layer(layers: Sequence[Scan]) -> Scan:
    """The only layer, or an error that names an overlap."""
    if len(layers) == 1:
        return layers[0]
    first, second = layers[:2]
    shared = (first.data != 0) & (second.data != 0)
    under, over = (_name(each, int(each.data[shared][0])) for each in (first, second))
    raise SegscopeError(
        f"The segments {under!r} and {over!r} of {first.name} overlap, so they make no one array "
        "of labels; open it in napari, where they become separate layers, or read one segment by "
        "giving its name as `series`."
    )


def segment_named(layers: Sequence[Scan], name: str) -> Scan | None:
    """The one segment of that name alone, under its own id."""
    found = [
        (layer, label)
        for layer in layers
        for label, each in layer.classes.items()
        if each.name.casefold() == name.casefold()
    ]
    if len(found) != 1:
        return None
    ((layer, label),) = found
    alone = layer.data * (layer.data == label)
    return replace(layer, data=alone, classes={label: layer.classes[label]})


def _name(layer: Scan, label: int) -> str:
    return layer.classes.get(label, LabelClass(str(label))).name
