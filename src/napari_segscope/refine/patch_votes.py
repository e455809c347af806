"""Labelling a slice by the patches like each pixel's on two painted ones (Coupé et al. 2011)."""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from napari_segscope.core.parameters import Array
from napari_segscope.core.progress import checkpoint

_PATCH_SIGMA = 0.8
_PATCH_REACH = 2
"""In pixels: the bell under which two patches are compared."""
_SEARCH = 3
"""How many places to each side a pixel looks for its like."""
_PLAIN_SHARE = 0.75
"""So much is taken off of the vote that a blank image would give, which the shape holds already."""
_TILE = 12
_TILES_AT_ONCE = 24


class PaintedSlice(NamedTuple):
    """What votes."""

    signs: Array
    """int8: 1 where it is painted, and -1 elsewhere."""
    channels: list[Array]
    spreads: list[float]
    """How much each channel varies, so that all have a like say."""

    @classmethod
    def of(cls, mask: Array, channels: Sequence[Array]) -> "PaintedSlice":
        """From its mask and its image."""
        planes = list(map(_finite, channels))
        spreads = [float(np.abs(each - np.median(each)).mean()) or 1 for each in planes]
        return cls(2 * mask.astype(np.int8) - 1, planes, spreads)

    def warped(self, sources: Array) -> "PaintedSlice":
        """With each pixel taken from where the (2, Y, X) indices say."""
        signs = ndimage.map_coordinates(self.signs, sources, order=0, mode="nearest")
        channels = [
            ndimage.map_coordinates(each, sources, order=1, mode="nearest")
            for each in self.channels
        ]
        return PaintedSlice(signs, channels, self.spreads)


def patch_votes(
    channels: Sequence[Array],
    painted: Sequence[PaintedSlice],
    ways: Array,
    nearness: Sequence[float],
    reach: float,
    steps: tuple[float, ...],
) -> Array:
    """For each pixel of a slice, positive as far as the patches like its own are painted.

    The structure has come one of the (2, 2) `ways` from each `painted` slice, whose votes count by
    its `nearness`. A pixel looks about as far as `reach`, in the units of the `steps`.
    """
    stride = np.maximum(np.rint(reach / _SEARCH / np.array(steps)), 1)
    offsets = np.array(list(product(range(-_SEARCH, _SEARCH + 1), repeat=2))) * stride
    moves = np.rint(offsets + ways[:, None]).astype(int)
    planes = list(map(_finite, channels))
    shape = painted[0].signs.shape
    counts = -(-np.array(shape) // _TILE)
    corners = np.indices(counts).reshape(2, -1) * _TILE
    painted_shares = [
        _share(each.signs > 0, corners, own) for each, own in zip(painted, moves, strict=True)
    ]
    # Most tiles see only paint or only ground, so that their vote is known without comparing.
    is_inside, is_outside = (np.equal(painted_shares, each).all(axis=0) for each in (1, 0))
    votes = np.empty((_TILE, _TILE, corners.shape[1]), np.float32)
    votes[...] = np.where(is_inside, 1 - _PLAIN_SHARE, _PLAIN_SHARE - 1)
    mixed = np.flatnonzero(~(is_inside | is_outside))
    for start in range(0, len(mixed), _TILES_AT_ONCE):
        checkpoint()
        some = mixed[start : start + _TILES_AT_ONCE]
        votes[..., some] = _votes(planes, painted, moves, nearness, corners[:, some], steps)
    whole = votes.reshape(_TILE, _TILE, *counts).transpose(2, 0, 3, 1).reshape(counts * _TILE)
    return np.asarray(whole[: shape[0], : shape[1]])


def _finite(plane: Array) -> Array:
    return np.nan_to_num(plane.astype(np.float32), copy=False, posinf=0, neginf=0)


def _share(mask: Array, corners: Array, moves: Array) -> Array:
    """How much is painted of the box that the pixels of each tile search."""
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
    nearness: Sequence[float],
    corners: Array,
    steps: tuple[float, ...],
) -> Array:
    """(row, column, tile), for the tiles at these (2, tiles) corners."""
    wider = corners - _PATCH_REACH
    side = _TILE + 2 * _PATCH_REACH
    here = [_moved_tiles(each, wider, side, np.zeros((1, 2), int)) for each in planes]
    squares = []
    signs = []
    for each, own in zip(painted, moves, strict=True):
        signs.append(_moved_tiles(each.signs, corners, _TILE, own))
        gaps = (
            np.square((_moved_tiles(there, wider, side, own) - tiles) / spread)
            for there, tiles, spread in zip(each.channels, here, each.spreads, strict=True)
        )
        squares.append(reduce(np.add, gaps))
    down, across = (_blurring(_PATCH_SIGMA / step) for step in steps)
    unlike = down @ np.reshape(squares, (*moves.shape[:2], side, -1))
    unlike = across @ unlike.reshape(*moves.shape[:2], _TILE, side, -1)
    weights = np.exp(unlike * (-1 / (unlike.min(axis=(0, 1)) + np.float32(1e-3))))
    shares = np.array(nearness, np.float32) / sum(nearness)
    said, total, plain = (
        np.einsum("s,s...->...", shares, each)
        for each in (
            (weights * signs).sum(axis=1),
            weights.sum(axis=1),
            np.mean(signs, 1, np.float32),
        )
    )
    return np.asarray(said / total - _PLAIN_SHARE * plain)


@cache
def _blurring(sigma: float) -> Array:
    """The matrix that blurs a line of a tile with its margin, and leaves the tile's own pixels."""
    gaps = np.arange(-_PATCH_REACH, _TILE + _PATCH_REACH) - np.arange(_TILE)[:, None]
    bells = np.exp(-0.5 * (gaps / sigma) ** 2) * (np.abs(gaps) <= min(_PATCH_REACH, 4 * sigma))
    return np.asarray(bells / bells.sum(axis=1, keepdims=True), np.float32)


def _moved_tiles(plane: Array, corners: Array, side: int, moves: Array) -> Array:
    """(move, row, column, tile): what each move brings into each tile. Edges are repeated."""
    most = moves.max(axis=0)
    span = side + np.ptp(moves, axis=0)
    rows, columns = (
        (np.arange(span[axis])[:, None] + corners[axis] - most[axis]).clip(0, plane.shape[axis] - 1)
        for axis in range(2)
    )
    windows = sliding_window_view(plane[rows[:, None], columns], (side, side), (0, 1))
    return np.asarray(np.moveaxis(windows, 2, -1)[*(most - moves).T])
