"""Writing that either succeeds or leaves the earlier file whole."""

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

_HIDDEN = ".segscope-"
_TOKEN_BYTES = 5
_EARLIER = ".earlier"
# A draft that nobody has written to for a day was left by a process that was killed.
_ABANDONED_SECONDS = 24 * 3600
# Windows renames nothing that is open. A virus scanner or another reader lets go within a moment.
_RENAME_WAITS_SECONDS = (0, 0.01, 0.05, 0.15, 0.3)


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a path to write a file or folder to, and move it to `path` if all goes well.

    The draft has the final name, inside a hidden folder that no search for scans enters.
    Missing parent folders are made.

    Parameters
    ----------
    path
        Where it is to end up.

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
    """A plain folder, so that what is made in it gets the permissions of `parent`.

    On Windows, a folder from `tempfile` gives its files an access list that shuts everyone else
    out, and `tempfile` retries for ever where it may not write.
    """
    parent.mkdir(parents=True, exist_ok=True)
    _discard_abandoned(parent)
    hidden = parent / f"{_HIDDEN}{secrets.token_hex(_TOKEN_BYTES)}"
    hidden.mkdir()
    try:
        yield hidden
    finally:
        _discard(hidden)


@lru_cache(maxsize=256)
def _discard_abandoned(parent: Path) -> None:
    """Done once for a folder, since listing a large one at every save would be slow."""
    deadline = time.time() - _ABANDONED_SECONDS
    for hidden in parent.glob(_HIDDEN + "[0-9a-f][0-9a-f]" * _TOKEN_BYTES):
        # Another process may be discarding it too.
        with suppress(OSError):
            if all(each.stat().st_mtime < deadline for each in (hidden, *hidden.rglob("*"))):
                _discard(hidden)


def _discard(hidden: Path) -> None:
    """Delete drafts. A folder that was set aside, and never replaced, goes back first."""
    for earlier in hidden.glob(f"*{_EARLIER}/*"):
        target = hidden.with_name(earlier.name)
        if not target.exists():
            _rename(earlier, target)
    shutil.rmtree(hidden, ignore_errors=True)


def _move_file(draft: Path, target: Path) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    if target.is_file():
        # Some network shares and memory sticks have no modes to set.
        with suppress(PermissionError):
            shutil.copymode(target, draft)
    _rename(draft, target)


def _move_folder(draft: Path, target: Path) -> None:
    """No system swaps two folders in one step, so the earlier one is set aside first."""
    if target.is_dir():
        aside = draft.with_name(draft.name + _EARLIER)
        aside.mkdir()
        _rename(target, aside / target.name)
    _rename(draft, target)


def _rename(source: Path, target: Path) -> None:
    for seconds in _RENAME_WAITS_SECONDS:
        time.sleep(seconds)
        try:
            source.replace(target)
        except OSError as error:
            # The draft could be made in this folder, so it is not the folder that refuses.
            if error.errno not in (errno.EACCES, errno.EBUSY):
                raise
        else:
            return
    raise SegscopeError(
        f"{target.name} could not be saved, because another program such as Excel seems to have "
        "it open; close the file there and try again."
    )


def atomic_copy(source: Path, target: Path) -> None:
    """Copy a file or a folder, whole or not at all."""
    with atomic_path(target) as draft:
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, draft)
