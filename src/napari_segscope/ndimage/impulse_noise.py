"""Salt and pepper, as against edges and thin lines: counting it as noise, and removing it."""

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

_SAMPLE_SIZE = 2**12


@dataclass(frozen=True)
class Neighbourhoods:
    """The brightness of a sample of pixels and of those that touch them."""

    grey: Array
    """(z, y, x, N), three wide along each axis that the picture has."""
    inside: Array

    @classmethod
    def of(cls, prepared: PreparedImage) -> Self:
        """The same sample on every run."""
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
        # An impulse differs from all its neighbours; a pixel of an edge or a line has a like one.
        jumps = np.where(self.inside, np.abs(self.grey - self.pixels), np.inf)
        jumps[self._middle] = np.inf
        least = jumps.min(axis=(0, 1, 2))
        least = least[np.isfinite(least)]
        return float(max(white, np.sqrt((least**2).sum() / max(len(least), 1))))


def remove_pepper(values: Array) -> Array:
    """Float32 (Z, Y, X) values, each at least the lowest of its eight neighbours in y and x."""
    if min(values.shape[1:]) == 1:
        return values.copy()
    result = np.empty_like(values)
    run_rows(lambda start, stop: _clip_rows(values, start, stop, result), values.shape)
    return result


@kernel
def _clip_rows(values: Array, start: int, stop: int, result: Array) -> None:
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
            a = above[left]
            b = above[x]
            c = above[right]
            d = own[left]
            e = below[left]
            f = below[x]
            g = below[right]
            h = own[right]
            out[x] = max(own[x], min(a, b, c, d, e, f, g, h))
