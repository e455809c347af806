"""Open one region of a large image, for tools that need their image in memory."""

import weakref
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_segscope.annotation.box_edits import BoxCopy
from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.grid import box_shape
from napari_segscope.core.kinds import NUMBERING_KINDS
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.class_style import classes_of, style_of
from napari_segscope.widgets.adapters.cropping import RegionCrop
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.layer_order import bring_forward
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord, PartOf, record_of
from napari_segscope.widgets.adapters.region_copies import (
    CorrectionMerge,
    corrected_copies,
    whole_labels,
)
from napari_segscope.widgets.adapters.scans import is_scan
from napari_segscope.widgets.adapters.shape_regions import current_region
from napari_segscope.widgets.base.progress_dialog import run_with_progress
from napari_segscope.widgets.model.object_class_tracker import dab_threshold, finish_classifying


def open_region(
    viewer: Any, image: Image, labels: Labels | None = None
) -> tuple[Image, Labels | None]:
    """Return a crop of the drawn region or of the view, and a matching copy of `labels`."""
    if is_scan(image):
        raise SegscopeError(
            "A scan is kept whole, so that its labels fit its file; choose the region as a "
            "method's mask."
        )
    if labels is not None and tracker_of(labels).has_own_saver:
        raise SegscopeError(
            "Review only judges the labels of a whole slide. To correct them, close it, and open "
            "the slide and its labels from Start."
        )
    region = current_region(viewer, image)
    box = region.box_in(layers.shape_of(image))
    if not layers.fits_pixel_limit(box_shape(box), lazy.SLIDE_PIXELS):
        raise SegscopeError(
            f"The region spans {shape_text(box_shape(box))} pixels, which is too much to work on "
            "by hand; zoom in, or draw a smaller one."
        )
    if labels is not None:
        gather_corrections(viewer, labels)
    crop = RegionCrop(viewer.layers, image, box, (region,), [labels] if labels else [])
    run_with_progress(crop.read, "Reading the region…", "Cancelled.")
    part = crop.show(viewer)
    return part, None if labels is None else _partial_copy(viewer, labels, crop, part)


def put_back(viewer: Any, copy: Labels | None) -> str:
    """Merge the copies' corrections into the whole labels, show those, and return a message."""
    whole = whole_labels(copy)
    if whole is None or whole not in viewer.layers:
        raise SegscopeError("These labels are not a copy of a part of any that are open.")
    name = whole.name
    is_corrected = gather_corrections(viewer, whole)
    for layer in viewer.layers:
        if whole_labels(layer) is whole:
            layer.visible = False
    bring_forward(viewer, whole)
    viewer.layers.selection.active = whole
    if is_corrected:
        return f"The corrections are in {name!r} now; save it to keep them."
    return f"There was nothing new to put back into {name!r}."


def gather_corrections(viewer: Any, whole: Layer) -> bool:
    """Merge the corrections of all partial copies into `whole`. Return whether there were any."""
    for layer in viewer.layers:
        if whole_labels(layer) is whole:
            finish_classifying(layer)
    copies = corrected_copies(whole, viewer.layers)
    for copy in copies:
        merge = CorrectionMerge(copy, whole)
        cancelled = f"Cancelled; the corrections are only in {copy.name!r}."
        patch, copied = run_with_progress(merge.work, "Putting the corrections back…", cancelled)
        merge.write(patch, copied)
    return bool(copies)


def _partial_copy(viewer: Any, labels: Labels, crop: RegionCrop, image: Image) -> Labels:
    """Return a copy of the labels in the crop. An earlier copy is reused, with its undo history."""
    part_of = PartOf(weakref.ref(labels), crop.box, tracker_of(labels).revision)
    layer_list = (layer for layer in viewer.layers if whole_labels(layer) is labels)
    copy = next((layer for layer in layer_list if record_of(layer).part_of == part_of), None)
    if copy is None:
        whole = record_of(labels)
        record = LayerRecord(lineage.kind_of(labels), part_of=part_of)
        record.batch_steps = (*whole.batch_steps, *lineage.steps_behind(labels))
        record.regions = tuple(region.relative_to(crop.box) for region in whole.regions)
        pixels = crop.layers()[labels].data
        classes = classes_of(labels)
        if record.kind in NUMBERING_KINDS:
            # Only the classes in the crop are copied. Otherwise a new object could get the name of
            # a distant object with the same label.
            classes = {
                label: classes[label] for label in classes.keys() & np.unique(pixels).tolist()
            }
            threshold = dab_threshold(labels)
            if threshold is not None:
                record.edits.object_classes = ObjectClasses.of_names(classes, threshold)
        style = style_of(dict(sorted(classes.items()))) | {"opacity": labels.opacity}
        record.edits.copied = BoxCopy(crop.box, pixels.copy(), classes=classes)
        copy = Output(viewer).labels(pixels, image, f"{image.name} labels", record=record, **style)
    bring_forward(viewer, copy)
    return copy
