"""One outline turning into the next, from slice to slice."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy import ndimage

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.refine.moving_parts import MovingPart, moving_parts, signed_distance
from napari_segscope.refine.patch_votes import PaintedSlice, patch_votes

# In pixels.
BLUR_SIGMA = 0.8
# How far the image may move an outline, in distances to the painted slices.
IMAGE_WEIGHT = 0.8


class Morph:
    """The shapes between the `keys` of a (slices, Y, X) mask, as depths: positive inside.

    Each key's signed distance is moved onto a common track and interpolated by monotone cubics.
    The parts that this would lose are added, each carried along a way of its own.
    """

    def __init__(
        self, mask: Array, keys: list[int], steps: tuple[float, ...], channels: Sequence[Array]
    ) -> None:
        self._mask = mask
        self._keys = keys
        self._channels = channels
        self._pixel = min(steps[1:])
        self._slice_step = steps[0] / self._pixel
        self._steps = tuple(step / self._pixel for step in steps[1:])

    def between(self, first: int, last: int) -> Iterator[tuple[int, Array]]:
        """Each slice between two neighbouring keys, with its depths."""
        from scipy.interpolate import PchipInterpolator  # which is slow to load

        progress.report("Filling between slices", first / len(self._mask))
        place = self._keys.index(first)
        keys = self._keys[max(place - 1, 0) : place + 3]
        masks = self._mask[keys]
        track = np.cumsum([(0, 0), *(_movement(a, b) for a, b in pairwise(masks))], axis=0)
        track -= track[keys.index(first)]

        ends = masks[keys.index(first) :][:2]
        shift = np.rint(track[keys.index(last)]).astype(int)
        parts = moving_parts(ends, shift, (last - first) * self._slice_step, self._steps)

        # Room for every outline on the track, so that none is cut off.
        room = np.ceil(np.abs(track).max(axis=0)).astype(int)
        margins = np.c_[room, room]
        inner = tuple(map(slice, room, room + masks.shape[1:]))
        depths = [np.pad(signed_distance(each, self._steps), margins, "edge") for each in masks]
        shape_at = PchipInterpolator(keys, list(map(_shifted, depths, -track)))
        place_at = PchipInterpolator(keys, track)
        painted = [
            PaintedSlice.of(mask, [each[key] for each in self._channels])
            for mask, key in zip(ends, (first, last), strict=True)
        ]

        def depth_on(index: int) -> Array:
            depth = _shifted(shape_at(index).astype(np.float32), place_at(index))[inner]
            if self._channels:
                planes = [each[index] for each in self._channels]
                ways = place_at(index) - place_at([first, last])
                depth += self._pull(planes, painted, ways, index - first, last - index)
            blurred = gaussian_blur(depth.copy(), self._steps, BLUR_SIGMA)
            is_thin = (depth > 0) & ~_with_neighbours(blurred > 0)
            depth = np.where(is_thin, depth, blurred)
            for part in parts:
                own = self._depth_of_part(part, first, index, last)
                depth[part.box] = np.maximum(depth[part.box], own)
            return depth * self._pixel

        return enumerate(run_each(depth_on, range(first + 1, last)), first + 1)

    def _depth_of_part(self, part: MovingPart, first: int, index: int, last: int) -> Array:
        moved = part.at((index - first) / (last - first))
        if not self._channels:
            return moved.depth
        channels = [each[:, *part.box] for each in self._channels]
        painted = [
            PaintedSlice.of(mask, [each[key] for each in channels]).warped(sources)
            for mask, key, sources in zip(part.masks, (first, last), moved.sources, strict=True)
        ]
        planes = [each[index] for each in channels]
        pull = self._pull(planes, painted, np.zeros((2, 2)), index - first, last - index)
        return np.asarray(moved.depth + gaussian_blur(pull.copy(), self._steps, BLUR_SIGMA))

    def _pull(
        self, planes: list[Array], painted: list[PaintedSlice], ways: Array, past: int, to_go: int
    ) -> Array:
        """What the image adds to the depths, so many slices after one key and before the next."""
        away = math.sqrt(past * to_go) * self._slice_step
        votes = patch_votes(planes, painted, ways, (to_go, past), away, self._steps)
        return np.asarray(IMAGE_WEIGHT * away * votes)


def _shifted(values: Array, by: Array) -> Array:
    """As `ndimage.shift` of order 1 with the nearest edge, in a tenth of its time."""
    for axis, way in enumerate(by.tolist()):
        sources = np.arange(values.shape[axis]) - math.floor(way)
        part = way % 1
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
