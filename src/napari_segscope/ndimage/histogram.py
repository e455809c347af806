"""Histograms of values within [0, 1], and the look-up that takes a result back to the pixels.

A "level" is the index of a bin.
"""

from typing import Any

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks

# A histogram has this many bins between 0 and 1.
LEVELS = 4096

# Values are summed as integers, so that a histogram is the same however the image was cut up.
_FIXED_POINT = 2**24
FINEST = 2 / _FIXED_POINT
"""Values that lie closer than this cannot be told apart."""


def histogram(values: Array, inside: Array) -> Array:
    """Return each bin's count and sum as (LEVELS, 2) int64. Blocks' histograms add up exactly."""
    flat = values.reshape(-1)
    keep = inside.reshape(-1)

    def count_chunk(start: int, stop: int) -> Array:
        part = np.zeros((LEVELS, 2), np.int64)
        _accumulate(flat[start:stop], keep[start:stop], part)
        return part

    return np.asarray(sum(run_chunks(count_chunk, flat.size, LIGHT_CHUNK_PIXELS)))


def level_values(bins: Array) -> Array:
    """Return the mean value in each bin, or the middle of a bin that is empty."""
    middles = np.linspace(0, 1, LEVELS)
    counts, sums = bins.T
    means = sums / np.maximum(counts, 1) / _FIXED_POINT
    return np.where(counts > 0, means, middles)


def fine_histogram(values: Array, inside: Array) -> tuple[Array, Array]:
    """Return the distinct fixed-point values and their counts, for data that fills few bins."""
    return np.unique(
        (values[inside] * np.float32(_FIXED_POINT)).astype(np.int32), return_counts=True
    )


def merge_fine_histograms(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Merge fine histograms into at most `LEVELS` bins. Return their sorted means and counts."""
    keys, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    distinct = np.unique(keys)
    shift = 0
    while len(np.unique(distinct >> shift)) > LEVELS:
        shift += 1
    bins = np.unique(keys >> shift, return_inverse=True)[1]
    sizes = np.bincount(bins, counts)
    return np.bincount(bins, keys * counts) / sizes / _FIXED_POINT, sizes


def quantiles(values: Array, *shares: float) -> Array:
    """Return quantiles along the last axis, as (shares, ...), without interpolation.

    A plain sort is faster than `np.quantile` here.
    """
    ranks = [round(share * (values.shape[-1] - 1)) for share in shares]
    return np.moveaxis(np.sort(values)[..., ranks], -1, 0)


def look_up(table: Array, values: Array) -> Array:
    """Return `table[level_of(value)]` for every value."""
    found = np.empty(values.shape, table.dtype)
    flat = values.reshape(-1)
    out = found.reshape(-1)
    table = np.ascontiguousarray(table)
    run_chunks(lambda a, b: _look_up(table, flat[a:b], out[a:b]), flat.size, LIGHT_CHUNK_PIXELS)
    return found


@inline
def level_of(value: Any) -> Any:
    """Return the histogram level of a float32."""
    # Adding 0.5 would put common values exactly on the edge between two bins.
    scaled = value * np.float32(LEVELS - 1) + np.float32(0.49)
    return np.uint32(min(max(scaled, np.float32(0)), np.float32(LEVELS - 1)))


@kernel
def _accumulate(values: Array, inside: Array, bins: Array) -> None:
    for i in range(len(values)):
        if inside[i]:
            level = level_of(values[i])
            bins[level, 0] += 1
            bins[level, 1] += np.int64(values[i] * np.float32(_FIXED_POINT))


@kernel
def _look_up(table: Array, values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = table[level_of(values[i])]
