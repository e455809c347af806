"""Recognise DNA stains and RGB colours from the names of channels."""

import re
from collections.abc import Sequence

# A dye may appear anywhere in a name. Dyes are preferred to markers that also show nuclei.
_DYES = re.compile(
    r"(?<![a-z])(dapi|hoechst|hoe|draq|sytox|to-?pro|propidium|ha?ematoxylin|h33342|h33258"
    r"|(sir|spy\d+)-?dna|nuc(blue|red|green|spot)|reddot)(?![a-z])"
)
_MARKERS = re.compile(r"(?<![a-z0-9])h2b(?![a-z0-9])")
# A generic word must be the whole name, since "DNA-PKcs" and "PI3K" are proteins.
_GENERIC_NAMES = re.compile(
    r"((ch|channel|c|w)?[\W_]*\d+)?[\W_]*(dna|nuclei|nucleus|nuclear|nuc|pi)([\W_]*stain)?[\W_\d]*"
)


def dna_channel(names: Sequence[str]) -> int | None:
    """Return the index of the first channel that is named after a DNA stain, or None."""
    for matches in _DYES.search, _GENERIC_NAMES.fullmatch, _MARKERS.search:
        for index, name in enumerate(names):
            if matches(name.casefold()):
                return index
    return None


def are_colours(names: Sequence[str]) -> bool:
    """Return whether the channels are named red, green and blue, in that order."""
    return [name.casefold() for name in names] in (["red", "green", "blue"], ["r", "g", "b"])
