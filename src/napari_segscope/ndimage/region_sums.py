"""Sums over the pixels of each label."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks

# Empty arrays tell the kernel that there is no mask, or that there are no origins.
_EVERYWHERE = np.empty(0, bool)
_NO_ORIGINS = np.empty((0, 0))


def region_sums(
    labels: Array,
    highest: int,
    values: Array,
    inside: Array | None = None,
    *,
    squares: bool = False,
    origins: Array = _NO_ORIGINS,
) -> Array:
    """Return a float64 row for each label from 0 to `highest`: its count and a sum per channel.

    `values` is (C, *labels.shape), and only the pixels `inside` count. With `squares`, C sums of
    squares follow.

    `origins` of shape (C, highest + 1) are subtracted from each label's values. An origin of NaN is
    replaced by the label's first value, so that a uniform region sums to exactly 0.
    """
    flat = labels.reshape(-1)
    channels = values.reshape(len(values), -1)
    keep = _EVERYWHERE if inside is None else inside.reshape(-1)
    n_sums = 2 * len(values) if squares else len(values)

    def reduce(start: int, stop: int) -> Array:
        sums = np.zeros((highest + 1, 1 + n_sums))
        _add_runs(
            flat[start:stop].astype(np.int32, copy=False),
            keep[start:stop],
            channels,
            start,
            origins,
            sums,
        )
        return sums

    # Each chunk has a table of its own, so chunks grow with the table.
    size = max(CHUNK_PIXELS, 32 * highest)
    # The kernel may write to `origins`, so only one thread may use them.
    most_threads = 1 if origins.size else None
    first, *others = run_chunks(reduce, flat.size, size, most_threads)
    # Starting from the first table avoids a copy if there is only one.
    return np.asarray(sum(others, first))


@kernel
def _add_runs(
    labels: Array, inside: Array, values: Array, start: int, origins: Array, sums: Array
) -> None:
    """Add each run of equal labels to its row of `sums`. `labels` begins at pixel `start`."""
    n_channels = len(values)
    skipped = np.uint64(start)
    stop = np.uint64(0)
    one = np.uint64(1)
    size = np.uint64(len(labels))
    is_masked = len(inside) > 0
    while stop < size:
        first = stop
        label = labels[stop]
        stop += one
        if is_masked and not inside[first]:
            continue
        while stop < size and labels[stop] == label and (not is_masked or inside[stop]):
            stop += one
        sums[label, 0] += stop - first
        for channel in range(n_channels):
            origin = total = square = 0.0
            if len(origins):
                if np.isnan(origins[channel, label]):
                    origins[channel, label] = values[channel, skipped + first]
                origin = origins[channel, label]
            for i in range(first, stop):
                offset = values[channel, skipped + i] - origin
                total += offset
                square += offset * offset
            sums[label, 1 + channel] += total
            if sums.shape[1] > 1 + n_channels:
                sums[label, 1 + n_channels + channel] += square
