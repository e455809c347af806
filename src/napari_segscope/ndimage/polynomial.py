"""Fitting a smooth surface to an image."""

from functools import lru_cache

import numpy as np

from napari_segscope.core.parameters import Array


def polynomial_fit(values: Array, degrees: dict[int, int]) -> Array:
    """The nearest surface that is a polynomial of the given degree along each of these axes."""
    if not degrees:
        return values
    axis = max(degrees)
    basis = _basis(values.shape[axis], degrees[axis])
    # The other axes are fitted on the few terms of each line.
    terms = (values.swapaxes(axis, -1) @ basis).swapaxes(axis, -1)
    terms = polynomial_fit(terms, {a: d for a, d in degrees.items() if a != axis})
    return np.ascontiguousarray((terms.swapaxes(axis, -1) @ basis.T).swapaxes(axis, -1))


@lru_cache(64)
def _basis(length: int, degree: int) -> Array:
    """(length, terms): orthonormal polynomials."""
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, length), degree)
    return np.asarray(np.linalg.qr(powers)[0], np.float32)
