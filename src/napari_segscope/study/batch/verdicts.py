"""A reviewer's verdict on one version of an image and its labels.

A digest is a hash of a file's bytes. A stamp is a hash of the file's size, times and inode.
"""

import getpass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from napari_segscope.io.classes import read_classes
from napari_segscope.io.digests import digest_of_files, stamp_of_files

Status = Literal["open", "accepted", "rejected", "flagged"]

JUDGED = ("accepted", "rejected", "flagged")
"""The statuses of an input that has been reviewed."""


class Verdict(BaseModel):
    """A status and a note, with the digests of the files that the reviewer saw."""

    model_config = ConfigDict(frozen=True)

    format: Literal[2] = 2
    status: Status = "open"
    note: str = ""
    reviewer: str = ""
    """The name of the reviewer. It is empty if no name was given, and in earlier releases."""
    is_edited: bool = False
    """Whether Review has saved corrections."""
    image: str = ""
    """The digest of the image that the reviewer saw. It is empty where that is not known."""
    labels: str = ""
    """The digest of the labels' file as the reviewer last saw it."""
    class_names: dict[int, str] | None = None
    """The class names that the reviewer saw, or None if they are not known."""
    stamp: str = ""
    """The stamp of the labels file. While the stamp matches, the file need not be read."""

    def is_on_image(self, content: str) -> bool:
        """Return whether the reviewer saw the image with this digest. Unknown digests match."""
        return not self.image or not content or self.image == content

    def is_on_labels(self, path: Path, digest: str | None = None) -> bool:
        """Return whether the reviewer saw the labels at `path`. Pass `digest` if it is known."""
        if self.class_names not in (None, class_names_of(path)):
            return False
        if digest is None and self.stamp == stamp_of_files([path]):
            return True
        return self.labels == (digest or digest_of_files([path]))

    def changed(self, **fields: object) -> Self:
        """Return a copy with other values in some fields."""
        return self.model_copy(update=fields)


def system_user() -> str:
    """Return the name under which this user is logged in, or nothing if the system has none."""
    try:
        return getpass.getuser()
    except (ImportError, KeyError, OSError):
        # A container may run under an id that has no account.
        return ""


def class_names_of(path: Path) -> dict[int, str]:
    """Return the class names that are saved beside a labels file."""
    return {label: each.name for label, each in read_classes(path).items()}
