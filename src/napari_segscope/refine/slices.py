"""Filling the slices between those that were painted."""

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
from napari_segscope.refine.morphing import Morph

_THICKEST_STROKE = 3
"""In slices. What is thicker, or not far wider than thick, is a solid piece."""
_MARGIN = 6
"""In pixels: room for an outline to bulge beyond the painted ones."""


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
        spacing = (min(spacing), *spacing)  # the frames of a film are filled as slices are
    draft = LabelsCopy(labels, label, spacing, None)
    grid = draft.grid
    if len(draft.axes) < 3:
        raise SegscopeError("These labels are flat; paint two slices or more of a 3D image.")
    spatial = grid.axes[1:]
    if axis is not None and (axis := axis + len(grid.shape) * (axis < 0)) not in spatial:
        raise SegscopeError(f"axis should be one of {', '.join(map(str, spatial))}.")
    channels = list(map(grid.fold, named_channels(image, None, grid.shape, channel_axis).values()))
    on_several = False
    alone = list[int]()
    n_gaps = 0
    for index, frame in enumerate(draft.frames("Filling between slices")):
        painted = contiguous_copy(frame, frame.dtype.type)
        claims = np.empty(frame.shape, np.float32)
        in_slabs(lambda part: part.fill(-np.inf), claims)
        for each, tight in draft.boxes(frame).items():
            own = painted[tight] == each
            if min(own.shape) == 1 if axis is None else own.shape[spatial.index(axis)] == 1:
                alone.append(each)
                continue
            on_several = True
            if (across := _painted_axis(own) if axis is None else spatial.index(axis)) is not None:
                box = expand_box(tight, _MARGIN, (1, 1, 1), frame.shape)
                arrays = frame, painted, claims, *(channel[index] for channel in channels)
                n_gaps += _fill(each, across, draft.steps, *_turned(arrays, box, across))
    if not on_several:
        painted_on = "Only one slice is" if alone else "Nothing is"
        raise SegscopeError(f"{painted_on} painted; paint the same label on two slices or more.")
    if alone:
        note(f"Left as they are, since they lie on one slice only: labels {_listed(alone)}.")
    if not n_gaps:
        note("There are no empty slices between painted ones.")
    return draft.labels


def _listed(ids: list[int]) -> str:
    return ", ".join(map(str, ids[:5])) + " and more" * (len(ids) > 5)


def _turned(arrays: tuple[Array, ...], box: Box, axis: int) -> list[Array]:
    return [np.moveaxis(each[box], axis, 0) for each in arrays]


def _painted_axis(own: Array) -> int | None:
    """The axis along which most of a label lies in flat slabs with gaps between them."""
    in_slabs = [0, 0, 0]
    for axis in range(3):
        areas = own.sum(axis=tuple({0, 1, 2} - {axis}))
        slabs = np.flatnonzero(np.diff(areas > 0, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in slabs if len(slabs) > 1 else ():
            thickness = stop - start
            ends = min(areas[start], areas[stop - 1])
            if thickness == 1 or (thickness <= _THICKEST_STROKE and ends > (3 * thickness) ** 2):
                in_slabs[axis] += ends
    return int(np.argmax(in_slabs)) if any(in_slabs) else None


def _fill(
    label: int,
    axis: int,
    steps: tuple[float, ...],
    out: Array,
    painted: Array,
    claims: Array,
    *channels: Array,
) -> int:
    """Fill one label along the first axis, where no other lies deeper. Returns how many gaps."""
    own = painted == label
    keys = np.flatnonzero(own.any(axis=(1, 2))).tolist()
    gaps = [(a, b) for a, b in pairwise(keys) if b > a + 1]
    morph = Morph(own, keys, (steps[axis], *steps[:axis], *steps[axis + 1 :]), channels)
    for first, last in gaps:
        # Where labels meet on both slices, no background opens up between them.
        clumps = [ndimage.binary_propagation(own[n], mask=painted[n] != 0) for n in (first, last)]
        is_covered = clumps[0] & clumps[1] & (own[first] | own[last])
        for index, depth in morph.between(first, last):
            won = ((depth > 0) | is_covered) & (depth > claims[index]) & (painted[index] == 0)
            out[index][won] = label
            claims[index][won] = depth[won]
    return len(gaps)
