"""Assembling an export in a draft folder inside the study, and then moving it to its target.

The target often lies in a shared folder. A hidden draft beside it would survive a crash, and its
images would then be shared without anybody noticing.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.folders import can_write_in
from napari_segscope.study.batch.records import FOLDER


@contextmanager
def staged(target: Path, study: Path) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its content ends up at `target`.

    `target` must be absent or empty. `study` is the folder of the study's labels, where the slow
    work is done. The files are then copied to the visible folder `<target>.incomplete`, which is
    renamed to `target`. If `study` is read-only, the block writes straight into that folder.
    """
    incomplete = target.with_name(f"{target.name}.incomplete")
    # The folder may be a user's own, or another export's, so it is never cleared.
    if incomplete.exists():
        raise SegscopeError(
            f"{incomplete.name} is in the way. If an interrupted export left it, delete it; or "
            "else choose another name."
        )
    try:
        with ExitStack() as cleanup:
            if can_write_in(study):
                draft = cleanup.enter_context(_draft_in(study))
                yield draft
                cleanup.enter_context(_new_folder(incomplete))
                # Unlike moved files, copies get the permissions of the destination, which may be
                # shared.
                for file in filter(Path.is_file, draft.rglob("*")):
                    copy = incomplete / file.relative_to(draft)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                    file.unlink()
            else:
                yield cleanup.enter_context(_new_folder(incomplete))
            with suppress(FileNotFoundError):
                target.rmdir()
            incomplete.rename(target)
    except OSError as error:
        raise SegscopeError(
            f"{target.name} could not be saved ({error.strerror or error}); "
            "put that right, or choose another place."
        ) from error


def sweep_drafts(study: Path) -> None:
    """Delete what killed exports have left in a study's folder."""
    for draft in _drafts_folder(study).glob("*/"):
        with suppress(Timeout, OSError), _lock_of(draft):
            shutil.rmtree(draft)
        if not draft.exists():
            draft.with_suffix(".lock").unlink(missing_ok=True)


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    """Make a folder that does not exist yet, and delete it if the block fails."""
    folder.mkdir(parents=True)
    try:
        yield folder
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


@contextmanager
def _draft_in(study: Path) -> Iterator[Path]:
    sweep_drafts(study)
    draft = _drafts_folder(study) / uuid4().hex
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _lock_of(draft):
            draft.mkdir()
            yield draft
    finally:
        sweep_drafts(study)


def _drafts_folder(study: Path) -> Path:
    return study / FOLDER / "exports"


def _lock_of(draft: Path) -> FileLock:
    """Return a draft's lock. It is freed when its process ends, so a free lock marks a leftover."""
    return FileLock(draft.with_suffix(".lock"), timeout=0)
