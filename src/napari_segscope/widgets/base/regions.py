"""Turning to one region of a large image, for tools that need their image in memory."""

import weakref
from typing import Any

from napari.layers import Image, Labels

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.grid import box_shape
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.class_style import classes_of, style_of
from napari_segscope.widgets.adapters.cutting import Cutting
from napari_segscope.widgets.adapters.drawn import region_in_hand
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord, PartOf, record_of
from napari_segscope.widgets.adapters.scans import is_scan
from napari_segscope.widgets.adapters.stacking import bring_forward
from napari_segscope.widgets.base.waiting import in_background


def open_region(
    viewer: Any, image: Image, labels: Labels | None = None
) -> tuple[Image, Labels | None]:
    """The image of the drawn region or else of what is in view, and a copy of its `labels`."""
    if is_scan(image):
        raise SegscopeError(
            "A scan is kept whole, so that its labels fit its file; choose the region as a "
            "method's mask."
        )
    region = region_in_hand(viewer, image)
    box = region.box_in(layers.shape_of(image))
    if not layers.has_at_most(box_shape(box), lazy.SLIDE_PIXELS):
        raise SegscopeError(
            f"The region spans {shape_text(box_shape(box))} pixels, which is too much to work on "
            "by hand; zoom in, or draw a smaller one."
        )
    cutting = Cutting(viewer.layers, image, box, (region,), [labels] if labels else [])
    in_background(cutting.read, "Reading the region…", "Cancelled.")
    part = cutting.show(viewer)
    return part, None if labels is None else _copy_of(viewer, labels, cutting, part)


def _copy_of(viewer: Any, labels: Labels, cutting: Cutting, image: Image) -> Labels:
    """An earlier copy of the same box may hold corrections, so it is taken up again."""
    part_of = PartOf(weakref.ref(labels), cutting.box, tracker_of(labels).revision)
    stack = (each for each in viewer.layers if isinstance(each, Labels))
    copy = next((each for each in stack if record_of(each).part_of == part_of), None)
    if copy is None:
        whole = record_of(labels)
        record = LayerRecord(lineage.kind_of(labels), part_of=part_of)
        record.batch_steps = (*whole.batch_steps, *lineage.steps_behind(labels))
        record.regions = tuple(each.relative_to(cutting.box) for each in whole.regions)
        style = style_of(classes_of(labels)) | {"opacity": labels.opacity}
        pixels = cutting.layers()[labels].data
        copy = Output(viewer).labels(pixels, image, f"{image.name} labels", record=record, **style)
    bring_forward(viewer, copy)
    return copy
