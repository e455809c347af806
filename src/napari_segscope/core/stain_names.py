"""Telling from the names of channels which one stains DNA, and whether they are colours."""

import re
from collections.abc import Sequence

# These may stand anywhere in a name. A dye comes before a marker that also shows the nuclei.
_DYES = re.compile(
    r"(?<![a-z])(dapi|hoechst|hoe|draq|sytox|to-?pro|propidium|ha?ematoxylin|h33342|h33258"
    r"|(sir|spy\d+)-?dna|nuc(blue|red|green|spot)|reddot)(?![a-z])"
)
_MARKERS = re.compile(r"(?<![a-z0-9])h2b(?![a-z0-9])")
# These must be the whole name, since "DNA-PKcs" and "PI3K" are proteins.
_PLAIN = re.compile(
    r"((ch|channel|c|w)?[\W_]*\d+)?[\W_]*(dna|nuclei|nucleus|nuclear|nuc|pi)([\W_]*stain)?[\W_\d]*"
)


def dna_channel(names: Sequence[str]) -> int | None:
    """The first of the channels whose name is that of a stain for DNA, if any is."""
    for matches in _DYES.search, _PLAIN.fullmatch, _MARKERS.search:
        for index, name in enumerate(names):
            if matches(name.casefold()):
                return index
    return None


def are_colours(names: Sequence[str]) -> bool:
    """Whether channels are named as the red, green and blue in which a section is photographed."""
    return [name.casefold() for name in names] in (["red", "green", "blue"], ["r", "g", "b"])
