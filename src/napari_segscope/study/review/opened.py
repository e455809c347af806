"""Marks for the inputs of a review that a reviewer has had on screen, even without editing."""

from contextlib import suppress
from pathlib import Path

from napari_segscope.study.batch.records import Records


def note_opened(folder: Path, name: str) -> None:
    """Mark an input as opened. Hold its lock, so that no model replaces its labels meanwhile."""
    path = _mark_path(folder, name)
    # On a full disk the mark is skipped. No model can write new labels there either.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def was_opened(folder: Path, name: str) -> bool:
    """Return whether an input was opened. A verdict counts too, as old releases left no mark."""
    has_verdict = (Records(folder).review_folder / f"{name}.json").exists()
    return has_verdict or _mark_path(folder, name).exists()


def _mark_path(folder: Path, name: str) -> Path:
    return Records(folder).review_folder / "opened" / name
