"""Each label's size, mean and standard deviation, as every result's table gives them."""

import numpy as np
import pandas as pd

from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.region_sums import region_sums


def original_moments(picture: PreparedImage, block: Block, labels: Array, n_labels: int) -> Array:
    """`region_sums`, with squares, of a block's unclipped pixels, on the picture's scale."""
    values = np.empty(block.values.shape, np.float32)
    for out, channel, low, span in zip(
        values, picture.original(block), picture.low, picture.span, strict=True
    ):
        np.subtract(channel, low, out=out, casting="unsafe")
        out /= np.float32(span)
    return region_sums(labels, n_labels - 1, values, block.inside, squares=True)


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
