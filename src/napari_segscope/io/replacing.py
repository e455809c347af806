"""What a save of labels may replace: earlier labels, and nothing else."""

import re
from pathlib import Path

from napari_segscope.core.errors import SegscopeError
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.classes import read_classes
from napari_segscope.io.guess import could_be_a_labelling, looks_like_labels
from napari_segscope.io.reading import read

_ZARR_FILE = re.compile(r"zarr\.json|\.z[a-z]+|c|(c\.)?\d+(\.\d+)*|\.DS_Store|Thumbs\.db")
"""Metadata, chunks, and what file managers leave behind."""


def labels_to_replace(path: Path, like: Scan) -> Scan | None:
    """The labels at `path`, or None if nothing is there. Anything else there is an error."""
    read_classes(path)  # descriptions that cannot be read must not be written over
    if not path.exists() or _is_empty(path):
        return None
    if path.is_dir() and not _holds_only_a_store(path):
        raise _refusal(path, "is a folder with other files in it")
    try:
        earlier = read(path)
    except SegscopeError as error:
        raise _refusal(path, "cannot be read as labels") from error
    if not (looks_like_labels(earlier) or _are_bare_labels(earlier, like)):
        raise _refusal(path, "holds an image")
    return earlier


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else path.stat().st_size == 0


def _holds_only_a_store(folder: Path) -> bool:
    """Whether it is one Zarr store, with no labels inside it and no file of anybody's."""
    if formats.suffix_of(folder) not in formats.ZARR or (folder / "labels").exists():
        return False
    return all(_ZARR_FILE.fullmatch(each.name) for each in folder.rglob("*") if each.is_file())


def _are_bare_labels(earlier: Scan, like: Scan) -> bool:
    """Most programs do not mark labels. A drawn image looks the same, but it is `like` itself."""
    if not could_be_a_labelling(earlier):
        return False
    is_source = not like.is_labels and earlier.data.shape == like.data.shape
    return not (is_source and bool((earlier.data == like.data).all()))


def _refusal(path: Path, reason: str) -> SegscopeError:
    return SegscopeError(
        f"{path.name} exists and {reason}, so it was not replaced; save under another name."
    )
