"""The empty surround that skull-stripping leaves."""

from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import lazy
from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import channels_first
from napari_segscope.core.parameters import Array
from napari_segscope.segment.points import require_distinct

_LEAST_ZEROS, _LEAST_NEGATIVE = 0.1, 0.5
"""The share of the image's sides that zeros, or one negative value, must fill."""


def without_surround(image: ArrayLike, channel_axis: int | str | None) -> Array | None:
    """The pixels that differ from the surround, or None if there is none. Lazy if the image is."""
    array = lazy.as_array(image)
    if array.dtype.kind not in "buif" or array.size < 2:
        return None  # for `PreparedImage` to refuse
    channels = channels_first(array, channel_axis)[0]
    # Resampling can leave a rim of NaN around the surround, which the middle planes then cross.
    planes = _finite_planes(channels, (0, 1)) or _finite_planes(channels, (0.5,))
    if not planes:
        return None
    # Standardising a scan moves its zeros to one negative value.
    level = np.hstack(planes).min(axis=1)
    if not (level < 0).any() or _share(planes, level) < _LEAST_NEGATIVE:
        level = np.zeros_like(level)
    share = _share(planes, level)
    if share < _LEAST_ZEROS:
        return None
    if not lazy.is_lazy(array):
        require_memory(2 * array.size)
    filled: Array = reduce(
        or_, (channel != at for channel, at in zip(channels, level, strict=True))
    )
    if share == 1 and not filled.any():
        require_distinct(1, 2)
    return filled


def _finite_planes(channels: Array, places: tuple[float, ...]) -> list[Array]:
    """The finite (channels, N) pixels of the planes at these shares of the way along each axis."""
    planes = (
        np.asarray(channels[(slice(None),) * axis + (round(place * (length - 1)),)])
        for axis, length in enumerate(channels.shape[1:], 1)
        for place in places
        if length > 1
    )
    rows = (plane.reshape(len(plane), -1) for plane in planes)
    finite = (row.compress(np.isfinite(row).all(axis=0), axis=1) for row in rows)
    return [plane for plane in finite if plane.size]


def _share(planes: list[Array], level: Array) -> float:
    return float(np.mean([(plane == level[:, None]).all(axis=0).mean() for plane in planes]))
