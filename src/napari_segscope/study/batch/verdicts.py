"""What a reviewer has said of an input's labels, a file each beside the batch's records."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.batch.records import FOLDER, digest_of_files

Status = Literal["open", "accepted", "rejected", "flagged"]
Stamp = tuple[int, int] | None


class Verdict(BaseModel):
    """It names neither the input nor the reviewer."""

    format: Literal[1] = 1
    status: Status = "open"
    note: str = ""
    is_edited: bool = False
    """Review has saved corrections."""
    labels: str = ""
    """The digest of the labels' file as the reviewer last saw it."""
    stamp: Stamp = None
    """That file's size and time, which spare a listing from reading it."""

    def of(self, labels: Path) -> "Verdict":
        """The verdict as it stands now: nobody has accepted labels that were replaced since."""
        if self.status != "accepted" or (self.stamp and self.stamp == stamp_of(labels)):
            return self
        is_same = labels.exists() and self.labels == digest_of_files([labels])
        return self if is_same else self.model_copy(update={"status": "open"})


def stamp_of(path: Path) -> Stamp:
    """What changes when a file is written. A folder has none."""
    return ((state := path.stat()).st_size, state.st_mtime_ns) if path.is_file() else None


def review_folder(out: Path) -> Path:
    """Where the state of a folder's review is kept."""
    return out / FOLDER / "review"


def read_verdict(out: Path, name: str) -> Verdict:
    """The stored verdict on an input. One that cannot be read must not pass for none."""
    try:
        return Verdict.model_validate_json((review_folder(out) / f"{name}.json").read_bytes())
    except FileNotFoundError:
        return Verdict()
    except ValidationError as error:
        raise SegscopeError(
            f"The review of {name} is damaged or from a later release; update napari-segscope, "
            f"or delete {FOLDER}/review/{name}.json to review it again."
        ) from error


def write_verdict(out: Path, name: str, verdict: Verdict) -> None:
    """Store a verdict."""
    with io.atomic_path(review_folder(out) / f"{name}.json") as draft:
        draft.write_text(verdict.model_dump_json(), encoding="utf-8")
