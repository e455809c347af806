"""Interpolate one label's shape between painted slices, through signed distance maps.

A key slice is a painted slice. The track is the position of the shape on each key slice.
"""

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

# The interpolated distances are smoothed by a Gaussian of this many pixels. Chosen by hand.
BLUR_SIGMA = 0.8
# The image may move an outline by this fraction of the slice's distance from the painted slices.
# Chosen by hand.
IMAGE_WEIGHT = 0.8


class ShapeInterpolator:
    """The shapes between the `key_slices` of a (slices, Y, X) mask, as signed distances.

    A signed distance, or "depth", is positive inside the shape. The key slices' distances are
    aligned along the track of the shape's centre, and interpolated by monotone cubics. Parts that
    this would lose, such as the branches of a fork, are moved separately and added.
    """

    def __init__(
        self,
        mask: Array,
        key_slices: list[int],
        steps: tuple[float, ...],
        channels: Sequence[Array],
    ) -> None:
        self._mask = mask
        self._key_slices = key_slices
        self._channels = channels
        self._pixel = min(steps[1:])
        self._slice_step = steps[0] / self._pixel
        self._steps = tuple(step / self._pixel for step in steps[1:])

    def between(self, first: int, last: int) -> Iterator[tuple[int, Array]]:
        """Return the index and the depths of each slice between two neighbouring key slices."""
        # This import is slow, so it waits until it is needed.
        from scipy.interpolate import PchipInterpolator

        progress.report("Filling between slices", first / len(self._mask))
        place = self._key_slices.index(first)
        # The cubics need one more key slice on each side of the gap.
        key_slices = self._key_slices[max(place - 1, 0) : place + 3]
        masks = self._mask[key_slices]
        movements = [_movement(before, after) for before, after in pairwise(masks)]
        track = np.cumsum([(0, 0), *movements], axis=0)
        track -= track[key_slices.index(first)]

        ends = masks[key_slices.index(first) :][:2]
        shift = np.rint(track[key_slices.index(last)]).astype(int)
        parts = moving_parts(ends, shift, (last - first) * self._slice_step, self._steps)

        # The padding keeps every outline whole when it is shifted along the track.
        padding = np.ceil(np.abs(track).max(axis=0)).astype(int)
        margins = np.c_[padding, padding]
        inner = tuple(map(slice, padding, padding + masks.shape[1:]))
        depths = [np.pad(signed_distance(each, self._steps), margins, "edge") for each in masks]
        shape_at = PchipInterpolator(key_slices, list(map(_shifted, depths, -track)))
        place_at = PchipInterpolator(key_slices, track)
        painted = [
            PaintedSlice.of(mask, [each[key] for each in self._channels])
            for mask, key in zip(ends, (first, last), strict=True)
        ]

        def depth_on(index: int) -> Array:
            depth = _shifted(shape_at(index).astype(np.float32), place_at(index))[inner]
            if self._channels:
                planes = [each[index] for each in self._channels]
                displacements = place_at(index) - place_at([first, last])
                depth += self._image_term(
                    planes, painted, displacements, index - first, last - index
                )
            blurred = gaussian_blur(depth.copy(), self._steps, BLUR_SIGMA)
            # The blur would erase thin structures, so those keep their unblurred depths.
            is_thin = (depth > 0) & ~_dilated(blurred > 0)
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
        image_term = self._image_term(
            planes, painted, np.zeros((2, 2)), index - first, last - index
        )
        return np.asarray(moved.depth + gaussian_blur(image_term.copy(), self._steps, BLUR_SIGMA))

    def _image_term(
        self,
        planes: list[Array],
        painted: list[PaintedSlice],
        displacements: Array,
        n_after_first: int,
        n_before_last: int,
    ) -> Array:
        """Return the image's correction to the depths on a slice between two key slices."""
        key_distance = math.sqrt(n_after_first * n_before_last) * self._slice_step
        votes = patch_votes(
            planes,
            painted,
            displacements,
            (n_before_last, n_after_first),
            key_distance,
            self._steps,
        )
        return np.asarray(IMAGE_WEIGHT * key_distance * votes)


def _shifted(values: Array, by: Array) -> Array:
    """Do `ndimage.shift` with order 1 and mode "nearest", in a tenth of the time."""
    for axis, displacement in enumerate(by.tolist()):
        sources = np.arange(values.shape[axis]) - math.floor(displacement)
        fraction = displacement % 1
        near, far = (values.take(sources - n, axis, mode="clip") for n in (0, 1))
        values = near + fraction * (far - near)
    return values


def _dilated(mask: Array) -> Array:
    """Dilate a mask with a 3 x 3 square."""
    wider = np.pad(mask, 1)
    rows = wider[:-2] | wider[1:-1] | wider[2:]
    return np.asarray(rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:])


def _movement(first: Array, second: Array) -> Array:
    """Return the shift between two masks' centroids, scaled by how much it improves their overlap.

    A shape that only grows on one side is then not taken to have moved.
    """
    displacement = np.subtract(ndimage.center_of_mass(second), ndimage.center_of_mass(first))
    moved = ndimage.shift(first, np.rint(displacement), order=0)
    smaller = min(first.sum(), second.sum())
    # These count the pixels of the smaller mask that do not overlap, before and after the shift.
    before, after = (smaller - (each & second).sum() for each in (first, moved))
    return np.asarray(displacement * np.sqrt(max(1 - (after + 1) / (before + 2), 0)))
