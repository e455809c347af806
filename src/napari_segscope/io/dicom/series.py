"""Finding the series among DICOM files, from their headers alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom.misc import is_dicom

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.dicom.naming import series_name
from napari_segscope.io.dicom.pixels import read_files
from napari_segscope.io.faults import checked, damaged
from napari_segscope.io.source import Source, files_under

_PREAMBLE = bytes(128) + b"DICM"


@dataclass(frozen=True)
class Series(Source):
    """The files that make one volume, or one series of volumes."""

    number: int | None = None
    description: str = ""
    """The scanner's free text. It is for choosing a series, and goes into no output."""
    broken: Path | None = None
    """A file that may belong here but whose header is cut short."""

    @property
    def title(self) -> str:
        """How the series is offered to a person."""
        count = f"{len(self.files)} {'file' if len(self.files) == 1 else 'files'}"
        number = "" if self.number is None else f"{self.number}: "
        return f"{number}{self.description or 'no description'} ({count}, {self.name})"

    @property
    def keys(self) -> tuple[str, ...]:
        """What a person may choose it by."""
        series = f"series{self.number}"
        after_path = f"{formats.stem_of(self.path)}_{series}"
        return str(self.number), self.description, self.name, series, after_path

    def read(self) -> Scan:
        """Read the pixels. Whatever is wrong with the files shows here."""
        try:
            if self.broken:
                raise damaged(self.broken)
            return checked(read_files(self.files, self.name))
        except SegscopeError as error:
            raise SegscopeError(self.without_names(str(error))) from None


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


def is_dicom_file(file: Path) -> bool:
    """Whether a file is DICOM by its name or, where that names no other format, by its content."""
    suffix = formats.suffix_of(file)
    try:
        return file.is_file() and (suffix in formats.DICOM or (not suffix and is_dicom(file)))
    except OSError:
        return False


def list_series(path: Path, keep_names: bool = False) -> list[Series]:
    """The series in a file, or at any depth of a folder."""
    if path.is_dir():
        return group_series(filter(is_dicom_file, files_under(path)), True, keep_names)
    return group_series([path], False, keep_names)


def choose_series(path: Path, wanted: int | str | None, keep_names: bool = False) -> Series:
    """The one series at `path`, or the one with this number, description or name."""
    found = list_series(path, keep_names)
    if not found and path.is_dir():
        raise SegscopeError("This folder holds no DICOM images; choose a file in it.")
    if not found:
        raise SegscopeError(
            "This file is not an image of a known type; give DICOM or one of "
            f"{', '.join(formats.READABLE)}."
        )
    keys = [[key.casefold() for key in series.keys] for series in found]
    fitting = [
        series
        for series, key in zip(found, keys, strict=True)
        if wanted is None or str(wanted).casefold() in key
    ]
    if len(fitting) == 1:
        return fitting[0]
    problem = f"{len(fitting)} series" if fitting else f"no series {wanted!r}"
    raise SegscopeError(
        f"This folder holds {problem}; choose by number, description or name from "
        f"{'; '.join(series.title for series in fitting or found)}."
    )


def group_series(files: Iterable[Path], by_folder: bool, keep_names: bool = False) -> list[Series]:
    """Sort files into series, for which their folder stands if the user gave a folder."""
    headers = [header for file in files if (header := _header(file))]
    groups = _joined(_within_folders([header for header in headers if header.layout]))
    found = [_series(group, by_folder, keep_names) for group in groups]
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
        if file.stat().st_size < len(_PREAMBLE) and _PREAMBLE.startswith(file.read_bytes()):
            return _Header(file)
        marked = is_dicom(file)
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
    )


def _alike(first: _Header, second: _Header) -> bool:
    return (
        (first.uid, first.number) == (second.uid, second.number)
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


def _series(group: list[_Header], by_folder: bool, keep_names: bool) -> Series:
    first = group[0]
    path = first.file.parent if by_folder else first.file
    named = (
        first.file.absolute() if len(group) == 1 and not by_folder else first.file.parent.resolve()
    )
    is_private = not (keep_names or all(header.is_anonymous for header in group))
    own = None if is_private else named.name if named.is_dir() else formats.stem_of(named)
    uid = first.uid or min(header.instance for header in group)
    name = series_name(first.number, uid, named, own)
    files = tuple(header.file for header in group)
    return Series(name, path, files, first.number, first.description, is_private=is_private)


def _named_apart(found: list[Series]) -> list[Series]:
    totals, seen = Counter(series.name for series in found), Counter[str]()
    for index, series in enumerate(found):
        if totals[series.name] > 1:
            seen[series.name] += 1
            found[index] = replace(series, name=f"{series.name}_{seen[series.name]}")
    return found
