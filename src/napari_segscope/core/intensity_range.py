"""Find an image's intensity range, ignoring hot and dead pixels.

An outlier is a pixel that lies further from the other pixels than their whole range. Outliers are
ignored if there are very few, or if each is isolated. The "body" of an image is the range of values
that several neighbouring pixels reach together, which no single faulty pixel can change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_rows

# At most this many pixels are ignored at each end of the range, unless they are isolated. The
# limits in this module were chosen by hand.
MAX_OUTLIERS = 200
# A cluster of up to this many touching outliers still counts as isolated.
_MAX_ISOLATED_CLUSTER = 3
# A value belongs to the body if this many pixels in a row reach the value.
_BODY_RUN_LENGTH = 4
# The body is estimated from one row in this many.
_BODY_ROW_STEP = 7
# An outlier is extreme if it lies this many body widths beyond the limit for outliers.
_EXTREME_DISTANCE = 8
# An image shows more than noise if its body spans this fraction of its range. The body of pure
# noise spans about a third.
_MIN_BODY_FRACTION = 0.5

OutlierTest = Callable[[Array, Array], Array]
"""Takes (N, 4) positions of outliers and their distances in ranges. Says which to keep."""


@dataclass(frozen=True, eq=False)
class IntensityScale:
    """The map from an image's values to [0, 1], on which models are fitted."""

    low: Array
    """The input value that becomes 0, for each channel."""
    span: Array
    """Per channel, the input difference that becomes 1."""
    colour: bool


@dataclass(frozen=True)
class Extremes:
    """The lowest and highest values of each channel. The extremes of blocks can be merged."""

    count: int
    """The number of pixels that were searched."""
    lowest: Array
    """(channels, n): the lowest values, in rising order."""
    highest: Array
    """(channels, n): the highest values, in falling order."""
    body: Array
    """(channels, 2): about the lowest and the highest value that several pixels in a row reach."""

    @classmethod
    def of(cls, values: Array, inside: Array, total: int = 2**62) -> Self:
        """Find the extremes of (C, Z, Y, X) values, and clear non-finite pixels in `inside`.

        `total` bounds the number of pixels in all blocks, so that a small image keeps fewer values.
        """
        rows = values.reshape(len(values), -1, values.shape[-1])
        row_inside = inside.reshape(rows.shape[1:])
        low, high = np.empty((2, *rows.shape[:2]), np.float32)
        as_bits = rows.view(np.int32), low.view(np.int32), high.view(np.int32)
        survey = partial(_find_row_extremes, row_inside, *as_bits)
        count = sum(run_rows(survey, inside.shape, LIGHT_CHUNK_PIXELS))
        keep = min(_max_outliers(total) + 1, count)
        lowest, highest = np.empty((2, len(rows), keep))
        if keep:
            for channel, own in enumerate(rows):
                lowest[channel] = _smallest_values(own, row_inside, 1, low[channel], keep)
                highest[channel] = -_smallest_values(own, row_inside, -1, -high[channel], keep)
        body = np.empty((len(rows), 2), np.float32)
        _find_body(rows, row_inside, body)
        return cls(count, lowest, highest, body)

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        """Return the extremes of several blocks together."""
        if len(parts) == 1:
            return parts[0]
        lowest = np.sort(np.hstack([part.lowest for part in parts]))
        highest = -np.sort(-np.hstack([part.highest for part in parts]))
        keep = slice(MAX_OUTLIERS + 1)
        bodies = np.array([part.body for part in parts])
        body = np.column_stack([bodies[..., 0].min(axis=0), bodies[..., 1].max(axis=0)])
        return cls(sum(part.count for part in parts), lowest[:, keep], highest[:, keep], body)

    def common_extremes(self) -> Iterator[tuple[bool, Array]]:
        """Yield (True, minimum) and (False, maximum), each only if many pixels have that value."""
        n_outliers = _max_outliers(self.count)
        for is_minimum, end in (True, self.lowest), (False, self.highest):
            if (end[:, n_outliers] == end[:, 0]).all():
                yield is_minimum, end[:, 0]

    def ordinary_range(self) -> tuple[Array, Array]:
        """Return each channel's minimum and maximum, leaving out outliers.

        An outlier is one of very few pixels that lie further from the rest than the rest's whole
        range. Anything more numerous may be a small object, and counts.
        """
        n_outliers = _max_outliers(self.count)
        low = self.lowest[:, n_outliers, None]
        high = self.highest[:, n_outliers, None]
        reach = np.where(high > low, high - low, np.inf)
        return (
            np.where(self.lowest >= low - reach, self.lowest, np.inf).min(axis=1),
            np.where(self.highest <= high + reach, self.highest, -np.inf).max(axis=1),
        )


def robust_range(
    extremes: Extremes, map_blocks: Callable[..., list[Any]], is_real_outlier: OutlierTest | None
) -> tuple[Array, Array]:
    """Return each channel's range without its hot and dead pixels."""
    extremes, counted = _without_isolated_outliers(extremes, map_blocks)
    low, high = extremes.ordinary_range()
    if (low == extremes.lowest[:, 0]).all() and (high == extremes.highest[:, 0]).all():
        return low, high

    def outliers(block: Any) -> tuple[Array, Array]:
        found = np.flatnonzero(_outside_range(block.values, low, high) & counted(block))
        values = block.values.reshape(len(low), -1)[:, found].T
        finite = np.isfinite(values).all(axis=1)
        at = np.transpose(np.unravel_index(found[finite], block.inside.shape))
        # Frames are spaced out, so that a pixel that is stuck in all of them has no neighbours.
        at = np.insert(at + [side.start for side in block.box], 0, 2 * block.frame, axis=1)
        return at, values[finite]

    positions, values = (np.vstack(each) for each in zip(*map_blocks(outliers), strict=True))
    excess = np.maximum(low - values, values - high).max(axis=1) / ((high - low).max() or 1)
    real = _has_solid_neighbourhood(positions) | (
        is_real_outlier(positions, excess) if is_real_outlier else False
    )
    kept = np.vstack([low, high, values[real]])
    return kept.min(axis=0), kept.max(axis=0)


def _without_isolated_outliers(
    extremes: Extremes, map_blocks: Callable[..., list[Any]]
) -> tuple[Extremes, Callable[[Any], Array]]:
    """Return the extremes without isolated outliers, and a function that masks those out."""
    bottom, top = extremes.body.T.astype(float)
    width = top - bottom
    reach = np.where(width > 0, width, np.inf)
    low = np.where(width > 0, bottom, 0) - reach
    high = np.where(width > 0, top, 0) + reach
    n_outliers = _max_outliers(extremes.count)
    has_many = (extremes.lowest[:, n_outliers] < low) | (extremes.highest[:, n_outliers] > high)

    def not_isolated(block: Any) -> Array:
        is_outlier = _outside_range(block.values, low, high) & block.inside
        is_extreme = _outside_range(
            block.values, low - _EXTREME_DISTANCE * reach, high + _EXTREME_DISTANCE * reach
        )
        is_isolated = _isolated(is_outlier, is_extreme, int(np.argmax(block.spacing)))
        return np.asarray(block.inside & ~is_isolated)

    if has_many.any():
        parts = map_blocks(lambda b: Extremes.of(b.values, not_isolated(b), extremes.count))
        others = Extremes.merged(parts)
        least, most = others.ordinary_range()
        # If the other pixels are only noise, the isolated ones are the objects to segment.
        if (has_many & (width > _MIN_BODY_FRACTION * (most - least))).any():
            return others, not_isolated
    return extremes, lambda block: block.inside


def _outside_range(values: Array, low: Array, high: Array) -> Array:
    """Return which of (channels, ...) pixels lie outside the range of any channel."""
    beyond = np.zeros(values.shape[1:], bool)
    for channel, minimum, maximum in zip(values, low.tolist(), high.tolist(), strict=True):
        beyond |= (channel < minimum) | (channel > maximum)
    return beyond


def _isolated(is_outlier: Array, is_extreme: Array, slice_axis: int) -> Array:
    """Return which outliers have almost no neighbours within their own slice.

    Other slices do not count, because a camera's hot pixel appears in every slice. A thin cluster
    of extreme outliers counts as isolated too: it is an interpolated hot pixel or a stuck column.
    """
    from scipy import ndimage

    in_slice = np.zeros((3, 3, 3), bool)
    is_flat = min(is_outlier.shape) == 1
    across = int(np.argmin(is_outlier.shape)) if is_flat else slice_axis
    np.moveaxis(in_slice, across, 0)[1] = True
    clusters, _ = ndimage.label(is_outlier, in_slice)
    cluster_ids = clusters[is_outlier]
    is_thin = np.zeros(cluster_ids.max(initial=0) + 1, bool)
    is_thin[clusters[is_extreme & is_outlier]] = True
    cross = in_slice & ndimage.generate_binary_structure(3, 1)
    is_thin[clusters[ndimage.binary_erosion(is_outlier, cross)]] = False
    is_isolated = np.zeros_like(is_outlier)
    is_isolated[is_outlier] = is_thin[cluster_ids] | (
        np.bincount(cluster_ids)[cluster_ids] <= _MAX_ISOLATED_CLUSTER
    )
    return is_isolated


def _has_solid_neighbourhood(positions: Array) -> Array:
    """Return which of the (N, axes) outliers lie between two others along at least two axes.

    Faulty pixels come alone, in pairs or in lines, so such an outlier is part of a small object.
    """
    taken = set(map(tuple, positions))
    steps = np.eye(positions.shape[1], dtype=int)
    is_solid = []
    for position in positions:
        pairs = ({tuple(position - step), tuple(position + step)} for step in steps)
        n_flanked_axes = sum(pair <= taken for pair in pairs)
        is_solid.append(n_flanked_axes >= 2)
    return np.array(is_solid, bool)


def _max_outliers(n_pixels: int) -> int:
    """Return how many pixels may be ignored: 20 and one in 20,000, but at most one in 200."""
    return min(n_pixels // 200, 20 + n_pixels // 20_000, MAX_OUTLIERS)


def _smallest_values(rows: Array, inside: Array, sign: int, row_minima: Array, count: int) -> Array:
    """Return the `count` smallest of `sign * rows` in rising order, given each row's minimum."""
    # At least `count` rows hold a value of at most `bound`, so only rows with a lower minimum need
    # to be searched.
    bound = np.partition(row_minima, count - 1)[count - 1] if count <= len(row_minima) else np.inf
    below = np.flatnonzero(row_minima < bound)
    values = sign * rows[below]
    values = np.sort(values[(values < bound) & inside[below]])[:count]
    return np.concatenate([values, np.full(count - len(values), bound)])


@kernel
def _find_row_extremes(
    inside: Array, bits: Array, low: Array, high: Array, start: int, stop: int
) -> int:
    """Write each row's minimum and maximum, and return the number of finite pixels inside."""
    # Floats are compared as integers of the same order, since only that reduction vectorises.
    infinite = np.int32(0x7F800000)
    flip = np.int32(0x7FFFFFFF)
    count = 0
    for row in range(np.uint64(start), np.uint64(stop)):
        for channel in range(len(bits)):
            for x in range(inside.shape[1]):
                inside[row, x] &= (bits[channel, row, x] & infinite) != infinite
        for channel in range(len(bits)):
            minimum = infinite
            maximum = np.int32(~infinite)
            for x in range(inside.shape[1]):
                value = bits[channel, row, x]
                is_inside = inside[row, x]
                key = np.int32(value ^ ((value >> 31) & flip))
                minimum = min(minimum, key if is_inside else infinite)
                maximum = max(maximum, key if is_inside else np.int32(~infinite))
            low[channel, row] = minimum ^ ((minimum >> 31) & flip)
            high[channel, row] = maximum ^ ((maximum >> 31) & flip)
        for x in range(inside.shape[1]):
            count += inside[row, x]
    return count


@kernel
def _find_body(rows: Array, inside: Array, body: Array) -> None:
    """Write each channel's body, estimated from a sample of the rows."""
    for channel in range(len(rows)):
        bottom = np.float32(np.inf)
        top = np.float32(-np.inf)
        for row in range(0, rows.shape[1], _BODY_ROW_STEP):
            for start in range(0, rows.shape[2] - _BODY_RUN_LENGTH + 1, _BODY_RUN_LENGTH):
                minimum = maximum = rows[channel, row, start]
                is_inside = True
                for x in range(start, start + _BODY_RUN_LENGTH):
                    minimum = min(minimum, rows[channel, row, x])
                    maximum = max(maximum, rows[channel, row, x])
                    is_inside &= inside[row, x]
                if is_inside:
                    bottom = min(bottom, maximum)
                    top = max(top, minimum)
        body[channel, 0] = bottom
        body[channel, 1] = top
