"""Putting the corrections of one box into labels that are larger than memory.

A person edits a copy of one box (`BoxCopy`). The edits become a `LabelPatch`, which is laid over
the large labels whenever they are read.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from skimage.util import map_array

from napari_segscope.core import lazy
from napari_segscope.core.grid import Box, box_shape, overlap, relative, whole_box
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.object_names import POSITIVE, call_of, scored_class, without_calls
from napari_segscope.core.parameters import Array
from napari_segscope.core.tasks import run_tasks

# The labels are searched for their highest id in square tiles of this many pixels per side.
_TILE_SIDE = 2048
_UNNAMED = LabelClass("")


@dataclass(frozen=True, eq=False)
class LabelPatch:
    """New labels for some pixels of a box."""

    box: Box
    is_changed: Array
    labels: Array
    """The labels of the whole box, of which only the changed pixels are used."""


@dataclass(frozen=True, eq=False)
class BoxCopy:
    """A copy of one box of large labels, as it was when it last agreed with those labels."""

    box: Box
    pixels: Array
    ids: dict[int, int] = field(default_factory=dict)
    """For each label that the copy has had, the corresponding label in the whole image."""
    classes: dict[int, LabelClass] = field(default_factory=dict)
    """The class of each object, by the copy's labels."""

    def patch_for(
        self, corrected: Array, whole: Any, *, are_objects: bool
    ) -> "tuple[LabelPatch, BoxCopy]":
        """Return the changes in `corrected` as a patch, and the copy once the patch is applied.

        A new object needs a label that no other object has. Only then are the `whole` labels read.
        """
        ids = {each: each for each in [0, *np.unique(self.pixels).tolist()]} | self.ids
        # A label with no unchanged pixel was deleted, and a new object in the copy may reuse it.
        # The deleted object may continue beyond the box, so the new one needs another id.
        gone = np.setdiff1d(self.pixels, self.pixels[corrected == self.pixels]).tolist()
        freed = set(gone) if are_objects else set()
        known = {0} | (ids.keys() - freed)
        new = [each for each in np.unique(corrected).tolist() if each not in known]
        if new and are_objects:
            first_free = max(_highest_label(whole), *ids.values()) + 1
            ids |= {each: first_free + index for index, each in enumerate(new)}
        else:
            ids |= {each: each for each in new}
        labels = map_array(corrected, np.array(list(ids)), np.array(list(ids.values())))
        patch = LabelPatch(self.box, corrected != self.pixels, labels)
        return patch, replace(self, pixels=corrected, ids=ids)

    def classes_after(
        self, later: "BoxCopy", whole: Mapping[int, LabelClass]
    ) -> dict[int, LabelClass]:
        """Return the classes of all objects after the `later` state of the copy is put back.

        An object that was not redrawn stays positive or negative as it was. The copy may hold only
        a part of that object, or be scored at another threshold than the rest.
        """
        is_changed = later.pixels != self.pixels
        redrawn = {*self.pixels[is_changed].tolist(), *later.pixels[is_changed].tolist()}
        # A call is the "Positive" or "Negative" that DAB scoring adds to the name of a class.
        is_scored = any(call_of(each.name) for each in whole.values())
        plain_before = without_calls(self.classes)
        plain = without_calls(later.classes)
        classes = dict(whole)
        for label in np.setdiff1d(later.pixels, [0]).tolist():
            own = plain.get(label, _UNNAMED)
            if label not in redrawn and own.name == plain_before.get(label, _UNNAMED).name:
                continue
            earlier = classes.pop(later.ids[label], _UNNAMED)
            called = later.classes.get(label, _UNNAMED) if label in redrawn else earlier
            call = call_of(called.name)
            if is_scored and call:
                own = scored_class(own, later.ids[label], is_positive=call == POSITIVE)
            if own.name:
                classes[later.ids[label]] = own
        return classes


def patch_pyramid(levels: list[Any], patch: LabelPatch) -> list[Array]:
    """Return a pyramid of labels with the patch in each level.

    Nothing is read, and it stays lazy.
    """
    dtype = levels[0].dtype
    if patch.labels.max() > np.iinfo(dtype).max:
        dtype = np.min_scalar_type(int(patch.labels.max()))
    arrays = []
    for level in levels:
        read = partial(_read_patched, level, downsample_patch(patch, levels[0], level), dtype)
        arrays.append(lazy.lazy_array(read, level.shape, dtype, _chunk_sides(level)))
    return arrays


def _chunk_sides(labels: Any) -> list[int]:
    """Return chunk sides like the file's, so that a view reads no more than it did unpatched."""
    sides = lazy.chunk_shape(labels)
    return [*sides[:-2], *(max(side, lazy.LEAST_CHUNK_SIDE) for side in sides[-2:])]


def _highest_label(labels: Any) -> int:
    sides = (*lazy.chunk_shape(labels)[:-2], _TILE_SIDE, _TILE_SIDE)
    tiles = lazy.tiles_of(whole_box(labels.shape), sides)
    return max(run_tasks("Looking for free labels", partial(_highest_in, labels), tiles))


def _highest_in(labels: Any, tile: Box) -> int:
    return int(lazy.read_box(labels, tile).max())


def downsample_patch(patch: LabelPatch, finest: Any, level: Any) -> LabelPatch:
    """Return the patch for a pyramid level that holds every n-th pixel of the finest level."""
    steps = np.rint(np.divide(finest.shape, level.shape)).astype(int).tolist()
    sides = list(zip(patch.box, steps, strict=True))
    taken = tuple(slice(-side.start % step, None, step) for side, step in sides)
    box = tuple(slice(-(-side.start // step), -(-side.stop // step)) for side, step in sides)
    # Another program's level may lack the last row or column.
    within = overlap(box, whole_box(level.shape))
    kept = relative(within, box)
    return LabelPatch(within, patch.is_changed[taken][kept], patch.labels[taken][kept])


def _read_patched(level: Any, patch: LabelPatch, dtype: Any, box: Box) -> Array:
    labels = lazy.read_box(level, box).astype(dtype)
    shared = overlap(box, patch.box)
    if 0 not in box_shape(shared):
        own = relative(shared, patch.box)
        new = patch.labels[own].astype(dtype)
        np.copyto(labels[relative(shared, box)], new, where=patch.is_changed[own])
    return labels
