"""Which inputs of a review somebody has had on screen, whether or not they did anything there."""

from contextlib import suppress
from pathlib import Path

from napari_segscope.study.batch.records import Records


def note_opened(folder: Path, name: str) -> None:
    """Call this while holding the input, so that no model replaces its labels in between."""
    path = _mark_path(folder, name)
    # On a full disk the image can still be looked at, and no other labels can be written either.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def was_opened(folder: Path, name: str) -> bool:
    """A verdict, a note or a correction counts too, since earlier releases left no other mark."""
    has_verdict = (Records(folder).review_folder / f"{name}.json").exists()
    return has_verdict or _mark_path(folder, name).exists()


def _mark_path(folder: Path, name: str) -> Path:
    return Records(folder).review_folder / "opened" / name
