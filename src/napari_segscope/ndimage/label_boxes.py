"""The box around each label, so that work on a label need not cross the whole image."""

import math
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
from scipy import ndimage

from napari_segscope.core.grid import Box, absolute, bounding_box, enclosing
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.slabs import in_slabs, slabs_of


def label_boxes(labels: Array) -> dict[int, Box]:
    """Return the bounding box of each label other than 0, sorted by id. Ids may be any integers."""
    found: dict[int, list[Box]] = defaultdict(list)
    for slab, boxes in zip(slabs_of(labels.shape), in_slabs(_boxes_in, labels), strict=True):
        for label, box in boxes.items():
            found[label].append(absolute(box, slab))
    return {label: enclosing(found[label]) for label in sorted(found.keys() - {0})}


def _boxes_in(labels: Array) -> dict[int, Box]:
    numbers, ids = pd.factorize(labels.astype(labels.dtype.type, copy=False).ravel())
    boxes = ndimage.find_objects(numbers.reshape(labels.shape) + 1)
    return dict(zip(ids.tolist(), boxes, strict=True))


def box_around(inside: Array) -> Box:
    """Return the bounding box of a (Z, Y, X) mask. The box is empty if the mask is."""
    return bounding_box(inside[None])[1:]


def expand_box(box: Box, reach: float, steps: Sequence[float], shape: Sequence[int]) -> Box:
    """Widen a box by at least `reach`, in the unit of `steps`, but not beyond `shape`."""
    halos = (
        math.ceil(min(reach / step, length)) for step, length in zip(steps, shape, strict=True)
    )
    return tuple(
        slice(max(side.start - halo, 0), min(side.stop + halo, length))
        for side, halo, length in zip(box, halos, shape, strict=True)
    )
