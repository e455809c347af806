"""Finding the objects of one frame: outlining them, splitting them and dropping debris.

A height is a pixel's blurred brightness minus the background. An object's score is its peak height
in standard deviations of the background, divided by the significance.

A candidate is a watershed basin or a union of basins (see `candidates`). `search.is_fine` means
that the objects may be only a few pixels thick.

The constants were chosen by hand. The method as a whole was tuned on part of the nuclei and
magnetic tiles in `docs/figures/objects.md`.
"""

from typing import NamedTuple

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

# An object with this score is clear, and is kept whatever else the frame holds.
CLEAR_SCORE = 2.0
# An object that is not clear needs this fraction of the best score in its frame.
_MIN_RELATIVE_SCORE = 0.8
# An object ends at the mean of two heights: this fraction of the nearest peak, and the heights
# after a wider blur.
_OUTLINE_FRACTION = 0.45
# That wider blur has a sigma of this fraction of the object size.
_PEAK_BLUR = 0.12
# The nearest peak is searched for in a box whose side is this fraction of the object size.
_PEAK_WINDOW = 0.5
# In the test against impulse noise, each pixel's height is capped at this many standard deviations
# of the noise.
_HEIGHT_CAP = 2.0
# A candidate also passes that test if its uncapped heights sum to this multiple of the limit.
_UNCAPPED_FACTOR = 4
# A score is multiplied by this power of the candidate's area over a typical object's area.
_AREA_POWER = 0.2
# That ratio of areas is capped at this value.
_MAX_RELATIVE_AREA = 4
# Blurred heights are raised to this fraction of the image's range, so that dividing by them is
# safe.
_TINY_HEIGHT = 1e-6


class ScoredCandidates(NamedTuple):
    """A frame's candidate objects. The arrays have an entry for each candidate."""

    basins: WatershedBasins
    candidates: Candidates
    mean_heights: Array
    scores: Array
    is_significant: Array
    """Whether the candidate stands out enough from the noise and the texture to be an object."""
    background: BackgroundEstimate


def find_in_frame(frame: Frame, search: SearchSettings, *, split: bool) -> tuple[Array, float]:
    """Return a frame's objects, numbered from 1 in raster order, and the best object's score."""
    found = scored_candidates(frame, search, split=split)
    if found is None:
        return np.zeros(frame.block.inside.shape, np.int32), 0.0
    chosen = found.candidates.chosen(found.mean_heights, found.is_significant)
    labels = found.basins.painted(chosen)
    if search.is_lit_surface and labels.any():
        labels = flaws_among(labels, frame, found.background.surface(), search.significance)
    return labels, float(found.scores.max())


def scored_candidates(
    frame: Frame, search: SearchSettings, *, split: bool
) -> ScoredCandidates | None:
    """Return a frame's candidates with their scores, or None if nothing is above the background."""
    heights = gaussian_blur(remove_pepper(frame.pixels()), frame.steps, search.blur)
    background = BackgroundEstimate.of(frame, search, heights)
    heights -= background.surface()
    basins = WatershedBasins.of(_landscape(frame, search, background, heights))
    if not len(basins.tops):
        return None

    runs = LabelRuns.of(basins.labels)
    cap = _HEIGHT_CAP * search.noise
    totals, capped_totals, peaks = _height_statistics(runs, heights, cap)
    del heights
    if search.is_fine:
        # The blur lowers thin objects, so their sums are taken without it.
        heights = background.surface()
        np.subtract(frame.pixels(), heights, out=heights)
        totals, capped_totals, _ = _height_statistics(runs, heights, cap)
        del heights
    candidates = Candidates.of(frame, basins, runs, split=split, is_fine=search.is_fine)
    areas = candidates.areas
    totals, capped_totals = candidates.tree.sums(np.array([totals, capped_totals]))

    # The blur turns a few impulses into a blob, but only a real object has many raised pixels.
    min_totals = search.significance * search.noise * np.sqrt(areas)
    is_significant = np.maximum(capped_totals, totals / _UNCAPPED_FACTOR) > min_totals
    is_significant &= candidates.is_allowed & (areas >= frame.pixels_in_ball(search.smallest))

    peaks = candidates.tree.maxima(peaks[None])[0]
    spreads = background.spread_at(candidates.centres)
    spreads = np.maximum(spreads, search.texture_at(candidates.widths))
    scores = is_significant * peaks / spreads
    # A peak of texture is seldom wide, so a large candidate's score is raised.
    relative_areas = np.minimum(areas / frame.pixels_in_ball(search.size), _MAX_RELATIVE_AREA)
    scores *= relative_areas**_AREA_POWER / search.significance
    is_significant &= scores >= 1
    if not search.is_lit_surface:
        # A few peaks of texture reach a score of 1 too, so more is usually needed. The limit is
        # lowered for a well-shaped candidate in a frame that has many clear objects.
        reliability = candidates.reliability(scores >= CLEAR_SCORE)
        leeway = CLEAR_SCORE * candidates.shape_probability * reliability
        is_significant &= scores >= min(_MIN_RELATIVE_SCORE * scores.max(), CLEAR_SCORE) - leeway
    return ScoredCandidates(basins, candidates, totals / areas, scores, is_significant, background)


def _landscape(
    frame: Frame, search: SearchSettings, background: BackgroundEstimate, heights: Array
) -> Array:
    """Return the image that the watershed divides.

    It is the distance to the objects' outlines, lowered where the image dims between two objects.
    """
    grid = background.grid
    steps = frame.steps
    smooth = gaussian_blur(grid.downsample(heights), grid.steps, _PEAK_BLUR * search.detail)
    smooth = smooth.clip(_TINY_HEIGHT)
    peaks = box_maximum(smooth.copy(), grid.steps, max(_PEAK_WINDOW * search.size, FINE_WIDTH))
    # Using the peak gives dim and bright objects the same shape, and the blur opens faint gaps.
    outline = (_OUTLINE_FRACTION * peaks + smooth) / 2
    # The distance counts fully at a peak, and a third where the image is as dark as the background.
    weights = (1 + 2 * smooth / peaks) / 3
    del smooth, peaks
    marked = (
        grid.upsample(np.maximum(outline, search.significance / 2 * background.spread)) < heights
    )
    if search.is_fine:
        outline += background.level - search.noise
        marked &= grid.upsample(outline, sloping=True) < frame.pixels()
    del outline
    marked = _without_holes(marked & frame.block.inside, frame.pixels_in_ball(search.size / 2))
    weights = grid.upsample(weights)
    weights *= marked & frame.block.inside
    weights *= gaussian_blur(distance_transform(marked.astype(np.float32), steps), steps, 1)
    return weights


def _without_holes(marked: Array, area: float) -> Array:
    """Fill the holes of fewer pixels than `area`, except the largest, which is the background."""
    runs = Runs.encode_in_place((~marked).astype(np.uint32))
    gaps, _ = runs.pieces()
    areas = np.bincount(gaps, np.diff(runs.starts))
    is_filled = areas < min(area, areas[1:].max(initial=0))
    is_filled[0] = True
    return runs.paint(is_filled[gaps].astype(np.int32)).astype(bool)


def _height_statistics(runs: LabelRuns, heights: Array, cap: float) -> Array:
    """Return (3, labels): each label's sum of heights, sum of capped heights and highest height."""
    levels = np.empty((3, len(runs.ids)))
    _add_up(heights.ravel(), runs.starts, runs.lengths, runs.bounds, cap, levels)
    return levels


@kernel
def _add_up(
    heights: Array, starts: Array, lengths: Array, bounds: Array, cap: float, out: Array
) -> None:
    for label in range(len(bounds) - 1):
        total = 0.0
        capped = 0.0
        peak = 0.0
        for run in range(bounds[label], bounds[label + 1]):
            for i in range(starts[run], starts[run] + lengths[run]):
                height = heights[np.uint64(i)]
                total += height
                capped += height if height < cap else cap
                peak = height if height > peak else peak
        out[0, label] = total
        out[1, label] = capped
        out[2, label] = peak
