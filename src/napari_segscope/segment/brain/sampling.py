"""Samples and denoises the voxels that tissue classes are fitted to, and estimates the noise.

`NoiseSurvey.of` reads a small patch around each sampled voxel, and estimates the noise from the
patches. Its `sample` method then denoises the centre of each patch. The denoising filter averages
the neighbours that look alike in a "guide", which is a lightly blurred copy of the image.

Flipping or transposing a scan leaves the sample the same. For that, each index along an axis has a
random number, its "ticket". A voxel is chosen if the sum of its tickets, modulo 2**32, is small.

The constants were chosen by hand. `tissue` as a whole was tuned on BrainWeb, among other images
(see `docs/figures/brain.md`).
"""

from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Self

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.grid import box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.core.patches import Patches
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks, run_rows
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.histogram import quantiles
from napari_segscope.ndimage.noise import noise_in_patches
from napari_segscope.ndimage.windows import Denoiser, Window

# About this many voxels are sampled.
SAMPLE_SIZE = 24_000
# The guide's blur and the Potts prior use at most this many neighbours.
N_NEAR = 8
# The denoising filter uses at most this many neighbours.
_N_WIDE = 26
# Near a border, the filter leaves this share of white noise.
_WHITE_NOISE_LEFT = 0.4
# The filter leaves this share of noise that is correlated between neighbours.
_CORRELATED_NOISE_LEFT = 0.9
# A thread denoises this many patches at a time.
_PATCHES_AT_ONCE = 2**12
# However clean a channel is, mixed voxels make a value uncertain by this share of the range.
_MIN_UNCERTAINTY = 0.02
# Fine detail up to this share of the range is anatomy, which the filter must not remove.
_TEXTURE = 0.01
# The usual range of values leaves out this share of the voxels at each end.
_TAIL_SHARE = 0.02
# A value that lies beyond the usual range by this share of that range is no healthy tissue.
_FENCE = 0.4
# The sample holds about this many values at most, over all channels, and then a few more voxels.
_MAX_SAMPLE_VALUES = 4 * SAMPLE_SIZE
_EXTRA_VOXELS = 500
# Noisiness is the noise over the values' standard deviation. As it goes through the first range,
# the sigma of the guide's blur goes through the second, in voxels.
_NOISINESS_RANGE = 0.12, 0.36
_GUIDE_SIGMAS = 0.56, 0.9
# The denoising filter weights its neighbours by a Gaussian of this sigma, in voxels.
_FILTER_SIGMA = 1.7
# In a scan of one channel, a neighbour stops counting where the guide differs by this many standard
# deviations of the noise.
_FILTER_TOLERANCE = 1.7
# The filter assumes noise of at least this share of the range.
_MIN_NOISE = 1e-4
# Roughness is the guide's variance around a voxel, over the squared uncertainty. This quantile of
# it stands for a flat region.
_FLAT_QUANTILE = 0.3
# A flat region is taken to have at least this roughness.
_MIN_FLAT_ROUGHNESS = 0.1
# This is added to every purity, so that a class of border voxels still has some weight.
_MIN_PURITY = 1e-4


@dataclass(frozen=True)
class Sample:
    """Denoised voxels, in an order that does not depend on the axes."""

    raw: Array
    """The (channels, N) values, on the prepared image's scale."""
    values: Array
    """The denoised values."""
    purity: Array
    """The (N,) weights, which are 1 in a flat region and less on a border."""
    positions: Array
    """The (4, N) frame, z, y and x."""
    uncertainty: Array
    """The (channels, 1) likely error of a denoised value."""


@dataclass(frozen=True)
class NoiseSurvey:
    """The patches around the sampled voxels, and the noise that was estimated from them."""

    patches: Patches
    tickets: list[Array]
    """The random numbers along the frame, z, y and x, by which the voxels were chosen."""
    kept: Array
    """The (N,) mask of the sampled voxels that count as tissue, and not as outliers."""
    limits: Array
    """The (2, channels, 1) lowest and highest value among the kept voxels."""
    noise: Array
    """The standard deviation of each channel's noise."""
    correlated: Array
    """The part of the noise that is correlated between neighbours, as it is after interpolation."""
    denoiser: Denoiser

    @classmethod
    def of(cls, prepared: PreparedImage, denoising: float, *, fenced: bool) -> Self:
        """Read the image once. If `fenced`, voxels that are far too bright or dark are left out.

        `denoising` scales the strength of the filter. "Fenced" refers to Tukey's fences: the limits
        beyond which a value is an outlier.
        """
        progress.report("Estimating the noise")
        reach = window(prepared, N_NEAR, 1).reach + window(prepared, _N_WIDE, 1).reach
        # An image with many channels gets a smaller sample, to bound the memory.
        count = min(SAMPLE_SIZE, _MAX_SAMPLE_VALUES // prepared.n_channels + _EXTRA_VOXELS)
        tickets = [_tickets(length) for length in prepared.grid.folded_shape]
        patches = Patches.of(prepared, count, reach, reach, partial(_draw, tickets))
        raw = patches.values[:, *reach]
        kept = _within_fences(raw) if fenced else np.ones(raw.shape[1], bool)
        healthy = raw.compress(kept, axis=1)
        low = healthy.min(axis=1)
        high = healthy.max(axis=1)
        noise, correlated = noise_in_patches(patches.values, patches.inside)
        noise_beyond_texture = np.sqrt(np.maximum(noise**2 - (_TEXTURE * (high - low)) ** 2, 0))
        denoiser = _denoiser(prepared, noise_beyond_texture, healthy.std(axis=1), denoising)
        limits = np.array([low, high], float)[..., None]
        return cls(patches, tickets, kept, limits, noise, correlated, denoiser)

    @property
    def extent(self) -> float:
        """The widest range of any channel's tissue."""
        return float(np.ptp(self.limits, axis=0).max())

    @property
    def noisiness(self) -> tuple[float, float]:
        """The shares of the uncertainty that are due to noise, and to correlated noise.

        Each is taken in the channel where it is lowest.
        """
        parts = np.array([self._noise_left, _CORRELATED_NOISE_LEFT * self.correlated])
        noise_share, correlated_share = (
            ((parts / self._uncertainty[:, 0]) ** 2).min(axis=1).tolist()
        )
        return noise_share, correlated_share

    def sample(self) -> Sample:
        """Return the kept voxels, denoised."""
        raw = self.patches.values[:, *self.denoiser.reach]
        at = self.patches.positions
        values, purity = _denoised(self.patches, self.denoiser, self._uncertainty)
        pairs = zip(self.tickets, at, strict=True)
        drawn = reduce(np.add, (each[indices] for each, indices in pairs))
        # A voxel and its mirror image have the same ticket, so their values break the tie. The
        # weights are arbitrary.
        order = np.argsort(drawn + (0.2 * raw[0] + 0.7 * values[0] + 0.09 * purity))
        order = order[self.kept[order]]
        raw, values, purity, at = (each.take(order, axis=-1) for each in (raw, values, purity, at))
        return Sample(raw, values, purity, at, self._uncertainty)

    @property
    def _noise_left(self) -> Array:
        return np.asarray(
            _WHITE_NOISE_LEFT * (self.noise - self.correlated)
            + _CORRELATED_NOISE_LEFT * self.correlated
        )

    @property
    def _uncertainty(self) -> Array:
        extent = self.limits[1] - self.limits[0]
        least = _MIN_UNCERTAINTY * np.where(extent > 0, extent, 1)
        return np.asarray(np.hypot(self._noise_left[:, None], least))


def window(prepared: PreparedImage, count: int, width: float) -> Window:
    """Return the window of the nearest `count` voxels on the image's grid."""
    return Window.nearest(count, box_shape(prepared.box[1:]), prepared.grid.spacing, width)


def _within_fences(values: Array) -> Array:
    """Return which of (channels, N) values are not outliers. If all are outliers, keep all."""
    low, high = quantiles(values, _TAIL_SHARE, 1 - _TAIL_SHARE)[..., None]
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    within = ((values >= low - reach) & (values <= high + reach)).all(axis=0)
    return np.asarray(within | ~within.any())


@lru_cache(maxsize=16)
def _tickets(length: int) -> Array:
    """Return a random number for each index of an axis, the same when read from either end."""
    drawn = np.random.default_rng(length).integers(2**32, size=length, dtype=np.uint32)
    return np.asarray(drawn + drawn[::-1])


def _draw(tickets: list[Array], block: Block, share: float) -> Array:
    """Return the flat indices of about `share` of a block's masked voxels, chosen by ticket."""
    z, y, x = (each[side] for each, side in zip(tickets[1:], block.box, strict=True))
    row_tickets = (z[:, None] + y + tickets[0][block.frame, None]).ravel()
    rows = block.inside.reshape(len(row_tickets), -1)
    limit = int(min(share, 1.0) * (2**32 - 1))

    def choose(start: int, stop: int) -> Array:
        chosen = (row_tickets[start:stop, None] + x <= limit) & rows[start:stop]
        return np.asarray(np.flatnonzero(chosen) + start * len(x))

    return np.concatenate(run_rows(choose, block.inside.shape, 2 * CHUNK_PIXELS))


def _denoiser(prepared: PreparedImage, noise: Array, variation: Array, strength: float) -> Denoiser:
    """Build the filter. The noisier the clearest channel is, the more its guide is blurred.

    `noise` and `variation` are each channel's standard deviation of the noise and of the values.
    """
    noisiness = np.where(variation > 0, noise / np.maximum(variation, 1e-9), 1).min()
    guide_sigma = float(np.interp(noisiness, _NOISINESS_RANGE, _GUIDE_SIGMAS))
    blur = window(prepared, N_NEAR, guide_sigma)
    wide = window(prepared, _N_WIDE, _FILTER_SIGMA)
    if not strength:
        # Only the centre keeps its weight, so the filter changes nothing.
        wide = Window(wide.steps, wide.weights * ~wide.steps.any(axis=1))
    removed = np.maximum(strength * noise, _MIN_NOISE)
    return Denoiser(blur, wide, _FILTER_TOLERANCE * np.sqrt(len(noise)) * removed)


def _denoised(patches: Patches, denoiser: Denoiser, uncertainty: Array) -> tuple[Array, Array]:
    """Return the (channels, N) denoised centres of the patches, and their purity.

    Purity is 1 in a flat region and less on a border. Without that weight, mixed voxels would pull
    the class means together, and make thin white matter look like a bias field.
    """
    around = tuple((denoiser.window.steps + denoiser.reach).T)
    gains = (denoiser.tolerance[:, None] / uncertainty) ** 2
    count = patches.inside.shape[-1]
    values = np.empty((len(uncertainty), count))
    roughness = np.empty(count)

    def work(start: int, stop: int) -> None:
        given, inside = (e[..., start:stop].copy() for e in (patches.values, patches.inside))
        middle = np.zeros_like(inside)
        middle[*denoiser.reach] = True
        guide = denoiser.guide(given, inside)
        values[:, start:stop] = denoiser.apply(given, guide, middle)[:, *denoiser.reach]

        counts = inside[around].astype(np.float32)
        blurred = guide[:, *around]
        steps = (blurred - blurred[:, :1]) * counts
        sizes = counts.sum(axis=0)
        variances = np.square(steps).sum(axis=1) / sizes - (steps.sum(axis=1) / sizes) ** 2
        roughness[start:stop] = (variances * gains).sum(axis=0)

    run_chunks(work, count, _PATCHES_AT_ONCE)
    flat_roughness = max(quantiles(roughness, _FLAT_QUANTILE)[0], _MIN_FLAT_ROUGHNESS)
    return values, (flat_roughness / np.maximum(roughness, flat_roughness)) ** 2 + _MIN_PURITY
