"""Writes labels to the disk with their sidecar files, and keeps earlier versions.

A labels file such as `a.tif` has up to two sidecars. `a.tif.label` holds its classes, as an
ITK-SNAP label description, and `a.tif.corrections` says which pixels were corrected by hand. All
the files are written in full before any is moved into place, so a full disk leaves the earlier
files intact.
"""

import gzip
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.notes import note
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.atomic import atomic_copy, atomic_path
from napari_segscope.io.classes import classes_path, classes_text, is_described, normalize_classes
from napari_segscope.io.corrections import SavedCorrections, corrections_path, write_corrections
from napari_segscope.io.digests import digest_of_files
from napari_segscope.io.label_values import as_labels

T = TypeVar("T")

# Labels that a person made or reviewed are copied to this subfolder before they are replaced.
KEPT = "kept"
# Compressed files are compared this many bytes at a time.
_CHUNK_BYTES = 2**20
# A gzip file ends with this many bytes, which hold the checksum and the length of its content.
_GZIP_TRAILER_BYTES = 8

_queue = ThreadPoolExecutor(1, thread_name_prefix="segscope-labels")


class Draft(NamedTuple):
    """A labels file that is written in full, but not yet moved into place."""

    path: Path
    classes_path: Path
    """The file that will hold the classes. It does not exist if there are no classes."""


def enqueue(write: Callable[[], T]) -> Future[T]:
    """Run a write in the background, after all earlier writes. A write cannot be cancelled."""
    return _queue.submit(write)


def wait_for_queue() -> None:
    """Wait until all the queued writes have finished or failed."""
    enqueue(lambda: None).result()


def save(path: Path, labels: Scan, corrections: SavedCorrections | None = None) -> None:
    """Write labels with their kind and classes, in place of whatever is at `path`."""
    with staged_save(path, labels, corrections):
        pass


@contextmanager
def staged_save(
    path: Path, labels: Scan, corrections: SavedCorrections | None = None
) -> Iterator[Draft]:
    """Save like `save`, but run the `with` block just before the earlier file is replaced.

    The block may copy the earlier file, or raise to cancel the save. A class without a name only
    gives its label a colour.
    """
    suffix = require_format(path, labels)
    # OME-Zarr is written block by block, so labels larger than memory stay where they are.
    pixels = labels.data if suffix in formats.ZARR else as_labels(labels.data)
    classes = normalize_classes(labels.classes)
    named = {label: each for label, each in classes.items() if each.name}
    writer = import_module(f"{__package__}.{formats.module_for(suffix)}")
    stale = []
    with ExitStack() as drafts:
        classes_draft = classes_path(path)
        # An existing `.label` file with the same classes is left as its author wrote it.
        if classes and not is_described(path, classes):
            classes_draft = drafts.enter_context(atomic_path(classes_path(path)))
            classes_draft.write_text(classes_text(classes), "utf-8")
        if corrections is not None:
            corrections_draft = drafts.enter_context(atomic_path(corrections_path(path)))
            write_corrections(corrections_draft, corrections)
        draft = drafts.enter_context(atomic_path(path))
        writer.write_labels(draft, pixels, replace(labels, classes=named))
        # A review's verdicts and a batch's records hold digests of the file's bytes. The digests
        # must still match after a save of the same labels, although another release may have
        # compressed them differently.
        if suffix == ".nii.gz" and _differ_only_in_compression(draft, path):
            shutil.copyfile(path, draft)
        if not classes:
            classes_draft = classes_path(draft)
            stale.append(classes_path(path))
        if corrections is None and _outdates_corrections(draft, path):
            stale.append(corrections_path(path))
        yield Draft(draft, classes_draft)
    for sidecar in stale:
        sidecar.unlink(missing_ok=True)


def save_classes(path: Path, classes: Mapping[int, LabelClass]) -> None:
    """Replace the classes of the labels at `path`, without rewriting the labels file."""
    if not classes:
        classes_path(path).unlink(missing_ok=True)
        return
    with atomic_path(classes_path(path)) as draft:
        draft.write_text(classes_text(normalize_classes(classes)), "utf-8")


def require_format(path: Path, like: Scan) -> str:
    """Return the suffix of `path`, or raise if that format cannot hold labels on this grid."""
    formats.require_label_ending(path, formats.WRITABLE)
    suffix = formats.suffix_of(path)
    if suffix in formats.ZARR and not _fits_zarr(like):
        raise SegscopeError(
            f"OME-Zarr holds no orientation, so {path.name} would not lie on its image; save the "
            "labels as .nii.gz, .nrrd or .tif."
        )
    return suffix


def digest_with_classes(path: Path | Draft) -> str:
    """Return a digest of a labels file together with its classes."""
    return digest_of_files(path if isinstance(path, Draft) else [path, classes_path(path)])


def copy(path: Path, target: Path) -> None:
    """Copy labels with their sidecars. Any file that the source lacks is removed at `target`."""
    for source, destination in zip(_with_sidecars(path), _with_sidecars(target), strict=True):
        if source.exists():
            atomic_copy(source, destination)
        else:
            _remove(destination)


def delete(path: Path) -> None:
    """Delete labels with their sidecars."""
    for each in _with_sidecars(path):
        _remove(each)


def keep(path: Path, folder: Path, name: str) -> Path:
    """Copy labels to `folder/kept/` before they are replaced, and return the copy's path.

    `folder` is a study's output folder. The copy's name starts with `name`, which names the image.
    """
    kept = _kept_path(folder, name, digest_of_files([path]), formats.suffix_of(path))
    copy(path, kept)
    return kept


def save_as_kept(folder: Path, name: str, labels: Scan) -> Path:
    """Write labels to a new file in `folder/kept/`, and return its path.

    This is for a reviewer's extra layer, or for edits of a file that has changed in the meantime.
    """
    path = _kept_path(folder, name, uuid.uuid4().hex, labels.labels_suffix)
    save(path, labels)
    return path


def keep_original(path: Path) -> None:
    """Copy another program's file, such as `a.tif`, to `a.tif.original`, and tell the user."""
    original = path.with_name(f"{path.name}{formats.ORIGINAL}")
    number = 1
    while original.exists():
        number += 1
        original = path.with_name(f"{path.name}.{number}{formats.ORIGINAL}")
    atomic_copy(path, original)
    note(f"{path.name} came from another program, and is kept as {original.name}.")


def _kept_path(folder: Path, name: str, mark: str, suffix: str) -> Path:
    """Return the path in `kept/` for labels, which `mark` tells apart from other versions."""
    return folder / KEPT / f"{name}_labels_{mark[:8]}{suffix}"


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _with_sidecars(path: Path) -> tuple[Path, ...]:
    return path, classes_path(path), corrections_path(path)


def _outdates_corrections(draft: Path, path: Path) -> bool:
    """Return whether saved corrections belong to labels that differ from the draft."""
    if not corrections_path(path).exists():
        return False
    return digest_of_files([draft]) != digest_of_files([path])


def _differ_only_in_compression(first: Path, second: Path) -> bool:
    """Return whether two different gzip files hold the same bytes. A damaged file does not."""
    try:
        one_bytes = first.read_bytes()
        other_bytes = second.read_bytes()
        # These two tests settle nearly every save, which then need not decompress anything.
        if one_bytes == other_bytes or not one_bytes.endswith(other_bytes[-_GZIP_TRAILER_BYTES:]):
            return False
        with gzip.open(first) as one, gzip.open(second) as other:
            while True:
                chunk = one.read(_CHUNK_BYTES)
                if chunk != other.read(_CHUNK_BYTES):
                    return False
                if not chunk:
                    return True
    except (OSError, EOFError, zlib.error):
        return False


def _fits_zarr(like: Scan) -> bool:
    """Return whether OME-Zarr, which stores no rotation, can hold this geometry."""
    n_axes = len(like.spacing)
    directions = like.affine[:n_axes, :n_axes] / like.spacing
    # A "picture" is an image without a patient's coordinates, such as a micrograph.
    return like.kind == "picture" and np.allclose(directions, np.eye(n_axes), atol=1e-5)
