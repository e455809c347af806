"""Define the classes that Annotate starts with, and colours for added classes."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import DISTINCT, Colour


class ClassSet(NamedTuple):
    """A class set holds named classes, and says which of them becomes label 0."""

    classes: Mapping[int, LabelClass]
    background: int | None


DEFAULT_CLASSES = ClassSet(
    {1: LabelClass("Background", DISTINCT[0]), 2: LabelClass("Class 2", DISTINCT[1])}, 1
)


def class_set_of(classes: Mapping[int, LabelClass]) -> ClassSet:
    """Return saved classes as a set, in which a class named "Background" becomes label 0."""
    named = (
        label
        for label, label_class in classes.items()
        if label_class.name.casefold() == "background"
    )
    return ClassSet(classes, next(named, None))


def new_class(label: int, taken: Collection[Colour | None]) -> LabelClass:
    """Return a class with the first colour that is not taken, or with none if all are taken."""
    free_colours = (colour for colour in DISTINCT if colour not in taken)
    return LabelClass(f"Class {label}", next(free_colours, None))
