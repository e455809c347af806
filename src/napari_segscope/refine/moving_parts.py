"""The parts of an outline that go a way of their own from one painted slice to the next.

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

# In pixels: room for a part to bulge beyond its painted outlines.
MARGIN = 6
# Outlines that overlap by this Dice are left to the blend.
MIN_OVERLAP = 0.6
# A part is carried only if that keeps this much more of its area half way than the blend does.
MIN_GAIN = 0.15
# An arm reaches this many times its own thickness beyond the outline on the other slice.
MIN_ARM_LENGTH = 1.5
# In pixels. What is nearer to that outline is its jitter, which would join all arms into one.
MIN_ARM_GAP = 1.5


class MovedPart(NamedTuple):
    """A part on one slice between the painted ones."""

    depth: Array
    sources: tuple[Array, Array]
    """Where each pixel lies on the two painted slices."""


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

    def at(self, share: float) -> MovedPart:
        """The part at this share of the way, with no less than the area that it should have."""
        sources = self._transport.sources(share)
        depth = self._blended(sources, share)
        shortfall = np.partition(depth, -self._area(share), axis=None)[-self._area(share)]
        return MovedPart(depth - min(shortfall - 0.01, 0), sources)

    def is_lost_by_blending(self, shift: Array) -> bool:
        """Whether it fares better alone than on a common track that leads by `shift`."""
        first, last = self.masks
        on_track = ndimage.shift(first, shift, order=0)
        stranded = _stranded(on_track, last).sum() + _stranded(last, on_track).sum()
        if stranded >= MIN_BRANCH_SHARE * self.masks.sum() / 2:
            return True
        if (on_track & last).sum() >= MIN_OVERLAP * self.masks.sum() / 2:
            return False
        blended = ndimage.shift(self._depths[0], shift, order=0, mode="nearest") + self._depths[1]
        needed = (blended > 0).sum() + MIN_GAIN * self._area(0.5)
        if needed >= self._area(0.5):
            return False
        return bool((self._blended(self._transport.sources(0.5), 0.5) > 0).sum() > needed)

    def _area(self, share: float) -> int:
        return round(float(np.interp(share, [0, 1], self._root_areas)) ** 2)

    def _blended(self, sources: tuple[Array, Array], share: float) -> Array:
        first, last = (
            ndimage.map_coordinates(depth, indices, order=1, mode="nearest")
            for depth, indices in zip(self._depths, sources, strict=True)
        )
        return np.asarray(first + share * (last - first))

    @cached_property
    def _depths(self) -> list[Array]:
        return [signed_distance(mask, self._steps) for mask in self.masks]

    @cached_property
    def _transport(self) -> Transport:
        return Transport(self.masks[0], self.masks[1], self._steps)


def moving_parts(
    masks: Array, shift: Array, distance: float, steps: tuple[float, ...]
) -> list[MovingPart]:
    """Those of (2, Y, X) masks `distance` apart, which as a whole move by `shift` pixels."""
    parts = _lost_groups(masks, shift, distance, steps, branching=True)
    rest = masks.copy()
    for part in parts:
        rest[:, *part.box] &= ~part.masks
    arms = np.array([_arms(rest[0], rest[1], -shift, steps), _arms(rest[1], rest[0], shift, steps)])
    return parts + _lost_groups(arms, shift, distance, steps, branching=False)


def _lost_groups(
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
    """The thin stretches of a mask that lead far from the other, once that is moved by `shift`."""
    other = ndimage.shift(other, shift, order=0)
    away = distance_transform((~other).astype(np.float32), steps)
    beyond = mask & (away > MIN_ARM_GAP) & ~_stranded(mask, other)
    pieces, count = ndimage.label(beyond, np.ones((3, 3)))
    lengths = np.zeros(count + 1, np.float32)
    depths = np.zeros(count + 1, np.float32)
    np.maximum.at(lengths, pieces[beyond], away[beyond])
    np.maximum.at(
        depths, pieces[beyond], distance_transform(mask.astype(np.float32), steps)[beyond]
    )
    return np.asarray((lengths > MIN_ARM_LENGTH * 2 * depths)[pieces])


def _stranded(mask: Array, other: Array) -> Array:
    """The pieces of a mask that do not touch the other."""
    pieces, count = ndimage.label(mask, np.ones((3, 3)))
    is_touched = np.zeros(count + 1, bool)
    is_touched[pieces[mask & other]] = True
    return np.asarray(mask & ~is_touched[pieces])


def signed_distance(mask: Array, steps: tuple[float, ...]) -> Array:
    """The distance to a mask's outline, positive inside."""
    inside, outside = (
        distance_transform(each.astype(np.float32, order="C"), steps) for each in (mask, ~mask)
    )
    return np.where(mask, inside - 0.5, 0.5 - outside)
