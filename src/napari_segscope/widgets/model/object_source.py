"""Find the channels and the method that a layer of objects was made from.

Annotate's Add and Split tools use these to find an object in the same way as the layer's other
objects were found. A step that is `aside` gives an extra result of a recipe, and so did not make
these labels.
"""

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

_DETECTION_METHODS = "nuclei", "objects", "cells"
_GROW_CELLS = "grow_cells"
_SPOTS = "spots"
_FILTER_METHODS = "filter_objects", "clear_border", "remove_small"
# These settings of each method are reused when a click adds an object.
_SETTINGS = {"cells": ("polarity", "merging"), _GROW_CELLS: ("stained", "distance")}


def image_on(image: Image, layer: Labels) -> ImageOnLabels:
    """Return an image's pixels and geometry on the axes of a Labels layer."""
    if image.ndim != layer.ndim:
        raise SegscopeError(f"{layer.name!r} is not on {image.name!r}; choose its own image.")
    return ImageOnLabels(
        scans.pixels_on(image, layer),
        layers.spacing(layer, "mm"),
        "auto" if image.rgb else None,
        0 if layers.is_series(layer) else None,
    )


def source_of(
    layer: Labels, image: Image, layer_list: Sequence[Layer]
) -> ObjectSource | LesionSource:
    """Return how a layer's objects were found, so that a click can add one in the same way.

    If no method is recorded, `image` is tried first, and then the other channels of its file.
    """
    if holds_lesions(layer, layer_list):
        return _lesion_source(layer, layer_list)
    if not holds_objects(layer):
        return ObjectSource(layer.data, [image_on(image, layer)], "classes")
    found = _steps_with_images(layer, image, layer_list)
    if not found:
        others = [other for other in channels_of_file(image, layer_list) if other is not image]
        return ObjectSource(layer.data, [image_on(other, layer) for other in (image, *others)])
    step, images = found[-1]
    settings = {name: step.settings[name] for name in _SETTINGS.get(step.method, ())}
    source = ObjectSource(
        layer.data, [image_on(channel, layer) for channel in images], step.method, settings
    )
    source.model = step.parameters.get("model")
    source.size = step.parameters.get("size") if source.model else None
    if step.method == _GROW_CELLS and len(found) > 1:
        _, nuclei_images = found[-2]
        source.nuclei = [image_on(channel, layer) for channel in nuclei_images]
    provenances = list(_provenances_behind(layer))
    steps = [provenance.step for provenance in provenances] or record_of(layer).batch_steps
    source.is_selection = any(map(_drops_objects, steps))
    given = [mask for provenance in provenances for mask in provenance.inputs.get("mask", ())]
    masks = _layers_of(given, layer_list) if provenances else [opened_mask(image, layer_list)]
    if masks and masks[0] is not None:
        source.mask = np.asarray(scans.pixels_on(masks[0], layer))
    return source


def _lesion_source(layer: Labels, layer_list: Sequence[Layer]) -> LesionSource:
    """Return a source with the layer's result, or else with a new run of the same settings."""
    flair = lineage.image_of(layer, layer_list)
    assert flair is not None
    view = scans.view_of(flair)
    record = record_of(layer)
    made = getattr(record.result, "source", None)
    if isinstance(made, Lesions):
        return LesionSource(layer.data, view, lambda: made)
    steps = [*record.batch_steps, *lineage.steps_behind(layer)]
    settings = next((step.parameters for step in steps if step.method == "lesions"), {})
    inputs = {"image": flair, "mask": opened_mask(flair, layer_list)}
    return LesionSource(layer.data, view, Call(catalog.method("lesions"), inputs, settings).run)


def _drops_objects(step: Step) -> bool:
    """Return whether a step keeps only some of the objects, for example by their size."""
    has_limits = step.parameters.get("smallest") or step.parameters.get("largest")
    return bool(
        step.method in _FILTER_METHODS or has_limits or step.parameters.get("stain") == "dab"
    )


def _provenances_behind(layer: Labels) -> Iterator[Provenance]:
    """Yield the provenance of each step that led to the labels, the last step first."""
    provenance = record_of(layer).provenance
    while provenance is not None:
        yield provenance
        earlier = provenance.inputs.get("labels", ())
        provenance = earlier[0].provenance if earlier else None


def _layers_of(inputs: Sequence[Input], layer_list: Sequence[Layer]) -> list[Any]:
    """Return the layers of these inputs that are still open, whatever they are named now."""
    by_key: dict[tuple[object, int], Layer] = {}
    for layer in layer_list:
        channel = record_of(layer).channel
        key = (id(layer), 0) if channel is None else (channel.file, channel.number)
        by_key[key] = layer
    wanted = [(given.key, given.channel) for given in inputs]
    return [by_key[key] for key in wanted if key in by_key]


def _steps_with_images(
    layer: Labels, image: Image, layer_list: Sequence[Layer]
) -> list[tuple[Step, list[Image]]]:
    """Return the object-finding steps behind a layer, each with the images that it read."""
    record = record_of(layer)
    channels = channels_of_file(image, layer_list)
    batch_steps = [
        (step, _channels_named(step, channels)) for step in record.batch_steps if not step.aside
    ]
    provenances = list(_provenances_behind(layer))[::-1]
    session_steps = [
        pair for provenance in provenances for pair in _steps_of(provenance, image, layer_list)
    ]
    steps = session_steps or batch_steps
    methods = [
        step.method
        for step, _ in steps
        if step.method in (*_DETECTION_METHODS, _GROW_CELLS, _SPOTS)
    ]
    # A click adds a spot as a general object, not with the method that found the nuclei before it.
    if methods[-1:] == [_SPOTS]:
        return []
    return [
        (step, images)
        for step, images in steps
        if step.method in (*_DETECTION_METHODS, _GROW_CELLS)
    ]


def _steps_of(
    provenance: Provenance, image: Image, layer_list: Sequence[Layer]
) -> list[tuple[Step, list[Image]]]:
    """Return the step, or the steps of a whole recipe, each with the images that it read."""
    images = _layers_of(provenance.inputs.get("image", ()), layer_list) or [image]
    if not provenance.whole_recipe:
        return [(provenance.step, images)]

    def input_images(step: Step) -> list[Image]:
        # A step refers to the layers of separate files by their index.
        is_index = isinstance(step.channel, int) and record_of(images[0]).channel is None
        for index, layer in enumerate(images):
            if is_index and index == step.channel:
                return [layer]
        return _channels_named(step, images)

    return [(step, input_images(step)) for step in provenance.whole_recipe if not step.aside]


def _channels_named(step: Step, channels: list[Image]) -> list[Image]:
    """Return the channels that a step names, or else the channels that it reads by default."""
    names = [name.casefold() for name in channel_names(channels)]
    chosen = [
        layer
        for layer, name in zip(channels, names, strict=True)
        for wanted in step.channels
        if str(wanted).casefold() in (name, str(getattr(record_of(layer).channel, "number", "")))
    ]
    model = step.parameters.get("model")
    if not chosen and model is not None and model.channel is not None and len(channels) > 1:
        return [channels[model.channel.index_in(len(channels), names)]]
    if step.method != "nuclei":
        return chosen or channels[:1]
    dna_channels = [
        channel for channel in channels if getattr(record_of(channel).channel, "stains_dna", False)
    ]
    return chosen or dna_channels or channels
