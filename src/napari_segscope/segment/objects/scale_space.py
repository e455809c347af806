"""Estimating the width of an image's objects, whether they are bright, and whether they crowd it.

Differences of Gaussians split the image into bands of detail. Objects of one width put a peak of
energy in their band. Noise, texture and lighting can make such a peak too, but their values are
symmetric around one mode. Objects make a band skewed or, in a crowd, bimodal.

A finest pixel is a unit of length: the smallest spacing of the image.

The constants were chosen by hand. The method as a whole was tuned on part of the nuclei and
magnetic tiles in `docs/figures/objects.md`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.coarse_grid import CoarseGrid
from napari_segscope.ndimage.histogram import quantiles
from napari_segscope.segment.objects.frames import Frame

# Objects of this width, in pixels, are searched for if no width stands out, as on a surface with a
# few flaws.
FINE_WIDTH = 7.0
# Texture and lighting seldom give a band more skewness than this, and objects seldom less.
_MIN_SKEWNESS = 0.5
# The standard deviation of a texture is about this multiple of that of one of its bands.
_TEXTURE_PER_BAND = 4.0
# A band has this kurtosis when objects cover about a tenth of the image.
_SPARSE_KURTOSIS = 8.0
# The statistics of a band are taken from about this many of its values.
_BAND_SAMPLE_SIZE = 2**16
# If the image has room for fewer objects of a width, a peak at that width may be lighting.
_MIN_CAPACITY = 16
# Each try has the power of the width by which the energy is divided, and the skewness that a peak
# then needs. The energy of lighting grows with the width. If it hides the objects' peak in the
# first try, the second try may find that peak.
_TRIES = ((0.2, _MIN_SKEWNESS), (0.7, 2.0))
# Chance explains a further skewness of this value over the square root of a band's capacity.
_CHANCE_SKEWNESS = 6
# This is added to each band's variance, so that a flat band has statistics too.
_TINY_VARIANCE = 1e-12
# This is the fourth moment of a normal variable with that variance.
_TINY_FOURTH_MOMENT = 3e-24
# The rims of objects show in the band whose width is this fraction of theirs.
_RIM_WIDTH = 1 / 4
# Sharp rims give that band this fraction of the energy of the objects' own band.
_MIN_RIM_ENERGY = 1 / 16
# The usual values lie between these quantiles. Others are clipped at half that range beyond them.
_USUAL_QUANTILES = 0.003, 0.997
# After each band, the image is downsampled to a step of about this many sigmas of its blur.
_STEP_PER_BLUR = 1.1


@dataclass(frozen=True)
class Band:
    """The statistics of the detail of one width, in finest pixels."""

    width: float
    capacity: float
    """The number of objects of this width that would fit in the image."""
    energy: float
    skewness: float
    kurtosis: float

    @property
    def is_skewed(self) -> bool:
        """Return whether the band is more skewed than chance explains for its number of values."""
        return abs(self.skewness) > _MIN_SKEWNESS + _CHANCE_SKEWNESS / math.sqrt(self.capacity)

    @property
    def is_two_valued(self) -> bool:
        """Return whether the band is bimodal.

        The test is Sarle's coefficient, which is 1/3 for a normal variable and 1 for two values.
        """
        return (self.skewness**2 + 1) / self.kurtosis > 1 / 3 + 1 / math.sqrt(self.capacity)

    @property
    def is_crowded(self) -> bool:
        """Return whether objects fill so much of the image that they would look like texture."""
        return (self.is_two_valued or self.is_skewed) and self.kurtosis < _SPARSE_KURTOSIS


@dataclass(frozen=True)
class Spectrum:
    """An image's bands, two to an octave, from fine to coarse."""

    bands: list[Band]

    @classmethod
    def of(cls, frames: list[Frame]) -> Self:
        """Measure the bands of all the frames together."""
        sums = np.sum([list(_power_sums(frame)) for frame in frames], axis=0).tolist()
        pixels = sum(np.count_nonzero(frame.block.inside) for frame in frames)
        bands = []
        for index, (count, *powers) in enumerate(sums):
            # A ball responds most at a sigma of its radius over the square root of its dimension.
            width = 2 * math.sqrt(frames[0].n_axes) * 2 ** (index / 2 + 1 / 4)
            second, third, fourth = (power / max(count, 1) for power in powers)
            # The small constants give a flat band the statistics of a normal variable.
            second += _TINY_VARIANCE
            skewness = third / second**1.5
            kurtosis = (fourth + _TINY_FOURTH_MOMENT) / second**2
            capacity = float(pixels / frames[0].pixels_in_ball(width))
            bands.append(Band(width, capacity, second, skewness, kurtosis))
        return cls(bands)

    def at(self, width: float) -> Band:
        """Return the band that objects of this width fall in."""
        return min(self.bands, key=lambda band: abs(math.log(band.width / width)))

    def size(self, sign: int | None) -> float | None:
        """Return the finest width at which there are bright (1), dark (-1) or any objects."""
        for width_power, min_skewness in _TRIES:
            levels = np.log([band.energy / band.width**width_power for band in self.bands])
            for i, band in enumerate(self.bands[1:-1], 1):
                skewness = sign * band.skewness if sign else abs(band.skewness)
                is_peak = levels[i] == levels[max(i - 2, 0) : i + 3].max()
                is_crowd = band.is_crowded and width_power == _TRIES[0][0]
                if is_peak and (skewness > min_skewness or is_crowd) and self._has_edges(band):
                    # A parabola through three bands places the peak between the bands.
                    a, b, c = levels[i - 1 : i + 2]
                    return float(band.width * 2 ** ((a - c) / (a - 2 * b + c) / 4))
        return None

    def _has_edges(self, band: Band) -> bool:
        """Return whether a band's peak comes from objects, and not from a patch of light.

        A few large objects are recognised by the fine detail at their rims.
        """
        rims = self.at(band.width * _RIM_WIDTH)
        has_energy = rims.energy > band.energy * _MIN_RIM_ENERGY
        is_sharp = has_energy and abs(rims.skewness) < abs(band.skewness)
        return band.capacity > _MIN_CAPACITY or is_sharp

    @property
    def has_structure(self) -> bool:
        """Return whether the image holds more than noise, whose strongest detail is fine."""
        band = self.at(self.size(None) or 1)
        is_peaked = band is not self.bands[0] and (band.is_skewed or band.is_two_valued)
        return is_peaked or max(self.bands, key=lambda each: each.energy).width > 2 * FINE_WIDTH

    def is_crowded(self, width: float) -> bool:
        """Return whether objects of this width crowd the image, and are not just noise."""
        band = self.at(width)
        return band.is_crowded and band.energy > self.at(width / 2).energy

    def texture_at(self, widths: Array) -> Array:
        """Return the background's standard deviation at these widths, from object-free bands."""
        spreads = []
        for band in self.bands:
            is_texture = band.kurtosis < _SPARSE_KURTOSIS and not band.is_two_valued
            spreads.append(math.sqrt(band.energy) if is_texture else 0.0)
        return _TEXTURE_PER_BAND * np.interp(widths, [band.width for band in self.bands], spreads)

    def sign(self, width: float) -> int:
        """Return -1 if the objects of this width are clearly dark, and otherwise 1."""
        return -1 if self.at(width).skewness < -_MIN_SKEWNESS else 1


def _power_sums(frame: Frame) -> Iterator[list[float]]:
    """Yield each band's number of values in the mask, and the sums of their powers 2 to 4."""
    level = frame.values()
    inside = frame.block.inside
    steps = frame.steps
    blur = 1.0
    # The values are clipped, so that a very bright speck does not outweigh everything else.
    low, high = quantiles(level.take(frame.sample), *_USUAL_QUANTILES)
    if high > low:
        level.clip(low - (high - low) / 2, high + (high - low) / 2, out=level)
    gaussian_blur(level, frame.steps, blur)
    while blur == 1 or blur < frame.extent / 3:
        coarser = gaussian_blur(level.copy(), steps, blur)
        level -= coarser
        # The stride is odd, so that the sample does not keep to the same columns.
        stride = level.size // _BAND_SAMPLE_SIZE | 1
        band = level.reshape(-1)[::stride][inside.reshape(-1)[::stride]]
        squares = band * band
        second = np.einsum("i,i", band, band)
        third = np.einsum("i,i", squares, band)
        fourth = np.einsum("i,i", squares, squares)
        yield [len(band), second, third, fourth]
        blur *= math.sqrt(2)
        grid = CoarseGrid.of(level.shape, steps, blur * _STEP_PER_BLUR)
        level = grid.downsample(coarser)
        inside = grid.downsample(inside)
        steps = grid.steps
