"""Fitting a smooth surface to an image."""

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks


def polynomial_fit(values: Array, degrees: dict[int, int]) -> Array:
    """The nearest surface that is a polynomial of the given degree along each of these axes."""
    if not degrees:
        return values
    axis = max(degrees)
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, values.shape[axis]), degrees[axis])
    basis = np.linalg.qr(powers)[0].astype(np.float32)
    lines = np.moveaxis(values, axis, -1)
    terms = np.empty((*lines.shape[:2], basis.shape[1]), np.float32)

    def multiply(left: Array, right: Array, out: Array) -> None:
        size = CHUNK_PIXELS // lines[:, 0].size
        run_chunks(lambda a, b: np.matmul(left[:, a:b], right, out=out[:, a:b]), out.shape[1], size)

    # The other axes are fitted on the few terms of each line.
    multiply(lines, basis, terms)
    polynomial_fit(np.moveaxis(terms, -1, axis), {a: d for a, d in degrees.items() if a != axis})
    multiply(terms, np.ascontiguousarray(basis.T), lines)
    return values
