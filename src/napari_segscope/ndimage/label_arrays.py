"""Check and convert the arrays that users pass as labels."""

import math
from typing import Any

import numpy as np

from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.label_ids import are_nearly_whole
from napari_segscope.core.lazy import is_lazy
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks


def as_numeric_array(name: str, given: Any) -> Array:
    """Return `given` as an array of real numbers. `name` is used in error messages."""
    # The memory is checked before a lazy array is loaded.
    if is_lazy(given):
        require_memory(8 * math.prod(given.shape), "work on a part of the image")
    try:
        array = np.asarray(given)
    except ValueError:
        raise SegscopeError(f"The {name} must be one array, with rows of equal length.") from None
    if array.dtype.kind not in "buif":
        raise SegscopeError(f"The {name} must be an array of numbers, not {type(given).__name__}.")
    return array


def as_label_array(name: str, array: Array) -> Array:
    """Return a label image as C-contiguous integers, or raise an error if it holds fractions."""
    if array.dtype.kind == "b":
        # A view would not do, because Pillow stores True as the byte 255.
        return contiguous_copy(array, np.uint8)
    if np.can_cast(array.dtype, np.int64):
        return array if array.flags.c_contiguous else contiguous_copy(array, array.dtype.type)
    low = array.min().item()
    high = array.max().item()
    if not -(2**63) <= low <= high < 2**63:
        raise SegscopeError(
            f"There are NaN, infinite or huge values in the {name}; replace them or mask them out."
        )
    ids = contiguous_copy(array, np.uint8 if low >= 0 and high < 256 else np.int64)
    if np.array_equal(ids, array):
        return ids
    if not are_nearly_whole(array):
        raise SegscopeError(
            f"There are fractions in the {name}, as in a probability map or an image; threshold "
            "or segment it first."
        )
    return as_label_array(name, np.rint(array))


def contiguous_copy(array: Array, dtype: type[np.generic]) -> Array:
    """Return a C-contiguous copy, made in slabs so that a transposition stays within the cache."""
    if array.size <= CHUNK_PIXELS:
        return array.astype(dtype, order="C")
    copy = np.empty(array.shape, dtype)
    if array.flags.c_contiguous or array.ndim == 1:
        source = array.reshape(-1, 1)
        target = copy.reshape(-1, 1)
    else:
        source = array
        target = copy

    def fill(start: int, stop: int) -> None:
        target[..., start:stop, :] = source[..., start:stop, :]

    run_chunks(fill, source.shape[-2], CHUNK_PIXELS * source.shape[-2] // source.size)
    return copy
