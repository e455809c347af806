"""Fit a polynomial surface to an image by least squares."""

from functools import lru_cache

import numpy as np

from napari_segscope.core.parameters import Array


def polynomial_fit(values: Array, degrees: dict[int, int]) -> Array:
    """Return the best-fitting surface. `degrees` maps each fitted axis to its degree."""
    if not degrees:
        return values
    axis = max(degrees)
    basis = _basis(values.shape[axis], degrees[axis])
    # Each line is reduced to a few coefficients, on which the other axes are then fitted.
    terms = (values.swapaxes(axis, -1) @ basis).swapaxes(axis, -1)
    terms = polynomial_fit(terms, {a: d for a, d in degrees.items() if a != axis})
    return np.ascontiguousarray((terms.swapaxes(axis, -1) @ basis.T).swapaxes(axis, -1))


@lru_cache(64)
def _basis(length: int, degree: int) -> Array:
    """Return orthonormal polynomials as the columns of a (length, degree + 1) matrix."""
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, length), degree)
    return np.asarray(np.linalg.qr(powers)[0], np.float32)
