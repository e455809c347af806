"""Choose the columns that a table shows, and format its headings and numbers."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_segscope import catalog
from napari_segscope.core.text import heading_text, number_text
from napari_segscope.measure.columns import LENGTH_POWERS, SUPERSCRIPTS

_SCORE_TITLES = {
    entry.name: entry.title for entry in catalog.ENTRIES if isinstance(entry, catalog.Metric)
}
# With their full names, these two columns would not fit beside a label's name and volume.
_SHORT_TITLES = {
    "longest_axial_diameter": "longest axial",
    "perpendicular_diameter": "perp. axial",
}
_CLASS_VOLUME_SUFFIX = " volume_ml"
_ID_COLUMNS = "label", "frame", "rank"
# If the median volume is below this many millilitres, cubic units are easier to read.
MIN_MILLILITRES = 0.1
# A column that would need more decimals than this is written with significant digits instead.
_MAX_DECIMALS = 5
# A number of this size or more is written with significant digits instead of in full.
_MAX_WITHOUT_EXPONENT = 1e12
# This many columns from the left matter most, such as a label, its name and its size.
FIRST_COLUMNS = 3
# A study's columns are sorted by these ranks. Most others, such as a class's size, have rank 0.
_STUDY_RANKS = {
    "input": -4,
    "status": -3,
    "lesion_count": -2,
    "lesion_ml": -2,
    "percent_positive": -2,
    "h_score": -1,
    "intracranial_ml": -1,
    "brain_ml": -1,
    "warnings": 2,
    "note": 2,
    "reviewer": 2,
    "edited": 3,
    "unit": 3,
}
# The background's size has this rank, and so has a size that is also given in micrometres.
_MINOR_SIZE_RANK = 1


def sort_study_columns(names: Iterable[str]) -> list[str]:
    """Return the columns of a study's table with the results first, since only a few fit."""
    names = list(names)

    def rank(name: str) -> int:
        has_micrometres = f"{name}_um2" in names or f"{name}_um3" in names
        if has_micrometres or name.startswith("Background "):
            return _MINOR_SIZE_RANK
        return _STUDY_RANKS.get(name, 0)

    return sorted(names, key=rank)


def informative_columns(frame: pd.DataFrame) -> list[str]:
    """Return the columns that are not empty, with only one of the columns that give a size."""
    names = [name for name in frame.columns if frame.empty or _has_values(frame[name])]
    sizes = [name for name in names if name.partition(" (")[0] in ("area", "volume")]
    if "volume_ml" in names:
        is_large = not sizes or frame["volume_ml"].median() >= MIN_MILLILITRES
        repeated = {"count", *sizes} if is_large else {"count", "volume_ml"}
    else:
        repeated = {"count"} if sizes else set()
    if _shared_unit(frame) and any(map(_length_power, names)):
        # The headings say the unit.
        repeated.add("unit")
    return [name for name in names if name not in repeated]


def _has_values(column: pd.Series) -> bool:
    return bool(column.dropna().ne("").any())


def _shared_unit(frame: pd.DataFrame) -> str | None:
    """Return the value of the column `unit`, if all rows that have one agree."""
    units = frame["unit"].dropna().unique() if "unit" in frame else []
    return str(units[0]) if len(units) == 1 else None


def _length_power(name: str) -> int | None:
    """Return 1 for a length, 2 for an area and 3 for a volume. A class's name may come first."""
    return LENGTH_POWERS.get(str(name).rpartition(" ")[2])


class ColumnWidth(NamedTuple):
    """The tuple holds the widths, in pixels, that one column of a table can be given."""

    narrowest: int
    """The column is still readable at this width, if its text is wrapped."""
    natural: int
    """The column needs this width to show each cell on one line."""


def fitted_widths(
    columns: Mapping[str, ColumnWidth], available: int, n_first: int
) -> dict[str, int]:
    """Return the widths of as many columns from the left as fit, and leave the others out.

    Text is wrapped only if the first `n_first` columns would not fit otherwise.
    """
    first = list(columns)[:n_first]
    widths = {name: column.natural for name, column in columns.items()}
    if sum(widths[name] for name in first) > available:
        widths = {name: column.narrowest for name, column in columns.items()}
        # A name on fewer lines matters more than a further column.
        for name in first:
            free = max(available - sum(widths[other] for other in first), 0)
            widths[name] = min(columns[name].natural, widths[name] + free)
    shown = list(columns)[: _count_fitting(widths, available)]
    extra = max(available - sum(widths[name] for name in shown), 0) // max(len(shown), 1)
    return {name: widths[name] + extra for name in shown}


def _count_fitting(widths: Mapping[str, int], available: int) -> int:
    """Return how many columns fit from the left, keeping the channels of a measurement together."""
    measurements = [str(name).partition("_")[0] for name in widths]
    count = max(sum(total <= available for total in accumulate(widths.values())), 1)
    is_split = count < len(measurements) and measurements[count - 1] == measurements[count]
    start = measurements.index(measurements[count]) if is_split else count
    return start if start > FIRST_COLUMNS else count


def heading(frame: pd.DataFrame, name: str) -> str:
    """Return a column's name in words, with its unit where the table gives it away."""
    if name in ("area", "volume") and "count" in frame and (frame[name] == frame["count"]).all():
        return f"{name} ({'pixels' if name == 'area' else 'voxels'})"
    if name == "count":
        return "pixel count"
    unit = _shared_unit(frame)
    power = _length_power(name)
    if unit and power:
        words = _SHORT_TITLES.get(name) or heading_text(name)
        return f"{words} ({_unit_text(unit, power)})"
    if name.endswith(_CLASS_VOLUME_SUFFIX):
        return f"{name.removesuffix(_CLASS_VOLUME_SUFFIX)} (mL)"
    stem = name.partition(" (")[0]
    if stem in _SHORT_TITLES:
        return name.replace(stem, _SHORT_TITLES[stem])
    return _SCORE_TITLES.get(name) or heading_text(name)


def _unit_text(unit: str, power: int) -> str:
    if unit == "pixels":
        return "voxels" if power == 3 else "pixels"
    return unit + SUPERSCRIPTS[power]


def wrapped(text: str) -> str:
    """Return a heading with line breaks before its unit and at its most central space."""
    if " (" in text:
        words, unit = text.rsplit(" (", 1)
        return f"{wrapped(words)}\n({unit}"
    spaces = [position for position, letter in enumerate(text) if letter == " "]
    split = min(spaces, key=lambda position: abs(2 * position - len(text)), default=None)
    return text if split is None else f"{text[:split]}\n{text[split + 1 :]}"


def cell_format(column: pd.Series) -> Callable[[object], str]:
    """Return a function that formats a column's cells, all with as many decimals, to line up."""
    if column.name in (*_ID_COLUMNS, "value") or not pd.api.types.is_any_real_numeric_dtype(column):
        return number_text
    values = np.abs(column.to_numpy(float, na_value=np.nan))
    values = values[np.isfinite(values) & (values > 0)]
    decimals = 0
    if (values % 1).any():
        # The largest value gets four significant digits, and the median gets three.
        largest_exponent = math.floor(math.log10(values.max()))
        median_exponent = math.floor(math.log10(np.median(values)))
        decimals = max(3 - largest_exponent, 2 - median_exponent, 0)

    def text(value: object) -> str:
        number = float(value) if isinstance(value, Real) else math.nan
        if math.isnan(number) or abs(number) >= _MAX_WITHOUT_EXPONENT:
            return number_text(value)
        if 0 < abs(number) < 10**-decimals:
            return f"{number:.1g}"
        return f"{number:,.{decimals}f}"

    return text if decimals <= _MAX_DECIMALS else number_text
