"""What the columns of a table of regions are about, and in which power of length."""

from typing import Literal

from napari_segscope.measure.intensity import STATISTICS

Topic = Literal["size", "position", "shape", "intensity"]

POWERS = {
    "area": 2,
    "volume": 3,
    "diameter": 1,
    "length": 1,
    "major_axis": 1,
    "minor_axis": 1,
    "perimeter": 1,
    "surface_area": 2,
}
"""The columns that are in the units of the spacing."""

PATIENT_AXES = ("right_mm", "anterior_mm", "superior_mm")

_SIZES = ("count", "area", "volume", "volume_ml", "diameter")


def topic_of(column: str) -> Topic | None:
    """None for a column that says which label a row is of."""
    stem = column.partition("_")[0]
    if column in ("label", "name", "frame"):
        return None
    if column in _SIZES:
        return "size"
    if stem == "position" or column in PATIENT_AXES:
        return "position"
    return "intensity" if stem in STATISTICS else "shape"
