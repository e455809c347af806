"""The classes that Annotate starts with, and the colours of those that are added."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from napari_segscope.core.kinds import LabelClass

Colour = tuple[int, int, int]

COLOURS: tuple[Colour, ...] = (
    (86, 180, 233),
    (240, 150, 0),
    (0, 158, 115),
    (220, 50, 200),
    (245, 240, 60),
    (200, 20, 30),
    (50, 70, 240),
    (255, 190, 210),
    (130, 255, 200),
    (130, 80, 30),
    (100, 20, 130),
    (90, 220, 0),
)
"""None is grey, so all show on a micrograph."""


class ClassSet(NamedTuple):
    """Named classes, and the one among them that comes out as 0."""

    classes: Mapping[int, LabelClass]
    background: int | None


FIRST = ClassSet({1: LabelClass("Background", COLOURS[0]), 2: LabelClass("Class 2", COLOURS[1])}, 1)


def new_class(label: int, taken: Collection[Colour | None]) -> LabelClass:
    """A class with the first colour that is not taken, or none if they all are."""
    return LabelClass(f"Class {label}", next((e for e in COLOURS if e not in taken), None))
