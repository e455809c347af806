"""Labels as outlines along the pixels' edges, for QuPath and ImageJ.

Both put (0, 0) at the top left corner of the first pixel, so filling an outline gives back exactly
its pixels. Both show an image as it is stored: they neither turn a photograph upright, nor sort the
slices of a DICOM series by their position.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import roifile
import shapely

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.kinds import NUMBERING_KINDS
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import StoredPlane
from napari_segscope.study.export.writer import Writer, columns_last, in_memory

_MOVE, _LINE, _CLOSE = 0, 1, 4
"""The steps of a path in an ImageJ ROI."""

# For each EXIF orientation, an upright photograph is as it was stored once it has been transposed,
# if need be, and then flipped along these axes.
_EXIF_TRANSPOSED = (5, 6, 7, 8)
_EXIF_FLIPPED_AXES = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-2,), 7: (-2, -1), 8: (-1,)}


class Outline(NamedTuple):
    """One label in one plane of the image as it is stored."""

    label: int
    time: int
    z: int
    shape: Any


def outlines(labels: io.Scan) -> Iterator[Outline]:
    """Plane by plane, and label by label."""
    planes = _as_stored(labels)
    for time, z in np.ndindex(planes.shape[:2]):
        for label, shape in shapes_of(planes[time, z]):
            progress.checkpoint()
            yield Outline(label, time, z, shape)


def _as_stored(labels: io.Scan) -> Array:
    """(time, z, row, column), as ImageJ and QuPath show the files of their image."""
    data = columns_last(in_memory(labels.data), labels)
    if labels.stored_planes:
        return _as_dicom_stack(data, labels.stored_planes)[None]
    data = data if labels.stack_axis is not None else data[None]
    data = data if data.ndim == 4 else data[:, None]
    if labels.exif_orientation in _EXIF_TRANSPOSED:
        data = data.swapaxes(-1, -2)
    return np.flip(data, _EXIF_FLIPPED_AXES.get(labels.exif_orientation, ()))


def _as_dicom_stack(data: Array, places: Sequence[StoredPlane]) -> Array:
    """All the images of a series along one axis, however many volumes they make."""
    height, width = data.shape[-2:]
    last_image, last_top, last_left = np.max(places, axis=0)
    stack = np.zeros((last_image + 1, last_top + height, last_left + width), data.dtype)
    for plane, (image, top, left) in zip(data.reshape(-1, height, width), places, strict=True):
        stack[image, top : top + height, left : left + width] = plane
    return stack


def shapes_of(plane: Array) -> Iterator[tuple[int, Any]]:
    """Each label with the union of its runs of pixels: valid polygons, with their holes."""
    padded = np.pad(plane, ((0, 0), (1, 1)))
    rows, edges = np.nonzero(padded[:, 1:] != padded[:, :-1])
    ids = padded[rows, edges + 1]
    starts = np.flatnonzero(ids)  # a run of a label always ends at the next edge
    starts = starts[np.argsort(ids[starts], kind="stable")]
    runs = shapely.box(edges[starts], rows[starts], edges[starts + 1], rows[starts] + 1)
    labels, firsts = np.unique(ids[starts], return_index=True)
    for label, own in zip(labels.tolist(), np.split(runs, firsts[1:]), strict=False):
        yield label, shapely.orient_polygons(shapely.union_all(own).simplify(0))


class GeoJson(Writer):
    """`NAME.geojson`: classes as QuPath's annotations, and objects as its detections."""

    title = "GeoJSON (QuPath)"

    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input."""
        features = [_feature(each, labels) for each in outlines(labels)]
        text = json.dumps({"type": "FeatureCollection", "features": features})
        (self.folder / f"{name}.geojson").write_text(text, "ascii")


def _feature(outline: Outline, labels: io.Scan) -> dict[str, Any]:
    are_objects = labels.label_kind in NUMBERING_KINDS
    properties: dict[str, Any] = {
        "objectType": "detection" if are_objects else "annotation",
        "measurements": {"label": outline.label},
    }
    if named := labels.classes.get(outline.label):
        colour = {"color": list(named.colour)} if named.colour else {}
        properties["classification"] = {"name": named.name} | colour
    elif not are_objects:
        properties["classification"] = {"name": f"Class {outline.label}"}
    geometry = dict(shapely.geometry.mapping(outline.shape))
    if outline.z or outline.time:
        geometry["plane"] = {"c": -1, "z": outline.z, "t": outline.time}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


class ImageJ(Writer):
    """`NAME_rois.zip`, for the ROI Manager."""

    title = "ImageJ ROIs"

    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input."""
        rois = (_roi(each, image, labels) for each in outlines(labels))
        roifile.roiwrite(self.folder / f"{name}_rois.zip", rois, mode="w")


def _roi(outline: Outline, image: io.Scan, labels: io.Scan) -> roifile.ImagejRoi:
    rings = shapely.get_rings(shapely.get_parts(outline.shape))
    corners = [shapely.get_coordinates(ring)[:-1].astype(np.int32) for ring in rings]
    if len(corners) == 1:
        roi = roifile.ImagejRoi.frompoints(corners[0])
        roi.roitype = roifile.ROI_TYPE.TRACED
    else:  # ImageJ's composite, in which a ring inside another is a hole
        steps = np.concatenate([_path(each) for each in corners]).astype(np.float32)
        roi = roifile.ImagejRoi(
            roitype=roifile.ROI_TYPE.RECT, multi_coordinates=steps, shape_roi_size=steps.size
        )
    roi.left, roi.top, roi.right, roi.bottom = map(int, outline.shape.bounds)
    has_time = labels.stack_axis is not None and not labels.stored_planes
    has_slices = len(labels.spacing) == 3 or len(labels.stored_planes) > 1
    if has_time + has_slices + isinstance(image.channel_axis, int) > 1:
        roi.z_position, roi.t_position = outline.z + 1, outline.time + 1
    elif has_time or has_slices:
        roi.position = outline.z + outline.time + 1
    named = labels.classes.get(outline.label)
    place = f"t{outline.time + 1:03}-" * has_time + f"z{outline.z + 1:03}-" * has_slices
    title = " " + re.sub(r"[^\w .+-]", "_", named.name) if named else ""  # it names a file too
    roi.name = f"{place}{outline.label:04}{title}"
    if named and named.colour:
        roi.stroke_color = bytes([255, *named.colour])
    return roi


def _path(corners: Array) -> Array:
    steps = np.column_stack([[_MOVE] + [_LINE] * (len(corners) - 1), corners])
    return np.append(steps, _CLOSE)
