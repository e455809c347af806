"""Reads what a DICOM SEG needs from its series: the patient, the study and the source images."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.config import RAISE
from pydicom.datadict import dictionary_VR
from pydicom.uid import generate_uid
from pydicom.valuerep import validate_value

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note
from napari_segscope.io.dicom.frame_layout import frame_count
from napari_segscope.io.dicom.links import LinkedSeries
from napari_segscope.io.dicom.stack import Slice, stored_planes

# DICOM requires these attributes in a SEG, but allows them to be empty.
REQUIRED_IDENTITY = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
# A PACS also uses these attributes to file a SEG, so they are copied if the images have them.
_OPTIONAL_IDENTITY = (
    "IssuerOfPatientID",
    "IssuerOfPatientIDQualifiersSequence",
    "IssuerOfAccessionNumberSequence",
    "StudyDescription",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
)
_SEXES = ("M", "F", "O")


class SourceImage(NamedTuple):
    """The image that one slice was read from."""

    header: Dataset
    frame: int
    """The index of the frame within its file, from 0."""


def source_images(series: LinkedSeries, volume: int) -> list[SourceImage]:
    """Return the source image of each slice of one volume. The slices of a mosaic share one."""
    headers = {}
    files = series.source.files
    for done, file in enumerate(files):
        progress.report("Reading DICOM headers", done / len(files))
        headers[file] = _header(file, series)
    frames = [
        _as_slice(file, header, frame)
        for file, header in headers.items()
        for frame in range(frame_count(header))
    ]
    images = {
        plane.image: SourceImage(headers[each.file], each.frame)
        for plane, each in zip(stored_planes(frames), frames, strict=True)
    }
    grid = series.grid
    if images.keys() != {plane.image for plane in grid.stored_planes}:
        raise _files_changed_error(series)
    n_slices = grid.grid_shape[0] if len(grid.grid_shape) == 3 else 1
    planes = grid.stored_planes[volume * n_slices : (volume + 1) * n_slices]
    return [images[plane.image] for plane in planes]


def _header(file: Path, series: LinkedSeries) -> Dataset:
    try:
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    # pydicom raises many types of error for a damaged header.
    except Exception:
        # The cause is left out, since it holds a path that may name the patient.
        raise _files_changed_error(series) from None
    uids = [str(header.get(keyword) or "") for keyword in ("SeriesInstanceUID", "StudyInstanceUID")]
    if "Rows" not in header or uids != [series.uid, series.study_uid]:
        raise _files_changed_error(series)
    return header


def _files_changed_error(series: LinkedSeries) -> SegscopeError:
    return SegscopeError(
        f"The files of {series.source.name} have been moved or changed since they were read, and "
        "a DICOM SEG needs their headers; put them back, or save the labels as .nii.gz."
    )


def _as_slice(file: Path, header: Dataset, frame: int) -> Slice:
    """Return a slice that has only the fields by which `stored_planes` sorts."""
    number = header.get("InstanceNumber")
    return Slice(
        pixels=np.empty(0),
        position=None,
        directions=None,
        pixel_size=None,
        thickness=None,
        sort_key=(),
        file=file,
        instance_number=int(number) if isinstance(number, int) else None,
        frame=frame,
    )


def copy_identity(header: Dataset, seg: Dataset) -> None:
    """Copy an image's patient and study to a SEG, except for values that DICOM does not allow."""
    with warnings.catch_warnings(action="ignore"):  # pydicom's warnings would quote the values.
        for keyword in (*REQUIRED_IDENTITY, *_OPTIONAL_IDENTITY):
            value = header.get(keyword)
            if value and _is_allowed(keyword, value):
                element = header[keyword]
                if element.VR == "SQ":
                    for item in value:
                        item.decode()
                # A name object keeps its bytes in the image's character set, so it is copied as
                # text.
                seg.add_new(element.tag, element.VR, str(value) if element.VR == "PN" else value)
    is_explained = "DeidentificationMethod" in seg or "DeidentificationMethodCodeSequence" in seg
    if seg.get("PatientIdentityRemoved") == "YES" and not is_explained:
        seg.DeidentificationMethod = "Not stated in the source images"


def _is_allowed(keyword: str, value: object) -> bool:
    """Return whether a value is valid DICOM.

    Anonymisers leave words in dates and codes, and a PACS then rejects the whole file.
    """
    if keyword == "PatientSex":
        return value in _SEXES
    if dictionary_VR(keyword) in ("DA", "TM"):
        try:
            validate_value(dictionary_VR(keyword), str(value), RAISE)
        except ValueError:
            return False
    return True


def complete_uids(headers: Iterable[Dataset], series_keywords: Iterable[str]) -> None:
    """Generate the UIDs that an anonymiser has removed, and tell the user about it."""
    shared = {keyword: generate_uid() for keyword in series_keywords}
    missing = set()
    for header in headers:
        stated = header.file_meta.get("MediaStorageSOPInstanceUID")
        if stated and not header.get("SOPInstanceUID"):
            header.SOPInstanceUID = stated
        if not header.get("SOPClassUID"):
            header.SOPClassUID = header.file_meta.get(
                "MediaStorageSOPClassUID", pydicom.uid.SecondaryCaptureImageStorage
            )
        for keyword, uid in {**shared, "SOPInstanceUID": generate_uid()}.items():
            if not header.get(keyword):
                setattr(header, keyword, uid)
                missing.add(keyword)
    if missing:
        note(
            f"The images have no {' or '.join(sorted(missing))}, so the SEG got a new one, and a "
            "PACS may not show it with them."
        )
