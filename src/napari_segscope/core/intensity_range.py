"""An image's range of values, found so that a few hot or dead pixels do not spoil it."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_rows

MOST_OUTLIERS = 200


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
        survey = partial(_survey, rows, row_inside, low, high)
        count = sum(run_rows(survey, inside.shape, LIGHT_CHUNK_PIXELS))
        keep = min(_most_outliers(total) + 1, count)

        def least(sign: float, row_extremes: Array) -> Array:
            found = np.full((len(rows), keep), np.inf)
            if keep:
                _keep_least(rows, row_inside, sign, np.argsort(sign * row_extremes), found)
            return np.asarray(sign * found)

        return cls(count, least(1.0, low), least(-1.0, high))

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


def solid(positions: Array) -> Array:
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


@kernel
def _keep_least(rows: Array, inside: Array, sign: float, order: Array, found: Array) -> None:
    """Keep each channel's least values times `sign`, sorted. `order` ranks rows by their least."""
    for channel in range(len(rows)):
        least = found[channel]
        for row in order[channel]:
            line, keep, gained = rows[channel, row], inside[row], False
            for x in range(len(line)):
                value, place = sign * line[x], len(least) - 1
                if value < least[place] and keep[x]:
                    while place > 0 and least[place - 1] > value:
                        least[place] = least[place - 1]
                        place -= 1
                    least[place], gained = value, True
            if not gained:  # then no later row has anything to add
                break


@kernel
def _survey(rows: Array, inside: Array, low: Array, high: Array, start: int, stop: int) -> int:
    # Floats are compared as integers of the same order, since only that reduction vectorises.
    bits, low_bits, high_bits = rows.view(np.int32), low.view(np.int32), high.view(np.int32)
    infinite, flip = np.int32(0x7F800000), np.int32(0x7FFFFFFF)
    count = 0
    for row in range(start, stop):
        keep = inside[row]
        for channel in range(len(rows)):
            line = bits[channel, row]
            for x in range(len(line)):
                keep[x] &= (line[x] & infinite) != infinite
        for x in range(len(keep)):
            count += keep[x]
        for channel in range(len(rows)):
            line = bits[channel, row]
            least, most = infinite, np.int32(~infinite)
            for x in range(len(line)):
                key = np.int32(line[x] ^ ((line[x] >> 31) & flip))
                least = min(least, key if keep[x] else infinite)
                most = max(most, key if keep[x] else np.int32(~infinite))
            low_bits[channel, row] = least ^ ((least >> 31) & flip)
            high_bits[channel, row] = most ^ ((most >> 31) & flip)
    return count
