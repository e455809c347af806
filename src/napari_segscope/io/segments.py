"""Packs segments that may overlap into layers of labels, within which none overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan

Layer = tuple[Array, dict[int, LabelClass]]
"""An array of labels, and the class of each label."""


def pack_layers(layers: Iterable[Layer], grid: Scan) -> list[Scan]:
    """Merge each layer into the first earlier layer that it does not overlap."""
    joined: list[Layer] = []
    for labels, classes in layers:
        marked = labels != 0
        overlaps = (merged[marked].any() for merged, _ in joined)
        free = next((index for index, overlap in enumerate(overlaps) if not overlap), None)
        if free is None:
            joined.append((labels, dict(classes)))
        else:
            joined[free] = _merge_into(joined[free], labels, classes)
    return [grid.with_labels(labels, grid.label_kind, classes) for labels, classes in joined]


def _merge_into(layer: Layer, labels: Array, classes: dict[int, LabelClass]) -> Layer:
    """Add labels to a layer. A label whose id is already taken gets a new id."""
    merged, names = layer
    ids = sorted({*classes, *np.unique(labels[labels != 0]).tolist()})
    for label in ids:
        new = max(*names, *ids, int(merged.max())) + 1 if label in names else label
        merged = merged.astype(np.promote_types(merged.dtype, np.min_scalar_type(new)), copy=False)
        merged[labels == label] = new
        names[new] = classes.get(label, LabelClass(f"Segment {new}"))
    return merged, names


def single_layer(layers: Sequence[Scan]) -> Scan:
    """Return the only layer, or raise an error that names two overlapping segments."""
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
    """Return only the segment with this name, or None unless exactly one segment has it."""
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
