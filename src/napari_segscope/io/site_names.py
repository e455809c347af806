"""Finds, from their names, the files that may be the channels of one site.

A site is one field of view of a microscope. Many microscopes save each channel of a site as a
separate file, with names such as `A01_s1_w1.tif` and `A01_s1_w2.tif`.

A "stem" is a file's name without its extension. The "channel word" is the part in which the stems
of a site differ, such as `w1` or `DAPI`.
"""

import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from napari_segscope.core.stain_names import dna_channel
from napari_segscope.io import formats
from napari_segscope.io.inference import COMPANION_ROLES, Role, is_named_as


class Evidence(Enum):
    """How strongly the names alone suggest that a set of files are channels."""

    SURE = auto()
    """The files are joined if they are grey images of one shape."""
    LIKELY = auto()
    """The files are joined if their pixels show the same field. Otherwise the user is asked."""
    DOUBTFUL = auto()
    """The files may equally be days or conditions, so the user is asked."""
    UNLIKELY = auto()
    """The files stay separate. Only if their pixels show the same field is the user asked."""


class NamedSite(NamedTuple):
    """File names that differ only in a word that may stand for a channel."""

    name: str
    """The part of the name that all the files share."""
    channels: dict[str, str]
    """Each file's stem by its channel word, in the order of the channels."""
    evidence: Evidence


_NO_LETTER_BEFORE = r"(?<![^\W\d_])"
_NO_LETTER_AFTER = r"(?![^\W\d_])"
_SEPARATORS = "_-. "
_DYES = (
    r"dapi|hoechst(?:333?\d+)?|hoe|draq5|dna|[cegmy]{0,2}[bcgry]fp|fitc|tritc|cy[2357]|mcherry|"
    r"tdtomato|dsred|tx?red|texas ?red|(?:af|alexa|atto)\d{3}|phalloidin|actin|tubulin|g?h2ax|"
    r"53bp1|edu|brdu|ki-?67|wga|mito|red|green|blue|farred|bf|dic|phase|brightfield|"
    r"(?:405|488|555|561|568|594|633|640|647)nm"
)
_DYE = re.compile(_DYES, re.IGNORECASE)
_WAVELENGTHS = {"405", "488", "555", "561", "568", "594", "633", "640", "647"}
# Microscopes export merged images with these names beside the channels.
_OVERLAYS = re.compile("merged?|overlay|composite|rgb|thumb", re.IGNORECASE)
# These pairs of letters stand for sides, sexes or orientations, and not for channels.
_OPPOSITES = ({"l", "r"}, {"f", "m"}, {"a", "p"}, {"h", "v"}, {"b", "t"})
# A site has at most this many channels. Longer sets are more likely wells or days. Chosen by hand.
_MAX_CHANNELS = 8

# In each pattern the group `word` names the channel, and the whole match is left out of the site's
# name. They are tried in this order, since `r01c02-ch1` has a column and a channel.
_NUMBERED = tuple(
    (re.compile(pattern), evidence)
    for pattern, evidence in (
        # Leica, Opera and many others.
        (rf"(?i){_NO_LETTER_BEFORE}(?P<word>ch(?:an|annel)?[_ -]?\d{{1,2}})(?!\d)", Evidence.SURE),
        # ImageXpress follows the wavelength with a UUID, and MetaMorph with the filter's name.
        (r"_(?P<word>w\d)[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}", Evidence.SURE),
        (r"(?<=[_-])(?P<word>w\d(?:[^\W\d_][^_]*)?)(?![^_-])", Evidence.SURE),
        # Cellomics numbers the field and then the dye, as in `f00d1`.
        (r"(?i)(?<=f\d\d)(?P<word>d\d)$", Evidence.SURE),
        # Yokogawa numbers the action along with the channel.
        (r"A\d\d(?=Z\d+(?P<word>C\d\d)$)", Evidence.SURE),
        # ImageJ's Split Channels.
        (r"^(?P<word>C\d)-", Evidence.SURE),
        # Zeiss and Nikon. After a row's number, as in `r01c02`, the c stands for a column.
        (
            rf"(?<!r\d)(?<!r\d\d){_NO_LETTER_BEFORE}(?P<word>c\d{{1,2}})(?:_ORG)?(?!\d)",
            Evidence.LIKELY,
        ),
        (rf"(?i){_NO_LETTER_BEFORE}(?P<word>[cdw]\d)$", Evidence.DOUBTFUL),
    )
)
_WORD = re.compile(r"[^\W_]+")
# These DNA stains are also looked for within longer words.
_DNA_WITHIN = re.compile("dapi|hoechst|hoe|draq5", re.IGNORECASE)
_LAST_LETTER = re.compile(rf"(?<=[_\-. ])(?P<word>[A-Za-z]){_NO_LETTER_AFTER}$")


def named_sites(stems: Collection[str]) -> list[NamedSite]:
    """Return the sets of one folder's file stems that may be sites. No stem is in two sets."""
    unassigned = set(stems)
    sites: list[NamedSite] = []

    def accept(found: Iterator[NamedSite]) -> None:
        """Accept each site whose files are all still unassigned."""
        for site in list(found):
            if unassigned.issuperset(site.channels.values()):
                unassigned.difference_update(site.channels.values())
                sites.append(site)

    *instrument_patterns, last_resort = _NUMBERED
    for pattern, evidence in instrument_patterns:
        accept(_numbered(unassigned, pattern, evidence))
    accept(_by_stain(unassigned))
    accept(_by_stain_within(unassigned))
    accept(_numbered(unassigned, *last_resort))
    accept(_by_letter(unassigned))
    return sites


def _groups(
    stems: Collection[str], pattern: re.Pattern[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the shared name and channels of stems that differ only in a pattern's last match."""
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for stem in sorted(stems):
        matches = list(pattern.finditer(stem))
        if not matches:
            continue
        match = matches[-1]
        # The word may lie beyond the match, if the pattern looks ahead.
        before_word = stem[match.end() : match.start("word")]
        after_word = stem[max(match.end(), match.end("word")) :]
        groups[stem[: match.start()], before_word + after_word][match["word"]] = stem
    for (before, after), channels in groups.items():
        if 1 < len(channels) <= _MAX_CHANNELS:
            yield _site_name(before, after), _in_order(channels)


def _numbered(
    stems: Collection[str], pattern: re.Pattern[str], evidence: Evidence
) -> Iterator[NamedSite]:
    """Yield the sites whose channels are numbered in the style of one pattern."""
    for name, channels in _groups(stems, pattern):
        numbers = sorted(int(re.findall(r"\d+", word)[0]) for word in channels)
        counts_up = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        if numbers[-1] > _MAX_CHANNELS:
            continue
        if counts_up or next(iter(channels)).lower().startswith("ch"):
            yield NamedSite(name, channels, evidence)
        else:
            # Numbers with a gap may be weeks 1, 2 and 4, or the channels of a site that has lost a
            # file.
            yield NamedSite(name, channels, Evidence.DOUBTFUL)


def _by_stain(stems: Collection[str]) -> Iterator[NamedSite]:
    """Yield the sites whose names differ in one whole word, which is a stain in at least one."""
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for stem in sorted(stems):
        for match in _WORD.finditer(stem):
            if _may_be_stain(match[0]):
                groups[stem[: match.start()], stem[match.end() :]][match[0]] = stem
    sites = []
    for (before, after), channels in groups.items():
        evidence = _evidence_of_stains(list(channels))
        if evidence is not None:
            sites.append(NamedSite(_site_name(before, after), _in_order(channels), evidence))
    # The surest sites come first. In `GFP_DAPI` and `RFP_DAPI`, the first word names the sample.
    yield from sorted(sites, key=lambda site: site.evidence.value)


def _by_stain_within(stems: Collection[str]) -> Iterator[NamedSite]:
    """Yield the sites whose names have no separators, and differ where one has a DNA stain."""
    around_dna = {
        (stem[: match.start()], stem[match.end() :])
        for stem in stems
        for match in _DNA_WITHIN.finditer(stem)
    }
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for start, n_after in sorted({(len(before), len(after)) for before, after in around_dna}):
        for stem in sorted(stems):
            end = max(len(stem) - n_after, 0)
            word = stem[start:end]
            is_word = word.isalnum() and word[0].isalpha() and _may_be_stain(word)
            if is_word and (stem[:start], stem[end:]) in around_dna:
                groups[stem[:start], stem[end:]][word] = stem
    for (before, after), channels in groups.items():
        evidence = _evidence_of_stains(list(channels))
        if evidence is not None:
            # Letters within a word may spell a stain by chance, as in `shoe`.
            evidence = evidence if evidence is Evidence.SURE else Evidence.UNLIKELY
            yield NamedSite(_site_name(before, after), _in_order(channels), evidence)


def _may_be_stain(word: str) -> bool:
    is_other_file = is_named_as(word, Role.FINDING, *COMPANION_ROLES) or _OVERLAYS.fullmatch(word)
    return not is_other_file and (not word.isdigit() or word in _WAVELENGTHS)


def _evidence_of_stains(words: Sequence[str]) -> Evidence | None:
    if not 1 < len(words) <= _MAX_CHANNELS:
        return None
    n_dyes = sum(bool(_DYE.fullmatch(word)) or word in _WAVELENGTHS for word in words)
    has_dna = dna_channel(words) is not None
    if has_dna:
        return Evidence.SURE if n_dyes == len(words) else Evidence.LIKELY
    if n_dyes == len(words):
        return Evidence.LIKELY
    return Evidence.UNLIKELY if n_dyes else None


def _by_letter(stems: Collection[str]) -> Iterator[NamedSite]:
    """Yield the sites whose names end in initials, such as D, F and R.

    Letters in alphabetical order more likely count samples.
    """
    for name, channels in _groups(stems, _LAST_LETTER):
        letters = sorted(word.lower() for word in channels)
        is_count = "".join(letters) in string.ascii_lowercase or set(letters) <= set("abcdef")
        is_other = is_count or set(letters) in _OPPOSITES
        yield NamedSite(name, channels, Evidence.UNLIKELY if is_other else Evidence.LIKELY)


def _in_order(channels: dict[str, str]) -> dict[str, str]:
    """Sort channels in natural order, except that an unnumbered DNA stain comes first."""
    words = sorted(channels, key=lambda word: formats.natural_key(word.casefold()))
    dna = dna_channel(words)
    if dna is not None and not re.match(r"w\d", words[dna]):
        words.insert(0, words.pop(dna))
    return {word: channels[word] for word in words}


def _site_name(before: str, after: str) -> str:
    parts = before.rstrip(_SEPARATORS), after.lstrip(_SEPARATORS)
    return "_".join(filter(None, parts)) or "site"
