"""Bringing the corrections on a region's copy back into the labels of the whole slide."""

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
    """The labels that these are a copy of a part of."""
    if copy is None or record_of(copy).edits.copied is None:
        return None
    part = record_of(copy).part_of
    return part and part.whole()


def corrected_copies(whole: Layer, stack: Sequence[Layer]) -> list[Labels]:
    """The copies of parts of these labels that hold corrections which they lack."""
    copies = {each: record_of(each).edits.copied for each in stack if whole_labels(each) is whole}
    return [
        each
        for each, copied in copies.items()
        if copied is not None
        if not np.array_equal(each.data, copied.pixels) or classes_of(each) != copied.classes
    ]


def agreeing_copies(whole: Layer, stack: Sequence[Layer]) -> list[Labels]:
    """The other copies, whose work is safe once these labels are saved."""
    corrected = corrected_copies(whole, stack)
    return [each for each in stack if whole_labels(each) is whole and each not in corrected]


class CorrectionMerge:
    """Only pixels that were changed on the copy go back, so copies may overlap.

    Call `work` on any thread, and then `write` on the GUI's.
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
        """It may have to read all of the whole, for labels that are free."""
        return self._copied.patch_for(self._corrected, self._pixels, are_objects=self._are_objects)

    def write(self, patch: LabelPatch, copied: BoxCopy) -> None:
        """Give the whole layer the corrected pixels. Its file stays as it is until it is saved."""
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
        indices = tuple(own + side.start for own, side in places)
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
