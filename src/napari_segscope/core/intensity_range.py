"""An image's range of values, found so that hot or dead pixels do not spoil it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_rows

MOST_OUTLIERS = 200
# So many outliers that touch are still lone, and the body is what runs of one more reach.
_MOST_LONE = 3
_RUN = 4
_ROW_STEP = 7
# An outlier glares if it lies so many ranges further out.
_GLARING = 8
# The body of mere noise spans about a third of its range.
_LEAST_BODY = 0.5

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
    body: Array
    """(channels, 2): about the lowest and the highest value that several pixels in a row reach."""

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
        body = np.empty((len(rows), 2), np.float32)
        _find_body(rows, row_inside, body)
        return cls(count, lowest, highest, body)

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        """The extremes of several blocks together."""
        if len(parts) == 1:
            return parts[0]
        lowest = np.sort(np.hstack([part.lowest for part in parts]))
        highest = -np.sort(-np.hstack([part.highest for part in parts]))
        keep = slice(MOST_OUTLIERS + 1)
        bodies = np.array([part.body for part in parts])
        body = np.column_stack([bodies[..., 0].min(axis=0), bodies[..., 1].max(axis=0)])
        return cls(sum(part.count for part in parts), lowest[:, keep], highest[:, keep], body)

    def shared_ends(self) -> Iterator[tuple[bool, Array]]:
        """The least and the greatest values, if many pixels have them, and which is the least."""
        few = _most_outliers(self.count)
        for is_least, end in (True, self.lowest), (False, self.highest):
            if (end[:, few] == end[:, 0]).all():
                yield is_least, end[:, 0]

    def ordinary_range(self) -> tuple[Array, Array]:
        """Each channel's minimum and maximum, leaving out outliers.

        An outlier is one of very few pixels that lie further from the rest than the rest's whole
        range. Anything more numerous may be a small object, and counts.
        """
        few = _most_outliers(self.count)
        low = self.lowest[:, few, None]
        high = self.highest[:, few, None]
        reach = np.where(high > low, high - low, np.inf)
        return (
            np.where(self.lowest >= low - reach, self.lowest, np.inf).min(axis=1),
            np.where(self.highest <= high + reach, self.highest, -np.inf).max(axis=1),
        )


def robust_range(
    extremes: Extremes, map_blocks: Callable[..., list[Any]], spare: OutlierTest | None
) -> tuple[Array, Array]:
    """Each channel's range without its hot and dead pixels: any lone ones, and a few others."""
    extremes, counted = _without_lone_outliers(extremes, map_blocks)
    low, high = extremes.ordinary_range()
    if (low == extremes.lowest[:, 0]).all() and (high == extremes.highest[:, 0]).all():
        return low, high

    def outliers(block: Any) -> tuple[Array, Array]:
        found = np.flatnonzero(_beyond(block.values, low, high) & counted(block))
        values = block.values.reshape(len(low), -1)[:, found].T
        finite = np.isfinite(values).all(axis=1)
        at = np.transpose(np.unravel_index(found[finite], block.inside.shape))
        # Frames are spaced out, so that a pixel that is stuck in all of them has no neighbours.
        at = np.insert(at + [side.start for side in block.box], 0, 2 * block.frame, axis=1)
        return at, values[finite]

    positions, values = (np.vstack(each) for each in zip(*map_blocks(outliers), strict=True))
    excess = np.maximum(low - values, values - high).max(axis=1) / ((high - low).max() or 1)
    real = _solid(positions) | (spare(positions, excess) if spare else False)
    kept = np.vstack([low, high, values[real]])
    return kept.min(axis=0), kept.max(axis=0)


def _without_lone_outliers(
    extremes: Extremes, map_blocks: Callable[..., list[Any]]
) -> tuple[Extremes, Callable[[Any], Array]]:
    """The extremes of the other pixels, and what says which pixels of a block those are."""
    bottom, top = extremes.body.T.astype(float)
    width = top - bottom
    reach = np.where(width > 0, width, np.inf)
    low = np.where(width > 0, bottom, 0) - reach
    high = np.where(width > 0, top, 0) + reach
    few = _most_outliers(extremes.count)
    has_many = (extremes.lowest[:, few] < low) | (extremes.highest[:, few] > high)

    def not_lone(block: Any) -> Array:
        is_outlier = _beyond(block.values, low, high) & block.inside
        is_glaring = _beyond(block.values, low - _GLARING * reach, high + _GLARING * reach)
        is_lone = _lone(is_outlier, is_glaring, int(np.argmax(block.spacing)))
        return np.asarray(block.inside & ~is_lone)

    if has_many.any():
        parts = map_blocks(lambda b: Extremes.of(b.values, not_lone(b), extremes.count))
        others = Extremes.merged(parts)
        least, most = others.ordinary_range()
        # If the rest is mere noise, the lone pixels are all that there is to segment.
        if (has_many & (width > _LEAST_BODY * (most - least))).any():
            return others, not_lone
    return extremes, lambda block: block.inside


def _beyond(values: Array, low: Array, high: Array) -> Array:
    """Which of (channels, ...) pixels lie outside the range of any channel."""
    beyond = np.zeros(values.shape[1:], bool)
    for channel, least, most in zip(values, low.tolist(), high.tolist(), strict=True):
        beyond |= (channel < least) | (channel > most)
    return beyond


def _lone(is_outlier: Array, is_glaring: Array, slice_axis: int) -> Array:
    """Those with hardly a neighbour in their slice. A camera's hot pixel is in every slice.

    If they glare, a thin cluster counts too: an interpolated hot pixel, or a stuck column.
    """
    from scipy import ndimage

    in_slice = np.zeros((3, 3, 3), bool)
    is_flat = min(is_outlier.shape) == 1
    np.moveaxis(in_slice, int(np.argmin(is_outlier.shape)) if is_flat else slice_axis, 0)[1] = True
    clusters, _ = ndimage.label(is_outlier, in_slice)
    own = clusters[is_outlier]
    is_thin = np.zeros(own.max(initial=0) + 1, bool)
    is_thin[clusters[is_glaring & is_outlier]] = True
    cross = in_slice & ndimage.generate_binary_structure(3, 1)
    is_thin[clusters[ndimage.binary_erosion(is_outlier, cross)]] = False
    is_lone = np.zeros_like(is_outlier)
    is_lone[is_outlier] = is_thin[own] | (np.bincount(own)[own] <= _MOST_LONE)
    return is_lone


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
    infinite = np.int32(0x7F800000)
    flip = np.int32(0x7FFFFFFF)
    count = 0
    for row in range(start, stop):
        for channel in range(len(bits)):
            for x in range(inside.shape[1]):
                inside[row, x] &= (bits[channel, row, x] & infinite) != infinite
        for channel in range(len(bits)):
            least = infinite
            most = np.int32(~infinite)
            n_inside = 0
            for x in range(inside.shape[1]):
                value = bits[channel, row, x]
                counts = inside[row, x]
                key = np.int32(value ^ ((value >> 31) & flip))
                least = min(least, key if counts else infinite)
                most = max(most, key if counts else np.int32(~infinite))
                n_inside += counts
            low[channel, row] = least ^ ((least >> 31) & flip)
            high[channel, row] = most ^ ((most >> 31) & flip)
        count += n_inside
    return count


@kernel
def _find_body(rows: Array, inside: Array, body: Array) -> None:
    """Of some of the rows, which is enough to tell an outlier by."""
    for channel in range(len(rows)):
        bottom = np.float32(np.inf)
        top = np.float32(-np.inf)
        for row in range(0, rows.shape[1], _ROW_STEP):
            for start in range(0, rows.shape[2] - _RUN + 1, _RUN):
                least = most = rows[channel, row, start]
                is_inside = True
                for x in range(start, start + _RUN):
                    least = min(least, rows[channel, row, x])
                    most = max(most, rows[channel, row, x])
                    is_inside &= inside[row, x]
                if is_inside:
                    bottom = min(bottom, most)
                    top = max(top, least)
        body[channel, 0] = bottom
        body[channel, 1] = top
