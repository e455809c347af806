"""Atomic writing: a save either succeeds completely, or leaves the earlier file intact.

A "draft" is the new file or folder while it is being written, before it is moved into place.
"""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from napari_segscope.core.errors import SegscopeError

# A draft is written in a hidden folder, whose name is this prefix and a random token.
_HIDDEN_PREFIX = ".segscope-"
# The name of a draft holds this many random bytes, so that two writers never share one.
_TOKEN_BYTES = 5
# A folder that is being replaced waits under this suffix until the new one is in place.
_BACKUP_SUFFIX = ".earlier"
# A draft that nobody has written to for a day was left by a process that was killed.
_ABANDONED_SECONDS = 24 * 3600
# Windows cannot rename an open file. A virus scanner or another reader usually closes the file
# within a moment, so a rename is tried after each of these delays.
_RENAME_WAITS_SECONDS = (0, 0.01, 0.05, 0.15, 0.3)


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a path to write a file or folder to, and move it to `path` if all goes well.

    The draft has the final name, inside a hidden folder that no search for scans enters.
    Missing parent folders are made.

    Parameters
    ----------
    path
        The final path of the file or folder.

    Returns
    -------
    Path
        The draft to write to.
    """
    name = Path(path).name
    target = Path(path).expanduser().resolve()
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError("it is read-only")
        with _hidden_folder_in(target.parent) as hidden:
            draft = hidden / name
            yield draft
            if draft.is_dir():
                _move_folder(draft, target)
            else:
                _move_file(draft, target)
    except OSError as error:
        raise SegscopeError(
            f"{name} could not be saved ({error.strerror or error}); "
            "put that right, or choose another place."
        ) from error


@contextmanager
def _hidden_folder_in(parent: Path) -> Iterator[Path]:
    """Make a temporary hidden folder whose files inherit the permissions of `parent`.

    `tempfile` is not used. On Windows, its folders give their files an access list that excludes
    all other users, and it retries for ever where it has no permission to write.
    """
    parent.mkdir(parents=True, exist_ok=True)
    _discard_abandoned(parent)
    hidden = parent / f"{_HIDDEN_PREFIX}{secrets.token_hex(_TOKEN_BYTES)}"
    hidden.mkdir()
    try:
        yield hidden
    finally:
        _discard(hidden)


@lru_cache(maxsize=256)
def _discard_abandoned(parent: Path) -> None:
    """Delete the drafts that killed processes left in a folder.

    The cache makes this run once per folder, since listing a large folder at every save is slow.
    """
    deadline = time.time() - _ABANDONED_SECONDS
    for hidden in parent.glob(_HIDDEN_PREFIX + "[0-9a-f][0-9a-f]" * _TOKEN_BYTES):
        # Another process may be deleting the same draft.
        with suppress(OSError):
            if all(each.stat().st_mtime < deadline for each in (hidden, *hidden.rglob("*"))):
                _discard(hidden)


def _discard(hidden: Path) -> None:
    """Delete a folder of drafts. First restore any folder that was set aside but not replaced."""
    for earlier in hidden.glob(f"*{_BACKUP_SUFFIX}/*"):
        target = hidden.with_name(earlier.name)
        if not target.exists():
            _rename(earlier, target)
    shutil.rmtree(hidden, ignore_errors=True)


def _move_file(draft: Path, target: Path) -> None:
    """Flush a draft to the disk, and rename it to `target` with the permissions of the old file."""
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    if target.is_file():
        # Some network shares and memory sticks have no modes to set.
        with suppress(PermissionError):
            shutil.copymode(target, draft)
    _rename(draft, target)


def _move_folder(draft: Path, target: Path) -> None:
    """Replace a folder. No system can swap two folders atomically, so the old one moves first."""
    if target.is_dir():
        aside = draft.with_name(draft.name + _BACKUP_SUFFIX)
        aside.mkdir()
        _rename(target, aside / target.name)
    _rename(draft, target)


def _rename(source: Path, target: Path) -> None:
    for seconds in _RENAME_WAITS_SECONDS:
        # Even a sleep of no time hands the processor to another process.
        if seconds:
            time.sleep(seconds)
        try:
            source.replace(target)
        except OSError as error:
            # The folder is writable, since the draft was made in it. So a refusal means that the
            # file is open elsewhere.
            if error.errno not in (errno.EACCES, errno.EBUSY):
                raise
        else:
            return
    raise SegscopeError(
        f"{target.name} could not be saved, because another program such as Excel seems to have "
        "it open; close the file there and try again."
    )


def atomic_copy(source: Path, target: Path) -> None:
    """Copy a file or a folder, either completely or not at all."""
    with atomic_path(target) as draft:
        if source.is_dir():
            shutil.copytree(source, draft)
        else:
            shutil.copyfile(source, draft)
