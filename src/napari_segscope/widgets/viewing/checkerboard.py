"""An image with every other square left out, made only for the slices that are shown."""

from typing import Any

import numpy as np

from napari_segscope.core.parameters import Array

_SQUARES_ALONG_LONGEST_SIDE = 8


class Checkerboard:
    """A read-only array that is NaN, which napari leaves clear, in every other cube of a volume."""

    dtype = np.dtype(np.float32)

    def __init__(self, data: Array, spacing: tuple[float, ...]) -> None:
        """`spacing` is that of the last three axes."""
        self._data = data
        self.shape = data.shape
        self.ndim = data.ndim
        self.size = data.size
        sides = data.shape[-3:]
        square = np.multiply(sides, spacing).max() / _SQUARES_ALONG_LONGEST_SIDE
        indices = np.ogrid[: sides[0], : sides[1], : sides[2]]
        self._is_odd = [
            np.broadcast_to((index + 0.5) * step // square % 2 == 1, data.shape)
            for index, step in zip(indices, spacing, strict=True)
        ]

    def __getitem__(self, key: Any) -> Array:
        first, second, third = (is_odd[key] for is_odd in self._is_odd)
        values = np.asarray(self._data[key], self.dtype)
        return np.where(first ^ second ^ third, np.float32("nan"), values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)
