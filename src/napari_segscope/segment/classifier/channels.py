"""Matching an image's channels to a model's by their names."""

import re
from collections.abc import Sequence

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note

_BETWEEN_WORDS = re.compile(r"[\s_-]+")


def distinctive_names(names: Sequence[str]) -> tuple[str, ...]:
    """The names without the words that they all have, or none if they tell no channels apart.

    ImageJ repeats the name of the file in that of each channel, and the next file has another.
    A reader calls a channel that has no name by its number.
    """
    words = [_BETWEEN_WORDS.split(name.strip()) for name in names]
    shared = set.intersection(*map(set, words)) if words else set()
    own_words = [" ".join(word for word in each if word not in shared) for each in words]
    kept = tuple(own_words if shared and all(own_words) else names)
    are_numbers = list(names) == [str(number) for number in range(len(names))]
    are_unique = len({name.casefold() for name in kept}) == len(kept)
    return kept if len(kept) > 1 and are_unique and not are_numbers else ()


def trained_channel_order(taught: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """The number of each taught channel among an image's, or None if they count by order."""
    numbers = _numbers_by_spelling(names)
    if not taught or not numbers:
        return None
    if _are_all_renamed(taught, names):
        note(
            f"It took the channels by their order: {', '.join(names)} for the taught "
            f"{', '.join(taught)}."
        )
        return None
    missing = _missing_names(taught, names)
    if missing:
        raise SegscopeError(
            f"The model was taught on the channels {', '.join(taught)}, but this image has "
            f"{', '.join(names)} and no {' or '.join(missing)}; give its channels those names, "
            "or teach a new model."
        )
    return [numbers[_spelling(name)] for name in taught]


def can_match(taught: Sequence[str], names: Sequence[str]) -> bool:
    """Whether `trained_channel_order` accepts these names."""
    return _are_all_renamed(taught, names) or not _missing_names(taught, names)


def _are_all_renamed(taught: Sequence[str], names: Sequence[str]) -> bool:
    """Planes are often named after the files that they came from, and the next image has others."""
    return len(_missing_names(taught, names)) == len(taught) == len(names)


def _missing_names(taught: Sequence[str], names: Sequence[str]) -> list[str]:
    """The taught names that an image lacks. One without any names lacks none."""
    numbers = _numbers_by_spelling(names)
    return [name for name in taught if numbers and _spelling(name) not in numbers]


def _numbers_by_spelling(names: Sequence[str]) -> dict[str, int]:
    """Each channel goes by its distinctive name and by its whole name."""
    distinctive = distinctive_names(names)
    if not distinctive:
        return {}
    numbered = [*enumerate(distinctive), *enumerate(names)]
    return {_spelling(name): number for number, name in numbered}


def _spelling(name: str) -> str:
    return _BETWEEN_WORDS.sub(" ", name.strip()).casefold()
