"""An image's range of values, found so that a few hot or dead pixels do not spoil it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_rows

MOST_OUTLIERS = 200
OutlierTest = Callable[[Array, Array], Array]
"""Which outliers are real, from their (N, 4) positions and how many ranges out each lies."""


@dataclass(frozen=True, eq=False)
class IntensityScale:
    """The map from an image's values to [0, 1], on which models are fitted."""

    low: Array
    """Per channel, the input value that becomes 0."""
    span: Array
    """Per channel, the input difference that becomes 1."""
    colour: bool


@dataclass(frozen=True)
class Extremes:
    """The lowest and highest values of each channel. Those of several blocks can be merged."""

    count: int
    """How many pixels they were drawn from."""
    lowest: Array
    """(channels, n), rising."""
    highest: Array
    """(channels, n), falling."""

    @classmethod
    def of(cls, values: Array, inside: Array, total: int = 2**62) -> Self:
        """Survey (C, Z, Y, X) values, and take pixels that are not finite out of `inside`.

        A bound on the `total` of pixels in all blocks lets a small picture keep fewer extremes.
        """
        rows = values.reshape(len(values), -1, values.shape[-1])
        row_inside = inside.reshape(rows.shape[1:])
        low, high = np.empty((2, *rows.shape[:2]), np.float32)
        as_bits = rows.view(np.int32), low.view(np.int32), high.view(np.int32)
        survey = partial(_survey, row_inside, *as_bits)
        count = sum(run_rows(survey, inside.shape, LIGHT_CHUNK_PIXELS))
        keep = min(_most_outliers(total) + 1, count)
        lowest, highest = np.empty((2, len(rows), keep))
        for channel in range(len(rows) if keep else 0):
            lowest[channel] = _least(rows[channel], row_inside, 1, low[channel], keep)
            highest[channel] = -_least(rows[channel], row_inside, -1, -high[channel], keep)
        return cls(count, lowest, highest)

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        """The extremes of several blocks together."""
        if len(parts) == 1:
            return parts[0]
        lowest = np.sort(np.hstack([part.lowest for part in parts]))
        highest = -np.sort(-np.hstack([part.highest for part in parts]))
        keep = slice(MOST_OUTLIERS + 1)
        return cls(sum(part.count for part in parts), lowest[:, keep], highest[:, keep])

    def ordinary_range(self) -> tuple[Array, Array]:
        """Each channel's minimum and maximum, leaving out outliers.

        An outlier is one of very few pixels that lie further from the rest than the rest's whole
        range. Anything more numerous may be a small object, and counts.
        """
        few = _most_outliers(self.count)
        low, high = self.lowest[:, few, None], self.highest[:, few, None]
        reach = np.where(high > low, high - low, np.inf)
        return (
            np.where(self.lowest >= low - reach, self.lowest, np.inf).min(axis=1),
            np.where(self.highest <= high + reach, self.highest, -np.inf).max(axis=1),
        )


def count_and_range(
    map_blocks: Callable[..., list[Any]], total: int, spare: OutlierTest | None
) -> tuple[int, Array, Array]:
    """How many pixels are inside, and each channel's range without its hot and dead pixels.

    `map_blocks` applies a function to each unscaled block of a picture of at most `total` pixels.
    """
    extremes = Extremes.merged(map_blocks(lambda b: Extremes.of(b.values, b.inside, total)))
    if extremes.count == 0:
        raise SegscopeError("Every pixel to segment is NaN or infinite; check image and mask.")
    low, high = extremes.ordinary_range()
    if (low == extremes.lowest[:, 0]).all() and (high == extremes.highest[:, 0]).all():
        return extremes.count, low, high

    def outliers(block: Any) -> tuple[Array, Array]:
        beyond = np.zeros_like(block.inside)
        for channel, least, most in zip(block.values, low.tolist(), high.tolist(), strict=True):
            beyond |= (channel < least) | (channel > most)
        found = np.flatnonzero(beyond & block.inside)
        values = block.values.reshape(len(low), -1)[:, found].T
        finite = np.isfinite(values).all(axis=1)
        at = np.transpose(np.unravel_index(found[finite], beyond.shape))
        # Frames are spaced out, so that a pixel that is stuck in all of them has no neighbours.
        at = np.insert(at + [side.start for side in block.box], 0, 2 * block.frame, axis=1)
        return at, values[finite]

    positions, values = (np.vstack(each) for each in zip(*map_blocks(outliers), strict=True))
    excess = np.maximum(low - values, values - high).max(axis=1) / ((high - low).max() or 1)
    real = _solid(positions) | (spare(positions, excess) if spare else False)
    counted = np.vstack([low, high, values[real]])
    return extremes.count, counted.min(axis=0), counted.max(axis=0)


def _solid(positions: Array) -> Array:
    """Which of the (N, axes) outliers lie between two others along two axes or more.

    Faulty pixels come alone, in pairs or in lines, so such a one is part of a small object.
    """
    taken = set(map(tuple, positions))
    steps = np.eye(positions.shape[1], dtype=int)
    flanked = [
        sum({tuple(at - step), tuple(at + step)} <= taken for step in steps) for at in positions
    ]
    return np.array(flanked) >= 2


def _most_outliers(n_pixels: int) -> int:
    return min(n_pixels // 200, 20 + n_pixels // 20_000, MOST_OUTLIERS)


def _least(rows: Array, inside: Array, sign: int, of_rows: Array, count: int) -> Array:
    """The least `count` values times `sign`, rising, given the least of each row."""
    # So many rows hold a value of at most this, so only the rows below it have anything to add.
    bound = np.partition(of_rows, count - 1)[count - 1] if count <= len(of_rows) else np.inf
    below = np.flatnonzero(of_rows < bound)
    values = sign * rows[below]
    values = np.sort(values[(values < bound) & inside[below]])[:count]
    return np.concatenate([values, np.full(count - len(values), bound)])


@kernel
def _survey(inside: Array, bits: Array, low: Array, high: Array, start: int, stop: int) -> int:
    # Floats are compared as integers of the same order, since only that reduction vectorises.
    infinite, flip, count = np.int32(0x7F800000), np.int32(0x7FFFFFFF), 0
    for row in range(start, stop):
        for channel in range(len(bits)):
            for x in range(inside.shape[1]):
                inside[row, x] &= (bits[channel, row, x] & infinite) != infinite
        for channel in range(len(bits)):
            least, most, n_inside = infinite, np.int32(~infinite), 0
            for x in range(inside.shape[1]):
                value, counts = bits[channel, row, x], inside[row, x]
                key = np.int32(value ^ ((value >> 31) & flip))
                least = min(least, key if counts else infinite)
                most = max(most, key if counts else np.int32(~infinite))
                n_inside += counts
            low[channel, row] = least ^ ((least >> 31) & flip)
            high[channel, row] = most ^ ((most >> 31) & flip)
        count += n_inside
    return count
