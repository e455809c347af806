"""Converts the units of length that files name to millimetres. An unknown unit is never guessed."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from napari_segscope.core.notes import note

# This is the length of each unit in millimetres, under the name that OME-Zarr and napari use.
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
# OME-TIFF writes the units with these symbols.
SYMBOLS = {
    "picometer": "pm",
    "angstrom": "Å",
    "nanometer": "nm",
    "micrometer": "µm",
    "millimeter": "mm",
    "centimeter": "cm",
    "inch": "in",
    "decimeter": "dm",
    "foot": "ft",
    "meter": "m",
    "kilometer": "km",
}


def _folded(spelling: str) -> str:
    """Normalise the spelling of a unit: its case, its Unicode form, "metre" and a plural "s"."""
    folded = unicodedata.normalize("NFKC", spelling).casefold().strip()
    return folded.replace("metre", "meter").removesuffix("s")


# This maps each normalised spelling to its unit. ImageJ writes µ and Å as escape sequences.
_UNITS = (
    {unit: unit for unit in MILLIMETRES}
    | {_folded(symbol): unit for unit, symbol in SYMBOLS.items()}
    | dict.fromkeys(("um", "micron", "\\u00b5m", "\\u03bcm"), "micrometer")
    | dict.fromkeys(("a", "ångström", "\\u00c5", "\\u212b"), "angstrom")
    # `_folded` turns "inches" into "inche".
    | {"inche": "inch", "feet": "foot"}
)


def unit_named(spelling: object) -> str | None:
    """Return the key of `MILLIMETRES` for a spelling, or None if it is not a length."""
    return _UNITS.get(_folded(spelling)) if isinstance(spelling, str) else None


def pixel_size(steps: Sequence[float | None], spellings: Sequence[object]) -> dict[str, Any]:
    """Return a picture's `spacing`, `unit` and `file_units`, from each axis's step and unit.

    The unit is None unless every step is known in a unit of length. Only the ratios of the steps
    are then kept.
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
    missing = " or ".join(
        axis for axis, mm in zip("zyx"[-len(steps) :], lengths, strict=True) if not mm
    )
    note(f"The file gives no step along {missing}, so sizes are in pixels.")
    known = next(length for length in reversed(lengths) if length)
    return {"spacing": _rounded([(mm or known) / known for mm in lengths]), "unit": None}


def steps_in_file_units(spacing: Sequence[float], units: Sequence[str]) -> list[float]:
    """Convert steps in millimetres to the given units. This is the reverse of `pixel_size`."""
    return list(_rounded([mm / MILLIMETRES[unit] for mm, unit in zip(spacing, units, strict=True)]))


def _rounded(steps: Sequence[Any]) -> tuple[float, ...]:
    # Headers hold single precision, so digits beyond the seventh are noise.
    return tuple(float(f"{step:.7g}") for step in steps)
