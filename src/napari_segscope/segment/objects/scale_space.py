"""How wide a picture's objects are, whether they are bright, and whether they crowd it.

Differences of Gaussians split the picture into bands of detail. Objects of a width put a peak of
energy in their band. Noise, texture and lighting can too, but they dip as they rise: their values
have one symmetric mode, while objects make a band skewed or, in a crowd, two-valued.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.coarse_grid import CoarseGrid
from napari_segscope.segment.objects.frames import Frame
from napari_segscope.segment.objects.sample import quantiles

FINE_WIDTH = 7.0
"""In pixels: the size to look for where no width stands out, as on a surface with a few flaws."""
_SKEWED = 0.5
"""Texture and lighting seldom skew a band more, and objects seldom less."""
_MOTTLING = 4.0
"""The standard deviation of a texture, as a multiple of that of its one band."""
_SPARSE = 8.0
"""The kurtosis of a band in which objects cover about a tenth of the picture."""
_ENOUGH = 2**16
"""So many values of a band give its statistics."""
_FEW = 16
"""A peak with room for fewer objects may be lighting."""
_TRIES = ((0.2, _SKEWED), (0.7, 2.0))
"""The power of the width that energy is divided by, and the skewness that a peak then needs.

Lighting's energy grows with the width. Where it swamps the objects', the second try may tell.
"""


@dataclass(frozen=True)
class Band:
    """The statistics of the detail of one width, in finest pixels."""

    width: float
    room: float
    """How many objects of that width the picture has room for."""
    energy: float
    skewness: float
    kurtosis: float

    @property
    def is_skewed(self) -> bool:
        """Beyond what chance makes of so few values."""
        return abs(self.skewness) > _SKEWED + 6 / math.sqrt(self.room)

    @property
    def is_two_valued(self) -> bool:
        """By Sarle's coefficient, which is 1/3 for a normal variable and 1 for two values."""
        return (self.skewness**2 + 1) / self.kurtosis > 1 / 3 + 1 / math.sqrt(self.room)

    @property
    def is_crowded(self) -> bool:
        """Whether objects fill so much of the picture that they would pass for its texture."""
        return (self.is_two_valued or self.is_skewed) and self.kurtosis < _SPARSE


@dataclass(frozen=True)
class Spectrum:
    """A picture's bands, two to an octave, from fine to coarse."""

    bands: list[Band]

    @classmethod
    def of(cls, frames: list[Frame]) -> Self:
        """Of all the frames together."""
        sums = np.sum([list(_power_sums(frame)) for frame in frames], axis=0).tolist()
        pixels = sum(np.count_nonzero(frame.block.inside) for frame in frames)
        bands = []
        for index, (count, *powers) in enumerate(sums):
            # A ball answers most strongly at a blur of its radius over the root of its dimension.
            width = 2 * math.sqrt(frames[0].n_axes) * 2 ** (index / 2 + 1 / 4)
            second, third, fourth = (power / max(count, 1) for power in powers)
            second += 1e-12  # so that a flat band counts as a normal one
            shape = third / second**1.5, (fourth + 3e-24) / second**2
            room = float(pixels / frames[0].ball(width))
            bands.append(Band(width, room, second, *shape))
        return cls(bands)

    def at(self, width: float) -> Band:
        """The band that objects of this width fall in."""
        return min(self.bands, key=lambda band: abs(math.log(band.width / width)))

    def size(self, sign: int | None) -> float | None:
        """The finest width at which there are bright (1), dark (-1) or any objects."""
        for tilt, least_skewness in _TRIES:
            levels = np.log([band.energy / band.width**tilt for band in self.bands])
            for i, band in enumerate(self.bands[1:-1], 1):
                skewness = sign * band.skewness if sign else abs(band.skewness)
                is_peak = levels[i] == levels[max(i - 2, 0) : i + 3].max()
                is_crowd = band.is_crowded and tilt == _TRIES[0][0]
                if is_peak and (skewness > least_skewness or is_crowd) and self._has_edges(band):
                    a, b, c = levels[i - 1 : i + 2]
                    return float(band.width * 2 ** ((a - c) / (a - 2 * b + c) / 4))
        return None

    def _has_edges(self, band: Band) -> bool:
        """Tell a few large objects from a patch of light, by the detail that their rims make."""
        rims = self.at(band.width / 4)
        is_sharp = rims.energy > band.energy / 16 and abs(rims.skewness) < abs(band.skewness)
        return band.room > _FEW or is_sharp

    @property
    def has_structure(self) -> bool:
        """Whether there is more to the picture than noise, whose strongest detail is fine."""
        band = self.at(self.size(None) or 1)
        is_peaked = band is not self.bands[0] and (band.is_skewed or band.is_two_valued)
        return is_peaked or max(self.bands, key=lambda each: each.energy).width > 2 * FINE_WIDTH

    def is_crowded(self, width: float) -> bool:
        """Whether objects of this width crowd the picture. In noise, finer detail is stronger."""
        band = self.at(width)
        return band.is_crowded and band.energy > self.at(width / 2).energy

    def mottling(self, widths: Array) -> Array:
        """The spread that the ground has at these widths, from the bands that show no objects."""
        spreads = [
            math.sqrt(band.energy) * (band.kurtosis < _SPARSE and not band.is_two_valued)
            for band in self.bands
        ]
        return _MOTTLING * np.interp(widths, [band.width for band in self.bands], spreads)

    def sign(self, width: float) -> int:
        """-1 if the things of this width are plainly dark, else 1."""
        return -1 if self.at(width).skewness < -_SKEWED else 1


def _power_sums(frame: Frame) -> Iterator[list[float]]:
    """For each band: how many values it has inside the mask, and their 2nd to 4th powers' sums."""
    level = frame.values()
    inside = frame.block.inside
    steps = frame.steps
    blur = 1.0
    # A glaring speck must not outweigh everything else.
    low, high = quantiles(level.take(frame.sample), [0.003, 0.997])
    if high > low:
        level.clip(low - (high - low) / 2, high + (high - low) / 2, out=level)
    gaussian_blur(level, frame.steps, blur)
    while blur == 1 or blur < frame.extent / 3:
        coarser = gaussian_blur(level.copy(), steps, blur)
        level -= coarser
        every = level.size // _ENOUGH | 1  # odd, so as not to keep to the same columns
        band = level.reshape(-1)[::every][inside.reshape(-1)[::every]]
        squares = band * band
        yield [
            len(band),
            *(
                np.einsum("i,i", *pair)
                for pair in [(band, band), (squares, band), (squares, squares)]
            ),
        ]
        blur *= math.sqrt(2)
        grid = CoarseGrid.of(level.shape, steps, blur * 1.1)
        level = grid.downsample(coarser)
        inside = grid.downsample(inside)
        steps = grid.steps
