"""What the network is shown of an image."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_segscope.core.grid import Box, cut
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block
from napari_segscope.ndimage.separable import Steps

# The network was trained with these quantiles at 0 and 1. The top is high, as nuclei may be sparse.
_QUANTILES = 0.005, 0.999
_LOWEST = -0.5
_HIGHEST = 2.0
_MOST_SAMPLED = 2**17
# A speck lies above this quantile, and is so many times as bright. Nuclei reach a little above it.
_BRIGHT = 0.98
_GLARE = 4.0
_HEADROOM = 1.4
# In noise, that quantile lies about two mean steps between pixels above the median.
_ABOVE_NOISE = 4
_ROW_STEP = 7
# An image whose range is under this share of what an outlier spans is all but flat.
_LEAST_RANGE = 1e-6


@dataclass(frozen=True, eq=False)
class NetworkInput:
    """One frame in the network's range of values."""

    values: Array
    """(1 or 3, Z, Y, X) float32: grey, or red, green and blue."""
    inside: Array
    steps: Steps
    """The size of a pixel along z, y and x, in finest pixels."""
    value_range: tuple[float, float] = (0.0, 1.0)
    """The block's values that have become 0 and 1."""

    @classmethod
    def of(
        cls,
        block: Block,
        channel: int | None = None,
        *,
        has_glare: bool = False,
        value_range: tuple[float, float] | None = None,
    ) -> Self:
        """Of one channel, or with None of the colours. They share one range, so that hues stay.

        The tiles of a slide are all given the same `value_range`.
        """
        values = block.values if channel is None else block.values[channel, None]
        sample = sample_inside(values, block.inside)
        low, high = value_range or np.quantile(sample, _QUANTILES)
        if has_glare:
            high = low + _HEADROOM * (np.quantile(sample, _BRIGHT) - low)
        if high - low < _LEAST_RANGE:
            high = low + max(values.max() - low, _LEAST_RANGE)
        if not block.inside.all():
            # An even area holds no nuclei, and the usual value makes the faintest edge.
            usual = np.median(sample, axis=1).reshape(-1, 1, 1, 1)
            values = np.where(block.inside, values, usual)
        scaled = values - np.float32(low)
        scaled *= np.float32(1 / (high - low))
        steps = tuple(step / min(block.spacing) for step in block.spacing)
        scaled.clip(_LOWEST, _HIGHEST, out=scaled)
        return cls(scaled, block.inside, steps, (float(low), float(high)))

    @property
    def shape(self) -> tuple[int, ...]:
        """(Z, Y, X)."""
        return tuple(self.inside.shape)

    @property
    def is_volume(self) -> bool:
        """Whether it has more than one slice."""
        return self.shape[0] > 1

    @property
    def slice_axis(self) -> int:
        """The axis across its sharpest planes."""
        return int(np.argmax(self.steps)) if self.is_volume else 0

    def part(self, box: Box) -> Self:
        """A box of it, in the same range of values."""
        return replace(self, values=cut(self.values, *box), inside=self.inside[box])

    def fullest_planes(self, count: int) -> list[Self]:
        """A 2D image itself, or some of a volume's sharpest planes that have the most in them."""
        if not self.is_volume:
            return [self]
        values = np.moveaxis(self.values, 1 + self.slice_axis, 1)
        inside = np.moveaxis(self.inside, self.slice_axis, 0)
        by_contrast = np.argsort(-values[..., ::2, ::2].var(axis=(0, 2, 3)), kind="stable")
        fullest = np.sort(by_contrast[: max(len(by_contrast) // 3, 1)])
        steps = (1.0, *np.delete(self.steps, self.slice_axis).tolist())
        planes = []
        for group in np.array_split(fullest, min(count, len(fullest))):
            at = group[len(group) // 2]
            # Its neighbours calm the noise, as they do when the whole volume is resized.
            mean = values[:, max(at - 1, 0) : at + 2].mean(axis=1, keepdims=True)
            planes.append(replace(self, values=mean, inside=inside[at, None], steps=steps))
        return planes


def may_have_glare(block: Block, channel: int | None) -> bool:
    """Whether a few pixels far outshine the rest, and the rest is more than noise."""
    values = block.values if channel is None else block.values[channel, None]
    sample = sample_inside(values, block.inside)
    low, middle, bright, high = np.quantile(sample, [_QUANTILES[0], 0.5, _BRIGHT, _QUANTILES[1]])
    if high - low <= _GLARE * (bright - low):
        return False
    steps = np.abs(np.diff(values[..., ::_ROW_STEP, :]))
    return bool(steps.size and bright - middle > _ABOVE_NOISE * steps.mean())


def sample_inside(values: Array, inside: Array) -> Array:
    """(channels, N): evenly spread pixels inside the mask, or all of them if they are few."""
    flat = values.reshape(len(values), -1)
    # An odd stride does not keep to the same columns.
    stride = np.count_nonzero(inside) * len(values) // _MOST_SAMPLED | 1
    sample = flat[:, ::stride][:, inside.reshape(-1)[::stride]]
    return sample if sample.size else flat[:, inside.reshape(-1)]
