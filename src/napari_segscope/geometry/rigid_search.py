"""A global search for the rigid transform between two images, with a test of the result.

Every rotation is tried at every shift, on the coarsest level of two image pyramids. The best
transforms, and the best mirrored ones, are refined on finer and finer levels, and fewer of them are
kept at each level. The runners-up show how well the two images match by chance.

The thresholds below were chosen by hand. Scores are those of `edge_scores`.

A "fit" is a transform that has passed the test against chance. Its "lead" is its score divided by
the score of the runner-up.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.edge_correlation import best_shifts, edge_scores
from napari_segscope.geometry.mutual_information import MutualInformation
from napari_segscope.geometry.pyramid import Level, Pyramid

# The pixel size falls by at most this factor from one level to the next.
MAX_LEVEL_RATIO = 2.2
# A candidate is refined for at most this many steps, or until a step is shorter than this many
# pixels of its level.
CANDIDATE_STEPS = 14
CANDIDATE_TOLERANCE = 0.05
# The winner is refined within these limits instead.
WINNER_STEPS = 30
WINNER_TOLERANCE = 0.003
# Two transforms are compared by where they move this many random points.
SEPARATION_POINTS = 16


class SearchSettings(NamedTuple):
    """The resolution of one search."""

    width: int
    """The width of the smaller image at the coarsest level, in pixels."""
    max_width: int
    """The greatest length of either image at the coarsest level, in pixels."""
    degrees: float
    """The angle between neighbouring rotations."""
    n_starts: int
    """The number of transforms that are refined. As many mirrored ones are refined too."""


# These are the searches for 2D and for 3D images. The second, finer search runs only if the first
# finds no clear fit.
SEARCHES = {
    2: (SearchSettings(56, 256, 5, 9), SearchSettings(160, 512, 2, 12)),
    3: (SearchSettings(13, 32, 36, 18), SearchSettings(18, 48, 20, 48)),
}
# Candidates are compared on levels that are at most this many pixels wide, in 2D and in 3D.
COMPARISON_WIDTH = {2: 320, 3: 72}
# At least this many candidates are kept at every level.
N_FINALISTS = 3
# The finest level has at most this many pixels.
FINEST_PIXELS = 2**21
# This many points are sampled at the coarsest level. The number doubles at each finer level.
COARSEST_POINTS = 1000
# This many points are sampled for the final refinement.
FINEST_POINTS = 40_000
# Two transforms count as the same if they differ by less than this fraction of the image's size.
MIN_SEPARATION = 0.1

# A fit must score this many times the chance level, which is the score of the runner-up.
MIN_LEAD = 1.3
# The chance level is taken to be at least this score.
MIN_CHANCE = 0.09
# A fit must also exceed that score by this margin. A 2D image has fewer pixels than a volume, so
# its chance level varies more.
MARGIN = {2: 0.07, 3: 0.05}
# A fit that hardly moves the image is unlikely to be chance. It needs no margin, only MIN_LEAD and
# this score. This admits channels with different stains, which share few edges.
MIN_NEARBY_SCORE = 0.06
# At the finest levels, a fit with this score needs no lead, because a symmetric image has several
# right answers.
SYMMETRIC_SCORE = 0.65
# The right answers for a symmetric image all reach this fraction of the best score.
TIED_FRACTION = 0.92
# A mirrored fit must score this many times as much as the best unmirrored one, since a head is
# nearly its own mirror image.
MIN_MIRRORED_LEAD = 1.12


class Candidates(NamedTuple):
    """Distinct 4 x 4 transforms at one level with their scores, best first."""

    transforms: Array
    scores: Array


class Fit(NamedTuple):
    """A transform that has passed the test against chance."""

    transform: Array
    pixel_size: float
    """The pixel size of the finest level at which the transform passed."""
    is_clear: bool
    """Whether the fit leads by so much that a finer search is not needed."""
    is_weak: bool = False
    """Whether the fit passed only because it hardly moves the image."""

    @property
    def is_mirrored(self) -> bool:
        """Whether the transform mirrors the image."""
        return bool(np.linalg.det(self.transform) < 0)


def best_fit(fixed: Pyramid, moving: Pyramid, header_transform: Array) -> Fit | None:
    """Return the transform from the smaller image, `fixed`, to `moving`, or None if none fits.

    `header_transform` is the transform that the headers of the two files imply.
    """
    finest = max(
        fixed.finest_step, moving.finest_step, fixed.width / FINEST_PIXELS ** (1 / fixed.n_axes)
    )
    comparison_size = max(fixed.width / COMPARISON_WIDTH[fixed.n_axes], finest)
    fine_sizes = _pixel_sizes(comparison_size, finest)
    # The fine levels are computed first, so that the coarser levels can be computed from them.
    _levels(fixed, moving, fine_sizes)
    fit = None
    for search in SEARCHES[fixed.n_axes]:
        longest = max(fixed.length, moving.length)
        coarsest = max(fixed.width / search.width, longest / search.max_width, comparison_size)
        levels = _levels(fixed, moving, _pixel_sizes(coarsest, comparison_size))
        fit = _search(levels, header_transform, search) or fit
        if fit and fit.is_clear:
            break
    if fit is None:
        return None
    return _refine_winner(fit, _levels(fixed, moving, _pixel_sizes(fit.pixel_size, finest)))


def _pixel_sizes(coarsest: float, finest: float) -> list[float]:
    """Return pixel sizes from `coarsest` to `finest`, which roughly halve at each step."""
    count = math.ceil(math.log(coarsest / finest, MAX_LEVEL_RATIO)) + 1
    return [float(size) for size in np.geomspace(coarsest, finest, count)]


def _levels(fixed: Pyramid, moving: Pyramid, sizes: list[float]) -> list[tuple[Level, Level]]:
    """Return a pair of levels for each pixel size. The finest pair is computed first."""
    return [(fixed.level(size), moving.level(size)) for size in reversed(sizes)][::-1]


def _search(
    levels: list[tuple[Level, Level]], header_transform: Array, search: SearchSettings
) -> Fit | None:
    """Run one search, and return the fit of the finest level at which a candidate stands out."""
    progress.report("Searching for the turn and the shift")
    coarsest = levels[0][0]
    rotations = _rotations(coarsest.n_axes, search.degrees)
    transforms, scores = best_shifts(*levels[0], rotations)
    unmirrored, mirrored = _best_of_each_handedness(coarsest, transforms, scores, search.n_starts)
    # The first rotation is the identity. It and the headers' transform are tried again at every
    # level, however badly they scored at the coarser ones.
    default_starts = [transforms[0], header_transform]
    fit = None
    nearby = None
    for index, (fixed, moving) in enumerate(levels):
        progress.report("Registering", index / len(levels))
        n_points = COARSEST_POINTS * 2**index
        n_kept = max(search.n_starts // 2 ** (index + 1), N_FINALISTS)
        starts = np.array([*default_starts, *unmirrored.transforms, *mirrored.transforms])
        transforms, scores = _refine(fixed, moving, starts, n_points)
        unmirrored, mirrored = _best_of_each_handedness(fixed, transforms, scores, n_kept)
        fit = _winner(fixed, unmirrored, mirrored, is_fine=index >= len(levels) - 2) or fit
        nearby = _nearby_winner(fixed, unmirrored, mirrored, header_transform) or nearby
    return fit or nearby


def _refine(fixed: Level, moving: Level, starts: Array, n_points: int) -> tuple[Array, Array]:
    """Refine each transform by mutual information, and return the transforms with their scores.

    A refinement is kept only if it also raises the edge score.
    """
    refined = MutualInformation(fixed, moving, n_points).maximise(
        starts, n_steps=CANDIDATE_STEPS, tolerance=CANDIDATE_TOLERANCE
    )
    both = np.concatenate([starts, refined])
    before, after = edge_scores(fixed, moving, both, 3 * n_points).reshape(2, -1)
    return np.where((after > before)[:, None, None], refined, starts), np.maximum(before, after)


def _winner(
    fixed: Level, unmirrored: Candidates, mirrored: Candidates, *, is_fine: bool
) -> Fit | None:
    """Return the best candidate of one level, if it clearly beats chance."""
    best = mirrored if mirrored.scores[0] > MIN_MIRRORED_LEAD * unmirrored.scores[0] else unmirrored
    # The best candidate wins only if the chance level is at most this score.
    max_chance_score = (best.scores[0] - MARGIN[fixed.n_axes]) / MIN_LEAD
    if max([MIN_CHANCE, *unmirrored.scores[1:], *mirrored.scores[1:]]) <= max_chance_score:
        is_clear = best is unmirrored or unmirrored.scores[0] <= max_chance_score
        return Fit(best.transforms[0], fixed.pixel_size, is_clear)
    if is_fine and unmirrored.scores[0] >= SYMMETRIC_SCORE:
        return Fit(_least_rotated(unmirrored), fixed.pixel_size, is_clear=False)
    return None


def _nearby_winner(
    fixed: Level, unmirrored: Candidates, mirrored: Candidates, header_transform: Array
) -> Fit | None:
    """Return the best candidate of one level, if it leads the others and hardly moves the image."""
    runner_up = max([*unmirrored.scores[1:], *mirrored.scores])
    if unmirrored.scores[0] < max(MIN_LEAD * runner_up, MIN_NEARBY_SCORE):
        return None
    if _are_apart(fixed, unmirrored.transforms[:1], header_transform)[0]:
        return None
    return Fit(unmirrored.transforms[0], fixed.pixel_size, is_clear=False, is_weak=True)


def _least_rotated(fits: Candidates) -> Array:
    """Return the smallest rotation among the transforms that are tied for the best score."""
    tied = fits.transforms[fits.scores >= TIED_FRACTION * fits.scores[0]]
    # The smallest rotation has the largest trace.
    return np.asarray(tied[np.trace(tied, axis1=1, axis2=2).argmax()])


def _best_of_each_handedness(
    fixed: Level, transforms: Array, scores: Array, count: int
) -> tuple[Candidates, Candidates]:
    """Return the best unmirrored transforms, and the best mirrored ones."""
    is_mirrored = np.linalg.det(transforms) < 0
    unmirrored = _best_distinct(fixed, transforms[~is_mirrored], scores[~is_mirrored], count)
    mirrored = _best_distinct(fixed, transforms[is_mirrored], scores[is_mirrored], count)
    return unmirrored, mirrored


def _best_distinct(fixed: Level, transforms: Array, scores: Array, count: int) -> Candidates:
    """Return the best `count` transforms, leaving out near copies of better ones."""
    remaining = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(remaining) and len(kept) < count:
        kept.append(remaining[0])
        remaining = remaining[_are_apart(fixed, transforms[remaining], transforms[remaining[0]])]
    return Candidates(transforms[kept], scores[kept])


def _are_apart(fixed: Level, transforms: Array, other: Array) -> Array:
    """Return whether each transform moves the image to a different place than `other` does."""
    points = fixed.random_points(SEPARATION_POINTS)
    offsets = (transforms - other) @ np.c_[points, np.ones(len(points))].T
    separation = max(MIN_SEPARATION * np.ptp(points, axis=0).max(), fixed.pixel_size)
    return np.asarray(np.linalg.norm(offsets, axis=1).mean(axis=1) > separation)


def _refine_winner(fit: Fit, levels: list[tuple[Level, Level]]) -> Fit:
    """Refine the winning fit on the finest levels."""
    transforms = fit.transform[None]
    if fit.is_weak:
        # Mutual information can mislead when the images share so little, so the edge score must
        # confirm each refinement.
        for fixed, moving in levels:
            transforms, _ = _refine(fixed, moving, transforms, FINEST_POINTS)
    else:
        # The fit was already refined on the first level, which is repeated only if it is the sole
        # one.
        for fixed, moving in levels[1:] or levels:
            information = MutualInformation(fixed, moving, FINEST_POINTS)
            transforms = information.maximise(
                transforms, n_steps=WINNER_STEPS, tolerance=WINNER_TOLERANCE
            )
    return fit._replace(transform=transforms[0])


def _rotations(n_axes: int, degrees: float) -> Array:
    """Return 3 x 3 matrices that, with their negatives, cover all rotations and reflections."""
    if n_axes == 2:
        rotations = _rotations_about(0, np.arange(0, 180, degrees))
        return np.concatenate([rotations, rotations * [1, 1, -1]])
    angles: list[tuple[float, ...]] = []
    for tilt in np.arange(0, 181, degrees):
        n_headings = max(round(360 / degrees * math.sin(math.radians(tilt))), 1)
        headings = np.arange(n_headings) * 360 / n_headings
        angles += product(headings, [tilt], np.arange(0, 360, degrees))
    all_directions = Rotation.from_euler("XYX", angles, degrees=True).as_matrix()
    # A specimen is usually rotated about one axis, on its slide. Such stacks are wide and thin, so
    # these rotations need finer steps.
    on_the_slide = [_rotations_about(axis, np.arange(0, 360, degrees / 4)) for axis in range(3)]
    return np.concatenate([*on_the_slide, all_directions])


def _rotations_about(axis: int, degrees: Array) -> Array:
    rotations = Rotation.from_rotvec(np.outer(degrees, np.eye(3)[axis]), degrees=True)
    return np.asarray(rotations.as_matrix())
