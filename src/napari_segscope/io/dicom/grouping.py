"""Finding the series among DICOM files, from their headers alone."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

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
_DIGEST_LENGTH = 8


_SEGMENTATIONS = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")
"""The classes of binary or fractional segments, and of label maps."""


@dataclass(frozen=True)
class _Header:
    file: Path
    uid: str = ""
    layout: tuple[float, ...] = ()
    """Size, pixel spacing and orientation, which a volume's slices share. Empty if broken."""
    instance: str = ""
    position: tuple[float, ...] = ()
    number: int | None = None
    description: str = ""
    is_anonymous: bool = False
    labelled: tuple[str, ...] | None = None
    exam: str = ""
    counts: SliceCounts | None = None


def list_series(path: Path, keep_names: bool = False) -> list[Series]:
    """The series in a file, or at any depth of a folder."""
    if path.name.upper() == "DICOMDIR":  # the index of a disc stands for its folder
        path = path.parent
    if path.is_dir():
        return group_series(filter(formats.is_dicom_file, files_under(path)), True, keep_names)
    return group_series([path], False, keep_names)


def series_around(file: Path) -> Series | None:
    """The series that a file is part of, as its folder gives it; None if the file stands alone.

    A radiograph, a SEG and an enhanced multi-frame file have no position of their own, and so
    always stand alone.
    """
    header = _header(file)
    if header is None or not (header.position and header.uid) or header.labelled is not None:
        return None
    siblings = likely_siblings(file, header.uid)
    # The file comes first, so that it is the one that is kept among copies of it.
    found = group_series([file, *siblings], by_folder=True)
    return next((each for each in found if file in each.files and len(each.files) > 1), None)


def no_image(path: Path) -> SegscopeError:
    """The error for a file or folder without a series. Its name may be a patient's."""
    if path.is_dir():
        return SegscopeError("This folder holds no DICOM images; choose a file in it.")
    kind = None
    with suppress(Exception):  # pydicom has no one error for a file that is not DICOM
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
    """Sort files into series, for which their folder stands if the user gave a folder."""
    headers = [header for file in files if (header := _header(file))]
    groups = _joined(_within_folders([header for header in headers if header.layout]))
    found = [
        replace(_series(group, by_folder, keep_names), shortfall=lack)
        for group, lack in zip(groups, _shortfalls(groups), strict=True)
    ]
    for header in (header for header in headers if not header.layout):
        # Without this file a volume could lack its first or last slice, and nothing would show it.
        owners = [
            index
            for index, group in enumerate(groups)
            if any(
                h.file.parent == header.file.parent and h.uid.startswith(header.uid) for h in group
            )
        ]
        for index in owners:
            files = (*found[index].files, header.file)
            found[index] = replace(found[index], files=files, broken=header.file)
        if not owners:
            found.append(replace(_series([header], by_folder, keep_names), broken=header.file))
    return _named_apart(sorted(found, key=lambda series: (series.number or 0, series.files)))


def _header(file: Path) -> _Header | None:
    """None for a file that is no image, such as a DICOMDIR or a report."""
    progress.checkpoint()
    try:
        if file.stat().st_size < len(formats.DICOM_PREAMBLE) and formats.DICOM_PREAMBLE.startswith(
            file.read_bytes()
        ):
            return _Header(file)
        marked = formats.has_dicom_mark(file)
    except OSError:
        return _Header(file)
    if not marked and not formats.suffix_of(file):
        return None
    try:
        return _parsed(file, pydicom.dcmread(file, stop_before_pixels=True, force=True), marked)
    except Exception:  # pydicom has no one error for a damaged header
        return _Header(file) if marked else None


def _parsed(file: Path, dataset: pydicom.Dataset, marked: bool) -> _Header | None:
    uid = str(dataset.get("SeriesInstanceUID") or "")
    kind = dataset.file_meta.get("MediaStorageSOPClassUID")
    if not dataset.get("BitsAllocated"):
        is_image = not len(dataset) or (kind and "Image Storage" in kind.name)
        return _Header(file, uid) if marked and is_image else None
    size, directions, position = (
        tuple(map(float, dataset.get(keyword) or ()))
        for keyword in ("PixelSpacing", "ImageOrientationPatient", "ImagePositionPatient")
    )
    number = dataset.get("SeriesNumber")
    return _Header(
        file,
        uid,
        (dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel", 1), *size, *directions),
        f"{dataset.get('SOPInstanceUID') or file} {dataset.get('InstanceNumber')}",
        position,
        int(number) if isinstance(number, int) else None,
        str(dataset.get("SeriesDescription") or dataset.get("ProtocolName") or ""),
        dataset.get("PatientIdentityRemoved") == "YES",
        _labelled_series(dataset),
        str(dataset.get("StudyInstanceUID") or ""),
        counts_of(dataset, position),
    )


def _labelled_series(dataset: pydicom.Dataset) -> tuple[str, ...] | None:
    if dataset.get("SOPClassUID") not in _SEGMENTATIONS:
        return None
    sources = dataset.get("ReferencedSeriesSequence") or ()
    return tuple(str(each.get("SeriesInstanceUID")) for each in sources)


def _alike(first: _Header, second: _Header) -> bool:
    return (
        (first.uid, first.number) == (second.uid, second.number)
        and first.labelled is None  # each segmentation is whole in itself
        and len(first.layout) == len(second.layout)
        and np.allclose(first.layout, second.layout, rtol=0, atol=1e-3)
    )


def _within_folders(headers: list[_Header]) -> list[list[_Header]]:
    """The series of each folder. A second copy of an image is dropped."""
    groups: dict[tuple[Path, str], list[list[_Header]]] = defaultdict(list)
    seen = set()
    for header in headers:
        identity = replace(header, file=header.file.parent)
        if identity in seen:
            continue
        seen.add(identity)
        nearby = groups[header.file.parent, header.uid]
        if group := next((group for group in nearby if _alike(group[0], header)), None):
            group.append(header)
        else:
            nearby.append([header])
    return [group for nearby in groups.values() for group in nearby]


def _joined(groups: list[list[_Header]]) -> list[list[_Header]]:
    """Join the parts of a series that an export spread over folders, but not copies of one."""
    joined: list[list[_Header]] = []
    for group in groups:
        places = {header.position for header in group}
        for earlier in joined:
            if (
                _alike(earlier[0], group[0])
                and group[0].uid
                and places.isdisjoint(h.position for h in earlier)
            ):
                earlier += group
                break
        else:
            joined.append(group)
    return joined


def _shortfalls(groups: list[list[_Header]]) -> Iterator[str]:
    """A header counts all images of its UID, also those of another size or orientation."""
    by_uid = defaultdict(list)
    for group in groups:
        by_uid[group[0].uid].append(group)
    for group in groups:
        first = group[0]
        others = by_uid[first.uid] if first.uid else []
        parts = [group, *(other for other in others if not _alike(first, other[0]))]
        headers = [header for part in parts for header in part]
        counts = [header.counts for header in headers if header.counts]
        yield shortfall(counts) if len(counts) == len(headers) else ""


def _series(group: list[_Header], by_folder: bool, keep_names: bool) -> Series:
    first = group[0]
    path = first.file.parent if by_folder else first.file
    named = (
        first.file.absolute() if len(group) == 1 and not by_folder else first.file.parent.resolve()
    )
    is_private = not (keep_names or all(header.is_anonymous for header in group))
    uid = first.uid or min(header.instance for header in group)
    name = neutral = neutral_name(first.number, uid, named)
    if not is_private:
        own = named.name if named.is_dir() else formats.stem_of(named)
        name = name_after(own, first.number, named)
    files = tuple(header.file for header in group)
    about: Any = {"uid": first.uid, "labelled": first.labelled, "is_private": is_private}
    about["exam"] = first.exam
    return Series(name, path, files, first.number, first.description, neutral_name=neutral, **about)


def _named_apart(found: list[Series]) -> list[Series]:
    totals = Counter(series.name for series in found)
    seen = Counter[str]()
    for index, series in enumerate(found):
        if totals[series.name] > 1:
            seen[series.name] += 1
            found[index] = replace(series, name=f"{series.name}_{seen[series.name]}")
    return found


def neutral_name(number: int | None, uid: str, path: Path) -> str:
    """`series3_5f1c09ab`, after any BIDS subject label. It holds no other part of the `path`."""
    series = "series" if number is None else f"series{number}"
    if subject := _BIDS_SUBJECT.match(path.name.partition(".")[0]):
        return f"{subject[0]}_{series}"
    digest = hashlib.sha256(ascii(uid).encode()).hexdigest()[:_DIGEST_LENGTH]
    return "_".join(filter(None, [subject_above(path), series, digest]))


def name_after(own: str, number: int | None, path: Path) -> str:
    """`exam_series3` for a series whose `own` folder or file may be named, after any subject."""
    subject = "" if _BIDS_SUBJECT.match(own) else subject_above(path)
    series = "" if number is None else f"series{number}"
    return "_".join(filter(None, [subject, own, series]))


def subject_above(path: Path) -> str:
    """The BIDS label, such as `sub-01`, that the nearest folder above is called by, if any."""
    return next((each.name for each in path.parents if _BIDS_SUBJECT.fullmatch(each.name)), "")
