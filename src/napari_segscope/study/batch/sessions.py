"""The order in which a subject's sessions took place."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from napari_segscope.io import bids
from napari_segscope.io.formats import natural_key

# Sessions whose labels start with these words come first, in this order.
_EARLY = ("screen", "(base|bl(?![a-z])|pre|before|init|test)")
# Sessions whose labels start with these words come last.
_LATE = "(post|after|follow|fu(?![a-z])|retest)"
# These are the days in each unit of time that a label may have.
_DAYS_PER_UNIT = {
    "d(ays?)?": 1,
    "w(ks?|eeks?)?": 7,
    "m(os?|onths?)?": 30.4,
    "y(rs?|ears?)?": 365.25,
}
_NO_TIMES_WARNING = "The sessions go by their names, as not all have an acq_time in ISO form."


class SessionOrder(NamedTuple):
    """One subject's sessions, the earliest first."""

    sessions: list[str]
    basis: str
    """This is `time` if the data set's tables give the time of each session, and else `name`."""
    warning: str = ""
    """A warning if the tables were meant to give the times, but do not give them all."""


def order_sessions(files: Mapping[str, Path | None]) -> SessionOrder:
    """Sort sessions by time, or else by name. `files` gives a file of each, where available."""
    by_name = sorted(files, key=_name_sort_key)
    if len(files) < 2:
        return SessionOrder(by_name, "name")
    times = {session: path and bids.session_time(path) for session, path in files.items()}
    known = {session: time for session, time in times.items() if time}
    if len(known) < len(files):
        has_times = any(bids.is_meant_to_have_time(path) for path in files.values() if path)
        return SessionOrder(by_name, "name", _NO_TIMES_WARNING if has_times else "")
    by_time = sorted(by_name, key=lambda session: known[session])
    return SessionOrder(by_time, "time")


def _name_sort_key(session: str) -> tuple[Any, ...]:
    """Sort early words first and late words last, then by any duration, and then by name."""
    label = session.casefold()
    return _stage(label), bool(re.match(_LATE, label)), _days(label), natural_key(label)


def _stage(label: str) -> int:
    """Return the index of the `_EARLY` pattern that a label matches, or else the next index."""
    stages = (stage for stage, words in enumerate(_EARLY) if re.match(words, label))
    return next(stages, len(_EARLY))


def _days(label: str) -> float:
    """Return the number of days in a label such as `6mo`, `year1` or `post2w`, or else 0."""
    label = re.sub(rf"^{_LATE}(up|op)?", "", label)
    for unit, days in _DAYS_PER_UNIT.items():
        if re.fullmatch(rf"\d+{unit}|{unit}\d+", label):
            return days * int(re.sub(r"\D", "", label))
    return 0
