"""Saves labels as outlines that follow the edges of their pixels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import NUMBERING_KINDS
from napari_segscope.geometry.scan import Scan, kind_of
from napari_segscope.io import formats
from napari_segscope.io.outlines import geojson, imagej, planes
from napari_segscope.io.outlines.model import ExportMetadata, Outline
from napari_segscope.ndimage.tracing import trace


def write_outlines(path: Path, labels: Scan, image: Scan, corner: tuple[int, int] = (0, 0)) -> None:
    """Write GeoJSON or, to a `.zip`, ImageJ's ROIs: one outline for each label in each plane.

    The labels lie on the grid of `image`, or on a box of it that starts at `corner`.
    """
    kind = kind_of(labels)
    unused = dict(labels.classes)
    shift = np.array(corner[::-1], np.int32)

    def outlines() -> Iterator[Outline]:
        for time, z, plane in planes.stored_planes(labels):
            for label, polygons in trace(plane):
                progress.checkpoint()
                unused.pop(label, None)
                if any(corner):
                    polygons = [[ring + shift for ring in polygon] for polygon in polygons]
                named = labels.classes.get(label)
                yield Outline(polygons, label, named, time, z, is_detection=kind in NUMBERING_KINDS)

    def metadata() -> ExportMetadata:
        shape = planes.stored_shape(image)
        return ExportMetadata(kind, shape[-2:], shape[:-2], unused)

    if formats.ending_of(path) == formats.ROI_SET:
        imagej.write(path, outlines(), metadata, image, kind)
    else:
        geojson.write(path, outlines(), metadata)


def is_own(path: Path) -> bool:
    """Return whether Segscope wrote a file. Raise for a zip file that is not a set of ROIs."""
    if formats.ending_of(path) != formats.ROI_SET:
        return geojson.is_own(path)
    if formats.outline_format(path) != "imagej":
        raise SegscopeError(
            f"{path.name} exists and is not a set of ROIs, so it was not replaced; save under "
            "another name."
        )
    return imagej.is_own(path)
