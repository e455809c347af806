"""Remove the objects that the edge of the image cuts through."""

from typing import Annotated

import numpy as np
from annotated_types import Ge

from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, Basic, Labels, Length, Spacing, StackAxis
from napari_segscope.refine.labels_copy import LabelsCopy, OneLabel


@declared
def clear_border(
    labels: Labels,
    *,
    margin: Annotated[float, Ge(0), Basic(), Length()] = 0.0,
    label: OneLabel = None,
    spacing: Spacing = None,
    stack_axis: StackAxis = None,
) -> Array:
    """Remove every piece that touches the edge of the image, since it is only partly in view.

    A piece is a connected part of one label; corners count as touching. The others keep their ids.

    Parameters
    ----------
    margin
        Also remove the pieces that come this near the edge, in the units of the spacing.
    stack_axis
        Take each slice or frame along this axis by itself, so that the first and the last are no
        edge. The first axis of 4D labels is always treated so.

    Returns
    -------
    ndarray
        The labels without those pieces.

    Examples
    --------
    >>> clear_border([[1, 0, 0, 0], [1, 0, 2, 0], [0, 0, 0, 0]]).tolist()
    [[0, 0, 0, 0], [0, 0, 2, 0], [0, 0, 0, 0]]
    """
    copy = LabelsCopy(labels, label, spacing, stack_axis)
    shape = copy.grid.folded_shape[1:]
    # The edge is at least one pixel deep. The 1e-6 guards against rounding down a whole number.
    depths = [int(margin / step + 1e-6) + 1 for step in copy.steps]
    sides = zip(depths, shape, strict=True)
    inner = tuple(slice(depth, -depth) if length > 1 else slice(None) for depth, length in sides)
    edge = np.ones(shape, bool)
    edge[inner] = False
    for frame in copy.frames("Clearing the border"):
        pieces = copy.pieces(frame)
        touching = pieces.numbered()[edge]
        pieces.clear(frame, np.bincount(touching, minlength=len(pieces.sizes)) > 0)
    return copy.labels
