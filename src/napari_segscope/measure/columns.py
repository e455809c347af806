"""Describes the columns of a measurement table, and converts their units."""

from typing import Literal

import pandas as pd

from napari_segscope.core.label_table import SIZES, with_millilitres
from napari_segscope.measure.intensity import STATISTICS
from napari_segscope.measure.stains import STAIN_COLUMNS

Topic = Literal["size", "position", "shape", "intensity"]

AXIAL_DIAMETERS = ("longest_axial_diameter", "perpendicular_diameter")
_DIAMETERS = (*AXIAL_DIAMETERS, "feret_diameter")

# These columns are in the units of the spacing, raised to this power.
LENGTH_POWERS = {
    "area": 2,
    "volume": 3,
    "nucleus_area": 2,
    "nucleus_volume": 3,
    "cytoplasm_area": 2,
    "cytoplasm_volume": 3,
    "diameter": 1,
    "length": 1,
    "major_axis": 1,
    "minor_axis": 1,
    "perimeter": 1,
    "surface_area": 2,
    **dict.fromkeys(_DIAMETERS, 1),
}

_LENGTHS = ("diameter", "length", "major_axis", "minor_axis")
# These are the shape measurements of 2D and of 3D labels.
SHAPE_COLUMNS = {
    2: (*_LENGTHS, "perimeter", "circularity", "eccentricity", "solidity", *_DIAMETERS),
    3: (*_LENGTHS, "surface_area", "sphericity", *_DIAMETERS),
}

SUPERSCRIPTS = {1: "", 2: "²", 3: "³"}

# An image with pixels smaller than this is taken for a micrograph. Clinical scans have no such
# pixels, and microscopes have hardly any larger ones.
_COARSEST_MICROGRAPH_MM = 0.05
_MICROMETRES_PER_MM = 1000.0

PATIENT_AXES = ("right_mm", "anterior_mm", "superior_mm")


def convert_units(table: pd.DataFrame, unit: str, millimetres: float) -> pd.DataFrame:
    """Convert a table from millimetres to `unit`, and add that unit to the headings.

    One `unit` is `millimetres` long. Volumes that stay in mm³ are also given in mL.
    """
    if unit == "mm":
        table = with_millilitres(table)
    powers = {name: power for name, power in LENGTH_POWERS.items() if name in table}
    converted = {name: table[name] / millimetres**power for name, power in powers.items()}
    headings = {name: f"{name} ({unit}{SUPERSCRIPTS[power]})" for name, power in powers.items()}
    return table.assign(**converted).rename(columns=headings)


def with_micrometres(table: pd.DataFrame) -> pd.DataFrame:
    """Add columns in micrometres, such as `area_um2`, to a table that was measured on micrographs.

    The pixel size is inferred from the table itself, so that rows from earlier runs get the columns
    too.
    """
    if not {"unit", "count"} <= set(table):
        return table
    in_millimetres = table["unit"] == "mm"
    pixel_sizes = [
        (table[name] / table["count"]).astype(float) ** (1 / LENGTH_POWERS[name])
        for name in ("area", "volume")
        if name in table
    ]
    if not any((each[in_millimetres] < _COARSEST_MICROGRAPH_MM).any() for each in pixel_sizes):
        return table
    table = table.copy()
    for name in [each for each in table if each in LENGTH_POWERS]:
        power = LENGTH_POWERS[str(name)]
        heading = f"{name}_um{power if power > 1 else ''}"
        if heading not in table:
            values = table[name].where(in_millimetres) * _MICROMETRES_PER_MM**power
            table.insert(list(table).index("unit"), heading, values)
    return table


def topic_of(column: str) -> Topic | None:
    """Return a column's topic, or None for an identifying column or one that is always shown."""
    stem = column.partition("_")[0]
    if column in ("label", "name", "frame", "parent", *STAIN_COLUMNS):
        return None
    if column in SIZES:
        return "size"
    if stem == "position" or column in PATIENT_AXES:
        return "position"
    return "intensity" if stem in STATISTICS else "shape"
