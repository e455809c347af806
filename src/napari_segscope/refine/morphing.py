"""One outline turning into the next, from slice to slice."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy import ndimage

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.refine.patch_votes import PaintedSlice, patch_votes

_BLUR = 0.8
"""In pixels."""
_SAY = 0.8
"""How far the image may move an outline, in distances to the painted slices."""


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
        from scipy.interpolate import PchipInterpolator  # which is slow to load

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
        painted = [
            PaintedSlice.of(self._mask[key], [each[key] for each in self._channels])
            for key in (first, last)
        ]

        def depth_on(index: int) -> Array:
            depth = _shifted(shape_at(index).astype(np.float32), place_at(index))[inner]
            if self._channels:
                ways = place_at(index) - place_at([first, last])
                away = np.sqrt((index - first) * (last - index)) * self._slice_step
                planes, nearness = (
                    [each[index] for each in self._channels],
                    (last - index, index - first),
                )
                depth += (
                    _SAY * away * patch_votes(planes, painted, ways, nearness, away, self._steps)
                )
            blurred = gaussian_blur(depth.copy(), self._steps, _BLUR)
            is_thin = (depth > 0) & ~_with_neighbours(blurred > 0)
            return np.where(is_thin, depth, blurred) * self._pixel

        progress.report("Filling between slices", first / len(self._mask))
        depths = run_chunks(lambda k, _: depth_on(first + 1 + k), last - first - 1, 1)
        return enumerate(depths, first + 1)


def _signed_distance(mask: Array, steps: tuple[float, ...]) -> Array:
    inside, outside = (
        distance_transform(each.astype(np.float32, order="C"), steps) for each in (mask, ~mask)
    )
    return np.where(mask, inside - 0.5, 0.5 - outside)


def _shifted(values: Array, by: Array) -> Array:
    """As `ndimage.shift` of order 1 with the nearest edge, in a tenth of its time."""
    for axis, way in enumerate(by.tolist()):
        sources, part = np.arange(values.shape[axis]) - math.floor(way), way % 1
        near, far = (values.take(sources - n, axis, mode="clip") for n in (0, 1))
        values = near + part * (far - near)
    return values


def _with_neighbours(mask: Array) -> Array:
    wider = np.pad(mask, 1)
    rows = wider[:-2] | wider[1:-1] | wider[2:]
    return np.asarray(rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:])


def _movement(first: Array, second: Array) -> Array:
    """The way from one centroid to the next, as far as moving explains how the outlines differ."""
    way = np.subtract(ndimage.center_of_mass(second), ndimage.center_of_mass(first))
    moved = ndimage.shift(first, np.rint(way), order=0)
    smaller = min(first.sum(), second.sum())
    before, after = (smaller - (each & second).sum() for each in (first, moved))
    return np.asarray(way * np.sqrt(max(1 - (after + 1) / (before + 2), 0)))
