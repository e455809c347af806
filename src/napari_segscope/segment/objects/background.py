"""The ground that the lighting makes, and how far each pixel stands above it."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import box_mean
from napari_segscope.ndimage.coarse_grid import CoarseGrid
from napari_segscope.ndimage.morphology import box_maximum, opening
from napari_segscope.ndimage.polynomial import polynomial_fit
from napari_segscope.ndimage.separable import Steps, window_sizes
from napari_segscope.segment.objects.frames import Frame
from napari_segscope.segment.objects.sample import quantiles

_HIGHEST_DEGREE = 4
"""Of the lighting's trend. A higher one rings around holes in the ground."""
_LEAST_SPREAD = 0.002
"""A share of the picture's range, for a ground without noise."""
_CROWD_SCORE = 80
"""The objects of a crowd count as so many spreads high at least: they are not its texture."""
_LOUDEST_TEXTURE = 0.8
"""A share of the ground's top. Heights are capped there, lest objects count as texture."""


@dataclass(frozen=True)
class SearchSettings:
    """What is looked for. Widths are in finest pixels."""

    size: float
    smallest: float
    largest: float
    significance: float
    is_crowded: bool
    is_lit_surface: bool
    """Whether it is for a few dark flaws on a surface, whose own texture may pass for them."""
    noise: float
    """The standard deviation of a pixel."""
    mottling: Callable[[Array], Array]
    """How strong the ground's texture is known to be at some widths."""

    @property
    def detail(self) -> float:
        """The size that blurs follow: the typical one, unless very small objects are wanted."""
        return min(self.size, 4 * self.smallest)

    @property
    def blur(self) -> float:
        """Enough to calm the noise and the objects' own texture."""
        return max(1.0, self.detail / 16)

    @property
    def is_fine(self) -> bool:
        """Whether there may be thin things, which even the least blur widens."""
        return self.blur == 1


@dataclass(frozen=True, eq=False)
class BackgroundEstimate:
    """The level of a frame's bare ground and its standard deviation, on a coarse grid."""

    grid: CoarseGrid
    level: Array
    spread: Array

    @classmethod
    def of(cls, frame: Frame, search: SearchSettings, smooth: Array) -> Self:
        """Beneath the frame's blurred values."""
        least = _least_spread(frame, search, smooth.take(frame.sample))
        grid = frame.coarse(max(2, search.detail / 8))
        level, spread = _ground(
            grid.downsample(smooth), grid.downsample(frame.block.inside), grid.steps, search, least
        )
        # A step in the ground may lie anywhere between two coarse pixels, and its rim is no object.
        upper = box_maximum(level.copy(), tuple(1 if n > 1 else np.inf for n in grid.strides), 2)
        return cls(grid, np.maximum(level, upper - 3 * spread, out=level), spread)

    def surface(self) -> Array:
        """A new image of its level at every pixel."""
        return self.grid.upsample(self.level, sloping=True)

    def spread_at(self, places: Array) -> Array:
        """At (3, N) pixel indices."""
        return np.asarray(self.spread[*(places.T // self.grid.strides).T.astype(int)])


def _ground(
    values: Array, inside: Array, steps: Steps, search: SearchSettings, least: float
) -> tuple[Array, Array]:
    """The level and the standard deviation of the bare ground."""
    around = 2 * search.largest
    height = _above_floor(values, steps, search.largest)
    heights = np.sort(height[inside] if inside.any() else height, axis=None)
    ceiling = _top_of_ground(heights, least)
    bare = (height <= ceiling) & inside
    most = np.inf
    if search.is_crowded:  # the ground shows only in the gaps, under half the nearest peak
        bare &= height < box_maximum(height.copy(), steps, 1.5 * search.size) / 2 + 3 * least
        most = max(float(heights[len(heights) * 99 // 100]) / _CROWD_SCORE, least)

    # The floor runs through the dips of the noise, and the ground through its middle.
    share = box_mean(bare.astype(np.float32), steps, around).clip(1e-3)
    height -= box_mean(height * bare, steps, around) / share
    # Texture grows with the light and comes in patches, so it is measured nearby.
    variance = box_mean(np.minimum(height**2, (_LOUDEST_TEXTURE * ceiling) ** 2), steps, around)
    return values - height, np.sqrt(variance.clip(least**2, most**2))


def lighting_width(frame: Frame, size: float, largest: float) -> float:
    """`largest`, tripled for as long as that takes in something tall with a sharp edge."""
    grid = frame.coarse(max(2, size / 4))
    steps = grid.steps
    values = box_mean(grid.downsample(frame.pixels()), steps, size / 2)
    floor = _opened(values, steps, largest)
    tallest = quantiles(values - floor, 0.999)
    while largest < frame.extent:
        lower = _opened(floor, steps, 3 * largest)
        gained = floor - lower
        if (gained - box_mean(gained.copy(), steps, 2 * size)).max() <= tallest / 4:
            break
        floor = lower
        largest = 3 * largest
    return largest


def _least_spread(frame: Frame, search: SearchSettings, values: Array) -> float:
    """What the blur leaves of the noise, or a little of the range if there is none."""
    averaged = 2 * math.sqrt(math.pi) * search.blur / np.array(frame.steps)
    noise = search.noise / math.sqrt(averaged.clip(1, frame.block.inside.shape).prod())
    bulk = np.ptp(quantiles(values, [0.002, 0.998]))  # a glaring speck stretches the range
    return float(max(noise, _LEAST_SPREAD * np.clip(8 * bulk or 1, 0.01, 1)))


def _top_of_ground(heights: Array, least: float) -> float:
    """Three standard deviations above the ground: sorted heights, clipped from the lowest up."""
    count = len(heights) // 3 + 1
    before = 0
    while count > before:
        low, middle, high = heights[[count // 4, count // 2, 3 * count // 4]]
        ceiling = middle + 3 * max((high - low) / 1.349, least)
        count, before = int(heights.searchsorted(ceiling, side="right")), count
    return float(ceiling)


def _above_floor(values: Array, steps: Steps, width: float) -> Array:
    """What is narrower than `width`: the height above a morphological opening.

    A rise along a whole side of the image is shading, but one in a corner is an object. So the
    image is taken to continue beyond its ends along one axis at a time.
    """
    sizes = dict(window_sizes(values.shape, steps, width))
    # An opening cuts the top off curved lighting and fills in behind objects on a slope, so the
    # broad trend of a first one is taken out beforehand.
    degrees = {a: min(1 + values.shape[a] // size, _HIGHEST_DEGREE) for a, size in sizes.items()}
    level = values - polynomial_fit(_opened(values, steps, width), degrees)
    floors = (_opened(level, steps, width, [axis]) for axis in sizes or [0])
    return np.asarray(level - reduce(np.maximum, floors))


def _opened(
    values: Array, steps: Steps, width: float, continued: Collection[int] = (0, 1, 2)
) -> Array:
    floor = values.copy()
    sizes = dict(window_sizes(values.shape, steps, width))
    for axis in sorted(sizes, key=lambda axis: axis not in continued):
        opening(floor, axis, sizes[axis], ends_continue=axis in continued)
    return floor
