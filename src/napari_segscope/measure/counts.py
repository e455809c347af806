"""Summarises an image's objects: the count of each class, percent positive and H-score."""

from typing import Any

import pandas as pd

from napari_segscope.core.object_names import class_of
from napari_segscope.measure.stains import h_score

SCORES = ("percent_positive", "h_score", "positive")


def stain_scores(table: pd.DataFrame) -> dict[str, Any]:
    """Return the `SCORES` of a table of objects.

    An empty table's percentage and H-score are NaN.
    """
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
        One row per object, as `regions` gives it. The classes are in its column `name`.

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
    rows = []
    for frame, objects in table.groupby("frame"):
        rows += [{"frame": frame} | row for row in _rows(objects)]
    return pd.DataFrame(rows)


def counts_in_one_row(table: pd.DataFrame) -> dict[str, Any]:
    """Flatten one frame's `class_counts` to one row, with keys such as `tumour regions`."""
    whole, *classes = _rows(table)
    row = {name: whole[name] for name in SCORES if name in whole}
    for each in classes:
        name = each.pop("class")
        row |= {f"{name} {measure}": value for measure, value in each.items()}
    return row


def _rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a summary row for all the objects, followed by one for each class."""
    groups: list[tuple[Any, pd.DataFrame]] = [("all", table)]
    if "name" in table:
        classes = table["name"].fillna("").astype(str).map(class_of)
        groups += [(name, objects) for name, objects in table.groupby(classes) if name]
    rows = []
    for name, objects in groups:
        row = {"class": name, "regions": len(objects)}
        if "positive" in objects:
            row |= stain_scores(objects)
        rows.append(row)
    return rows
