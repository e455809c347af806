"""Ranking the likeliest merges, splits and misses among numbered objects.

Each kind of mistake has a small logistic regression on features of the labels as they are now, so
the ranking works whatever method made the labels.
"""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from napari_segscope.annotation.nuclei import NetworkAssistant
from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, ChannelAxis, Labels, Pixels, Spacing
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.blur import box_mean, gaussian_blur
from napari_segscope.ndimage.contingency import Contingency, distinct_ids, renumber
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array
from napari_segscope.ndimage.label_runs import LabelRuns, ellipse_misfit
from napari_segscope.ndimage.morphology import box_maximum
from napari_segscope.segment.objects.frames import Frame, FrameAxis, frames_of

# A place is listed only if the probability of a mistake there is at least this.
_MIN_DOUBT = 0.1
# An object is taken to be the network's own if its IoU with a candidate is above this.
_MIN_UNCHANGED_IOU = 0.7
# A candidate may be a miss if more than this fraction of it is unlabelled.
_MIN_UNLABELLED_FRACTION = 0.7

_WEIGHTS = {
    # The log of an object's size over the typical one, and how much less elliptic it is.
    "merge": (-3.3, 3.2, 8.5),
    # The same two, of a pair that touches, taken as one.
    "split": (-1.3, -2.3, -0.8),
    # The height of a bare spot, as a share of the objects'.
    "miss": (-4.9, 9.8),
}
"""The log-odds of each mistake: a constant, then a weight for each sign of it. They come from
logistic regressions on the mistakes of `objects` in the tuning half of the benchmark's nuclei."""

# The same for the network's doubts, whose one sign is a candidate's margin.
_NETWORK_WEIGHTS = {"unsure": (0.3, -7.0), "miss": (-0.3, 7.0)}


@declared
def object_doubts(
    labels: Labels,
    image: Annotated[ArrayLike | None, Pixels("image")] = None,
    *,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: FrameAxis = None,
) -> pd.DataFrame:
    """Where numbered objects are most likely wrong, whatever made them.

    A merge is suspected of an object that is large and no ellipse, a split of two that touch and
    would make one good one, and a miss of a bare spot that looks like the objects. If they are
    nuclei that the network of `segment.nuclei` knows, its confidence says which are unsure and
    which may have been missed.

    Parameters
    ----------
    labels
        The objects.
    image
        The image that they were found in. Without it, no misses are looked for.

    Returns
    -------
    DataFrame
        A row a place, likeliest first: the `mistake` ("merge", "split", "miss" or "unsure"), the
        `doubt` from 0 to 1, the `label` there and the pixel's indices `position_0`, ...

    Examples
    --------
    >>> from napari_segscope import samples
    >>> nuclei = samples.nuclei_phantom()
    >>> object_doubts(nuclei.truth * (nuclei.truth != 5), nuclei.image)["mistake"][0]
    'miss'
    """
    if image is None:
        prepared = PreparedImage(
            as_numeric_array("labels", labels), None, spacing, None, stack_axis, unscanned=None
        )
        return doubts_in(prepared, labels, has_image=False)
    prepared = PreparedImage(
        image, None, spacing, channel_axis, stack_axis, unscanned="for objects"
    )
    folded = as_label_array("labels", np.asarray(prepared.on_grid("labels", labels)))
    assistant = NetworkAssistant.for_labels([prepared], prepared.grid.unfold(folded))
    return doubts_in(prepared, labels, assistant)


def doubts_in(
    prepared: PreparedImage,
    labels: ArrayLike,
    assistant: NetworkAssistant | None = None,
    *,
    has_image: bool = True,
) -> pd.DataFrame:
    """Return `object_doubts`, for a caller that keeps the network's results between edits."""
    folded = as_label_array("labels", np.asarray(prepared.on_grid("labels", labels)))
    frames = frames_of(prepared)
    rows = []
    for index, frame in enumerate(frames):
        progress.report("Looking for mistakes", index / len(frames))
        own = np.ascontiguousarray(frame.part_of(folded))
        corner = [side.start for side in frame.block.box]
        for mistake, log_odds, places in _log_odds(frame, own, assistant, has_image):
            for doubt, place in zip(expit(log_odds), places.tolist(), strict=True):
                if doubt >= _MIN_DOUBT:
                    on_grid = (frame.block.frame, *np.add(place, corner).tolist())
                    at = dict(zip(prepared.grid.axes, on_grid, strict=True))
                    position = [at.get(axis, 0) for axis in range(len(prepared.grid.shape))]
                    rows.append([mistake, doubt, int(own[*place]), *position])
    positions = [f"position_{axis}" for axis in range(len(prepared.grid.shape))]
    table = pd.DataFrame(rows, columns=["mistake", "doubt", "label", *positions])
    return table.sort_values("doubt", ascending=False, kind="stable", ignore_index=True)


def _log_odds(
    frame: Frame, labels: Array, assistant: NetworkAssistant | None, has_image: bool
) -> Iterator[tuple[str, Array, Array]]:
    """Yield each kind of mistake, with the log odds and the (z, y, x) place of each case."""
    for mistake, features, places in shape_cases(frame, labels, has_image and assistant is None):
        constant, *weights = _WEIGHTS[mistake]
        yield mistake, constant + features @ weights, places
    if assistant is not None:
        with progress.muted():
            found, painted = assistant.all_candidates(frame.block)
        for mistake, margins, places in network_cases(found.margins, painted, labels):
            constant, weight = _NETWORK_WEIGHTS[mistake]
            yield mistake, constant + weight * margins, places


def network_cases(
    margins: Array, candidates: Array, labels: Array
) -> Iterator[tuple[str, Array, Array]]:
    """Yield the margins and places of the candidates that are labelled, and of the unlabelled.

    Every other candidate has been corrected by a person, and is not listed.
    """
    table = Contingency.of(candidates, labels)
    own, other = table.cell_ids
    own_sizes, _ = table.cell_sizes
    runs = LabelRuns.of(candidates)
    centres = runs.centroids.T.round().astype(int)
    cells = {
        "unsure": (own > 0) & (other > 0) & (table.iou > _MIN_UNCHANGED_IOU),
        "miss": (own > 0) & (other == 0) & (table.counts > _MIN_UNLABELLED_FRACTION * own_sizes),
    }
    for mistake, is_case in cells.items():
        ids = own[is_case]
        yield mistake, margins[ids], centres[np.searchsorted(runs.ids, ids)]


def shape_cases(frame: Frame, labels: Array, has_image: bool) -> Iterator[tuple[str, Array, Array]]:
    """Yield each kind of mistake, with the features and the (z, y, x) place of each case."""
    ids = distinct_ids(labels)
    if not ids.any():
        return
    labels = renumber(labels, ids, (np.cumsum(ids != 0) * (ids != 0)).astype(np.int32))
    runs = LabelRuns.of(labels)
    sizes = runs.counts.astype(float)
    centres = runs.centroids.T
    scatter = runs.covariances
    typical = np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
    n_axes = max(sum(length > 1 for length in labels.shape), 1)
    usual = np.median(ellipse_misfit(sizes, scatter, n_axes))

    def features(sizes: Array, scatter: Array) -> Array:
        return np.asarray(
            np.c_[np.log(sizes / typical), ellipse_misfit(sizes, scatter, n_axes) - usual]
        )

    yield "merge", features(sizes, scatter), centres.round().astype(int)

    a, b = _touching(labels) - 1
    both = sizes[a] + sizes[b]
    share = sizes[a] / both
    apart = centres[a] - centres[b]
    weight = share[:, None, None]
    between = apart[:, None] * apart[:, :, None]
    joint = weight * scatter[a] + (1 - weight) * (scatter[b] + weight * between)
    yield "split", features(both, joint), (centres[a] - share[:, None] * apart).round().astype(int)

    if has_image and not labels.all():
        width = (typical * math.prod(frame.steps)) ** (1 / n_axes)
        yield "miss", *_unlabelled_peaks(frame, labels > 0, width)


def _touching(labels: Array) -> Array:
    """Return the (2, N) pairs of objects that share a face."""
    pairs = [np.empty((2, 0), int)]
    for axis in np.flatnonzero(np.array(labels.shape) > 1):
        lines = np.moveaxis(labels, axis, 0)
        pairs.append(np.sort(Contingency.of(lines[1:], lines[:-1]).cell_ids, axis=0))
    unique = np.unique(np.hstack(pairs), axis=1)
    low, high = unique
    return np.asarray(unique[:, (low > 0) & (low < high)])


def _unlabelled_peaks(frame: Frame, covered: Array, width: float) -> tuple[Array, Array]:
    """Return the heights of unlabelled peaks, relative to the objects' height, and their places."""
    steps = frame.steps
    values = frame.values()
    is_unlabelled = (~covered & frame.block.inside).astype(np.float32)
    share = box_mean(is_unlabelled.copy(), steps, 4 * width).clip(1e-3)
    values -= box_mean(values * is_unlabelled, steps, 4 * width) / share
    # For dark objects the median is negative, so this division also makes them bright.
    values *= is_unlabelled / (np.median(values[covered]) or np.inf)
    heights = gaussian_blur(values.clip(max=1), steps, width / 5)
    is_peak = (heights == box_maximum(heights.copy(), steps, width)) & (heights * is_unlabelled > 0)
    return heights[is_peak][:, None], np.argwhere(is_peak)
