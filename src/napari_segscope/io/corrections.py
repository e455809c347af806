"""What Annotate needs to go on from saved labels or scribbles, in a small file beside them."""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.io.npz import opened_npz, write_npz

VERSION = 1


@dataclass(frozen=True, eq=False)
class SavedCorrections:
    """Where a person has corrected the labels that follow some scribbles, and to what."""

    checksum: int | None
    """The `checksum_of` the labels or scribbles that it is saved with, if scribbles play a part."""
    marks: dict[str, Any]
    """Plain data that ties the layers to each other and to their image."""
    corrected: Array
    """Flat indices."""
    values: Array
    object_classes: ObjectClasses | None = None
    """These go by pixels and measurements, and so stay true if another program edits the labels."""

    @classmethod
    def of_objects(cls, object_classes: ObjectClasses) -> Self:
        """Those of labels that follow no scribbles."""
        return cls(None, {}, np.empty(0, np.intp), np.empty(0, int), object_classes)


def corrections_path(labels_path: Path) -> Path:
    """Where they are kept: `a.tif.corrections` for `a.tif`."""
    return labels_path.with_name(f"{labels_path.name}.corrections")


def write_corrections(path: Path, saved: SavedCorrections) -> None:
    """Write the file itself."""
    description = {"version": VERSION, "of": saved.checksum, "marks": saved.marks}
    if saved.object_classes is not None:
        description["object_classes"] = saved.object_classes.model_dump()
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


def read_object_classes(labels_path: Path) -> ObjectClasses | None:
    """The examples and the threshold that were saved with objects, if any were."""
    path = corrections_path(labels_path)
    if not path.is_file():
        return None
    with opened_npz(path, VERSION) as (description, _):
        if "object_classes" in description:
            return ObjectClasses.from_plain(description["object_classes"])
    return None


def replace_object_classes(labels_path: Path, classes: ObjectClasses) -> None:
    """Save other examples or another threshold beside labels, and leave the rest of that file."""
    path = corrections_path(labels_path)
    with opened_npz(path, VERSION) as (description, file):
        saved = SavedCorrections(
            description["of"], description["marks"], file["at"], file["values"], classes
        )
    write_corrections(path, saved)


def object_classes_in(folder: Path) -> ObjectClasses | None:
    """The last that were saved in a folder, with each image's clicks as its own file has them.

    Damaged files are passed over.
    """
    files = sorted(folder.glob("*.corrections"), key=lambda path: -path.stat().st_mtime_ns)
    saved = []
    for path in files:
        with suppress(SegscopeError):
            saved.append(read_object_classes(path.with_suffix("")))
    latest = None
    for each in filter(None, saved):
        own = each.changed(examples=tuple(each.own_examples))
        latest = each if latest is None else latest.with_examples_of(own)
    return latest


def checksum_of(labels: Array) -> int:
    """A checksum that is the same in any integer type and memory order."""
    return zlib.crc32(np.ascontiguousarray(labels, np.uint32).data)
