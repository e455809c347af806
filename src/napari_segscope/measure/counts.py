"""What an image's objects add up to: the count of each class, percent positive and H-score."""

from typing import Any

import pandas as pd

from napari_segscope.core.object_names import class_of
from napari_segscope.measure.stains import h_score

SCORES = ("percent_positive", "h_score", "positive")


def stain_scores(table: pd.DataFrame) -> dict[str, Any]:
    """The `SCORES` of a table of objects. Those of no objects are NaN, and not 0."""
    positive = table["positive"].astype(bool)
    return {
        "percent_positive": float(100 * positive.mean()),
        "h_score": h_score(table),
        "positive": int(positive.sum()),
    }


def class_counts(table: pd.DataFrame) -> pd.DataFrame:
    """Count the objects of each class, and score their stain.

    Parameters
    ----------
    table
        A row an object, as `regions` gives it. The classes are in its column `name`.

    Returns
    -------
    DataFrame
        A row for all objects, whose `class` is "all", and one for each class; in a series, those
        for each `frame`. `regions` is the count. If stains were measured, it has
        `percent_positive`, `h_score` and the number that are `positive`.

    Examples
    --------
    >>> table = pd.DataFrame({"name": ["tumour", "stroma", "tumour"]})
    >>> class_counts(table).to_dict("list")
    {'class': ['all', 'stroma', 'tumour'], 'regions': [3, 1, 2]}
    """
    if "frame" not in table or table.empty:
        return pd.DataFrame(_rows(table))
    frames = table.groupby("frame")
    return pd.DataFrame([{"frame": frame} | row for frame, own in frames for row in _rows(own)])


def counts_in_one_row(table: pd.DataFrame) -> dict[str, Any]:
    """The `class_counts` of one frame side by side, as `h_score` and `tumour regions`."""
    whole, *classes = _rows(table)
    row = {name: whole[name] for name in SCORES if name in whole}
    for each in classes:
        name = each.pop("class")
        row |= {f"{name} {measure}": value for measure, value in each.items()}
    return row


def _rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    groups: list[tuple[Any, pd.DataFrame]] = [("all", table)]
    if "name" in table:
        classes = table["name"].fillna("").astype(str).map(class_of)
        groups += [(name, own) for name, own in table.groupby(classes) if name]
    return [
        {"class": name, "regions": len(own)} | (stain_scores(own) if "positive" in own else {})
        for name, own in groups
    ]
