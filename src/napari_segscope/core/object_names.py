"""The names of objects whose stain has been scored, as QuPath writes them."""

# QuPath reads "tumour: Positive" as the class "tumour" with the call "Positive".
POSITIVE = "Positive"
NEGATIVE = "Negative"
_SEPARATOR = ": "


def scored_name(name: str, *, is_positive: bool) -> str:
    """An object's class, if it has one, followed by its call."""
    call = POSITIVE if is_positive else NEGATIVE
    return f"{class_of(name)}{_SEPARATOR}{call}" if class_of(name) else call


def class_of(name: str) -> str:
    """An object's name without the call of positive or negative. It may be empty."""
    before, _, last = name.rpartition(_SEPARATOR)
    return before if last in (POSITIVE, NEGATIVE) else name
