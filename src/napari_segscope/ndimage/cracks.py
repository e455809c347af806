"""Tell a faint crack from faulty pixels, for the methods that inspect surfaces."""

import numpy as np

from napari_segscope.core.parameters import Array

# A crack is a chain of at least this many touching outliers. Chosen by hand.
_MIN_CRACK_PIXELS = 8
# An outlier whose `excess` is at least this large is taken for a stuck sensor line. Chosen by hand.
_MAX_CRACK_EXCESS = 32


def crack_like(positions: Array, excess: Array) -> Array:
    """Return which outliers form a chain that is not as extreme as a stuck sensor line.

    `excess` is how far each outlier lies beyond the ordinary range, in units of that range.
    """
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial.distance import cdist

    touching = cdist(positions, positions, "chebyshev") == 1
    _, chains = connected_components(touching)
    chain_lengths = np.bincount(chains)[chains]
    return np.asarray((chain_lengths >= _MIN_CRACK_PIXELS) & (excess < _MAX_CRACK_EXCESS))
