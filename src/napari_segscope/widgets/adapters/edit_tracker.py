"""Whether and how a layer has changed. Nothing else listens to napari for edits."""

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
from napari_segscope.widgets.compat import Replay, intercept_undo

# napari forgets the steps of a layer's history beyond this many.
_HISTORY_LENGTH = 100

_trackers: "weakref.WeakKeyDictionary[Layer, EditTracker]" = weakref.WeakKeyDictionary()
_watches: "weakref.WeakKeyDictionary[Any, _RedrawWatch]" = weakref.WeakKeyDictionary()


class Cause(Enum):
    """How a layer came to a new revision."""

    PAINTED = auto()
    """A person changed pixels: with the mouse, with a tool, or from the console."""
    UNDONE = auto()
    """A step was undone or redone."""
    DESCRIBED = auto()
    """Its classes or its kind are others, and its pixels the same."""
    RELABELLED = auto()
    """Scribbles or a model wrote into it, outside the undo history."""
    REPLACED = auto()
    """It has been given another array."""


class _PixelFreeStep(NamedTuple):
    """A step that changed no pixel, and so has no place in napari's history."""

    revision: int
    undo: Callable[[Any], None]
    redo: Callable[[Any], None]


class EditTracker:
    """Counts one layer's revisions. Its signals carry the layer.

    napari tells of a stroke before the pixels have changed, so a listener must not read them at
    once, but shortly after.
    """

    edited = Signal(object, Cause)
    undone = Signal(object)
    stroked = Signal(object, list)
    """Also carries the parts of the stroke, as napari's history has them."""
    moved = Signal(object)
    """It has another place or pixel size."""
    restyled = Signal(object)
    """It has another name or other colours."""
    saved = Signal(object)

    def __init__(self, layer: Layer) -> None:
        self.revision = 0
        """It rises with every change, an undo included."""
        self.last_step: int | None = None
        """The revision of the latest step in the undo history."""
        self.made_revision: int | None = None
        """That at which one of our operations wrote the layer, if one did."""
        self.saved_revision = 0
        """The latest that holds no unsaved work."""
        self.is_painted = False
        """A person has painted on it since it was made, even if that was undone."""
        self.has_own_saver = False
        """Something saves it after every change, so that it needs no safety copy."""
        self._layer = weakref.ref(layer)
        self._cause: Cause | None = None
        # This is what the pixels were when they were last read, unless they have changed since.
        self._checksum: int | None = None
        self._array: Callable[[], object] = lambda: None
        self._undoable: deque[int] = deque(maxlen=_HISTORY_LENGTH)
        self._redoable: deque[int] = deque()
        self._undoable_own: deque[_PixelFreeStep] = deque(maxlen=_HISTORY_LENGTH)
        self._redoable_own: list[_PixelFreeStep] = []
        self._undone_steps: set[int] = set()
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
        """Whether the layer is anything else than what one of our operations wrote."""
        return self.made_revision is None or self.verify() != self.made_revision

    def verify(self) -> int:
        """The revision, after a look for a change from the console, which has no event.

        Call it before reading the pixels, so that any later change of that kind is noticed.
        """
        self.checksum()
        return self.revision

    def checksum(self) -> int | None:
        """The CRC-32 of the pixels, which is the same in a later session; None for lazy ones."""
        layer = self._layer()
        if layer is None or not isinstance(layer.data, np.ndarray):
            return None
        checksum = zlib.crc32(layer.data.ravel(order="K").data)
        if self._checksum not in (None, checksum):
            self.note(Cause.PAINTED if layer.data is self._array() else Cause.REPLACED)
        self._checksum = checksum
        self._array = weakref.ref(layer.data)
        return checksum

    def is_undone(self, step: int) -> bool:
        """Whether a `last_step` has been undone, and not redone."""
        return step in self._undone_steps

    def add_step(self, undo: Callable[[Any], None], redo: Callable[[Any], None]) -> None:
        """Let the last change, which was not of pixels, be undone in its turn among the strokes.

        The two functions get the layer. They must not hold it, or it would never be freed.
        """
        self._undoable_own.append(_PixelFreeStep(self.revision, undo, redo))
        self._redoable_own.clear()

    def note(self, cause: Cause) -> None:
        """Start a new revision, and tell of it."""
        cause = self._cause or cause
        self.revision += 1
        if cause is not Cause.DESCRIBED:
            self._checksum = None
        self.is_painted |= cause is Cause.PAINTED
        self.edited.emit(self._layer(), cause)

    @contextmanager
    def changing(self, cause: Cause) -> Iterator[None]:
        """Put whatever this block changes down to one cause."""
        self.verify()
        self._cause = cause
        try:
            yield
            self.verify()
        finally:
            self._cause = None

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
        """Look for a change from the console, if anything has read the present revision."""
        if self._checksum is not None and not self._is_replaying:
            self.verify()

    def _on_paint(self, event: Any) -> None:
        self.last_step = self.revision + 1
        self._undoable.append(self.last_step)
        self._redoable.clear()
        self._redoable_own.clear()
        self.stroked.emit(event.source, event.value)
        self.note(Cause.PAINTED)

    def _undo(self, replay: Replay) -> None:
        own = self._undoable_own
        strokes = self._undoable
        if own and (not strokes or own[-1].revision > strokes[-1]):
            self._redoable_own.append(own.pop())
            self._redoable_own[-1].undo(self._layer())
        else:
            self._move_step(replay, self._undoable, self._redoable)

    def _redo(self, replay: Replay) -> None:
        own = self._redoable_own
        strokes = self._redoable
        if own and (not strokes or own[-1].revision < strokes[-1]):
            self._undoable_own.append(own.pop())
            self._undoable_own[-1].redo(self._layer())
        else:
            self._move_step(replay, self._redoable, self._undoable)

    def _move_step(self, replay: Replay, source: deque[int], target: deque[int]) -> None:
        self._is_replaying = True
        try:
            was_redrawn = replay()
        finally:
            self._is_replaying = False
        # A redraw without a step of ours is of one that was painted before the layer was tracked.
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
    """The layer's tracker. It knows of nothing that happened before it was first asked for."""
    if layer not in _trackers:
        _trackers[layer] = EditTracker(layer)
    return _trackers[layer]


def track_edits(viewer: Any) -> None:
    """Track every Labels layer of a viewer from now on. Calling it again changes nothing."""
    if viewer not in _watches:
        _watches[viewer] = _RedrawWatch(viewer)


class _RedrawWatch:
    """A change from the console shows only as a redraw while the view stands still."""

    def __init__(self, viewer: Any) -> None:
        self._dims = viewer.dims
        self._view = self._view_now()
        for name in ("point", "order", "ndisplay"):
            viewer.dims.events[name].connect(self._after_move, position="last")
        viewer.layers.events.inserted.connect(self._on_inserted, position="first")
        for layer in viewer.layers:
            self._watch(layer, viewer.layers)

    def _watch(self, layer: Layer, stack: Any) -> None:
        separate_record(layer, stack)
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
