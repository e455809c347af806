"""k-means, which also starts the mixtures and the spatial methods.

A painted class is one that the user has marked with scribbles.

The constants were chosen by hand.
"""

from functools import partial
from typing import Any

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import (
    Array,
    Background,
    ChannelAxis,
    ClassCount,
    Image,
    Mask,
    MaxIterations,
    Scribbles,
    Spacing,
    StackAxis,
    Tolerance,
)
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import stop_report
from napari_segscope.segment.model import PointModel, one_hot
from napari_segscope.segment.points import Points
from napari_segscope.segment.result import Segmentation

# A split is tried for this many classes, which are those with the largest squared error.
_SPLITS_TRIED = 4
# Below this many classes, a few passes of Lloyd's algorithm follow each split.
_MAX_REFINED_CLASSES = 16
# Lloyd's algorithm then makes at most this many passes. It stops early if no centre moves by more
# than the tolerance, in the points' units.
_REFINING_PASSES = 10
_REFINING_TOLERANCE = 1e-3
# The candidates for a new centre are the points at these fractions of the cumulative error.
_CANDIDATE_FRACTIONS = np.linspace(0.01, 0.99, 32)


@declared
def kmeans(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    tolerance: Tolerance = 1e-5,
    max_iterations: MaxIterations = 300,
) -> Segmentation:
    """Give each pixel to the class with the nearest mean.

    Lloyd's algorithm, on the histogram of a grey image and on a fixed sample of about 32,000
    pixels of any other. The start is not random: the class whose split lowers the squared error
    most is split, until there are enough.

    Parameters
    ----------
    tolerance
        Stop once no mean moves by more than this share of the image's range.

    References
    ----------
    Lloyd, "Least squares quantization in PCM", 1982.

    Examples
    --------
    >>> kmeans([[0, 1, 9], [1, 8, 9]], n_classes=2).labels.tolist()
    [[1, 1, 2], [1, 2, 2]]
    """
    prepared = PreparedImage(
        image, mask, spacing, channel_axis, stack_axis, scribbles, blockwise=True
    )
    points = Points.of(prepared, n_classes)
    centres, report = fit_centres(points, n_classes, tolerance, max_iterations)
    model = PointModel(points, centres, partial(_nearest_memberships, centres))
    return Segmentation(prepared, model, background, report)


def fit_centres(
    points: Points, n_classes: int, tolerance: float = 1e-4, max_iterations: int = 100
) -> tuple[Array, dict[str, Any]]:
    """Return the (K, channels) k-means centres, painted classes first, and the fit's report."""
    return _lloyd(points, starting_centres(points, n_classes), tolerance, max_iterations)


def starting_centres(points: Points, n_classes: int) -> Array:
    """Return (K, channels) distinct starting centres, those of the painted classes first."""
    if len(points.painted):
        centres = points.painted
        while len(centres) < n_classes:
            progress.report("Placing class means", len(centres) / n_classes)
            centres = np.vstack([centres, _best_new_centre(points, centres)])
        return centres
    centres = np.average(points.values, axis=1, weights=points.weights)[None]
    while len(centres) < n_classes:
        progress.report("Placing class means", len(centres) / n_classes)
        classes, distances = nearest_centre(points.values, centres)
        errors = np.bincount(classes, points.weights * distances, len(centres))
        worst = [k for k in np.argsort(-errors)[:_SPLITS_TRIED] if errors[k] > 0]
        splits = {k: _split(points, classes == k) for k in worst}
        best = max(splits, key=lambda k: splits[k][0])
        _, new_centres = splits[best]
        centres = np.vstack([np.delete(centres, best, axis=0), new_centres])
        if len(centres) < min(n_classes, _MAX_REFINED_CLASSES):
            with progress.muted():
                centres, _ = _lloyd(points, centres, _REFINING_TOLERANCE, _REFINING_PASSES)
    return centres


def _split(points: Points, members: Array) -> tuple[float, Array]:
    """Return the error saved by a class's best cut across its longest axis, and the two means."""
    values = points.values[:, members]
    weights = points.weights[members]
    mean = np.average(values, axis=1, weights=weights)[:, None]
    if len(weights) < 2:
        return -1.0, np.hstack([mean, mean]).T
    offsets = values - mean
    longest = np.linalg.eigh(np.einsum("in,jn->ij", offsets * weights, offsets))[1][:, -1]
    order = np.argsort(np.einsum("i,in->n", longest, offsets))
    below = np.cumsum(weights[order])[:-1]
    above = weights.sum() - below
    offset_sums = np.cumsum((offsets * weights)[:, order], axis=1)[:, :-1]
    saved = (offset_sums**2).sum(axis=0) * (1 / below + 1 / above)
    cut = int(saved.argmax())
    lower_offset = offset_sums[:, cut] / below[cut]
    upper_offset = -offset_sums[:, cut] / above[cut]
    return saved[cut], mean.T + np.array([lower_offset, upper_offset])


def _best_new_centre(points: Points, centres: Array) -> Array:
    """Return the value that lowers the squared error most when it becomes a new centre.

    The candidates are drawn in proportion to their present error, as in k-means++.
    """
    distances = nearest_centre(points.values, centres)[1]
    error = np.cumsum(points.weights * distances)
    candidates = points.values.T[error.searchsorted(_CANDIDATE_FRACTIONS * error[-1])]
    remaining = [
        (points.weights * np.minimum(distances, nearest_centre(points.values, each[None])[1])).sum()
        for each in candidates
    ]
    return np.asarray(candidates[np.argmin(remaining)])


def _lloyd(
    points: Points, centres: Array, tolerance: float, max_iterations: int
) -> tuple[Array, dict[str, Any]]:
    for iteration in range(1, max_iterations + 1):
        progress.report("Fitting class means", iteration / max_iterations)
        previous = centres
        centres, _ = points.class_means(nearest_centre(points.values, previous)[0], previous)
        centres = constrain_to_scribbles(centres, points.painted)
        converged = bool(np.abs(centres - previous).max() <= tolerance)
        if converged:
            break
    return centres, stop_report(iteration, converged)


def constrain_to_scribbles(centres: Array, painted: Array) -> Array:
    """Return the centres, with each painted class's pulled back towards its scribbles' mean.

    A centre may move a quarter of the way to the next class, so that it stays the nearest centre to
    its own scribbles.
    """
    if not len(painted):
        return centres
    anchors = np.vstack([painted, centres[len(painted) :]])
    gaps = np.linalg.norm(painted[:, None] - anchors, axis=-1)
    np.fill_diagonal(gaps, np.inf)
    drift = centres[: len(painted)] - painted
    allowed_fraction = np.minimum(1, gaps.min(axis=1) / 4 / (np.linalg.norm(drift, axis=1) + 1e-12))
    anchors[: len(painted)] += allowed_fraction[:, None] * drift
    return anchors


def nearest_centre(values: Array, centres: Array) -> tuple[Array, Array]:
    """Return the index of the centre nearest to each (channels, N) value, and its distance²."""
    classes = np.zeros(values.shape[1], np.intp)
    distances = np.full(values.shape[1], np.inf)
    values, centres = (np.ascontiguousarray(each, np.float64) for each in (values, centres))
    _nearest(values, centres, np.empty_like(distances), classes, distances)
    return classes, distances


def _nearest_memberships(centres: Array, values: Array) -> Array:
    return one_hot(nearest_centre(values, centres)[0], len(centres))


@kernel
def _nearest(values: Array, centres: Array, trial: Array, classes: Array, best: Array) -> None:
    for k in range(len(centres)):
        for i in range(len(trial)):
            trial[i] = 0.0
        for channel in range(len(values)):
            line = values[channel]
            centre = centres[k, channel]
            for i in range(len(trial)):
                trial[i] += (line[i] - centre) ** 2
        for i in range(len(trial)):
            # The margin gives ties to the first centre, whatever the rounding.
            nearer = trial[i] < best[i] * (1 - 1e-6)
            classes[i] = k if nearer else classes[i]
            best[i] = trial[i] if nearer else best[i]
