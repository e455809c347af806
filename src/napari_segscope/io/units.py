"""Units of length as files spell them, and pixel sizes that are the file's or unknown."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from napari_segscope.core.notes import note

MILLIMETRES = {
    "picometer": 1e-9,
    "angstrom": 1e-7,
    "nanometer": 1e-6,
    "micrometer": 1e-3,
    "millimeter": 1.0,
    "centimeter": 10.0,
    "inch": 25.4,
    "decimeter": 100.0,
    "foot": 304.8,
    "meter": 1e3,
    "kilometer": 1e6,
}
"""By the names that OME-Zarr and napari give the units."""
SYMBOLS = dict(
    zip(MILLIMETRES, ("pm", "Å", "nm", "µm", "mm", "cm", "in", "dm", "ft", "m", "km"), strict=True)
)
"""As OME-TIFF writes them."""


def _folded(spelling: str) -> str:
    folded = unicodedata.normalize("NFKC", spelling).casefold().strip()
    return folded.replace("metre", "meter").removesuffix("s")


_UNITS = (
    {unit: unit for unit in MILLIMETRES}
    | {_folded(symbol): unit for unit, symbol in SYMBOLS.items()}
    | dict.fromkeys(("um", "micron", "\\u00b5m", "\\u03bcm"), "micrometer")  # ImageJ escapes µ
    | dict.fromkeys(("a", "ångström", "\\u00c5", "\\u212b"), "angstrom")
    | {"inche": "inch", "feet": "foot"}
)


def unit_named(spelling: object) -> str | None:
    """The key of `MILLIMETRES` that a file means; None for pixels and all that is no length."""
    return _UNITS.get(_folded(spelling)) if isinstance(spelling, str) else None


def pixel_size(steps: Sequence[float | None], spellings: Sequence[object]) -> dict[str, Any]:
    """The `spacing`, `unit` and `file_units` of a picture, from each axis's step and unit.

    Unless every step is known in a unit of length there is no size, only proportions.
    """
    units = [unit_named(spelling) for spelling in spellings]
    lengths = [
        abs(step) * MILLIMETRES[unit] if step and unit else None
        for step, unit in zip(steps, units, strict=True)
    ]
    if all(lengths):
        return {"spacing": _rounded(lengths), "unit": "mm", "file_units": tuple(units)}
    if not any(lengths):
        return {"spacing": _rounded([abs(step or steps[-1] or 1) for step in steps]), "unit": None}
    missing = " or ".join(a for a, mm in zip("zyx"[-len(steps) :], lengths, strict=True) if not mm)
    note(f"The file gives no step along {missing}, so sizes are in pixels.")
    known = next(length for length in reversed(lengths) if length)
    return {"spacing": _rounded([(mm or known) / known for mm in lengths]), "unit": None}


def steps_in_file_units(spacing: Sequence[float], units: Sequence[str]) -> list[float]:
    """The reverse of `pixel_size`, for steps in millimetres."""
    return list(_rounded([mm / MILLIMETRES[u] for mm, u in zip(spacing, units, strict=True)]))


def _rounded(steps: Sequence[Any]) -> tuple[float, ...]:
    return tuple(float(f"{step:.7g}") for step in steps)  # headers hold single precision
