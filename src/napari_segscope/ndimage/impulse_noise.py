"""Measure and remove salt-and-pepper noise, without mistaking edges and thin lines for noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.grid import box_shape
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.patches import Patches
from napari_segscope.core.pool import run_rows
from napari_segscope.core.prepared_image import PreparedImage, brightness
from napari_segscope.ndimage.noise import noise_in_cells

# The noise is estimated from about this many pixels.
_SAMPLE_SIZE = 2**12


@dataclass(frozen=True)
class Neighbourhoods:
    """The brightness of a sample of pixels and of their direct neighbours."""

    grey: Array
    """(z, y, x, N): three pixels wide along each axis that the image has."""
    inside: Array

    @classmethod
    def of(cls, prepared: PreparedImage) -> Self:
        """Sample an image. The sample is the same on every run."""
        reach = np.minimum(np.array(box_shape(prepared.box[1:])) - 1, 1)
        patches = Patches.of(prepared, _SAMPLE_SIZE, reach, reach)
        return cls(brightness(patches.values, prepared.colour), patches.inside)

    @property
    def _middle(self) -> tuple[int, ...]:
        return tuple(length // 2 for length in self.grey.shape[:3])

    @property
    def pixels(self) -> Array:
        """(N,): the sampled pixels themselves."""
        return np.asarray(self.grey[self._middle])

    @property
    def noise(self) -> float:
        """The standard deviation of the white noise or of the impulses, whichever is larger."""
        cell = tuple(slice(middle, None) for middle in self._middle)
        white = noise_in_cells(self.grey[cell][None], self.inside[cell])[0]
        # An impulse differs from all its neighbours, whereas a pixel on an edge or a line has a
        # similar neighbour.
        jumps = np.where(self.inside, np.abs(self.grey - self.pixels), np.inf)
        jumps[self._middle] = np.inf
        smallest_jumps = jumps.min(axis=(0, 1, 2))
        smallest_jumps = smallest_jumps[np.isfinite(smallest_jumps)]
        mean_square = (smallest_jumps**2).sum() / max(len(smallest_jumps), 1)
        return float(max(white, np.sqrt(mean_square)))


def remove_pepper(values: Array) -> Array:
    """Raise each float32 (Z, Y, X) pixel to the minimum of its eight neighbours in y and x."""
    if min(values.shape[1:]) == 1:
        return values.copy()
    result = np.empty_like(values)
    run_rows(lambda start, stop: _clip_rows(values, start, stop, result), values.shape)
    return result


@kernel
def _clip_rows(values: Array, start: int, stop: int, result: Array) -> None:
    """Apply `remove_pepper` to the rows `start:stop`. The edges are mirrored."""
    _, height, width = values.shape
    for row in range(start, stop):
        z = row // height
        y = row % height
        above = values[z, abs(y - 1)]
        below = values[z, y + 1 if y + 1 < height else y - 1]
        own = values[z, y]
        out = result[z, y]
        for x in range(width):
            left = abs(x - 1)
            right = x + 1 if x + 1 < width else x - 1
            lowest_above = min(above[left], above[x], above[right])
            lowest_below = min(below[left], below[x], below[right])
            lowest = min(lowest_above, lowest_below, own[left], own[right])
            out[x] = max(own[x], lowest)
