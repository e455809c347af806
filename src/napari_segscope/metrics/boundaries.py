"""Scores of the boundaries between regions, whatever the ids. The mask's edge is no boundary."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, Basic, Labels, Mask, Spacing
from napari_segscope.metrics.inputs import Truth, Value, Window
from napari_segscope.metrics.scoring import Comparison, Scoring
from napari_segscope.ndimage.surface_distances import face_pairs, surface


@declared
def boundary_displacement_error(
    labels: Labels, truth: Truth, *, mask: Mask = None, spacing: Spacing = None
) -> Value:
    """The mean distance between found and true boundaries, averaged over both directions.

    A boundary pixel has a central difference other than 0, one-sided at the edge of the image or
    mask. An image of one region has that edge as its boundary.

    References
    ----------
    Freixenet, Munoz, Raba, Marti and Cufi, "Yet another survey on image segmentation", 2002.

    Examples
    --------
    >>> boundary_displacement_error([[1, 1, 2, 2, 2, 2]], [[1, 1, 1, 1, 2, 2]])
    1.5
    """
    scoring = Scoring.of(labels, truth, mask=mask, spacing=spacing)
    scoring.window.require_one_frame()
    found = _central_boundary(scoring.labels, scoring.window)

    def score(comparison: Comparison) -> float:
        true = _central_boundary(comparison.truth, scoring.window)
        there, back = comparison.distances_both_ways([found, true], 1)
        return float((there.sums / there.counts + back.sums / back.counts)[0] / 2)

    return scoring.mean(score)


@declared
def boundary_recall(
    labels: Labels,
    truth: Truth,
    *,
    tolerance: Annotated[int, Ge(0), Le(100), Basic()] = 2,
    mask: Mask = None,
) -> Value:
    """The share of true boundary pixels that have a found one nearby.

    A boundary pixel differs from its next neighbour along some axis. A reference without boundaries
    scores 1.

    Parameters
    ----------
    tolerance
        How many pixels away, along each axis, a found boundary may lie; 2 is a 5 x 5 window.

    References
    ----------
    Neubert and Protzel, "Superpixel benchmark and comparison", 2012.

    Examples
    --------
    >>> boundary_recall([[1, 2, 2, 2, 2, 2]], [[1, 1, 2, 2, 2, 3]])
    0.5
    """
    scoring = Scoring.of(labels, truth, mask=mask)
    scoring.window.require_one_frame()
    near = _forward_boundary(scoring.labels, scoring.window)
    # Dilate the found boundary by the tolerance, one axis at a time.
    for before, after in face_pairs(near.shape):
        for _ in range(tolerance):
            progress.checkpoint()
            near[before] |= near[after]
            near[after] |= near[before]

    def score(comparison: Comparison) -> float:
        true = _forward_boundary(comparison.truth, scoring.window)
        if not true.any():
            return 1.0
        return float(np.count_nonzero(true & near) / np.count_nonzero(true))

    return scoring.mean(score)


def _forward_boundary(labels: Array, window: Window) -> Array:
    """Mark the pixels that differ from their next neighbour along some axis."""
    boundary = np.zeros(labels.shape, bool)
    for before, after in face_pairs(labels.shape):
        progress.checkpoint()
        differs = labels[before] != labels[after]
        if window.inside is not None:
            differs &= window.inside[before] & window.inside[after]
        boundary[before] |= differs
    return boundary


def _central_boundary(labels: Array, window: Window) -> Array:
    """Mark with 1 the pixels whose two neighbours along some axis differ, in a (Z, Y, X) array."""
    frame = labels[0]
    inside = None if window.inside is None else window.inside[0]
    boundary = np.zeros(frame.shape, bool)
    for axis in range(frame.ndim):
        if frame.shape[axis] > 1:
            progress.checkpoint()
            lines = frame.swapaxes(0, axis)
            lines_inside = None if inside is None else inside.swapaxes(0, axis)
            boundary |= _neighbours_differ(lines, lines_inside).swapaxes(0, axis)
    if inside is not None:
        boundary &= inside
    if boundary.any():
        return boundary.view(np.uint8)
    region = np.ones(frame.shape, np.uint8) if inside is None else inside.view(np.uint8)
    return surface(region)


def _neighbours_differ(labels: Array, inside: Array | None) -> Array:
    """Compare each pixel's two neighbours along the first axis.

    A pixel stands in for a neighbour that lies outside the image or the mask.
    """
    differ = np.zeros_like(labels, bool)
    if inside is None:
        differ[0] = labels[0] != labels[1]
        differ[-1] = labels[-1] != labels[-2]
        np.not_equal(labels[:-2], labels[2:], out=differ[1:-1])
        return differ
    steps = (labels[:-1] != labels[1:]) & inside[:-1] & inside[1:]
    differ[:-1] = steps
    differ[1:] |= steps
    np.not_equal(labels[:-2], labels[2:], out=differ[1:-1], where=inside[:-2] & inside[2:])
    return differ
