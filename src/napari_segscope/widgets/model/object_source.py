"""From a layer of objects to the channels and the method that it was made from."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_segscope import catalog
from napari_segscope.annotation.lesions import LesionSource
from napari_segscope.annotation.object_source import ImageOnLabels, ObjectSource
from napari_segscope.core.errors import SegscopeError
from napari_segscope.pipeline.provenance import Input, Provenance
from napari_segscope.pipeline.step import Step
from napari_segscope.segment.brain.lesions.method import Lesions
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.channels import channel_names, channels_of_file
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.roles import holds_lesions, opened_mask
from napari_segscope.widgets.model.annotation_session import holds_objects

_FINDERS = "nuclei", "objects", "cells"
_GROWN = "grow_cells"
_SPOTS = "spots"
_FILTERS = "filter_objects", "clear_border", "remove_small"
_SETTINGS = {"cells": ("polarity", "merging"), _GROWN: ("stained", "distance")}


def image_on(image: Image, layer: Labels) -> ImageOnLabels:
    """An image on the axes of some labels."""
    if image.ndim != layer.ndim:
        raise SegscopeError(f"{layer.name!r} is not on {image.name!r}; choose its own image.")
    return ImageOnLabels(
        scans.pixels_on(image, layer),
        layers.spacing(layer, "mm"),
        "auto" if image.rgb else None,
        0 if layers.is_series(layer) else None,
    )


def source_of(layer: Labels, image: Image, stack: Sequence[Layer]) -> ObjectSource | LesionSource:
    """Where nothing says how it was made, `image` is tried first, and then its other channels."""
    if holds_lesions(layer, stack):
        return _lesion_source(layer, stack)
    if not holds_objects(layer):
        return ObjectSource(layer.data, [image_on(image, layer)], "classes")
    found = _steps_with_images(layer, image, stack)
    if not found:
        others = [each for each in channels_of_file(image, stack) if each is not image]
        return ObjectSource(layer.data, [image_on(each, layer) for each in (image, *others)])
    step, images = found[-1]
    settings = {name: step.settings[name] for name in _SETTINGS.get(step.method, ())}
    source = ObjectSource(layer.data, [image_on(e, layer) for e in images], step.method, settings)
    source.model = step.parameters.get("model")
    source.size = step.parameters.get("size") if source.model else None
    if step.method == _GROWN and len(found) > 1:
        source.nuclei = [image_on(each, layer) for each in found[-2][1]]
    makings = list(_makings_behind(layer))
    steps = [provenance.step for provenance in makings] or record_of(layer).batch_steps
    source.is_selection = any(map(_selects, steps))
    given = [each for provenance in makings for each in provenance.inputs.get("mask", ())]
    masks = _layers_of(given, stack) if makings else [opened_mask(image, stack)]
    if masks and masks[0] is not None:
        source.mask = np.asarray(scans.pixels_on(masks[0], layer))
    return source


def _lesion_source(layer: Labels, stack: Sequence[Layer]) -> LesionSource:
    """With the result behind the layer or, failing that, with a run like the one that made it."""
    flair = lineage.image_of(layer, stack)
    assert flair is not None
    view = scans.view_of(flair)
    record = record_of(layer)
    made = getattr(record.result, "source", None)
    if isinstance(made, Lesions):
        return LesionSource(layer.data, view, lambda: made)
    steps = [*record.batch_steps, *lineage.steps_behind(layer)]
    settings = next((step.parameters for step in steps if step.method == "lesions"), {})
    inputs = {"image": flair, "mask": opened_mask(flair, stack)}
    return LesionSource(layer.data, view, Call(catalog.method("lesions"), inputs, settings).run)


def _selects(step: Step) -> bool:
    has_limits = step.parameters.get("smallest") or step.parameters.get("largest")
    return bool(step.method in _FILTERS or has_limits or step.parameters.get("stain") == "dab")


def _makings_behind(layer: Labels) -> Iterator[Provenance]:
    """The last first."""
    provenance = record_of(layer).provenance
    while provenance is not None:
        yield provenance
        earlier = provenance.inputs.get("labels", ())
        provenance = earlier[0].provenance if earlier else None


def _layers_of(inputs: Sequence[Input], stack: Sequence[Layer]) -> list[Any]:
    """Those that are still open, whatever they are called now."""
    by_key = {(record_of(each).channel or (id(each), 0))[:2]: each for each in stack}
    return [by_key[key] for each in inputs if (key := (each.key, each.channel)) in by_key]


def _steps_with_images(
    layer: Labels, image: Image, stack: Sequence[Layer]
) -> list[tuple[Step, list[Image]]]:
    """The steps behind a layer that find objects, each with the layers that it looked at."""
    record = record_of(layer)
    channels = channels_of_file(image, stack)
    found = [
        (step, _channels_named(step, channels)) for step in record.batch_steps if not step.aside
    ]
    makings = list(_makings_behind(layer))[::-1]
    made = [each for provenance in makings for each in _steps_of(provenance, image, stack)]
    steps = made or found
    methods = [step.method for step, _ in steps if step.method in (*_FINDERS, _GROWN, _SPOTS)]
    # Spots are not added as the nuclei before them would be, but as any objects are.
    if methods[-1:] == [_SPOTS]:
        return []
    return [each for each in steps if each[0].method in (*_FINDERS, _GROWN)]


def _steps_of(
    provenance: Provenance, image: Image, stack: Sequence[Layer]
) -> list[tuple[Step, list[Image]]]:
    """Its one step or, where a whole recipe ran at once, each that led to the labels."""
    images = _layers_of(provenance.inputs.get("image", ()), stack) or [image]
    if not provenance.whole_recipe:
        return [(provenance.step, images)]

    def seen_by(step: Step) -> list[Image]:
        # Layers of separate files are known by their places.
        is_place = isinstance(step.channel, int) and record_of(images[0]).channel is None
        placed = [each for at, each in enumerate(images) if is_place and at == step.channel]
        return placed or _channels_named(step, images)

    return [(step, seen_by(step)) for step in provenance.whole_recipe if not step.aside]


def _channels_named(step: Step, channels: list[Image]) -> list[Image]:
    names = [name.casefold() for name in channel_names(channels)]
    chosen = [
        layer
        for layer, name in zip(channels, names, strict=True)
        for wanted in step.channels
        if str(wanted).casefold() in (name, str(getattr(record_of(layer).channel, "number", "")))
    ]
    model = step.parameters.get("model")
    if not chosen and model is not None and model.channel is not None and len(channels) > 1:
        return [channels[model.channel.among(len(channels), names)]]
    if step.method != "nuclei":
        return chosen or channels[:1]
    named = [each for each in channels if getattr(record_of(each).channel, "stains_dna", False)]
    return chosen or named or channels
