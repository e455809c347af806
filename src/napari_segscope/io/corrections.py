"""Stores, in a small file beside saved labels, what Annotate needs to continue editing them."""

from __future__ import annotations

import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.io.npz import opened_npz, write_npz

if TYPE_CHECKING:
    from napari_segscope.annotation.object_classes import ObjectClasses

# This is the version of the format in which corrections are written.
VERSION = 1


@dataclass(frozen=True, eq=False)
class SavedCorrections:
    """The pixels that a person corrected in labels that were computed from scribbles."""

    checksum: int | None
    """The `checksum_of` the saved labels or scribbles. It is None if there are no scribbles."""
    marks: dict[str, Any]
    """JSON data that links the layers to each other and to their image."""
    corrected: Array
    """The flat indices of the corrected pixels."""
    values: Array
    """The label that the person gave to each corrected pixel."""
    object_classes: ObjectClasses | None = None
    """The objects' classes. They refer to pixels and measurements, so they survive other edits."""

    @classmethod
    def of_objects(cls, object_classes: ObjectClasses) -> Self:
        """Make a record that holds only object classes, for labels without scribbles."""
        return cls(None, {}, np.empty(0, np.intp), np.empty(0, int), object_classes)


def corrections_path(labels_path: Path) -> Path:
    """Return the path of a labels file's corrections: `a.tif.corrections` for `a.tif`."""
    return labels_path.with_name(f"{labels_path.name}.corrections")


def write_corrections(path: Path, saved: SavedCorrections) -> None:
    """Write corrections to `path`, which is the corrections file and not the labels file."""
    description = {"version": VERSION, "of": saved.checksum, "marks": saved.marks}
    if saved.object_classes is not None:
        description["object_classes"] = saved.object_classes.model_dump()
    write_npz(path, description, {"at": saved.corrected, "values": saved.values})


def read_corrections(labels_path: Path, labels: Array) -> SavedCorrections | None:
    """Return the corrections of these labels, or None if there are none or the labels changed."""
    path = corrections_path(labels_path)
    if not path.is_file():
        return None
    with opened_npz(path, VERSION) as (description, file):
        checksum = description["of"]
        if checksum == checksum_of(labels):
            return SavedCorrections(checksum, description["marks"], file["at"], file["values"])
    return None


def read_object_classes(labels_path: Path) -> ObjectClasses | None:
    """Return the class examples and the threshold that were saved with objects, if any."""
    path = corrections_path(labels_path)
    if not path.is_file():
        return None
    with opened_npz(path, VERSION) as (description, _):
        if "object_classes" in description:
            # Every save of labels imports this module, and few of them have object classes.
            from napari_segscope.annotation.object_classes import ObjectClasses

            return ObjectClasses.from_plain(description["object_classes"])
    return None


def replace_object_classes(labels_path: Path, classes: ObjectClasses) -> None:
    """Replace the object classes that are saved beside labels, and keep the corrections."""
    path = corrections_path(labels_path)
    with opened_npz(path, VERSION) as (description, file):
        saved = SavedCorrections(
            description["of"], description["marks"], file["at"], file["values"], classes
        )
    write_corrections(path, saved)


def object_classes_in(folder: Path) -> ObjectClasses | None:
    """Return the most recently saved object classes of a folder, with the examples of all images.

    Each image's examples come from that image's own file. Damaged files are skipped.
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
    """Return a checksum of labels that does not depend on their type or memory order."""
    return zlib.crc32(np.ascontiguousarray(labels, np.uint32).data)
