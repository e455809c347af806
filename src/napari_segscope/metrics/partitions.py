"""Scores of how two images are divided, whatever the ids. 0 is a region like any other.

In a `Contingency` table, the rows are the ids of the labels and the columns are the ids of the
reference. A cell counts the pixels that one pair of ids shares.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.declare import bind, declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Labels, Mask
from napari_segscope.metrics.inputs import References, Truth, Value
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.contingency import Contingency, group_maxima


@declared
def rand_index(labels: Labels, truth: Truth, *, mask: Mask = None) -> Value:
    """The share of pixel pairs that both sides put together, or both apart.

    With several references this is the probabilistic Rand index (PRI). It is not adjusted for
    chance.

    References
    ----------
    Rand, "Objective criteria for the evaluation of clustering methods", 1971.

    Examples
    --------
    >>> rand_index([[1, 1, 1, 1]], [[1, 1, 1, 2]])
    0.5
    """
    return Scoring.of(labels, truth, mask=mask).mean_of_tables(_rand_index)


@declared
def variation_of_information(labels: Labels, truth: Truth, *, mask: Mask = None) -> Value:
    """The information, in bits, that one side has and the other lacks.

    H(S) + H(G) - 2 I(S, G): the sum of the two conditional entropies.

    References
    ----------
    Meila, "Comparing clusterings by the variation of information", 2003.

    Examples
    --------
    >>> variation_of_information([[1, 1, 1, 1]], [[1, 1, 2, 2]])
    1.0
    """
    return Scoring.of(labels, truth, mask=mask).mean_of_tables(_variation_of_information)


@declared
def global_consistency_error(labels: Labels, truth: Truth, *, mask: Mask = None) -> Value:
    """How far either side is from being a refinement of the other.

    The smaller of the two directed refinement errors. One region, or a region for each pixel,
    scores a perfect 0.

    References
    ----------
    Martin, Fowlkes, Tal and Malik, "A database of human segmented natural images", 2001.

    Examples
    --------
    >>> global_consistency_error([[1, 2, 1, 2]], [[1, 1, 2, 2]])
    0.5
    """
    return Scoring.of(labels, truth, mask=mask).mean_of_tables(_global_consistency_error)


@declared
def covering(labels: Labels, truth: Truth, *, mask: Mask = None) -> Value:
    """The best IoU that each true region finds, averaged by area.

    For a set of images, `pooled_covering` gives the Berkeley benchmark's figure.

    References
    ----------
    Arbelaez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation",
    2011.

    Examples
    --------
    >>> covering([[1, 1, 1, 1]], [[1, 1, 2, 2]])
    0.5
    """
    return Scoring.of(labels, truth, mask=mask).mean_of_tables(_covering)


def pooled_covering(images: Iterable[tuple[ArrayLike, References]]) -> float:
    """The covering of a set of images, given as (labels, truth), as Berkeley's benchmark has it.

    The regions of every reference of every image are pooled, so an image counts by its size and by
    how many people labelled it.

    Parameters
    ----------
    images
        For each image its labels, and its reference or a list of several.

    Returns
    -------
    float
        From 0 to 1; higher is better.

    Examples
    --------
    >>> pooled_covering([([[1, 1]], [[1, 2]]), ([[1] * 6], [[3] * 6])])
    0.875
    """
    values = []
    weights = []
    for labels, truth in images:
        arguments = bind(covering, labels, truth).arguments
        scoring = Scoring.of(arguments["labels"], arguments["truth"])
        values.append(scoring.mean_of_tables(_covering))
        weights.append(scoring.labels.size * len(scoring.comparisons))
    if not values:
        raise SegscopeError("There are no images to pool; give at least one.")
    return float(np.average(values, weights=weights))


@declared
def undersegmentation_error(labels: Labels, truth: Truth, *, mask: Mask = None) -> Value:
    """The share of pixels by which segments leak across true boundaries.

    Each overlap counts its own size or that of the rest of its segment, whichever is less.

    References
    ----------
    Neubert and Protzel, "Superpixel benchmark and comparison", 2012.

    Examples
    --------
    >>> undersegmentation_error([[1, 1, 1, 1]], [[1, 1, 1, 2]])
    0.5
    """
    return Scoring.of(labels, truth, mask=mask).mean_of_tables(_undersegmentation_error)


@declared
def achievable_accuracy(labels: Labels, truth: Truth, *, mask: Mask = None) -> Value:
    """The accuracy if each segment were given its best true label.

    It is the ceiling for any method that labels these segments whole.

    References
    ----------
    Liu, Tuzel, Ramalingam and Chellappa, "Entropy rate superpixel segmentation", 2011.

    Examples
    --------
    >>> achievable_accuracy([[1, 1, 1, 1]], [[1, 1, 1, 2]])
    0.75
    """
    return Scoring.of(labels, truth, mask=mask).mean_of_tables(_achievable_accuracy)


def _rand_index(table: Contingency) -> float:
    # Each pixel disagrees with those that share its region on one side but not on the other.
    disagreeing = (table.counts * (np.add(*table.cell_sizes) - 2 * table.counts)).sum()
    return float(1 - disagreeing / max(table.total * (table.total - 1), 1))


def _variation_of_information(table: Contingency) -> float:
    bits = sum(np.log2(sizes / table.counts) for sizes in table.cell_sizes)
    return float((table.counts * bits).sum() / table.total)


def _global_consistency_error(table: Contingency) -> float:
    errors = ((table.counts * (1 - table.counts / sizes)).sum() for sizes in table.cell_sizes)
    return float(min(errors) / table.total)


def _covering(table: Contingency) -> float:
    best = group_maxima(table.columns, table.iou, len(table.column_ids))
    return float((table.column_sizes * best).sum() / table.total)


def _undersegmentation_error(table: Contingency) -> float:
    rest = table.row_sizes[table.rows] - table.counts
    return float(np.minimum(table.counts, rest).sum() / table.total)


def _achievable_accuracy(table: Contingency) -> float:
    return float(group_maxima(table.rows, table.counts, len(table.row_ids)).sum() / table.total)
