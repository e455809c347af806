"""Patch-based label fusion between two painted slices (Coupé et al. 2011).

Each pixel compares the patch around it with nearby patches on the painted slices. Similar patches
vote for their own label. The work is done in small square tiles.
"""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from napari_segscope.core.parameters import Array
from napari_segscope.core.progress import checkpoint

# Patches are compared under a Gaussian of this many pixels. The values here were chosen by hand.
_PATCH_SIGMA = 0.8
# A patch extends this many pixels to each side of its centre.
_PATCH_REACH = 2
# A pixel is compared with this many positions to each side, along each axis.
_SEARCH_STEPS = 3
# This fraction of the vote that a blank image would give is subtracted, because the interpolated
# shape already holds that information.
_PRIOR_FRACTION = 0.75
# A tile has this many pixels per side.
_TILE = 12
# This many tiles are compared in one NumPy call, which bounds the memory.
_TILES_AT_ONCE = 24


class PaintedSlice(NamedTuple):
    """The mask and the image of a painted slice, whose patches vote."""

    signs: Array
    """int8: 1 where the slice is painted, and -1 elsewhere."""
    channels: list[Array]
    spreads: list[float]
    """Each channel's mean absolute deviation. Dividing by it gives the channels equal weight."""

    @classmethod
    def of(cls, mask: Array, channels: Sequence[Array]) -> "PaintedSlice":
        """Build a painted slice from its mask and its image."""
        planes = list(map(_finite, channels))
        spreads = [float(np.abs(each - np.median(each)).mean()) or 1 for each in planes]
        return cls(2 * mask.astype(np.int8) - 1, planes, spreads)

    def warped(self, sources: Array) -> "PaintedSlice":
        """Return the slice with each pixel taken from the (2, Y, X) indices `sources`."""
        signs = ndimage.map_coordinates(self.signs, sources, order=0, mode="nearest")
        channels = [
            ndimage.map_coordinates(each, sources, order=1, mode="nearest")
            for each in self.channels
        ]
        return PaintedSlice(signs, channels, self.spreads)


def patch_votes(
    channels: Sequence[Array],
    painted: Sequence[PaintedSlice],
    displacements: Array,
    slice_weights: Sequence[float],
    reach: float,
    steps: tuple[float, ...],
) -> Array:
    """Return a vote for each pixel of a slice, positive if similar patches are painted.

    The structure has moved from each `painted` slice by a row of the (2, 2) `displacements`. The
    two slices' votes are weighted by `slice_weights`. A pixel searches about as far as `reach`, in
    the unit of `steps`.
    """
    stride = np.maximum(np.rint(reach / _SEARCH_STEPS / np.array(steps)), 1)
    offsets = np.array(list(product(range(-_SEARCH_STEPS, _SEARCH_STEPS + 1), repeat=2))) * stride
    moves = np.rint(offsets + displacements[:, None]).astype(int)
    planes = list(map(_finite, channels))
    shape = painted[0].signs.shape
    counts = (np.array(shape) + _TILE - 1) // _TILE
    corners = np.indices(counts).reshape(2, -1) * _TILE
    painted_fractions = [
        _painted_fraction(each.signs > 0, corners, own)
        for each, own in zip(painted, moves, strict=True)
    ]
    # Most tiles see only painted or only unpainted pixels, so their vote needs no comparison.
    is_inside, is_outside = (np.equal(painted_fractions, each).all(axis=0) for each in (1, 0))
    votes = np.empty((_TILE, _TILE, corners.shape[1]), np.float32)
    votes[...] = np.where(is_inside, 1 - _PRIOR_FRACTION, _PRIOR_FRACTION - 1)
    mixed = np.flatnonzero(~(is_inside | is_outside))
    for start in range(0, len(mixed), _TILES_AT_ONCE):
        checkpoint()
        batch = mixed[start : start + _TILES_AT_ONCE]
        votes[..., batch] = _votes(planes, painted, moves, slice_weights, corners[:, batch], steps)
    whole = votes.reshape(_TILE, _TILE, *counts).transpose(2, 0, 3, 1).reshape(counts * _TILE)
    return np.asarray(whole[: shape[0], : shape[1]])


def _finite(plane: Array) -> Array:
    return np.nan_to_num(plane.astype(np.float32), copy=False, posinf=0, neginf=0)


def _painted_fraction(mask: Array, corners: Array, moves: Array) -> Array:
    """Return the painted fraction of the box that each tile searches, from an integral image."""
    last = np.subtract(mask.shape, 1)[:, None]
    top, left = (corners - moves.max(axis=0)[:, None]).clip(0, last)
    bottom, right = (corners + _TILE - 1 - moves.min(axis=0)[:, None]).clip(0, last) + 1
    sums = np.pad(mask, (1, 0)).cumsum(axis=1, dtype=np.int32).cumsum(axis=0, dtype=np.int32)
    inside = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return np.asarray(inside / ((bottom - top) * (right - left)))


def _votes(
    planes: list[Array],
    painted: Sequence[PaintedSlice],
    moves: Array,
    slice_weights: Sequence[float],
    corners: Array,
    steps: tuple[float, ...],
) -> Array:
    """Return the (row, column, tile) votes for the tiles at these (2, tiles) corners."""
    wider = corners - _PATCH_REACH
    side = _TILE + 2 * _PATCH_REACH
    here = [_moved_tiles(item, wider, side, np.zeros((1, 2), int)) for item in planes]
    squares = []
    signs = []
    for item, slice_moves in zip(painted, moves, strict=True):
        signs.append(_moved_tiles(item.signs, corners, _TILE, slice_moves))
        gaps = (
            np.square((_moved_tiles(there, wider, side, slice_moves) - tiles) / spread)
            for there, tiles, spread in zip(item.channels, here, item.spreads, strict=True)
        )
        squares.append(reduce(np.add, gaps))
    # Blurring the squared differences gives the distance between the patches around two pixels.
    down, across = (_blur_matrix(_PATCH_SIGMA / step) for step in steps)
    patch_distances = down @ np.reshape(squares, (*moves.shape[:2], side, -1))
    patch_distances = across @ patch_distances.reshape(*moves.shape[:2], _TILE, side, -1)
    # Each pixel's best match sets the bandwidth of its weights.
    weights = np.exp(patch_distances * (-1 / (patch_distances.min(axis=(0, 1)) + np.float32(1e-3))))
    shares = np.array(slice_weights, np.float32) / sum(slice_weights)

    def over_slices(values: Array) -> Array:
        return np.asarray(np.einsum("s,s...->...", shares, values))

    weighted_votes = over_slices((weights * signs).sum(axis=1))
    total = over_slices(weights.sum(axis=1))
    prior = over_slices(np.array(signs).mean(axis=1, dtype=np.float32))
    return np.asarray(weighted_votes / total - _PRIOR_FRACTION * prior)


@cache
def _blur_matrix(sigma: float) -> Array:
    """Return the matrix that blurs a tile's line with its margins, and drops the margins."""
    gaps = np.arange(-_PATCH_REACH, _TILE + _PATCH_REACH) - np.arange(_TILE)[:, None]
    weights = np.exp(-0.5 * (gaps / sigma) ** 2) * (np.abs(gaps) <= min(_PATCH_REACH, 4 * sigma))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _moved_tiles(plane: Array, corners: Array, side: int, moves: Array) -> Array:
    """Return the (move, row, column, tile) pixels of each tile after each move. Edges repeat."""
    most = moves.max(axis=0)
    span = side + np.ptp(moves, axis=0)
    rows, columns = (
        (np.arange(span[axis])[:, None] + corners[axis] - most[axis]).clip(0, plane.shape[axis] - 1)
        for axis in range(2)
    )
    windows = sliding_window_view(plane[rows[:, None], columns], (side, side), (0, 1))
    return np.asarray(np.moveaxis(windows, 2, -1)[*(most - moves).T])
