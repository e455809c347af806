"""Finding a tool by what a person types. It imports no method."""

import difflib
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from napari_segscope import catalog
from napari_segscope.widgets.start import offers
from napari_segscope.widgets.start.keywords import KEYWORDS
from napari_segscope.widgets.start.offers import Offer

SUMMARIES = Path(__file__).with_name("summaries.json")
"""The first line of each function's docs, which is written with the manifest."""

_FILLERS = set("a an the of to in on my for and with by from how do i".split())  # noqa: SIM905
_ENDING = re.compile(r"(?<=...)(?:(?<=([a-z]))\1)?(ing|ed|es|s|e)$")
_WEIGHTS = 8, 5, 1
"""Of a word in a title or function name, in the usual words, and in a summary or group."""
_VIEWING = (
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
    """For each tool, the phrases of each weight."""
    summaries = json.loads(SUMMARIES.read_text(encoding="utf-8"))
    rows: dict[str, tuple[Offer, str]] = {}
    panels = (each for each in catalog.PANELS if each.name != "start")
    for each in (*catalog.LABELLING, *panels, *catalog.FUNCTIONS):
        summary = each.summary if isinstance(each, catalog.Panel) else summaries[each.name]
        offer = Offer(each.title, summary, each.name)
        is_taught = each is catalog.TRAIN
        rows[each.name] = replace(offers.TEACH, detail=summary) if is_taught else offer, each.group
    network = catalog.TRAIN_OBJECTS
    rows[network.name] = replace(rows[network.name][0], entry_name="review"), network.group
    rows |= {"outline": (offers.OUTLINE, ""), "save": (offers.SAVE, "")}
    rows |= {"draw_region": (offers.DRAW_REGION, ""), "region": (offers.REGION, "")}
    rows |= {each.tool: (each, "") for each in _VIEWING}
    return {
        offer: ([offer.title, name], KEYWORDS.get(name, "").split(","), [offer.detail, group])
        for name, (offer, group) in rows.items()
    }


def _words(text: str) -> list[str]:
    """Without their endings, so that "stripping" finds "strip"."""
    found = re.findall(r"[^\W_]+", text.casefold().replace("iz", "is"))
    return [_ENDING.sub("", each) for each in found if each not in _FILLERS] or found


def find(text: str) -> list[Offer]:
    """The tools that fit, the best first; all of them for no text."""
    if not (typed := _words(text)):
        return list(_index())
    return _ranked(typed, all) or _ranked(list(map(_respelt, typed)), all) or _ranked(typed, any)


def _ranked(typed: list[str], enough: Callable[[Iterable[float]], bool]) -> list[Offer]:
    scores = {}
    for offer, fields in _index().items():
        phrases = [
            (weight, _words(phrase))
            for weight, field in zip(_WEIGHTS, fields, strict=True)
            for phrase in field
        ]
        fits = [max(weight * _fit(word, words) for weight, words in phrases) for word in typed]
        if enough(fits):
            exact = (weight for weight, words in phrases if "".join(words) == "".join(typed))
            scores[offer] = sum(fits) + max(exact, default=0)
    return sorted(scores, key=lambda offer: -scores[offer])


def _fit(word: str, words: list[str]) -> float:
    """1 for the word itself, and less for its beginning."""
    if word in words or word == "".join(words):
        return 1
    return 0.7 * any(each.startswith(word) for each in (*words, "".join(words)))


def _respelt(word: str) -> str:
    phrases = (phrase for fields in _index().values() for field in fields for phrase in field)
    known = {each for phrase in phrases for each in _words(phrase)}
    return next(iter(difflib.get_close_matches(word, known, n=1, cutoff=0.75)), word)
