"""Downsample a smooth image by striding, and interpolate results back to full size."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.progress import checkpoint
from napari_segscope.ndimage.separable import Steps


@dataclass(frozen=True)
class CoarseGrid:
    """Every n-th pixel of a grid along each axis, starting with the first pixel."""

    shape: tuple[int, ...]
    """The shape of the full grid."""
    strides: tuple[int, ...]
    steps: Steps
    """The size of a coarse pixel."""

    @classmethod
    def of(cls, shape: tuple[int, ...], steps: Steps, step: float) -> Self:
        """Return a grid with pixels about `step` apart.

        `steps` is the size of a full-grid pixel. An axis keeps at least four pixels if it has that
        many.
        """
        max_strides = np.maximum(np.array(shape) // 4, 1)
        strides = np.round(step / np.array(steps)).clip(1, max_strides).astype(int)
        return cls(shape, tuple(strides.tolist()), tuple((strides * steps).tolist()))

    def downsample(self, values: Array) -> Array:
        """Return a copy of full-size values at the coarse pixels."""
        return values[*(slice(None, None, stride) for stride in self.strides)].copy()

    def upsample(self, values: Array, *, sloping: bool = False) -> Array:
        """Interpolate coarse values linearly to the full grid.

        Beyond the last coarse pixel the values stay constant, or are extrapolated if `sloping`.
        """
        for axis, stride in reversed(list(enumerate(self.strides))):
            if stride > 1:
                shape = (*values.shape[:axis], self.shape[axis], *values.shape[axis + 1 :])
                known = np.moveaxis(values, axis, 0)
                values = np.empty(shape, values.dtype)
                slopes = np.empty_like(known)
                np.subtract(known[1:], known[:-1], out=slopes[:-1])
                slopes[-1] = slopes[-2] if sloping else 0
                for offset in range(stride):
                    checkpoint()
                    part = np.moveaxis(values, axis, 0)[offset::stride]
                    np.multiply(slopes[: len(part)], offset / stride, out=part)
                    part += known[: len(part)]
        return values
