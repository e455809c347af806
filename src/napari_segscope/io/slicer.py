"""Reads and writes the header fields in which 3D Slicer lists the segments of a `.seg.nrrd`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import default_colour
from napari_segscope.core.parameters import Array
from napari_segscope.io.classes import normalize_classes
from napari_segscope.io.segments import Layer

_FIELD = re.compile(r"Segment(\d+)_(\w+)")
_NO_EXTENT = "0 -1 0 -1 0 -1"
# This tag marks a label without a class, which is listed only so that Slicer does not drop it.
_UNNAMED = "segscope.unnamed:1|"


def segments_in(header: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return the header fields of each segment."""
    segments: dict[int, dict[str, str]] = defaultdict(dict)
    for key, value in header.items():
        field = _FIELD.fullmatch(key)
        if field:
            segments[int(field[1])][field[2]] = value
    return [fields for _, fields in sorted(segments.items())]


def layers_of(volumes: Array, segments: list[dict[str, str]]) -> list[Layer]:
    """Return each layer of the file with its classes."""
    layers: list[Layer] = [(volume, {}) for volume in volumes]
    for index, fields in enumerate(segments):
        if "LabelValue" in fields:
            layer = int(fields.get("Layer", 0))
            label = int(fields["LabelValue"])
        elif len(layers) == len(segments):
            # Before version 4.11, Slicer stored each segment as a binary layer.
            layer = index
            label = index + 1
            layers[layer] = (volumes[layer] != 0) * np.min_scalar_type(label).type(label), {}
        else:
            layer = 0
            label = index + 1
        name = fields.get("Name", f"Segment_{label}")
        red, green, blue = (
            round(float(part) * 255) for part in fields.get("Color", "0.5 0.5 0.5").split()
        )
        described = LabelClass(name, (red, green, blue))
        if not (_UNNAMED in fields.get("Tags", "") and described == _unnamed(label)):
            layers[layer][1][label] = described
    return layers


def segment_fields(labels: Array, classes: Mapping[int, LabelClass]) -> dict[str, str]:
    """Return the fields for every class and label of a (z, y, x) array. Slicer drops the rest."""
    extents = _extents(labels)
    listed = normalize_classes({label: _unnamed(label) for label in extents} | dict(classes))
    header = {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for index, (label, (name, colour)) in enumerate(listed.items()):
        segment = {
            "ID": f"Segment_{label}",
            "Name": name,
            "Color": " ".join(f"{part / 255:.6g}" for part in colour or ()),
            "LabelValue": str(label),
            "Layer": "0",
            "Extent": extents.get(label, _NO_EXTENT),
        }
        if label not in classes:
            segment["Tags"] = _UNNAMED
        header |= {f"Segment{index}_{key}": value for key, value in segment.items()}
    return header


def _unnamed(label: int) -> LabelClass:
    return LabelClass(f"Segment_{label}", default_colour(label))


def _extents(labels: Array) -> dict[int, str]:
    """Return the first and last index of each label along x, y and z, as Slicer's text."""
    from scipy.ndimage import find_objects  # It is slow to import, and reading does not need it.

    ids = np.union1d(labels, np.zeros(1, labels.dtype))
    # A leading axis holds any frames. It is left out of the extents below.
    volume = labels.reshape(-1, *(1, *labels.shape)[-3:])
    boxes = find_objects(np.searchsorted(ids, volume).astype(np.int32) + 1)
    return {
        label: " ".join(f"{side.start} {side.stop - 1}" for side in box[:0:-1])
        for label, box in zip(ids.tolist(), boxes, strict=False)
        if label and box
    }
