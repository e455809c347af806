"""The names of objects whose stain has been scored, as QuPath writes them."""

from collections.abc import Mapping

from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import Colour, default_colour

# QuPath reads "tumour: Positive" as the class "tumour" with the call "Positive".
POSITIVE = "Positive"
NEGATIVE = "Negative"
POSITIVE_COLOUR = (235, 40, 40)
NEGATIVE_COLOUR = (50, 110, 255)
_SEPARATOR = ": "
# The negative objects of a class have this share of white in its colour. They are paler in the
# image too, whereas a darker shade would look like a positive object under the full colour.
_NEGATIVE_WHITE = 0.55


def scored_name(name: str, *, is_positive: bool) -> str:
    """An object's class, if it has one, followed by its call."""
    call = POSITIVE if is_positive else NEGATIVE
    return f"{class_of(name)}{_SEPARATOR}{call}" if class_of(name) else call


def scored_class(plain: LabelClass, label: int, *, is_positive: bool) -> LabelClass:
    """An object's name and colour with its call. Without a class, `plain` has an empty name."""
    name = scored_name(plain.name, is_positive=is_positive)
    if not plain.name:
        return LabelClass(name, POSITIVE_COLOUR if is_positive else NEGATIVE_COLOUR)
    own = plain.colour or default_colour(label)
    return LabelClass(name, own if is_positive else negative_colour(own))


def class_of(name: str) -> str:
    """An object's name without the call of positive or negative. It may be empty."""
    before, _, last = name.rpartition(_SEPARATOR)
    return before if last in (POSITIVE, NEGATIVE) else name


def call_of(name: str) -> str:
    """`POSITIVE` or `NEGATIVE`, or empty for an object that was not scored."""
    return name.removeprefix(class_of(name)).removeprefix(_SEPARATOR)


def with_class(name: str, new_class: str) -> str:
    """An object's name with another class, and the same call."""
    return new_class + name.removeprefix(class_of(name))


def negative_colour(colour: Colour) -> Colour:
    """That of the negative objects of a class that has this colour."""
    red, green, blue = (round(each + _NEGATIVE_WHITE * (255 - each)) for each in colour)
    return red, green, blue


def without_calls(classes: Mapping[int, LabelClass]) -> dict[int, LabelClass]:
    """The objects that have a class, as they were before they were called positive or negative."""
    full_colours = {
        class_of(name): colour for name, colour in classes.values() if not _is_negative(name)
    }
    plain = {}
    for label, (name, colour) in classes.items():
        if class_of(name):
            if colour is not None and _is_negative(name):
                colour = full_colours.get(class_of(name)) or _full_colour(colour)
            plain[label] = LabelClass(class_of(name), colour)
    return plain


def _is_negative(name: str) -> bool:
    return name == scored_name(name, is_positive=False)


def _full_colour(pale: Colour) -> Colour:
    """The reverse of `negative_colour`, but for rounding."""
    red, green, blue = (max(round(255 - (255 - each) / (1 - _NEGATIVE_WHITE)), 0) for each in pale)
    return red, green, blue
