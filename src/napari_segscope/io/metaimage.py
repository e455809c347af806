"""Reads MetaImage files, with SimpleITK."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from napari_segscope.geometry.scan import Scan
from napari_segscope.io import itk
from napari_segscope.io.axes import Axes
from napari_segscope.io.errors import BEST_DEFLATE_RATIO, require_plausible_size
from napari_segscope.io.formats import detached_data, suffix_of

# The header is looked for within this many bytes at the start of the file.
_HEADER_BYTES = 2**16
# Values may be stored as text, in which one digit stands for at most this many bytes.
_BEST_TEXT_RATIO = 8
_COMPRESSED_FIELD = re.compile(rb"^CompressedData *= *[T1]", re.I | re.M)
_SPACING_FIELD = re.compile(rb"^Element(Spacing|Size) *=", re.M)


def read(path: Path) -> list[Scan]:
    """Read a volume in the file's axis order, or a 2D image as a picture of rows and columns."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    n_bytes = sum(each.stat().st_size for each in (path, *detached_data(path)))
    capacity: float = n_bytes * (
        BEST_DEFLATE_RATIO if _COMPRESSED_FIELD.search(header) else _BEST_TEXT_RATIO
    )
    # If the header lists a file for each slice, the size of the data is not known.
    if suffix_of(path) == ".mhd" and not detached_data(path):
        capacity = math.inf
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    with itk.parsing(path):
        reader.ReadImageInformation()
        item_size = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        require_plausible_size(
            path, reader.GetSize(), item_size * reader.GetNumberOfComponents(), capacity
        )
        image = reader.Execute()
    data = sitk.GetArrayFromImage(image)
    size = image.GetDimension()
    letters = "XYZT".ljust(size, "?")[:size][::-1]
    if data.ndim > size:
        letters += "S" if data.shape[-1] in (3, 4) and data.dtype == np.uint8 else "C"
    n_axes = min(size, 3)
    affine = np.eye(4)
    matrix = np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing()
    affine[:n_axes, :n_axes] = matrix[:n_axes, :n_axes]
    affine[:n_axes, 3] = image.GetOrigin()[:n_axes]
    scan = itk.as_scan(data, Axes.of(letters, data.shape, path, "ZYX"), affine, n_axes == 2)
    return [scan if _SPACING_FIELD.search(header) else replace(scan, unit=None)]
