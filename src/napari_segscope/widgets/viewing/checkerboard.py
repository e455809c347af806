"""A checkerboard view of a volume, for comparing it with the scan underneath."""

from typing import Any

import numpy as np

from napari_segscope.core.parameters import Array

_SQUARES_ALONG_LONGEST_SIDE = 8


class Checkerboard:
    """A read-only array that is NaN in every other cube of a volume.

    napari draws NaN as transparent. The values are computed only for the slices that are read.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, data: Array, spacing: tuple[float, ...]) -> None:
        """`spacing` is the voxel size along the last three axes."""
        self._data = data
        self.shape = data.shape
        self.ndim = data.ndim
        self.size = data.size
        sides = data.shape[-3:]
        square_size = np.multiply(sides, spacing).max() / _SQUARES_ALONG_LONGEST_SIDE
        indices = np.ogrid[: sides[0], : sides[1], : sides[2]]
        # For each axis, a boolean array says which voxels lie in an odd-numbered square.
        self._is_odd = []
        for index, step in zip(indices, spacing, strict=True):
            square_number = (index + 0.5) * step // square_size
            self._is_odd.append(np.broadcast_to(square_number % 2 == 1, data.shape))

    def __getitem__(self, key: Any) -> Array:
        first, second, third = (is_odd[key] for is_odd in self._is_odd)
        values = np.asarray(self._data[key], self.dtype)
        return np.where(first ^ second ^ third, np.float32("nan"), values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)
