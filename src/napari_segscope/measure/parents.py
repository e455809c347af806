"""Finds the larger object that contains each object, such as the cell around a spot."""

from typing import Any

import numpy as np
import pandas as pd

from napari_segscope.core.errors import require_shape
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.binding import labels_on, one_channel
from napari_segscope.geometry.scan import Scan
from napari_segscope.ndimage.contingency import Contingency
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array
from napari_segscope.ndimage.label_kinds import without_nan


def on_grid_of(name: str, other: Any, labels: Any, shape: tuple[int, ...]) -> Array:
    """Return `other`, a second label image, as whole numbers on the grid of `labels`.

    `shape` is the shape of `labels`, and `name` is what error messages call `other`.
    """
    if isinstance(other, Scan):
        other = labels_on(other, labels) if isinstance(labels, Scan) else one_channel(other)
    array = as_numeric_array(name, other)
    require_shape(name, array.shape, shape)
    return as_label_array(name, without_nan(array))


def parent_of(ids: Array, labels: Array, parents: Array) -> Array:
    """Return the parent that overlaps each id most, or 0 for none. The lower id wins a tie."""
    overlaps = Contingency.of(labels, parents, (labels != 0) & (parents != 0))
    children, parent_ids = overlaps.cell_ids
    largest_first = np.argsort(-overlaps.counts, kind="stable")
    ranked = pd.Series(parent_ids[largest_first], children[largest_first], dtype=np.int64)
    return ranked[~ranked.index.duplicated()].reindex(ids, fill_value=0).to_numpy()
