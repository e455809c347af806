"""Derive a mask from an image, and recognise reference labels that are really a mask."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.grid import channels_first
from napari_segscope.core.parameters import Array

# An anti-aliased mask has at least this many grey levels, with black and white. Chosen by hand.
_MIN_SOFT_LEVELS = 6
# White is at least this many times as common as the median grey level. Chosen by hand.
_MIN_WHITE_RATIO = 5


def non_zero(image: Any, channel_axis: int | str | None) -> Any:
    """Return where any channel is not zero. The result is lazy if the image is."""
    return (channels_first(image, channel_axis)[0] != 0).any(axis=0)


def is_soft_mask(ids: Array, sizes: Array) -> bool:
    """Return whether labels are a black and white mask with an anti-aliased edge.

    `ids` are the sorted values, and `sizes` their pixel counts.
    """
    if len(ids) < _MIN_SOFT_LEVELS or (ids[0], ids[-1]) != (0, 255):
        return False
    greys = sizes[1:-1]
    return bool(sizes[-1] >= max(greys.max(), _MIN_WHITE_RATIO * np.median(greys)))


def has_too_many_ids(ids: Array, n_classes: int) -> bool:
    """Return whether a reference has a background and far more ids than there are classes."""
    return bool(0 in ids and np.count_nonzero(ids) > 2 * (n_classes - 1))


def masked_as_nan(image: ArrayLike) -> ArrayLike:
    """Return a masked array with NaN at its masked pixels, and any other image unchanged.

    `np.asarray` would drop the mask, and show the values under it.
    """
    if isinstance(image, np.ma.MaskedArray):
        return np.ma.filled(image.astype(np.result_type(image, np.float32)), np.nan)
    return image
