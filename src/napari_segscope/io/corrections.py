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
class SavedCorrections:
    """Where a person has corrected the labels that follow some scribbles, and to what."""

    checksum: int
    """The `checksum_of` the labels or scribbles that it is saved with."""
    marks: dict[str, Any]
    """Plain data that ties the layers to each other and to their image."""
    corrected: Array
    """Flat indices."""
    values: Array


def corrections_path(labels_path: Path) -> Path:
    """Where they are kept: `a.tif.corrections` for `a.tif`."""
    return labels_path.with_name(f"{labels_path.name}.corrections")


def write_corrections(path: Path, saved: SavedCorrections) -> None:
    """Write the file itself."""
    description = {"version": VERSION, "of": saved.checksum, "marks": saved.marks}
    write_npz(path, description, {"at": saved.corrected, "values": saved.values})


def read_corrections(labels_path: Path, labels: Array) -> SavedCorrections | None:
    """Those saved with these very labels; None if there are none, or the labels have changed."""
    path = corrections_path(labels_path)
    if not path.is_file():
        return None
    with opened_npz(path, VERSION) as (description, file):
        checksum = description["of"]
        if checksum == checksum_of(labels):
            return SavedCorrections(checksum, description["marks"], file["at"], file["values"])
    return None


def checksum_of(labels: Array) -> int:
    """A checksum that is the same in any integer type and memory order."""
    return zlib.crc32(np.ascontiguousarray(labels, np.uint32).data)
