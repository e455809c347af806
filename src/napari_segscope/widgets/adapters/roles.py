"""What an opened layer is for, judged from its name and a few of its pixels."""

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

_GLANCE_PIXELS = 40_000
_HEAD_MM = 60, 140, 340
"""A head scan's least depth, its least width, and its greatest length."""
# One "lesion" is as often a tumour.
_LESION_WORDS = word_pattern("lesions|wmh")


def subsample(layer: Layer) -> Array | None:
    """An even sample of a layer's pixels; None where they would have to be read from a file."""
    pixels = layers.pixels(layer)
    shape = layers.shape_of(layer)
    if not isinstance(pixels, np.ndarray):
        return None
    side = round(_GLANCE_PIXELS ** (1 / len(shape)))
    return np.array(pixels[*(slice(None, None, 1 + length // side) for length in shape)])


def is_external(layer: Labels) -> bool:
    """Whether the labels come from outside, and were neither made nor scribbled here."""
    record = record_of(layer)
    is_made = record.provenance or record.report or lineage.follows_scribbles(layer)
    return not (is_made or record.is_overlay or lineage.is_scribbles(layer))


def opened_mask(image: Image | None, stack: Sequence[Layer]) -> Labels | None:
    """The top layer that says where in this image to work, and cannot be taken for an answer."""
    if image is None or image not in stack:
        return None
    masks = (each for each in reversed(stack) if isinstance(each, Labels) and is_external(each))
    return next((each for each in masks if _is_mask_of(each, image, stack)), None)


def _is_mask_of(layer: Labels, image: Image, stack: Sequence[Layer]) -> bool:
    if record_of(layer).kind not in (Kind.MASK, None):
        return False
    own = lineage.image_of(layer, stack) or (image if _is_placed_on(layer, image) else None)
    if own is None or not are_same_file(own, image):
        return False
    folder, images = (Path(each.source.path or "").parent for each in (layer, own))
    words = re.sub(rf"(?<![^\W_]){re.escape(own.name)}(?![^\W_])", "", layer.name)
    words += f" {folder.name}" * (folder != images)
    sample = subsample(layer)
    if sample is None:
        return False
    head_ml = None
    if is_head(own):
        voxel = np.prod(layers.spacing(layer, "mm") or 0)
        head_ml = millilitres(np.prod(layers.shape_of(layer)) * voxel)
    return is_working_mask(words, sample, head_ml)


def is_head(image: Image) -> bool:
    """Whether it is a patient's scan of about a head's size."""
    if not scans.is_scan(image) or (steps := layers.spacing(image, "mm")) is None:
        return False
    depth, width, length = np.sort(np.multiply(steps[-3:], layers.shape_of(image)[-3:]))
    return bool(depth >= _HEAD_MM[0] and width >= _HEAD_MM[1] and length <= _HEAD_MM[2])


def is_flair(image: Image) -> bool:
    """Whether it is the scan of a head, and is named as a FLAIR."""
    return is_head(image) and contrast_named(image.name) == "FLAIR"


def holds_lesions(layer: Labels, stack: Sequence[Layer]) -> bool:
    """Whether `lesions` made the labels or, where nothing says, they are objects on a FLAIR.

    The FLAIR is then known by its name, or by that of the labels or of their folder.
    """
    if layer not in stack or lineage.kind_of(layer) is not Kind.OBJECTS:
        return False
    image = lineage.image_of(layer, stack)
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
    """A scan's mask on another grid is known by its name."""
    return scans.is_scan(layer) and scans.is_scan(image) and lineage.is_named_after(layer, image)


def is_source_image(image: Image) -> bool:
    """Whether it is a picture of its own, not one worked out from another."""
    return not (record_of(image).is_overlay or lineage.is_computed(image))


def are_same_file(image: Image, other: Image | None) -> bool:
    """Whether they are the same image, or channels of the same."""
    first, second = (each and record_of(each).channel for each in (image, other))
    return image is other or bool(first and second and first.file == second.file)
