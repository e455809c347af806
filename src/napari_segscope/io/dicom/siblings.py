"""Finds the other files of a slice's series in its folder, quickly even if the folder is large."""

from contextlib import suppress
from pathlib import Path

import pydicom

from napari_segscope.core import progress
from napari_segscope.io import formats

# The UID lies at about the same place in all files of a series. This many bytes further are
# searched, for headers whose lists of references differ in length.
_SLACK_BYTES = 2**16


def likely_siblings(file: Path, uid: str) -> list[Path]:
    """Return the folder's other DICOM files that contain the UID, or are too short to tell."""
    wanted = uid.encode()
    # In a deflated file the UID is not found, and then no file can be ruled out.
    uid_offset = file.read_bytes().find(wanted)
    found = []
    for other in _listed(file.parent):
        progress.checkpoint()
        if other.name == file.name or other.name.startswith("."):
            continue
        if other.name.endswith(formats.ORIGINAL) or not formats.is_dicom_file(other):
            continue
        with suppress(OSError), other.open("rb") as stream:
            start = stream.read(2 * uid_offset + _SLACK_BYTES)
            if uid_offset < 0 or wanted in start or len(start) < uid_offset + len(wanted):
                found.append(other)
    return found


def has_other_slices(file: Path, uid: str) -> bool:
    """Return whether the file's folder holds a slice of the same series at another position."""
    position = _position(file, uid)
    return any(
        _position(other, uid) not in (None, position) for other in likely_siblings(file, uid)
    )


def _position(file: Path, uid: str) -> tuple[float, ...] | None:
    """Return a slice's position, or None if the file is not a slice of this series."""
    with suppress(Exception):  # pydicom has many error types for a damaged header.
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        if header.SeriesInstanceUID == uid:
            return tuple(map(float, header.ImagePositionPatient))
    return None


def _listed(folder: Path) -> list[Path]:
    """List a folder. Return nothing if that is forbidden, since a file in it may still be read."""
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []
