"""Infer what an opened layer is for, from its name and a sample of its pixels."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_segscope import catalog
from napari_segscope.core.kinds import Kind
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.parameters import Array
from napari_segscope.io.inference import contrast_named, is_working_mask, word_pattern
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.source_files import own_file

# `subsample` returns about this many pixels. The value was chosen by hand.
_SAMPLE_PIXELS = 40_000
# A head scan's shortest side is at least this many millimetres long.
_MIN_HEAD_DEPTH_MM = 60
# A head scan's second side is at least this many millimetres long.
_MIN_HEAD_WIDTH_MM = 140
# A head scan's longest side is at most this many millimetres long.
_MAX_HEAD_LENGTH_MM = 340
# The singular "lesion" is left out, because it often names a tumour.
_LESION_WORDS = word_pattern("lesions|wmh")


def subsample(layer: Layer) -> Array | None:
    """Return an even sample of a layer's pixels, or None if they are not in memory."""
    pixels = layers.pixels(layer)
    shape = layers.shape_of(layer)
    if not isinstance(pixels, np.ndarray):
        return None
    side = round(_SAMPLE_PIXELS ** (1 / len(shape)))
    return np.array(pixels[*(slice(None, None, 1 + length // side) for length in shape)])


def is_external(layer: Labels) -> bool:
    """Return whether the labels come from outside, and were neither made nor scribbled here."""
    record = record_of(layer)
    is_made = record.provenance or record.report or lineage.follows_scribbles(layer)
    return not (is_made or record.is_overlay or lineage.is_scribbles(layer))


def opened_mask(image: Image | None, layer_list: Sequence[Layer]) -> Labels | None:
    """Return the top layer that marks where to work in this image, and is clearly no result."""
    if image is None or image not in layer_list:
        return None
    masks = (
        layer for layer in reversed(layer_list) if isinstance(layer, Labels) and is_external(layer)
    )
    return next((mask for mask in masks if _is_mask_of(mask, image, layer_list)), None)


def _is_mask_of(layer: Labels, image: Image, layer_list: Sequence[Layer]) -> bool:
    """Return whether the labels lie on this image, and look like a mask by name and pixels."""
    if record_of(layer).kind not in (Kind.MASK, None):
        return False
    labels_image = lineage.image_of(layer, layer_list)
    if labels_image is None and _is_placed_on(layer, image):
        labels_image = image
    if labels_image is None or not are_same_file(labels_image, image):
        return False
    # The image's name is removed, so that a word in that name cannot suggest a mask.
    words = re.sub(rf"(?<![^\W_]){re.escape(labels_image.name)}(?![^\W_])", "", layer.name)
    labels_folder = Path(layer.source.path or "").parent
    image_folder = Path(labels_image.source.path or "").parent
    if labels_folder != image_folder:
        words += f" {labels_folder.name}"
    sample = subsample(layer)
    if sample is None:
        return False
    head_ml = None
    if is_head(labels_image):
        voxel = np.prod(layers.spacing(layer, "mm") or 0)
        head_ml = millilitres(np.prod(layers.shape_of(layer)) * voxel)
    return is_working_mask(words, sample, head_ml)


def is_head(image: Image) -> bool:
    """Return whether the image is a patient's scan of about the size of a head."""
    steps = layers.spacing(image, "mm") if scans.is_scan(image) else None
    if steps is None:
        return False
    depth, width, length = np.sort(np.multiply(steps[-3:], layers.shape_of(image)[-3:]))
    is_large_enough = depth >= _MIN_HEAD_DEPTH_MM and width >= _MIN_HEAD_WIDTH_MM
    return bool(is_large_enough and length <= _MAX_HEAD_LENGTH_MM)


def is_flair(image: Image) -> bool:
    """Return whether the image is a head scan whose name says that it is a FLAIR."""
    return is_head(image) and contrast_named(image.name) == "FLAIR"


def holds_lesions(layer: Labels, layer_list: Sequence[Layer]) -> bool:
    """Return whether the `lesions` method made the labels, or they are objects on a FLAIR.

    If no method is recorded, the names of the image, the labels and the labels' folder decide.
    """
    if layer not in layer_list or lineage.kind_of(layer) is not Kind.OBJECTS:
        return False
    image = lineage.image_of(layer, layer_list)
    if image is None or not is_head(image):
        return False
    steps = [*record_of(layer).batch_steps, *lineage.steps_behind(layer)]
    methods = [step.method for step in steps if isinstance(step.entry, catalog.Method)]
    if methods:
        return methods[-1] == "lesions"
    file = own_file(layer)
    folder = file.parent.name if file else ""
    return is_flair(image) or bool(_LESION_WORDS.search(f"{layer.name} {folder}"))


def _is_placed_on(layer: Labels, image: Image) -> bool:
    """Return whether labels on another grid belong to a scan, which only their name can show."""
    return scans.is_scan(layer) and scans.is_scan(image) and lineage.is_named_after(layer, image)


def is_source_image(image: Image) -> bool:
    """Return whether the image was opened, rather than computed from another image."""
    return not (record_of(image).is_overlay or lineage.is_computed(image))


def are_same_file(image: Image, other: Image | None) -> bool:
    """Return whether two layers are the same image, or channels of the same file."""
    if image is other:
        return True
    if image is None or other is None:
        return False
    channel = record_of(image).channel
    other_channel = record_of(other).channel
    return channel is not None and other_channel is not None and channel.file == other_channel.file
