"""Keep some of the connected pieces of labels. Corners count as touching, and ids are kept."""

from typing import Annotated

import numpy as np
from annotated_types import Ge
from pydantic import NonNegativeFloat, NonNegativeInt

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.parameters import SIZE, Basic, Labels, Spacing
from napari_segscope.refine.labels_copy import LabelsCopy, NewLabels, OneLabel, SliceBySlice

# By default, a piece is removed if it is smaller than a square or cube of this many pixels per
# side. Chosen by hand.
_SPECK_SIDE = 4
# The limit is multiplied by this, so that a piece of exactly the given size is kept.
_ROUNDING = 1 - 1e-6


@declared
def remove_small(
    labels: Labels,
    min_size: Annotated[NonNegativeFloat | None, Basic(), SIZE] = None,
    *,
    label: OneLabel = None,
    spacing: Spacing = None,
    stack_axis: SliceBySlice = None,
) -> NewLabels:
    """Remove every connected piece that is smaller than a given size.

    Parameters
    ----------
    min_size
        The smallest area (2D) or volume (3D) that stays, in the units of the spacing. By default
        that of 16 pixels or 64 voxels.

    Examples
    --------
    >>> remove_small([[1, 1, 0, 1], [1, 0, 0, 0]], 2).tolist()
    [[1, 1, 0, 0], [1, 0, 0, 0]]
    """
    copy = LabelsCopy(labels, label, spacing, stack_axis)
    min_pixels = (
        _SPECK_SIDE ** len(copy.axes) if min_size is None else min_size / copy.grid.pixel_size
    )
    for frame in copy.frames("Removing small pieces"):
        pieces = copy.pieces(frame)
        pieces.clear(frame, pieces.sizes < min_pixels * _ROUNDING)
    return copy.labels


@declared
def keep_largest(
    labels: Labels,
    count: Annotated[int, Ge(1), Basic()] = 1,
    *,
    of_each_label: Annotated[bool, Basic()] = True,
    label: OneLabel = None,
    spacing: Spacing = None,
    stack_axis: SliceBySlice = None,
) -> NewLabels:
    """Keep only the largest connected piece of each label.

    Parameters
    ----------
    count
        How many pieces to keep, such as 2 for the lungs.
    of_each_label
        Every label keeps its own largest. Otherwise only the largest in the whole image stay.

    Examples
    --------
    >>> keep_largest([[1, 1, 0, 1], [0, 0, 0, 2]]).tolist()
    [[1, 1, 0, 0], [0, 0, 0, 2]]
    """
    copy = LabelsCopy(labels, label, spacing, stack_axis)
    for frame in copy.frames("Finding the largest pieces"):
        pieces = copy.pieces(frame)
        sizes = pieces.sizes
        piece_labels = pieces.labels if of_each_label else np.zeros_like(pieces.labels)
        # A piece's rank is its position by size among the pieces of the same label.
        order = np.lexsort((-sizes, piece_labels))
        ranks = np.empty(len(sizes), int)
        sorted_labels = piece_labels[order]
        first_of_same_label = np.searchsorted(sorted_labels, sorted_labels)
        ranks[order] = np.arange(len(order)) - first_of_same_label
        pieces.clear(frame, ranks >= count)
    return copy.labels


@declared
def keep_clicked(
    labels: Labels,
    position: Annotated[tuple[NonNegativeInt, ...], Basic()],
    *,
    label: OneLabel = None,
    spacing: Spacing = None,
    stack_axis: SliceBySlice = None,
) -> NewLabels:
    """Keep only the connected piece at a given pixel.

    Parameters
    ----------
    position
        The index of any pixel of the piece, a number for each axis.
    stack_axis
        Change only the pixel's own slice or frame along this axis. The first axis of 4D labels
        is always treated so.

    Examples
    --------
    >>> keep_clicked([[1, 1, 0, 1], [0, 0, 0, 2]], (0, 3)).tolist()
    [[0, 0, 0, 1], [0, 0, 0, 0]]
    """
    copy = LabelsCopy(labels, label, spacing, stack_axis)
    shape = copy.labels.shape
    if len(position) != len(shape) or np.greater_equal(position, shape).any():
        raise SegscopeError(f"{position} is no pixel of labels that are {shape_text(shape)}.")
    index, *pixel = (0 if axis is None else position[axis] for axis in copy.grid.axes)
    frame = copy.grid.fold(copy.labels)[index]
    pieces = copy.pieces(frame)
    if not copy.chosen(frame[*pixel]):
        what = "no label" if label is None else f"nothing of label {label}"
        raise SegscopeError(f"There is {what} at {position}; choose a pixel of the piece to keep.")
    kept = pieces.numbered()[*pixel]
    pieces.clear(frame, np.arange(len(pieces.sizes)) != kept)
    return copy.labels
