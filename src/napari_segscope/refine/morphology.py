"""Fill, smooth, expand and shrink labels.

A frame is one 2D image or one 3D volume. A series has several frames. A run is a stretch of one
label along a row. Labels are processed in stacks (see `box_stacks`): many boxes, each around one
label, in one array.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from napari_segscope.core.declare import declared
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import SIZE, Array, Basic, Labels, Length, Spacing
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.box_stacks import box_stacks
from napari_segscope.ndimage.components import Components
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.label_arrays import contiguous_copy
from napari_segscope.ndimage.label_boxes import box_margins
from napari_segscope.ndimage.label_runs import LabelRuns
from napari_segscope.ndimage.slabs import in_slabs
from napari_segscope.refine.labels_copy import LabelsCopy, NewLabels, OneLabel, SliceBySlice

# Limits are multiplied by this, so that a size or a distance exactly on a limit counts.
_TOLERANCE = 1 + 1e-5
# A label is blurred within this many sigmas of its bounding box.
_BLUR_REACH = 3.0
# By default, labels are smoothed with a sigma of this many pixels. Chosen by hand.
_DEFAULT_SIGMA = 1.5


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
    copy = LabelsCopy(labels, label, spacing, stack_axis)
    max_pixels = math.inf if max_size is None else max_size / copy.grid.pixel_size * _TOLERANCE
    for frame in copy.frames("Filling holes"):
        runs = copy.runs(frame)
        holes = Components.holes_of(runs)
        # A label inside another label's hole has the smaller box, and fills its own holes first.
        starts, stops = runs.box_limits
        box_sizes = np.prod(stops - starts, axis=1)
        ranks = np.append(0, box_sizes[runs.ids.searchsorted(holes.labels[1:])])
        holes.fill(frame, holes.sizes <= max_pixels, ranks)
    return copy.labels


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
    copy = LabelsCopy(labels, label, spacing, stack_axis)
    sigma = sigma or _DEFAULT_SIGMA * min(copy.steps)
    for frame in copy.frames("Smoothing"):
        _smooth_frame(copy, frame, sigma)
    return copy.labels


def _smooth_frame(copy: LabelsCopy, frame: Array, sigma: float) -> None:
    runs = copy.runs(frame)
    # A label's share is the value of its blurred mask. For each pixel, these arrays hold the sum of
    # the shares, the largest share, and the label that has it.
    total, best = np.zeros((2, *frame.shape), np.float32)
    strongest = np.zeros(frame.shape, frame.dtype)
    for stack in box_stacks(runs, box_margins(_BLUR_REACH * sigma, copy.steps, frame.shape)):
        once = gaussian_blur(stack.masks(frame), copy.steps, sigma)
        shares = gaussian_blur(contiguous_copy(once, np.float32), copy.steps, sigma)
        in_slabs(_apply_twicing, once, shares)
        stack.add(shares, total)
        stack.claim(shares, best, strongest)

    def choose_labels(old: Array, total: Array, best: Array, new: Array) -> None:
        # The background's share is what the labels leave.
        new *= best > 1 - total
        if copy.label is not None:
            np.copyto(new, old, where=(old != 0) & ~copy.chosen(old))

    in_slabs(choose_labels, frame, total, best, strongest)
    # A label that has vanished gets its old pixels back.
    for label, box in runs.boxes().items():
        if label not in strongest[box]:
            strongest[box][frame[box] == label] = label
    in_slabs(np.copyto, frame, strongest)


def _apply_twicing(once: Array, twice: Array) -> None:
    """Overwrite a mask that was blurred `twice` with 2 * `once` - `twice`.

    This is Tukey's twicing: adding the blurred residual undoes a blur's pull on curved outlines.
    """
    np.subtract(2 * once, twice, out=twice)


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
    copy = LabelsCopy(labels, label, spacing, stack_axis)
    pixel = min(copy.steps)
    steps = tuple(step / pixel for step in copy.steps)
    reach = (1 if distance is None else distance / pixel) * _TOLERANCE
    if 0 < abs(reach) < 1:
        note("The distance is less than a pixel, so nothing changed.")
    for frame in copy.frames("Expanding" if reach > 0 else "Shrinking"):
        if reach > 0:
            _grow(frame, copy.runs(frame), reach, steps)
        else:
            _shrink(frame, copy.runs(frame), -reach, steps)
    return copy.labels


def _grow(frame: Array, runs: LabelRuns, reach: float, steps: tuple[float, ...]) -> None:
    """Give each background pixel to the nearest label within `reach`."""

    def set_first_scores(labels: Array, out: Array) -> None:
        np.multiply(labels == 0, np.float32(-reach), out=out)

    # A score is minus a distance. A labelled pixel starts at 0, which no other label can beat.
    best = np.empty(frame.shape, np.float32)
    in_slabs(set_first_scores, frame, best)
    for stack in box_stacks(runs, box_margins(max(reach, 1), steps, frame.shape)):
        outside = stack.masks(frame)
        np.subtract(1, outside, out=outside)
        distances = distance_transform(outside, steps, limit=reach + 1)
        stack.claim(np.negative(distances, out=distances), best, frame)


def _shrink(frame: Array, runs: LabelRuns, reach: float, steps: tuple[float, ...]) -> None:
    """Clear the pixels of each label that lie within `reach` of a pixel without that label."""
    # A label that fills the frame has no outline to shrink from.
    if frame.size in runs.counts:
        return

    def clear(labels: Array, depths: Array) -> None:
        labels *= (depths == 0) | (depths >= reach)

    # Each label's depths are 0 outside the label, so adding them up puts them side by side.
    depths = np.zeros(frame.shape, np.float32)
    for stack in box_stacks(runs, box_margins(1, steps, frame.shape)):
        stack.add(distance_transform(stack.masks(frame), steps, limit=reach + 1), depths)
    in_slabs(clear, frame, depths)
