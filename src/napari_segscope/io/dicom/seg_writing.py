"""Writes labels as a binary DICOM SEG, with highdicom.

highdicom accepts only source images that follow the standard exactly. So it is given a minimal
placeholder header for each slice, and the references to the placeholders are then replaced by
references to the real images. This works for mosaics, multi-frame files and anonymised series.
"""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import MRImageStorage, SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds
from skimage.color import rgb2lab

from napari_segscope.core import progress
from napari_segscope.core.declare import __version__
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import default_colour
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import LPS_TO_RAS, Scan
from napari_segscope.io.dicom import seg_sources
from napari_segscope.io.dicom.attributes import attribute
from napari_segscope.io.dicom.links import LinkedSeries
from napari_segscope.io.dicom.seg_sources import SourceImage
from napari_segscope.io.dicom.segmentation import ID_PREFIX, MANUFACTURER
from napari_segscope.io.dicom.stack import STEP_SLACK
from napari_segscope.ndimage.contingency import renumber
from napari_segscope.ndimage.label_boxes import label_boxes

# Labels have names but no codes. This is the code that 3D Slicer gives to such a segment.
_TISSUE = Code("85756007", "SCT", "Tissue")
# Viewers sort by series number, and this puts a SEG after the scanner's own series.
_SERIES_NUMBER_OFFSET = 1000
# DICOM limits the number of segments, the bytes of pixel data, and the bytes of a name.
_MAX_SEGMENTS = 2**16 - 1
_MAX_PIXEL_BYTES = 2**32 - 2
_MAX_TEXT_BYTES = 64
# Headers hold no more decimals than this, so any further ones are rounding error.
_DECIMALS = 10


def write_seg(
    path: Path, labels: Array, classes: Mapping[int, LabelClass], series: LinkedSeries, volume: int
) -> None:
    """Write labels that lie on the grid of one volume of a series."""
    grid = series.grid
    numbered, ids = _numbered(labels.reshape(-1, *labels.shape[-2:]), classes)
    images = seg_sources.source_images(series, volume)
    first = images[0].header
    # pydicom's warnings about a faulty header would quote the patient's details.
    with warnings.catch_warnings(action="ignore"):
        shared_uids = ["StudyInstanceUID", "SeriesInstanceUID"]
        if grid.kind == "scan":
            shared_uids.append("FrameOfReferenceUID")
        seg_sources.complete_uids((image.header for image in images), shared_uids)
        placeholders = [
            _placeholder_header(image, index, grid, first, shared_uids)
            for index, image in enumerate(images)
        ]
        segments = [
            _segment(number, label, classes.get(label)) for number, label in enumerate(ids, 1)
        ]
        progress.report("Writing DICOM SEG", 0)
        seg = hd.seg.Segmentation(
            source_images=placeholders,
            pixel_array=numbered,
            segmentation_type="BINARY",
            segment_descriptions=segments,
            series_instance_uid=generate_uid(),
            series_number=_series_number(series),
            sop_instance_uid=generate_uid(),
            instance_number=1,
            manufacturer=MANUFACTURER,
            manufacturer_model_name=MANUFACTURER,
            software_versions=__version__,
            device_serial_number="0",
            content_label="SEGMENTATION",
            omit_empty_frames=bool(numbered.any()),
            series_description=_as_text(", ".join(each.SegmentLabel for each in segments)),
        )
        seg_sources.copy_identity(first, seg)
        seg.ContentCreatorName = None  # DCMTK, and so 3D Slicer, warns if this is absent.
        if grid.kind == "picture":
            seg.PatientOrientation = first.get("PatientOrientation")
        _refer_to(images, seg, placeholders)
        progress.checkpoint()
        seg.save_as(path)


def _numbered(labels: Array, classes: Mapping[int, LabelClass]) -> tuple[Array, list[int]]:
    """Renumber the labels from 1 without gaps, as DICOM requires. Also return the original ids."""
    boxes = label_boxes(labels)
    if not boxes:
        note("The labels are empty, so the SEG holds one segment that marks nothing.")
        return np.zeros(labels.shape, np.uint8), [min(classes, default=1)]
    n_frames = sum(box[0].stop - box[0].start for box in boxes.values())
    n_bytes = n_frames * labels[0].size / 8
    if len(boxes) > _MAX_SEGMENTS or n_bytes > _MAX_PIXEL_BYTES:
        raise SegscopeError(
            f"{len(boxes):,} labels are too many for a DICOM SEG, which stores whole slices for "
            "each; join them into classes, or save them as .nii.gz."
        )
    require_memory(3 * n_bytes, "join the labels into classes, or save them as .nii.gz")
    numbers = np.arange(1, len(boxes) + 1, dtype=np.min_scalar_type(len(boxes)))
    return renumber(labels, np.array(list(boxes)), numbers), list(boxes)


def _series_number(series: LinkedSeries) -> int:
    # DICOM's integers have 32 bits, and some scanners use nearly all of them.
    return _SERIES_NUMBER_OFFSET + abs(series.source.number or 0) % 2**30


def _segment(number: int, label: int, described: LabelClass | None) -> Any:
    name, colour = described or LabelClass("")
    shown_name = _as_text(name) or f"Label {label}"
    if name.strip() and shown_name != name.strip():
        note(f"DICOM cannot hold the name {name!r}, so it was saved as {shown_name!r}.")
    lightness, a_star, b_star = rgb2lab(np.array(colour or default_colour(label), np.uint8))
    segment = hd.seg.SegmentDescription(
        number,
        shown_name,
        segmented_property_category=_TISSUE,
        segmented_property_type=_TISSUE,
        algorithm_type="MANUAL",
        display_color=hd.color.CIELabColor(float(min(lightness, 100)), a_star, b_star),
    )
    # Labels may come from a method, a person or both. highdicom accepts this type only with the
    # code of an algorithm's family, which DICOM does not require and which is not known here.
    segment.SegmentAlgorithmType = "SEMIAUTOMATIC"
    segment.SegmentAlgorithmName = MANUFACTURER
    segment.SegmentDescription = f"{ID_PREFIX}{label}"
    return segment


def _as_text(name: str) -> str:
    """Shorten and clean a name so that DICOM can store it.

    In DICOM, a backslash would split the name into two values.
    """
    printable = "".join(each if each.isprintable() else " " for each in name.replace("\\", "/"))
    return printable.strip().encode()[:_MAX_TEXT_BYTES].decode(errors="ignore").strip()


def _placeholder_header(
    image: SourceImage, index: int, grid: Scan, first: Dataset, shared_uids: Sequence[str]
) -> Dataset:
    """Return the header of an anonymous image at the position of slice `index`."""
    placeholder = Dataset()
    placeholder.SpecificCharacterSet = "ISO_IR 192"  # This is UTF-8.
    placeholder.SOPClassUID = (
        MRImageStorage if grid.kind == "scan" else SecondaryCaptureImageStorage
    )
    placeholder.SOPInstanceUID = generate_uid()
    placeholder.Modality = "OT"
    placeholder.Rows = grid.shape[-2]
    placeholder.Columns = grid.shape[-1]
    for keyword in seg_sources.REQUIRED_IDENTITY:
        setattr(placeholder, keyword, None)
    for keyword in shared_uids:
        setattr(placeholder, keyword, first.get(keyword))
    if first.get("LossyImageCompression") == "01":
        placeholder.LossyImageCompression = "01"
    if grid.kind == "scan":
        _place(placeholder, image, index, grid)
    elif grid.unit:
        placeholder.PixelSpacing = _as_decimals(grid.spacing[-2:])
    return placeholder


def _place(placeholder: Dataset, image: SourceImage, index: int, grid: Scan) -> None:
    """Give a placeholder the position, orientation and spacing of slice `index`."""
    # These are the vectors to the next slice, row and column, and the first pixel's position.
    step, down, across, origin = (LPS_TO_RAS @ grid.affine)[:3].T
    pixel_size = np.linalg.norm([down, across], axis=1)
    directions = np.array([across / pixel_size[1], down / pixel_size[0]])
    slice_distance = abs(step @ np.cross(*directions))
    position = origin + index * step
    # Viewers match a frame to its image by position, so the image's own digits are kept. Mosaics
    # and older multi-frame files state none for a slice.
    stated = np.array(attribute(image.header, image.frame, "ImagePositionPatient") or position)
    if np.linalg.norm(stated - position) <= STEP_SLACK * np.linalg.norm(step):
        position = stated
    placeholder.ImagePositionPatient = _as_decimals(position)
    placeholder.ImageOrientationPatient = _as_decimals(directions.ravel())
    placeholder.PixelSpacing = _as_decimals(pixel_size)
    # Some readers use the thickness as the step between slices, so the two are made equal.
    placeholder.SliceThickness = _as_decimals([slice_distance])
    placeholder.SpacingBetweenSlices = placeholder.SliceThickness


def _as_decimals(values: Any) -> list[str]:
    return [format_number_as_ds(round(float(each), _DECIMALS)) for each in values]


def _refer_to(images: Sequence[SourceImage], seg: Dataset, placeholders: Sequence[Dataset]) -> None:
    """Replace each reference to a placeholder with a reference to the real image."""
    image_of_placeholder = {
        each.SOPInstanceUID: image for each, image in zip(placeholders, images, strict=True)
    }
    for groups in seg.PerFrameFunctionalGroupsSequence:
        derivation = groups.DerivationImageSequence[0]
        (earlier,) = derivation.SourceImageSequence
        header, frame = image_of_placeholder[earlier.ReferencedSOPInstanceUID]
        reference = _reference(header)
        reference.PurposeOfReferenceCodeSequence = earlier.PurposeOfReferenceCodeSequence
        is_whole_image = (header.Rows, header.Columns) == (seg.Rows, seg.Columns)
        reference.SpatialLocationsPreserved = "YES" if is_whole_image else "NO"
        if "NumberOfFrames" in header:
            reference.ReferencedFrameNumber = frame + 1
        derivation.SourceImageSequence = [reference]
    headers = {image.header.SOPInstanceUID: image.header for image in images}
    references = [_reference(header) for header in headers.values()]
    seg.SourceImageSequence = references
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = references


def _reference(header: Dataset) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = header.SOPClassUID
    reference.ReferencedSOPInstanceUID = header.SOPInstanceUID
    return reference
