"""Recognise label ids that are stored as floats, and that resampling has left slightly off."""

from typing import TypeVar, cast

import numpy as np

from napari_segscope.core.parameters import Array

Pixels = TypeVar("Pixels")

# Any value may differ from a whole number by this much. Chosen by hand.
_TOLERANCE = 1e-3
# A large value may differ by this fraction of itself, which is a few steps of float32.
_RELATIVE_TOLERANCE = 3e-7
# No value may differ by more than this.
_MAX_TOLERANCE = 0.1


def are_nearly_whole(values: Array) -> bool:
    """Return whether every float is close to a whole number. NaN and infinity are ignored."""
    with np.errstate(invalid="ignore"):
        errors = np.abs(values - np.rint(values))
    if not (errors > _TOLERANCE).any():
        return True
    allowed = np.clip(_RELATIVE_TOLERANCE * np.abs(values), _TOLERANCE, _MAX_TOLERANCE)
    return not (errors > allowed).any()


def rounded_if_ids(pixels: Pixels) -> Pixels:
    """Round an array of floats that are all nearly whole. Return anything else unchanged.

    An array that would round to all zeros is unchanged too, since it may be an image of tiny
    values.
    """
    if not isinstance(pixels, np.ndarray) or pixels.dtype.kind != "f":
        return pixels
    rounded = np.rint(pixels)
    if np.array_equal(rounded, pixels):
        return pixels
    is_blank = not (np.abs(rounded) > 0).any()
    return cast("Pixels", rounded) if are_nearly_whole(pixels) and not is_blank else pixels
