"""One frame seen as a landscape: the ground that the lighting makes, and what stands above it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.core.prepared_image import Block, PreparedImage, brightness
from napari_segscope.core.progress import checkpoint
from napari_segscope.ndimage.blur import box_mean, gaussian_blur
from napari_segscope.ndimage.morphology import filled, opening
from napari_segscope.ndimage.pointwise import copied, pointwise
from napari_segscope.ndimage.polynomial import polynomial_fit
from napari_segscope.ndimage.separable import widths
from napari_segscope.segment.objects.blobs import Blobs

_SAMPLE_SIZE = 2**15
_LEAST_SPREAD = 0.002  # of the image's range, for a ground without noise
_HIGHEST_DEGREE = 10
_FLAT_GAPS = 15
"""The heights of texture end within about 8 times their lower quartile."""
_MOST_BANDS, _LEAST_PER_BAND = 8, 500
_LIGHT_LEVELS = 2048


class Frame:
    """A block's brightness, signed so that objects are high. Lengths are in finest pixels."""

    def __init__(self, picture: PreparedImage, block: Block, sign: int, noise: float) -> None:
        """With `sign` 1 for bright objects and -1 for dark ones."""
        self.inside, self.shape, self.noise = block.inside, block.inside.shape, noise
        self.steps = tuple(step / min(block.spacing) for step in block.spacing)
        self.sample = _sample(block.inside)
        """Flat indices of inside pixels, enough for statistics."""
        self._grey, self._sign = block.grey, np.float32(sign)
        self._outliers, self._outlier_values = _touching_outliers(picture, block)

    def values(self, at: Array) -> Array:
        """The brightness at rising flat indices."""
        values = self._grey.take(at)
        places = at.searchsorted(self._outliers).clip(max=len(at) - 1)
        among = at[places] == self._outliers
        values[places[among]] = self._outlier_values[among]
        return np.asarray(self._sign * values)

    @property
    def extent(self) -> float:
        """The longest side."""
        return float(np.multiply(self.shape, self.steps).max())

    def ball(self, width: float) -> float:
        """About how many pixels a round object of that width covers."""
        across = np.minimum(width / np.array(self.steps), self.shape)
        across = across[across > 1]
        return math.prod(across) * (1, 1, math.pi / 4, math.pi / 6)[len(across)]

    @cached_property
    def smooth(self) -> Array:
        """The values, blurred by a pixel. Outside the mask they repeat the nearest inside."""
        values = pointwise(np.multiply, self._grey, self._sign)
        values.put(self._outliers, self._sign * self._outlier_values)
        return gaussian_blur(filled(values, self.inside), self.steps, 1)

    def take_smooth(self) -> Array:
        """`smooth`, for the caller to overwrite. The frame lets go of it."""
        smooth = self.smooth
        del self.smooth
        return smooth

    @cached_property
    def least_spread(self) -> float:
        """What that blur leaves of the noise, or a little of the range if there is none."""
        spike = np.zeros([min(length, 9) for length in self.shape], np.float32)
        spike[tuple(length // 2 for length in spike.shape)] = self.noise
        # A glaring speck stretches the range, but must not hide everything else.
        bulk = np.ptp(np.quantile(self._grey.take(self.sample), [0.002, 0.998]))
        least = _LEAST_SPREAD * np.clip(8 * bulk or 1, 0.01, 1)
        return float(max(np.linalg.norm(gaussian_blur(spike, self.steps, 1)), least))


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
        least_spread = frame.least_spread
        ceiling = _ceiling(frame, height, least_spread)
        bare = frame.sample[height.take(frame.sample) <= ceiling]
        # The floor runs through the dips of the noise, and the ground through its middle.
        middle = _mean_below(frame, height, ceiling, 2 * largest)
        unrest = pointwise(np.minimum, height, 2 * ceiling)
        box_mean(unrest, frame.steps, 2 * largest)
        pointwise(np.subtract, height, middle, out=height)
        del middle
        return cls(height, _scores(frame, height, bare, unrest, least_spread))


def _mean_below(frame: Frame, height: Array, ceiling: float, width: float) -> Array:
    """The mean of the heights up to `ceiling` in a box around each pixel; 0 if there are none."""
    share = pointwise(np.less_equal, height, ceiling)
    pointwise(np.multiply, share, frame.inside, out=share)
    total = box_mean(pointwise(np.multiply, height, share), frame.steps, width)
    pointwise(np.maximum, box_mean(share, frame.steps, width), 1e-3, out=share)
    return pointwise(np.divide, total, share, out=total)


def _scores(frame: Frame, height: Array, bare: Array, unrest: Array, least: float) -> Array:
    """Heights over the ground's standard deviation, which is `least` with its texture on top.

    Texture grows with the light, so it is measured in bands of brightness, at the flat indices
    `bare`. It also comes in patches, such as glare, so it is scaled up where the `unrest` around
    is more than its band's. The scores take the place of `unrest`.
    """
    at = bare[np.argsort(frame.smooth.take(bare) - height.take(bare))]
    bands = np.array_split(at, min(_MOST_BANDS, len(at) // _LEAST_PER_BAND + 1))
    levels = [np.mean(frame.smooth.take(band) - height.take(band)) for band in bands]
    textures = [max(np.mean(height.take(band) ** 2) - least**2, 0) for band in bands]
    usual = [unrest.take(band).mean() + 1e-9 for band in bands]
    lights = np.linspace(levels[0], levels[-1] + 1e-6, _LIGHT_LEVELS, dtype=np.float32)
    table = np.array([lights, *(np.interp(lights, levels, y) for y in (usual, textures))], "f4")
    smooth, heights, scores = (each.reshape(-1) for each in (frame.smooth, height, unrest))
    run_chunks(
        lambda a, b: _score(smooth[a:b], heights[a:b], scores[a:b], table, least), len(scores)
    )
    return unrest


@kernel
def _score(smooth: Array, height: Array, unrest: Array, table: Array, least: float) -> None:
    lights, usual, textures = table[0], table[1], table[2]
    zero, one, last = np.float32(0), np.float32(1), np.float32(len(lights) - 1)
    darkest, gain, noise = lights[0], last / (lights[-1] - lights[0]), np.float32(least**2)
    for i in range(len(height)):
        light = np.uint32(min(max((smooth[i] - height[i] - darkest) * gain, zero), last))
        excess = max(unrest[i] / usual[light], one)
        unrest[i] = height[i] / np.sqrt(noise + textures[light] * excess * excess)


def _sample(inside: Array) -> Array:
    flat, count, parts = inside.reshape(-1), np.count_nonzero(inside), []
    drawn = np.random.default_rng(0).integers(count, size=_SAMPLE_SIZE)
    ranks = np.sort(drawn) if count > _SAMPLE_SIZE else np.arange(count)
    for start in range(0, flat.size, CHUNK_PIXELS):
        checkpoint()
        at = start + np.flatnonzero(flat[start : start + CHUNK_PIXELS])
        here, later = np.split(ranks, [ranks.searchsorted(len(at))])
        parts.append(at[here].astype(np.uint32))
        ranks = later - len(at)
    return np.concatenate(parts)


def _touching_outliers(picture: PreparedImage, block: Block) -> tuple[Array, Array]:
    """The flat indices and brightness of clipped outliers that touch: they may be the object."""
    original, (depth, height, width) = picture.original(block), block.inside.shape

    def search(start: int, stop: int) -> tuple[Array, Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = picture.to_unit_range(np.moveaxis(original[:, :, start:stop], 0, -1))
            grey = brightness(np.moveaxis(scaled, -1, 0), picture.colour)
        beyond = ((grey < -0.5) | (grey > 1.5)) & block.inside[:, start:stop]
        z, y, x = np.unravel_index(np.flatnonzero(beyond), beyond.shape)
        return np.c_[z, y + start, x], grey[z, y, x].clip(-3, 4)

    found = run_chunks(search, height, CHUNK_PIXELS // 2 // (depth * width))
    places, values = (np.concatenate(each) for each in zip(*found, strict=True))
    touching = KDTree(places).query(places, [2], p=np.inf)[0][:, 0] == 1
    return places[touching] @ (height * width, width, 1), values[touching]


def _above_floor(frame: Frame, width: float) -> Array:
    """What is narrower than `width`: the height above a morphological opening.

    A rise along a whole side of the image is shading, but one in a corner is an object. So the
    image is taken to continue beyond its ends along one axis at a time.
    """
    sizes = dict(widths(frame.shape, frame.steps, width))

    def opened(values: Array, continued: list[int]) -> Array:
        values = copied(values)
        for axis in sorted(sizes, key=lambda axis: axis not in continued):
            opening(values, axis, sizes[axis], ends_continue=axis in continued)
        return values

    # An opening cuts the top off curved lighting and fills in behind objects on a slope, so the
    # broad trend of a first one is taken out beforehand.
    degrees = {a: min(1 + frame.shape[a] // size, _HIGHEST_DEGREE) for a, size in sizes.items()}
    trend = polynomial_fit(opened(frame.smooth, list(sizes)), degrees)
    level = pointwise(np.subtract, frame.smooth, trend, out=trend)
    first, *others = list(sizes) or [0]
    floor = opened(level, [first])
    for axis in others:
        pointwise(np.maximum, floor, opened(level, [axis]), out=floor)
    return pointwise(np.subtract, level, floor, out=level)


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
            _largest_share(Blobs.where(test, height, half, frame.inside).areas)
            for test in (np.less_equal, np.greater)
        )
        crowded = net - island > 0.6
    return float(tenth + 3 * least_spread if crowded else ceiling)


def _largest_share(areas: Array) -> float:
    return float(areas.max(initial=0) / max(areas.sum(), 1))
