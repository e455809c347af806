"""Telling a faint crack from faulty pixels, for the methods that inspect surfaces."""

import numpy as np

from napari_segscope.core.parameters import Array

_SHORTEST_CRACK = 8
_DEEPEST_CRACK = 32


def crack_like(positions: Array, excess: Array) -> Array:
    """Which outliers form a chain, and are not so far out as a stuck line of a sensor is.

    `excess` is how far each lies beyond the ordinary range, in units of that range.
    """
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial.distance import cdist

    chains = connected_components(cdist(positions, positions, "chebyshev") == 1)[1]
    return np.asarray((np.bincount(chains)[chains] >= _SHORTEST_CRACK) & (excess < _DEEPEST_CRACK))
