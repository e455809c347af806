"""Merge the corrections on a region's copy back into the whole slide's labels.

A slide's labels are too large to edit in place. The user corrects a copy of one box of them, and
"Put back" merges that copy. In this module, `whole` is the layer with the labels of the whole
slide.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from napari.layers import Labels, Layer

from napari_segscope.annotation.box_edits import BoxCopy, LabelPatch, patch_pyramid
from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import NUMBERING_KINDS
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.autosave_copies import tiles_under
from napari_segscope.widgets.adapters.class_style import classes_of, set_classes
from napari_segscope.widgets.adapters.edit_tracker import Cause, tracker_of
from napari_segscope.widgets.adapters.edits import write_into
from napari_segscope.widgets.adapters.record import record_of


def whole_labels(copy: Layer | None) -> Labels | None:
    """Return the larger labels that this layer is a partial copy of, if it is one."""
    if copy is None or record_of(copy).edits.copied is None:
        return None
    part = record_of(copy).part_of
    return None if part is None else part.whole()


def corrected_copies(whole: Layer, layer_list: Sequence[Layer]) -> list[Labels]:
    """Return the partial copies of `whole` that hold corrections which `whole` lacks."""
    corrected = []
    for layer in layer_list:
        copied = record_of(layer).edits.copied
        if copied is None or whole_labels(layer) is not whole:
            continue
        if not np.array_equal(layer.data, copied.pixels) or classes_of(layer) != copied.classes:
            corrected.append(layer)
    return corrected


def agreeing_copies(whole: Layer, layer_list: Sequence[Layer]) -> list[Labels]:
    """Return the partial copies with no new corrections, which are safe once `whole` is saved."""
    corrected = corrected_copies(whole, layer_list)
    return [
        layer for layer in layer_list if whole_labels(layer) is whole and layer not in corrected
    ]


class CorrectionMerge:
    """A merge writes the corrections of one copy into the whole labels.

    Only the pixels that were changed on the copy are written, so copies may overlap. Call `work` on
    any thread, and then `write` on the GUI thread.
    """

    def __init__(self, copy: Labels, whole: Labels) -> None:
        copied = record_of(copy).edits.copied
        assert copied is not None
        if copy.data.shape != copied.pixels.shape:
            raise SegscopeError(f"{copy.name!r} has another size now, so it cannot be put back.")
        self._copy = copy
        self._whole = whole
        self._copied = copied
        self._corrected = np.array(copy.data)
        self._classes = classes_of(copy)
        self._pixels = layers.pixels(whole)
        self._revision = tracker_of(whole).revision
        self._are_objects = lineage.kind_of(whole) in NUMBERING_KINDS

    def work(self) -> tuple[LabelPatch, BoxCopy]:
        """Compute the patch. This may read all of the whole labels, to find unused label values."""
        return self._copied.patch_for(self._corrected, self._pixels, are_objects=self._are_objects)

    def write(self, patch: LabelPatch, copied: BoxCopy) -> None:
        """Write the patch into the whole layer. The layer's file is not changed."""
        whole = self._whole
        if tracker_of(whole).revision != self._revision:
            raise SegscopeError(f"{whole.name!r} has changed meanwhile; try again.")
        copied = replace(copied, classes=self._classes)
        if patch.is_changed.any():
            self._write_pixels(patch)
        self._write_classes(copied)
        record = record_of(self._copy)
        record.edits.copied = copied
        if record.part_of is not None and record.part_of.revision == self._revision:
            record.part_of = record.part_of._replace(revision=tracker_of(whole).revision)

    def _write_pixels(self, patch: LabelPatch) -> None:
        whole = self._whole
        places = zip(np.nonzero(patch.is_changed), patch.box, strict=True)
        indices = tuple(axis_indices + side.start for axis_indices, side in places)
        if isinstance(whole.data, np.ndarray):
            write_into(whole, indices, patch.labels[patch.is_changed])
            return
        # The autosave keeps these tiles, as it does after a stroke.
        record_of(whole).edits.painted_tiles |= tiles_under(whole, [(indices,)])
        with tracker_of(whole).changing(Cause.PAINTED):
            if whole.multiscale:
                whole.data = patch_pyramid(list(whole.data), patch)
            else:
                [whole.data] = patch_pyramid([whole.data], patch)

    def _write_classes(self, copied: BoxCopy) -> None:
        whole = self._whole
        before = classes_of(whole)
        if self._are_objects:
            classes = self._copied.classes_after(copied, before)
            # Labels with names would otherwise be taken for classes.
            record_of(whole).kind = lineage.kind_of(self._copy)
        else:
            classes = before | copied.classes
        if classes == before:
            return
        edits = record_of(whole).edits
        if edits.object_classes is not None and isinstance(whole.data, np.ndarray):
            named = ObjectClasses.of_names(classes, None)
            colours = edits.object_classes.colours | named.colours
            edits.object_classes = edits.object_classes.changed(given=named.given, colours=colours)
        set_classes(whole, classes)
