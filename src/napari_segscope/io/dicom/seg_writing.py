"""Labels as a binary DICOM SEG, written by highdicom.

highdicom takes only images that follow the standard to the letter. So it is given a plain stand-in
for each slice, and the references to those are then turned to the real images. That serves
mosaics, multi-frame files and anonymised series alike.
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
# These are DICOM's limits: on a segment's number, on the pixels' bytes, and on a name's bytes.
_MOST_SEGMENTS = 2**16 - 1
_MOST_PIXEL_BYTES = 2**32 - 2
_LONGEST_TEXT = 64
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
        stand_ins = [
            _stand_in(image, index, grid, first, shared_uids) for index, image in enumerate(images)
        ]
        segments = [
            _segment(number, label, classes.get(label)) for number, label in enumerate(ids, 1)
        ]
        progress.report("Writing DICOM SEG", 0)
        seg = hd.seg.Segmentation(
            source_images=stand_ins,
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
        _refer_to(images, seg, stand_ins)
        progress.checkpoint()
        seg.save_as(path)


def _numbered(labels: Array, classes: Mapping[int, LabelClass]) -> tuple[Array, list[int]]:
    """The labels counted from 1 without a gap, as DICOM demands, and the id behind each number."""
    boxes = label_boxes(labels)
    if not boxes:
        note("The labels are empty, so the SEG holds one segment that marks nothing.")
        return np.zeros(labels.shape, np.uint8), [min(classes, default=1)]
    n_frames = sum(box[0].stop - box[0].start for box in boxes.values())
    n_bytes = n_frames * labels[0].size / 8
    if len(boxes) > _MOST_SEGMENTS or n_bytes > _MOST_PIXEL_BYTES:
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
    """As much of a name as DICOM holds. There, a backslash would split it into two values."""
    printable = "".join(each if each.isprintable() else " " for each in name.replace("\\", "/"))
    return printable.strip().encode()[:_LONGEST_TEXT].decode(errors="ignore").strip()


def _stand_in(
    image: SourceImage, index: int, grid: Scan, first: Dataset, shared_uids: Sequence[str]
) -> Dataset:
    """The header of a single image that lies where slice `index` does, and names nobody."""
    stand_in = Dataset()
    stand_in.SpecificCharacterSet = "ISO_IR 192"  # This is UTF-8.
    stand_in.SOPClassUID = MRImageStorage if grid.kind == "scan" else SecondaryCaptureImageStorage
    stand_in.SOPInstanceUID = generate_uid()
    stand_in.Modality = "OT"
    stand_in.Rows = grid.shape[-2]
    stand_in.Columns = grid.shape[-1]
    for keyword in seg_sources.REQUIRED_IDENTITY:
        setattr(stand_in, keyword, None)
    for keyword in shared_uids:
        setattr(stand_in, keyword, first.get(keyword))
    if first.get("LossyImageCompression") == "01":
        stand_in.LossyImageCompression = "01"
    if grid.kind == "scan":
        _place(stand_in, image, index, grid)
    elif grid.unit:
        stand_in.PixelSpacing = _as_decimals(grid.spacing[-2:])
    return stand_in


def _place(stand_in: Dataset, image: SourceImage, index: int, grid: Scan) -> None:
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
    stand_in.ImagePositionPatient = _as_decimals(position)
    stand_in.ImageOrientationPatient = _as_decimals(directions.ravel())
    stand_in.PixelSpacing = _as_decimals(pixel_size)
    # Some readers take the thickness for the step, so a label's voxel fills any gap to the next.
    stand_in.SliceThickness = _as_decimals([slice_distance])
    stand_in.SpacingBetweenSlices = stand_in.SliceThickness


def _as_decimals(values: Any) -> list[str]:
    return [format_number_as_ds(round(float(each), _DECIMALS)) for each in values]


def _refer_to(images: Sequence[SourceImage], seg: Dataset, stand_ins: Sequence[Dataset]) -> None:
    """Turn each reference to a stand-in into one to the real image."""
    behind = {each.SOPInstanceUID: image for each, image in zip(stand_ins, images, strict=True)}
    for groups in seg.PerFrameFunctionalGroupsSequence:
        derivation = groups.DerivationImageSequence[0]
        (earlier,) = derivation.SourceImageSequence
        header, frame = behind[earlier.ReferencedSOPInstanceUID]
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
