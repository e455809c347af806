"""Estimating the unevenly lit background beneath a frame's objects, and its texture.

The level of the background is its local mean, and its spread is its local standard deviation. A
height is a brightness above the background. A finest pixel is a unit of length: the smallest
spacing of the image.

The constants were chosen by hand. The method as a whole was tuned on part of the nuclei and
magnetic tiles in `docs/figures/objects.md`.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import box_mean
from napari_segscope.ndimage.coarse_grid import CoarseGrid
from napari_segscope.ndimage.histogram import quantiles
from napari_segscope.ndimage.morphology import box_maximum, opening
from napari_segscope.ndimage.polynomial import polynomial_fit
from napari_segscope.ndimage.separable import Steps, window_sizes
from napari_segscope.segment.objects.frames import Frame

# The lighting's trend is a polynomial of at most this degree. A higher one oscillates around dark
# holes in the background.
_HIGHEST_DEGREE = 4
# The background's standard deviation is at least this fraction of the image's range, for images
# without noise.
_MIN_SPREAD = 0.002
# In a crowded image, the brightest objects are taken to be at least this many standard deviations
# above the background. Otherwise the objects would count as background texture.
_CROWD_SCORE = 80
# When texture is measured, heights are capped at this fraction of the highest background value, so
# that objects do not count as texture.
_TEXTURE_CAP = 0.8
# The interquartile range of a normal variable is this many standard deviations.
_IQR_PER_SD = 1.349
# The blurs follow the objects' size up to this multiple of the smallest object's width.
_MAX_DETAIL_PER_SMALLEST = 4
# The width `SearchSettings.detail` spans this many sigmas of the blur against noise.
_SIGMAS_PER_DETAIL = 16
# That width spans this many pixels of the background's coarse grid.
_CELLS_PER_DETAIL = 8
# The background varies by up to this many standard deviations. More is an object or a step.
_BACKGROUND_SPREADS = 3
# In a crowded image, the nearest peak is sought in a box with a side of this many object sizes.
_CROWD_WINDOW = 1.5
# This percentile of the heights stands for the brightest objects of a crowded image.
_CROWD_PERCENTILE = 99
# A box is taken to hold at least this fraction of background, so that dividing by it is safe.
_MIN_BACKGROUND_SHARE = 1e-3
# In the search for the lighting's width, an object spans this many pixels of the coarse grid.
_LIGHTING_CELLS_PER_SIZE = 4
# This quantile of the heights stands for the tallest object.
_TALLEST_QUANTILE = 0.999
# A wide object has a sharp edge if that rises by this fraction of the tallest object's height.
_MIN_EDGE_HEIGHT = 0.25
# The bulk of the values lies between these quantiles, which a bright speck does not move.
_BULK_QUANTILES = 0.002, 0.998
# If specks have stretched the image's range, this multiple of the bulk's range stands in for it.
_RANGE_PER_BULK = 8
# That stand-in is at least this fraction of the image's range.
_MIN_RANGE = 0.01


@dataclass(frozen=True)
class SearchSettings:
    """The settings of one search for objects. Widths are in finest pixels."""

    size: float
    """The width of a typical object."""
    smallest: float
    largest: float
    """Anything wider than this is lighting."""
    significance: float
    """An object must stand out by this many standard deviations of the background."""
    is_crowded: bool
    is_lit_surface: bool
    """Whether the search is for a few dark flaws on a surface whose texture may resemble them."""
    noise: float
    """The standard deviation of a pixel's noise."""
    texture_at: Callable[[Array], Array]
    """A function that returns the known strength of the background's texture at some widths."""

    @property
    def detail(self) -> float:
        """Return the width that sets the blurs: the size, or less for very small objects."""
        return min(self.size, _MAX_DETAIL_PER_SMALLEST * self.smallest)

    @property
    def blur(self) -> float:
        """Return the sigma of the blur that suppresses noise and the objects' own texture."""
        return max(1.0, self.detail / _SIGMAS_PER_DETAIL)

    @property
    def is_fine(self) -> bool:
        """Return whether there may be thin objects, which even the smallest blur widens."""
        return self.blur == 1


@dataclass(frozen=True, eq=False)
class BackgroundEstimate:
    """The level and the standard deviation of a frame's background, on a coarse grid."""

    grid: CoarseGrid
    level: Array
    spread: Array

    @classmethod
    def of(cls, frame: Frame, search: SearchSettings, smooth: Array) -> Self:
        """Estimate the background beneath `smooth`, which is the blurred frame."""
        min_spread = _min_spread(frame, search, smooth.take(frame.sample))
        grid = frame.coarse(max(2, search.detail / _CELLS_PER_DETAIL))
        level, spread = _level_and_spread(
            grid.downsample(smooth),
            grid.downsample(frame.block.inside),
            grid.steps,
            search,
            min_spread,
        )
        # A step in the background may lie anywhere between two coarse pixels. The level is raised
        # beside it, so that the step's rim is not taken for an object.
        steps = tuple(1 if stride > 1 else np.inf for stride in grid.strides)
        upper = box_maximum(level.copy(), steps, 2)
        return cls(grid, np.maximum(level, upper - _BACKGROUND_SPREADS * spread, out=level), spread)

    def surface(self) -> Array:
        """Return a new image of the background's level at every pixel."""
        return self.grid.upsample(self.level, sloping=True)

    def spread_at(self, places: Array) -> Array:
        """Return the background's standard deviation at (3, N) pixel indices."""
        return np.asarray(self.spread[*(places.T // self.grid.strides).T.astype(int)])


def _level_and_spread(
    values: Array, inside: Array, steps: Steps, search: SearchSettings, min_spread: float
) -> tuple[Array, Array]:
    """Return the level and the standard deviation of the background."""
    around = 2 * search.largest
    height = _top_hat(values, steps, search.largest)
    heights = np.sort(height[inside] if inside.any() else height, axis=None)
    ceiling = _background_ceiling(heights, min_spread)
    is_background = (height <= ceiling) & inside
    max_spread = np.inf
    # The background shows only in the gaps, below half the height of the nearest peak.
    if search.is_crowded:
        peaks = box_maximum(height.copy(), steps, _CROWD_WINDOW * search.size)
        is_background &= height < peaks / 2 + _BACKGROUND_SPREADS * min_spread
        brightest = float(heights[len(heights) * _CROWD_PERCENTILE // 100])
        max_spread = max(brightest / _CROWD_SCORE, min_spread)

    # The opening follows the dips of the noise, while the background is the noise's mean.
    share = box_mean(is_background.astype(np.float32), steps, around).clip(_MIN_BACKGROUND_SHARE)
    height -= box_mean(height * is_background, steps, around) / share
    # Texture grows with the light and comes in patches, so it is measured nearby.
    variance = box_mean(np.minimum(height**2, (_TEXTURE_CAP * ceiling) ** 2), steps, around)
    return values - height, np.sqrt(variance.clip(min_spread**2, max_spread**2))


def lighting_width(frame: Frame, size: float, largest: float) -> float:
    """Return the width above which a structure counts as lighting.

    The width starts at `largest`. It is tripled for as long as the wider opening reveals a bright
    object with a sharp edge.
    """
    grid = frame.coarse(max(2, size / _LIGHTING_CELLS_PER_SIZE))
    steps = grid.steps
    values = box_mean(grid.downsample(frame.pixels()), steps, size / 2)
    floor = _opened(values, steps, largest)
    [tallest] = quantiles((values - floor).ravel(), _TALLEST_QUANTILE)
    while largest < frame.extent:
        lower = _opened(floor, steps, 3 * largest)
        gained = floor - lower
        edges = gained - box_mean(gained.copy(), steps, 2 * size)
        if edges.max() <= _MIN_EDGE_HEIGHT * tallest:
            break
        floor = lower
        largest = 3 * largest
    return largest


def _min_spread(frame: Frame, search: SearchSettings, values: Array) -> float:
    """Return the noise that is left after the blur, or a little of the range if there is none."""
    # A Gaussian blur reduces noise as much as a mean of this many pixels along each axis.
    averaged = 2 * math.sqrt(math.pi) * search.blur / np.array(frame.steps)
    noise = search.noise / math.sqrt(averaged.clip(1, frame.block.inside.shape).prod())
    bulk = np.ptp(quantiles(values, *_BULK_QUANTILES))
    usual_range = np.clip(_RANGE_PER_BULK * bulk or 1, _MIN_RANGE, 1)
    return float(max(noise, _MIN_SPREAD * usual_range))


def _background_ceiling(heights: Array, min_spread: float) -> float:
    """Return the height that is three standard deviations above the background's median.

    The estimate starts from the lowest third of the sorted `heights`, and takes in every height
    below its result until no more are added.
    """
    count = len(heights) // 3 + 1
    before = 0
    while count > before:
        low, middle, high = heights[[count // 4, count // 2, 3 * count // 4]]
        ceiling = middle + _BACKGROUND_SPREADS * max((high - low) / _IQR_PER_SD, min_spread)
        before = count
        count = int(heights.searchsorted(ceiling, side="right"))
    return float(ceiling)


def _top_hat(values: Array, steps: Steps, width: float) -> Array:
    """Return the top-hat transform, which keeps the structures narrower than `width`.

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
    """Return the opening by a box.

    Along the `continued` axes, the image goes on beyond its ends.
    """
    floor = values.copy()
    sizes = dict(window_sizes(values.shape, steps, width))
    for axis in sorted(sizes, key=lambda axis: axis not in continued):
        opening(floor, axis, sizes[axis], ends_continue=axis in continued)
    return floor
