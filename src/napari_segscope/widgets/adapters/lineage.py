"""Work out what kind of labels a layer holds, and its image and scribbles.

If Segscope made the layer, its record gives the answer, even after layers have been renamed.

A record is Segscope's own metadata on a layer (see `record`). Its `image_mark` is the fingerprint
of the image that the layer was made on. Labels "follow" scribbles if they are computed from those
scribbles, and the two layers are then a "pair".
"""

import re
import uuid
import weakref
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LABEL_KINDS, Kind
from napari_segscope.io import inference
from napari_segscope.pipeline.dab_scoring import with_dab_scoring
from napari_segscope.pipeline.step import Step
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.record import LayerRecord, record_of

# An image's fingerprint is computed from at most this many pixels along each axis.
_FINGERPRINT_SAMPLES = 128


def kind_of(layer: Labels) -> Kind:
    """Return the kind of labels that the record states, or else infer it from the pixels.

    A recorded mask is inferred again, because further labels may have been painted into it.
    """
    record = record_of(layer)
    if record.kind in LABEL_KINDS and record.kind is not Kind.MASK:
        return record.kind
    if class_names(layer):
        return Kind.MASK if record.kind is Kind.MASK else Kind.CLASSES
    revision = tracker_of(layer).revision
    if record.judged_kind is None or record.judged_kind[0] != revision:
        scan = scans.as_plain_image(layer, layers.pixels(layer))
        if scans.is_scan(layer):
            scan = replace(scan, kind="scan")
        record.judged_kind = revision, inference.kind_of(scan)
    return record.judged_kind[1]


def settle_kind(layer: Labels) -> None:
    """Record the inferred kind of labels that are not blank, so that edits cannot change it."""
    record = record_of(layer)
    if record.kind not in LABEL_KINDS and isinstance(layer.data, np.ndarray) and layer.data.any():
        record.kind = kind_of(layer)


def fingerprint(image: Image) -> str:
    """Return a text that is the same whenever the same image is opened."""
    record = record_of(image)
    data = layers.pixels(image)
    if record.fingerprint is None or record.fingerprint[0] != id(data):
        pixels = data if record.file_pixels is None else record.file_pixels
        if isinstance(pixels, np.ndarray):
            box = [slice(None, None, 1 + length // _FINGERPRINT_SAMPLES) for length in pixels.shape]
        else:
            # Only the middle of a lazy image is sampled, since strides would read every chunk.
            box = []
            for length in pixels.shape:
                start = max(length - _FINGERPRINT_SAMPLES, 0) // 2
                box.append(slice(start, (length + _FINGERPRINT_SAMPLES) // 2))
        checksum = zlib.crc32(np.ascontiguousarray(pixels[*box]).data)
        record.fingerprint = id(data), f"{tuple(pixels.shape)} {checksum}"
    return record.fingerprint[1]


def uncropped_image(image: Image) -> Image:
    """Return the image that a region was cropped from, or else the image itself."""
    part = record_of(image).part_of
    whole = None if part is None else part.whole()
    return image if whole is None else uncropped_image(whole)


def image_link_fields(like: Layer) -> dict[str, Any]:
    """Return the fields that tie a record to an image, or to the image of other labels."""
    if isinstance(like, Image):
        return {"image": weakref.ref(like), "image_mark": fingerprint(like)}
    return {"image": record_of(like).image, "image_mark": record_of(like).image_mark}


def link_to_image(record: LayerRecord, like: Layer) -> None:
    """Tie a record to the image `like`, or to the image of the labels `like`."""
    vars(record).update(image_link_fields(like))


def is_made_for(layer: Layer, image: Image | None) -> bool:
    """Return whether the layer was made on this image, perhaps in an earlier session."""
    record = record_of(layer)
    if image is None or record.image_mark is None:
        return False
    return record.linked_image is image or record.image_mark == fingerprint(image)


def relink_to_image(layer: Layer, image: Image) -> None:
    """If the layer was made on another layer of the same image, tie it to this layer."""
    record = record_of(layer)
    if record.image is not None and is_made_for(layer, image):
        record.image = weakref.ref(image)


def image_of(layer: Labels, layer_list: Sequence[Layer]) -> Image | None:
    """Return the image, among a viewer's layers, that the labels belong to.

    For labels that Segscope did not make, the image must lie on their grid. An image whose name is
    part of the labels' name is preferred, and then the nearest image beneath them.
    """
    record = record_of(layer)
    images = [
        other
        for other in layer_list
        if isinstance(other, Image) and not record_of(other).is_overlay
    ]
    if record.image_mark is not None:
        matching = [image for image in images if is_made_for(layer, image)]
        return max(matching, key=lambda image: image is record.linked_image, default=None)
    position = layer_list.index(layer)

    def rank(image: Image) -> tuple[int, bool, int]:
        """Prefer the longest matching name, then an image below the labels, then the nearest."""
        name_length = len(image.name.partition(" [")[0]) if is_named_after(layer, image) else 0
        height = layer_list.index(image) - position
        return name_length, height < 0, -abs(height)

    on_grid = [image for image in images if shares_grid(layer, image)]
    return max(on_grid, key=rank, default=None)


def is_named_after(layer: Layer, image: Image) -> bool:
    """Return whether the layer's name contains the image's name as whole words.

    For example, `cell1_masks` is named after `cell1`, but not after `cell`.
    """
    # napari adds a number in brackets to a name that is taken.
    name = re.sub(r" \[\d+\]$", "", image.name)
    return contains_name(layer.name, name)


def contains_name(text: str, name: str) -> bool:
    """Return whether a text contains a name, with no letter or digit next to either end."""
    return bool(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text))


def shares_grid(layer: Layer, like: Layer) -> bool:
    """Return whether two layers' pixels coincide in the viewer, in any order of axes."""
    try:
        scans.reordering(layer, like)
    except SegscopeError:
        return False
    return True


def steps_behind(layer: Labels) -> list[Step]:
    """Return the steps that made a layer, as a recipe would list them.

    They include the refinements that have not been undone, and any scoring of the stain DAB.
    """
    record = record_of(layer)
    tracker = tracker_of(layer)
    made_by = record.provenance.recipe().steps if record.provenance else ()
    refinements = [step for edit, step in record.refinements if not tracker.is_undone(edit)]
    steps = [*made_by, *refinements]
    object_classes = record.edits.object_classes
    if object_classes is None or not steps:
        return steps
    return with_dab_scoring(steps, object_classes.dab_threshold)


def is_computed(layer: Layer) -> bool:
    """Return whether an operation made the layer, so that no person chose its ids."""
    return record_of(layer).report is not None


def follows_scribbles(layer: Layer) -> bool:
    """Return whether scribbles may update the layer, which then keeps its corrections apart."""
    return record_of(layer).edits.corrections is not None


def is_scribbles(layer: Layer) -> bool:
    """Return whether the layer has served as scribbles."""
    return record_of(layer).edits.is_scribbles


def are_paired(one: Layer, other: Layer) -> bool:
    """Return whether two layers are scribbles and the labels computed from those scribbles."""
    pair_id = record_of(one).edits.pair
    return pair_id is not None and pair_id == record_of(other).edits.pair


def may_update(labels: Labels, image: Image, scribbles: Labels | None) -> bool:
    """Return whether these scribbles may write into the labels.

    They must never overwrite labels that were computed from other scribbles.
    """
    corrections = record_of(labels).edits.corrections
    if corrections is None or not is_made_for(labels, image):
        return False
    paired = scribbles is not None and are_paired(labels, scribbles)
    return paired or not corrections.automatic.any()


def pair(labels: Labels, scribbles: Labels) -> None:
    """Note that the labels follow these scribbles."""
    edits = record_of(scribbles).edits
    edits.is_scribbles = True
    edits.pair = edits.pair or uuid.uuid4().hex
    record_of(labels).edits.pair = edits.pair


def labels_of_same_run(labels: Labels, layer_list: Sequence[Layer]) -> list[Labels]:
    """Return these labels, and those that the same run made in other, distant regions."""
    run = record_of(labels).run
    if run is None:
        return [labels]
    return [
        layer for layer in layer_list if isinstance(layer, Labels) and record_of(layer).run is run
    ]
