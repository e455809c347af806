"""How numbers, column names and errors are shown, in widgets, the terminal and reports."""

import logging
import math
import re
from numbers import Integral, Real

import pandas as pd

from napari_segscope.core.errors import SegscopeError

_HEADINGS = {
    "^std(?=_|$)": "SD",
    "^dab(?=_|$)": "DAB",
    "^p_holm$": "p (Holm)",
    "h_score$": "H-score",
    "percent_positive$": "% positive",
    "_um2$": " (µm²)",
    "_um3$": " (µm³)",
    "_ml$": " (mL)",
    "_mm$": " (mm)",
    "_": " ",
}
"""Each pattern in a column's name is replaced by these words."""


def number_text(value: object) -> str:
    """Return a cell as text: whole numbers in full, others to at least four significant digits."""
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return ""
        return f"{number:.0f}" if 1000 <= abs(number) < 1e12 else f"{number:#.4g}".rstrip(".")
    return "" if value is None or value is pd.NA else str(value)


def heading_text(column: object) -> str:
    """Return a column's name in words."""
    text = str(column)
    for pattern, words in _HEADINGS.items():
        text = re.sub(pattern, words, text)
    return text


def error_message(error: Exception) -> str:
    """Return the message to show for an error. An unexpected error is logged with its traceback."""
    if isinstance(error, SegscopeError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory for this; work on a region of the image."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
    logging.getLogger(__name__).error("Unexpected error", exc_info=error)
    return f"Something unexpected went wrong ({type(error).__name__}: {error})."
