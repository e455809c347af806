"""Reads NRRD with pynrrd, and writes it with SimpleITK.

pynrrd cannot write names that are not ASCII. A picture is stored as ITK stores one, with its
columns first.
"""

import math
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np

from napari_segscope.core.kinds import label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import LPS_TO_RAS, Scan
from napari_segscope.io import itk, slicer
from napari_segscope.io.axes import Axes
from napari_segscope.io.errors import BEST_DEFLATE_RATIO, require_plausible_size, unsupported_error
from napari_segscope.io.formats import detached_data
from napari_segscope.io.segments import pack_layers
from napari_segscope.io.units import MILLIMETRES, unit_named

Header = dict[str, Any]

# Segscope adds these three fields to the header of labels.
_KIND_FIELD = "segscope_labels_of"
_UNIT_FIELD = "segscope_unit"
_LABEL_KIND_FIELD = "segscope_label_kind"
# These spaces are patient spaces, in millimetres by default. The signs convert each to LPS.
_TO_LPS = {
    **dict.fromkeys(("left-posterior-superior", "lps", "lpst"), (1, 1, 1)),
    **dict.fromkeys(("right-anterior-superior", "ras", "rast"), (-1, -1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las", "last"), (1, -1, 1)),
    "scanner-xyz": (1, 1, 1),
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_COLOUR_KINDS = ("rgb-color", "rgba-color", "3-color", "4-color")
# With any of these fields, 3D Slicer marks a "list" axis as time.
_SEQUENCE_FIELDS = ("axis 0 index type", "axis 3 index type", "MultiVolume.NumberOfFrames")
# Data in these encodings expands to at most this many times its size.
_BEST_RATIO = dict.fromkeys(("gz", "gzip"), BEST_DEFLATE_RATIO) | {"bz2": 2**26, "bzip2": 2**26}


def read(path: Path) -> list[Scan]:
    """Read a volume in the file's axis order, a 2D picture, or the layers of a segmentation."""
    with path.open("rb") as file:
        header = _header(file)
        data = _values(header, file, path)
    letters = _letters(header, data.dtype)
    axes = Axes.of(letters, data.shape, path, "ZYX")
    if len(axes.space) < 2:
        raise unsupported_error(path, "fewer than two axes in space", "give a 2D or 3D image")
    spatial_axes = [letters.index(letter) for letter in reversed(axes.space)]
    affine, is_sized = _geometry(header, spatial_axes)
    is_picture = len(axes.space) == 2 or header.get(_KIND_FIELD) == "picture"
    scan = replace(
        itk.as_scan(data, axes, affine, is_picture),
        unit="mm" if is_sized else None,
        is_labels=_KIND_FIELD in header,
        label_kind=label_kind(header.get(_LABEL_KIND_FIELD)),
    )
    segments = slicer.segments_in(header)
    if not segments:
        return [scan]
    volumes = scan.data[None] if scan.channel_axis is None else scan.data
    return pack_layers(slicer.layers_of(volumes, segments), scan)


def _header(file: BinaryIO) -> Header:
    """Parse the header as UTF-8. From bytes, pynrrd would drop the µ of a unit and all accents."""
    lines = []
    while line := file.readline().decode("utf-8", "replace").rstrip():
        lines.append(line)
        # The remaining lines name data files, and are not header fields.
        if line.partition(":")[2].split()[:1] == ["LIST"]:
            break
    return dict(nrrd.read_header(lines or [""]))


def _values(header: Header, file: BinaryIO, path: Path) -> Array:
    """Read the voxel values, in the order of the header's axes."""
    shape = tuple(header.get("sizes", ()))
    encoding = header.get("encoding")
    has_several_files = bool({"data file", "datafile"} & set(header)) and not detached_data(path)
    n_bytes = sum(each.stat().st_size for each in (path, *detached_data(path)))
    capacity = math.inf if has_several_files else n_bytes * _BEST_RATIO.get(str(encoding), 1)
    require_plausible_size(path, shape, 1, capacity)
    # pynrrd can read neither several data files nor the hex encoding.
    if has_several_files or encoding == "hex":
        import SimpleITK as sitk

        with itk.parsing(path):
            image = sitk.ReadImage(str(path), imageIO="NrrdImageIO")
        return sitk.GetArrayFromImage(image).reshape(shape[::-1]).T
    # When pynrrd reads raw data from a real file, it mistakes a final line break for pixels.
    rest = BytesIO(file.read()) if encoding == "raw" else file
    return np.asarray(nrrd.read_data(header, rest, str(path)))


def _letters(header: Header, dtype: np.dtype[Any]) -> str:
    """Return the letter of each axis, as `Axes` expects them."""
    sizes = header["sizes"]
    kinds = [kind.lower() for kind in header.get("kinds", ["???"] * len(sizes))]
    steps = _directions(header) if "space directions" in header else None
    # ITK stores RGB as a vector of bytes.
    is_bytes = dtype == np.uint8
    spatial = iter("XYZT")
    letters = ""
    for axis, (kind, size) in enumerate(zip(kinds, sizes, strict=True)):
        has_place = kind in _SPATIAL_KINDS if steps is None else steps[axis] is not None
        could_be_colour = size in (3, 4) and not slicer.segments_in(header)
        if kind == "time" or (kind == "list" and set(_SEQUENCE_FIELDS) & set(header)):
            letters += "T"
        elif has_place:
            letters += next(spatial, "?")
        elif could_be_colour and (kind in _COLOUR_KINDS or (is_bytes and kind == "vector")):
            letters += "S"
        else:
            letters += "T" if kind == "domain" else "C"
    return letters


def _directions(header: Header) -> list[Array | None]:
    """Return each axis's step as a vector in space, or None for an axis that is not spatial."""
    rows = (np.array(np.nan if row is None else row, float) for row in header["space directions"])
    return [row if np.isfinite(row).all() else None for row in rows]


def _geometry(header: Header, spatial: list[int]) -> tuple[Array, bool]:
    """Return the affine from the `spatial` axes to LPS, and whether its unit is millimetres."""
    n_axes = len(spatial)
    affine = np.eye(4)
    space = header.get("space", "").lower().removesuffix("-time")
    is_given = True
    if "space directions" in header:
        steps: Any = _directions(header)
        columns = np.transpose([steps[axis] for axis in spatial])[:3]
        affine[: len(columns), :n_axes] = columns
        origin = np.nan_to_num(header.get("space origin", [0] * 3))
        affine[: len(columns), 3] = origin[: len(columns)]
        # Of a 2D image in a 3D space, only the pixel size is kept.
        if n_axes == 2 and len(columns) == 3:
            affine = np.diag([*np.linalg.norm(columns, axis=0), 1, 1])
        unit_names = header.get("space units", [])[:n_axes]
    else:
        spacings = np.take(header.get("spacings", np.full(len(header["sizes"]), np.nan)), spatial)
        is_given = bool(np.isfinite(spacings).all())
        affine[range(n_axes), range(n_axes)] = spacings if is_given else 1
        unit_names = [unit for axis, unit in enumerate(header.get("units", [])) if axis in spatial]
        unit_names = unit_names or header.get("space units", [])[:n_axes]
    if n_axes == 3:
        affine[:3] *= np.array(_TO_LPS.get(space, (1, 1, 1)))[:, None]
    if not any(unit_names):
        default_unit = "mm" if space in _TO_LPS else ""
        return affine, is_given and header.get(_UNIT_FIELD, default_unit) == "mm"
    units = [unit_named(unit_name) for unit_name in unit_names]
    if not (is_given and len(units) == n_axes and all(units)):
        return affine, False
    affine[:n_axes] *= np.array([MILLIMETRES[str(unit)] for unit in units])[:, None]
    return affine, True


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write NRRD, with the fields that 3D Slicer gives a segmentation."""
    import SimpleITK as sitk  # It is slow to import, and most reads do not need it.

    if like.kind == "scan":
        labels, like = itk.columns_first(labels, like)
    is_segmentation = path.name.lower().endswith(".seg.nrrd")
    n_axes = len(like.spacing)
    affine = like.affine
    # A 2D scan, or a series of 2D pictures, gets a third spatial axis of length 1.
    if n_axes == 2 and (like.kind == "scan" or labels.ndim == 3):
        labels = np.expand_dims(labels, -1 if like.kind == "scan" else -3)
        n_axes = 3
        if like.kind == "picture":
            affine = affine[np.ix_([2, 0, 1, 3], [2, 0, 1, 3])]
    if like.kind == "scan":
        labels = labels.swapaxes(-1, -3)
        affine = LPS_TO_RAS @ affine
    else:
        affine = itk.reversed_world(affine, n_axes)
    matrix = np.eye(labels.ndim)
    origin = np.zeros(labels.ndim)
    matrix[:n_axes, :n_axes] = affine[:n_axes, :n_axes]
    origin[:n_axes] = affine[:n_axes, 3]
    steps = np.linalg.norm(matrix, axis=0)
    image = sitk.GetImageFromArray(labels, isVector=False)
    image.SetSpacing(steps.tolist())
    image.SetDirection((matrix / steps).ravel().tolist())
    image.SetOrigin(origin.tolist())
    header: dict[str, str] = {_KIND_FIELD: like.kind, _UNIT_FIELD: like.unit or "none"}
    if like.label_kind:
        header[_LABEL_KIND_FIELD] = like.label_kind.value
    if is_segmentation or like.classes:
        header |= slicer.segment_fields(labels, like.classes)
    for key, value in header.items():
        image.SetMetaData(key, value)
    try:
        with itk.opening(path):
            sitk.WriteImage(
                image, str(path), useCompression=True, compressionLevel=1, imageIO="NrrdImageIO"
            )
    except RuntimeError as error:
        raise OSError("the disk refused it") from error
