"""From the heights above the ground to objects: outlining, splitting and sifting."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.connectivity import Runs
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.impulse_noise import remove_pepper
from napari_segscope.ndimage.label_runs import LabelRuns
from napari_segscope.ndimage.morphology import box_maximum
from napari_segscope.ndimage.watershed import WatershedBasins
from napari_segscope.segment.objects.background import BackgroundEstimate, SearchSettings
from napari_segscope.segment.objects.candidates import Candidates
from napari_segscope.segment.objects.flaws import flaws_among
from napari_segscope.segment.objects.frames import Frame
from napari_segscope.segment.objects.scale_space import FINE_WIDTH

CLEAR_SCORE = 2.0
"""In significances. A thing that scores less must have `_RIVAL` of its frame's best score."""
_RIVAL = 0.8
_OUTLINE = 0.45
"""An object ends midway between this share of the nearest peak and the blurred heights."""
_PEAK_BLUR = 0.12
_PEAK_WINDOW = 0.5
"""Shares of the size: that blur, and how near the nearest peak is."""
_LOUDEST_VOTE = 2.0
"""In standard deviations of the noise."""


def find_in_frame(frame: Frame, search: SearchSettings, *, split: bool) -> tuple[Array, float]:
    """A frame's objects, numbered from 1 in the order they are met, and the best score of any."""
    heights = gaussian_blur(remove_pepper(frame.pixels()), frame.steps, search.blur)
    ground = BackgroundEstimate.of(frame, search, heights)
    heights -= ground.surface()
    hills = WatershedBasins.of(_landscape(frame, search, ground, heights))
    if not len(hills.tops):
        return hills.labels, 0.0

    runs = LabelRuns.of(hills.labels)
    cap = _LOUDEST_VOTE * search.noise
    totals, votes, peaks = _levels(runs, heights, cap)
    del heights
    if search.is_fine:
        level = ground.surface()
        totals, votes, _ = _levels(runs, np.subtract(frame.pixels(), level, out=level), cap)
        del level
    candidates = Candidates.of(frame, hills, runs, split=split, is_fine=search.is_fine)
    areas = candidates.areas
    totals, votes = candidates.tree.sums(np.array([totals, votes]))

    # The blur makes a blob of a few impulses; an object has many pixels that speak for it.
    counts = np.maximum(votes, totals / 4) > search.significance * search.noise * np.sqrt(areas)
    counts &= candidates.is_allowed & (areas >= frame.ball(search.smallest))
    # A peak of texture is less likely to be wide as well, so the score counts for more if it is.
    peaks = candidates.tree.maxima(peaks[None])[0]
    spreads = np.maximum(ground.spread_at(candidates.centres), search.mottling(candidates.widths))
    scores = counts * peaks / spreads
    scores *= np.minimum(areas / frame.ball(search.size), 4) ** 0.2 / search.significance
    # Texture has a few peaks that score too. But among many clear objects, so may their like.
    leeway = CLEAR_SCORE * candidates.likeness * candidates.trust(scores >= CLEAR_SCORE)
    if search.is_lit_surface:
        counts &= scores >= 1
    else:
        counts &= scores >= np.maximum(min(_RIVAL * scores.max(), CLEAR_SCORE) - leeway, 1)
    labels = hills.painted(candidates.chosen(totals / areas, counts))
    if search.is_lit_surface and labels.any():
        labels = flaws_among(labels, frame, ground.surface(), search.significance)
    return labels, float(scores.max())


def _landscape(
    frame: Frame, search: SearchSettings, ground: BackgroundEstimate, heights: Array
) -> Array:
    """The depth within the outlines, lowered where the image dims between two objects."""
    grid = ground.grid
    steps = frame.steps
    soft = gaussian_blur(grid.downsample(heights), grid.steps, _PEAK_BLUR * search.detail).clip(
        1e-6
    )
    peaks = box_maximum(soft.copy(), grid.steps, max(_PEAK_WINDOW * search.size, FINE_WIDTH))
    # The peak makes dim and bright objects alike in shape, and the blur opens faint seams.
    outline = (_OUTLINE * peaks + soft) / 2
    weights = (1 + 2 * soft / peaks) / 3
    del soft, peaks
    marked = grid.upsample(np.maximum(outline, search.significance / 2 * ground.spread)) < heights
    if search.is_fine:
        outline += ground.level - search.noise
        marked &= grid.upsample(outline, sloping=True) < frame.pixels()
    del outline
    marked = _without_holes(marked & frame.block.inside, frame.ball(search.size / 2))
    weights = grid.upsample(weights)
    weights *= marked & frame.block.inside
    weights *= gaussian_blur(distance_transform(marked.astype(np.float32), steps), steps, 1)
    return weights


def _without_holes(marked: Array, area: float) -> Array:
    """Fill the gaps of fewer pixels than `area`, but for the largest, which is the ground."""
    runs = Runs.encode_in_place((~marked).astype(np.uint32))
    gaps, _ = runs.pieces()
    areas = np.bincount(gaps, np.diff(runs.starts))
    is_filled = areas < min(area, areas[1:].max(initial=0))
    is_filled[0] = True
    return runs.paint(is_filled[gaps].astype(np.int32)).astype(bool)


def _levels(runs: LabelRuns, heights: Array, cap: float) -> Array:
    """(3, labels): the sum of the heights, their sum when capped, and the greatest."""
    levels = np.empty((3, len(runs.ids)))
    _add_up(heights.ravel(), runs.starts, runs.lengths, runs.bounds, cap, levels)
    return levels


@kernel
def _add_up(
    heights: Array, starts: Array, lengths: Array, bounds: Array, cap: float, out: Array
) -> None:
    for label in range(len(bounds) - 1):
        total = capped = peak = 0.0
        for run in range(bounds[label], bounds[label + 1]):
            for i in range(starts[run], starts[run] + lengths[run]):
                height = heights[np.uint64(i)]
                total += height
                capped += height if height < cap else cap
                peak = height if height > peak else peak
        out[0, label] = total
        out[1, label] = capped
        out[2, label] = peak
