"""Strokes on a window of the image, and the steps from a score for each cell to one structure.

A cell is a block of pixels, as `Window` pools them. Its evidence says how much it looks like the
structure, from -1 to 1. The seeds are the cells that are known to be inside.

The constants were chosen by hand. Outline as a whole was tuned on every second case in
`docs/figures/volumes.md`.
"""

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

# Scores are clipped to plus or minus this, which is the score of a stroke. A cell with a positive
# score is inside.
STROKE_SCORE = 1.8

# A path through a cell that looks wholly like the other class is longer by this many times its
# length.
_BARRIER = 3.5
# In smoothing, a cell under a stroke has this weight, against the other cells' 1.
_STROKE_WEIGHT = 10
# Smoothing stops at an edge, which is a step of at least the range of values divided by this.
_EDGE_GAIN = 45.0
# Smoothing takes this many passes of diffusion.
_PASSES = 16
# Final scores are at least this far from 0, so that their sign is clear.
_MIN_SCORE = 0.05
# Along the outline, a pixel's own evidence has this weight, against the cells' score.
_PIXEL_WEIGHT = 0.5
# The cells' mask is interpolated to the pixels. A pixel is surely inside from the first of these
# values, and surely outside up to the second.
_SURELY_INSIDE = 0.9
_SURELY_OUTSIDE = 0.1


class StrokeWindow:
    """The cells of a window, with those that strokes went through `inside` and `outside`."""

    def __init__(self, window: Window, inside: Array, outside: Array, core: Any = False) -> None:
        """Mark the (N, 3) pixels of the strokes. `core` masks further cells known to be inside."""
        self.window = window
        self.inside = window.marked(inside)
        self.outside = window.marked(outside) & ~self.inside
        self.seeds = self.inside | (core & ~self.outside)
        cells = window.pooled()
        self.appearance = Appearance(cells, window.steps, self.seeds | self.outside)

    def distance(self, seeds: Array, unlike: Array | None = None, lengths: Any = 1) -> Array:
        """Return the geodesic distance from the seeds.

        Paths avoid cells that are `unlike` the seeds, on a scale up to 1. The length of a path
        through each cell is also multiplied by `lengths`.
        """
        checkpoint()
        costs = np.float32(1) if unlike is None else 1 + _BARRIER * np.maximum(unlike, 0)
        return geodesic_distance(seeds, costs * lengths, self.window.steps)

    def smoothed_score(
        self, score: Array, evidence: Array, reach: float, background: Any = False
    ) -> Array:
        """Return the score after edge-preserving smoothing over the distance `reach`.

        The result is positive only in connected pieces that hold seeds, with their holes filled.
        `background` masks further cells that are known to be outside.
        """
        score = np.clip(score, -STROKE_SCORE, STROKE_SCORE)
        score[self.seeds] = STROKE_SCORE
        score[self.outside | background] = -STROKE_SCORE
        weights = np.where(self.inside | self.outside, np.float32(_STROKE_WEIGHT), np.float32(1))
        guide = np.concatenate([self.appearance.values * _EDGE_GAIN, evidence[None]])
        score = diffuse(score, weights, guide, self.window.steps, reach, _PASSES)
        found = filled_seeded_pieces(
            ((score > 0) | self.inside) & ~self.outside, self.seeds, self.outside
        )
        return np.where(found, np.maximum(score, _MIN_SCORE), np.minimum(score, -_MIN_SCORE))

    def structure(self, score: Array) -> tuple[Array, Array]:
        """Return the (N, 3) pixels of the image that score above 0, and their scores.

        Along the outline, the evidence of each single pixel is added to the score of its cell.
        """
        cells = add_halo(bounding_box(score > 0), 1, tuple(map(slice, (0, 0, 0), score.shape)))
        window = self.window.part(cells)
        fine = score[cells]
        if (window.cell > 1).any():
            # Only the pixels between inside and outside cells, which form the rim, are decided
            # anew.
            share = window.enlarged((fine > 0).astype(np.float32))
            fine = window.enlarged(fine)
            core = share >= _SURELY_INSIDE
            beyond = share <= _SURELY_OUTSIDE
            rim = ~(core | beyond)
            values = window.pixels[:, rim].astype(np.float32)
            fine[rim] += _PIXEL_WEIGHT * self.appearance.evidence_of(values)
            kept = filled_seeded_pieces(fine > 0, core, beyond) if core.any() else fine > 0
        else:
            kept = fine > 0
        flat = np.flatnonzero(kept)
        pixels = np.transpose(np.unravel_index(flat, kept.shape)) + window.corner
        return pixels, np.maximum(fine.take(flat), _MIN_SCORE)


def filled_seeded_pieces(mask: Array, seeds: Array, outside: Array) -> Array:
    """Return the pieces of a mask that hold seeds, filling holes that hold nothing `outside`."""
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
    """Return the connected pieces of a mask that hold a seed."""
    pieces, count = connected_pieces(mask.view(np.uint8), mask)
    is_kept = np.zeros(count + 1, bool)
    is_kept[pieces[seeds & mask]] = True
    return is_kept.take(pieces)
