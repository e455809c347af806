"""Replacing an earlier output without losing what a person did to it."""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.progress import watching
from napari_segscope.io import formats
from napari_segscope.io.classes import classes_path, completed, read_classes, read_colours
from napari_segscope.study.batch.records import KEPT, Record, digest_of_files


def own_names(record: Record) -> dict[int, str]:
    """The class names that the batch itself gave. Release 0.1.0 has them only in its rows."""
    if record.named is not None:
        return record.named
    return {row["label"]: row["name"] for row in record.rows if isinstance(row.get("name"), str)}


def with_users_classes(
    classes: Mapping[int, LabelClass], output: Path, before: Record | None
) -> dict[int, LabelClass]:
    """A method's classes, under the names and in the colours that a person gave to its output."""
    own, usual = own_names(before) if before else {}, completed(classes)
    changed = {
        label: each
        for label, each in read_classes(output).items()
        if each != usual.get(label)
        and (each.name != own.get(label) or (label in usual and each.name == usual[label].name))
    }
    return {**read_colours(output), **classes, **changed}


def set_aside(output: Path, written: str) -> str:
    """Take an output out of the way, and keep it if it is not as `written`; a note says so."""
    if not output.exists():
        return ""
    folder, suffix = output.parent / KEPT, formats.suffix_of(output)
    # Moved before it is looked at, so that no save can fall between the two.
    moved = output.replace(
        output.with_name(f"{formats.stem_of(output)}_{uuid.uuid4().hex}{suffix}")
    )
    with watching(lambda *_: None):  # Cancel must not leave it under this name
        digest = digest_of_files([moved])
    if digest == written:
        (shutil.rmtree if moved.is_dir() else Path.unlink)(moved)
        return ""
    kept = folder / f"{formats.stem_of(output)}_{digest[:8]}{suffix}"
    folder.mkdir(exist_ok=True)
    if classes_path(output).exists():
        shutil.copyfile(classes_path(output), classes_path(kept))
    shutil.rmtree(kept, ignore_errors=True)  # a folder of the very same content
    moved.replace(kept)
    return f"Its earlier labels may have been edited, and are now {KEPT}/{kept.name}."


def move_classes(draft: Path, output: Path) -> None:
    """Give an output the classes of its draft."""
    if classes_path(draft).exists():
        classes_path(draft).replace(classes_path(output))
    else:
        classes_path(output).unlink(missing_ok=True)
