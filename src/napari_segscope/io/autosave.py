"""Safety copies of edited labels, in the user's data folder.

Each session keeps its copies in a folder of its own and holds a lock for as long as it runs. The
system frees the lock however the process ends, so a folder with a free lock was left behind.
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

VERSION = 2


def autosave_folder() -> Path:
    """Where the sessions' folders are."""
    return platformdirs.user_data_path("napari-segscope", appauthor=False) / "autosave"


@dataclass(frozen=True, eq=False)
class LayerCopy:
    """One layer: arrays by name, and a description of plain data that includes its `name`."""

    arrays: dict[str, Array]
    description: dict[str, Any]


@dataclass(frozen=True)
class RecoverableCopies:
    """The copies that a session which has ended made of one image's labels."""

    folder: Path
    saved: datetime
    names: tuple[str, ...]
    """The names of its layers."""
    files: tuple[Path, ...]
    image_mark: str | None
    """The fingerprint of their image."""


class AutosaveStore:
    """One session's copies. Nothing is put on disk before the first."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or autosave_folder()
        self.folder = self.root / uuid.uuid4().hex
        self._lock = _lock_of(self.folder)

    def save(self, key: str, copy: LayerCopy) -> None:
        """Write or replace a copy. An interrupted write leaves the earlier one whole."""
        self._open()
        write_npz(self.folder / f"{key}.npz", {"version": VERSION} | copy.description, copy.arrays)

    def forget(self, key: str) -> None:
        """Delete a copy, if there is one."""
        (self.folder / f"{key}.npz").unlink(missing_ok=True)

    def close(self) -> None:
        """End the session, which makes its copies a leftover."""
        self._lock.release()

    def leftovers(self) -> list[RecoverableCopies]:
        """What ended sessions have left, newest first."""
        found: list[RecoverableCopies] = []
        for folder in self.root.glob("*/"):
            with suppress(SegscopeError), _claimed(folder):
                found += _by_image(folder)
                if not _copies_in(folder):
                    shutil.rmtree(folder, ignore_errors=True)
        return sorted(found, key=lambda each: each.saved, reverse=True)

    def adopt(self, leftover: RecoverableCopies) -> tuple[dict[str, LayerCopy], list[str]]:
        """Take over a leftover's copies. Returns them by key, and why any had to stay behind."""
        copies = {}
        faults = []
        with _claimed(leftover.folder):
            self._open()
            for path in filter(Path.exists, leftover.files):
                try:
                    with _reading(path) as (description, file):
                        arrays = {name: file[name] for name in file if name != "description"}
                except SegscopeError as error:
                    faults.append(str(error))
                else:
                    copies[path.stem] = LayerCopy(arrays, description)
                    path.rename(self.folder / path.name)
        return copies, faults

    def discard(self, leftover: RecoverableCopies) -> None:
        """Delete a leftover for good."""
        with _claimed(leftover.folder):
            for path in leftover.files:
                path.unlink(missing_ok=True)
            if not _copies_in(leftover.folder):
                shutil.rmtree(leftover.folder, ignore_errors=True)

    def _open(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._lock.is_locked:
            self._lock.acquire()
        self.folder.mkdir(exist_ok=True)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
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
def _reading(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    with opened_npz(path, VERSION) as (description, file):
        description = migrations.autosave(description)
        del description["version"]
        yield description, file


def _name_and_image(path: Path) -> tuple[str, str | None]:
    try:
        with _reading(path) as (description, _):
            return str(description["name"]), description.get("record", {}).get("image_mark")
    except SegscopeError:
        return "an unreadable layer", None


def _by_image(folder: Path) -> Iterator[RecoverableCopies]:
    groups: dict[str | None, dict[Path, str]] = defaultdict(dict)
    for path in _copies_in(folder):
        name, image_mark = _name_and_image(path)
        groups[image_mark][path] = name
    for image_mark, names in groups.items():
        saved = datetime.fromtimestamp(max(path.stat().st_mtime for path in names))
        yield RecoverableCopies(folder, saved, tuple(names.values()), tuple(names), image_mark)
