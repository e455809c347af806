"""Matches an image's channels to a model's by their names."""

import re
from collections.abc import Sequence

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note

_BETWEEN_WORDS = re.compile(r"[\s_-]+")


def distinctive_names(names: Sequence[str]) -> tuple[str, ...]:
    """Return the names without the words that they all share.

    ImageJ repeats the name of the file in the name of each channel, and the next file has another.
    The result is empty if the names tell no channels apart, or if they are only the numbers that a
    reader gives to unnamed channels.
    """
    words = [_BETWEEN_WORDS.split(name.strip()) for name in names]
    shared = set.intersection(*map(set, words)) if words else set()
    own_words = [" ".join(word for word in each if word not in shared) for each in words]
    distinctive = tuple(own_words if shared and all(own_words) else names)
    are_numbers = list(names) == [str(number) for number in range(len(names))]
    are_unique = len({name.casefold() for name in distinctive}) == len(distinctive)
    return distinctive if len(distinctive) > 1 and are_unique and not are_numbers else ()


def trained_channel_order(trained: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """Return the index of each trained channel in an image, or None to match them by order."""
    numbers = _numbers_by_spelling(names)
    if not trained or not numbers:
        return None
    if _are_all_renamed(trained, names):
        note(
            f"It took the channels by their order: {', '.join(names)} for the taught "
            f"{', '.join(trained)}."
        )
        return None
    missing = _missing_names(trained, names)
    if missing:
        raise SegscopeError(
            f"The model was taught on the channels {', '.join(trained)}, but this image has "
            f"{', '.join(names)} and no {' or '.join(missing)}; give its channels those names, "
            "or teach a new model."
        )
    return [numbers[_spelling(name)] for name in trained]


def can_match(trained: Sequence[str], names: Sequence[str]) -> bool:
    """Tell whether `trained_channel_order` accepts these names."""
    return _are_all_renamed(trained, names) or not _missing_names(trained, names)


def _are_all_renamed(trained: Sequence[str], names: Sequence[str]) -> bool:
    """Tell whether the image has as many channels as the model, but none of the names.

    Planes are often named after the files that they came from, and the next image has others.
    """
    return len(_missing_names(trained, names)) == len(trained) == len(names)


def _missing_names(trained: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the trained names that an image lacks. An image without names lacks none."""
    numbers = _numbers_by_spelling(names)
    return [name for name in trained if numbers and _spelling(name) not in numbers]


def _numbers_by_spelling(names: Sequence[str]) -> dict[str, int]:
    """Return each channel's index, under both its distinctive name and its whole name."""
    distinctive = distinctive_names(names)
    if not distinctive:
        return {}
    numbered = [*enumerate(distinctive), *enumerate(names)]
    return {_spelling(name): number for number, name in numbered}


def _spelling(name: str) -> str:
    """Return a name without differences in case or in the separators between words."""
    return _BETWEEN_WORDS.sub(" ", name.strip()).casefold()
