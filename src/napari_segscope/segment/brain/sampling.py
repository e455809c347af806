"""The voxels that tissue classes are fitted on. Flipping or transposing a scan keeps them."""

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

SAMPLE_SIZE = 24_000
NEAR = 8
_WIDE = 26
"""The most neighbours in the blur and the prior, and in the filter."""
_NOISE_LEFT = 0.4
_SHARED_LEFT = 0.9
"""The share of white noise that the filter leaves near a border, and of what neighbours share."""
_PATCHES_AT_ONCE = 2**12
_LEAST_DOUBT = 0.02
"""Of the range: however clean a channel is, mixed voxels leave this much doubt about a value."""
_TEXTURE = 0.01
"""Of the range: so much fine detail is anatomy, which the filter would only wear down."""
_RARE = 0.02
_FENCE = 0.4
"""What lies this share of the range beyond all but the rarest values is no healthy tissue."""


@dataclass(frozen=True)
class Sample:
    """Denoised voxels, in an order that does not depend on the axes."""

    raw: Array
    """(channels, N), on the picture's scale."""
    values: Array
    """The same, denoised."""
    purity: Array
    """(N,): 1 on flat ground, and less on a border."""
    positions: Array
    """(4, N)."""
    doubt: Array
    """(channels, 1): how far off a denoised value may be."""


@dataclass(frozen=True)
class NoiseSurvey:
    """The windows around some voxels, and what they show of the picture's noise."""

    patches: Patches
    tickets: list[Array]
    kept: Array
    """(N,): which of them count as tissue."""
    limits: Array
    """(2, channels, 1): the least and the greatest value among those."""
    noise: Array
    """(channels,)."""
    shared: Array
    """The part of it that neighbours share, as interpolation makes them."""
    denoiser: Denoiser

    @classmethod
    def of(cls, prepared: PreparedImage, denoising: float, *, fenced: bool) -> Self:
        """Read the picture once. If `fenced`, what is far too bright or dark is left out."""
        progress.report("Estimating the noise")
        reach = window(prepared, NEAR, 1).reach + window(prepared, _WIDE, 1).reach
        count = min(SAMPLE_SIZE, 4 * SAMPLE_SIZE // prepared.n_channels + 500)  # bounds the memory
        tickets = [_tickets(length) for length in prepared.grid.folded_shape]
        patches = Patches.of(prepared, count, reach, reach, partial(_draw, tickets))
        raw = patches.values[:, *reach]
        kept = _within_fences(raw) if fenced else np.ones(raw.shape[1], bool)
        healthy = raw.compress(kept, axis=1)
        low = healthy.min(axis=1)
        high = healthy.max(axis=1)
        noise, shared = noise_in_patches(patches.values, patches.inside)
        harmful = np.sqrt(np.maximum(noise**2 - (_TEXTURE * (high - low)) ** 2, 0))
        denoiser = _denoiser(prepared, harmful, healthy.std(axis=1), denoising)
        limits = np.array([low, high], float)[..., None]
        return cls(patches, tickets, kept, limits, noise, shared, denoiser)

    @property
    def extent(self) -> float:
        """The widest range of any channel's tissue."""
        return float(np.ptp(self.limits, axis=0).max())

    @property
    def noisiness(self) -> tuple[float, float]:
        """In the clearest channel, the share of the doubt that is noise, and shared noise."""
        parts = np.array([self._noise_left, _SHARED_LEFT * self.shared])
        of_noise, of_shared = ((parts / self._doubt[:, 0]) ** 2).min(axis=1).tolist()
        return of_noise, of_shared

    def sample(self) -> Sample:
        """The voxels that count."""
        raw = self.patches.values[:, *self.denoiser.reach]
        at = self.patches.positions
        values, purity = _denoised(self.patches, self.denoiser, self._doubt)
        pairs = zip(self.tickets, at, strict=True)
        drawn = reduce(np.add, (each[indices] for each, indices in pairs))
        # Mirror images share a ticket, so what they show adds a fraction to it.
        order = np.argsort(drawn + (0.2 * raw[0] + 0.7 * values[0] + 0.09 * purity))
        order = order[self.kept[order]]
        raw, values, purity, at = (each.take(order, axis=-1) for each in (raw, values, purity, at))
        return Sample(raw, values, purity, at, self._doubt)

    @property
    def _noise_left(self) -> Array:
        return np.asarray(_NOISE_LEFT * (self.noise - self.shared) + _SHARED_LEFT * self.shared)

    @property
    def _doubt(self) -> Array:
        extent = self.limits[1] - self.limits[0]
        least = _LEAST_DOUBT * np.where(extent > 0, extent, 1)
        return np.asarray(np.hypot(self._noise_left[:, None], least))


def window(prepared: PreparedImage, count: int, width: float) -> Window:
    """The nearest `count` voxels on the picture's grid."""
    return Window.nearest(count, box_shape(prepared.box[1:]), prepared.grid.spacing, width)


def _within_fences(values: Array) -> Array:
    low, high = quantiles(values, _RARE, 1 - _RARE)[..., None]
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    within = ((values >= low - reach) & (values <= high + reach)).all(axis=0)
    return np.asarray(within | ~within.any())


@lru_cache(maxsize=16)
def _tickets(length: int) -> Array:
    """A random number at each index of an axis, which is the same from either end."""
    drawn = np.random.default_rng(length).integers(2**32, size=length, dtype=np.uint32)
    return np.asarray(drawn + drawn[::-1])


def _draw(tickets: list[Array], block: Block, share: float) -> Array:
    """Flat indices of about `share` of a block's inside voxels, by the sum of their tickets."""
    z, y, x = (each[side] for each, side in zip(tickets[1:], block.box, strict=True))
    of_rows = (z[:, None] + y + tickets[0][block.frame, None]).ravel()
    rows = block.inside.reshape(len(of_rows), -1)
    limit = int(min(share, 1.0) * (2**32 - 1))

    def choose(start: int, stop: int) -> Array:
        chosen = (of_rows[start:stop, None] + x <= limit) & rows[start:stop]
        return np.asarray(np.flatnonzero(chosen) + start * len(x))

    return np.concatenate(run_rows(choose, block.inside.shape, 2 * CHUNK_PIXELS))


def _denoiser(prepared: PreparedImage, noise: Array, variation: Array, strength: float) -> Denoiser:
    """The noisier the clearest channel, the more the copy that guides the filter is blurred."""
    noisiness = np.where(variation > 0, noise / np.maximum(variation, 1e-9), 1).min()
    blur = window(prepared, NEAR, float(np.interp(noisiness, (0.12, 0.36), (0.56, 0.9))))
    wide = window(prepared, _WIDE, 1.7)
    if not strength:
        wide = Window(wide.steps, wide.weights * ~wide.steps.any(axis=1))
    return Denoiser(blur, wide, 1.7 * np.sqrt(len(noise)) * np.maximum(strength * noise, 1e-4))


def _denoised(patches: Patches, denoiser: Denoiser, doubt: Array) -> tuple[Array, Array]:
    """The (channels, N) filtered middles, and their purity: 1 on flat ground, less on a border.

    Mixed voxels would pull the means together, and make thin white matter look like shade.
    """
    around = tuple((denoiser.window.steps + denoiser.reach).T)
    gains = (denoiser.tolerance[:, None] / doubt) ** 2
    count = patches.inside.shape[-1]
    values = np.empty((len(doubt), count))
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
    flat = max(quantiles(roughness, 0.3)[0], 0.1)
    return values, (flat / np.maximum(roughness, flat)) ** 2 + 1e-4
