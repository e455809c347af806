"""Running a refinement on a Labels layer itself, as one undo step."""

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
    """The pixels of a layer that a step changes, and what it has to say."""

    shape: tuple[int, ...]
    pixels: Indices
    before: Array
    after: Array
    notes: list[str]

    def write(self, layer: Labels) -> str:
        """Make the change around whatever was painted meanwhile, and put it into words."""
        if layer.data.shape != self.shape:
            raise SegscopeError(f"{layer.name!r} was replaced meanwhile; apply it again.")
        is_free = layer.data[self.pixels] == self.before
        count = int(is_free.sum())
        if count:
            write_into(layer, tuple(each[is_free] for each in self.pixels), self.after[is_free])
        changed = f"Changed {count:,} pixels. {key_names.UNDO} undoes it."
        said = changed if count else "Nothing changed."
        return " ".join([said, *self.notes])


def change_by(call: Call) -> Change:
    """Run a call that refines labels. This is for the worker."""
    given = call.arguments()[call.entry.first].data
    result = call.run()
    before, after = (np.asarray(call.view.show(each)) for each in (given, result.labels))
    pixels = np.unravel_index(np.flatnonzero(before != after), before.shape)
    return Change(
        before.shape, pixels, before[pixels], after[pixels], result.report.get("notes", [])
    )
