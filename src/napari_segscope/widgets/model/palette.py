"""The classes that Annotate starts with, and the colours of those that are added."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import DISTINCT, Colour


class ClassSet(NamedTuple):
    """Named classes, and the one among them that comes out as 0."""

    classes: Mapping[int, LabelClass]
    background: int | None


DEFAULT_CLASSES = ClassSet(
    {1: LabelClass("Background", DISTINCT[0]), 2: LabelClass("Class 2", DISTINCT[1])}, 1
)


def class_set_of(classes: Mapping[int, LabelClass]) -> ClassSet:
    """Saved classes, of which one that is called Background comes out as 0."""
    named = (label for label, each in classes.items() if each.name.casefold() == "background")
    return ClassSet(classes, next(named, None))


def new_class(label: int, taken: Collection[Colour | None]) -> LabelClass:
    """A class with the first colour that is not taken, or none if they all are."""
    return LabelClass(f"Class {label}", next((e for e in DISTINCT if e not in taken), None))
