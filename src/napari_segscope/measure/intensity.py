"""Computes the intensity statistics of one channel within each label."""

import math

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.ndimage.label_runs import LabelRuns

STATISTICS = ("mean", "std", "median", "min", "max", "sum")


def intensity_columns(runs: LabelRuns, channel: Array) -> dict[str, Array]:
    """Return the `STATISTICS` of (Z, Y, X) values in each label, ignoring NaN and infinity."""
    flat = channel.reshape(-1)
    out = np.full((len(runs.ids), len(STATISTICS)), np.nan)

    def describe(first: int, last: int) -> None:
        chunk_runs = slice(runs.bounds[first], runs.bounds[last])
        values = _gather_runs(flat, runs.starts[chunk_runs], runs.lengths[chunk_runs])
        _describe(values, runs.counts[first:last], out[first:last])

    labels_per_chunk = CHUNK_PIXELS * len(out) // max(int(runs.counts.sum()), 1)
    run_chunks(describe, len(out), labels_per_chunk)
    return dict(zip(STATISTICS, out.T, strict=True))


def _gather_runs(flat: Array, starts: Array, lengths: Array) -> Array:
    """Concatenate the values of some runs, as float64 so that one kernel serves every type."""
    offsets = np.append(0, np.cumsum(lengths))
    values = np.empty(offsets[-1])

    def gather(first: int, last: int) -> None:
        index = np.repeat(starts[first:last] - offsets[first:last], lengths[first:last])
        index += np.arange(offsets[first], offsets[last])
        values[offsets[first] : offsets[last]] = flat.take(index)

    run_chunks(gather, len(starts), 2 * CHUNK_PIXELS * len(starts) // len(values))
    return values


@kernel
def _describe(values: Array, counts: Array, out: Array) -> None:
    """Write each label's statistics to `out`. Label k has the next `counts[k]` of the values.

    The values are reordered in place.
    """
    stop = 0
    for label in range(len(out)):
        start = stop
        # The finite values are moved to the front, and end at `end`.
        end = start
        stop += counts[label]
        low = np.inf
        high = -np.inf
        total = 0.0
        squares = 0.0
        for i in range(start, stop):
            value = values[i]
            if math.isfinite(value):
                low = value if value < low else low
                high = value if value > high else high
                values[end] = value
                total = total + value
                end = end + 1
        if end > start:
            mean = total / (end - start)
            for i in range(start, end):
                squares += (values[i] - mean) * (values[i] - mean)
            out[label, 0] = mean
            out[label, 1] = math.sqrt(squares / (end - start))
            out[label, 2] = _median(values[start:end])
            out[label, 3] = low
            out[label, 4] = high
            out[label, 5] = total


@kernel
def _median(values: Array) -> float:
    """Return the median by quickselect, which reorders the values in place.

    The partitioning loops swap at every step, because a branch would be slower.
    """
    middle = len(values) // 2
    start = 0
    stop = len(values)
    seed = 1
    while True:
        # A Lehmer random number generator chooses the pivot.
        seed = seed * 48271 % 2147483647
        pivot = values[start + seed % (stop - start)]
        below = start
        for i in range(start, stop):
            value = values[i]
            values[i] = values[below]
            values[below] = value
            below += value < pivot
        if middle < below:
            stop = below
            continue
        # The values that equal the pivot are moved next, so that repeated values end the search.
        start = below
        for i in range(below, stop):
            value = values[i]
            values[i] = values[start]
            values[start] = value
            start += value == pivot
        if middle < start:
            break
    # An even number of values has a second middle value, which is the largest of the lower half.
    lower = pivot if len(values) % 2 else values[0]
    for i in range(middle):
        lower = values[i] if values[i] > lower else lower
    return (lower + pivot) / 2  # type: ignore[no-any-return]
