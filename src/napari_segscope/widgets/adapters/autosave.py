"""Keeps a safety copy of every Labels layer that is edited in a viewer."""

import atexit
import time
import uuid
import weakref
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils.notifications import show_warning
from qtpy.QtCore import QCoreApplication, QTimer

from napari_segscope.core import lazy
from napari_segscope.io import label_store
from napari_segscope.io.autosave import AutosaveStore, LayerCopy, RecoverableCopies
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.autosave_copies import copy_of, layer_of, tiles_under
from napari_segscope.widgets.adapters.edit_tracker import Cause, track_edits, tracker_of
from napari_segscope.widgets.adapters.layers import pixels
from napari_segscope.widgets.adapters.record import RECORD, record_of

_DELAY_MS = 1000

_autosaves: "weakref.WeakKeyDictionary[Any, Autosave]" = weakref.WeakKeyDictionary()


def enable_autosave(viewer: Any) -> "Autosave":
    """Autosave the viewer's Labels layers from now on. Calling it again changes nothing."""
    if viewer not in _autosaves:
        _autosaves[viewer] = Autosave(viewer)
    return _autosaves[viewer]


def note_saved(data: Any) -> None:
    """Drop the safety copy of the layer that holds `data`, which the user has now saved."""
    for viewer in _autosaves:
        for layer in viewer.layers:
            if isinstance(layer, Labels) and pixels(layer) is data:
                tracker_of(layer).mark_saved(tracker_of(layer).verify())


class Autosave:
    """Saves a layer, in the background, a second after it changes, once it has been edited.

    A copy outlives its layer and its viewer, since either may be closed by mistake.
    """

    def __init__(self, viewer: Any) -> None:
        self.store = AutosaveStore()
        self._viewer = weakref.proxy(viewer)
        self._keys: weakref.WeakKeyDictionary[Labels, str] = weakref.WeakKeyDictionary()
        self._image_marks: weakref.WeakKeyDictionary[Labels, str] = weakref.WeakKeyDictionary()
        self._protected: set[Labels] = set()
        self._due: set[Labels] = set()
        self._writing: list[tuple[Labels, Future[None]]] = []
        self._failing = False
        # The collector may end this object on any thread, and must not end a timer there.
        self._timer = QTimer(QCoreApplication.instance())
        weakref.finalize(self, self._timer.deleteLater).atexit = False
        self._timer.setInterval(_DELAY_MS)
        self._timer.timeout.connect(self._tick)
        track_edits(viewer)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        for layer in viewer.layers:
            self._await_edit(layer)
            if _may_be_painted(layer):
                self.mark_edited(layer)

    def mark_edited(self, layer: Labels) -> None:
        """Save the layer soon, and again after every change."""
        if record_of(layer).is_overlay:
            return
        if layer not in self._protected:
            if layer in self._viewer.layers and (
                image := lineage.image_of(layer, self._viewer.layers)
            ):
                self._image_marks[layer] = lineage.fingerprint(image)
            self._keys.setdefault(layer, f"{time.time_ns()}-{uuid.uuid4().hex}")
            self._protected.add(layer)
        self._queue(layer)

    def forget(self, layer: Labels) -> None:
        """Delete the layer's copy. Its next change makes a new one."""
        self._due.discard(layer)
        if layer in self._keys:
            label_store.enqueue(partial(self.store.forget, self._keys[layer]))

    def flush(self) -> None:
        """Save what is due, and wait for it."""
        self._submit(self._due)
        label_store.wait_for_queue()
        self._collect()

    def restore(self, leftover: RecoverableCopies) -> list[str]:
        """Add the layers of an earlier session. Returns a sentence for each that could not be."""
        copies, faults = self.store.adopt(leftover)
        for key, copy in copies.items():
            layer = layer_of(copy)
            self._keys[layer] = key
            self._viewer.add_layer(layer)
        return faults

    def _links(self, layer: Labels) -> list[tuple[Any, Any]]:
        tracker = tracker_of(layer)
        return [
            (tracker.stroked, self._on_stroke),
            (tracker.edited, self._on_edit),
            (tracker.moved, self._on_restyled),
            (tracker.restyled, self._on_restyled),
            (tracker.saved, self.forget),
        ]

    def _await_edit(self, layer: Any) -> None:
        if isinstance(layer, Labels):
            for signal, callback in self._links(layer):
                signal.connect(callback, unique=True)
            if layer in self._keys:
                self.mark_edited(layer)

    def _on_inserted(self, event: Any) -> None:
        self._await_edit(event.value)

    def _on_removed(self, event: Any) -> None:
        layer = event.value
        if layer in self._protected:
            self._protected.remove(layer)
            self._submit(self._due & {layer})

    def _on_stroke(self, layer: Labels, stroke: list[Any]) -> None:
        record_of(layer).edits.painted_tiles |= tiles_under(layer, stroke)

    def _on_edit(self, layer: Labels, cause: Cause) -> None:
        # A method's result is nobody's work, until somebody edits it.
        is_work = cause is not Cause.REPLACED or layer in self._protected
        if is_work and layer in self._viewer.layers:
            self.mark_edited(layer)

    def _on_restyled(self, layer: Labels) -> None:
        if layer in self._protected and not tracker_of(layer).has_own_saver:
            self._queue(layer)

    def _queue(self, layer: Labels) -> None:
        self._due.add(layer)
        if not self._timer.isActive():
            self._timer.start()

    def _tick(self) -> None:
        self._collect()
        # A slow disk must not pile up writes.
        if not self._writing:
            self._submit({layer for layer in self._due if not tracker_of(layer).has_own_saver})
        if not self._writing and not self._due:
            self._timer.stop()

    def _submit(self, due: set[Labels]) -> None:
        # The arrays are not copied: a stroke that lands during the write is due again after it.
        for layer in list(due):
            tracker_of(layer).verify()
            self._due.discard(layer)
            write = partial(self.store.save, self._keys[layer], self._copy(layer))
            self._writing.append((layer, label_store.enqueue(write)))

    def _copy(self, layer: Labels) -> LayerCopy:
        return copy_of(layer, self._image_marks.get(layer))

    def _collect(self) -> None:
        for layer, write in [each for each in self._writing if each[1].done()]:
            self._writing.remove((layer, write))
            if error := write.exception():
                self._due.add(layer)
                if not self._failing:
                    cause = error.__cause__ or error
                    show_warning(f"Autosave failed ({cause}); save {layer.name!r} yourself.")
            self._failing = error is not None

    def _save_at_exit(self) -> None:
        for layer in self._due:  # the writer's thread has finished its work and gone by now
            self.store.save(self._keys[layer], self._copy(layer))


@atexit.register
def _save_all_at_exit() -> None:
    for autosave in _autosaves.values():
        autosave._save_at_exit()


def _may_be_painted(layer: Any) -> bool:
    """Napari does not say whether a layer was painted on before anything watched it."""
    is_plain = isinstance(layer, Labels) and RECORD not in layer.metadata
    return is_plain and not lazy.is_large(pixels(layer)) and bool(np.any(pixels(layer)))
