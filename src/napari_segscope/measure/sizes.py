"""Measures only the size of each label, which is quick and needs little memory."""

from typing import Any

import numpy as np
import pandas as pd

from napari_segscope.core import lazy
from napari_segscope.core.grid import Box, Grid, whole_box
from napari_segscope.core.label_table import size_columns, with_names
from napari_segscope.core.tasks import run_tasks
from napari_segscope.geometry.scan import Scan


def label_sizes(labels: Scan, *, by_frame: bool = False) -> pd.DataFrame:
    """Return a row for each non-zero label or, with `by_frame`, for each label in each frame."""
    grid = Grid.of(labels.shape, labels.spacing, labels.stack_axis)
    tables = []
    for frame, pixels in enumerate(labels.data if by_frame else [labels.data]):
        counts = _counts(pixels)
        columns = {"label": counts.index, **size_columns(counts.to_numpy(), grid)}
        tables.append(pd.DataFrame({"frame": frame, **columns} if by_frame else columns))
    return with_names(pd.concat(tables, ignore_index=True), labels.classes)


def _counts(labels: Any) -> "pd.Series[int]":
    def count(box: Box) -> "pd.Series[int]":
        ids, sizes = np.unique(lazy.read_box(labels, box), return_counts=True)
        return pd.Series(sizes, ids.astype(np.int64))

    whole = whole_box(labels.shape)
    tiles = lazy.tiles_of(whole, lazy.chunk_shape(labels)) if lazy.is_lazy(labels) else [whole]
    counts = pd.concat(run_tasks("Measuring", count, tiles)).groupby(level=0).sum()
    return counts.drop(0, errors="ignore")
