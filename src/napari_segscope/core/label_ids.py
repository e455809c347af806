"""Label ids that are stored as floats, which scaling and resampling leave a hair off."""

from typing import TypeVar, cast

import numpy as np

from napari_segscope.core.parameters import Array

Pixels = TypeVar("Pixels")

# A value may miss its id by this much, and a large one by a few steps of float32.
_TOLERANCE = 1e-3
_RELATIVE_TOLERANCE = 3e-7
_MOST_TOLERANCE = 0.1


def are_nearly_whole(values: Array) -> bool:
    """Whether each float is at most a hair from a whole number. NaN and infinity are left out."""
    with np.errstate(invalid="ignore"):
        misses = np.abs(values - np.rint(values))
    if not (misses > _TOLERANCE).any():
        return True
    allowed = np.clip(_RELATIVE_TOLERANCE * np.abs(values), _TOLERANCE, _MOST_TOLERANCE)
    return not (misses > allowed).any()


def rounded_if_ids(pixels: Pixels) -> Pixels:
    """An array of floats that are all nearly whole, rounded. Anything else comes back as it is.

    So does one that would be left blank, since it may be an image in a large unit.
    """
    if not isinstance(pixels, np.ndarray) or pixels.dtype.kind != "f":
        return pixels
    rounded = np.rint(pixels)
    if np.array_equal(rounded, pixels):
        return pixels
    is_blank = not (np.abs(rounded) > 0).any()
    return cast("Pixels", rounded) if are_nearly_whole(pixels) and not is_blank else pixels
