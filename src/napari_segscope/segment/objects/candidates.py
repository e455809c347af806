"""The ways to group a landscape's hills into objects, and how like an object each group is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_runs import LabelRuns, ellipse_misfit
from napari_segscope.ndimage.merge_tree import MergeTree
from napari_segscope.ndimage.watershed import WatershedBasins
from napari_segscope.segment.objects.frames import Frame

_THIN = 1.5
_RIPPLE = 0.1
"""In pixels of depth: a hill that is no higher, or rises no more, is never an object by itself."""
_NECK = 0.45
_CRACK = 2.75
"""An outline that narrows by this share always parts two objects, but for a crack this shallow."""
_SHAPE = np.array([3.2, -0.9, -6.8, 2.6])
_ODD_WIDTH = -3.5
_FAINT = -1.4
"""A logistic regression, fitted on labelled nuclei, for the chance that a candidate is one object.

Its shape gives a constant, its misfit to an ellipse, its contact with others and its plumpness.
"""
_COST = 0.42
"""Of each object, so that parts must be much likelier than their whole."""
_FAINTEST = 0.08
_FAINTEST_UNLIKELY = 0.8
"""The share of the typical height that any thing needs, and that a misshapen or odd one does."""
_FEW = 5
"""So many objects say only half as much about what is typical as a great many do."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """The nodes of a tree that joins hills across the shallowest dips first. Arrays are by node."""

    tree: MergeTree
    is_allowed: Array
    """Neither a mere ripple on another's side, nor two with a plain neck between them."""
    areas: Array
    centres: Array
    widths: Array
    """The side of a square or cube of the same size, in finest pixels."""
    shape_odds: Array
    """The log odds of being an object, from the outline alone."""

    @classmethod
    def of(
        cls, frame: Frame, hills: WatershedBasins, runs: LabelRuns, *, split: bool, is_fine: bool
    ) -> Self:
        """From the hills of a landscape of depths, and the runs of their labels."""
        summits, dips = hills.prominences()
        necks = dips / summits
        necks[np.isfinite(dips) & ((summits < _THIN) | (dips < _RIPPLE) | (not split))] = -1
        order = np.argsort(necks, kind="stable")
        pairs = hills.pairs[order]
        faces = hills.faces[order] @ np.reciprocal(frame.steps)
        tree = MergeTree.of(len(hills.tops), pairs)
        necks = necks[order[tree.causes]]
        is_crack = is_fine & (summits[order[tree.causes]] < _CRACK)
        is_allowed = np.append(np.ones(tree.n_leaves, bool), (necks < _NECK) | is_crack)
        is_allowed[tree.children[necks < 0]] = False

        counts = runs.counts
        at = runs.centroids
        squares = (runs.covariances.T + at * at[:, None]).reshape(9, -1)
        sums = tree.sums(np.vstack([counts, counts * at, counts * squares]))
        areas = sums[0]
        centres = sums[1:4] / sums[0]
        scatter = (sums[4:] / areas).reshape(3, 3, -1) - centres * centres[:, None]
        widths = (areas * np.prod(frame.steps)) ** (1 / frame.n_axes)
        # A border counts for both its hills, until they are joined.
        contact = np.bincount(pairs.ravel(), faces.repeat(2), len(tree))
        contact = tree.sums(contact[None] - 2 * np.bincount(tree.joins, faces, len(tree)))[0]
        signs = [
            np.ones(len(tree)),
            np.log(ellipse_misfit(areas, scatter.T, frame.n_axes).clip(0) + 0.01),
            contact * widths / (2 * frame.n_axes * areas),
            np.log(tree.maxima(hills.tops[None])[0] / widths),
        ]
        return cls(tree, is_allowed, areas, centres, widths, _SHAPE @ signs)

    @property
    def likeness(self) -> Array:
        """The chance of being one object, from the outline and for a somewhat odd width."""
        return np.asarray(expit(self.shape_odds + _ODD_WIDTH * 0.6))

    def trust(self, examples: Array) -> float:
        """From 0 to 1: how far these candidates can say what is typical of the frame's objects."""
        count = float(self.likeness[examples].sum())
        return count**2 / (count**2 + _FEW**2)

    def chosen(self, heights: Array, counts: Array) -> Array:
        """Each hill's candidate in the likeliest partition; -1 for debris, or if not `counts`."""
        # The well-shaped, large and tall ones say what is typical, however much debris there is.
        heights = heights.clip(1e-6)
        weights = counts * self.likeness * self.widths**2 * heights + 1e-12
        width, height = (x - weights @ x / weights.sum() for x in np.log([self.widths, heights]))
        odds = self.shape_odds + _ODD_WIDTH * abs(width).clip(max=1) - _FAINT * height.clip(max=0)
        chances = expit(odds)
        needed = max(self.trust(counts), 1 / 3) * np.minimum(1.3 - 2 * chances, _FAINTEST_UNLIKELY)
        counts = counts & (np.exp(height) >= needed.clip(_FAINTEST))
        nodes = self.tree.best_cut(np.where(self.is_allowed, chances * counts - _COST, -np.inf))
        return np.where(counts[nodes], nodes, -1)
