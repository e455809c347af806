"""Sampling an image's pixels, for quick statistics."""

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.parameters import Array

# These are the fixed random positions of the sample, as fractions of an image's size.
_PLACES = np.sort(np.random.default_rng(0).random(2**14))


def sample_of(inside: Array) -> Array:
    """Return the flat indices of enough true pixels for statistics."""
    inside = inside.reshape(-1)
    if np.count_nonzero(inside) <= max(len(_PLACES), inside.size // 32):
        return np.flatnonzero(inside)
    drawn = (_PLACES * inside.size).astype(np.intp)
    return drawn[inside[drawn]]


def quantiles(values: Array, shares: ArrayLike) -> Array:
    """Return nearest-rank quantiles. On a sample, a sort is much faster than `np.quantile`."""
    ranks = np.rint(np.multiply(shares, values.size - 1)).astype(int)
    return np.asarray(np.sort(values, axis=None)[ranks])
