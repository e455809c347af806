"""Scores that count the pixels, or the objects, on which labels and reference agree."""

from collections.abc import Callable
from statistics import fmean

import numpy as np

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array, Labels, Mask
from napari_segscope.metrics.inputs import ClassValues, Match, Truth, Value
from napari_segscope.metrics.scoring import Comparison, Scoring
from napari_segscope.ndimage.contingency import Contingency


@declared
def dice(labels: Labels, truth: Truth, *, mask: Mask = None, match: Match = False) -> ClassValues:
    """Twice the overlap of each class, over its two sizes together.

    2 TP / (2 TP + FP + FN), for every id but 0. A class that only one side has scores 0.

    References
    ----------
    Dice, "Measures of the amount of ecologic association between species", 1945.

    Examples
    --------
    >>> dice([[1, 1, 1, 0]], [[1, 0, 0, 0]])
    {1: 0.5}
    """
    scoring = Scoring.of(labels, truth, mask=mask, match=match)
    return _from_counts(scoring, lambda both, found, true: 2 * both / (found + true))


@declared
def jaccard(
    labels: Labels, truth: Truth, *, mask: Mask = None, match: Match = False
) -> ClassValues:
    """The intersection of each class over its union (IoU).

    TP / (TP + FP + FN), for every id but 0. A class that only one side has scores 0.

    References
    ----------
    Jaccard, "The distribution of the flora in the alpine zone", 1912.

    Examples
    --------
    >>> jaccard([[1, 1, 1, 1, 0]], [[1, 1, 0, 0, 0]])
    {1: 0.5}
    """
    scoring = Scoring.of(labels, truth, mask=mask, match=match)
    return _from_counts(scoring, lambda both, found, true: both / (found + true - both))


@declared
def precision(
    labels: Labels, truth: Truth, *, mask: Mask = None, match: Match = False
) -> ClassValues:
    """The share of each found class that is right.

    TP / (TP + FP), for every id but 0. A class that was not found at all scores 0.

    Examples
    --------
    >>> precision([[1, 1, 1, 1, 0]], [[1, 1, 0, 0, 0]])
    {1: 0.5}
    """
    scoring = Scoring.of(labels, truth, mask=mask, match=match)
    return _from_counts(scoring, lambda both, found, true: both / np.maximum(found, 1))


@declared
def recall(labels: Labels, truth: Truth, *, mask: Mask = None, match: Match = False) -> ClassValues:
    """The share of each true class that was found.

    TP / (TP + FN), for every id but 0. A class that the reference lacks scores 0.

    Examples
    --------
    >>> recall([[1, 1, 1, 1, 0]], [[1, 1, 0, 0, 0]])
    {1: 1.0}
    """
    scoring = Scoring.of(labels, truth, mask=mask, match=match)
    return _from_counts(scoring, lambda both, found, true: both / np.maximum(true, 1))


@declared
def f_value(
    labels: Labels, truth: Truth, *, mask: Mask = None, match: Match = False
) -> ClassValues:
    """The harmonic mean of each class's precision and recall.

    2 TP / (2 TP + FP + FN): the same number as Dice, under the name it has in inspection.

    Examples
    --------
    >>> f_value([[1, 1, 1, 0]], [[1, 0, 0, 0]])
    {1: 0.5}
    """
    return dice(labels, truth, mask=mask, match=match)


@declared
def g_mean(labels: Labels, truth: Truth, *, mask: Mask = None, match: Match = False) -> ClassValues:
    """The geometric mean of the shares of each class, and of the rest, that are right.

    sqrt(TPR * TNR), for every id but 0. Where a class fills the reference, TNR is 1.

    References
    ----------
    Kubat and Matwin, "Addressing the curse of imbalanced training sets", 1997.

    Examples
    --------
    >>> g_mean([[1, 1, 1, 1, 0]], [[1, 0, 0, 0, 0]])
    {1: 0.5}
    """
    return Scoring.of(labels, truth, mask=mask, match=match).per_class(_g_mean)


@declared
def accuracy(
    labels: Labels,
    truth: Truth,
    *,
    foreground: bool = False,
    mask: Mask = None,
    match: Match = False,
) -> Value:
    """The share of pixels that have the right label.

    Every pixel counts, the background too, so a large background makes any result look good.

    Parameters
    ----------
    foreground
        Count only the pixels where the reference is not 0.

    Examples
    --------
    >>> accuracy([[1, 1, 1, 0]], [[1, 0, 0, 0]])
    0.5
    """
    scoring = Scoring.of(labels, truth, mask=mask, match=match)
    return scoring.mean(lambda each: _accuracy(each.confusion, foreground))


@declared
def misclassification_error(
    labels: Labels, truth: Truth, *, mask: Mask = None, match: Match = False
) -> Value:
    """The share of pixels that have the wrong label.

    One minus the accuracy. For a foreground F on a background B that is
    1 - (|B and true B| + |F and true F|) / N.

    References
    ----------
    Sezgin and Sankur, "Survey over image thresholding techniques and quantitative performance
    evaluation", 2004.

    Examples
    --------
    >>> misclassification_error([[1, 1, 0, 0]], [[1, 0, 0, 0]])
    0.25
    """
    return 1 - accuracy(labels, truth, mask=mask, match=match)


@declared
def object_f1(labels: Labels, truth: Truth, *, mask: Mask = None) -> Value:
    """The F-value over whole objects, which match when their IoU is over a half.

    Each id but 0 is one object, whatever its number and even if it is in pieces. Against numbered
    objects, those of a binary reference are its pieces. Two images without objects score 1.

    Examples
    --------
    >>> object_f1([[5, 5, 0, 6, 0, 0]], [[1, 1, 0, 2, 2, 2]])
    0.5
    """
    return fmean(map(_object_f1, Scoring.of(labels, truth, mask=mask).object_tables()))


def _from_counts(
    scoring: Scoring, formula: Callable[[Array, Array, Array], Array]
) -> dict[int, float]:
    """Score each class by a formula of its pixels in both, in the labels and in the reference."""
    return scoring.per_class(lambda each: formula(*each.class_counts))


def _g_mean(comparison: Comparison) -> Array:
    both, found, true = comparison.class_counts
    false_positive_rate = (found - both) / np.maximum(comparison.table.total - true, 1)
    return np.asarray(np.sqrt(both / np.maximum(true, 1) * (1 - false_positive_rate)))


def _accuracy(table: Contingency, foreground: bool) -> float:
    found, true = table.cell_ids
    counts = table.counts * (true != 0) if foreground else table.counts
    if not counts.any():
        raise SegscopeError("The reference is all 0 and has no foreground; score every pixel.")
    return float(counts[found == true].sum() / counts.sum())


def _object_f1(table: Contingency) -> float:
    found, true = table.cell_ids
    n_matches = np.count_nonzero((table.iou > 0.5) & (found != 0) & (true != 0))
    n_objects = np.count_nonzero(table.row_ids) + np.count_nonzero(table.column_ids)
    return float(2 * n_matches / n_objects) if n_objects else 1.0
