"""Reductions over the pixels of each label."""

import numpy as np
import pandas as pd

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.core.prepared_image import Block, PreparedImage


def region_moments(labels: Array, n_labels: int, values: Array, inside: Array) -> Array:
    """(n_labels, 1 + 2C) float64: each label's count, C sums and C sums of squares.

    `labels` lies within range(n_labels) wherever `inside` is true; `values` is (C, *labels.shape).
    """
    flat, keep, channels = labels.reshape(-1), inside.reshape(-1), values.reshape(len(values), -1)

    def reduce(start: int, stop: int) -> Array:
        moments = np.zeros((n_labels, 1 + 2 * len(values)))
        _add_moments(flat, keep, channels, start, stop, moments)
        return moments

    # Each chunk has a table of its own, so chunks grow with the table.
    return np.asarray(sum(run_chunks(reduce, flat.size, max(CHUNK_PIXELS, 32 * n_labels))))


def region_sums(labels: Array, n_regions: int, values: Array) -> Array:
    """(n_regions + 1, 1 + C) float64: each label's count and C sums, as `merging.merge` takes."""
    flat, channels = labels.reshape(-1), values.reshape(len(values), -1)

    def reduce(start: int, stop: int) -> Array:
        sums = np.zeros((n_regions + 1, 1 + len(values)))
        _add_sums(flat, channels, start, stop, sums)
        return sums

    first, *others = run_chunks(reduce, flat.size, max(CHUNK_PIXELS, 32 * n_regions))
    return np.asarray(sum(others, first))  # a lone table, which may be large, is not copied


def original_moments(picture: PreparedImage, block: Block, labels: Array, n_labels: int) -> Array:
    """`region_moments` of a block's unclipped pixels, on the picture's scale."""
    values = np.empty(block.values.shape, np.float32)
    for out, channel, low, span in zip(
        values, picture.original(block), picture.low, picture.span, strict=True
    ):
        np.subtract(channel, low, out=out, casting="unsafe")
        out /= np.float32(span)
    return region_moments(labels, n_labels, values, block.inside)


def moments_table(picture: PreparedImage, moments: Array) -> pd.DataFrame:
    """Count, area or volume, mean and standard deviation from `original_moments`, a row a label."""
    count, n_channels = moments[:, 0], picture.n_channels
    averages = moments[:, 1:] / np.where(count > 0, count, np.nan)[:, None]
    mean, square = averages[:, :n_channels], averages[:, n_channels:]
    statistics = {
        "mean": picture.to_input_units(mean),
        "std": np.sqrt(np.maximum(square - mean**2, 0)) * picture.span,
    }
    names = ("red", "green", "blue") if picture.colour else range(n_channels)
    suffixes = [f"_{name}" for name in names] if n_channels > 1 else [""]
    columns = {
        "count": count.astype(np.int64),
        picture.grid.size_name: count * picture.grid.pixel_size,
    }
    for name, values in statistics.items():
        columns |= {name + suffix: values[:, c] for c, suffix in enumerate(suffixes)}
    return pd.DataFrame(columns)


@kernel
def _add_moments(
    labels: Array, inside: Array, values: Array, start: int, stop: int, moments: Array
) -> None:
    n_channels = len(values)
    for i in range(start, stop):
        if inside[i]:
            label = labels[i]
            moments[label, 0] += 1
            for channel in range(n_channels):
                value = np.float64(values[channel, i])
                moments[label, 1 + channel] += value
                moments[label, 1 + n_channels + channel] += value * value


@kernel
def _add_sums(labels: Array, values: Array, start: int, stop: int, sums: Array) -> None:
    part = labels[start:stop]
    for channel in range(-1, len(values)):
        line, label, total = values[max(channel, 0), start:stop], part[0], 0.0
        for i in range(len(part)):
            if part[i] != label:
                sums[label, channel + 1] += total
                label, total = part[i], 0.0
            total += line[i] if channel >= 0 else 1.0
        sums[label, channel + 1] += total
