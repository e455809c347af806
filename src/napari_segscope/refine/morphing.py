"""One outline turning into the next, from slice to slice."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.interpolate import PchipInterpolator

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.distance_transform import distance_transform

_BLUR = 0.8
"""In pixels, of the outline and of the patches that are compared."""
_SEARCH = 3
"""How many places to each side a pixel looks for its like on a painted slice."""
_SAY = 0.8
"""How far the image may move an outline, in distances to the painted slices."""
_MOST_THREADS = 4
"""Each holds some hundred copies of a slice."""
_PLAIN_SHARE = 0.75
"""So much is taken off of the vote that a blank image would give, which the shape holds already."""


class Morph:
    """The shapes between the `keys` of a (slices, Y, X) mask, as depths: positive inside.

    Each key's signed distance is moved onto a common track and interpolated by monotone cubics.
    """

    def __init__(
        self, mask: Array, keys: list[int], steps: tuple[float, ...], channels: Sequence[Array]
    ) -> None:
        self._mask, self._keys, self._channels = mask, keys, channels
        self._pixel = min(steps[1:])
        self._slice_step, *in_plane = (step / self._pixel for step in steps)
        self._steps = tuple(in_plane)

    def between(self, first: int, last: int) -> Iterator[tuple[int, Array]]:
        """Each slice between two neighbouring keys, with its depths."""
        place = self._keys.index(first)
        keys = self._keys[max(place - 1, 0) : place + 3]
        masks = self._mask[keys]
        track = np.cumsum([(0, 0), *(_movement(a, b) for a, b in pairwise(masks))], axis=0)
        track -= track[keys.index(first)]
        # Room for every outline on the track, so that none is cut off.
        room = np.ceil(np.abs(track).max(axis=0)).astype(int)
        margins, inner = np.c_[room, room], tuple(map(slice, room, room + masks.shape[1:]))
        depths = [np.pad(_signed_distance(each, self._steps), margins, "edge") for each in masks]
        shape_at = PchipInterpolator(keys, list(map(_shifted, depths, -track)))
        place_at = PchipInterpolator(keys, track)

        def depth_on(index: int) -> Array:
            depth = _shifted(shape_at(index), place_at(index))[inner].astype(np.float32)
            if self._channels:
                ways = place_at(index) - place_at([first, last])
                away = np.sqrt((index - first) * (last - index)) * self._slice_step
                depth += _SAY * away * self._votes(index, first, last, ways, away)
            blurred = gaussian_blur(depth.copy(), self._steps, _BLUR)
            is_thin = (depth > 0) & ~ndimage.binary_dilation(blurred > 0, np.ones((3, 3)))
            return np.where(is_thin, depth, blurred) * self._pixel

        progress.report("Filling between slices", first / len(self._mask))
        depths = run_chunks(
            lambda k, _: depth_on(first + 1 + k), last - first - 1, 1, _MOST_THREADS
        )
        return enumerate(depths, first + 1)

    def _votes(self, index: int, first: int, last: int, ways: Array, away: float) -> Array:
        """From -1 to 1: whether the patches like each pixel's are painted (Coupé et al. 2011)."""
        stride = np.maximum(np.rint(away / _SEARCH / np.array(self._steps)), 1)
        offsets = np.array(list(product(range(-_SEARCH, _SEARCH + 1), repeat=2))) * stride
        shape = self._mask.shape[1:]
        unlike = np.zeros((2, len(offsets), *shape), np.float32)
        signs = np.empty(unlike.shape, np.int8)
        for side, key in enumerate((first, last)):
            moves = np.rint(offsets + ways[side]).astype(int)
            signs[side] = _moved_copies(2 * self._mask[key].astype(np.int8) - 1, moves)
            for channel in self._channels:
                pair = channel[[key, index]].astype(np.float32)
                there, here = np.where(np.isfinite(pair), pair, 0)
                spread = np.abs(there - np.median(there)).mean() or 1
                unlike[side] += np.square((_moved_copies(there, moves) - here) / spread)
        gaussian_blur(unlike, self._steps, _BLUR)
        weights = np.exp(-unlike / (unlike.min(axis=(0, 1)) + np.float32(1e-3)))
        nearness = np.array([last - index, index - first], np.float32).reshape(2, 1, 1, 1)
        weights *= nearness
        votes = (weights * signs).sum(axis=(0, 1)) / weights.sum(axis=(0, 1))
        plain = (nearness * signs).mean(axis=(0, 1)) / nearness.mean()
        return np.asarray(votes - _PLAIN_SHARE * plain)


def _signed_distance(mask: Array, steps: tuple[float, ...]) -> Array:
    inside, outside = (
        distance_transform(each.astype(np.float32, order="C"), steps) for each in (mask, ~mask)
    )
    return np.where(mask, inside - 0.5, 0.5 - outside)


def _shifted(values: Array, by: Array) -> Array:
    return np.asarray(ndimage.shift(values, by, order=1, mode="nearest"))


def _moved_copies(values: Array, moves: Array) -> Array:
    room = np.abs(moves).max(axis=0)
    padded = np.pad(values, np.c_[room, room], "edge")
    return np.asarray(sliding_window_view(padded, values.shape)[*(room - moves).T])


def _movement(first: Array, second: Array) -> Array:
    """The way from one centroid to the next, as far as moving explains how the outlines differ."""
    way = np.subtract(ndimage.center_of_mass(second), ndimage.center_of_mass(first))
    moved = ndimage.shift(first, np.rint(way), order=0)
    smaller = min(first.sum(), second.sum())
    before, after = (smaller - (each & second).sum() for each in (first, moved))
    return np.asarray(way * np.sqrt(max(1 - (after + 1) / (before + 2), 0)))
