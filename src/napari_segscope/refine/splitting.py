"""Split a class into separate objects, by a watershed on the distance transform."""

from functools import partial
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, Basic, Labels, Spacing
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.components import pieces_and_sizes
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.label_arrays import contiguous_copy
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.ndimage.slabs import in_slabs
from napari_segscope.ndimage.watershed import watershed
from napari_segscope.refine.labels_copy import LabelsCopy, OneLabel, SliceBySlice

# These three lengths, in pixels, keep the steps of a digital outline from counting as necks. They
# were chosen by hand. The distances are first smoothed by a Gaussian of this width.
_BLUR_SIGMA = 1.0
# An object's peak distance must exceed the distance at its neck by at least this much.
_MIN_RISE = 0.1
# An object's peak distance must reach this.
_MIN_RADIUS = 1.5


@declared
def split_touching(
    labels: Labels,
    neck: Annotated[float, Ge(0), Le(1), Basic()] = 0.95,
    *,
    label: OneLabel = None,
    keep_ids: bool = False,
    spacing: Spacing = None,
    stack_axis: SliceBySlice = None,
) -> Array:
    """Turn a class into separate objects, and part those that touch at the necks between them.

    It is a watershed on the distance from the outline. No pixel is dropped at a cut, and different
    labels are never joined.

    Parameters
    ----------
    neck
        Cut where a shape narrows to less than this share of the smaller side's width. With 0
        nothing is cut, and each connected piece is an object.
    label
        Make objects of this class only. By default, of all.
    keep_ids
        For labels that are objects already: each keeps its id for its largest part, new ids lie
        above the highest, and labels other than `label` stay.

    Returns
    -------
    ndarray
        The objects, numbered from 1 unless the ids are kept, as int32 or wider.

    Examples
    --------
    >>> y, x = np.indices((21, 36))
    >>> discs = (np.hypot(y - 10, x - 10) < 9) | (np.hypot(y - 10, x - 25) < 9)
    >>> split_touching(discs)[10, [10, 25]].tolist()
    [1, 2]
    """
    copy = LabelsCopy(labels, label, spacing, stack_axis)
    steps = tuple(step / min(copy.steps) for step in copy.steps)
    dtype = np.promote_types(copy.labels.dtype, np.int32).type
    if keep_ids:
        objects = contiguous_copy(copy.labels, dtype)
    else:
        objects = np.zeros(copy.labels.shape, np.int32)
    highest = max(int(objects.max()), 0)
    for frame, out in zip(copy.frames("Splitting"), copy.grid.fold(objects), strict=True):
        for label_id, tight in copy.runs(frame).boxes().items():
            box = expand_box(tight, 1, steps, frame.shape)
            parts, sizes = pieces_and_sizes(_split(frame[box] == label_id, steps, neck))
            ids = highest + np.arange(len(sizes))
            if keep_ids:
                # The largest part keeps the old id, so one new id fewer is needed.
                ids = np.insert(ids[:-1], sizes.argmax(), label_id)
            in_slabs(partial(_paint, ids), out[box], parts)
            n_parts = len(sizes) - 1
            highest += n_parts - 1 if keep_ids else n_parts
    return objects


def _paint(ids: Array, out: Array, parts: Array) -> None:
    np.copyto(out, ids[parts], "unsafe", where=parts > 0)


def _split(inside: Array, steps: tuple[float, ...], neck: float) -> Array:
    """Return a (Z, Y, X) mask with a different label on each side of every neck."""
    if neck == 0:
        return inside
    depth = gaussian_blur(
        distance_transform(contiguous_copy(inside, np.float32), steps), steps, _BLUR_SIGMA
    )
    depth *= inside
    return watershed(depth, lowest=_MIN_RADIUS, rise=_MIN_RISE, share=1 - neck)
