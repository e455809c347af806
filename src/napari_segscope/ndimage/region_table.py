"""Each label's size, mean and standard deviation, as every result's table gives them.

A label's "moments" are its number of pixels, then each channel's sum, and then each channel's sum
of squares. The moments of separate blocks can be added up.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core.grid import cut
from napari_segscope.core.label_table import size_columns
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.contingency import distinct_ids, renumber
from napari_segscope.ndimage.region_sums import region_sums


def original_moments(prepared: PreparedImage, block: Block, labels: Array, n_labels: int) -> Array:
    """Return `region_sums` with squares for a block's pixels, scaled but not clipped."""
    values = np.empty(block.values.shape, np.float32)
    for out, channel, low, span in zip(
        values, prepared.original(block), prepared.low, prepared.span, strict=True
    ):
        np.subtract(channel, low, out=out, casting="unsafe")
        out /= np.float32(span)
    return region_sums(labels, n_labels - 1, values, block.inside, squares=True)


def moments_table(prepared: PreparedImage, moments: Array) -> pd.DataFrame:
    """Return each label's count, size, mean and standard deviation from `original_moments`."""
    count = moments[:, 0]
    n_channels = prepared.n_channels
    averages = moments[:, 1:] / np.where(count > 0, count, np.nan)[:, None]
    mean = averages[:, :n_channels]
    square = averages[:, n_channels:]
    statistics = {
        "mean": prepared.to_input_units(mean),
        "std": np.sqrt(np.maximum(square - mean**2, 0)) * prepared.span,
    }
    names = ("red", "green", "blue") if prepared.colour else range(n_channels)
    suffixes = [f"_{name}" for name in names] if n_channels > 1 else [""]
    columns = size_columns(count, prepared.grid)
    for name, values in statistics.items():
        columns |= {name + suffix: values[:, c] for c, suffix in enumerate(suffixes)}
    return pd.DataFrame(columns)


def label_moments(prepared: PreparedImage, block: Block, labels: Array, ids: Array) -> Array:
    """Return `original_moments` with a row for each of the sorted `ids`, and for no other."""
    if labels.dtype == np.uint8 and ids[0] >= 0 and ids[-1] < 256:
        return np.asarray(original_moments(prepared, block, labels, 256)[ids])
    rows = renumber(labels, ids, np.arange(1, len(ids) + 1, dtype=np.int32))
    return original_moments(prepared, block, rows, len(ids) + 1)[1:]


def region_moments(prepared: PreparedImage, labels: ArrayLike) -> tuple[Array, Array]:
    """Return the ids other than 0 in any labels of the image, and their `original_moments`."""
    prepared = prepared.covering(labels)
    folded = prepared.on_grid("labels", labels)
    parts = [
        np.ascontiguousarray(cut(folded, block.frame, *block.box)) for block in prepared.blocks
    ]
    pairs = list(zip(prepared.blocks, parts, strict=True))
    ids_by_block = [distinct_ids(part, block.inside) for block, part in pairs]
    ids = np.unique(np.hstack([[0], *ids_by_block]))
    moments = np.sum([label_moments(prepared, block, part, ids) for block, part in pairs], axis=0)
    return ids[ids != 0].astype(np.int64), moments[ids != 0]


def region_table(prepared: PreparedImage, labels: ArrayLike) -> pd.DataFrame:
    """Return the size, mean and standard deviation of each label other than 0."""
    ids, moments = region_moments(prepared, labels)
    table = moments_table(prepared, moments)
    table.insert(0, "label", ids)
    return table
