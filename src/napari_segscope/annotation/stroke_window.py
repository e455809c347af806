"""Strokes on a window of the image, and the steps from a score for each cell to one structure."""

from typing import Any

import numpy as np

from napari_segscope.annotation.appearance import Appearance
from napari_segscope.annotation.window import Window
from napari_segscope.core.grid import add_halo, bounding_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.progress import checkpoint
from napari_segscope.ndimage.connectivity import connected_pieces
from napari_segscope.ndimage.diffusion import diffuse
from napari_segscope.ndimage.geodesic import geodesic_distance

STROKE_SCORE = 1.8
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


class StrokeWindow:
    """The cells of a window, with those that strokes went through `inside` and `outside`."""

    def __init__(self, window: Window, inside: Array, outside: Array, core: Any = False) -> None:
        """Strokes are (N, 3) pixel indices. `core` are further cells known to be inside."""
        self.window = window
        self.inside = window.marked(inside)
        self.outside = window.marked(outside) & ~self.inside
        self.seeds = self.inside | (core & ~self.outside)
        cells = window.pooled()
        self.look = Appearance(cells, window.steps, self.seeds | self.outside)

    def distance(self, seeds: Array, unlike: Array | None = None, lengths: Any = 1) -> Array:
        """From the seeds, by ways that avoid cells as far as they are `unlike`, up to 1.

        The way through each cell counts `lengths` times.
        """
        checkpoint()
        costs = np.float32(1) if unlike is None else 1 + _BARRIER * np.maximum(unlike, 0)
        return geodesic_distance(seeds, costs * lengths, self.window.steps)

    def settled(self, score: Array, evidence: Array, reach: float, ground: Any = False) -> Array:
        """The score smoothed up to the edges, and above 0 only in solid pieces that hold seeds."""
        score = np.clip(score, -STROKE_SCORE, STROKE_SCORE)
        score[self.seeds] = STROKE_SCORE
        score[self.outside | ground] = -STROKE_SCORE
        trust = np.where(self.inside | self.outside, np.float32(_STROKE_TRUST), np.float32(1))
        guide = np.concatenate([self.look.values * _EDGE_GAIN, evidence[None]])
        score = diffuse(score, trust, guide, self.window.steps, reach, _PASSES)
        found = filled_seeded_pieces(
            ((score > 0) | self.inside) & ~self.outside, self.seeds, self.outside
        )
        return np.where(found, np.maximum(score, _LEAST_SCORE), np.minimum(score, -_LEAST_SCORE))

    def structure(self, score: Array) -> tuple[Array, Array]:
        """The (N, 3) pixels of the image that score above 0, and their scores.

        Along the outline, a pixel's own look has a say.
        """
        cells = add_halo(bounding_box(score > 0), 1, tuple(map(slice, (0, 0, 0), score.shape)))
        window = self.window.part(cells)
        fine = score[cells]
        if (window.cell > 1).any():
            share = window.enlarged((fine > 0).astype(np.float32))
            fine = window.enlarged(fine)
            core = share >= 0.9
            beyond = share <= 0.1
            rim = ~(core | beyond)
            values = window.pixels[:, rim].astype(np.float32)
            fine[rim] += _PIXEL_SAY * self.look.evidence_of(values)
            kept = filled_seeded_pieces(fine > 0, core, beyond) if core.any() else fine > 0
        else:
            kept = fine > 0
        flat = np.flatnonzero(kept)
        pixels = np.transpose(np.unravel_index(flat, kept.shape)) + window.corner
        return pixels, np.maximum(fine.take(flat), _LEAST_SCORE)


def filled_seeded_pieces(mask: Array, seeds: Array, outside: Array) -> Array:
    """The pieces of a mask that hold seeds, with every hole filled that holds nothing `outside`."""
    found = np.zeros(mask.shape, bool)
    box = bounding_box(mask)
    if mask[box].size:
        kept = _pieces_with(mask[box], seeds[box])
        is_open = outside[box].copy()
        for axis in np.flatnonzero(np.array(mask.shape) > 1):
            is_open.swapaxes(0, axis)[[0, -1]] = True
        found[box] = ~_pieces_with(~kept, is_open)
    return found


def _pieces_with(mask: Array, seeds: Array) -> Array:
    pieces, count = connected_pieces(mask.view(np.uint8), mask)
    is_kept = np.zeros(count + 1, bool)
    is_kept[pieces[seeds & mask]] = True
    return is_kept.take(pieces)
