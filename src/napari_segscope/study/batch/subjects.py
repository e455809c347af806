"""Building the table of subjects, which has one row for each input, from the main table."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from napari_segscope.core.label_table import SIZES
from napari_segscope.io import bids
from napari_segscope.measure.counts import SCORES

# These columns of the main table count or score objects.
_OBJECT_MEASURES = ("regions", *SCORES)


def _last_word(column: str) -> str:
    return column.rpartition(" ")[2]


def one_row_per_input(table: pd.DataFrame) -> pd.DataFrame:
    """Merge each input's rows into one, with a column for each measure of each class and frame."""
    # One column of sizes is enough if every row has it.
    size = next((name for name in SIZES if name in table and table[name].notna().all()), None)
    sizes = [size] if size else [name for name in SIZES if name in table]
    class_measures = [name for name in table.columns if _last_word(name) in _OBJECT_MEASURES]
    wanted = (
        *_OBJECT_MEASURES,
        *class_measures,
        "dab_threshold",
        *sizes,
        "area_um2",
        "volume_um3",
        "dice",
    )
    measures = [name for name in dict.fromkeys(wanted) if name in table]
    wide: dict[str, dict[str, Any]] = {}
    for row in table.to_dict("records"):
        known = {key: value for key, value in row.items() if not pd.isna(value)}
        if row["input"] not in wide:
            wide[row["input"]] = {"edited": known.get("edited"), "unit": known.get("unit")}
        wide_row = wide[row["input"]]
        title = known.get("name") or ""
        if not title and "label" in known:
            title = f"label {known['label']}"
        frame = f"frame {known['frame']}" if "frame" in known else ""
        for measure in measures:
            if measure not in known:
                continue
            column = " ".join(filter(None, (frame, title, measure)))
            if column in wide_row:
                # Two classes have the same name, so the label tells them apart.
                column = f"{column} ({known.get('label')})"
            wide_row[column] = known[measure]
    subjects = pd.DataFrame.from_dict(wide, orient="index")
    counts = [name for name in subjects.columns if _last_word(name) in ("regions", "positive")]
    return subjects.astype(dict.fromkeys(counts, "Int64"))


def with_subjects(table: pd.DataFrame, names: Mapping[str, bids.BidsName]) -> pd.DataFrame:
    """Insert the columns `subject` and `session` after `input`, if any input has a subject."""
    if any(each.subject for each in names.values()):
        table.insert(1, "subject", [names[name].subject for name in table["input"]])
        table.insert(2, "session", [names[name].session for name in table["input"]])
    return table
