"""The kinds of data that an operation, a layer or a file can hold."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    """A kind of data. The values are stored in files, so they must not change."""

    CLASSES = "classes"
    """A label may lie in many pieces, and has the same meaning in every image."""
    OBJECTS = "objects"
    """Each object has its own label, and the background is 0."""
    SUPERPIXELS = "superpixels"
    MASK = "mask"
    IMAGE = "image"
    TABLE = "table"


LABEL_KINDS = (Kind.CLASSES, Kind.OBJECTS, Kind.SUPERPIXELS, Kind.MASK)
NUMBERING_KINDS = (Kind.OBJECTS, Kind.SUPERPIXELS)
"""The kinds whose ids only tell regions apart, and mean nothing in the next image."""


def label_kind(word: object) -> Kind | None:
    """Return the kind of labels that a word from a file names, or None."""
    return next((kind for kind in LABEL_KINDS if kind == word), None)


class LabelClass(NamedTuple):
    """A label's name, and its red, green and blue from 0 to 255."""

    name: str
    colour: tuple[int, int, int] | None = None
