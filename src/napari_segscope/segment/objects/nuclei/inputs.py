"""Scaling a frame to the range of values that the network was trained on.

Glare is a few specks that are far brighter than the nuclei. A finest pixel is a unit of length: the
smallest spacing of the image.

Unless a comment says otherwise, the constants were chosen by hand.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_segscope.core.grid import Box, cut
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks
from napari_segscope.core.prepared_image import Block
from napari_segscope.ndimage.separable import Steps

# The network was trained with these quantiles at 0 and 1. The top is high, as nuclei may be sparse.
_QUANTILES = 0.005, 0.999
# Scaled values are clipped to lie between these two.
_LOWEST = -0.5
_HIGHEST = 2.0
# Quantiles are taken from a sample of about this many values.
_MAX_SAMPLED = 2**17
# Bright specks cover so few pixels that they lie above this quantile.
_BRIGHT_QUANTILE = 0.98
# An image may have bright specks if its top quantile is this many times as bright as that.
_GLARE_FACTOR = 4.0
# If specks are ignored, the range ends at this multiple of the bright quantile.
_HEADROOM = 1.4
# The bright quantile must lie above the median by this many mean differences between neighbouring
# pixels. In pure noise it is about two.
_ABOVE_NOISE = 4
# Those differences are measured on every n-th row, with this n.
_ROW_STEP = 7
# An image is almost flat if its quantiles span less than this fraction of its full range.
_MIN_RANGE = 1e-6


@dataclass(frozen=True, eq=False)
class NetworkInput:
    """One frame in the network's range of values."""

    values: Array
    """The (1 or 3, Z, Y, X) float32 values: grey, or red, green and blue."""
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
        """Scale one channel or, for None, all colours.

        The colours share one range, so that hues are kept. The tiles of a slide are all given the
        same `value_range`.
        """
        values = block.values if channel is None else block.values[channel, None]
        sample = sample_inside(values, block.inside)
        low, high = value_range or np.quantile(sample, _QUANTILES)
        if has_glare:
            high = low + _HEADROOM * (np.quantile(sample, _BRIGHT_QUANTILE) - low)
        if high - low < _MIN_RANGE:
            high = low + max(values.max() - low, _MIN_RANGE)
        if not block.inside.all():
            # The area outside the mask is filled with the median, which makes the faintest edge.
            median = np.median(sample, axis=1).reshape(-1, 1, 1, 1)
            values = np.where(block.inside, values, median)
        scaled = _scaled(values, low, high)
        steps = tuple(step / min(block.spacing) for step in block.spacing)
        return cls(scaled, block.inside, steps, (float(low), float(high)))

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape as (Z, Y, X)."""
        return tuple(self.inside.shape)

    @property
    def is_volume(self) -> bool:
        """Return whether the frame has more than one slice."""
        return self.shape[0] > 1

    @property
    def slice_axis(self) -> int:
        """Return the axis that is perpendicular to the planes with the finest pixels."""
        return int(np.argmax(self.steps)) if self.is_volume else 0

    def part(self, box: Box) -> Self:
        """Return a box of the frame, in the same range of values."""
        return replace(self, values=cut(self.values, *box), inside=self.inside[box])

    def fullest_planes(self, count: int) -> list[Self]:
        """Return a 2D frame itself, or up to `count` slices of a volume with high variance."""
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
            # Averaging with the neighbouring slices reduces noise, as resizing the whole volume
            # does.
            mean = values[:, max(at - 1, 0) : at + 2].mean(axis=1, keepdims=True)
            planes.append(replace(self, values=mean, inside=inside[at, None], steps=steps))
        return planes


def _scaled(values: Array, low: float, high: float) -> Array:
    """Return the values with `low` at 0 and `high` at 1, clipped to the network's range."""
    given = values.reshape(-1)
    scaled = np.empty_like(given)

    def scale(start: int, stop: int) -> None:
        part = np.subtract(given[start:stop], np.float32(low), out=scaled[start:stop])
        part *= np.float32(1 / (high - low))
        part.clip(_LOWEST, _HIGHEST, out=part)

    run_chunks(scale, len(given), LIGHT_CHUNK_PIXELS)
    return scaled.reshape(values.shape)


def may_have_glare(block: Block, channel: int | None) -> bool:
    """Return whether a few pixels far outshine the rest, and the rest is more than noise."""
    values = block.values if channel is None else block.values[channel, None]
    sample = sample_inside(values, block.inside)
    low, middle, bright, high = np.quantile(
        sample, [_QUANTILES[0], 0.5, _BRIGHT_QUANTILE, _QUANTILES[1]]
    )
    if high - low <= _GLARE_FACTOR * (bright - low):
        return False
    steps = np.abs(np.diff(values[..., ::_ROW_STEP, :]))
    return bool(steps.size and bright - middle > _ABOVE_NOISE * steps.mean())


def sample_inside(values: Array, inside: Array) -> Array:
    """Return (channels, N) evenly spread pixels inside the mask, or all if they are few."""
    flat = values.reshape(len(values), -1)
    # An odd stride does not keep to the same columns.
    stride = np.count_nonzero(inside) * len(values) // _MAX_SAMPLED | 1
    sample = flat[:, ::stride][:, inside.reshape(-1)[::stride]]
    return sample if sample.size else flat[:, inside.reshape(-1)]
