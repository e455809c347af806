"""The columns that every table of labels shares: a label's name, its size and its millilitres."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from napari_segscope.core.grid import Grid
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array

SIZES = ("volume_ml", "volume", "area", "count")
"""The columns that tell a label's size, the most telling first."""

_CUBIC_MM_PER_ML = 1000


def millilitres(cubic_mm: Any) -> Any:
    """A volume, or several, in millilitres."""
    return cubic_mm / _CUBIC_MM_PER_ML


def size_columns(counts: Array, grid: Grid) -> dict[str, Array]:
    """`count`, and `area` or `volume` in the units of the grid's spacing."""
    return {"count": counts.astype(np.int64), grid.size_name: counts * grid.pixel_size}


def with_millilitres(table: pd.DataFrame) -> pd.DataFrame:
    """A table whose `volume` is in cubic millimetres, with `volume_ml` before its other sizes."""
    if "volume" not in table or "volume_ml" in table:
        return table
    first_size = next(place for place, name in enumerate(table) if name in SIZES)
    table = table.copy()
    table.insert(first_size, "volume_ml", millilitres(table["volume"]))
    return table


def with_names(table: pd.DataFrame, classes: Mapping[int, str | LabelClass]) -> pd.DataFrame:
    """The table with each label's name after `label`, in place of any earlier names.

    It stays as it is where no class has a name.
    """
    names = {label: each if isinstance(each, str) else each.name for label, each in classes.items()}
    if not any(names.values()):
        return table
    table = table.drop(columns="name", errors="ignore")
    column = [names.get(label, "") for label in table["label"].tolist()]
    table.insert(list(table).index("label") + 1, "name", column)
    return table
