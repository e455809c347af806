"""What is open: the layers in focus, and the situation that they make."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Shapes

from napari_segscope.io import formats
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.region_copies import whole_labels
from napari_segscope.widgets.adapters.roles import (
    are_same_file,
    is_external,
    is_flair,
    is_head,
    is_source_image,
    opened_mask,
    subsample,
)
from napari_segscope.widgets.adapters.shape_regions import shapes_for
from napari_segscope.widgets.adapters.source_files import source_file
from napari_segscope.widgets.adapters.stains import has_several_stains
from napari_segscope.widgets.model.object_class_tracker import dab_threshold
from napari_segscope.widgets.start.offers import METHOD_NAMES, ImageType, ViewerState

# DAB lets through at least this many times more red than blue, and a yellowed slide does not.
_BROWN_RATIO = 1.25
# A few positive nuclei in a field of view cover about this share of its pixels.
_LEAST_BROWN = 0.001
_FINEST_SCAN_MM = 0.05
_DARK = 0.25
_EMPTY = 0.06
"""Of the range, for half of the pixels and for a quarter: fluorescence has an empty ground."""


@dataclass(frozen=True)
class FocusedLayers:
    """The layers that the next step is for."""

    image: Image | None = None
    labels: Labels | None = None
    scribbles: Labels | None = None
    truth: Labels | None = None
    file: Path | None = None
    folder: Path | None = None
    is_study: bool = False
    """Whether it was the folder that was opened."""
    n_scribbled: int = 0
    """How many of the open images have scribbles."""
    mask: Labels | None = None
    """One that was opened for the image."""
    has_channels: bool = False
    """Whether other channels of the image are open."""
    shapes: Shapes | None = None
    """The layer of the regions that are drawn on the image."""


def find_focused_layers(viewer: Any, study: Path | None = None) -> FocusedLayers:
    """The selected layer or else the top one, with what belongs to it."""
    stack = viewer.layers
    active = viewer.layers.selection.active
    usable = [
        e for e in stack[::-1] if isinstance(e, Image | Labels) and not record_of(e).is_overlay
    ]
    if not usable:
        return FocusedLayers()
    lead = max(usable, key=lambda each: (each is active, each.visible))
    image = _image_of(lead, stack)
    if isinstance(active, Shapes) and image is not None and lineage.uncropped_image(image) in stack:
        # Whoever draws is choosing a region of the whole, and is done with the last one.
        lead = lead if lineage.uncropped_image(image) is image else lineage.uncropped_image(image)
        image = lineage.uncropped_image(image)
    own = [
        each
        for each in usable
        if isinstance(each, Labels)
        and (each is lead or ((its := _image_of(each, stack)) and are_same_file(its, image)))
    ]
    scribbles = next(filter(lineage.is_scribbles, own), None)
    others = [each for each in own if not lineage.is_scribbles(each) and not _is_blank(each)]
    labels = max(
        (each for each in others if each.visible),
        key=lambda each: (each is active, lineage.are_paired(lead, each)),
        default=None,
    )
    mask = opened_mask(image, stack)
    references = (each for each in others if is_external(each) and each not in (labels, mask))
    file = source_file(image, stack) if image else None
    is_study = bool(file and study and file != study and file.is_relative_to(study))
    folder = study if is_study else file and file.parent
    truth = next(references, None)
    n_scribbled = sum(map(lineage.is_scribbles, usable))
    has_channels = image is not None and has_several_stains(image, stack)
    focus = FocusedLayers(
        image, labels, scribbles, truth, file, folder, is_study, n_scribbled, mask, has_channels
    )
    if image is None or lineage.uncropped_image(image) is not image or scans.is_scan(image):
        return focus
    if labels is not None and not layers.is_large(image):
        return focus
    return replace(focus, shapes=shapes_for(image, viewer))


def describe_layers(focus: FocusedLayers) -> ViewerState:
    """It reads few of the image's pixels, and judges labels only once for each revision."""
    image = focus.image
    labels = focus.labels
    scribbles = focus.scribbles
    now = ViewerState(
        image_type=guess_image_type(image) if image else None,
        folder=focus.folder.name if focus.folder and _has_others(focus) else "",
        is_study=focus.is_study,
        has_channels=focus.has_channels,
        is_colour=image is not None and image.rgb,
        is_large=image is not None and layers.is_large(image),
        has_regions=focus.shapes is not None,
        is_region=image is not None and _is_of_a_large_one(image),
        lacks_size=image is not None and layers.length_unit(image) is None,
        has_scribbles=scribbles is not None and labels is None,
    )
    if labels is None:
        return now
    provenance = record_of(labels).provenance
    methods = [step.method for step in provenance.recipe().steps] if provenance else []
    is_on_head = now.image_type in (ImageType.HEAD, ImageType.FLAIR)
    is_opened_finding = is_on_head and is_external(labels) and labels is not focus.mask
    return replace(
        now,
        is_finding=is_opened_finding or "lesions" in methods,
        labels=lineage.kind_of(labels),
        is_copy=whole_labels(labels) is not None,
        made_by=next((name for name in reversed(methods) if name in METHOD_NAMES), ""),
        keeps_results=provenance is not None and len(provenance.whole_recipe) > 1,
        has_brown=now.image_type is ImageType.STAINED and _has_brown(image),
        is_scored=dab_threshold(labels) is not None,
        is_drawn=lineage.follows_scribbles(labels),
        n_training_images=focus.n_scribbled
        * bool(scribbles and lineage.are_paired(scribbles, labels)),
        has_reference=focus.truth is not None,
    )


def guess_image_type(image: Image) -> ImageType:
    """A volume is judged by its size, a picture by its colours."""
    shape = layers.shape_of(image)[layers.is_series(image) :]
    if len(shape) > 2 and min(shape[-3:]) > 1:
        if layers.length_unit(image) is None:
            return ImageType.VOLUME
        if is_head(image):
            return ImageType.FLAIR if is_flair(image) else ImageType.HEAD
        is_fine = np.array(layers.spacing(image, "mm"))[-3:].min() < _FINEST_SCAN_MM
        return ImageType.STACK if is_fine else ImageType.VOLUME
    if (sample := subsample(image)) is None:
        return ImageType.PHOTOGRAPH if image.rgb else ImageType.GREY
    colours = (sample[..., :3] if image.rgb else sample[..., None]).astype(np.float32)
    colours = np.nan_to_num(colours.reshape(-1, colours.shape[-1]), posinf=0, neginf=0)
    low, quarter, middle, high = np.percentile(colours.max(axis=1), (1, 25, 50, 99.9))
    if middle - low < _DARK * (high - low) and quarter - low < _EMPTY * (high - low):
        return ImageType.FLUORESCENT
    if not np.ptp(colours, axis=1).any():
        return ImageType.GREY
    # Haematoxylin and eosin both absorb green most, out of a bright field.
    red, green, blue = colours[colours[:, 1] <= np.percentile(colours[:, 1], 10)].mean(axis=0)
    has_eosin = green < min(red, blue) and 2 * middle > high
    # An immunostain is brown or blue on a slide that is nearly white.
    is_pale = quarter > 0.55 * high and np.percentile(colours.min(axis=1), 75) > 0.6 * high
    is_immunostain = is_pale and green < max(red, blue)
    return ImageType.STAINED if has_eosin or is_immunostain else ImageType.PHOTOGRAPH


def _is_of_a_large_one(image: Image) -> bool:
    return lineage.uncropped_image(image) is not image and layers.is_large(
        lineage.uncropped_image(image)
    )


def _has_brown(image: Image | None) -> bool:
    """Whether a section has DAB, which unlike haematoxylin and eosin absorbs blue the most."""
    sample = None if image is None or not image.rgb else subsample(image)
    if sample is None:
        return False
    red, green, blue = np.moveaxis(sample[..., :3].astype(np.float32), -1, 0)
    is_brown = (red > green) & (green > blue) & (red > _BROWN_RATIO * blue)
    return bool(is_brown.mean() > _LEAST_BROWN)


def _has_others(focus: FocusedLayers) -> bool:
    """Whether the folder seems to hold another image. What is named after this one is not one."""
    if focus.file is None or focus.folder is None or focus.file.parent != focus.folder:
        return True
    own = re.compile(rf"\.|{re.escape(formats.stem_of(focus.file))}(\.|[_\- ][^\W\d])")
    with suppress(OSError), os.scandir(focus.folder) as entries:
        return any(
            formats.suffix_of(Path(each.name)) or (each.is_dir() and focus.is_study)
            for each in entries
            if not own.match(each.name)
        )
    return False


def _image_of(layer: Image | Labels, stack: Any) -> Image | None:
    if isinstance(layer, Labels):
        return lineage.image_of(layer, stack)
    record = record_of(layer)
    is_extra = not is_source_image(layer) and record.provenance is None
    source = record.image() if is_extra and record.image else None
    return source if source in stack else layer


def _is_blank(layer: Labels) -> bool:
    """Whether Annotate has made it, and neither a stroke nor a model has written in it."""
    tracker = tracker_of(layer)
    is_untouched = tracker.made_revision is not None and not tracker.is_painted
    return lineage.follows_scribbles(layer) and is_untouched and record_of(layer).result is None
