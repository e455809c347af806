"""Fill the slices between the slices that were painted.

A slab is a run of neighbouring slices that hold a label. The depth of a pixel is its signed
distance to an outline, positive inside.
"""

from itertools import pairwise
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array, Basic, ChannelAxis, Labels, Pixels, Spacing
from napari_segscope.measure.channels import named_channels
from napari_segscope.ndimage.label_arrays import contiguous_copy
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.ndimage.slabs import in_slabs
from napari_segscope.refine.labels_copy import LabelsCopy, NewLabels, OneLabel
from napari_segscope.refine.morphing import ShapeInterpolator

# A painted slab is at most this many slices thick. A thicker slab, or one that is not much wider
# than it is thick, is a solid piece. Chosen by hand.
_MAX_STROKE_SLICES = 3
# An outline may bulge this many pixels beyond the painted outlines. Chosen by hand.
_MARGIN = 6
# A painted slab of several slices is more than this many times as wide as it is thick.
_MIN_SLAB_ASPECT = 3


@declared
def interpolate_slices(
    labels: Labels,
    axis: Annotated[int | None, Basic()] = None,
    image: Annotated[ArrayLike | None, Pixels("image"), Basic()] = None,
    *,
    label: OneLabel = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
) -> NewLabels:
    """Fill each label in between the slices on which it is painted.

    Its outline changes smoothly from one painted slice to the next, and follows the image if there
    is one. No painted pixel changes, and a label gains nothing on its own painted slices.

    Parameters
    ----------
    axis
        The axis across the painted slices. By default it is found for each label, and a label
        that is in solid pieces is left as it is.
    image
        What the labels were painted on.

    Examples
    --------
    >>> labels = np.zeros((5, 20, 20), int)
    >>> labels[0, 2:8, 2:8] = labels[4, 10:16, 10:16] = 3
    >>> interpolate_slices(labels)[2, 9].nonzero()[0].tolist()
    [6, 7, 8, 9, 10, 11]
    """
    if spacing is not None and len(spacing) == 2 and np.ndim(labels) == 3:
        # The frames of a time series are filled in the same way as slices.
        spacing = (min(spacing), *spacing)
    copy = LabelsCopy(labels, label, spacing, None)
    grid = copy.grid
    if len(copy.axes) < 3:
        raise SegscopeError("These labels are flat; paint two slices or more of a 3D image.")
    spatial = grid.axes[1:]
    if axis is not None and axis < 0:
        axis += len(grid.shape)
    if axis is not None and axis not in spatial:
        raise SegscopeError(f"axis should be one of {', '.join(map(str, spatial))}.")
    given_axis = None if axis is None else spatial.index(axis)
    named = named_channels(image, None, grid.shape, channel_axis)
    channels = [grid.fold(channel) for channel in named.values()]
    has_several_slices = False
    single_slice_ids: list[int] = []
    n_gaps = 0
    for index, frame in enumerate(copy.frames("Filling between slices")):
        painted = contiguous_copy(frame, frame.dtype.type)
        best_depths = np.empty(frame.shape, np.float32)
        in_slabs(lambda part: part.fill(-np.inf), best_depths)
        for label_id, tight in copy.runs(frame).boxes().items():
            mask = painted[tight] == label_id
            thickness = min(mask.shape) if given_axis is None else mask.shape[given_axis]
            if thickness == 1:
                single_slice_ids.append(label_id)
                continue
            has_several_slices = True
            across = _painted_axis(mask) if given_axis is None else given_axis
            if across is not None:
                box = expand_box(tight, _MARGIN, (1, 1, 1), frame.shape)
                arrays = frame, painted, best_depths, *(channel[index] for channel in channels)
                views = _crop_with_axis_first(arrays, box, across)
                n_gaps += _fill(label_id, across, copy.steps, *views)
    if not has_several_slices:
        painted_on = "Only one slice is" if single_slice_ids else "Nothing is"
        raise SegscopeError(f"{painted_on} painted; paint the same label on two slices or more.")
    if single_slice_ids:
        listed = _listed(single_slice_ids)
        note(f"Left as they are, since they lie on one slice only: labels {listed}.")
    if not n_gaps:
        note("There are no empty slices between painted ones.")
    return copy.labels


def _listed(ids: list[int]) -> str:
    text = ", ".join(map(str, ids[:5]))
    return f"{text} and more" if len(ids) > 5 else text


def _crop_with_axis_first(arrays: tuple[Array, ...], box: Box, axis: int) -> list[Array]:
    return [np.moveaxis(each[box], axis, 0) for each in arrays]


def _painted_axis(mask: Array) -> int | None:
    """Return the axis along which most of a label lies in flat slabs with gaps between them."""
    slab_areas = [0, 0, 0]
    for axis in range(3):
        areas = mask.sum(axis=tuple({0, 1, 2} - {axis}))
        slabs = np.flatnonzero(np.diff(areas > 0, prepend=False, append=False)).reshape(-1, 2)
        if len(slabs) < 2:
            continue
        for start, stop in slabs:
            thickness = stop - start
            end_area = min(areas[start], areas[stop - 1])
            is_wide = end_area > (_MIN_SLAB_ASPECT * thickness) ** 2
            if thickness == 1 or (thickness <= _MAX_STROKE_SLICES and is_wide):
                slab_areas[axis] += end_area
    return int(np.argmax(slab_areas)) if any(slab_areas) else None


def _fill(
    label: int,
    axis: int,
    steps: tuple[float, ...],
    out: Array,
    painted: Array,
    best_depths: Array,
    *channels: Array,
) -> int:
    """Fill one label's gaps along the first axis, and return the number of gaps.

    Where two labels reach the same pixel, the pixel goes to the label in which it lies deeper.
    """
    mask = painted == label
    key_slices = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    gaps = [(a, b) for a, b in pairwise(key_slices) if b > a + 1]
    interpolator = ShapeInterpolator(
        mask, key_slices, (steps[axis], *steps[:axis], *steps[axis + 1 :]), channels
    )
    for first, last in gaps:
        # Where labels meet on both slices, no background opens up between them.
        clumps = [ndimage.binary_propagation(mask[n], mask=painted[n] != 0) for n in (first, last)]
        is_covered = clumps[0] & clumps[1] & (mask[first] | mask[last])
        for index, depth in interpolator.between(first, last):
            is_inside = (depth > 0) | is_covered
            is_taken = is_inside & (depth > best_depths[index]) & (painted[index] == 0)
            out[index][is_taken] = label
            best_depths[index][is_taken] = depth[is_taken]
    return len(gaps)
