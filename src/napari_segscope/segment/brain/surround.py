"""The empty surround that skull-stripping leaves."""

from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import lazy
from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import channels_first
from napari_segscope.core.parameters import Array
from napari_segscope.core.planar import pixels_where
from napari_segscope.ndimage.histogram import quantiles
from napari_segscope.segment.points import require_distinct

_LEAST_ZEROS = 0.1
_LEAST_NEGATIVE = 0.5
"""The share of the image's sides that zeros, or one negative value, must fill."""
_PLANE_SIDE = 60
"""A plane is judged by at least so many pixels along each axis."""
_BRIGHT = 0.98
"""The quantile that stands for the brightest tissue."""
_FAINT = 0.03
_PEDESTAL = 0.02
"""Of that: how far the values of an empty surround may ripple, and how far above 0 they may lie."""
_LEAST_FAINT = 0.7
"""The share of the sides that such a ripple must fill."""
_LEAST_RIPPLE = 0.02
"""Of all that is not exactly the surround's value: any fewer faint values are dark tissue."""


def without_surround(image: ArrayLike, channel_axis: int | str | None) -> Array | None:
    """The pixels that differ from the surround, or None if there is none. Lazy if the image is."""
    array = lazy.as_array(image)
    if array.dtype.kind not in "buif" or array.size < 2:
        return None  # for `PreparedImage` to refuse
    if not lazy.is_lazy(array):
        require_memory(3 * array.size)
    channels = channels_first(array, channel_axis)[0]
    # Resampling can leave a rim of NaN around the surround, which the middle planes then cross.
    middles = _finite_planes(channels, (0.5,))
    sides = _finite_planes(channels, (0, 1)) or middles
    if not sides or (surround := _surround(sides, planes := np.hstack(sides + middles))) is None:
        return None
    differs = partial(_beyond, surround[0], surround[1])
    filled = differs(channels) if lazy.is_lazy(array) else pixels_where(differs, channels)
    if not differs(planes).any() and not filled.any():
        require_distinct(1, 2)
    return filled


def _beyond(lows: Array, highs: Array, channels: Array) -> Array:
    each = (
        channel != low if low == high else (channel < low) | (channel > high)
        for channel, low, high in zip(channels, lows.tolist(), highs.tolist(), strict=True)
    )
    beyond: Array = reduce(or_, each)
    return beyond


def _surround(sides: list[Array], planes: Array) -> Array | None:
    """(2, channels): the least and the greatest value of the surround."""
    zero = np.zeros(len(planes))
    lowest = np.min([side.min(axis=1) for side in sides], axis=0).astype(float)
    brightest = quantiles(planes, _BRIGHT)[0].astype(float)
    # Standardising a scan moves its zeros to one negative value.
    if (lowest < 0).any() and _share(sides, lowest, lowest) >= _LEAST_NEGATIVE:
        level = lowest
    elif _share(sides, zero, zero) >= _LEAST_ZEROS:
        level = zero
    else:
        level = np.median(np.hstack(sides).astype(float), axis=1)
        reach = _FAINT * (brightest - level)
        if (level > _PEDESTAL * brightest).any():
            return None
        if not (reach > 0).all() or _share(sides, level - reach, level + reach) < _LEAST_FAINT:
            return None
    # Interpolation, filters and lossy files leave a faint ripple on it.
    reach = _FAINT * np.maximum(brightest - level, 0)
    exact, faint = (_share([planes], level - r, level + r) for r in (0, reach))
    if faint - exact <= _LEAST_RIPPLE * (1 - exact):
        reach = zero
    return np.array([level - reach, level + reach])


def _finite_planes(channels: Array, places: tuple[float, ...]) -> list[Array]:
    """The finite (channels, N) pixels of the planes at these shares of the way along each axis."""

    def read(index: tuple[Any, ...]) -> Array:
        plane = np.asarray(channels[index])
        some = (slice(None, None, length // _PLANE_SIDE or 1) for length in plane.shape[1:])
        pixels = plane[:, *some].reshape(len(channels), -1)
        is_finite = np.isfinite(pixels).all(axis=0)
        return pixels if is_finite.all() else pixels.compress(is_finite, axis=1)

    indices = [
        (slice(None),) * axis + (round(place * (length - 1)),)
        for axis, length in enumerate(channels.shape[1:], 1)
        for place in places
        if length > 1
    ]
    return [plane for plane in map(read, indices) if plane.size]


def _share(planes: list[Array], low: Array, high: Array) -> float:
    beyond = (_beyond(low, high, plane) for plane in planes)
    return float(1 - np.mean([np.count_nonzero(each) / each.size for each in beyond]))
