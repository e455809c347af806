"""The user's position in each review. A bookmark holds paths, so it stays out of the study."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import BaseModel

from napari_segscope import io
from napari_segscope.io.digests import digest_of_text

Order = Literal["name", "suspect", "disputed"]


class Bookmark(BaseModel):
    """The settings and the position that are needed to open a review again."""

    format: Literal[1] = 1
    images: list[str]
    labels: str
    recipe: str = ""
    """The file of the recipe or model that makes the first labels."""
    order: Order = "name"
    at: str = ""
    """The NAME of the input that was on screen."""
    is_of_objects: bool = False
    """Whether blank labels are for numbered objects, so that each drawn loop gets a new label."""
    reviewer: str | None = None
    """The name that this user typed for their verdicts. None stands for the system's user."""

    def save(self) -> None:
        """Save the bookmark, replacing any earlier bookmark of the same labels folder."""
        with io.atomic_path(_path_for(Path(self.labels))) as draft:
            draft.write_text(json.dumps(self.model_dump()), encoding="ascii")


def bookmark_of(labels: Path | None = None) -> Bookmark | None:
    """Return the bookmark of a labels folder or, without a folder, the latest bookmark."""
    paths = [_path_for(labels)] if labels else _folder().glob("*.json")
    with suppress(OSError, ValueError):
        latest = max(paths, key=lambda path: path.stat().st_mtime_ns)
        return Bookmark.model_validate(json.loads(latest.read_bytes()))
    return None


def _folder() -> Path:
    return platformdirs.user_data_path("napari-segscope", appauthor=False) / "reviews"


def _path_for(labels: Path) -> Path:
    return _folder() / f"{digest_of_text(str(labels.expanduser().resolve()))[:32]}.json"
