"""NRRD and MetaImage, through SimpleITK."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass, label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import LPS_TO_RAS, Scan
from napari_segscope.io.faults import BEST_DEFLATE_RATIO, damaged, require_room
from napari_segscope.io.formats import detached_data, suffix_of

_KIND, _UNIT, _LABEL_KIND = "segscope_labels_of", "segscope_unit", "segscope_label_kind"
"""Header fields of our own. A picture is stored as ITK stores one, with its columns first."""
_PACKED = re.compile(rb"^(encoding: *[gb]z|CompressedData *= *[T1])", re.I | re.M)


def read(path: Path) -> Scan:
    """Read a volume in the file's axis order, or a 2D image as a picture of rows and columns."""
    for file in (path, *detached_data(path)):
        file.open("rb").close()  # ITK would not say that a file is missing or forbidden
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if suffix_of(path).startswith(".n") else "MetaImageIO")
    reader.SetFileName(str(path))
    with _parsing(path):
        reader.ReadImageInformation()
    probe = sitk.Image([1, 1], reader.GetPixelID())
    item_size = probe.GetSizeOfPixelComponent() * reader.GetNumberOfComponents()
    require_room(path, reader.GetSize(), item_size, _capacity(path))
    with _parsing(path):
        image = reader.Execute()
    header = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    data, n_axes = sitk.GetArrayFromImage(image), min(image.GetDimension(), 3)
    classes = _segments(header)
    fields: dict[str, Any] = {"is_labels": _KIND in header, "classes": classes}
    fields["label_kind"] = label_kind(header.get(_LABEL_KIND))
    components = image.GetNumberOfComponentsPerPixel()
    colour = components in (3, 4) and data.dtype == np.uint8 and not classes
    if components > 1 and not colour:
        data = np.moveaxis(data, -1, 0)
    first = data.ndim - colour - n_axes
    if first > 1:
        raise SegscopeError(f"{path.name} has too many axes; save one volume or a series of them.")
    affine = _affine(image)
    if n_axes == 2 or header.get(_KIND) == "picture":
        affine = _reversed(affine, n_axes)
        fields |= {"kind": "picture", "unit": None if header.get(_UNIT) == "none" else "mm"}
    else:
        data, affine = data.swapaxes(first, first + 2), LPS_TO_RAS @ affine
    return Scan.placed(data, affine, n_axes, channel_axis="auto" if colour else None, **fields)


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write NRRD, with the classes in the fields that 3D Slicer gives a segmentation."""
    n_axes = len(like.spacing)
    if n_axes == 2 and (like.kind == "scan" or labels.ndim == 3):
        labels = np.expand_dims(labels, -1 if like.kind == "scan" else -3)
        affine, n_axes = like.affine, 3
        if like.kind == "picture":
            affine = affine[np.ix_([2, 0, 1, 3], [2, 0, 1, 3])]
    else:
        affine = like.affine
    if like.kind == "scan":
        labels, affine = labels.swapaxes(-1, -3), LPS_TO_RAS @ affine
    else:
        affine = _reversed(affine, n_axes)
    matrix, origin = np.eye(labels.ndim), np.zeros(labels.ndim)
    matrix[:n_axes, :n_axes], origin[:n_axes] = affine[:n_axes, :n_axes], affine[:n_axes, 3]
    steps = np.linalg.norm(matrix, axis=0)
    image = sitk.GetImageFromArray(labels, isVector=False)
    image.SetSpacing(steps.tolist())
    image.SetDirection((matrix / steps).ravel().tolist())
    image.SetOrigin(origin.tolist())
    header: dict[str, str] = {_KIND: like.kind, _UNIT: like.unit or "none"}
    header |= {_LABEL_KIND: like.label_kind.value} if like.label_kind else {}
    for index, (label, (name, colour)) in enumerate(like.classes.items()):
        shade = " ".join(f"{part / 255:.6g}" for part in colour or ())
        segment = {"ID": f"Segment_{label}", "Name": name, "Color": shade}
        segment |= {"LabelValue": str(label), "Layer": "0"}
        header |= {f"Segment{index}_{key}": value for key, value in segment.items()}
    for key, value in header.items():
        image.SetMetaData(key, value)
    try:
        sitk.WriteImage(image, str(path), True, 1, imageIO="NrrdImageIO")
    except RuntimeError as error:
        raise OSError("the disk refused it") from error


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    """ITK has one type of error for everything."""
    try:
        yield
    except RuntimeError as error:
        raise damaged(path) from error


def _capacity(path: Path) -> float:
    """The most bytes of pixels that the file, or the one that it names, can hold."""
    if suffix_of(path) in (".nhdr", ".mhd") and not detached_data(path):
        return math.inf  # a file for each slice
    with path.open("rb") as file:
        is_packed = _PACKED.search(file.read(2**16))
    size = sum(file.stat().st_size for file in (path, *detached_data(path)))
    return size * (BEST_DEFLATE_RATIO if is_packed else 8)  # as text, a double may be one digit


def _affine(image: sitk.Image) -> Array:
    size = image.GetDimension()
    n_axes, affine = min(size, 3), np.eye(4)
    matrix = np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing()
    affine[:n_axes, :n_axes] = matrix[:n_axes, :n_axes]
    affine[:n_axes, 3] = image.GetOrigin()[:n_axes]
    return affine


def _reversed(affine: Array, n_axes: int) -> Array:
    """From ITK's (x, y, z) to an array's (z, y, x), for index and world alike, and back."""
    order = [*reversed(range(n_axes)), *range(n_axes, 4)]
    return affine[np.ix_(order, order)]


def _segments(header: dict[str, str]) -> dict[int, LabelClass]:
    classes = {}
    for prefix in (f"Segment{index}_" for index in count()):
        if f"{prefix}LabelValue" not in header:
            break
        shade = header.get(f"{prefix}Color", "0.5 0.5 0.5").split()
        red, green, blue = (round(float(part) * 255) for part in shade)
        label = int(header[f"{prefix}LabelValue"])
        classes[label] = LabelClass(header.get(f"{prefix}Name", ""), (red, green, blue))
    return classes
