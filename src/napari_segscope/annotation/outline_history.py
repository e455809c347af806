"""Writing the updates of one outline into labels that a person also edits by hand."""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from napari_segscope.annotation.open_ends import OpenEnd
from napari_segscope.annotation.outlining import Stroke, Structure, union
from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.parameters import Array

_NOTHING = np.empty(0, np.intp)


class _Update(NamedTuple):
    """The result of one set of strokes. Its arrays hold sorted flat indices."""

    strokes: tuple[Stroke, ...]
    found: Array = _NOTHING
    """All pixels of the structure."""
    owned: Array = _NOTHING
    """The pixels that had no label until this or an earlier update painted them."""
    added: Array = _NOTHING
    removed: Array = _NOTHING
    step: int | None = None
    """The update's step in the undo history of the labels, if it changed any label."""
    open_ends: tuple[OpenEnd, ...] = ()


class OutlineHistory:
    """The strokes for one label, and the change that each stroke made to the labels.

    An update touches only the pixels in which it differs from the previous update. It never
    overwrites another label, and clears only pixels that earlier updates painted.
    """

    def __init__(self, labels: Array, label: int) -> None:
        self.labels = labels
        self.label = label
        self._done = [_Update(())]
        self._undone = list[_Update]()

    @property
    def strokes(self) -> tuple[Stroke, ...]:
        """Return the strokes that have not been undone."""
        return self._done[-1].strokes

    @property
    def open_ends(self) -> tuple[OpenEnd, ...]:
        """Return the places where the structure may continue."""
        return self._done[-1].open_ends

    @property
    def size(self) -> int:
        """Return the number of pixels that the strokes have painted."""
        return len(self._done[-1].owned)

    def update(self, strokes: tuple[Stroke, ...], structure: Structure) -> tuple[Indices, Array]:
        """Record the structure that these strokes give, and return the pixels and labels to set."""
        last = self._done[-1]
        flat = self.labels.flat
        found = union(np.ravel_multi_index(structure.pixels, self.labels.shape))
        added = np.setdiff1d(found, last.found, assume_unique=True)
        removed = np.setdiff1d(last.owned, found, assume_unique=True)
        added = added[flat[added] == 0]
        removed = removed[flat[removed] == self.label]
        owned = union(np.intersect1d(last.owned, found, assume_unique=True), added)
        self._done.append(
            _Update(strokes, found, owned, added, removed, open_ends=structure.open_ends)
        )
        self._undone.clear()
        values = np.repeat([self.label, 0], [len(added), len(removed)])
        return np.unravel_index(np.concatenate([added, removed]), self.labels.shape), values

    def drop_idle_stroke(self) -> bool:
        """Take back the last stroke if it changed no pixel, and so is in no undo history."""
        is_idle = len(self._done) > 1 and _is_idle(self._done[-1])
        if is_idle:
            self._done.pop()
        return is_idle

    def note_step(self, step: int | None) -> None:
        """Record the step of the undo history in which the last update was written."""
        if not _is_idle(self._done[-1]):
            self._done[-1] = self._done[-1]._replace(step=step)

    def follow_undo(self, is_undone: Callable[[int], bool]) -> None:
        """Drop the strokes whose updates were undone, and bring back those that were redone."""

        def is_in_effect(update: _Update) -> bool:
            return update.step is None or not is_undone(update.step)

        updates = [*self._done, *self._undone]
        n_in_effect = len(list(takewhile(is_in_effect, updates)))
        self._done = updates[:n_in_effect]
        self._undone = updates[n_in_effect:]


def _is_idle(update: _Update) -> bool:
    """Return whether an update changed no pixel."""
    return not (len(update.added) or len(update.removed))
