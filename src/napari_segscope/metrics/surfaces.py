"""Distances between the surface of each class and that of its reference.

A surface pixel has a face neighbour outside the class, the mask or the image. Distances run
between pixel centres, in the units of `spacing`.
"""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, Basic, Labels, Mask, Spacing
from napari_segscope.metrics.inputs import ClassValues, Match, Truth
from napari_segscope.metrics.scoring import Comparison, Scoring


@declared
def hausdorff(
    labels: Labels,
    truth: Truth,
    *,
    percentile: Annotated[float, Ge(0), Le(100), Basic()] = 100,
    mask: Mask = None,
    spacing: Spacing = None,
    match: Match = False,
) -> ClassValues:
    """The furthest that either surface of each class lies from the other.

    With a percentile, it is the larger of the two directed percentiles; medpy pools the two
    directions instead. A class that only one side has is infinitely far away.

    Parameters
    ----------
    percentile
        100 takes the largest distance; 95 ignores the furthest twentieth of each surface.

    References
    ----------
    Huttenlocher, Klanderman and Rucklidge, "Comparing images using the Hausdorff distance", 1993.

    Examples
    --------
    >>> hausdorff([[1, 1, 0, 0]], [[1, 1, 1, 1]], spacing=(1, 3))
    {1: 6.0}
    """

    def score(comparison: Comparison) -> Array:
        there, back = comparison.surface_distances
        return np.asarray(np.maximum(there.percentile(percentile), back.percentile(percentile)))

    return Scoring.of(labels, truth, mask=mask, spacing=spacing, match=match).per_class(score)


@declared
def average_surface_distance(
    labels: Labels,
    truth: Truth,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    match: Match = False,
) -> ClassValues:
    """The mean distance from either surface of each class to the other.

    The distances of both directions are pooled. A class that only one side has is infinitely far
    away.

    References
    ----------
    Heimann et al., "Comparison and evaluation of methods for liver segmentation from CT
    datasets", 2009.

    Examples
    --------
    >>> average_surface_distance([[1, 1, 0, 0]], [[1, 1, 1, 1]])
    {1: 0.75}
    """

    def score(comparison: Comparison) -> Array:
        there, back = comparison.surface_distances
        return np.asarray((there.sums + back.sums) / (there.counts + back.counts))

    return Scoring.of(labels, truth, mask=mask, spacing=spacing, match=match).per_class(score)


@declared
def surface_dice(
    labels: Labels,
    truth: Truth,
    *,
    tolerance: Annotated[float, Ge(0), Basic()] = 1,
    mask: Mask = None,
    spacing: Spacing = None,
    match: Match = False,
) -> ClassValues:
    """The share of each class's two surfaces that lies within a tolerance of the other.

    Surface pixels are counted, where Nikolov et al. weigh surface elements by their area. A class
    that only one side has scores 0.

    Parameters
    ----------
    tolerance
        The largest distance that counts as right, in the units of the spacing.

    References
    ----------
    Nikolov et al., "Clinically applicable segmentation of head and neck anatomy for
    radiotherapy", 2021.

    Examples
    --------
    >>> surface_dice([[1, 1, 0, 0]], [[1, 1, 1, 1]])
    {1: 0.75}
    """

    def score(comparison: Comparison) -> Array:
        there, back = comparison.surface_distances
        close = there.count_within(tolerance) + back.count_within(tolerance)
        return np.asarray(close / (there.counts + back.counts))

    return Scoring.of(labels, truth, mask=mask, spacing=spacing, match=match).per_class(score)
