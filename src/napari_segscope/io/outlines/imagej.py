"""Reads and writes ImageJ's `.roi` files, and the `.zip` sets that its ROI Manager saves.

ROI stands for region of interest, which is ImageJ's word for an outline.
"""

import json
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from napari_segscope.core import progress
from napari_segscope.core.kinds import Kind, LabelClass, label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.outlines import planes
from napari_segscope.io.outlines.model import ExportMetadata, Outline, OutlineFile, closed_rings
from napari_segscope.ndimage.polygons import even_odd_polygons

# A composite ROI is a Java path. Each step is one of these codes, followed by its points.
_MOVE = 0
_LINE = 1
_QUADRATIC = 2
_CUBIC = 3
_CLOSE = 4
_POINTS_OF_STEP = {_MOVE: 1, _LINE: 1, _QUADRATIC: 2, _CUBIC: 3, _CLOSE: 0}
# A curve between two of a ROI's points becomes this many straight lines.
_LINES_PER_CURVE = 32
# The polygon that stands for an oval strays from it by at most this many pixels.
_OVAL_TOLERANCE = 1e-3

# Segscope names a ROI after its frame, its slice, its id and its class: `t001-z003-0012 Tumour`.
_EXPORTED_NAME = re.compile(r"(?:t\d{3,}-)?(?:z\d{3,}-)?(\d{4,18}|-\d{3,18})(?: (.+))?")
# The ROI Manager names a ROI after its slice, row and column. If the ROI has no position, ImageJ
# takes the slice from that name.
_NAME_WITH_SLICE = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}(?:-\d+)?")
# These are ROI properties, which ImageJ keeps when a ROI is edited and saved.
_KIND_PROPERTY = "segscope_kind"
_CLASS_PROPERTY = "segscope_class"
# The comment of a zip file that `write` made holds this prefix and the export's metadata.
_COMMENT_PREFIX = b"segscope "
_LONGEST_ZIP_COMMENT = 2**16 - 1


def read(path: Path) -> OutlineFile:
    """Read the ROIs of a single file or of a set."""
    outline_file = OutlineFile()
    if path.name.lower().endswith(".roi"):
        _add(outline_file, path.read_bytes(), "")
        return outline_file
    with zipfile.ZipFile(path) as archive:
        for name in formats.zip_members(archive, (".roi",)):
            progress.checkpoint()
            _add(outline_file, archive.read(name), Path(name).stem)
        if archive.comment.startswith(_COMMENT_PREFIX):
            outline_file.metadata = ExportMetadata.from_json(
                json.loads(archive.comment.removeprefix(_COMMENT_PREFIX))
            )
    return outline_file


def _add(outline_file: OutlineFile, content: bytes, file_name: str) -> None:
    try:
        roi = ImagejRoi.frombytes(content)
    except TypeError as error:
        raise ValueError("The ROI holds fewer points than it claims.") from error
    properties = dict(re.findall(r"^(\w+): (.*)$", roi.props, re.MULTILINE))
    if _KIND_PROPERTY in properties:
        outline_file.kind = label_kind(properties[_KIND_PROPERTY])
        outline_file.has_exported_rois = True
    name = roi.name or file_name
    outline = Outline(even_odd_polygons(closed_rings(_paths(roi))), name=name, time=None, z=None)
    exported = _EXPORTED_NAME.fullmatch(name)
    if exported and int(exported[1]):
        outline = outline._replace(label=int(exported[1]))
    if exported and exported[2]:
        exact = unquote(properties.get(_CLASS_PROPERTY, ""))
        alpha, red, green, blue = roi.stroke_color
        # If the ROI was renamed in ImageJ, the new name overrides the property.
        class_name = exact if _as_file_name(exact) == exported[2] else exported[2]
        colour = (red, green, blue) if alpha else None
        outline = outline._replace(label_class=LabelClass(class_name, colour))
    elif roi.group:
        outline = outline._replace(label_class=LabelClass(f"Group {roi.group}"))
        outline_file.kind = outline_file.kind or Kind.OBJECTS
    outline_file.add(_placed(outline, roi))


def _placed(outline: Outline, roi: ImagejRoi) -> Outline:
    """Set an outline's plane. ImageJ counts from 1, and position 0 means every plane."""
    if roi.z_position or roi.t_position:
        return outline._replace(
            z=roi.z_position - 1 if roi.z_position else None,
            time=roi.t_position - 1 if roi.t_position else None,
        )
    named = _NAME_WITH_SLICE.fullmatch(outline.name)
    position = roi.position
    if not position and named and not roi.c_position:
        position = int(named[1])
    return outline._replace(position=position - 1) if position > 0 else outline


def _paths(roi: ImagejRoi) -> list[Array]:
    """Return the points of each ring of a ROI. Lines, points, texts and images have none."""
    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        return []
    if roi.multi_coordinates is not None:
        return list(_composite_paths(roi.multi_coordinates.tolist()))
    if roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
        points = np.asarray(roi.coordinates(), np.float64)
        return [_spline_through(points) if roi.options & ROI_OPTIONS.SPLINE_FIT else points]
    # ImageJ itself measures a rectangle or an oval within whole pixels, wherever it was drawn.
    width = roi.right - roi.left
    height = roi.bottom - roi.top
    if roi.roitype == ROI_TYPE.OVAL:
        return [_rounded_box(roi, width / 2, height / 2)]
    if roi.roitype == ROI_TYPE.RECT:
        arc = max(roi.rounded_rect_arc_size, 0)
        return [_rounded_box(roi, min(arc, width) / 2, min(arc, height) / 2)]
    return []


def _rounded_box(roi: ImagejRoi, x_radius: float, y_radius: float) -> Array:
    """Return the bounding box of a ROI, with a quarter of an ellipse at each corner."""
    radius = max(x_radius, y_radius, 0)
    # A chord that spans the angle a strays from its arc by about radius * a**2 / 8.
    n_lines = math.ceil(math.pi / 2 * math.sqrt(radius / (8 * _OVAL_TOLERANCE)))
    centres = [
        (roi.right - x_radius, roi.bottom - y_radius),
        (roi.left + x_radius, roi.bottom - y_radius),
        (roi.left + x_radius, roi.top + y_radius),
        (roi.right - x_radius, roi.top + y_radius),
    ]
    arcs = []
    for quarter, centre in enumerate(centres):
        angles = np.linspace(quarter, quarter + 1, n_lines + 1) * np.pi / 2
        arcs.append(
            np.column_stack([x_radius * np.cos(angles), y_radius * np.sin(angles)]) + centre
        )
    return np.concatenate(arcs)


def _spline_through(points: Array) -> Array:
    """Return a closed spline through a ROI's handles, which are all that the file stores.

    ImageJ spaces the knots by the square root of the distance between the handles.
    """
    from scipy.interpolate import CubicSpline

    if len(points) < 3:
        return points
    closed = np.concatenate([points, points[:1]])
    gaps = np.sqrt(np.linalg.norm(np.diff(closed, axis=0), axis=1)).clip(min=1e-3)
    knots = np.cumsum([0, *gaps])
    spline = CubicSpline(knots, closed, bc_type="periodic")
    return np.asarray(spline(np.linspace(0, knots[-1], _LINES_PER_CURVE * len(points))))


def _composite_paths(steps: list[float]) -> Iterator[Array]:
    """Split a Java path into rings, and replace its curves with straight lines."""
    path: list[list[float]] = []
    index = 0
    while index < len(steps):
        code = steps[index]
        if code not in _POINTS_OF_STEP:
            raise ValueError("The path of a composite ROI has an unknown step.")
        end = index + 1 + 2 * _POINTS_OF_STEP[int(code)]
        if code in (_MOVE, _CLOSE) and path:
            yield np.array(path)
            path = []
        if code in (_MOVE, _LINE):
            path.append(steps[index + 1 : end])
        elif code != _CLOSE:
            handles = np.reshape(steps[index + 1 : end], (-1, 2)).tolist()
            path += _bezier(np.array([*path[-1:], *handles])).tolist()
        index = end
    yield np.array(path)


def _bezier(handles: Array) -> Array:
    """Return the points of a Bézier curve except the first, by De Casteljau's algorithm."""
    fractions = np.linspace(0, 1, _LINES_PER_CURVE + 1)[1:, None]
    points = handles[:, None]
    while len(points) > 1:
        points = (1 - fractions) * points[:-1] + fractions * points[1:]
    return np.asarray(points[0])


def write(
    path: Path,
    outlines: Iterable[Outline],
    metadata: Callable[[], ExportMetadata],
    image: Scan,
    kind: Kind,
) -> None:
    """Write a set for the ROI Manager. `metadata` is called after the last outline."""
    with zipfile.ZipFile(path, "w") as archive:
        for outline in outlines:
            roi = _roi(outline, image)
            roi.props += f"{_KIND_PROPERTY}: {kind}\n"
            archive.writestr(zipfile.ZipInfo(f"{roi.name}.roi"), roi.tobytes())
        all_metadata = metadata()
        comment = _COMMENT_PREFIX + json.dumps(all_metadata.as_json()).encode("ascii")
        if len(comment) > _LONGEST_ZIP_COMMENT:
            short_metadata = all_metadata._replace(unused_classes={})
            comment = _COMMENT_PREFIX + json.dumps(short_metadata.as_json()).encode("ascii")
        archive.comment = comment


def is_own(path: Path) -> bool:
    """Return whether `write` made this set."""
    with zipfile.ZipFile(path) as archive:
        return archive.comment.startswith(_COMMENT_PREFIX)


def _roi(outline: Outline, image: Scan) -> ImagejRoi:
    rings = [ring[:-1] for polygon in outline.polygons for ring in polygon]
    if len(rings) == 1:
        roi = ImagejRoi.frompoints(rings[0], name="")
        roi.roitype = ROI_TYPE.TRACED
        # roifile treats the corners as pixel indices, so its box is one pixel too large.
        roi.right -= 1
        roi.bottom -= 1
    else:
        steps = np.concatenate([_steps(ring) for ring in rings]).astype(np.float32)
        roi = ImagejRoi(roitype=ROI_TYPE.RECT, multi_coordinates=steps, shape_roi_size=steps.size)
        corners = np.concatenate(rings)
        roi.left, roi.top = corners.min(axis=0).tolist()
        roi.right, roi.bottom = corners.max(axis=0).tolist()
    time = outline.time or 0
    z = outline.z or 0
    has_frames = planes.has_frames(image)
    has_slices = planes.has_slices(image)
    is_hyperstack = sum([has_frames, has_slices, isinstance(image.channel_axis, int)]) > 1
    if is_hyperstack:
        roi.z_position = z + 1
        roi.t_position = time + 1
    elif has_frames or has_slices:
        # One of `z` and `time` is 0 here.
        roi.position = z + time + 1
    frame_prefix = f"t{time + 1:03}-" if has_frames else ""
    slice_prefix = f"z{z + 1:03}-" if has_slices else ""
    roi.name = f"{frame_prefix}{slice_prefix}{outline.label:04}"
    name, colour = outline.label_class or LabelClass("")
    if name:
        roi.name += f" {_as_file_name(name)}"
        roi.props = f"{_CLASS_PROPERTY}: {quote(name)}\n"
    if colour:
        roi.stroke_color = bytes([255, *colour])
    return roi


def _as_file_name(class_name: str) -> str:
    """Make a class name safe for a file name, since a ROI's name is also its file's name."""
    return re.sub(r"[^\w .+-]|[^\x00-\uffff]", "_", class_name)


def _steps(corners: Array) -> Array:
    """Encode a ring as the steps of a Java path."""
    steps = np.column_stack([[_MOVE] + [_LINE] * (len(corners) - 1), corners])
    return np.append(steps, _CLOSE)
