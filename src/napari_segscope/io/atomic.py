"""Writing that either succeeds or leaves the earlier file whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from napari_segscope.core.errors import SegscopeError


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
    name, target = Path(path).name, Path(path).expanduser().resolve()
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError("it is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".segscope-", dir=target.parent) as hidden:
            draft = Path(hidden, name)
            yield draft
            (_move_folder if draft.is_dir() else _move_file)(draft, target)
    except OSError as error:
        raise SegscopeError(
            f"{name} could not be saved ({error.strerror or error}); "
            "put that right, or choose another place."
        ) from error


def _move_file(draft: Path, target: Path) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    if target.is_file():
        shutil.copymode(target, draft)
    draft.replace(target)


def _move_folder(draft: Path, target: Path) -> None:
    """No system swaps two folders in one step, so the earlier one is set aside first."""
    earlier = draft.with_name(f"{draft.name}.earlier")
    if target.is_dir():
        target.rename(earlier)
    try:
        draft.rename(target)
    except BaseException:
        if earlier.exists():
            earlier.rename(target)
        raise


def atomic_copy(source: Path, target: Path) -> None:
    """Copy a file or a folder, whole or not at all."""
    with atomic_path(target) as draft:
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, draft)
