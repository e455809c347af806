"""The order in which a subject's sessions took place."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from napari_segscope.io import bids
from napari_segscope.io.formats import natural_key

# Sessions whose labels start with these words come first, in this order.
_EARLY = ("screen", "(base|bl(?![a-z])|pre|before|init|test)")
# Those that start with these come last.
_LATE = "(post|after|follow|fu(?![a-z])|retest)"
# These are the days in each unit of time that a label may have.
_DAYS = {"d(ays?)?": 1, "w(ks?|eeks?)?": 7, "m(os?|onths?)?": 30.4, "y(rs?|ears?)?": 365.25}
_UNTIMED = "The sessions go by their names, as not all have an acq_time in ISO form."


class SessionOrder(NamedTuple):
    """One subject's sessions, the earliest first."""

    sessions: list[str]
    basis: str
    """It is `time` if the data set's tables tell when each took place, and else `name`."""
    doubt: str = ""
    """A sentence, if the tables were meant to tell and do not."""


def order_sessions(files: Mapping[str, Path | None]) -> SessionOrder:
    """Order sessions, given a file of each where one is at hand."""
    by_name = sorted(files, key=_key)
    if len(files) < 2:
        return SessionOrder(by_name, "name")
    times = {session: path and bids.session_time(path) for session, path in files.items()}
    known = {session: time for session, time in times.items() if time}
    if len(known) < len(files):
        has_times = any(bids.is_meant_to_have_time(path) for path in files.values() if path)
        return SessionOrder(by_name, "name", _UNTIMED if has_times else "")
    return SessionOrder(sorted(by_name, key=known.__getitem__), "time")


def _key(session: str) -> tuple[Any, ...]:
    label = session.casefold()
    return _stage(label), bool(re.match(_LATE, label)), _days(label), natural_key(label)


def _stage(label: str) -> int:
    stages = (stage for stage, words in enumerate(_EARLY) if re.match(words, label))
    return next(stages, len(_EARLY))


def _days(label: str) -> float:
    """The time that a label such as `6mo`, `year1` or `post2w` tells, or else 0."""
    label = re.sub(rf"^{_LATE}(up|op)?", "", label)
    for unit, days in _DAYS.items():
        if re.fullmatch(rf"\d+{unit}|{unit}\d+", label):
            return days * int(re.sub(r"\D", "", label))
    return 0
