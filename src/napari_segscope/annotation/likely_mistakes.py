"""Ranking the likeliest merges, splits and misses among numbered objects.

Each kind of mistake has a small logistic regression on features of the labels as they are now, so
the ranking works whatever method made the labels.

The doubt of a place is the probability of a mistake there. A candidate is a possible nucleus that
the network proposes, and its margin is its score minus the score that a nucleus needs. The height
of a pixel is its brightness above the local background.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from napari_segscope.annotation.nuclei import NetworkAssistant
from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, ChannelAxis, Labels, Pixels, Spacing
from napari_segscope.core.pool import run_rows
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.blur import box_mean, gaussian_blur
from napari_segscope.ndimage.contingency import Contingency
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array
from napari_segscope.ndimage.label_runs import LabelRuns, ellipse_misfit
from napari_segscope.ndimage.separable import Steps, window_sizes
from napari_segscope.segment.objects.frames import Frame, FrameAxis, frames_of
from napari_segscope.segment.objects.nuclei.candidates import weighted_median

# A place is listed only if the probability of a mistake there is at least this.
_MIN_DOUBT = 0.1
# An object is taken to be the network's own if its IoU with a candidate is above this.
_MIN_UNCHANGED_IOU = 0.7
# A candidate may be a miss if more than this fraction of it is unlabelled.
_MIN_UNLABELLED_FRACTION = 0.7
# In the search for misses, the background is averaged over a box of this many object widths.
_BACKGROUND_WIDTHS = 4
# That average takes pixels this many object widths apart, which gives about 1,000 in a 2D box.
_SAMPLE_WIDTHS = 1 / 8
# Before peaks are searched for, the image is blurred with a sigma of this many object widths.
_BLUR_WIDTHS = 0.2
# A peak below this fraction of the objects' height could never reach `_MIN_DOUBT`.
_MIN_PEAK_HEIGHT = 0.2

# These are the logistic regressions for each kind of mistake: an intercept, then a weight for each
# feature. `tools/fit_object_weights.py` fitted them on the network's training images, from the
# mistakes of `objects` and `nuclei`, and from mistakes that it simulates in the true labels.
MISTAKE_WEIGHTS = {
    # The features are the log of an object's size over the typical size, and its misfit to an
    # ellipse minus the typical misfit.
    "merge": (-2.78, 0.95, 13.3),
    # The features are the same two, for the union of two objects that touch.
    "split": (-0.23, -1.37, -26.95),
    # The feature is the height of an unlabelled peak, as a fraction of the objects' height.
    "miss": (-3.94, 5.06),
}
# These are the intercept and the weight of the margin in the log odds that a candidate of the
# network is a real nucleus. `tools/fit_object_weights.py` fitted them on the network's training
# images.
NUCLEUS_WEIGHTS = (-0.78, 8.47)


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

    A large object that is not elliptic may be a merge. Two touching objects that would make one
    typical object may be a split. An unlabelled spot that looks like the objects may be a miss. If
    the objects are nuclei that the network of `segment.nuclei` knows, the network's confidence says
    which are unsure and which may have been missed.

    Parameters
    ----------
    labels
        The objects.
    image
        The image that they were found in. Without it, no misses are looked for.

    Returns
    -------
    DataFrame
        One row per place, likeliest first: the `mistake` ("merge", "split", "miss" or "unsure"),
        the `doubt` from 0 to 1, the `label` there and the pixel's indices `position_0`, ...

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
    n_axes = len(prepared.grid.shape)
    rows = []
    for index, frame in enumerate(frames):
        progress.report("Looking for mistakes", index / len(frames))
        own = np.ascontiguousarray(frame.part_of(folded))
        for mistake, log_odds, places in _log_odds(frame, own, assistant, has_image):
            doubts = expit(log_odds)
            is_listed = doubts >= _MIN_DOUBT
            listed = places[is_listed]
            ids = own[*listed.T].tolist()
            positions = _on_user_axes(frame, listed).tolist()
            for doubt, label, position in zip(doubts[is_listed], ids, positions, strict=True):
                rows.append([mistake, doubt, label, *position])
    position_columns = [f"position_{axis}" for axis in range(n_axes)]
    table = pd.DataFrame(rows, columns=["mistake", "doubt", "label", *position_columns])
    return table.sort_values("doubt", ascending=False, kind="stable", ignore_index=True)


def _on_user_axes(frame: Frame, places: Array) -> Array:
    """Convert (N, 3) indices in a frame to (N, axes) indices in the image as it was given."""
    grid = frame.prepared.grid
    corner = [side.start for side in frame.block.box]
    coordinates = [frame.block.frame, *(places + corner).T]
    positions = np.zeros((len(places), len(grid.shape)), int)
    for axis, values in zip(grid.axes, coordinates, strict=True):
        if axis is not None:
            positions[:, axis] = values
    return positions


def _log_odds(
    frame: Frame, labels: Array, assistant: NetworkAssistant | None, has_image: bool
) -> Iterator[tuple[str, Array, Array]]:
    """Yield each kind of mistake, with the log odds and the (z, y, x) place of each case."""
    for mistake, features, places in shape_cases(frame, labels, has_image and assistant is None):
        intercept, *weights = MISTAKE_WEIGHTS[mistake]
        yield mistake, intercept + features @ weights, places
    if assistant is not None:
        with progress.muted():
            found, painted = assistant.all_candidates(frame.block)
        for mistake, margins, places in network_cases(found.margins, painted, labels):
            intercept, weight = NUCLEUS_WEIGHTS
            log_odds = intercept + weight * margins
            # An unlabelled candidate is a mistake if it is a nucleus, and a labelled one if not.
            yield mistake, log_odds if mistake == "miss" else -log_odds, places


def network_cases(
    margins: Array, candidates: Array, labels: Array
) -> Iterator[tuple[str, Array, Array]]:
    """Yield the margins and places of the candidates that are labelled, and of the unlabelled.

    A candidate that is still labelled as the network drew it is "unsure", and an unlabelled one is
    a "miss". Every other candidate has been corrected by a person, and is not listed.
    """
    table = Contingency.of(candidates, labels)
    # Each cell of the table is one pair of a candidate (`own`) and a label (`other`).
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
    runs = LabelRuns.of(labels)
    if not len(runs.ids):
        return
    sizes = runs.counts.astype(float)
    centres = runs.centroids.T
    covariances = runs.covariances
    n_axes = frame.n_axes
    typical_size = weighted_median(sizes, sizes)
    typical_misfit = np.median(ellipse_misfit(sizes, covariances, n_axes))

    def features(sizes: Array, covariances: Array) -> Array:
        misfits = ellipse_misfit(sizes, covariances, n_axes)
        return np.column_stack([np.log(sizes / typical_size), misfits - typical_misfit])

    yield "merge", features(sizes, covariances), centres.round().astype(int)

    # The moments of two objects together follow from their own moments.
    first, second = touching_pairs(labels, runs)
    pair_sizes = sizes[first] + sizes[second]
    fractions = sizes[first] / pair_sizes
    offsets = centres[first] - centres[second]
    weights = fractions[:, None, None]
    between = offsets[:, None] * offsets[:, :, None]
    pair_covariances = weights * covariances[first]
    pair_covariances += (1 - weights) * (covariances[second] + weights * between)
    # This point divides the line between the centres by the objects' sizes, so it is near the seam.
    seams = centres[first] - fractions[:, None] * offsets
    yield "split", features(pair_sizes, pair_covariances), seams.round().astype(int)

    if has_image and sizes.sum() < labels.size:
        width = (typical_size * math.prod(frame.steps)) ** (1 / n_axes)
        heights = _unlabelled_heights(frame, labels, width)
        places = _peaks_above(heights, _MIN_PEAK_HEIGHT, frame.steps, width)
        places = places[(labels[*places.T] == 0) & frame.block.inside[*places.T]]
        yield "miss", heights[*places.T][:, None], places


def touching_pairs(labels: Array, runs: LabelRuns) -> tuple[Array, Array]:
    """Return the pairs of objects that share a face, as two arrays of indices into `runs.ids`.

    A run is a stretch of one label along a row. If two runs touch, the first pixel of one of them
    has a neighbour in the other. So only the neighbours of the runs' first pixels are read.
    """
    n_objects = len(runs.ids)
    owners = runs.per_run(np.arange(n_objects))
    own_ids = runs.per_run(runs.ids)
    pair_codes = []
    for axis, step in product(range(labels.ndim), (-1, 1)):
        stride = math.prod(labels.shape[axis + 1 :])
        neighbours = labels.take(runs.starts + step * stride, mode="clip")
        positions = runs.corners[axis] + step
        is_in_image = (positions >= 0) & (positions < labels.shape[axis])
        touches = is_in_image & (neighbours != 0) & (neighbours != own_ids)
        own = owners[touches]
        other = runs.ids.searchsorted(neighbours[touches])
        # Each pair becomes one number, so that `np.unique` can drop the repeats.
        pair_codes.append(np.minimum(own, other) * n_objects + np.maximum(own, other))
    first, second = np.divmod(np.unique(np.concatenate(pair_codes)), n_objects)
    return first, second


def _unlabelled_heights(frame: Frame, labels: Array, width: float) -> Array:
    """Return the blurred height of the unlabelled pixels, as a fraction of the objects' height.

    A height is a pixel's brightness minus the local mean of the unlabelled pixels. That mean is
    smooth, so it is estimated on a coarse grid, and so is the objects' median height.
    """
    pixels = frame.pixels()
    inside = frame.block.inside
    grid = frame.coarse(_SAMPLE_WIDTHS * width)
    sample = grid.downsample(pixels)
    is_object = grid.downsample(labels) != 0
    coverage = (grid.downsample(inside) & ~is_object).astype(np.float32)
    background = box_mean(sample * coverage, grid.steps, _BACKGROUND_WIDTHS * width)
    background /= box_mean(coverage, grid.steps, _BACKGROUND_WIDTHS * width).clip(1e-3)
    # Objects that are as thin as lines may lie between the coarse pixels.
    object_height = np.median((sample - background)[is_object]) if is_object.any() else 0
    # For dark objects the median is negative, so this factor also makes them bright.
    factor = np.float32(1 / (object_height or np.inf))
    heights = np.empty(labels.shape, np.float32)
    _, n_rows, n_columns = labels.shape
    row_arrays = [each.reshape(-1, n_columns) for each in (pixels, labels, inside, heights)]
    z_stride, y_stride, x_stride = grid.strides
    coarse_columns = np.arange(n_columns) // x_stride

    # The arithmetic goes chunk by chunk, which keeps it in the cache and uses every core.
    def fill_heights(start: int, stop: int) -> None:
        brightness, ids, is_inside, out = (each[start:stop] for each in row_arrays)
        z, y = np.divmod(np.arange(start, stop), n_rows)
        local_background = background[z // z_stride, y // y_stride].take(coarse_columns, axis=1)
        np.subtract(brightness, local_background, out=out)
        out *= factor
        out *= is_inside & (ids == 0)
        out.clip(max=1, out=out)

    run_rows(fill_heights, labels.shape)
    return gaussian_blur(heights, frame.steps, _BLUR_WIDTHS * width)


def _peaks_above(heights: Array, min_height: float, steps: Steps, width: float) -> Array:
    """Return the (N, 3) pixels above `min_height` that are the highest in a box of this width."""
    flat = np.flatnonzero(heights > min_height)
    places = np.column_stack(np.unravel_index(flat, heights.shape))
    radii = np.zeros(3, int)
    # Most pixels have a higher direct neighbour, which is much quicker to test than a whole box.
    for axis, size in window_sizes(heights.shape, steps, width):
        radii[axis] = size // 2
        for step in (-1, 1):
            neighbours = places.copy()
            neighbours[:, axis] = (places[:, axis] + step).clip(0, heights.shape[axis] - 1)
            places = places[heights[*places.T] >= heights[*neighbours.T]]
    is_peak = np.zeros(len(places), bool)
    for index, place in enumerate(places):
        box = tuple(map(slice, (place - radii).clip(0), place + radii + 1))
        is_peak[index] = heights[*place] == heights[box].max()
    return np.asarray(places[is_peak])
