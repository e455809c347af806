"""The box around each label, so that work on a label need not cross the whole image."""

import math
from collections.abc import Sequence

from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_runs import LabelRuns


def label_boxes(labels: Array) -> dict[int, Box]:
    """Return the bounding box of each label other than 0, sorted by id. Ids may be any integers."""
    return LabelRuns.of(labels).boxes()


def box_margins(reach: float, steps: Sequence[float], shape: Sequence[int]) -> list[int]:
    """Return the pixels that cover `reach` along each axis, but no more than the axis has."""
    return [math.ceil(min(reach / step, length)) for step, length in zip(steps, shape, strict=True)]


def expand_box(box: Box, reach: float, steps: Sequence[float], shape: Sequence[int]) -> Box:
    """Widen a box by at least `reach`, in the unit of `steps`, but not beyond `shape`."""
    margins = box_margins(reach, steps, shape)
    return tuple(
        slice(max(side.start - margin, 0), min(side.stop + margin, length))
        for side, margin, length in zip(box, margins, shape, strict=True)
    )
