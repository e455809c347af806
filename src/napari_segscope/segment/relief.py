"""One frame seen as a landscape: the ground that the lighting makes, and what stands above it."""

import math
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from napari_segscope.core.parameters import Array
from napari_segscope.core.picture import Block, Picture, brightness
from napari_segscope.core.pool import run_chunks
from napari_segscope.segment import lines

_SAMPLE_SIZE = 2**15
_LEAST_SPREAD = 0.002  # of the image's range, for a ground without noise
_HIGHEST_DEGREE = 10
_FLAT_GAPS = 15
"""The heights of texture end within about 8 times their lower quartile."""
_MOST_BANDS, _LEAST_PER_BAND = 8, 500


@dataclass(frozen=True, eq=False)
class Frame:
    """A block's brightness, signed so that objects are high. Lengths are in finest pixels."""

    values: Array
    """(Z, Y, X); outside the mask it repeats the nearest pixel inside."""
    inside: Array
    steps: lines.Steps
    noise: float

    @classmethod
    def of(cls, picture: Picture, block: Block, sign: int, noise: float) -> Self:
        """With `sign` 1 for bright objects and -1 for dark ones."""
        values = lines.filled(sign * _with_small_extremes(picture, block), block.inside)
        finest = min(block.spacing)
        return cls(values, block.inside, tuple(step / finest for step in block.spacing), noise)

    @property
    def extent(self) -> float:
        """The longest side."""
        return float(np.multiply(self.values.shape, self.steps).max())

    def ball(self, width: float) -> float:
        """About how many pixels a round object of that width covers."""
        across = np.minimum(width / np.array(self.steps), self.values.shape)
        across = across[across > 1]
        return math.prod(across) * (1, 1, math.pi / 4, math.pi / 6)[len(across)]

    @cached_property
    def smooth(self) -> Array:
        """The values, blurred by a pixel."""
        return lines.blur(self.values, self.steps, 1)

    @cached_property
    def smooth_noise(self) -> float:
        """What that blur leaves of the noise."""
        spike = np.zeros([min(length, 9) for length in self.values.shape])
        spike[tuple(length // 2 for length in spike.shape)] = self.noise
        return float(np.linalg.norm(lines.blur(spike, self.steps, 1)))

    @cached_property
    def slope(self) -> Array:
        """How steep the values are, once blurred enough that noise adds little."""
        soft = lines.blur(self.smooth, self.steps, 2)
        squares = np.zeros_like(soft)
        for axis, step in enumerate(self.steps):
            if soft.shape[axis] > 1:
                squares += lines.along(soft, axis, partial(_squared_slope, step=step))
        return np.asarray(np.sqrt(squares, out=squares))

    @cached_property
    def sample(self) -> Array:
        """Flat indices of inside pixels, enough for statistics."""
        at = np.flatnonzero(self.inside)
        if len(at) <= _SAMPLE_SIZE:
            return at
        return np.asarray(at[np.random.default_rng(0).integers(len(at), size=_SAMPLE_SIZE)])


@dataclass(frozen=True, eq=False)
class Relief:
    """How far each pixel of a frame stands above its ground."""

    height: Array
    score: Array
    """The height in standard deviations of equally lit, bare ground."""

    @classmethod
    def of(cls, frame: Frame, largest: float) -> Self:
        """Anything wider than `largest` is ground."""
        height = _above_floor(frame, largest)
        least_spread = max(frame.smooth_noise, _LEAST_SPREAD)
        ceiling = _ceiling(frame, height, least_spread)
        bare = (height <= ceiling) & frame.inside
        unrest = lines.box_mean(np.minimum(height, 2 * ceiling), frame.steps, 2 * largest)
        # The floor runs through the dips of the noise, and the ground through its middle.
        height -= lines.mean_where(height, bare, frame.steps, 2 * largest)
        spread = _spread(frame, height, bare, unrest, least_spread)
        return cls(height, np.divide(height, spread, out=spread))


def _spread(frame: Frame, height: Array, bare: Array, unrest: Array, least: float) -> Array:
    """The standard deviation of the ground at each pixel: `least`, and its texture on top.

    Texture grows with the light, so it is measured in bands of brightness. It also comes in
    patches, such as glare, so it is scaled up where the `unrest` around is more than its band's.
    """
    at = frame.sample[bare.take(frame.sample)]
    at = at[np.argsort(frame.smooth.take(at) - height.take(at))]
    bands = np.array_split(at, min(_MOST_BANDS, len(at) // _LEAST_PER_BAND + 1))
    levels = [np.mean(frame.smooth.take(band) - height.take(band)) for band in bands]
    textures = [max(np.mean(height.take(band) ** 2) - least**2, 0) for band in bands]
    usual = [unrest.take(band).mean() + 1e-9 for band in bands]
    spread = np.empty(height.shape, np.float32)

    def fill(start: int, stop: int) -> None:
        part = slice(start, stop)
        ground = frame.smooth.reshape(-1)[part] - height.reshape(-1)[part]
        excess = np.maximum(unrest.reshape(-1)[part] / np.interp(ground, levels, usual), 1)
        texture = np.interp(ground, levels, textures) * excess**2
        spread.reshape(-1)[part] = np.sqrt(least**2 + texture)

    run_chunks(fill, spread.size)
    return spread


def _with_small_extremes(picture: Picture, block: Block) -> Array:
    """The brightness, with clipped outliers put back where they touch: they may be the object."""
    grey = block.grey
    at_limit = np.nonzero(((grey <= 1e-6) | (grey >= 1 - 1e-6)) & block.inside)
    given = picture.to_unit_range(np.moveaxis(picture.original(block), 0, -1)[at_limit]).T
    unclipped = brightness(given, picture.colour)
    beyond = np.abs(unclipped - 0.5) > 1
    places = np.transpose(at_limit)[beyond]
    if not len(places):
        return grey
    touching = (cdist(places, places, "chebyshev") == 1).any(axis=1)
    grey = grey.copy()
    grey[*places[touching].T] = unclipped[beyond][touching].clip(-3, 4)
    return grey


def _squared_slope(rows: Array, step: float) -> Array:
    return np.asarray(np.gradient(rows, step, axis=-1) ** 2)


def _above_floor(frame: Frame, width: float) -> Array:
    """What is narrower than `width`: the height above a morphological opening.

    A rise along a whole side of the image is shading, but one in a corner is an object. So the
    image is taken to continue beyond its ends along one axis at a time.
    """
    sizes = dict(lines.widths(frame.values.shape, frame.steps, width))

    def opened(values: Array, continued: list[int]) -> Array:
        for axis in sorted(sizes, key=lambda axis: axis not in continued):
            values = lines.opened(values, axis, sizes[axis], ends_continue=axis in continued)
        return values

    # An opening cuts the top off curved lighting and fills in behind objects on a slope, so the
    # broad trend of a first one is taken out beforehand.
    trend = opened(frame.smooth, list(sizes))
    for axis, size in sizes.items():
        degree = min(1 + trend.shape[axis] // size, _HIGHEST_DEGREE)
        trend = lines.polynomial_fit(trend, axis, degree)
    level = frame.smooth - trend
    del trend
    floors = (opened(level, [axis]) for axis in sizes)
    return np.asarray(level - reduce(np.maximum, floors, next(floors, level)))


def _ceiling(frame: Frame, height: Array, least_spread: float) -> float:
    """The top of the ground: three standard deviations above it, found from the lowest third up."""
    heights = np.sort(height.take(frame.sample))
    count, before = len(heights) // 3 + 1, 0
    while count > before:
        low, middle, high = heights[[count // 4, count // 2, 3 * count // 4]]
        ceiling = middle + 3 * max((high - low) / 1.349, least_spread)
        count, before = int(heights.searchsorted(ceiling, side="right")), count

    # In a crowded field that search climbs into the objects. Two signs tell this from texture,
    # which dips as it rises: the gaps are flat, or they form a net around separate islands.
    tenth, quarter, half = np.quantile(heights, [0.1, 0.25, 0.5])
    crowded = ceiling > _FLAT_GAPS * (quarter + least_spread)
    if not crowded and ceiling > _FLAT_GAPS * least_spread:
        net, island = (
            _largest_share(each & frame.inside) for each in (height <= half, height > half)
        )
        crowded = net - island > 0.6
    return float(tenth + 3 * least_spread if crowded else ceiling)


def _largest_share(marked: Array) -> float:
    """The share of the marked pixels that lies in their largest connected piece."""
    counts = np.bincount(lines.pieces(marked)[0][marked], minlength=1)
    return float(counts.max() / max(counts.sum(), 1))
