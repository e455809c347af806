"""The columns that every table of labels shares: a label's name, its size and its millilitres."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from napari_segscope.core.grid import Grid
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array

SIZES = ("volume_ml", "volume", "area", "count")
"""The columns that can give a label's size, in order of preference."""

_CUBIC_MM_PER_ML = 1000


def millilitres(cubic_mm: Any) -> Any:
    """Convert one or more volumes from cubic millimetres to millilitres."""
    return cubic_mm / _CUBIC_MM_PER_ML


def size_columns(counts: Array, grid: Grid) -> dict[str, Array]:
    """Return the columns `count`, and `area` or `volume` in the units of the grid's spacing."""
    return {"count": counts.astype(np.int64), grid.size_name: counts * grid.pixel_size}


def with_millilitres(table: pd.DataFrame) -> pd.DataFrame:
    """Add `volume_ml` before the other sizes of a table whose `volume` is in cubic millimetres."""
    if "volume" not in table or "volume_ml" in table:
        return table
    first_size = next(place for place, name in enumerate(table) if name in SIZES)
    table = table.copy()
    table.insert(first_size, "volume_ml", millilitres(table["volume"]))
    return table


def with_names(table: pd.DataFrame, classes: Mapping[int, str | LabelClass]) -> pd.DataFrame:
    """Return the table with a `name` column after `label`, replacing any earlier names.

    The table is unchanged if no class has a name.
    """
    names = {label: each if isinstance(each, str) else each.name for label, each in classes.items()}
    if not any(names.values()):
        return table
    table = table.drop(columns="name", errors="ignore")
    column = [names.get(label, "") for label in table["label"].tolist()]
    table.insert(list(table).index("label") + 1, "name", column)
    return table
