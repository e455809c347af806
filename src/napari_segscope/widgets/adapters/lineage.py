"""What kind of labels a layer holds, and which image and scribbles it belongs to.

Where Segscope made a layer its record says so, whatever the layers are named by now.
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
from napari_segscope.widgets.adapters.record import record_of

_SAMPLES = 128  # along each axis


def kind_of(layer: Labels) -> Kind:
    """What the record says, or else what the labels look like now. A mask may have gained ids."""
    record = record_of(layer)
    if record.kind in LABEL_KINDS and record.kind is not Kind.MASK:
        return record.kind
    if class_names(layer):
        return Kind.MASK if record.kind is Kind.MASK else Kind.CLASSES
    revision = tracker_of(layer).revision
    if record.judged_kind is None or record.judged_kind[0] != revision:
        bare = scans.as_plain_image(layer, layers.pixels(layer))
        placed = replace(bare, kind="scan") if scans.is_scan(layer) else bare
        record.judged_kind = revision, inference.kind_of(placed)
    return record.judged_kind[1]


def settle_kind(layer: Labels) -> None:
    """Record the kind of labels that show one, so that corrections cannot change it."""
    record = record_of(layer)
    if record.kind not in LABEL_KINDS and isinstance(layer.data, np.ndarray) and layer.data.any():
        record.kind = kind_of(layer)


def fingerprint(image: Image) -> str:
    """The same whenever the same picture is opened."""
    record = record_of(image)
    data = layers.pixels(image)
    if record.fingerprint is None or record.fingerprint[0] != id(data):
        pixels = data if record.original is None else record.original
        if isinstance(pixels, np.ndarray):
            box = [slice(None, None, 1 + length // _SAMPLES) for length in pixels.shape]
        else:  # only the middle, since strides would read every chunk
            box = [slice(max(n - _SAMPLES, 0) // 2, (n + _SAMPLES) // 2) for n in pixels.shape]
        checksum = zlib.crc32(np.ascontiguousarray(pixels[*box]).data)
        record.fingerprint = id(data), f"{tuple(pixels.shape)} {checksum}"
    return record.fingerprint[1]


def uncropped_image(image: Image) -> Image:
    """The image that a region was cut from, or else the image itself."""
    part = record_of(image).part_of
    whole = part and part.whole()
    return image if whole is None else uncropped_image(whole)


def image_link_fields(like: Layer) -> dict[str, Any]:
    """The fields that tie a record to an image, or to the image of other labels."""
    if isinstance(like, Image):
        return {"image": weakref.ref(like), "image_mark": fingerprint(like)}
    return {"image": record_of(like).image, "image_mark": record_of(like).image_mark}


def is_made_for(layer: Layer, image: Image | None) -> bool:
    """Whether the layer was made on this picture, perhaps in an earlier session."""
    record = record_of(layer)
    if image is None or record.image_mark is None:
        return False
    is_same = record.image is not None and record.image() is image
    return is_same or record.image_mark == fingerprint(image)


def relink_to_image(layer: Layer, image: Image) -> None:
    """If the layer was made on another layer of the same picture, tie it to this one."""
    if (record := record_of(layer)).image is not None and is_made_for(layer, image):
        record.image = weakref.ref(image)


def image_of(layer: Labels, stack: Sequence[Layer]) -> Image | None:
    """The image among a viewer's layers that labels belong to.

    For labels from elsewhere it is one on their grid: that whose name theirs holds, or else the
    nearest beneath them.
    """
    record = record_of(layer)
    images = [each for each in stack if isinstance(each, Image) and not record_of(each).is_overlay]
    if record.image_mark is not None:
        own = [each for each in images if is_made_for(layer, each)]
        return max(
            own, key=lambda each: bool(record.image and record.image() is each), default=None
        )
    place = stack.index(layer)

    def merit(image: Image) -> tuple[int, bool, int]:
        height = stack.index(image) - place
        return (
            len(image.name.partition(" [")[0]) * is_named_after(layer, image),
            height < 0,
            -abs(height),
        )

    return max((each for each in images if shares_grid(layer, each)), key=merit, default=None)


def is_named_after(layer: Layer, image: Image) -> bool:
    """Whether the layer's name holds the image's, as `cell1_masks` does `cell1` but not `cell`."""
    name = re.sub(r" \[\d+\]$", "", image.name)  # which napari adds to a name that is taken
    return contains_name(layer.name, name)


def contains_name(text: str, name: str) -> bool:
    """Whether a text holds a name, with no further letter or digit at either end."""
    return bool(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text))


def shares_grid(layer: Layer, like: Layer) -> bool:
    """Whether their pixels are the same in the viewer, in whatever order."""
    try:
        scans.reordering(layer, like)
    except SegscopeError:
        return False
    return True


def steps_behind(layer: Labels) -> list[Step]:
    """The steps that made a layer, those of Refine that have not been undone, and any scoring."""
    record = record_of(layer)
    tracker = tracker_of(layer)
    made_by = record.provenance.recipe().steps if record.provenance else ()
    steps = [*made_by, *(step for edit, step in record.refinements if not tracker.is_undone(edit))]
    object_classes = record.edits.object_classes
    if object_classes is None or not steps:
        return steps
    return with_dab_scoring(steps, object_classes.dab_threshold)


def is_computed(layer: Layer) -> bool:
    """Whether an operation made the layer, so that no person chose its ids."""
    return record_of(layer).report is not None


def follows_scribbles(layer: Layer) -> bool:
    """Whether the layer keeps its corrections apart from automatic labels."""
    return record_of(layer).edits.corrections is not None


def is_scribbles(layer: Layer) -> bool:
    """Whether the layer has served as scribbles."""
    return record_of(layer).edits.is_scribbles


def are_paired(one: Layer, other: Layer) -> bool:
    """Whether one layer was worked out from the other."""
    mark = record_of(one).edits.pair
    return mark is not None and mark == record_of(other).edits.pair


def may_update(labels: Labels, image: Image, scribbles: Labels | None) -> bool:
    """Whether these scribbles may write into the labels: never over what others led to."""
    corrections = record_of(labels).edits.corrections
    if corrections is None or not is_made_for(labels, image):
        return False
    paired = scribbles is not None and are_paired(labels, scribbles)
    return paired or not corrections.automatic.any()


def pair(labels: Labels, scribbles: Labels) -> None:
    """Note that the labels follow these scribbles."""
    edits = record_of(scribbles).edits
    edits.is_scribbles, edits.pair = True, edits.pair or uuid.uuid4().hex
    record_of(labels).edits.pair = edits.pair


def labels_of_same_run(labels: Labels, stack: Sequence[Layer]) -> list[Labels]:
    """These labels, with those that the same run made in regions far from theirs."""
    run = record_of(labels).run
    if run is None:
        return [labels]
    return [each for each in stack if isinstance(each, Labels) and record_of(each).run is run]
