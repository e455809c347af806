"""Rules that cut a histogram into classes. A cut is the index of the first value above it."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from skimage import filters

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.histogram import LEVELS

BINS = 256
"""Yen's rule and the triangle depend on the bins; this many is scikit-image's default."""


def find_cuts(rule: str, values: Array, counts: Array, n_classes: int) -> list[int]:
    """Return the `n_classes - 1` rising cuts of a sorted histogram that has no empty level."""
    if rule == "otsu" and n_classes > 2:
        return _multi_otsu(values, counts, n_classes)

    def error(part: slice) -> float:
        mean = np.average(values[part], weights=counts[part])
        return float((counts[part] * (values[part] - mean) ** 2).sum())

    edges = [0, len(values)]
    while len(edges) <= n_classes:
        progress.report("Finding thresholds", len(edges) / n_classes)
        part = max((slice(a, b) for a, b in pairwise(edges) if b - a > 1), key=error)
        below = _RULES[rule](values[part] - values[part.start], counts[part])
        edges = sorted([*edges, part.start + int(np.clip(below.sum(), 1, len(below) - 1))])
    return edges[1:-1]


def _otsu(values: Array, counts: Array) -> Array:
    return np.asarray(values <= filters.threshold_otsu(hist=(counts, values)))


def _yen(values: Array, counts: Array) -> Array:
    bins = _bins(values)
    # A fraction below float32's precision scores minus infinity.
    with np.errstate(divide="ignore"):
        return np.asarray(bins <= filters.threshold_yen(hist=np.bincount(bins, counts)))


def _li(values: Array, counts: Array) -> Array:
    levels = np.round(values / values[-1] * (LEVELS - 1)).astype(np.uint16)
    return np.asarray(levels <= filters.threshold_li(_pixels_with_histogram(levels, counts)))


def _triangle(values: Array, counts: Array) -> Array:
    bins = _bins(values)
    image = _pixels_with_histogram(
        np.arange(bins[-1] + 1, dtype=np.uint8), np.bincount(bins, counts)
    )
    return np.asarray(bins <= filters.threshold_triangle(image))


_RULES: dict[str, Callable[[Array, Array], Array]] = {
    "otsu": _otsu,
    "yen": _yen,
    "li": _li,
    "triangle": _triangle,
}
"""Each rule takes values that start at 0, with their counts, and returns a mask of the lower
class."""


def _bins(values: Array) -> Array:
    """Return each value's bin.

    Every bin gets the same number of whole grey levels, or the histogram would look like a comb.
    """
    n_steps = round(values[-1] / np.diff(values).min())
    steps = values / values[-1] * n_steps
    if np.abs(steps - steps.round()).max() < 0.01:
        return np.asarray(steps.round().astype(np.intp) // (n_steps // BINS + 1))
    return np.asarray(np.minimum(values / values[-1] * BINS, BINS - 1).astype(np.intp))


def _pixels_with_histogram(levels: Array, counts: Array) -> Array:
    """Return up to about a million pixels with this histogram, for rules that need an image."""
    return np.repeat(levels, np.ceil(counts * min(1, 2**20 / counts.sum())).astype(np.intp))


def _multi_otsu(values: Array, counts: Array, n_classes: int) -> list[int]:
    """Return Otsu's optimum by dynamic programming, as scikit-image's search may take hours."""
    offsets = values - np.average(values, weights=counts)
    # A class scores its moment squared over its mass, which sums to the variance between classes.
    # `starts[k, j]` is the last cut of the best k cuts of the first j values.
    mass, moment = (np.r_[0, np.cumsum(each)] for each in (counts, counts * offsets))
    score = moment**2 / np.maximum(mass, 1)
    starts = np.zeros((n_classes, len(mass)), np.int64)
    for k in range(1, n_classes):
        progress.report("Finding thresholds", k / n_classes)
        _add_class(mass, moment, k, starts[k - 1], starts[k], score)
    cuts = [len(values)]
    for start in starts[:0:-1]:
        cuts.append(int(start[cuts[-1]]))
    return cuts[:0:-1]


@kernel
def _add_class(
    mass: Array, moment: Array, k: int, before: Array, start: Array, score: Array
) -> None:
    """Update the best `score` of the first j values to k cuts, and note the last cut in `start`."""
    latest = len(mass)
    for j in range(len(mass) - 1, k, -1):
        # As in Knuth's optimisation, the last cut only rises with more values or more classes.
        latest = min(latest, j - 1)
        score[j] = -1.0
        for i in range(min(max(before[j], k), latest), latest + 1):
            trial = score[i] + (moment[j] - moment[i]) ** 2 / (mass[j] - mass[i])
            if trial > score[j]:
                score[j] = trial
                start[j] = i
        latest = start[j]
