"""Turning to one region of a large image, for tools that need their image in memory."""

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
    """The image of the drawn region or else of what is in view, and a copy of its `labels`."""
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
    cutting = RegionCrop(viewer.layers, image, box, (region,), [labels] if labels else [])
    run_with_progress(cutting.read, "Reading the region…", "Cancelled.")
    part = cutting.show(viewer)
    return part, None if labels is None else _copy_of(viewer, labels, cutting, part)


def put_back(viewer: Any, copy: Labels | None) -> str:
    """Go back to the whole labels, with the corrections of their copies, and say so."""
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
    """Put what was corrected on any copy of a part into these labels. Returns whether any was."""
    for layer in viewer.layers:
        if whole_labels(layer) is whole:
            finish_classifying(layer)
    copies = corrected_copies(whole, viewer.layers)
    for copy in copies:
        putting = CorrectionMerge(copy, whole)
        cancelled = f"Cancelled; the corrections are only in {copy.name!r}."
        putting.write(*run_with_progress(putting.work, "Putting the corrections back…", cancelled))
    return bool(copies)


def _copy_of(viewer: Any, labels: Labels, cutting: RegionCrop, image: Image) -> Labels:
    """An earlier copy of the same box is taken up again, with its undo history."""
    part_of = PartOf(weakref.ref(labels), cutting.box, tracker_of(labels).revision)
    stack = (each for each in viewer.layers if whole_labels(each) is labels)
    copy = next((each for each in stack if record_of(each).part_of == part_of), None)
    if copy is None:
        whole = record_of(labels)
        record = LayerRecord(lineage.kind_of(labels), part_of=part_of)
        record.batch_steps = (*whole.batch_steps, *lineage.steps_behind(labels))
        record.regions = tuple(each.relative_to(cutting.box) for each in whole.regions)
        pixels = cutting.layers()[labels].data
        classes = classes_of(labels)
        if record.kind in NUMBERING_KINDS:
            # A new object must not get the name of one that has its label elsewhere.
            classes = {each: classes[each] for each in classes.keys() & np.unique(pixels).tolist()}
            if (threshold := dab_threshold(labels)) is not None:
                record.edits.object_classes = ObjectClasses.of_names(classes, threshold)
        style = style_of(dict(sorted(classes.items()))) | {"opacity": labels.opacity}
        record.edits.copied = BoxCopy(cutting.box, pixels.copy(), classes=classes)
        copy = Output(viewer).labels(pixels, image, f"{image.name} labels", record=record, **style)
    bring_forward(viewer, copy)
    return copy
