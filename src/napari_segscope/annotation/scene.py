"""Strokes on a window of the image, and the steps from a score for each cell to one structure."""

from typing import Any

import numpy as np

from napari_segscope.annotation.appearance import Appearance
from napari_segscope.annotation.window import Window
from napari_segscope.core.parameters import Array
from napari_segscope.core.progress import checkpoint
from napari_segscope.ndimage.connectivity import connected_pieces
from napari_segscope.ndimage.diffusion import diffused
from napari_segscope.ndimage.geodesic import geodesic_distance

CERTAIN = 1.8
"""The score of a stroke. Above 0 is inside."""

_BARRIER = 3.5
"""What looks wholly like the other class is so much further to cross."""
_STROKE_TRUST = 10
_EDGE_GAIN = 45.0
"""Its inverse is the share of the range of values that counts as an edge."""
_PASSES = 16
_LEAST_SCORE = 0.05
_PIXEL_SAY = 0.5
"""How much a pixel's own look counts against the score of the cells around it."""


class Scene:
    """The cells of a window, with those that strokes went through `inside` and `outside`."""

    def __init__(self, window: Window, inside: Array, outside: Array, core: Any = False) -> None:
        """Strokes are (N, 3) pixel indices. `core` are further cells known to be inside."""
        self.window, self.inside = window, window.marked(inside)
        self.outside = window.marked(outside) & ~self.inside
        self.seeds = self.inside | (core & ~self.outside)
        cells = window.pooled(window.pixels)
        self.look = Appearance(cells, window.steps, self.seeds | self.outside)

    def distance(self, seeds: Array, unlike: Array | None = None) -> Array:
        """From the seeds, by ways that avoid cells as far as they are `unlike`, up to 1."""
        checkpoint()
        costs = np.float32(1) if unlike is None else 1 + _BARRIER * np.maximum(unlike, 0)
        return geodesic_distance(seeds, costs, self.window.steps)

    def settled(self, score: Array, evidence: Array, reach: float, ground: Any = False) -> Array:
        """The score smoothed up to the edges, and above 0 only in solid pieces that hold seeds."""
        score = np.clip(score, -CERTAIN, CERTAIN)
        score[self.seeds], score[self.outside | ground] = CERTAIN, -CERTAIN
        trust = np.where(self.inside | self.outside, _STROKE_TRUST, 1)
        guide = np.concatenate([self.look.values * _EDGE_GAIN, evidence[None]])
        score = diffused(score, trust, guide, self.window.steps, reach, _PASSES)
        found = solid(((score > 0) | self.inside) & ~self.outside, self.seeds, self.outside)
        return np.where(found, np.maximum(score, _LEAST_SCORE), np.minimum(score, -_LEAST_SCORE))

    def at_full_size(self, score: Array) -> Array:
        """A score for each pixel of the window. Along the outline, its own look has a say."""
        window, found = self.window, score > 0
        if (window.cell == 1).all():
            return score
        share = window.enlarged(found.astype(np.float32))
        fine, rim = window.enlarged(score), (share > 0.1) & (share < 0.9)
        fine[rim] += _PIXEL_SAY * self.look.evidence_of(window.pixels[:, rim])
        kept = solid(fine > 0, share >= 0.9, share <= 0.1) if (share >= 0.9).any() else fine > 0
        return np.where(kept, np.maximum(fine, _LEAST_SCORE), np.float32(0))


def solid(mask: Array, seeds: Array, outside: Array) -> Array:
    """The pieces of a mask that hold seeds, with every hole filled that holds nothing `outside`."""
    mask = _pieces_with(mask, seeds)
    is_open = outside.copy()
    for axis in np.flatnonzero(np.array(mask.shape) > 1):
        np.moveaxis(is_open, axis, 0)[[0, -1]] = True
    return ~_pieces_with(~mask, is_open)


def _pieces_with(mask: Array, seeds: Array) -> Array:
    pieces, count = connected_pieces(mask.view(np.uint8), mask)
    is_kept = np.zeros(count + 1, bool)
    is_kept[pieces[seeds & mask]] = True
    return np.asarray(is_kept[pieces])
