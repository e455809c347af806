"""Which larger object holds each object, as a cell holds its spots."""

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


def parent_labels(parents: Any, labels: Any, shape: tuple[int, ...]) -> Array:
    """The parents as whole numbers on the grid of the labels, which have this shape."""
    if isinstance(parents, Scan):
        parents = labels_on(parents, labels) if isinstance(labels, Scan) else one_channel(parents)
    array = as_numeric_array("parents", parents)
    require_shape("parents", array.shape, shape)
    return as_label_array("parents", without_nan(array))


def parent_of(ids: Array, labels: Array, parents: Array) -> Array:
    """For each id, the parent that covers most of it, or 0. Of two equal ones, the lower wins."""
    overlaps = Contingency.of(labels, parents, (labels != 0) & (parents != 0))
    children, holders = overlaps.cell_ids
    largest_first = np.argsort(-overlaps.counts, kind="stable")
    ranked = pd.Series(holders[largest_first], children[largest_first], dtype=np.int64)
    return ranked[~ranked.index.duplicated()].reindex(ids, fill_value=0).to_numpy()
