"""Reads the pixels and the geometry of DICOM files, with pydicom.

A "frame" is one image of a multi-frame file. A "cine" loop shows one plane at successive times. A
"mosaic" is a Siemens image that holds all the slices of a volume side by side.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.uid import UID, ImplicitVRLittleEndian

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.dicom.attributes import attribute, inversion_sum, rescaling
from napari_segscope.io.dicom.display import display_fields
from napari_segscope.io.dicom.stack import Slice, stack, stored_planes
from napari_segscope.io.errors import (
    damaged_error,
    explain_errors,
    require_plausible_size,
    unsupported_error,
)
from napari_segscope.io.units import pixel_size

# Slices at the same position are ordered by these attributes.
_ORDERING_KEYWORDS = (
    "TemporalPositionIdentifier",
    "EchoNumbers",
    "AcquisitionNumber",
    "InstanceNumber",
)
# Any of these attributes means that the frames of a file follow each other in time.
_CINE_KEYWORDS = (
    "FrameTime",
    "FrameTimeVector",
    "TimeSliceVector",
    "TimeSlotVector",
    "DetectorVector",
)
# These attributes give the pixel size of images that have no PixelSpacing.
_PIXEL_SIZE_KEYWORDS = (
    "ImagerPixelSpacing",
    "ImagePlanePixelSpacing",
    "NominalScannedPixelSpacing",
)
# This is DICOM's code for centimetres in an ultrasound region.
_CM = 3


def read_files(files: Sequence[Path], name: str) -> Scan:
    """Read the files of one series as (slice, row, column), with volumes first if several."""
    slices: list[Slice] = []
    for done, file in enumerate(files):
        progress.report("Reading DICOM", done / len(files))
        with explain_errors(file):
            slices += _slices(file)
        if done == 0:
            require_memory(
                2 * len(files) * sum(each.pixels.nbytes for each in slices), "split the series"
            )
    first = slices[0]
    fields: dict[str, Any] = {
        "name": name,
        "is_slice_first": True,
        "channel_axis": "auto" if first.pixels.ndim > 2 else None,
    }
    if all(
        each.position is not None and each.directions is not None and each.pixel_size
        for each in slices
    ):
        volumes, affine = stack(slices, name)
        slices = [each for volume in volumes for each in volume]
        data = np.stack([each.pixels for each in slices])
        data = data.reshape(len(volumes), -1, *first.pixels.shape)
        fields["stored_planes"] = stored_planes(slices)
        fields |= display_fields(volumes, data)
        return Scan.placed(data if len(data) > 1 else data[0], affine, **fields)
    # Radiographs and screen captures have no place in the patient.
    slices.sort(key=lambda each: each.sort_key)
    data = np.stack([each.pixels for each in slices])
    fields["stored_planes"] = stored_planes(slices)
    fields |= display_fields([[each] for each in slices] if first.is_time_point else [slices], data)
    steps = [first.thickness, *(first.pixel_size or (None, None))]
    if len(data) == 1 or first.is_time_point:
        data = data if len(data) > 1 else data[0]
        steps = steps[1:]
    if not first.pixel_size:
        steps = [None] * len(steps)
    return Scan.picture(data, **pixel_size(steps, ["mm"] * len(steps)), **fields)


def _slices(file: Path) -> Iterator[Slice]:
    """Yield the slices of one file: its only image, its frames, or the tiles of its mosaic."""
    dataset = pydicom.dcmread(file, force=True)
    frames = _frames(dataset, file)
    is_enhanced = "PerFrameFunctionalGroupsSequence" in dataset
    offsets = None if is_enhanced else _offsets(dataset, len(frames))
    is_time_point = not is_enhanced and len(frames) > 1 and offsets is None and _is_cine(dataset)
    number = dataset.get("InstanceNumber")
    for index, pixels in enumerate(frames):
        position = attribute(dataset, index, "ImagePositionPatient")
        directions = attribute(dataset, index, "ImageOrientationPatient")
        size = attribute(dataset, index, "PixelSpacing")
        slice_spacing = attribute(dataset, index, "SpacingBetweenSlices")
        thickness = attribute(dataset, index, "SliceThickness")
        time = attribute(dataset, index, "TemporalPositionIndex")
        size = size or _other_pixel_size(dataset)
        ordering = (_first_number(dataset.get(keyword)) for keyword in _ORDERING_KEYWORDS)
        whole = Slice(
            pixels=_rescaled(pixels, *rescaling(dataset, index)),
            position=np.array(position, float) if position else None,
            directions=np.array(directions, float).reshape(2, 3)[::-1] if directions else None,
            pixel_size=tuple(map(float, size)) if size and all(size) else None,
            thickness=abs(float(slice_spacing or thickness or 0)) or None,
            sort_key=(time or 0, *ordering, index),
            is_time_point=is_time_point,
            file=file,
            instance_number=int(number) if isinstance(number, int) else None,
            frame=index,
        )
        if "MOSAIC" in (dataset.get("ImageType") or ()):
            yield from _tiles(dataset, whole, file)
        elif offsets is None or whole.position is None or whole.directions is None:
            yield whole
        else:
            normal = np.cross(whole.directions[1], whole.directions[0])
            yield replace(whole, position=whole.position + normal * offsets[index])


def require_pixels(dataset: pydicom.Dataset, file: Path) -> None:
    """Refuse a file whose pixels are truncated, too large, or in an unsupported compression."""
    syntax = dataset.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian).value
    if not any(keyword.endswith("PixelData") for keyword in dataset.dir("PixelData")):
        raise damaged_error(file)
    if not _has_decoder(syntax):
        raise unsupported_error(file, f"the compression {syntax.name}", "export it uncompressed")
    shape = (int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns)
    is_compressed = syntax.is_compressed or syntax.is_deflated
    require_plausible_size(
        file, shape, dataset.BitsAllocated / 8, np.inf if is_compressed else file.stat().st_size
    )


def _frames(dataset: pydicom.Dataset, file: Path) -> Array:
    """Return pixels as (frame, row, column[, RGB]), with higher values shown brighter."""
    require_pixels(dataset, file)
    n_frames = int(dataset.get("NumberOfFrames") or 1)
    if "TotalPixelMatrixRows" in dataset and n_frames > 1:
        raise unsupported_error(
            file, "the tiles of a whole slide", "convert it to OME-TIFF or OME-Zarr"
        )
    try:
        pixels = dataset.pixel_array
    except RuntimeError as error:  # pydicom raises this when every decoder has failed.
        if "support" in str(error):
            encoding = f"{dataset.BitsStored} bits in {dataset.file_meta.TransferSyntaxUID.name}"
            raise unsupported_error(file, encoding, "export it uncompressed") from error
        raise damaged_error(file) from error
    if dataset.get("ModalityLUTSequence"):
        # In the pixels' own type, pydicom's offset into the table could overflow.
        pixels = apply_modality_lut(pixels.astype(np.int32), dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)
    total = inversion_sum(dataset)
    if total is not None:
        pixels = total - pixels
    return pixels if n_frames > 1 else pixels[None]


def _has_decoder(syntax: UID) -> bool:
    try:
        return get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def _first_number(value: Any) -> float:
    return float(np.ravel(value or 0)[0])


def _rescaled(pixels: Array, slope: float, intercept: float) -> Array:
    if (slope, intercept) == (1, 0):
        return pixels
    return np.asarray(pixels * slope + intercept, np.result_type(pixels.dtype, np.float32))


def _offsets(dataset: pydicom.Dataset, n_frames: int) -> Array | None:
    """Return each frame's distance along the slice normal from the file's one position.

    This serves older multi-frame files. The result is None if the frames do not form a stack.
    """
    if n_frames == 1:
        return None
    for keyword in ("GridFrameOffsetVector", "SliceLocationVector"):
        heights = dataset.get(keyword)
        if heights:
            return np.asarray(np.array(heights, float) - float(heights[0]))
    step = float(dataset.get("SpacingBetweenSlices") or dataset.get("SliceThickness") or 0)
    # Nuclear medicine numbers its slices, and its step may be negative.
    numbers = dataset.get("SliceVector")
    if numbers:
        return np.asarray((np.array(numbers) - 1) * step) if step else None
    return np.asarray(np.arange(n_frames) * step) if step and not _is_cine(dataset) else None


def _is_cine(dataset: pydicom.Dataset) -> bool:
    """Return whether the frames show one plane at successive times."""
    return any(keyword in dataset for keyword in _CINE_KEYWORDS)


def _other_pixel_size(dataset: pydicom.Dataset) -> Any:
    """Return the pixel size in mm of an image without PixelSpacing, or None.

    The size is that of the detector or the scanned film, or the one that all ultrasound regions
    share.
    """
    sizes = {
        (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
        for region in dataset.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CM
    }
    stated = (dataset.get(keyword) for keyword in _PIXEL_SIZE_KEYWORDS)
    return next(filter(None, stated), sizes.pop() if len(sizes) == 1 else None)


def _tiles(dataset: pydicom.Dataset, mosaic: Slice, file: Path) -> Iterator[Slice]:
    """Yield the slices of a Siemens mosaic, whose layout nibabel reads from the private header."""
    # nibabel warns on import that its DICOM code is experimental.
    with warnings.catch_warnings(action="ignore"):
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
            corner=(row * height, column * width),
            position=layout.image_position + index * (mosaic.thickness or 1) * layout.slice_normal,
        )
