"""From the heights above the ground to objects: outlining, splitting and sifting."""

from functools import partial

import numpy as np
import pandas as pd

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.connectivity import Runs, relabel
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.morphology import box_maximum
from napari_segscope.ndimage.pointwise import pointwise
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.ndimage.watershed import watershed
from napari_segscope.segment.objects.background import Search, relief
from napari_segscope.segment.objects.frames import Frame
from napari_segscope.segment.objects.scale_space import FINE

SPECK = 2.75
"""In pixels. Impulses that fall side by side seldom make anything wider."""
_GRADES = 32
"""Scores are kept in bytes, in so many steps to the significance."""
_RIVAL = 0.8
"""Up to twice the significance, a thing counts if it has this share of the frame's best score."""
_OUTLINE = 0.48
"""The share of the nearest peak at which an object ends."""
_PEAK_BLUR, _PEAK_WINDOW = 0.16, 0.8
"""Shares of the size: the blur that evens out an object's top, and how near the nearest peak is."""
_LOUDEST_VOTE = 2.0
"""In standard deviations of the noise."""
_NECK = 0.08
"""The share of its depth by which an outline must narrow for two objects to be parted there."""
_FAINTEST, _FAINTEST_NARROW = 0.08, 0.7
"""The share of the typical object's height that a thing needs, at full width and at under half."""


def find(frame: Frame, search: Search, *, split: bool) -> Array:
    """A frame's objects as int32 labels, numbered from 1 in the order they are met."""
    steps, inside = frame.steps, frame.block.inside
    height, score = relief(frame, search)
    np.divide(height, score, out=score)  # in the memory of the spread
    score *= _GRADES / search.significance
    score *= inside
    grades = score.clip(0, 255, out=score).astype(np.uint8)
    del score
    marked = grades >= _GRADES // 2

    # The outline follows the nearest peak, so that dim and bright objects are outlined alike.
    grid = frame.coarse(search.detail / 12)
    soft = gaussian_blur(grid.thinned(height), grid.steps, _PEAK_BLUR * search.detail).clip(1e-6)
    peaks = box_maximum(soft.copy(), grid.steps, max(_PEAK_WINDOW * search.size, FINE))
    # Where the image dims between two objects, so does the landscape that is to part them.
    weights = np.add(soft / peaks, 1 / 4, out=soft)
    outline = grid.enlarged(np.multiply(peaks, _OUTLINE, out=peaks))
    del soft, peaks
    marked &= height > outline
    if search.blur == 1:  # thin things, which even that widens: go by the pixels themselves
        height -= gaussian_blur(frame.values(), steps, search.blur)
        height += frame.values()
        outline -= search.noise
        marked &= height > outline
    del outline

    marked = _without_holes(marked, frame.ball(search.size / 2))
    weights = grid.enlarged(weights)
    landscape = gaussian_blur(distance_transform(marked.astype(np.float32), steps), steps, 1)
    landscape *= marked
    landscape *= weights
    del marked, weights
    lowest = SPECK if split else np.inf
    labels, tops = numbered(watershed(landscape, lowest=lowest, rise=1 / 4, share=_NECK))
    labels *= inside

    sums, depths = partial(region_sums, labels, len(tops)), landscape.take(tops)
    areas, totals = sums(height[None])[1:].T
    # The blur makes a blob of a few impulses; an object has many pixels that speak for it.
    votes = sums(height.clip(max=_LOUDEST_VOTE * search.noise, out=height)[None])[1:, 1]
    kept = np.maximum(votes, totals / 4) > search.significance * search.noise * np.sqrt(areas)
    kept &= areas >= frame.ball(search.smallest)
    # A peak of texture is less likely to be wide as well, so the score counts for more if it is.
    scores = kept * _highest(labels.reshape(-1), grades.reshape(-1), len(tops))[1:] / _GRADES
    scores *= np.minimum(areas / frame.ball(search.size), 4) ** 0.2
    kept &= scores >= np.clip(_RIVAL * scores.max(initial=0), 1, 2)
    if kept.any():
        kept[kept] = ~_is_debris(areas[kept], totals[kept], depths[kept])
    relabel(labels, np.r_[0, np.cumsum(kept) * kept].astype(np.int32))
    return labels


def numbered(hills: Array) -> tuple[Array, Array]:
    """A `watershed` numbered from 1 in its own memory, and the flat index of each hill's top."""
    runs = Runs.taking(hills)
    numbers, ids = pd.factorize(np.r_[np.uint32(0), runs.labels], size_hint=1024)
    return runs.paint(numbers[1:].astype(np.int32)), ids[1:] - 1


@kernel
def _highest(labels: Array, grades: Array, count: int) -> Array:
    highest = np.zeros(count + 1, np.uint8)
    for i in range(len(labels)):
        if labels[i]:
            highest[labels[i]] = max(highest[labels[i]], grades[i])
    return highest


def _without_holes(marked: Array, area: float) -> Array:
    """Fill the gaps of fewer pixels than `area`, but for the largest, which is the ground."""
    runs = Runs.taking(pointwise(np.logical_not, marked, out=np.empty(marked.shape, np.uint32)))
    gaps, _ = runs.pieces()
    areas = np.bincount(gaps, np.diff(runs.starts))
    is_filled = areas < min(area, areas[1:].max(initial=0))
    is_filled[0] = True
    return runs.paint(is_filled[gaps].astype(np.int32)).astype(bool)


def _is_debris(areas: Array, totals: Array, depths: Array) -> Array:
    """Which things are too faint for their width, beside the typical object."""
    quantile, heights = partial(np.quantile, method="inverted_cdf"), totals / areas
    # The tall ones say what is typical, however much debris there is; but not one glaring speck.
    weights = areas * np.minimum(heights, quantile(heights, 0.9, weights=areas)) ** 2
    height, width = (each / quantile(each, 0.5, weights=weights) for each in (heights, depths))
    return np.asarray(height < np.clip(_FAINTEST / width**3, _FAINTEST, _FAINTEST_NARROW))
