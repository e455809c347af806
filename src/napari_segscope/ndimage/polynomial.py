"""Fitting a smooth surface to an image."""

import numpy as np

from napari_segscope.core.parameters import Array


def polynomial_fit(values: Array, degrees: dict[int, int]) -> Array:
    """The nearest surface that is a polynomial of the given degree along each of these axes."""
    if not degrees:
        return values
    axis = max(degrees)
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, values.shape[axis]), degrees[axis])
    basis = np.linalg.qr(powers)[0].astype(np.float32)
    # The other axes are fitted on the few terms of each line.
    terms = np.moveaxis(np.moveaxis(values, axis, -1) @ basis, -1, axis)
    terms = polynomial_fit(terms, {a: d for a, d in degrees.items() if a != axis})
    return np.ascontiguousarray(np.moveaxis(np.moveaxis(terms, axis, -1) @ basis.T, -1, axis))
