"""The pixels and geometry of DICOM files, through pydicom."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.uid import UID, ImplicitVRLittleEndian

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.dicom.stack import Slice, stack
from napari_segscope.io.faults import damaged, explaining, require_room, unsupported

_MOMENT = ("TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber", "InstanceNumber")
_GROUP_OF = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "TemporalPositionIndex": "FrameContentSequence",
}
"""The functional group in which a multi-frame file keeps each attribute of a frame."""


def read_files(files: Sequence[Path], name: str) -> Scan:
    """Read the files of one series as (slice, row, column), with volumes first if several."""
    slices: list[Slice] = []
    for done, file in enumerate(files):
        progress.report("Reading DICOM", done / len(files))
        with explaining(file):
            slices += _slices(file)
        if done == 0:
            require_memory(
                2 * len(files) * sum(s.pixels.nbytes for s in slices), "split the series"
            )
    first = slices[0]
    fields: dict[str, Any] = {
        "name": name,
        "channel_axis": "auto" if first.pixels.ndim > 2 else None,
    }
    if all(s.position is not None and s.directions is not None and s.pixel_size for s in slices):
        data, affine = stack(slices, name)
        return Scan.placed(data if len(data) > 1 else data[0], affine, **fields)
    # Radiographs and screen captures have no place in the patient.
    data = np.stack([each.pixels for each in sorted(slices, key=lambda each: each.moment)])
    spacing = (first.thickness, *first.pixel_size) if first.pixel_size else (1.0, 1.0, 1.0)
    if len(data) == 1:
        data, spacing = data[0], spacing[1:]
    return Scan.picture(data, spacing, "mm" if first.pixel_size else None, **fields)


def _slices(file: Path) -> Iterator[Slice]:
    dataset = pydicom.dcmread(file, force=True)
    frames = _frames(dataset, file)
    for index, pixels in enumerate(frames):
        position, directions, size, between, thickness, slope, intercept, time = (
            _attribute(dataset, index, keyword)
            for keyword in (
                *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
                *("SpacingBetweenSlices", "SliceThickness", "RescaleSlope", "RescaleIntercept"),
                "TemporalPositionIndex",
            )
        )
        size = size or dataset.get("ImagerPixelSpacing")
        whole = Slice(
            _rescaled(pixels, float(slope or 1), float(intercept or 0)),
            np.array(position, float) if position else None,
            np.array(directions, float).reshape(2, 3)[::-1] if directions else None,
            tuple(map(float, size)) if size and all(size) else None,
            abs(float(between or thickness or 1)),
            (time or 0, *(_first_number(dataset.get(keyword)) for keyword in _MOMENT), index),
        )
        if "MOSAIC" in (dataset.get("ImageType") or ()):
            yield from _tiles(dataset, whole, file)
        elif len(frames) > 1 and "PerFrameFunctionalGroupsSequence" not in dataset:
            yield _offset(dataset, whole, index)
        else:
            yield whole


def _frames(dataset: pydicom.Dataset, file: Path) -> Array:
    """(frame, row, column) or (frame, row, column, RGB), brighter where the value is higher."""
    syntax = dataset.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian).value
    shape = (int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns)
    packed = syntax.is_compressed or syntax.is_deflated
    require_room(file, shape, dataset.BitsAllocated / 8, np.inf if packed else file.stat().st_size)
    if not any(keyword.endswith("PixelData") for keyword in dataset.dir("PixelData")):
        raise damaged(file)
    if not _has_decoder(syntax):
        raise unsupported(file, f"the compression {syntax.name}", "export it uncompressed")
    try:
        pixels = dataset.pixel_array
    except RuntimeError as error:  # every decoder has failed
        raise damaged(file) from error
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)
    elif dataset.PhotometricInterpretation == "MONOCHROME1":
        pixels = ~pixels if pixels.dtype.kind == "i" else 2**dataset.BitsStored - 1 - pixels
    return pixels if shape[0] > 1 else pixels[None]


def _has_decoder(syntax: UID) -> bool:
    try:
        return get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def _attribute(dataset: pydicom.Dataset, frame: int, keyword: str) -> Any:
    """An attribute of a frame: its own, else that shared by all frames, else the file's."""
    own = dataset.get("PerFrameFunctionalGroupsSequence")
    shared = dataset.get("SharedFunctionalGroupsSequence")
    for groups in (own and own[frame], shared and shared[0]):
        if groups and (group := groups.get(_GROUP_OF[keyword])) and keyword in group[0]:
            return group[0].get(keyword)
    return dataset.get(keyword)


def _first_number(value: Any) -> float:
    return float(np.ravel(value or 0)[0])


def _rescaled(pixels: Array, slope: float, intercept: float) -> Array:
    if (slope, intercept) == (1, 0):
        return pixels
    return np.asarray(pixels * slope + intercept, np.result_type(pixels.dtype, np.float32))


def _offset(dataset: pydicom.Dataset, frame: Slice, index: int) -> Slice:
    """An older multi-frame file has one position, and perhaps an offset for each frame."""
    offsets = dataset.get("GridFrameOffsetVector")
    if not offsets or frame.position is None or frame.directions is None:
        return frame
    normal = np.cross(frame.directions[1], frame.directions[0])
    return replace(frame, position=frame.position + normal * (offsets[index] - offsets[0]))


def _tiles(dataset: pydicom.Dataset, mosaic: Slice, file: Path) -> Iterator[Slice]:
    """The slices of a Siemens mosaic, whose layout nibabel reads from the private header."""
    with warnings.catch_warnings(action="ignore"):  # nibabel calls all its DICOM code experimental
        from nibabel.nicom.dicomwrappers import wrapper_from_data
    layout: Any = wrapper_from_data(dataset)
    if not layout.is_mosaic:
        raise SegscopeError(
            f"{file.name} is a mosaic that has lost the private Siemens header with its layout; "
            "export it again with private tags."
        )
    height, width, count = layout.image_shape
    for index in range(count):
        row, column = divmod(index, layout.mosaic_size)
        yield replace(
            mosaic,
            pixels=mosaic.pixels[row * height :, column * width :][:height, :width],
            position=layout.image_position + index * mosaic.thickness * layout.slice_normal,
        )
