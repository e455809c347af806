"""The parts of a shape that move on their own between two painted slices.

Blending two signed distances keeps only what the outlines have in common. The branches of a fork,
a wall that narrows and a part that moves by more than its thickness have nothing in common.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_segscope.core import progress
from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.refine.correspondence import (
    MIN_BRANCH_SHARE,
    SlicePieces,
    corresponding_groups,
)
from napari_segscope.refine.transport import Transport

# A part may bulge this many pixels beyond its painted outlines. All the limits here were chosen by
# hand.
MARGIN = 6
# Outlines that overlap with at least this Dice coefficient are simply blended.
MIN_OVERLAP = 0.6
# A part is moved separately only if that keeps this much more of its area half way between the
# slices than blending does, as a fraction of the area.
MIN_GAIN = 0.15
# An "arm" is a thin part that reaches this many times its own thickness beyond the outline on the
# other slice.
MIN_ARM_LENGTH = 1.5
# Pixels within this many pixels of that outline belong to no arm. They are drawing jitter, which
# would join all the arms into one.
MIN_ARM_GAP = 1.5


class MovedPart(NamedTuple):
    """A part on one slice between the painted ones."""

    depth: Array
    """The signed distance to the part's outline, positive inside."""
    sources: tuple[Array, Array]
    """For each of the two painted slices, the (2, Y, X) indices from which each pixel comes."""


class MovingPart:
    """Pixels of two painted slices that turn into one another, in a box around them."""

    def __init__(
        self, first: Array, last: Array, shape: tuple[int, ...], steps: tuple[float, ...]
    ) -> None:
        pixels = np.concatenate([first, last])
        tight = tuple(map(slice, pixels.min(axis=0), pixels.max(axis=0) + 1))
        self.box: Box = expand_box(tight, MARGIN, (1, 1), shape)
        corner = [side.start for side in self.box]
        self.masks = np.zeros((2, *(side.stop - side.start for side in self.box)), bool)
        self.masks[0, *(first - corner).T] = True
        self.masks[1, *(last - corner).T] = True
        self._steps = steps
        self._root_areas = np.sqrt([len(first), len(last)])

    def at(self, fraction: float) -> MovedPart:
        """Return the part at this fraction of the way, with at least its interpolated area."""
        sources = self._transport.sources(fraction)
        depth = self._blended(sources, fraction)
        # If the part has become too small, all depths are raised until `area` of them are positive.
        area = self._area(fraction)
        lowest_needed = np.partition(depth, -area, axis=None)[-area]
        return MovedPart(depth - min(lowest_needed - 0.01, 0), sources)

    def is_lost_by_blending(self, shift: Array) -> bool:
        """Return whether the part needs its own motion, given that the label moves by `shift`."""
        first, last = self.masks
        on_track = ndimage.shift(first, shift, order=0)
        n_untouched = (
            _untouched_pieces(on_track, last).sum() + _untouched_pieces(last, on_track).sum()
        )
        if n_untouched >= MIN_BRANCH_SHARE * self.masks.sum() / 2:
            return True
        if (on_track & last).sum() >= MIN_OVERLAP * self.masks.sum() / 2:
            return False
        blended = ndimage.shift(self._depths[0], shift, order=0, mode="nearest") + self._depths[1]
        needed = (blended > 0).sum() + MIN_GAIN * self._area(0.5)
        if needed >= self._area(0.5):
            return False
        return bool((self._blended(self._transport.sources(0.5), 0.5) > 0).sum() > needed)

    def _area(self, fraction: float) -> int:
        return round(float(np.interp(fraction, [0, 1], self._root_areas)) ** 2)

    def _blended(self, sources: tuple[Array, Array], fraction: float) -> Array:
        first, last = (
            ndimage.map_coordinates(depth, indices, order=1, mode="nearest")
            for depth, indices in zip(self._depths, sources, strict=True)
        )
        return np.asarray(first + fraction * (last - first))

    @cached_property
    def _depths(self) -> list[Array]:
        return [signed_distance(mask, self._steps) for mask in self.masks]

    @cached_property
    def _transport(self) -> Transport:
        return Transport(self.masks[0], self.masks[1], self._steps)


def moving_parts(
    masks: Array, shift: Array, distance: float, steps: tuple[float, ...]
) -> list[MovingPart]:
    """Return the parts of (2, Y, X) masks that blending would lose. The whole moves by `shift`."""
    parts = _groups_lost_by_blending(masks, shift, distance, steps, branching=True)
    rest = masks.copy()
    for part in parts:
        rest[:, *part.box] &= ~part.masks
    arms = np.array([_arms(rest[0], rest[1], -shift, steps), _arms(rest[1], rest[0], shift, steps)])
    return parts + _groups_lost_by_blending(arms, shift, distance, steps, branching=False)


def _groups_lost_by_blending(
    masks: Array, shift: Array, distance: float, steps: tuple[float, ...], *, branching: bool
) -> list[MovingPart]:
    if not masks.any(axis=(1, 2)).all():
        return []
    first, last = (SlicePieces(mask, steps) for mask in masks)
    parts = []
    for pixels in corresponding_groups(first, last, shift, distance, branching=branching):
        progress.checkpoint()
        part = MovingPart(*pixels, masks.shape[1:], steps)
        if part.is_lost_by_blending(shift):
            parts.append(part)
    return parts


def _arms(mask: Array, other: Array, shift: Array, steps: tuple[float, ...]) -> Array:
    """Return the thin parts of a mask that reach far from `other` moved by `shift`."""
    other = ndimage.shift(other, shift, order=0)
    distances = distance_transform((~other).astype(np.float32), steps)
    beyond = mask & (distances > MIN_ARM_GAP) & ~_untouched_pieces(mask, other)
    pieces, count = ndimage.label(beyond, np.ones((3, 3)))
    lengths = np.zeros(count + 1, np.float32)
    depths = np.zeros(count + 1, np.float32)
    np.maximum.at(lengths, pieces[beyond], distances[beyond])
    inner_distances = distance_transform(mask.astype(np.float32), steps)
    np.maximum.at(depths, pieces[beyond], inner_distances[beyond])
    return np.asarray((lengths > MIN_ARM_LENGTH * 2 * depths)[pieces])


def _untouched_pieces(mask: Array, other: Array) -> Array:
    """Return the pieces of a mask that do not touch the other."""
    pieces, count = ndimage.label(mask, np.ones((3, 3)))
    is_touched = np.zeros(count + 1, bool)
    is_touched[pieces[mask & other]] = True
    return np.asarray(mask & ~is_touched[pieces])


def signed_distance(mask: Array, steps: tuple[float, ...]) -> Array:
    """Return the distance to a mask's outline, positive inside."""
    inside, outside = (
        distance_transform(each.astype(np.float32, order="C"), steps) for each in (mask, ~mask)
    )
    return np.where(mask, inside - 0.5, 0.5 - outside)
