"""Which columns of a table are worth their room, and how their headings and numbers read."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate
from numbers import Real

import numpy as np
import pandas as pd

from napari_segscope import catalog
from napari_segscope.core.text import heading_text, number_text

_SCORE_TITLES = {e.name: e.title for e in catalog.ENTRIES if isinstance(e, catalog.Metric)}
# With their full names, these two would not fit beside a label's name and volume.
_SHORT_TITLES = {"longest_axial_diameter": "longest axial", "perpendicular_diameter": "perp. axial"}
_OF_A_CLASS = " volume_ml"
_IDS = "label", "frame", "rank"
MIN_MILLILITRES = 0.1
"""Where most things are smaller, cubic units read better."""
_MOST_DECIMALS = 5
_LARGEST_IN_FULL = 1e12
FIRST_COLUMNS = 3
"""Those that a table is read for, such as a label, its name and its size."""


def informative_columns(frame: pd.DataFrame) -> list[str]:
    """The columns without those that are empty, and with one measure of size in place of three."""
    names = [name for name in frame.columns if frame.empty or frame[name].notna().any()]
    sizes = [name for name in names if name.partition(" (")[0] in ("area", "volume")]
    if "volume_ml" in names:
        is_large = not sizes or frame["volume_ml"].median() >= MIN_MILLILITRES
        repeated = {"count", *sizes} if is_large else {"count", "volume_ml"}
    else:
        repeated = {"count"} if sizes else set()
    return [name for name in names if name not in repeated]


def count_fitting(widths: Mapping[str, int], room: int) -> int:
    """How many columns to show from the left. The channels of one measure come or go together."""
    measures = [str(name).partition("_")[0] for name in widths]
    count = max(sum(total <= room for total in accumulate(widths.values())), 1)
    is_split = count < len(measures) and measures[count - 1] == measures[count]
    start = measures.index(measures[count]) if is_split else count
    return start if start > FIRST_COLUMNS else count


def heading(frame: pd.DataFrame, name: str) -> str:
    """A column's name in words, and for a size that only counts pixels, with that as its unit."""
    if name in ("area", "volume") and "count" in frame and (frame[name] == frame["count"]).all():
        return f"{name} ({'pixels' if name == 'area' else 'voxels'})"
    if name.endswith(_OF_A_CLASS):
        return f"{name.removesuffix(_OF_A_CLASS)} (mL)"
    stem = name.partition(" (")[0]
    if stem in _SHORT_TITLES:
        return name.replace(stem, _SHORT_TITLES[stem])
    return _SCORE_TITLES.get(name) or heading_text(name)


def wrapped(text: str) -> str:
    """A heading, broken before its unit and at the space nearest to the middle of its words."""
    if " (" in text:
        words, unit = text.rsplit(" (", 1)
        return f"{wrapped(words)}\n({unit}"
    spaces = [place for place, letter in enumerate(text) if letter == " "]
    at = min(spaces, key=lambda place: abs(2 * place - len(text)), default=None)
    return text if at is None else f"{text[:at]}\n{text[at + 1 :]}"


def cell_format(column: pd.Series) -> Callable[[object], str]:
    """What writes a column's cells. Like quantities get as many decimals each, to line up."""
    if column.name in (*_IDS, "value") or not pd.api.types.is_any_real_numeric_dtype(column):
        return number_text
    values = np.abs(column.to_numpy(float, na_value=np.nan))
    values = values[np.isfinite(values) & (values > 0)]
    decimals = 0
    if (values % 1).any():  # four digits of the largest, and three of a usual one
        largest, usual = (math.floor(math.log10(at)) for at in (values.max(), np.median(values)))
        decimals = max(3 - largest, 2 - usual, 0)

    def text(value: object) -> str:
        if not isinstance(value, Real) or not abs(number := float(value)) < _LARGEST_IN_FULL:
            return number_text(value)
        return f"{number:.1g}" if 0 < abs(number) < 10**-decimals else f"{number:,.{decimals}f}"

    return text if decimals <= _MOST_DECIMALS else number_text
