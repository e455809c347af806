"""Track whether and how a layer has changed. No other code listens for edits.

A revision is a number that rises with each change of a layer. A step is one entry of the undo
history, and is known by the revision that it made.
"""

import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Labels, Layer
from psygnal import Signal

from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.adapters.layers import PLACEMENT
from napari_segscope.widgets.adapters.record import separate_record
from napari_segscope.widgets.compat.no_qt import HISTORY_LENGTH, Replay, intercept_undo

_trackers: "weakref.WeakKeyDictionary[Layer, EditTracker]" = weakref.WeakKeyDictionary()
_watches: "weakref.WeakKeyDictionary[Any, _RedrawWatch]" = weakref.WeakKeyDictionary()


class Cause(Enum):
    """A cause says how a layer came to a new revision."""

    PAINTED = auto()
    """A person changed pixels: with the mouse, with a tool, or from the console."""
    UNDONE = auto()
    """A step was undone or redone."""
    DESCRIBED = auto()
    """The layer's classes or kind changed, but its pixels did not."""
    RELABELLED = auto()
    """Scribbles or a model wrote into the layer, outside the undo history."""
    REPLACED = auto()
    """The layer was given another array."""


class _PixelFreeStep(NamedTuple):
    """The undo step changed no pixel, and so is not in napari's history."""

    revision: int
    undo: Callable[[Any], None]
    redo: Callable[[Any], None]


class EditTracker:
    """An edit tracker counts one layer's revisions. Each of its signals carries the layer.

    napari reports a stroke before the pixels have changed, so a listener must not read the pixels
    at once, but shortly after.
    """

    edited = Signal(object, Cause)
    undone = Signal(object)
    stroked = Signal(object, list)
    """This signal also carries the parts of the stroke, as napari's history stores them."""
    moved = Signal(object)
    """The layer's position or pixel size has changed."""
    restyled = Signal(object)
    """The layer's name or colours have changed."""
    saved = Signal(object)

    def __init__(self, layer: Layer) -> None:
        self.revision = 0
        """This number rises with every change, including an undo."""
        self.last_step: int | None = None
        """This is the revision of the latest step in the undo history."""
        self.made_revision: int | None = None
        """This is the revision at which one of our operations wrote the layer, if one did."""
        self.saved_revision = 0
        """This is the latest revision that holds no unsaved work."""
        self.is_painted = False
        """This is true if a person has painted since the layer was made, even if it was undone."""
        self.has_own_saver = False
        """This is true if Review saves the layer after every change, so it needs no autosave."""
        self._layer = weakref.ref(layer)
        self._forced_cause: Cause | None = None
        # This is the checksum of the pixels when they were last read. A known change resets it to
        # None.
        self._checksum: int | None = None
        self._checked_array: Callable[[], object] = lambda: None
        # These two stacks mirror napari's undo and redo histories, with a revision for each step.
        self._undoable: deque[int] = deque(maxlen=HISTORY_LENGTH)
        self._redoable: deque[int] = deque()
        self._undoable_pixel_free: deque[_PixelFreeStep] = deque(maxlen=HISTORY_LENGTH)
        self._redoable_pixel_free: list[_PixelFreeStep] = []
        self._undone_steps: set[int] = set()
        # This is true while napari is undoing or redoing a step.
        self._is_replaying = False
        layer.events.data.connect(self._on_data)
        layer.events.name.connect(self._on_style)
        for name in PLACEMENT:
            layer.events[name].connect(self._on_placement)
        if isinstance(layer, Labels):
            self._names = class_names(layer)
            layer.events.paint.connect(self._on_paint)
            layer.events.features.connect(self._on_features)
            layer.events.colormap.connect(self._on_style)
            layer.events.editable.connect(self._on_editable)
            intercept_undo(layer, self._undo, self._redo)

    @property
    def is_edited(self) -> bool:
        """Return whether the layer differs from what one of our operations wrote."""
        return self.made_revision is None or self.verify() != self.made_revision

    def verify(self) -> int:
        """Check for a change made from the console, which sends no event, and return the revision.

        Call this before reading the pixels, so that any later change of that kind is noticed.
        """
        self.checksum()
        return self.revision

    def checksum(self) -> int | None:
        """Return the CRC-32 of the pixels, or None if they are lazy.

        If the checksum has changed without an event, that change is recorded as an edit.
        """
        layer = self._layer()
        if layer is None or not isinstance(layer.data, np.ndarray):
            return None
        checksum = zlib.crc32(layer.data.ravel(order="K").data)
        if self._checksum not in (None, checksum):
            self.note(Cause.PAINTED if layer.data is self._checked_array() else Cause.REPLACED)
        self._checksum = checksum
        self._checked_array = weakref.ref(layer.data)
        return checksum

    def is_undone(self, step: int) -> bool:
        """Return whether a step, as `last_step` gave it, has been undone and not redone."""
        return step in self._undone_steps

    def add_step(self, undo: Callable[[Any], None], redo: Callable[[Any], None]) -> None:
        """Add the last change, which touched no pixels, to the undo history among the strokes.

        The two functions are called with the layer. They must not hold a reference to the layer, or
        it would never be freed.
        """
        self._undoable_pixel_free.append(_PixelFreeStep(self.revision, undo, redo))
        self._redoable_pixel_free.clear()

    def note(self, cause: Cause) -> None:
        """Start a new revision, and emit `edited`."""
        cause = self._forced_cause or cause
        self.revision += 1
        if cause is not Cause.DESCRIBED:
            self._checksum = None
        self.is_painted |= cause is Cause.PAINTED
        self.edited.emit(self._layer(), cause)

    @contextmanager
    def changing(self, cause: Cause) -> Iterator[None]:
        """Attribute every change inside the `with` block to one cause. An inner block wins."""
        self.verify()
        outer_cause = self._forced_cause
        self._forced_cause = cause
        try:
            yield
            self.verify()
        finally:
            self._forced_cause = outer_cause

    def mark_as_made(self) -> None:
        """Note that one of our operations has just written the layer."""
        self.made_revision = self.saved_revision = self.verify()
        self.is_painted = False

    def mark_saved(self, revision: int) -> None:
        """Note that a file holds this revision."""
        self.saved_revision = revision
        if revision == self.revision:
            self.saved.emit(self._layer())

    def on_redraw(self) -> None:
        """Check for a change from the console, if anything has read the current revision."""
        if self._checksum is not None and not self._is_replaying:
            self.verify()

    def _on_paint(self, event: Any) -> None:
        self.last_step = self.revision + 1
        self._undoable.append(self.last_step)
        self._redoable.clear()
        self._redoable_pixel_free.clear()
        self.stroked.emit(event.source, event.value)
        self.note(Cause.PAINTED)

    def _undo(self, replay: Replay) -> None:
        """Undo the latest step, of either kind. `replay` runs napari's own undo."""
        pixel_free = self._undoable_pixel_free
        strokes = self._undoable
        if pixel_free and (not strokes or pixel_free[-1].revision > strokes[-1]):
            self._redoable_pixel_free.append(pixel_free.pop())
            self._redoable_pixel_free[-1].undo(self._layer())
        else:
            self._move_step(replay, self._undoable, self._redoable)

    def _redo(self, replay: Replay) -> None:
        """Redo the step that was undone last. `replay` runs napari's own redo."""
        pixel_free = self._redoable_pixel_free
        strokes = self._redoable
        if pixel_free and (not strokes or pixel_free[-1].revision < strokes[-1]):
            self._undoable_pixel_free.append(pixel_free.pop())
            self._undoable_pixel_free[-1].redo(self._layer())
        else:
            self._move_step(replay, self._redoable, self._undoable)

    def _move_step(self, replay: Replay, source: deque[int], target: deque[int]) -> None:
        """Run napari's undo or redo, and move the last step from `source` to `target`."""
        self._is_replaying = True
        try:
            was_redrawn = replay()
        finally:
            self._is_replaying = False
        # If napari redraws although we know no step, the step was painted before tracking began.
        if not source and not was_redrawn:
            return
        if source:
            step = source.pop()
            target.append(step)
            self._undone_steps ^= {step}
        self.note(Cause.UNDONE)
        self.undone.emit(self._layer())

    def _on_editable(self, event: Any) -> None:
        # napari drops the history of a layer that is locked.
        if not event.source.editable:
            self._undoable.clear()
            self._redoable.clear()

    def _on_data(self, _: Any) -> None:
        self.note(Cause.REPLACED)

    def _on_features(self, event: Any) -> None:
        names = class_names(event.source)
        if names != self._names:
            self._names = names
            self.note(Cause.DESCRIBED)

    def _on_placement(self, _: Any) -> None:
        self.moved.emit(self._layer())

    def _on_style(self, _: Any) -> None:
        self.restyled.emit(self._layer())


def tracker_of(layer: Layer) -> EditTracker:
    """Return the layer's tracker, which knows only of the changes since the first such call."""
    if layer not in _trackers:
        _trackers[layer] = EditTracker(layer)
    return _trackers[layer]


def track_edits(viewer: Any) -> None:
    """Track every Labels layer of a viewer from now on. Calling it again changes nothing."""
    if viewer not in _watches:
        _watches[viewer] = _RedrawWatch(viewer)


class _RedrawWatch:
    """The watch detects edits from the console, which send no event of their own.

    If a layer is redrawn although the sliders have not moved, its pixels may have changed.
    """

    def __init__(self, viewer: Any) -> None:
        self._dims = viewer.dims
        self._view = self._view_now()
        for name in ("point", "order", "ndisplay"):
            viewer.dims.events[name].connect(self._after_move, position="last")
        viewer.layers.events.inserted.connect(self._on_inserted, position="first")
        for layer in viewer.layers:
            self._watch(layer, viewer.layers)

    def _watch(self, layer: Layer, layer_list: Any) -> None:
        separate_record(layer, layer_list)
        if isinstance(layer, Labels):
            tracker_of(layer)
            layer.events.set_data.connect(self._on_redraw, position="last")

    def _view_now(self) -> object:
        return self._dims.point, self._dims.order, self._dims.ndisplay

    def _on_inserted(self, event: Any) -> None:
        self._watch(event.value, event.source)

    def _after_move(self, _: Any) -> None:
        self._view = self._view_now()

    def _on_redraw(self, event: Any) -> None:
        if self._view == self._view_now():
            tracker_of(event.source).on_redraw()
