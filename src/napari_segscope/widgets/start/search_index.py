"""Finds tools from the words that a user types.

The search imports no segmentation method, so that Start opens quickly.
"""

import difflib
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from napari_segscope import catalog
from napari_segscope.widgets.start import offers
from napari_segscope.widgets.start.keywords import KEYWORDS
from napari_segscope.widgets.start.offers import Offer

# This file holds the first line of each function's docstring. It is written with the manifest.
SUMMARIES = Path(__file__).with_name("summaries.json")

_STOP_WORDS = set("a an the of to in on my for and with by from how do i".split())  # noqa: SIM905
# This matches a common English ending after at least three letters. It includes the doubled
# consonant of a word such as "stripping".
_ENDING = re.compile(r"(?<=...)(?:(?<=([a-z]))\1)?(ing|ed|es|s|e)$")
# A match scores these weights, which were chosen by hand: 8 in a title or function name, 5 in the
# keywords, and 1 in a summary or group name.
_WEIGHTS = 8, 5, 1
# A typed word that is only the start of a word scores this fraction of a full match.
_PREFIX_SCORE = 0.7
# A misspelt word is replaced by a known word with at least this similarity, from 0 to 1.
_MIN_SPELLING_SIMILARITY = 0.75
_VIEWING_OFFERS = (
    Offer(
        "Window and level",
        "Type them, pick a preset, or drag on the scan with the right button.",
        "orientation",
        tool="window",
    ),
    Offer(
        "Show two scans together",
        "Side by side, blended or as a checkerboard, with one crosshair.",
        "orientation",
        tool="comparison",
    ),
    Offer(
        "Curves over time",
        "Of a 4D scan: the curve under the crosshair, and each label's mean.",
        "orientation",
        tool="curves",
    ),
    Offer(
        "Save the three views",
        "As a PNG with outlines and a scale bar, and with no patient's detail (S).",
        "orientation",
        tool="snapshot",
    ),
)


@cache
def _index() -> dict[Offer, tuple[list[str], ...]]:
    """Return each tool's offer with three lists of phrases, one for each of the `_WEIGHTS`."""
    summaries = json.loads(SUMMARIES.read_text(encoding="utf-8"))
    rows: dict[str, tuple[Offer, str]] = {}
    panels = (each for each in catalog.PANELS if each.name != "start")
    for each in (*catalog.LABELLING, *panels, *catalog.FUNCTIONS):
        summary = each.summary if isinstance(each, catalog.Panel) else summaries[each.name]
        offer = Offer(each.title, summary, each.name)
        if each is catalog.TRAIN:
            offer = replace(offers.TEACH, detail=summary)
        rows[each.name] = offer, each.group
    # The network is trained from the Review dock.
    offer, group = rows[catalog.TRAIN_OBJECTS.name]
    rows[catalog.TRAIN_OBJECTS.name] = replace(offer, entry_name="review"), group
    rows |= {"outline": (offers.OUTLINE, ""), "save": (offers.SAVE, "")}
    rows |= {"draw_region": (offers.DRAW_REGION, ""), "region": (offers.REGION, "")}
    rows |= {each.tool: (each, "") for each in _VIEWING_OFFERS}
    return {
        offer: ([offer.title, name], KEYWORDS.get(name, "").split(","), [offer.detail, group])
        for name, (offer, group) in rows.items()
    }


def _word_stems(text: str) -> list[str]:
    """Split text into words without their endings, so that "stripping" finds "strip"."""
    british = text.casefold().replace("iz", "is")
    words = re.findall(r"[^\W_]+", british)
    stems = [_ENDING.sub("", word) for word in words if word not in _STOP_WORDS]
    return stems or words


def find(text: str) -> list[Offer]:
    """Return the tools that match the text, best first. Empty text returns every tool.

    Tools that match every word are preferred, first as typed and then with the spelling corrected.
    If there are none, tools that match any word are returned.
    """
    typed = _word_stems(text)
    if not typed:
        return list(_index())
    found = _ranked(typed, all)
    if not found:
        found = _ranked([_correct_spelling(word) for word in typed], all)
    if not found:
        found = _ranked(typed, any)
    return found


def _ranked(typed: list[str], is_match: Callable[[Iterable[float]], bool]) -> list[Offer]:
    """Return the matching tools, best first. `is_match` is `all` or `any`, over the typed words."""
    scores = {}
    for offer, fields in _index().items():
        phrases = []
        for weight, field in zip(_WEIGHTS, fields, strict=True):
            phrases += [(weight, _word_stems(phrase)) for phrase in field]
        word_scores = [
            max(weight * _match_score(word, words) for weight, words in phrases) for word in typed
        ]
        if is_match(word_scores):
            # A phrase that equals the whole text adds its weight once more.
            exact = (weight for weight, words in phrases if "".join(words) == "".join(typed))
            scores[offer] = sum(word_scores) + max(exact, default=0)
    return sorted(scores, key=lambda offer: -scores[offer])


def _match_score(word: str, words: list[str]) -> float:
    """Return 1 if a phrase has the word, less if it has a word that starts so, and otherwise 0."""
    candidates = [*words, "".join(words)]
    if word in candidates:
        return 1
    if any(candidate.startswith(word) for candidate in candidates):
        return _PREFIX_SCORE
    return 0


def _correct_spelling(word: str) -> str:
    """Return the most similar word in the index, or the word itself if none is similar."""
    known = set()
    for fields in _index().values():
        for phrase in chain.from_iterable(fields):
            known.update(_word_stems(phrase))
    matches = difflib.get_close_matches(word, known, n=1, cutoff=_MIN_SPELLING_SIMILARITY)
    return matches[0] if matches else word
