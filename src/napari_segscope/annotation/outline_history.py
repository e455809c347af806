"""Writing the updates of one outline into labels that a person also edits by hand."""

from typing import NamedTuple

import numpy as np

from napari_segscope.annotation.outlining import Stroke
from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.parameters import Array

_NOTHING = np.empty(0, np.intp)


class _Update(NamedTuple):
    strokes: tuple[Stroke, ...]
    found: Array = _NOTHING
    """The flat indices of the structure, rising, as in all that follow."""
    owned: Array = _NOTHING
    """Those that had no label until an update gave it."""
    added: Array = _NOTHING
    removed: Array = _NOTHING


class OutlineHistory:
    """The strokes for one label, and what each did to the labels.

    An update touches only pixels on which it differs from the one before. It takes none from
    another label, and clears none that it did not paint itself.
    """

    def __init__(self, labels: Array, label: int) -> None:
        self.labels, self.label = labels, label
        self._done, self._undone = [_Update(())], list[_Update]()

    @property
    def strokes(self) -> tuple[Stroke, ...]:
        """Those that stand."""
        return self._done[-1].strokes

    @property
    def size(self) -> int:
        """How many pixels they have painted."""
        return len(self._done[-1].owned)

    def update(self, strokes: tuple[Stroke, ...], pixels: Indices) -> tuple[Indices, Array]:
        """Take the structure that these strokes give. Returns the pixels to set, and to what."""
        last, flat = self._done[-1], self.labels.flat
        found = np.unique(np.ravel_multi_index(pixels, self.labels.shape))
        added = np.setdiff1d(found, last.found, assume_unique=True)
        removed = np.setdiff1d(last.owned, found, assume_unique=True)
        added, removed = added[flat[added] == 0], removed[flat[removed] == self.label]
        owned = np.union1d(np.intersect1d(last.owned, found, assume_unique=True), added)
        self._done.append(_Update(strokes, found, owned, added, removed))
        self._undone.clear()
        values = np.repeat([self.label, 0], [len(added), len(removed)])
        return np.unravel_index(np.concatenate([added, removed]), self.labels.shape), values

    def drop_idle_stroke(self) -> bool:
        """Take back the last stroke if it changed no pixel, and so is in no undo history."""
        is_idle = len(self._done) > 1 and _is_idle(self._done[-1])
        if is_idle:
            self._done.pop()
        return is_idle

    def follow_undo(self) -> None:
        """Drop the strokes whose updates were undone, and bring back those that were redone."""
        for place in reversed(range(1, len(self._done))):
            if not _is_idle(update := self._done[place]):
                if not self._shows(update, self.label, 0):
                    break
                self._undone += reversed(self._done[place:])
                del self._done[place:]
        while self._undone and self._shows(self._undone[-1], 0, self.label):
            self._done.append(self._undone.pop())

    def _shows(self, update: _Update, on_removed: int, on_added: int) -> bool:
        flat = self.labels.flat
        return bool(
            (flat[update.added] == on_added).all() and (flat[update.removed] == on_removed).all()
        )


def _is_idle(update: _Update) -> bool:
    return not (len(update.added) or len(update.removed))
