"""Keeps safety copies of edited labels in the user's data folder.

Each napari session keeps its copies in a folder of its own, and holds a lock while it runs. The
operating system releases the lock however the process ends. So a folder that is not locked belongs
to a session that has ended, and its copies can be recovered.
"""

import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.io import migrations
from napari_segscope.io.npz import opened_npz, write_npz

# This is the version of the format in which copies are written.
VERSION = 2


def autosave_folder() -> Path:
    """Return the folder that holds the folders of all sessions."""
    return platformdirs.user_data_path("napari-segscope", appauthor=False) / "autosave"


@dataclass(frozen=True, eq=False)
class LayerCopy:
    """A copy of one layer: named arrays, and a JSON description that includes its `name`."""

    arrays: dict[str, Array]
    description: dict[str, Any]


@dataclass(frozen=True)
class RecoverableCopies:
    """The copies of one image's labels that an ended session left behind."""

    folder: Path
    saved: datetime
    names: tuple[str, ...]
    """The names of the copied layers."""
    files: tuple[Path, ...]
    image_mark: str | None
    """The fingerprint of the image that the labels belong to."""


class AutosaveStore:
    """The copies of the running session. Its folder is made when the first copy is saved."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or autosave_folder()
        self.folder = self.root / uuid.uuid4().hex
        self._lock = _lock_of(self.folder)

    def save(self, key: str, copy: LayerCopy) -> None:
        """Write or replace a copy. An interrupted write leaves the earlier one whole."""
        self._lock_and_make_folder()
        write_npz(self.folder / f"{key}.npz", {"version": VERSION} | copy.description, copy.arrays)

    def forget(self, key: str) -> None:
        """Delete a copy, if there is one."""
        (self.folder / f"{key}.npz").unlink(missing_ok=True)

    def close(self) -> None:
        """End the session, so that another session can recover its copies."""
        self._lock.release()

    def leftovers(self) -> list[RecoverableCopies]:
        """Return the copies that ended sessions have left, newest first."""
        found: list[RecoverableCopies] = []
        for folder in self.root.glob("*/"):
            with suppress(SegscopeError), _locked(folder):
                found += _by_image(folder)
                if not _copies_in(folder):
                    shutil.rmtree(folder, ignore_errors=True)
        return sorted(found, key=lambda each: each.saved, reverse=True)

    def adopt(self, leftover: RecoverableCopies) -> tuple[dict[str, LayerCopy], list[str]]:
        """Move recoverable copies into this session.

        Returns the copies by key, and an error message for each file that could not be read.
        """
        copies = {}
        errors = []
        with _locked(leftover.folder):
            self._lock_and_make_folder()
            for path in filter(Path.exists, leftover.files):
                try:
                    with _open_copy(path) as (description, file):
                        arrays = {name: file[name] for name in file if name != "description"}
                except SegscopeError as error:
                    errors.append(str(error))
                else:
                    copies[path.stem] = LayerCopy(arrays, description)
                    path.rename(self.folder / path.name)
        return copies, errors

    def discard(self, leftover: RecoverableCopies) -> None:
        """Delete recoverable copies permanently."""
        with _locked(leftover.folder):
            for path in leftover.files:
                path.unlink(missing_ok=True)
            if not _copies_in(leftover.folder):
                shutil.rmtree(leftover.folder, ignore_errors=True)

    def _lock_and_make_folder(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._lock.is_locked:
            self._lock.acquire()
        self.folder.mkdir(exist_ok=True)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock another session's folder, or raise if that session is still running."""
    try:
        with _lock_of(folder):
            yield
    except Timeout:
        raise SegscopeError("Another napari is using these layers; try again later.") from None
    if not folder.exists():
        folder.with_suffix(".lock").unlink(missing_ok=True)


def _copies_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.npz"))


@contextmanager
def _open_copy(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    with opened_npz(path, VERSION) as (description, file):
        description = migrations.autosave(description)
        del description["version"]
        yield description, file


def _name_and_image(path: Path) -> tuple[str, str | None]:
    try:
        with _open_copy(path) as (description, _):
            return str(description["name"]), description.get("record", {}).get("image_mark")
    except SegscopeError:
        return "an unreadable layer", None


def _by_image(folder: Path) -> Iterator[RecoverableCopies]:
    """Group the copies in a session's folder by the image that they belong to."""
    groups: dict[str | None, dict[Path, str]] = defaultdict(dict)
    for path in _copies_in(folder):
        name, image_mark = _name_and_image(path)
        groups[image_mark][path] = name
    for image_mark, names in groups.items():
        saved = datetime.fromtimestamp(max(path.stat().st_mtime for path in names))
        yield RecoverableCopies(folder, saved, tuple(names.values()), tuple(names), image_mark)
