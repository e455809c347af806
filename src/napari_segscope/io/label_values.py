"""Converts labels to the integer type in which files store them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_ids import are_nearly_whole
from napari_segscope.core.parameters import Array


def as_labels(values: ArrayLike) -> Array:
    """Return labels in the smallest integer type that holds them. Raise if they are not whole."""
    array = np.asarray(values)
    if array.ndim not in (2, 3, 4) or array.size == 0 or not _are_whole_numbers(array):
        raise SegscopeError(
            "Labels must be a 2D or 3D array of whole numbers, or a series of them."
        )
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "f":
        array = np.rint(array)
    dtype = smallest_type_for([int(array.min()), int(array.max())])
    return array.astype(dtype, copy=False)


def smallest_type_for(ids: Sequence[int]) -> np.dtype[np.integer]:
    """Return the smallest integer type that holds all the ids. It is signed only if it must be."""
    low = min(ids, default=0)
    high = max(ids, default=0)
    # With negative ids, a signed type that holds -high - 1 also holds `high`.
    return np.min_scalar_type(high if low >= 0 else min(low, -high - 1))


def _are_whole_numbers(array: Array) -> bool:
    if array.dtype.kind != "f":
        return array.dtype.kind in "bui"
    return bool((np.abs(array) < np.float64(2**63)).all()) and are_nearly_whole(array)
