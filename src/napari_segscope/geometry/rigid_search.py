"""Finding the rigid motion between two images, wherever it lies, and whether there is one.

Every turn is tried at every shift on small copies. The best of those motions, and the best that
mirror the image, are improved on ever finer copies, where fewer and fewer remain. The runners-up
show how well these two images fit by chance.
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


class Search(NamedTuple):
    """How closely to look."""

    width: int
    """How many pixels across the copy of the smaller image is."""
    max_width: int
    """The most pixels along any side of either copy."""
    degrees: float
    """The step between the turns."""
    n_starts: int
    """How many motions are improved, besides as many mirrored ones."""


# By the number of axes. A closer search is made only if the one before it found no clear fit.
SEARCHES = {
    2: (Search(56, 256, 5, 9), Search(160, 512, 2, 12)),
    3: (Search(13, 32, 36, 18), Search(18, 48, 20, 48)),
}
# Motions compete on copies up to so many pixels across, by the number of axes.
JUDGED_WIDTH = {2: 320, 3: 72}
N_FINALISTS = 3
FINEST_PIXELS = 2**21
COARSEST_POINTS = 1000
FINEST_POINTS = 40_000
# Two motions are the same if they take the image to places less than this share of it apart.
MIN_SEPARATION = 0.1

# A fit must score MIN_LEAD times as much as chance, which is at least MIN_CHANCE, and a margin
# more. A flat image has fewer pixels than a volume, so chance varies more.
MIN_LEAD = 1.3
MIN_CHANCE = 0.09
MARGIN = {2: 0.07, 3: 0.05}
# Chance seldom puts the best fit where the image already lies, so there it needs no margin: only
# MIN_LEAD and this score. Channels with different stains have few edges in common.
MIN_NEARBY_SCORE = 0.06
# In fine detail, this score needs no lead: a symmetric image has several right answers.
SYMMETRIC_SCORE = 0.65
# Those answers score within this share of the best.
TIED_SHARE = 0.92
# A mirrored fit must score so many times as much, since a head is nearly its own mirror image.
MIN_MIRRORED_LEAD = 1.12


class Fits(NamedTuple):
    """Distinct 4 x 4 motions at one level, the best first."""

    motions: Array
    scores: Array


class Fit(NamedTuple):
    """A motion that is good enough to be believed."""

    motion: Array
    pixel_size: float
    """That of the finest level at which it is."""
    is_clear: bool
    """Whether it stands out so far that a closer search would change nothing."""
    is_faint: bool = False
    """Whether it is believed only because it hardly moves the image."""

    @property
    def is_mirrored(self) -> bool:
        """Whether the motion mirrors the image."""
        return bool(np.linalg.det(self.motion) < 0)


def best_fit(fixed: Pyramid, moving: Pyramid, by_headers: Array) -> Fit | None:
    """The motion from points of `fixed`, which is the smaller image, to those of `moving`."""
    finest = max(
        fixed.finest_step, moving.finest_step, fixed.width / FINEST_PIXELS ** (1 / fixed.n_axes)
    )
    judged = max(fixed.width / JUDGED_WIDTH[fixed.n_axes], finest)
    fine_sizes = _pixel_sizes(judged, finest)
    _levels(fixed, moving, fine_sizes)  # The coarser levels are then made from these.
    fit = None
    for search in SEARCHES[fixed.n_axes]:
        longest = max(fixed.length, moving.length)
        coarsest = max(fixed.width / search.width, longest / search.max_width, judged)
        levels = _levels(fixed, moving, _pixel_sizes(coarsest, judged))
        fit = _searched(levels, by_headers, search) or fit
        if fit and fit.is_clear:
            break
    if fit is None:
        return None
    return _polished(fit, _levels(fixed, moving, _pixel_sizes(fit.pixel_size, finest)))


def _pixel_sizes(coarsest: float, finest: float) -> list[float]:
    """Both, and enough between them that each is at least about half of the one before."""
    count = math.ceil(math.log(coarsest / finest, 2.2)) + 1
    return [float(size) for size in np.geomspace(coarsest, finest, count)]


def _levels(fixed: Pyramid, moving: Pyramid, sizes: list[float]) -> list[tuple[Level, Level]]:
    return [(fixed.level(size), moving.level(size)) for size in reversed(sizes)][::-1]


def _searched(levels: list[tuple[Level, Level]], by_headers: Array, search: Search) -> Fit | None:
    """The fit at the finest level at which one stands out."""
    progress.report("Searching for the turn and the shift")
    coarsest = levels[0][0]
    motions, scores = best_shifts(*levels[0], _turns(coarsest.n_axes, search.degrees))
    is_mirrored = np.linalg.det(motions) < 0
    plain, mirrored = (
        _ranked(coarsest, motions[each], scores[each], search.n_starts)
        for each in (~is_mirrored, is_mirrored)
    )
    # The first turn is none. It always goes along, and so do the headers, whatever the coarser
    # levels make of them.
    usual = [motions[0], by_headers]
    fit = None
    nearby = None
    for index, (fixed, moving) in enumerate(levels):
        progress.report("Registering", index / len(levels))
        n_points = COARSEST_POINTS * 2**index
        n_kept = max(search.n_starts // 2 ** (index + 1), N_FINALISTS)
        starts = np.array([*usual, *plain.motions, *mirrored.motions])
        motions, scores = _improved(fixed, moving, starts, n_points)
        is_mirrored = np.linalg.det(motions) < 0
        plain, mirrored = (
            _ranked(fixed, motions[each], scores[each], n_kept)
            for each in (~is_mirrored, is_mirrored)
        )
        fit = _winner(fixed, plain, mirrored, is_fine=index >= len(levels) - 2) or fit
        nearby = _nearby_winner(fixed, plain, mirrored, by_headers) or nearby
    return fit or nearby


def _improved(fixed: Level, moving: Level, starts: Array, n_points: int) -> tuple[Array, Array]:
    """Each motion with its score, after it has climbed the mutual information if that helped."""
    climbed = MutualInformation(fixed, moving, n_points).maximise(starts, 14, 0.05)
    both = np.concatenate([starts, climbed])
    before, after = edge_scores(fixed, moving, both, 3 * n_points).reshape(2, -1)
    return np.where((after > before)[:, None, None], climbed, starts), np.maximum(before, after)


def _winner(fixed: Level, plain: Fits, mirrored: Fits, *, is_fine: bool) -> Fit | None:
    """The fit at one level, if there is any."""
    best = mirrored if mirrored.scores[0] > MIN_MIRRORED_LEAD * plain.scores[0] else plain
    to_beat = (best.scores[0] - MARGIN[fixed.n_axes]) / MIN_LEAD
    if max([MIN_CHANCE, *plain.scores[1:], *mirrored.scores[1:]]) <= to_beat:
        is_clear = best is plain or plain.scores[0] <= to_beat
        return Fit(best.motions[0], fixed.pixel_size, is_clear)
    if is_fine and plain.scores[0] >= SYMMETRIC_SCORE:
        return Fit(_least_turned(plain), fixed.pixel_size, is_clear=False)
    return None


def _nearby_winner(fixed: Level, plain: Fits, mirrored: Fits, by_headers: Array) -> Fit | None:
    """The best motion at one level, if it leads the others and hardly moves the image."""
    runner_up = max([*plain.scores[1:], *mirrored.scores])
    if plain.scores[0] < max(MIN_LEAD * runner_up, MIN_NEARBY_SCORE):
        return None
    if _are_apart(fixed, plain.motions[:1], by_headers)[0]:
        return None
    return Fit(plain.motions[0], fixed.pixel_size, is_clear=False, is_faint=True)


def _least_turned(fits: Fits) -> Array:
    """Of the motions that are as good as the best, the one that turns the image least."""
    tied = fits.motions[fits.scores >= TIED_SHARE * fits.scores[0]]
    return np.asarray(tied[np.trace(tied, axis1=1, axis2=2).argmax()])


def _ranked(fixed: Level, motions: Array, scores: Array, count: int) -> Fits:
    """The best of the motions, without any that is nearly the same as a better one."""
    remaining = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(remaining) and len(kept) < count:
        kept.append(remaining[0])
        remaining = remaining[_are_apart(fixed, motions[remaining], motions[remaining[0]])]
    return Fits(motions[kept], scores[kept])


def _are_apart(fixed: Level, motions: Array, other: Array) -> Array:
    """Whether each of the motions takes the image to another place than `other` does."""
    points = fixed.random_points(16)
    offsets = (motions - other) @ np.c_[points, np.ones(len(points))].T
    separation = max(MIN_SEPARATION * np.ptp(points, axis=0).max(), fixed.pixel_size)
    return np.asarray(np.linalg.norm(offsets, axis=1).mean(axis=1) > separation)


def _polished(fit: Fit, levels: list[tuple[Level, Level]]) -> Fit:
    motions = fit.motion[None]
    if fit.is_faint:
        # So little information can lead astray, so the edges have to agree with each climb.
        for fixed, moving in levels:
            motions, _ = _improved(fixed, moving, motions, FINEST_POINTS)
    else:
        for fixed, moving in levels[1:] or levels:
            motions = MutualInformation(fixed, moving, FINEST_POINTS).maximise(motions, 30, 0.003)
    return fit._replace(motion=motions[0])


def _turns(n_axes: int, degrees: float) -> Array:
    """3 x 3 matrices which, with their negatives, hold every turn and every mirrored one."""
    if n_axes == 2:
        turns = _turns_about(0, np.arange(0, 180, degrees))
        return np.concatenate([turns, turns * [1, 1, -1]])
    angles: list[tuple[float, ...]] = []
    for tilt in np.arange(0, 181, degrees):
        n_headings = max(round(360 / degrees * math.sin(math.radians(tilt))), 1)
        headings = np.arange(n_headings) * 360 / n_headings
        angles += product(headings, [tilt], np.arange(0, 360, degrees))
    everywhere = Rotation.from_euler("XYX", angles, degrees=True).as_matrix()
    # A specimen is mostly turned on its slide, which needs finer steps since a stack is so wide.
    on_the_slide = [_turns_about(axis, np.arange(0, 360, degrees / 4)) for axis in range(3)]
    return np.concatenate([*on_the_slide, everywhere])


def _turns_about(axis: int, degrees: Array) -> Array:
    turns = Rotation.from_rotvec(np.outer(degrees, np.eye(3)[axis]), degrees=True)
    return np.asarray(turns.as_matrix())
