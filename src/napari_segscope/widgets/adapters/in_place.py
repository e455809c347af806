"""Apply a refinement to a Labels layer itself, as one undo step."""

from typing import NamedTuple

import numpy as np
from napari.layers import Labels

from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.widgets import key_names
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.edits import write_into


class Change(NamedTuple):
    """A change holds the pixels that a refinement alters, their values, and its notes."""

    shape: tuple[int, ...]
    pixels: Indices
    before: Array
    after: Array
    notes: list[str]

    def write(self, layer: Labels) -> str:
        """Apply the change, except where the user has painted meanwhile, and return a message."""
        if layer.data.shape != self.shape:
            raise SegscopeError(f"{layer.name!r} was replaced meanwhile; apply it again.")
        is_untouched = layer.data[self.pixels] == self.before
        count = int(is_untouched.sum())
        if not count:
            return " ".join(["Nothing changed.", *self.notes])
        indices = tuple(axis_indices[is_untouched] for axis_indices in self.pixels)
        write_into(layer, indices, self.after[is_untouched])
        return " ".join([f"Changed {count:,} pixels. {key_names.UNDO} undoes it.", *self.notes])


def change_by(call: Call) -> Change:
    """Run a call that refines labels, and return what it would change. Call this in a worker."""
    original = call.arguments()[call.entry.first].data
    result = call.run()
    before = np.asarray(call.view.show(original))
    after = np.asarray(call.view.show(result.labels))
    pixels = np.unravel_index(np.flatnonzero(before != after), before.shape)
    return Change(
        before.shape, pixels, before[pixels], after[pixels], result.report.get("notes", [])
    )
