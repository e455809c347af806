"""Telling a person's corrections from the automatic labels around them."""

from collections.abc import Mapping
from typing import Self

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
        self._index_type = np.min_scalar_type(max(automatic.shape) - 1)
        self._strokes: list[tuple[list[Array], int]] = []

    @classmethod
    def around(cls, labels: Array, corrected: Array) -> Self:
        """Those of labels that are automatic but for the pixels at these flat indices."""
        automatic = labels.copy()
        automatic.flat[corrected] = ~labels.flat[corrected]
        return cls(automatic)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """The reverse of `arrays`."""
        made = cls(arrays["automatic"])
        if "strokes" in arrays:
            labels, sizes = arrays["strokes"].T
            parts = np.split(arrays["held"], np.cumsum(sizes)[:-1], axis=1)
            made._strokes = [([part], int(k)) for part, k in zip(parts, labels, strict=True)]
        return made

    def arrays(self) -> dict[str, Array]:
        """All that it knows, for saving."""
        if not self._strokes:
            return {"automatic": self.automatic}
        held = np.hstack([part for stroke, _ in self._strokes for part in stroke])
        strokes = [(k, sum(part.shape[1] for part in stroke)) for stroke, k in self._strokes]
        return {"automatic": self.automatic, "held": held, "strokes": np.array(strokes)}

    def hold(self, stroke: list[Indices], label: int) -> None:
        """Keep all that a stroke gave `label`, also what had it already, until it is undone."""
        self._strokes.append(([np.array(part, self._index_type) for part in stroke], label))

    def corrected(self, labels: Array) -> Array:
        """True at each pixel that an update leaves alone."""
        require_shape("labels", labels.shape, self.automatic.shape)
        differs: Array = labels != self.automatic
        claimed = differs.copy()
        standing = []
        for stroke, label in self._strokes:
            painted = [tuple(part[:, labels[*part] == label]) for part in stroke]
            if any(claimed[part].any() for part in painted):
                standing += painted
                for part in stroke:  # a later stroke may paint the automatic label back here
                    claimed[*part] = True
        for pixels in standing:
            differs[pixels] = True
        return differs

    def update(self, labels: Array, new: Array) -> int:
        """Write `new` into `labels` around the corrected pixels, and return their number."""
        free = ~self.corrected(labels)
        for array in (labels, self.automatic):
            np.copyto(array, new, casting="unsafe", where=free)
        return free.size - int(np.count_nonzero(free))
