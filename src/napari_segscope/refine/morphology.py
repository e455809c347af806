"""Filling, smoothing, expanding and shrinking labels."""

import math
from typing import Annotated

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from scipy import ndimage

from napari_segscope.core.declare import declared
from napari_segscope.core.grid import box_shape
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array, Basic, Labels, Length, Spacing
from napari_segscope.core.progress import checkpoint
from napari_segscope.core.units import SIZE
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.label_boxes import widened
from napari_segscope.refine.draft import Draft, NewLabels, OneLabel, SliceBySlice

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
    draft = Draft(labels, label, spacing, stack_axis)
    most = math.inf if max_size is None else max_size / draft.grid.pixel_size * _ROUNDING
    for frame in draft.frames("Filling holes"):
        boxes = draft.boxes(frame)
        # What lies inside another label's hole fills its own first.
        for each in sorted(boxes, key=lambda each: math.prod(box_shape(boxes[each]))):
            checkpoint()
            part = frame[boxes[each]]
            if part.all():
                continue
            gaps = ndimage.label(part != each)[0]
            is_hole = np.bincount(gaps.ravel()) <= most
            for axis in draft.axes:
                is_hole[gaps.take([0, -1], axis)] = False
            part[is_hole[gaps] & (part == 0)] = each
    return draft.labels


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
    draft = Draft(labels, label, spacing, stack_axis)
    sigma = sigma or 1.5 * min(draft.steps)
    for frame in draft.frames("Smoothing"):
        before, boxes = frame.copy(), draft.boxes(frame)
        ground, best = np.ones(frame.shape, np.float32), np.zeros(frame.shape, np.float32)
        strongest = np.zeros_like(frame)
        for each, tight in boxes.items():
            box = widened(tight, _BLUR_REACH * sigma, draft.steps, frame.shape)
            share = _blurred_twice(before[box] == each, draft.steps, sigma)
            ground[box] -= share
            strongest[box][share > best[box]] = each
            np.maximum(best[box], share, out=best[box])
        np.copyto(frame, strongest * (best > ground), where=draft.chosen(before) | (before == 0))
        for each, box in boxes.items():
            if not (frame[box] == each).any():
                frame[box][before[box] == each] = each
    return draft.labels


def _blurred_twice(inside: Array, steps: tuple[float, ...], sigma: float) -> Array:
    """Tukey's twicing: adding the blurred residual undoes a blur's pull on curved outlines."""
    once = gaussian_blur(inside.astype(np.float32, order="C"), steps, sigma)
    return np.asarray(2 * once - gaussian_blur(once.copy(), steps, sigma))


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
    draft = Draft(labels, label, spacing, stack_axis)
    pixel = min(draft.steps)
    steps = tuple(step / pixel for step in draft.steps)
    reach = (1 if distance is None else distance / pixel) * _ROUNDING
    if 0 < abs(reach) < 1:
        note("The distance is less than a pixel, so nothing changed.")
    for frame in draft.frames("Expanding" if reach > 0 else "Shrinking"):
        nearest = np.where(frame == 0, np.float32(reach), np.float32(0))
        for each, tight in draft.boxes(frame).items():
            box = widened(tight, max(reach, 1), steps, frame.shape)
            part = frame[box]
            if reach > 0:
                away = distance_transform((part != each).astype(np.float32, order="C"), steps)
                part[away < nearest[box]] = each
                np.minimum(nearest[box], away, out=nearest[box])
            elif not (inside := part == each).all():
                depth = distance_transform(inside.astype(np.float32, order="C"), steps)
                part[inside & (depth < -reach)] = 0
    return draft.labels
