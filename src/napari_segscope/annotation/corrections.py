"""Telling a person's corrections from the automatic labels around them."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.errors import require_shape
from napari_segscope.core.parameters import Array


class Corrections:
    """Writes new automatic labels into an array, except where a person has changed the array.

    A pixel is corrected while it differs from the automatic label that it was last given. That
    holds whichever tool changed it, and undoing a correction frees the pixel again.
    """

    def __init__(self, automatic: Array) -> None:
        self.automatic = automatic
        self._index_type = np.min_scalar_type(max(automatic.shape) - 1)
        self._strokes: list[tuple[list[Array], int]] = []
        """Each protected stroke, as parts of (axes, N) pixel indices, with the label it painted."""

    @classmethod
    def around(cls, labels: Array, corrected: Array) -> Self:
        """Return the corrections of labels that are automatic except at these flat indices."""
        automatic = labels.copy()
        # Any value that differs from the label marks a pixel as corrected.
        automatic.flat[corrected] = ~labels.flat[corrected]
        return cls(automatic)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Rebuild the corrections from the result of `arrays`."""
        made = cls(arrays["automatic"])
        if "strokes" in arrays:
            labels, sizes = arrays["strokes"].T
            parts = np.split(arrays["held"], np.cumsum(sizes)[:-1], axis=1)
            made._strokes = [([part], int(k)) for part, k in zip(parts, labels, strict=True)]
        return made

    def arrays(self) -> dict[str, Array]:
        """Return the whole state as arrays, for saving."""
        if not self._strokes:
            return {"automatic": self.automatic}
        held = np.hstack([part for stroke, _ in self._strokes for part in stroke])
        strokes = [(k, sum(part.shape[1] for part in stroke)) for stroke, k in self._strokes]
        return {"automatic": self.automatic, "held": held, "strokes": np.array(strokes)}

    def hold(self, stroke: list[Indices], label: int) -> None:
        """Protect every pixel that a stroke painted, until the stroke is undone.

        This includes the pixels that already had `label`, which do not differ from the automatic
        labels.
        """
        self._strokes.append(([np.array(part, self._index_type) for part in stroke], label))

    def corrected(self, labels: Array) -> Array:
        """Return a mask of the pixels that an update must leave unchanged."""
        require_shape("labels", labels.shape, self.automatic.shape)
        differs: Array = labels != self.automatic
        claimed = differs.copy()
        held_pixels = []
        for stroke, label in self._strokes:
            painted = [tuple(part[:, labels[*part] == label]) for part in stroke]
            # A stroke has not been undone if any pixel that it changed is still changed.
            if any(claimed[part].any() for part in painted):
                held_pixels += painted
                # A later stroke may paint the automatic label back here.
                for part in stroke:
                    claimed[*part] = True
        for pixels in held_pixels:
            differs[pixels] = True
        return differs

    def update(self, labels: Array, new: Array) -> int:
        """Write `new` into `labels` around the corrected pixels, and return their number."""
        free = ~self.corrected(labels)
        for array in (labels, self.automatic):
            np.copyto(array, new, casting="unsafe", where=free)
        return free.size - int(np.count_nonzero(free))
