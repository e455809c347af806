"""What the columns of a table of regions are about, and in which power of length."""

from typing import Literal

import pandas as pd

from napari_segscope.core.label_table import SIZES, with_millilitres
from napari_segscope.measure.intensity import STATISTICS

Topic = Literal["size", "position", "shape", "intensity"]

AXIAL_DIAMETERS = ("longest_axial_diameter", "perpendicular_diameter")
_DIAMETERS = (*AXIAL_DIAMETERS, "feret_diameter")

POWERS = {
    "area": 2,
    "volume": 3,
    "diameter": 1,
    "length": 1,
    "major_axis": 1,
    "minor_axis": 1,
    "perimeter": 1,
    "surface_area": 2,
    **dict.fromkeys(_DIAMETERS, 1),
}
"""The columns that are in the units of the spacing."""

_LENGTHS = ("diameter", "length", "major_axis", "minor_axis")
SHAPES = {
    2: (*_LENGTHS, "perimeter", "circularity", "eccentricity", "solidity", *_DIAMETERS),
    3: (*_LENGTHS, "surface_area", "sphericity", *_DIAMETERS),
}
"""The measures of shape, by the number of axes."""

SIGNS = {1: "", 2: "²", 3: "³"}

PATIENT_AXES = ("right_mm", "anterior_mm", "superior_mm")


def in_unit(table: pd.DataFrame, unit: str, millimetres: float) -> pd.DataFrame:
    """A table in millimetres as one in a unit of so many, with that unit in its headings.

    Volumes that stay in mm³ are given in mL as well.
    """
    if unit == "mm":
        table = with_millilitres(table)
    powers = {name: power for name, power in POWERS.items() if name in table}
    table = table.assign(**{name: table[name] / millimetres**n for name, n in powers.items()})
    return table.rename(columns={name: f"{name} ({unit}{SIGNS[n]})" for name, n in powers.items()})


def topic_of(column: str) -> Topic | None:
    """None for a column that says which label a row is of."""
    stem = column.partition("_")[0]
    if column in ("label", "name", "frame", "parent"):
        return None
    if column in SIZES:
        return "size"
    if stem == "position" or column in PATIENT_AXES:
        return "position"
    return "intensity" if stem in STATISTICS else "shape"
