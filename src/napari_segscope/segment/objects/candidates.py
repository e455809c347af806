"""Grouping the watershed basins of a frame into objects.

Basins are merged across their widest necks first, which gives a tree. Each node of the tree is a
candidate object. A logistic regression gives the probability that a candidate is one whole object,
and the cut through the tree with the highest total is chosen.

The depth of a pixel is its distance to the outline. A neck is the place where two basins meet. The
height of a candidate is its mean brightness above the background.

Apart from the regression's weights, the constants were chosen by hand. The method as a whole was
tuned on part of the nuclei and magnetic tiles in `docs/figures/objects.md`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_runs import LabelRuns, ellipse_misfit
from napari_segscope.ndimage.merge_tree import MergeTree
from napari_segscope.ndimage.watershed import WatershedBasins
from napari_segscope.segment.objects.frames import Frame

# A basin whose peak is fewer than this many pixels from the outline is never an object by itself.
_MIN_BASIN_DEPTH = 1.5
# A basin whose peak is less than this many pixels deeper than its neck is never an object either.
_MIN_PROMINENCE = 0.1
# Two basins are always separate objects if the outline between them narrows by this fraction.
_NECK = 0.45
# A crack, whose depth is under this many pixels, is not split at such a neck.
_MAX_CRACK_DEPTH = 2.75
# These are the weights of the logistic regression. `tools/fit_object_weights.py` fitted them on the
# nuclei that the network was trained on, and on generated stacks.
# The weights of `Candidates.shape_features`:
SHAPE_WEIGHTS = np.array([2.27, -1.04, -5.65, 2.75])
# The weight of the absolute logarithm of a candidate's width over the typical width:
WIDTH_WEIGHT = -3.17
# The weight of the logarithm of a candidate's height over the typical height, if it is lower:
HEIGHT_WEIGHT = 1.44
# Before the typical width is known, every width is taken to be off by this logarithm.
_ASSUMED_WIDTH_DEVIATION = 0.6
# Each object costs this much probability, so that parts must be much likelier than their whole.
_OBJECT_COST = 0.42
# An object must reach this fraction of the typical object's height above the background.
_MIN_RELATIVE_HEIGHT = 0.08
# A badly shaped object is probably debris, so it must reach this fraction of the typical height.
_MIN_RELATIVE_HEIGHT_IF_MISSHAPEN = 0.8
# With this many objects, the typical width and height are trusted half as much as with very many.
_HALF_RELIABLE_COUNT = 5
# Between the two minimum heights above, the needed fraction is the first of these values minus the
# second times the candidate's probability.
_NEEDED_HEIGHT_INTERCEPT = 1.3
_NEEDED_HEIGHT_SLOPE = 2
# The needed fraction is multiplied by the frame's reliability, but by no less than this.
_MIN_RELIABILITY = 1 / 3
# This is added to the misfit to an ellipse, so that a perfect ellipse has a finite logarithm. Refit
# the weights after changing it.
_MISFIT_OFFSET = 0.01
# Heights are raised to this fraction of the image's range, so that they have a logarithm.
_TINY_HEIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class Candidates:
    """The candidate objects of a frame. Each array has an entry for each node of `tree`."""

    tree: MergeTree
    is_allowed: Array
    """False for a mere ripple on another basin's side, and for a union across a clear neck."""
    areas: Array
    centres: Array
    widths: Array
    """The side of a square or cube of the same size, in finest pixels."""
    shape_features: Array
    """Four rows: a constant, the log misfit to an ellipse, the fraction of the outline that touches
    other candidates, and the log of the greatest depth over the width."""

    @classmethod
    def of(
        cls, frame: Frame, basins: WatershedBasins, runs: LabelRuns, *, split: bool, is_fine: bool
    ) -> Self:
        """Build the tree from the basins of the distance image, and the runs of their labels."""
        summits, dips = basins.prominences()
        necks = dips / summits
        # A negative value marks a neck at which the basins are always merged.
        is_ripple = (summits < _MIN_BASIN_DEPTH) | (dips < _MIN_PROMINENCE)
        necks[np.isfinite(dips) & (is_ripple | (not split))] = -1
        order = np.argsort(necks, kind="stable")
        pairs = basins.pairs[order]
        faces = basins.faces[order] @ np.reciprocal(frame.steps)
        tree = MergeTree.of(len(basins.tops), pairs)
        necks = necks[order[tree.causes]]
        is_crack = is_fine & (summits[order[tree.causes]] < _MAX_CRACK_DEPTH)
        is_allowed = np.append(np.ones(tree.n_leaves, bool), (necks < _NECK) | is_crack)
        is_allowed[tree.children[necks < 0]] = False

        # The moments of the basins, summed up the tree, give the area, centre and covariance of
        # each candidate.
        counts = runs.counts
        at = runs.centroids
        squares = (runs.covariances.T + at * at[:, None]).reshape(9, -1)
        sums = tree.sums(np.vstack([counts, counts * at, counts * squares]))
        areas = sums[0]
        centres = sums[1:4] / sums[0]
        scatter = (sums[4:] / areas).reshape(3, 3, -1) - centres * centres[:, None]
        widths = (areas * np.prod(frame.steps)) ** (1 / frame.n_axes)
        # A border counts for both its basins, until they are joined.
        contact = np.bincount(pairs.ravel(), faces.repeat(2), len(tree))
        contact = tree.sums(contact[None] - 2 * np.bincount(tree.joins, faces, len(tree)))[0]
        features = [
            np.ones(len(tree)),
            np.log(ellipse_misfit(areas, scatter.T, frame.n_axes).clip(0) + _MISFIT_OFFSET),
            contact * widths / (2 * frame.n_axes * areas),
            np.log(tree.maxima(basins.tops[None])[0] / widths),
        ]
        return cls(tree, is_allowed, areas, centres, widths, np.array(features))

    @property
    def shape_probability(self) -> Array:
        """Return the probability of being one object, judged by the outline alone."""
        log_odds = SHAPE_WEIGHTS @ self.shape_features + WIDTH_WEIGHT * _ASSUMED_WIDTH_DEVIATION
        return np.asarray(expit(log_odds))

    def reliability(self, examples: Array) -> float:
        """Return how well these candidates show what is typical in the frame, from 0 to 1."""
        count = float(self.shape_probability[examples].sum())
        return count**2 / (count**2 + _HALF_RELIABLE_COUNT**2)

    def deviations(self, heights: Array, is_significant: Array) -> tuple[Array, Array]:
        """Return the logarithms of each candidate's width and height over the typical ones."""
        heights = heights.clip(_TINY_HEIGHT)
        # Well-shaped, large and bright candidates set what is typical, whatever debris there is.
        weights = is_significant * self.shape_probability * self.widths**2 * heights + 1e-12
        log_widths = np.log(self.widths)
        log_heights = np.log(heights)
        log_widths -= weights @ log_widths / weights.sum()
        log_heights -= weights @ log_heights / weights.sum()
        return log_widths, log_heights

    def chosen(self, heights: Array, is_significant: Array) -> Array:
        """Return each basin's candidate in the likeliest partition, or -1 if it is dropped.

        A basin is dropped if its candidate is not significant, or is so faint that it is debris.
        """
        log_widths, log_heights = self.deviations(heights, is_significant)
        log_odds = SHAPE_WEIGHTS @ self.shape_features
        log_odds += WIDTH_WEIGHT * abs(log_widths).clip(max=1)
        log_odds += HEIGHT_WEIGHT * log_heights.clip(max=0)
        probabilities = expit(log_odds)

        # The less a candidate looks like an object, the brighter it must be.
        needed = _NEEDED_HEIGHT_INTERCEPT - _NEEDED_HEIGHT_SLOPE * probabilities
        needed = np.minimum(needed, _MIN_RELATIVE_HEIGHT_IF_MISSHAPEN)
        needed *= max(self.reliability(is_significant), _MIN_RELIABILITY)
        is_kept = is_significant & (np.exp(log_heights) >= needed.clip(_MIN_RELATIVE_HEIGHT))
        gains = np.where(self.is_allowed, probabilities * is_kept - _OBJECT_COST, -np.inf)
        nodes = self.tree.best_cut(gains)
        return np.where(is_kept[nodes], nodes, -1)
