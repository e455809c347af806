"""Groups DICOM files into series, and names the series, from the headers alone.

A file is "broken" if it seems to be a DICOM image, but its header cannot be read in full. A SEG is
a DICOM segmentation.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom.filereader import read_file_meta_info

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.io.dicom.completeness import SliceCounts, counts_of, shortfall
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.dicom.siblings import likely_siblings
from napari_segscope.io.source import files_under

_BIDS_SUBJECT = re.compile(r"sub-[A-Za-z0-9]+(?=_|$)")
# This many characters of a digest are kept.
_DIGEST_LENGTH = 8


# These are the SOP classes of binary or fractional segmentations, and of label maps.
_SEGMENTATIONS = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")


@dataclass(frozen=True)
class _Header:
    """The parts of one file's header that grouping needs."""

    file: Path
    uid: str = ""
    """The UID of the series."""
    layout: tuple[float, ...] = ()
    """The size, pixel spacing and orientation, which slices must share.

    Empty if the file is broken.
    """
    instance: str = ""
    """The image's UID and instance number, by which a second copy of it is recognised."""
    position: tuple[float, ...] = ()
    number: int | None = None
    """The series number."""
    description: str = ""
    is_anonymous: bool = False
    segmented_uids: tuple[str, ...] | None = None
    """For a DICOM SEG, the UIDs of the series that it segments. None for an image."""
    study_uid: str = ""
    """The UID of the study."""
    counts: SliceCounts | None = None


def list_series(path: Path, keep_names: bool = False) -> list[Series]:
    """Return the series in a file, or at any depth of a folder."""
    # A DICOMDIR file is the index of a disc, and stands for its whole folder.
    if path.name.upper() == "DICOMDIR":
        path = path.parent
    if path.is_dir():
        files = filter(formats.is_dicom_file, files_under(path))
        return group_series(files, by_folder=True, keep_names=keep_names)
    return group_series([path], by_folder=False, keep_names=keep_names)


def series_around(file: Path) -> Series | None:
    """Return the series in a file's folder that the file is part of, or None if it stands alone.

    A radiograph, a SEG and an enhanced multi-frame file have no position of their own, and so
    always stand alone.
    """
    header = _header(file)
    if header is None or not (header.position and header.uid) or header.segmented_uids is not None:
        return None
    siblings = likely_siblings(file, header.uid)
    # The file is listed first, so that it is the one kept if the folder has copies of it.
    found = group_series([file, *siblings], by_folder=True)
    return next((each for each in found if file in each.files and len(each.files) > 1), None)


def no_image(path: Path) -> SegscopeError:
    """Return the error for a path without a series.

    The path may name a patient, so it is omitted.
    """
    if path.is_dir():
        return SegscopeError("This folder holds no DICOM images; choose a file in it.")
    kind = None
    # pydicom raises many types of error for a file that is not DICOM.
    with suppress(Exception):
        kind = read_file_meta_info(path).MediaStorageSOPClassUID.name
    if kind:
        return SegscopeError(
            f"This file is a DICOM {kind.removesuffix(' Storage')}, which is not supported; give "
            "images, or a DICOM SEG for labels."
        )
    return SegscopeError(
        "This file is not an image of a known type; give DICOM or one of "
        f"{', '.join(formats.READABLE)}."
    )


def group_series(files: Iterable[Path], by_folder: bool, keep_names: bool = False) -> list[Series]:
    """Group files into series. With `by_folder`, the path of each series is its folder."""
    headers = [header for header in map(_header, files) if header is not None]
    groups = _join_across_folders(
        _group_within_folders([header for header in headers if header.layout])
    )
    found = [
        replace(_series(group, by_folder, keep_names), shortfall=missing)
        for group, missing in zip(groups, _shortfalls(groups), strict=True)
    ]
    broken_headers = [header for header in headers if not header.layout]
    for header in broken_headers:
        # A broken file is attached to its series. Otherwise a volume could lack its first or
        # last slice, and nothing would show the loss.
        owners = [index for index, group in enumerate(groups) if _may_belong_to(header, group)]
        for index in owners:
            files = (*found[index].files, header.file)
            found[index] = replace(found[index], files=files, broken=header.file)
        if not owners:
            found.append(replace(_series([header], by_folder, keep_names), broken=header.file))
    return _with_unique_names(sorted(found, key=lambda series: (series.number or 0, series.files)))


def _may_belong_to(broken: _Header, group: list[_Header]) -> bool:
    """Return whether a broken file may be part of a series. Its UID may be cut short or empty."""
    return any(
        each.file.parent == broken.file.parent and each.uid.startswith(broken.uid) for each in group
    )


def _header(file: Path) -> _Header | None:
    """Read a file's header. Return None if it holds no image, as for a DICOMDIR or a report."""
    progress.checkpoint()
    try:
        # A file that ends within the preamble is taken for a truncated DICOM file.
        is_tiny = file.stat().st_size < len(formats.DICOM_PREAMBLE)
        if is_tiny and formats.DICOM_PREAMBLE.startswith(file.read_bytes()):
            return _Header(file)
        has_preamble = formats.has_dicom_mark(file)
    except OSError:
        return _Header(file)
    if not has_preamble and not formats.suffix_of(file):
        return None
    try:
        return _parse_header(
            file, pydicom.dcmread(file, stop_before_pixels=True, force=True), has_preamble
        )
    # pydicom raises many types of error for a damaged header.
    except Exception:
        return _Header(file) if has_preamble else None


def _parse_header(file: Path, dataset: pydicom.Dataset, has_preamble: bool) -> _Header | None:
    uid = str(dataset.get("SeriesInstanceUID") or "")
    kind = dataset.file_meta.get("MediaStorageSOPClassUID")
    if not dataset.get("BitsAllocated"):
        is_image = not len(dataset) or (kind and "Image Storage" in kind.name)
        return _Header(file, uid) if has_preamble and is_image else None
    size, directions, position = (
        tuple(map(float, dataset.get(keyword) or ()))
        for keyword in ("PixelSpacing", "ImageOrientationPatient", "ImagePositionPatient")
    )
    number = dataset.get("SeriesNumber")
    shape = (dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel", 1))
    return _Header(
        file,
        uid,
        layout=(*shape, *size, *directions),
        instance=f"{dataset.get('SOPInstanceUID') or file} {dataset.get('InstanceNumber')}",
        position=position,
        number=int(number) if isinstance(number, int) else None,
        description=str(dataset.get("SeriesDescription") or dataset.get("ProtocolName") or ""),
        is_anonymous=dataset.get("PatientIdentityRemoved") == "YES",
        segmented_uids=_segmented_uids(dataset),
        study_uid=str(dataset.get("StudyInstanceUID") or ""),
        counts=counts_of(dataset, position),
    )


def _segmented_uids(dataset: pydicom.Dataset) -> tuple[str, ...] | None:
    if dataset.get("SOPClassUID") not in _SEGMENTATIONS:
        return None
    sources = dataset.get("ReferencedSeriesSequence") or ()
    return tuple(str(each.get("SeriesInstanceUID")) for each in sources)


def _are_compatible(first: _Header, second: _Header) -> bool:
    """Return whether two files can be slices of one volume."""
    return (
        (first.uid, first.number) == (second.uid, second.number)
        and first.segmented_uids is None  # Each segmentation file is a series by itself.
        and len(first.layout) == len(second.layout)
        and np.allclose(first.layout, second.layout, rtol=0, atol=1e-3)
    )


def _group_within_folders(headers: list[_Header]) -> list[list[_Header]]:
    """Group the headers of each folder into series. A second copy of an image is dropped."""
    groups: dict[tuple[Path, str], list[list[_Header]]] = defaultdict(list)
    seen = set()
    for header in headers:
        identity = replace(header, file=header.file.parent)
        if identity in seen:
            continue
        seen.add(identity)
        nearby = groups[header.file.parent, header.uid]
        group = next((group for group in nearby if _are_compatible(group[0], header)), None)
        if group is not None:
            group.append(header)
        else:
            nearby.append([header])
    return [group for nearby in groups.values() for group in nearby]


def _join_across_folders(groups: list[list[_Header]]) -> list[list[_Header]]:
    """Join the parts of a series that an export spread over folders. Copies are not joined."""
    joined: list[list[_Header]] = []
    for group in groups:
        places = {header.position for header in group}
        for earlier in joined:
            if (
                _are_compatible(earlier[0], group[0])
                and group[0].uid
                and places.isdisjoint(h.position for h in earlier)
            ):
                earlier += group
                break
        else:
            joined.append(group)
    return joined


def _shortfalls(groups: list[list[_Header]]) -> Iterator[str]:
    """Yield, for each group, a description of the slices that seem to be missing.

    A header counts all the images with its series UID, even those of another size or orientation.
    """
    by_uid = defaultdict(list)
    for group in groups:
        by_uid[group[0].uid].append(group)
    for group in groups:
        first = group[0]
        others = by_uid[first.uid] if first.uid else []
        parts = [group, *(other for other in others if not _are_compatible(first, other[0]))]
        headers = [header for part in parts for header in part]
        counts = [header.counts for header in headers if header.counts]
        yield shortfall(counts) if len(counts) == len(headers) else ""


def _series(group: list[_Header], by_folder: bool, keep_names: bool) -> Series:
    first = group[0]
    path = first.file.parent if by_folder else first.file
    is_single_file = len(group) == 1 and not by_folder
    named = first.file.absolute() if is_single_file else first.file.parent.resolve()
    is_private = not (keep_names or all(header.is_anonymous for header in group))
    uid = first.uid or min(header.instance for header in group)
    neutral = neutral_name(first.number, uid, named)
    name = neutral
    if not is_private:
        file_name = named.name if named.is_dir() else formats.stem_of(named)
        name = name_after(file_name, first.number, named)
    files = tuple(header.file for header in group)
    return Series(
        name,
        path,
        files,
        first.number,
        first.description,
        is_private=is_private,
        uid=first.uid,
        segmented_uids=first.segmented_uids,
        study_uid=first.study_uid,
        neutral_name=neutral,
    )


def _with_unique_names(found: list[Series]) -> list[Series]:
    """Append a running number to the names that several series share."""
    totals = Counter(series.name for series in found)
    seen = Counter[str]()
    for index, series in enumerate(found):
        if totals[series.name] > 1:
            seen[series.name] += 1
            found[index] = replace(series, name=f"{series.name}_{seen[series.name]}")
    return found


def neutral_name(number: int | None, uid: str, path: Path) -> str:
    """Return a name such as `series3_5f1c09ab`, which cannot identify a patient.

    Folders and files are often named after the patient. So only a BIDS subject label is taken from
    `path`.
    """
    series = "series" if number is None else f"series{number}"
    subject = _BIDS_SUBJECT.match(path.name.partition(".")[0])
    if subject:
        return f"{subject[0]}_{series}"
    digest = hashlib.sha256(ascii(uid).encode()).hexdigest()[:_DIGEST_LENGTH]
    return "_".join(filter(None, [subject_above(path), series, digest]))


def name_after(file_name: str, number: int | None, path: Path) -> str:
    """Return a name such as `exam_series3`, from the series' folder or file name."""
    subject = "" if _BIDS_SUBJECT.match(file_name) else subject_above(path)
    series = "" if number is None else f"series{number}"
    return "_".join(filter(None, [subject, file_name, series]))


def subject_above(path: Path) -> str:
    """Return the BIDS label, such as `sub-01`, of the nearest subject folder above a path."""
    return next((each.name for each in path.parents if _BIDS_SUBJECT.fullmatch(each.name)), "")
