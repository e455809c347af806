"""Working on every few pixels of a smooth image, and going back to all of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.progress import checkpoint
from napari_segscope.ndimage.separable import Steps


@dataclass(frozen=True)
class CoarseGrid:
    """Every so many pixels of a grid along each axis, from the first on."""

    shape: tuple[int, ...]
    """Of the whole grid."""
    strides: tuple[int, ...]
    steps: Steps
    """The size of a coarse pixel."""

    @classmethod
    def of(cls, shape: tuple[int, ...], steps: Steps, step: float) -> Self:
        """With pixels about `step` apart, and at least a few along each axis."""
        most = np.maximum(np.array(shape) // 4, 1)
        strides = np.round(step / np.array(steps)).clip(1, most).astype(int)
        return cls(shape, tuple(strides.tolist()), tuple((strides * steps).tolist()))

    def downsample(self, values: Array) -> Array:
        """A copy of the values at its pixels."""
        return values[*(slice(None, None, stride) for stride in self.strides)].copy()

    def upsample(self, values: Array, *, sloping: bool = False) -> Array:
        """Its values on the whole grid, interpolated linearly.

        Beyond the last they stay level, or else go on `sloping`.
        """
        for axis, stride in reversed(list(enumerate(self.strides))):
            if stride > 1:
                shape = (*values.shape[:axis], self.shape[axis], *values.shape[axis + 1 :])
                known = np.moveaxis(values, axis, 0)
                values = np.empty(shape, values.dtype)
                slopes = np.empty_like(known)
                np.subtract(known[1:], known[:-1], out=slopes[:-1])
                slopes[-1] = slopes[-2] * sloping
                for offset in range(stride):
                    checkpoint()
                    part = np.moveaxis(values, axis, 0)[offset::stride]
                    np.multiply(slopes[: len(part)], offset / stride, out=part)
                    part += known[: len(part)]
        return values
