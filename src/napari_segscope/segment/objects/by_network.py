"""The cases that `objects` gives to the network: stained sections, and trained models.

A section is a slice of tissue on a microscope slide. `size`, `smallest` and `largest` are widths in
the units of the spacing, as for `objects`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.connectivity import connected_pieces
from napari_segscope.segment.objects.frames import frames_of, join_frames
from napari_segscope.segment.objects.nuclei import storage
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder
from napari_segscope.segment.objects.nuclei.labelling import label_nuclei, without_gaps
from napari_segscope.segment.objects.nuclei.model import ObjectModel
from napari_segscope.segment.objects.nuclei.preparation import channel_for, prepare_channel
from napari_segscope.segment.objects.nuclei.slides import label_slide
from napari_segscope.segment.objects.result import Objects
from napari_segscope.segment.objects.slide_result import SlideObjects
from napari_segscope.segment.objects.stains import is_brown
from napari_segscope.segment.tiling.slide import Slide

# A piece is dropped if it is smaller than a ball whose width is an object's divided by this. Chosen
# by hand.
_SPECK_WIDTH_DIVISOR = 6


def nuclei_of_section(
    prepared: PreparedImage,
    stain: str,
    size: float | None,
    smallest: float | None,
    largest: float | None,
    *,
    split: bool,
) -> Objects | None:
    """Return the nuclei of a stained section.

    The result is None if `stain` is "auto" and the network finds that the image is no section.
    """
    pixel = min(prepared.grid.spacing)
    finder = NucleusFinder(prepared, size and size / pixel)
    found = label_nuclei(finder, widths=((smallest or 0) / pixel, (largest or np.inf) / pixel))
    if stain == "auto" and not found.seems_right:
        return None
    labels = found.labels
    message = "It was taken for a stained section, so the network of Find nuclei was used"
    if stain == "dab":
        labels = without_gaps(labels * is_brown(prepared, labels)[labels])
        message += f", and of its {found.labels.max()} nuclei the brown ones were kept"
    if not split:
        labels = _clumps(prepared, labels, finder.width)
    chosen = {
        "size": size or finder.width * pixel,
        "polarity": "dark",
        "stain": "dab" if stain == "dab" else "haematoxylin",
    }
    report: dict[str, Any] = {"parameters": chosen, "crowded": False}
    report["notes"] = [f"{message}.", *found.notes]
    return Objects(prepared, labels, report)


def objects_of_model(
    prepared: PreparedImage,
    model: ObjectModel,
    size: float | None,
    smallest: float | None,
    largest: float | None,
    *,
    split: bool,
) -> Objects:
    """Return the objects that a trained model finds. Lengths are in the units of the spacing."""
    pixel = min(prepared.grid.spacing)
    finder = NucleusFinder(prepared, size and size / pixel, model)
    found = label_nuclei(finder, widths=((smallest or 0) / pixel, (largest or np.inf) / pixel))
    labels = found.labels if split else _clumps(prepared, found.labels, finder.width)
    return Objects(prepared, labels, _report(model, size or finder.width * pixel, found.notes))


def objects_of_slide(
    slide: Slide,
    model: ObjectModel,
    channel_names: Sequence[str] | None,
    size: float | None,
    smallest: float | None,
    largest: float | None,
) -> SlideObjects:
    """Return the same as `objects_of_model` for a slide, working tile by tile."""
    sample = slide.sample()
    channel = channel_for(model.channel, sample.image, sample.channel_axis, channel_names)
    prepared = prepare_channel(channel, *sample, None)
    pixel = min(prepared.grid.spacing)
    finder = NucleusFinder(prepared, size and size / pixel, model)
    report = _report(model, size or finder.width * pixel, label_nuclei(finder).notes)
    widths = (smallest or 0) / pixel, (largest or np.inf) / pixel
    stitched = label_slide(slide, channel, finder, model, widths=widths)
    return SlideObjects(slide, channel, stitched, report, ("object", "objects"))


def _report(model: ObjectModel, size: float, notes: list[str]) -> dict[str, Any]:
    chosen = {"size": size, "model": storage.digest(model)}
    report: dict[str, Any] = {"parameters": chosen, "crowded": False}
    if notes:
        report["notes"] = notes
    return report


def _clumps(prepared: PreparedImage, labels: Array, width: float) -> Array:
    """Merge touching objects. Tiny pieces, such as an object's stray pixels, are dropped."""
    frames = frames_of(prepared)
    parts = []
    for frame in frames:
        mask = frame.part_of(prepared.grid.fold(labels)) > 0
        pieces, _ = connected_pieces(mask, mask)
        is_kept = np.bincount(pieces.ravel()) >= frame.pixels_in_ball(width / _SPECK_WIDTH_DIVISOR)
        parts.append(without_gaps(pieces * is_kept[pieces]))
    return join_frames(frames, parts)
