"""The box around each label, so that work on a label need not cross the whole image."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_segscope.core.grid import Box, bounding_box
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.contingency import distinct_ids, renumber


def label_boxes(labels: Array) -> dict[int, Box]:
    """The smallest box around each label other than 0, by rising id. Ids may be any integers."""
    labels = np.ascontiguousarray(labels)
    ids = distinct_ids(labels)
    ids = ids[ids != 0]
    if not len(ids):
        return {}
    boxes = ndimage.find_objects(renumber(labels, ids, np.arange(1, len(ids) + 1, dtype=np.int32)))
    return dict(zip(ids.tolist(), boxes, strict=True))


def box_around(inside: Array) -> Box:
    """The smallest box around the true pixels of (Z, Y, X); empty if there are none."""
    return bounding_box(inside[None])[1:]


def widened(box: Box, reach: float, steps: Sequence[float], shape: Sequence[int]) -> Box:
    """A box with at least `reach` more on each side, in the units of `steps`, within `shape`."""
    halos = (
        math.ceil(min(reach / step, length)) for step, length in zip(steps, shape, strict=True)
    )
    return tuple(
        slice(max(side.start - halo, 0), min(side.stop + halo, length))
        for side, halo, length in zip(box, halos, shape, strict=True)
    )
