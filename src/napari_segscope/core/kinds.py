"""What an operation gives, and so what a layer or a file of labels is."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    """The values are stored in files."""

    CLASSES = "classes"
    """A label may lie in many pieces, and means the same in the next image."""
    OBJECTS = "objects"
    """A label for each thing, on a background of 0."""
    SUPERPIXELS = "superpixels"
    MASK = "mask"
    IMAGE = "image"
    TABLE = "table"


LABEL_KINDS = (Kind.CLASSES, Kind.OBJECTS, Kind.SUPERPIXELS, Kind.MASK)
NUMBERING_KINDS = (Kind.OBJECTS, Kind.SUPERPIXELS)
"""Those whose ids only tell things apart, and mean nothing in the next image."""


def label_kind(word: object) -> Kind | None:
    """The kind of labels that a word from a file names, if it names one."""
    return next((kind for kind in LABEL_KINDS if kind == word), None)


class LabelClass(NamedTuple):
    """What a label stands for, and its red, green and blue from 0 to 255."""

    name: str
    colour: tuple[int, int, int] | None = None
