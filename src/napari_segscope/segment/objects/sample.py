"""Statistics from some of a picture's pixels."""

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.parameters import Array

_PLACES = np.sort(np.random.default_rng(0).random(2**14))
"""As shares of an image's size."""


def sample_of(inside: Array) -> Array:
    """Flat indices of true pixels, enough for statistics."""
    inside = inside.reshape(-1)
    if np.count_nonzero(inside) <= max(len(_PLACES), inside.size // 32):
        return np.flatnonzero(inside)
    drawn = (_PLACES * inside.size).astype(np.intp)
    return drawn[inside[drawn]]


def quantiles(values: Array, shares: ArrayLike) -> Array:
    """The nearest ranks. On a sample, a sort is several times as fast as `np.quantile`."""
    ranks = np.rint(np.multiply(shares, values.size - 1)).astype(int)
    return np.asarray(np.sort(values, axis=None)[ranks])
