"""Arithmetic on whole arrays, spread over the threads and without temporary copies."""

from typing import Any

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks


def pointwise(function: np.ufunc, *operands: Any, out: Array | None = None) -> Array:
    """A NumPy function of like arrays and numbers, in chunks; into new float32 by default."""
    result = np.empty(operands[0].shape, np.float32) if out is None else out

    def work(start: int, stop: int) -> None:
        parts = (each.reshape(-1)[start:stop] if np.ndim(each) else each for each in operands)
        function(*parts, out=result.reshape(-1)[start:stop])

    run_chunks(work, result.size, 4 * CHUNK_PIXELS)
    return result
