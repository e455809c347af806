"""The statistics of one channel within each label."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.measure.runs import LabelRuns

STATISTICS = ("mean", "std", "median", "min", "max", "sum")


def intensity_columns(runs: LabelRuns, channel: Array) -> dict[str, Array]:
    """Each of `STATISTICS` for (Z, Y, X) values. NaN and infinite pixels are left out."""
    exact = np.float32 if np.can_cast(channel.dtype, np.float32) else np.float64
    values = np.require(channel, exact, ["C", "W"]).reshape(-1)
    out = np.full((len(runs.ids), len(STATISTICS)), np.nan)

    def describe(a: int, b: int) -> None:
        scratch = np.empty(runs.counts[a:b].max(), exact)
        _describe(values, runs.starts, runs.lengths, runs.bounds[a : b + 1], scratch, out[a:b])

    run_chunks(describe, len(out), CHUNK_PIXELS * len(out) // max(int(runs.counts.sum()), 1))
    return dict(zip(STATISTICS, out.T, strict=True))


@kernel
def _describe(
    values: Array, starts: Array, lengths: Array, bounds: Array, own: Array, out: Array
) -> None:
    for label in range(len(out)):
        n = 0
        for run in range(bounds[label], bounds[label + 1]):
            for value in values[starts[run] : starts[run] + lengths[run]]:
                own[n] = value
                n += np.isfinite(value)
        if n:
            low, high, total, squares = own[0], own[0], 0.0, 0.0
            for i in range(n):
                low, high, total = min(low, own[i]), max(high, own[i]), total + own[i]
            mean, row = total / n, out[label]
            for i in range(n):
                squares += (own[i] - mean) ** 2
            row[0], row[1], row[2] = mean, np.sqrt(squares / n), _median(own[:n])
            row[3], row[4], row[5] = low, high, total


@kernel
def _median(values: Array) -> float:
    """By quickselect, which reorders the values. Its passes swap always, so as never to branch."""
    middle, start, stop = len(values) // 2, 0, len(values)
    seed = 1
    while True:
        seed = seed * 48271 % 2147483647
        pivot, below = values[start + seed % (stop - start)], start
        for i in range(start, stop):
            value = values[i]
            values[i], values[below] = values[below], value
            below += value < pivot
        if middle < below:
            stop = below
            continue
        start = below
        for i in range(below, stop):
            value = values[i]
            values[i], values[start] = values[start], value
            start += value == pivot
        if middle < start:
            break
    lower = pivot if len(values) % 2 else values[0]
    for i in range(middle):
        lower = max(lower, values[i])
    return float(np.float64(lower) + pivot) / 2
