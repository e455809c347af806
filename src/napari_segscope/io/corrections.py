"""What Annotate needs to go on from saved labels or scribbles, in a small file beside them."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.io.npz import opened_npz, write_npz

VERSION = 1


@dataclass(frozen=True, eq=False)
class Session:
    """Where a person has corrected the labels that follow some scribbles, and to what."""

    marks: dict[str, Any]
    """Plain data that ties the layers to each other and to their image."""
    corrected: Array
    """Flat indices."""
    values: Array


def session_path(labels_path: Path) -> Path:
    """Where it is kept: `a.tif.corrections` for `a.tif`."""
    return labels_path.with_name(f"{labels_path.name}.corrections")


def write_session(labels_path: Path, labels: Array, session: Session) -> None:
    """Save a session beside the labels or scribbles that it describes."""
    description = {"version": VERSION, "of": _checksum(labels), "marks": session.marks}
    arrays = {"at": session.corrected, "values": session.values}
    write_npz(session_path(labels_path), description, arrays)


def read_session(labels_path: Path, labels: Array) -> Session | None:
    """The session saved with these very labels; None if there is none, or they have changed."""
    if not (path := session_path(labels_path)).is_file():
        return None
    with opened_npz(path, VERSION) as (description, file):
        if description["of"] == _checksum(labels):
            return Session(description["marks"], file["at"], file["values"])
    return None


def _checksum(labels: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(labels, np.uint32).data)
