"""Bringing the corrections on a region's copy back into the labels of the whole slide."""

from collections.abc import Sequence

import numpy as np
from napari.layers import Labels, Layer

from napari_segscope.annotation.patching import Copied, Patch, patched
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import NUMBERING_KINDS
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.class_style import classes_of, set_classes
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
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
        if copied is not None and not np.array_equal(each.data, copied.pixels)
    ]


class PuttingBack:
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
        self._pixels = layers.pixels(whole)
        self._revision = tracker_of(whole).revision
        self._are_objects = lineage.kind_of(whole) in NUMBERING_KINDS

    def work(self) -> tuple[Patch, Copied]:
        """It may have to read all of the whole, for labels that are free."""
        return self._copied.patch_for(self._corrected, self._pixels, are_objects=self._are_objects)

    def write(self, patch: Patch, copied: Copied) -> None:
        """Give the whole layer the corrected pixels. Its file stays as it is until it is saved."""
        whole = self._whole
        if tracker_of(whole).revision != self._revision:
            raise SegscopeError(f"{whole.name!r} has changed meanwhile; try again.")
        if isinstance(whole.data, np.ndarray):
            places = zip(np.nonzero(patch.is_changed), patch.box, strict=True)
            indices = tuple(own + side.start for own, side in places)
            write_into(whole, indices, patch.labels[patch.is_changed])
        elif whole.multiscale:
            whole.data = patched(list(whole.data), patch)
        else:
            [whole.data] = patched([whole.data], patch)
        if not self._are_objects:
            set_classes(whole, classes_of(whole) | classes_of(self._copy))
        record = record_of(self._copy)
        record.edits.copied = copied
        if record.part_of is not None and record.part_of.revision == self._revision:
            record.part_of = record.part_of._replace(revision=tracker_of(whole).revision)
