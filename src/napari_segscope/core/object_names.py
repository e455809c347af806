"""The names and colours of objects that were scored as positive or negative for a stain.

A name has the form that QuPath uses: the object's class, if any, and then the "call", which is
"Positive" or "Negative".
"""

from collections.abc import Mapping

from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import Colour, default_colour

# QuPath reads "tumour: Positive" as the class "tumour" with the call "Positive".
POSITIVE = "Positive"
NEGATIVE = "Negative"
POSITIVE_COLOUR = (235, 40, 40)
NEGATIVE_COLOUR = (50, 110, 255)
_SEPARATOR = ": "
# A class's negative objects have this fraction of white mixed into the class's colour. Negative
# objects are paler in the image too, and a darker shade would look positive.
_NEGATIVE_WHITE = 0.55


def scored_name(name: str, *, is_positive: bool) -> str:
    """Return an object's class, if the object has one, followed by the call."""
    call = POSITIVE if is_positive else NEGATIVE
    return f"{class_of(name)}{_SEPARATOR}{call}" if class_of(name) else call


def scored_class(plain: LabelClass, label: int, *, is_positive: bool) -> LabelClass:
    """Return an object's name and colour after scoring. `plain.name` is empty without a class."""
    name = scored_name(plain.name, is_positive=is_positive)
    if not plain.name:
        return LabelClass(name, POSITIVE_COLOUR if is_positive else NEGATIVE_COLOUR)
    colour = plain.colour or default_colour(label)
    return LabelClass(name, colour if is_positive else negative_colour(colour))


def class_of(name: str) -> str:
    """Return an object's name without the call. The result may be empty."""
    before, _, last = name.rpartition(_SEPARATOR)
    return before if last in (POSITIVE, NEGATIVE) else name


def call_of(name: str) -> str:
    """Return `POSITIVE` or `NEGATIVE`, or an empty string for an object that was not scored."""
    return name.removeprefix(class_of(name)).removeprefix(_SEPARATOR)


def with_class(name: str, new_class: str) -> str:
    """Return an object's name with another class, and the same call."""
    return new_class + name.removeprefix(class_of(name))


def negative_colour(colour: Colour) -> Colour:
    """Return the paler colour for the negative objects of a class with this colour."""
    red, green, blue = (round(each + _NEGATIVE_WHITE * (255 - each)) for each in colour)
    return red, green, blue


def without_calls(classes: Mapping[int, LabelClass]) -> dict[int, LabelClass]:
    """Return the name and colour before scoring, for each object that has a class."""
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
    """Undo `negative_colour`, up to rounding."""
    red, green, blue = (max(round(255 - (255 - each) / (1 - _NEGATIVE_WHITE)), 0) for each in pale)
    return red, green, blue
