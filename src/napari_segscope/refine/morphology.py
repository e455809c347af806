"""Filling, smoothing, expanding and shrinking labels."""

import math
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from napari_segscope.core.declare import declared
from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import SIZE, Array, Basic, Labels, Length, Spacing
from napari_segscope.core.progress import checkpoint
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.label_arrays import contiguous_copy
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.ndimage.slabs import in_slabs, pieces_and_sizes
from napari_segscope.refine.labels_copy import LabelsCopy, NewLabels, OneLabel, SliceBySlice

_ROUNDING = 1 + 1e-5
_BLUR_REACH = 3.0
"""In sigmas."""


@declared
def fill_holes(
    labels: Labels,
    max_size: Annotated[NonNegativeFloat | None, Basic(), SIZE] = None,
    *,
    label: OneLabel = None,
    spacing: Spacing = None,
    stack_axis: Annotated[SliceBySlice, Basic()] = None,
) -> NewLabels:
    """Give a label the background that it encloses. Other labels inside it stay.

    Parameters
    ----------
    max_size
        The largest area (2D) or volume (3D) to fill, in the units of the spacing. By default any.

    Examples
    --------
    >>> fill_holes([[4, 4, 4, 0], [4, 0, 4, 0], [4, 4, 4, 0]])[1].tolist()
    [4, 4, 4, 0]
    """
    draft = LabelsCopy(labels, label, spacing, stack_axis)
    most = math.inf if max_size is None else max_size / draft.grid.pixel_size * _ROUNDING
    for frame in draft.frames("Filling holes"):
        boxes = draft.boxes(frame)
        # What lies inside another label's hole fills its own first.
        for each in sorted(boxes, key=lambda each: math.prod(box_shape(boxes[each]))):
            checkpoint()
            part = frame[boxes[each]]
            if part.all():
                continue
            gaps, sizes = pieces_and_sizes(part != each, connectivity=1)
            is_hole = sizes <= most
            for axis in draft.axes:
                is_hole[gaps.take([0, -1], axis)] = False
            in_slabs(partial(_fill, each, is_hole), part, gaps)
    return draft.labels


def _fill(label: int, is_hole: Array, labels: Array, gaps: Array) -> None:
    labels[is_hole[gaps] & (labels == 0)] = label


@declared
def smooth(
    labels: Labels,
    sigma: Annotated[PositiveFloat | None, Basic(), Length()] = None,
    *,
    label: OneLabel = None,
    spacing: Spacing = None,
    stack_axis: SliceBySlice = None,
) -> NewLabels:
    """Round off jagged outlines, without shrinking the labels.

    Each label is blurred, and a pixel goes to the label that is then strongest there, or to the
    background. One label alone takes no pixels from others. A label that would vanish stays.

    Parameters
    ----------
    sigma
        The width of the blur, in the units of the spacing. By default one and a half pixels.

    Examples
    --------
    >>> labels = np.zeros((12, 12), int)
    >>> labels[:6] = labels[6, 6] = 3
    >>> int(smooth(labels)[6].sum())
    0
    """
    draft = LabelsCopy(labels, label, spacing, stack_axis)
    sigma = sigma or 1.5 * min(draft.steps)
    for frame in draft.frames("Smoothing"):
        before = contiguous_copy(frame, frame.dtype.type)
        boxes = draft.boxes(frame)
        total, best = np.zeros((2, *frame.shape), np.float32)
        strongest = np.zeros(frame.shape, frame.dtype)
        for each, tight in boxes.items():
            box = expand_box(tight, _BLUR_REACH * sigma, draft.steps, frame.shape)
            once = gaussian_blur(
                contiguous_copy(before[box] == each, np.float32), draft.steps, sigma
            )
            twice = gaussian_blur(contiguous_copy(once, np.float32), draft.steps, sigma)
            in_slabs(partial(_compete, each), once, twice, total[box], best[box], strongest[box])
        in_slabs(partial(_settle, draft), frame, total, best, strongest)
        for each, box in boxes.items():
            if not (frame[box] == each).any():
                frame[box][before[box] == each] = each
    return draft.labels


def _compete(
    label: int, once: Array, twice: Array, total: Array, best: Array, strongest: Array
) -> None:
    # Tukey's twicing: adding the blurred residual undoes a blur's pull on curved outlines.
    share = 2 * once - twice
    total += share
    strongest[share > best] = label
    np.maximum(best, share, out=best)


def _settle(draft: LabelsCopy, labels: Array, total: Array, best: Array, strongest: Array) -> None:
    """Return the background's share is what the labels leave."""
    np.copyto(labels, strongest * (best > 1 - total), where=draft.chosen(labels) | (labels == 0))


@declared
def expand(
    labels: Labels,
    distance: Annotated[float | None, Basic(), Length()] = None,
    *,
    label: OneLabel = None,
    spacing: Spacing = None,
    stack_axis: SliceBySlice = None,
) -> NewLabels:
    """Grow labels into the background, or shrink them with a negative distance.

    Labels that grow towards each other meet half way. None shrinks from the edge of the image.

    Parameters
    ----------
    distance
        How far, in the units of the spacing; negative to shrink. By default one pixel outwards.

    Examples
    --------
    >>> expand([[1, 0, 0, 0, 0, 0, 2]], 2).tolist()
    [[1, 1, 1, 0, 2, 2, 2]]
    >>> expand([[0, 1, 1, 1, 2, 2]], -1).tolist()
    [[0, 0, 1, 0, 0, 2]]
    """
    draft = LabelsCopy(labels, label, spacing, stack_axis)
    pixel = min(draft.steps)
    steps = tuple(step / pixel for step in draft.steps)
    reach = (1 if distance is None else distance / pixel) * _ROUNDING
    if 0 < abs(reach) < 1:
        note("The distance is less than a pixel, so nothing changed.")
    for frame in draft.frames("Expanding" if reach > 0 else "Shrinking"):
        if reach > 0:
            _grow(frame, draft.boxes(frame), reach, steps)
        else:
            _shrink(frame, draft.boxes(frame), -reach, steps)
    return draft.labels


def _grow(frame: Array, boxes: dict[int, Box], reach: float, steps: tuple[float, ...]) -> None:
    def take(label: int, labels: Array, away: Array, nearest: Array) -> None:
        labels[away < nearest] = label
        np.minimum(nearest, away, out=nearest)

    nearest = np.empty(frame.shape, np.float32)
    in_slabs(
        lambda labels, out: np.multiply(labels == 0, np.float32(reach), out=out), frame, nearest
    )
    for each, tight in boxes.items():
        box = expand_box(tight, max(reach, 1), steps, frame.shape)
        away = distance_transform(contiguous_copy(frame[box] != each, np.float32), steps)
        in_slabs(partial(take, each), frame[box], away, nearest[box])


def _shrink(frame: Array, boxes: dict[int, Box], reach: float, steps: tuple[float, ...]) -> None:
    def clear(labels: Array, depth: Array) -> None:
        labels[(depth > 0) & (depth < reach)] = 0

    for each, tight in boxes.items():
        part = frame[expand_box(tight, 1, steps, frame.shape)]
        if not (inside := part == each).all():
            in_slabs(clear, part, distance_transform(contiguous_copy(inside, np.float32), steps))
