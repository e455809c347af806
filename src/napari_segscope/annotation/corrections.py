"""Telling a person's corrections from the automatic labels around them."""

import numpy as np

from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.errors import require_shape
from napari_segscope.core.parameters import Array


class Corrections:
    """Lets new automatic labels into an array everywhere but where a person has changed it.

    A pixel is corrected while it differs from the automatic label that it was last given. That
    holds whichever tool changed it, and undoing a correction frees the pixel again.
    """

    def __init__(self, automatic: Array) -> None:
        self.automatic = automatic
        self._strokes: list[tuple[Indices, Array]] = []

    def hold(self, labels: Array, stroke: Indices) -> None:
        """Keep all of a stroke just painted, also where it changed nothing, until it is undone."""
        changed = labels[stroke] != self.automatic[stroke]
        if changed.any():
            self._strokes.append((stroke, changed))

    def corrected(self, labels: Array) -> Array:
        """True at each pixel that an update leaves alone."""
        require_shape("labels", labels.shape, self.automatic.shape)
        differs: Array = labels != self.automatic
        standing = [stroke for stroke, changed in self._strokes if differs[stroke][changed].any()]
        for stroke in standing:
            differs[stroke] = True
        return differs

    def update(self, labels: Array, new: Array) -> int:
        """Write `new` into `labels` around the corrected pixels, and return their number."""
        free = ~self.corrected(labels)
        for array in (labels, self.automatic):
            np.copyto(array, new, casting="unsafe", where=free)
        return free.size - np.count_nonzero(free)
