"""The statistics of one channel within each label."""

import math

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.ndimage.label_runs import LabelRuns

STATISTICS = ("mean", "std", "median", "min", "max", "sum")


def intensity_columns(runs: LabelRuns, channel: Array) -> dict[str, Array]:
    """Each of `STATISTICS` for (Z, Y, X) values. NaN and infinite pixels are left out."""
    flat = channel.reshape(-1)
    out = np.full((len(runs.ids), len(STATISTICS)), np.nan)

    def describe(a: int, b: int) -> None:
        own = slice(runs.bounds[a], runs.bounds[b])
        _describe(_gathered(flat, runs.starts[own], runs.lengths[own]), runs.counts[a:b], out[a:b])

    run_chunks(describe, len(out), CHUNK_PIXELS * len(out) // max(int(runs.counts.sum()), 1))
    return dict(zip(STATISTICS, out.T, strict=True))


def _gathered(flat: Array, starts: Array, lengths: Array) -> Array:
    """The values of some runs one after another, as float64 so that one kernel serves all types."""
    places = np.append(0, np.cumsum(lengths))
    values = np.empty(places[-1])

    def gather(a: int, b: int) -> None:
        index = np.repeat(starts[a:b] - places[a:b], lengths[a:b])
        index += np.arange(places[a], places[b])
        values[places[a] : places[b]] = flat.take(index)

    run_chunks(gather, len(starts), 2 * CHUNK_PIXELS * len(starts) // len(values))
    return values


@kernel
def _describe(values: Array, counts: Array, out: Array) -> None:
    """The statistics of each stretch of `counts` values, which it reorders."""
    stop = 0
    for label in range(len(out)):
        start = end = stop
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
    """By quickselect, which reorders the values. Its passes swap always, so as never to branch."""
    middle = len(values) // 2
    start = 0
    stop = len(values)
    seed = 1
    while True:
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
        start = below
        for i in range(below, stop):
            value = values[i]
            values[i] = values[start]
            values[start] = value
            start += value == pivot
        if middle < start:
            break
    lower = pivot if len(values) % 2 else values[0]
    for i in range(middle):
        lower = values[i] if values[i] > lower else lower
    return (lower + pivot) / 2  # type: ignore[no-any-return]
