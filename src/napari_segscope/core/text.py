"""How numbers and column names are shown to people, in widgets, the terminal and reports."""

import math
from numbers import Integral, Real

import pandas as pd

_HEADINGS = {"volume_ml": "volume (mL)", "std": "SD"}


def number_text(value: object) -> str:
    """A cell as text: whole numbers in full, others to four significant digits or more."""
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return ""
        return f"{number:.0f}" if 1000 <= abs(number) < 1e12 else f"{number:#.4g}".rstrip(".")
    return "" if value is None or value is pd.NA else str(value)


def heading_text(column: object) -> str:
    """A column's name in words."""
    return _HEADINGS.get(str(column), str(column).replace("_", " "))
