"""Finds the layers that the user is working on, and describes them for the Start dock.

The dock uses the description to choose its offers, which are the next steps that it suggests. The
thresholds in this module were chosen by hand. They only affect the order of the offers.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Shapes

from napari_segscope.core.parameters import Array
from napari_segscope.io import formats
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.cropping import is_worth_cropping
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

# A pixel is brown if its red is more than this many times its blue. A yellowed slide has less.
_BROWN_RATIO = 1.25
# An image has DAB if this fraction of its pixels is brown, which a few positive nuclei cover.
_MIN_BROWN_FRACTION = 0.001
# A pixel has eosin if its red and its blue are more than these multiples of its green.
_EOSIN_RED_RATIO = 1.15
_EOSIN_BLUE_RATIO = 1.05
# H&E has some brown in blood and pigment, but fewer than this many pixels for each with eosin.
_MIN_BROWN_PER_EOSIN = 0.03
# A volume with voxels smaller than this many millimetres comes from a microscope.
_FINEST_SCAN_MM = 0.05
# Fluorescence has an empty background, so its median is below this fraction of its range.
_MAX_DARK_MEDIAN = 0.25
# The lower quartile of fluorescence is below this fraction of its range.
_MAX_DARK_QUARTILE = 0.06
# On a pale slide, the lower quartile of the brightest channel is above this fraction of white.
_PALE_BRIGHTEST_CHANNEL = 0.55
# On a pale slide, the upper quartile of the darkest channel is above this fraction of white.
_PALE_DARKEST_CHANNEL = 0.6


@dataclass(frozen=True)
class FocusedLayers:
    """The image that the user is working on, with its labels and its file."""

    image: Image | None = None
    labels: Labels | None = None
    scribbles: Labels | None = None
    # These labels were opened from a file, and can serve as a reference for scoring.
    truth: Labels | None = None
    file: Path | None = None
    folder: Path | None = None
    # The user opened the whole folder, and not a single file.
    is_study: bool = False
    # This many of the open images have scribbles.
    n_scribbled: int = 0
    # This mask was opened from a file, and marks where to work in the image.
    mask: Labels | None = None
    # Other channels of the image are open.
    has_channels: bool = False
    # This layer holds the regions that are drawn on the image.
    shapes: Shapes | None = None
    # If the labels were opened from a file, this result of a method can be scored against them.
    result: Labels | None = None


def find_focused_layers(viewer: Any, study: Path | None = None) -> FocusedLayers:
    """Return the selected layer, or else the top layer, with the layers that belong to it.

    `study` is the folder of images that the user opened, if any.
    """
    layer_list = viewer.layers
    active = viewer.layers.selection.active
    usable = [
        each
        for each in layer_list[::-1]
        if isinstance(each, Image | Labels) and not record_of(each).is_overlay
    ]
    if not usable:
        return FocusedLayers()
    # The lead layer is the selected one, or else the top visible one, or else the top one.
    lead_layer = max(usable, key=lambda each: (each is active, each.visible))
    image = _image_of(lead_layer, layer_list)
    if isinstance(active, Shapes) and image is not None:
        # A user who is drawing has finished with the last region, and is choosing another.
        whole = lineage.uncropped_image(image)
        if whole in layer_list and whole is not image:
            lead_layer = whole
            image = whole

    def belongs_to_image(labels: Labels) -> bool:
        labelled_image = _image_of(labels, layer_list)
        return labels is lead_layer or bool(labelled_image and are_same_file(labelled_image, image))

    own = [each for each in usable if isinstance(each, Labels) and belongs_to_image(each)]
    scribbles = next(filter(lineage.is_scribbles, own), None)
    others = [each for each in own if not lineage.is_scribbles(each) and not _is_blank(each)]
    labels = max(
        [each for each in others if each.visible] or _hidden_by_maps(others, layer_list),
        key=lambda each: (each is active, lineage.are_paired(lead_layer, each)),
        default=None,
    )
    mask = opened_mask(image, layer_list)
    references = (each for each in others if is_external(each) and each not in (labels, mask))
    file = source_file(image, layer_list) if image else None
    is_study = bool(file and study and file != study and file.is_relative_to(study))
    folder = study if is_study else file and file.parent
    truth = next(references, None)
    is_reference = labels is not None and is_external(labels) and labels is not mask
    results = (each for each in others if is_reference and not is_external(each))
    n_scribbled = sum(map(lineage.is_scribbles, usable))
    has_channels = image is not None and has_several_stains(image, layer_list)
    focus = FocusedLayers(
        image=image,
        labels=labels,
        scribbles=scribbles,
        truth=truth,
        file=file,
        folder=folder,
        is_study=is_study,
        n_scribbled=n_scribbled,
        mask=mask,
        has_channels=has_channels,
        result=next(results, None),
    )
    # Drawn regions are ignored on a crop, on a scan, and on a small image that already has labels.
    if image is None or lineage.uncropped_image(image) is not image or scans.is_scan(image):
        return focus
    if labels is not None and not layers.is_large(image):
        return focus
    return replace(focus, shapes=shapes_for(image, viewer))


def _hidden_by_maps(labels: list[Labels], layer_list: Any) -> list[Labels]:
    """Return those labels that a map of errors or of disagreement is shown in place of.

    They are still being worked on. Those of a visible map come first, and results come before
    labels from files, so that a reference is not corrected by mistake.
    """
    described = [reference() for each in layer_list for reference in record_of(each).describes]
    visible = [each for each in layer_list if each.visible]
    on_screen = [reference() for each in visible for reference in record_of(each).describes]
    found = [each for each in labels if each in described]
    return sorted(found, key=lambda each: (each not in on_screen, is_external(each)))


def describe_layers(focus: FocusedLayers) -> ViewerState:
    """Return the facts about the focused layers that decide the next step.

    This is fast, because it reads only a sample of the image's pixels, and the kind of the labels
    is cached for each revision.
    """
    image = focus.image
    labels = focus.labels
    scribbles = focus.scribbles
    state = ViewerState(
        image_type=guess_image_type(image) if image else None,
        folder=focus.folder.name if focus.folder and _folder_has_other_images(focus) else "",
        is_study=focus.is_study,
        has_channels=focus.has_channels,
        is_colour=image is not None and image.rgb,
        is_large=image is not None and layers.is_large(image),
        is_worth_cropping=image is not None and is_worth_cropping(image),
        has_regions=focus.shapes is not None,
        is_region=image is not None and _is_region_of_large_image(image),
        lacks_size=image is not None and layers.length_unit(image) is None,
        has_scribbles=scribbles is not None and labels is None,
    )
    if labels is None:
        return state
    provenance = record_of(labels).provenance
    methods = [step.method for step in provenance.recipe().steps] if provenance else []
    is_on_head = state.image_type in (ImageType.HEAD, ImageType.FLAIR)
    is_opened_structure = is_on_head and is_external(labels) and labels is not focus.mask
    comes_from_scribbles = scribbles is not None and lineage.are_paired(scribbles, labels)
    return replace(
        state,
        is_brain_structure=is_opened_structure or "lesions" in methods,
        labels=lineage.kind_of(labels),
        is_region_copy=whole_labels(labels) is not None,
        made_by=next((name for name in reversed(methods) if name in METHOD_NAMES), ""),
        has_sibling_results=provenance is not None and len(provenance.whole_recipe) > 1,
        has_brown=state.image_type is ImageType.STAINED and _has_brown(image),
        is_scored=dab_threshold(labels) is not None,
        is_from_annotate=lineage.follows_scribbles(labels),
        n_training_images=focus.n_scribbled if comes_from_scribbles else 0,
        has_reference=focus.truth is not None or focus.result is not None,
    )


def guess_image_type(image: Image) -> ImageType:
    """Guess the type of a volume from its voxel size, and of a 2D image from its colours."""
    shape = layers.shape_of(image)
    if layers.is_series(image):
        shape = shape[1:]
    if len(shape) > 2 and min(shape[-3:]) > 1:
        return _guess_volume_type(image)
    sample = subsample(image)
    if sample is None:
        return ImageType.PHOTOGRAPH if image.rgb else ImageType.GREY
    channels = sample[..., :3] if image.rgb else sample[..., None]
    colours = channels.astype(np.float32).reshape(-1, channels.shape[-1])
    return _guess_from_colours(np.nan_to_num(colours, posinf=0, neginf=0))


def _guess_volume_type(image: Image) -> ImageType:
    if layers.length_unit(image) is None:
        return ImageType.VOLUME
    if is_head(image):
        return ImageType.FLAIR if is_flair(image) else ImageType.HEAD
    finest_spacing = np.array(layers.spacing(image, "mm"))[-3:].min()
    return ImageType.STACK if finest_spacing < _FINEST_SCAN_MM else ImageType.VOLUME


def _guess_from_colours(colours: Array) -> ImageType:
    """Guess the type of a 2D image from a sample of pixels, with shape (N, channels)."""
    low, lower_quartile, median, high = np.percentile(colours.max(axis=1), (1, 25, 50, 99.9))
    span = high - low
    if median - low < _MAX_DARK_MEDIAN * span and lower_quartile - low < _MAX_DARK_QUARTILE * span:
        return ImageType.FLUORESCENT
    if not np.ptp(colours, axis=1).any():
        return ImageType.GREY
    # Haematoxylin and eosin both absorb green the most, and the slide around them is bright.
    is_most_stained = colours[:, 1] <= np.percentile(colours[:, 1], 10)
    red, green, blue = colours[is_most_stained].mean(axis=0)
    is_mostly_bright = 2 * median > high
    has_eosin = green < min(red, blue) and is_mostly_bright
    # An immunostain is brown or blue on a slide that is nearly white.
    is_pale = (
        lower_quartile > _PALE_BRIGHTEST_CHANNEL * high
        and np.percentile(colours.min(axis=1), 75) > _PALE_DARKEST_CHANNEL * high
    )
    is_immunostain = is_pale and green < max(red, blue)
    return ImageType.STAINED if has_eosin or is_immunostain else ImageType.PHOTOGRAPH


def _is_region_of_large_image(image: Image) -> bool:
    whole = lineage.uncropped_image(image)
    return whole is not image and layers.is_large(whole)


def _has_brown(image: Image | None) -> bool:
    """Return whether a section has DAB, which absorbs blue the most, unlike H&E."""
    sample = None if image is None or not image.rgb else subsample(image)
    if sample is None:
        return False
    red, green, blue = np.moveaxis(sample[..., :3].astype(np.float32), -1, 0)
    is_brown = (red > green) & (green > blue) & (red > _BROWN_RATIO * blue)
    has_eosin = (red > _EOSIN_RED_RATIO * green) & (blue > _EOSIN_BLUE_RATIO * green)
    least_brown = max(_MIN_BROWN_FRACTION, _MIN_BROWN_PER_EOSIN * has_eosin.mean())
    return bool(is_brown.mean() > least_brown)


def _folder_has_other_images(focus: FocusedLayers) -> bool:
    """Return whether the folder seems to hold another image besides the focused one."""
    if focus.file is None or focus.folder is None or focus.file.parent != focus.folder:
        return True
    # Hidden files do not count, nor do files named after this one. For "a.tif" those are "a.png"
    # and "a_labels.tif", but not "a_2.tif", where a digit follows the separator.
    ignored = re.compile(rf"\.|{re.escape(formats.stem_of(focus.file))}(\.|[_\- ][^\W\d])")
    with suppress(OSError), os.scandir(focus.folder) as entries:
        return any(
            formats.suffix_of(Path(each.name)) or (each.is_dir() and focus.is_study)
            for each in entries
            if not ignored.match(each.name)
        )
    return False


def _image_of(layer: Image | Labels, layer_list: Any) -> Image | None:
    """Return the image that a layer belongs to.

    An image that was added beside a result belongs to the image that the result was computed from.
    """
    if isinstance(layer, Labels):
        return lineage.image_of(layer, layer_list)
    record = record_of(layer)
    is_extra = not is_source_image(layer) and record.provenance is None
    source = record.image() if is_extra and record.image else None
    return source if source in layer_list else layer


def _is_blank(layer: Labels) -> bool:
    """Return whether Annotate made the layer, and nothing has been written into it yet."""
    tracker = tracker_of(layer)
    is_untouched = tracker.made_revision is not None and not tracker.is_painted
    return lineage.follows_scribbles(layer) and is_untouched and record_of(layer).result is None
