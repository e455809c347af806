"""Finds the range of values that matters to a classifier. Values far beyond it are debris.

A speck that is a hundred times as bright as the objects would set the image's normalisation and the
scale of every feature, and the wide blurs would spread it over its surroundings. So the speck is
clipped. A range is a (2, channels) array of the lowest and the highest value.
"""

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.normalisation import pixel_levels

# A value is far out if it lies beyond the usual range by this multiple of the range's width. As in
# Tukey's rule for outliers, those two limits are called the fences.
_FAR_OUT = 2
# A value is widespread if this share of the cells of a grid over the image reach it.
_WIDESPREAD = 0.25
# The grid has this many cells along the rows and along the columns.
_CELLS_PER_AXIS = 16


def widespread_range(values: Array, places: Array) -> Array:
    """Return the range of (channels, n) values at (2, n) pixels, without local extremes.

    Bright spots may cover as few pixels as a speck does, but they are found all over the image.
    """
    places = places - places.min(axis=1, keepdims=True)
    cell_sides = (places.max(axis=1, keepdims=True) + 1) / _CELLS_PER_AXIS
    rows, columns = (places * (1 / cell_sides)).astype(int)
    cells = rows * _CELLS_PER_AXIS + columns
    lowest = np.full((len(values), _CELLS_PER_AXIS**2), np.inf, values.dtype)
    highest = -lowest
    for channel, line in enumerate(values):
        np.minimum.at(lowest[channel], cells, line)
        np.maximum.at(highest[channel], cells, line)
    is_sampled = np.isfinite(lowest[0])
    rank = int(_WIDESPREAD * np.count_nonzero(is_sampled))
    return np.array([np.sort(lowest)[:, rank], np.sort(highest)[:, -1 - rank]], float)


def painted_range(values: Array, labels: Array) -> Array:
    """Return the range of the classes' medians, from painted pixels' (n, channels) values.

    Of three classes or more, the brightest or the darkest may be the debris itself. They do not
    count, since a class that is clipped still stands out from the others.
    """
    medians = np.sort([np.median(values[labels == k], axis=0) for k in np.unique(labels)], axis=0)
    counted = medians[1:-1] if len(medians) > 2 else medians
    return np.array([counted[0], counted[-1]])


def union(ranges: list[Array]) -> Array:
    """Return the smallest range that holds all these ranges."""
    ends = np.vstack(ranges)
    return np.array([ends.min(axis=0), ends.max(axis=0)])


def far_out_fences(usual: Array, colour: bool) -> Array:
    """Return the range beyond which a value is far out. The channels of a colour share a margin."""
    low, high = usual
    margin = _FAR_OUT * ((high - low).max() if colour else high - low)
    return np.array([low - margin, high + margin], float)


def dim_debris(fences: Array, features: Array, bank: FeatureBank) -> Array:
    """Scale the (n, features) of pixels on debris, as if it had been clipped to the fences."""
    levels = pixel_levels(features, bank)
    margin = (fences[1] - fences[0]).clip(1)
    # An extractor's own fences lie a little further out. Pixels that it has clipped stay as they
    # are.
    is_beyond = (levels < fences[0] - margin) | (levels > fences[1] + margin)
    if not is_beyond.any():
        return features
    factors = np.divide(levels.clip(*fences), levels, out=np.ones(levels.shape), where=is_beyond)
    return np.asarray(features * factors.min(axis=1, keepdims=True), np.float32)
