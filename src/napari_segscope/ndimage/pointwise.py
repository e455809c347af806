"""Arithmetic on whole arrays, spread over the threads and without temporary copies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks

_PART_PIXELS = 2**14


def pointwise(function: np.ufunc, *operands: Any, out: Array | None = None) -> Array:
    """A NumPy function of like arrays and numbers, in chunks; into new float32 by default."""
    result = np.empty(operands[0].shape, np.float32) if out is None else out

    def work(start: int, stop: int) -> None:
        parts = (each.reshape(-1)[start:stop] if np.ndim(each) else each for each in operands)
        function(*parts, out=result.reshape(-1)[start:stop])

    run_chunks(work, result.size, 4 * CHUNK_PIXELS)
    return result


def mapped(formula: Callable[..., Array], values: Array, *others: Array) -> Array:
    """The values, overwritten by a formula of them and of `others`, a small part at a time."""
    flat = [each.reshape(-1) for each in (values, *others)]

    def work(start: int, stop: int) -> None:
        flat[0][start:stop] = formula(*(each[start:stop] for each in flat))

    run_chunks(work, values.size, _PART_PIXELS)
    return values


def copied(values: Array) -> Array:
    """A copy for a filter to overwrite."""
    return pointwise(np.positive, values)
