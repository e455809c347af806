"""Putting the corrections of one box into labels that are larger than memory."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from skimage.util import map_array

from napari_segscope.core import lazy
from napari_segscope.core.grid import Box, box_shape, overlap, relative, whole_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.tasks import run_tasks

# The labels are read, and their patched copy is worked out, in squares of this many pixels a side.
_TILE_SIDE = 2048


@dataclass(frozen=True, eq=False)
class Patch:
    """New labels for some pixels of a box."""

    box: Box
    is_changed: Array
    labels: Array
    """Of the whole box."""


@dataclass(frozen=True, eq=False)
class Copied:
    """A copy of one box of some labels, as it was when the two last agreed."""

    box: Box
    pixels: Array
    ids: dict[int, int] = field(default_factory=dict)
    """For each label that the copy has had, the one that it has in the whole."""

    def patch_for(
        self, corrected: Array, whole: Any, *, are_objects: bool
    ) -> "tuple[Patch, Copied]":
        """What has changed on the copy since, and how it stands once that is in the whole.

        A new object needs a label that no other has, and only then is all of the whole read.
        """
        ids = {each: each for each in [0, *np.unique(self.pixels).tolist()]} | self.ids
        new = [each for each in np.unique(corrected).tolist() if each not in ids]
        if new and are_objects:
            first_free = max(_highest_label(whole), *ids.values()) + 1
            ids |= {each: first_free + index for index, each in enumerate(new)}
        else:
            ids |= {each: each for each in new}
        labels = map_array(corrected, np.array(list(ids)), np.array(list(ids.values())))
        return Patch(self.box, corrected != self.pixels, labels), Copied(self.box, corrected, ids)


def patched(levels: list[Any], patch: Patch) -> list[Array]:
    """A pyramid of labels with the patch in each level. Nothing is read, and it stays lazy."""
    dtype = levels[0].dtype
    if patch.labels.max() > np.iinfo(dtype).max:
        dtype = np.min_scalar_type(int(patch.labels.max()))
    arrays = []
    for level in levels:
        steps = np.rint(np.divide(levels[0].shape, level.shape)).astype(int).tolist()
        read = partial(_read_patched, level, _sampled(patch, steps, dtype), dtype)
        arrays.append(lazy.lazy_array(read, level.shape, dtype, _chunk_sides(level)))
    return arrays


def _chunk_sides(labels: Any) -> list[int]:
    """Those of the file, so that a view reads no more than it did."""
    sides = lazy.chunk_shape(labels)
    return [*sides[:-2], *(max(side, lazy.LEAST_CHUNK_SIDE) for side in sides[-2:])]


def _highest_label(labels: Any) -> int:
    sides = (*lazy.chunk_shape(labels)[:-2], _TILE_SIDE, _TILE_SIDE)
    tiles = lazy.tiles_of(whole_box(labels.shape), sides)
    return max(run_tasks("Looking for free labels", partial(_highest_in, labels), tiles))


def _highest_in(labels: Any, tile: Box) -> int:
    return int(lazy.read_box(labels, tile).max())


def _sampled(patch: Patch, steps: list[int], dtype: Any) -> Patch:
    """The patch of a level that holds every so many pixels, from the first on."""
    sides = list(zip(patch.box, steps, strict=True))
    taken = tuple(slice(-side.start % step, None, step) for side, step in sides)
    box = tuple(slice(-(-side.start // step), -(-side.stop // step)) for side, step in sides)
    return Patch(box, patch.is_changed[taken], patch.labels[taken].astype(dtype))


def _read_patched(level: Any, patch: Patch, dtype: Any, box: Box) -> Array:
    labels = lazy.read_box(level, box).astype(dtype)
    shared = overlap(box, patch.box)
    if 0 not in box_shape(shared):
        own = relative(shared, patch.box)
        np.copyto(labels[relative(shared, box)], patch.labels[own], where=patch.is_changed[own])
    return labels
