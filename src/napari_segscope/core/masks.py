"""Masks that are derived from the image, and references that stand for a mask."""

from typing import Any

import numpy as np

from napari_segscope.core.grid import channels_first
from napari_segscope.core.parameters import Array


def non_zero(image: Any, channel_axis: int | str | None) -> Any:
    """Where any channel is not zero; lazy for a lazy image."""
    return (channels_first(image, channel_axis)[0] != 0).any(axis=0)


def is_soft_mask(ids: Array, sizes: Array) -> bool:
    """Whether rising ids with these pixel counts are black, white and a rim of many rare greys."""
    if len(ids) < 6 or (ids[0], ids[-1]) != (0, 255):
        return False
    greys = sizes[1:-1]
    return bool(sizes[-1] >= max(greys.max(), 5 * np.median(greys)))


def has_too_many_ids(ids: Array, n_classes: int) -> bool:
    """Whether a reference's ids are objects or greys on a ground, which classes cannot follow."""
    return bool(0 in ids and np.count_nonzero(ids) > 2 * (n_classes - 1))
