"""What a reviewer has said of one image's content and one version of its labels."""

import getpass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from napari_segscope.io.classes import read_classes
from napari_segscope.io.digests import digest_of_files, stamp_of_files

Status = Literal["open", "accepted", "rejected", "flagged"]

JUDGED = ("accepted", "rejected", "flagged")


class Verdict(BaseModel):
    """It does not name the input."""

    model_config = ConfigDict(frozen=True)

    format: Literal[2] = 2
    status: Status = "open"
    note: str = ""
    reviewer: str = ""
    """Who gave the status. It is empty if they gave no name, and in earlier reviews."""
    is_edited: bool = False
    """Review has saved corrections."""
    image: str = ""
    """The digest of the image that the reviewer saw. It is empty where that is not known."""
    labels: str = ""
    """The digest of the labels' file as the reviewer last saw it."""
    class_names: dict[int, str] | None = None
    """What those labels were called, where that is known."""
    stamp: str = ""
    """That of the labels' file, which spares a listing from reading it."""

    def is_on_image(self, content: str) -> bool:
        """Whether the reviewer saw the image with this digest, as far as that can be told."""
        return not self.image or not content or self.image == content

    def is_on_labels(self, path: Path, digest: str | None = None) -> bool:
        """Whether the reviewer saw the labels at `path`, whose `digest` may be known already."""
        if self.class_names not in (None, class_names_of(path)):
            return False
        if digest is None and self.stamp == stamp_of_files([path]):
            return True
        return self.labels == (digest or digest_of_files([path]))

    def changed(self, **fields: object) -> Self:
        """The same with other values in some fields."""
        return self.model_copy(update=fields)


def system_user() -> str:
    """Return the name under which this user is logged in, or nothing if the system has none."""
    try:
        return getpass.getuser()
    except (ImportError, KeyError, OSError):
        # A container may run under an id that has no account.
        return ""


def class_names_of(path: Path) -> dict[int, str]:
    """The names that are saved beside a labels file."""
    return {label: each.name for label, each in read_classes(path).items()}
