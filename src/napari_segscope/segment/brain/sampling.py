"""The voxels that tissue classes are fitted on. Flipping or transposing a scan keeps them."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from napari_segscope.core.grid import box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.core.patches import Patches
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks, run_rows
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.noise import noise_in_patches
from napari_segscope.ndimage.windows import Denoiser, Window

SAMPLE_SIZE = 24_000
NEAR, _WIDE = 8, 26
"""The most neighbours in the blur and the prior, and in the filter."""
_NOISE_LEFT, _SHARED_LEFT = 0.4, 0.9
"""The share of white noise that the filter leaves near a border, and of what neighbours share."""
_TRAIT_BITS = 10
_PATCHES_AT_ONCE = 2**11
_LEAST_DOUBT = 0.02
"""Of the range: however clean a channel is, mixed voxels leave this much doubt about a value."""
_RARE, _FENCE = 0.02, 0.4
"""What lies this share of the range beyond all but the rarest values is no healthy tissue."""


@dataclass(frozen=True)
class Sample:
    """Denoised voxels, in an order that does not depend on the axes, and what they show."""

    raw: Array
    """(channels, N), on the picture's scale."""
    values: Array
    """The same, denoised."""
    purity: Array
    """(N,): 1 on flat ground, and less on a border."""
    positions: Array
    """(4, N)."""
    noise: Array
    """(channels,)."""
    noise_left: Array
    """The same, after denoising."""
    limits: Array
    """(2, channels, 1): the least and the greatest value that counts as tissue."""
    denoiser: Denoiser

    @classmethod
    def of(cls, picture: PreparedImage, denoising: float, *, fenced: bool) -> Self:
        """Read the picture once. If `fenced`, what is far too bright or dark is left out."""
        reach = window(picture, NEAR, 1).reach + window(picture, _WIDE, 1).reach
        count = min(SAMPLE_SIZE, 4 * SAMPLE_SIZE // picture.n_channels + 500)  # bounds the memory
        tickets = _tickets(picture.grid.folded_shape)
        patches = Patches.of(picture, count, reach, reach, partial(_draw, tickets))
        raw = patches.values[:, *reach]
        kept = _within_fences(raw) if fenced else np.ones(raw.shape[1], bool)
        healthy = raw.compress(kept, axis=1)
        limits = np.array([healthy.min(axis=1), healthy.max(axis=1)], float)[..., None]
        noise, shared = noise_in_patches(patches.values, patches.inside)
        left = _NOISE_LEFT * (noise - shared) + _SHARED_LEFT * shared
        denoiser = _denoiser(picture, noise, healthy.std(axis=1), denoising)
        values, purity = _denoised(patches, denoiser, _doubt(left, limits))
        pairs = zip(tickets, patches.positions, strict=True)
        drawn = np.sum([each[at] for each, at in pairs], axis=0, dtype=np.uint32)
        order = _ranked(drawn, raw[0], values[0], purity)
        order = order[kept[order]]
        raw, values, purity, at = (
            each.take(order, axis=-1) for each in (raw, values, purity, patches.positions)
        )
        return cls(raw, values, purity, at, noise, left, limits, denoiser)

    @property
    def doubt(self) -> Array:
        """(channels, 1): how far off a denoised value may be."""
        return _doubt(self.noise_left, self.limits)


def window(picture: PreparedImage, count: int, width: float) -> Window:
    """The nearest `count` voxels on the picture's grid."""
    return Window.nearest(count, box_shape(picture.box[1:]), picture.grid.spacing, width)


def _doubt(noise_left: Array, limits: Array) -> Array:
    extent = limits[1] - limits[0]
    least = _LEAST_DOUBT * np.where(extent > 0, extent, 1)
    return np.asarray(np.hypot(noise_left[:, None], least))


def _within_fences(values: Array) -> Array:
    low, high = np.quantile(values, [_RARE, 1 - _RARE], axis=1, keepdims=True)
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    within = ((values >= low - reach) & (values <= high + reach)).all(axis=0)
    return np.asarray(within | ~within.any())


def _ranked(drawn: Array, *traits: Array) -> Array:
    """The order of voxels by ticket. Mirror images share one, so traits within [0, 1] follow."""
    keys = drawn.astype(np.int64)
    for each in traits:
        keys = keys << _TRAIT_BITS | (each * (2**_TRAIT_BITS - 2) + 0.3).astype(np.int64)
    return np.argsort(keys)


def _tickets(shape: tuple[int, ...]) -> list[Array]:
    """For each axis, a random number at each index that is the same from either end."""
    drawn = (np.random.default_rng(n).integers(2**32, size=n, dtype=np.uint32) for n in shape)
    return [each + each[::-1] for each in drawn]


def _draw(tickets: list[Array], block: Block, share: float) -> Array:
    """Flat indices of about `share` of a block's inside voxels, by the sum of their tickets."""
    z, y, x = (each[side] for each, side in zip(tickets[1:], block.box, strict=True))
    of_rows = (z[:, None] + y + tickets[0][block.frame, None]).ravel()
    rows, limit = block.inside.reshape(len(of_rows), -1), int(min(share, 1.0) * (2**32 - 1))

    def choose(start: int, stop: int) -> Array:
        chosen = (of_rows[start:stop, None] + x <= limit) & rows[start:stop]
        return np.asarray(np.flatnonzero(chosen) + start * len(x))

    return np.concatenate(run_rows(choose, block.inside.shape, 2 * CHUNK_PIXELS))


def _denoiser(picture: PreparedImage, noise: Array, variation: Array, strength: float) -> Denoiser:
    """The noisier the clearest channel, the more the copy that guides the filter is blurred."""
    noisiness = np.where(variation > 0, noise / np.maximum(variation, 1e-9), 1).min()
    blur = window(picture, NEAR, float(np.interp(noisiness, (0.12, 0.36), (0.56, 0.9))))
    wide = window(picture, _WIDE, 1.7)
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
    values, roughness = np.empty((len(doubt), count)), np.empty(count)

    def work(start: int, stop: int) -> None:
        given, inside = (e[..., start:stop].copy() for e in (patches.values, patches.inside))
        middle = np.zeros_like(inside)
        middle[*denoiser.reach] = True
        guide = denoiser.guide(given, inside)
        values[:, start:stop] = denoiser.apply(given, guide, middle)[:, *denoiser.reach]

        counts, blurred = inside[around].astype(np.float32), guide[:, *around]
        steps, sizes = (blurred - blurred[:, :1]) * counts, counts.sum(axis=0)
        variances = np.square(steps).sum(axis=1) / sizes - (steps.sum(axis=1) / sizes) ** 2
        roughness[start:stop] = (variances * gains).sum(axis=0)

    run_chunks(work, count, _PATCHES_AT_ONCE)
    flat = max(np.quantile(roughness, 0.3), 0.1)
    return values, (flat / np.maximum(roughness, flat)) ** 2 + 1e-4
