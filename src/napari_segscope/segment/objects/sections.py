"""What `objects` does with a stained section: it hands that to the network."""

from typing import Any

import numpy as np

from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.connectivity import connected_pieces
from napari_segscope.segment.objects.frames import frames_of, joined
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder
from napari_segscope.segment.objects.nuclei.labelling import label_nuclei, without_gaps
from napari_segscope.segment.objects.result import Objects
from napari_segscope.segment.objects.stains import is_brown


def nuclei_of_section(
    picture: PreparedImage,
    stain: str,
    size: float | None,
    smallest: float | None,
    largest: float | None,
    *,
    split: bool,
) -> Objects | None:
    """None if the stain is "auto", and the network sees that only the colours are a section's."""
    pixel = min(picture.grid.spacing)
    finder = NucleusFinder(picture, size and size / pixel)
    found = label_nuclei(finder, widths=((smallest or 0) / pixel, (largest or np.inf) / pixel))
    if stain == "auto" and not found.seems_right:
        return None
    labels = found.labels
    said = "It has the colours of a stained section, so the network of Find nuclei was used"
    if stain == "dab":
        labels = without_gaps(labels * is_brown(picture, labels)[labels])
        said += f", and of its {found.labels.max()} nuclei the brown ones were kept"
    if not split:
        frames = frames_of(picture)
        masks = (frame.part_of(picture.grid.fold(labels)) > 0 for frame in frames)
        labels = joined(frames, (connected_pieces(mask, mask)[0] for mask in masks))
    chosen = {
        "size": size or finder.width * pixel,
        "polarity": "dark",
        "stain": "dab" if stain == "dab" else "haematoxylin",
    }
    report: dict[str, Any] = {"parameters": chosen, "crowded": False}
    report["notes"] = [f"{said}.", *found.notes]
    return Objects(picture, labels, report)
