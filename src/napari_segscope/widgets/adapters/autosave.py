"""Keep a safety copy of every Labels layer that is edited in a viewer."""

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

# A changed layer is saved after this many milliseconds. The value was chosen by hand.
_DELAY_MS = 1000

_autosaves: "weakref.WeakKeyDictionary[Any, Autosave]" = weakref.WeakKeyDictionary()


def enable_autosave(viewer: Any) -> "Autosave":
    """Autosave the viewer's Labels layers from now on. Calling it again changes nothing."""
    if viewer not in _autosaves:
        _autosaves[viewer] = Autosave(viewer)
    return _autosaves[viewer]


def note_saved(data: Any) -> None:
    """Drop the safety copy of the layer that holds `data`, because the user has now saved it."""
    for viewer in _autosaves:
        for layer in viewer.layers:
            if isinstance(layer, Labels) and pixels(layer) is data:
                tracker_of(layer).mark_saved(tracker_of(layer).verify())


class Autosave:
    """An autosave copies each edited layer to disk in the background, a second after a change.

    A copy outlives its layer and its viewer, since either may be closed by mistake.
    """

    def __init__(self, viewer: Any) -> None:
        self.store = AutosaveStore()
        self._viewer = weakref.proxy(viewer)
        self._keys: weakref.WeakKeyDictionary[Labels, str] = weakref.WeakKeyDictionary()
        self._image_fingerprints: weakref.WeakKeyDictionary[Labels, str] = (
            weakref.WeakKeyDictionary()
        )
        # These layers have been edited, and are copied again after every change.
        self._protected: set[Labels] = set()
        # These layers have changed since their last copy was started.
        self._due: set[Labels] = set()
        self._pending_writes: list[tuple[Labels, Future[None]]] = []
        self._is_failing = False
        # The garbage collector may free this object on any thread, and Qt crashes if a timer is
        # deleted there. So the application owns the timer.
        self._timer = QTimer(QCoreApplication.instance())
        weakref.finalize(self, self._timer.deleteLater).atexit = False
        self._timer.setInterval(_DELAY_MS)
        self._timer.timeout.connect(self._tick)
        track_edits(viewer)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        for layer in viewer.layers:
            self._watch(layer)
            if _may_be_painted(layer):
                self.mark_edited(layer)

    def mark_edited(self, layer: Labels) -> None:
        """Save the layer soon, and again after every change."""
        if record_of(layer).is_overlay:
            return
        if layer not in self._protected:
            layer_list = self._viewer.layers
            image = lineage.image_of(layer, layer_list) if layer in layer_list else None
            if image is not None:
                self._image_fingerprints[layer] = lineage.fingerprint(image)
            self._keys.setdefault(layer, f"{time.time_ns()}-{uuid.uuid4().hex}")
            self._protected.add(layer)
        self._queue(layer)

    def forget(self, layer: Labels) -> None:
        """Delete the layer's safety copy. The layer's next change makes a new copy."""
        self._due.discard(layer)
        if layer in self._keys:
            label_store.enqueue(partial(self.store.forget, self._keys[layer]))

    def flush(self) -> None:
        """Save all changed layers now, and wait until they are written."""
        self._submit(self._due)
        label_store.wait_for_queue()
        self._collect_finished_writes()

    def restore(self, leftover: RecoverableCopies) -> list[str]:
        """Add the layers of an earlier session, and return a message for each one that failed."""
        copies, messages = self.store.adopt(leftover)
        for key, copy in copies.items():
            layer = layer_of(copy)
            self._keys[layer] = key
            self._viewer.add_layer(layer)
        return messages

    def _signal_handlers(self, layer: Labels) -> list[tuple[Any, Any]]:
        tracker = tracker_of(layer)
        return [
            (tracker.stroked, self._on_stroke),
            (tracker.edited, self._on_edit),
            (tracker.moved, self._on_restyled),
            (tracker.restyled, self._on_restyled),
            (tracker.saved, self.forget),
        ]

    def _watch(self, layer: Any) -> None:
        if isinstance(layer, Labels):
            for signal, callback in self._signal_handlers(layer):
                signal.connect(callback, unique=True)
            if layer in self._keys:
                self.mark_edited(layer)

    def _on_inserted(self, event: Any) -> None:
        self._watch(event.value)

    def _on_removed(self, event: Any) -> None:
        layer = event.value
        if layer in self._protected:
            self._protected.remove(layer)
            self._submit(self._due & {layer})

    def _on_stroke(self, layer: Labels, stroke: list[Any]) -> None:
        record_of(layer).edits.painted_tiles |= tiles_under(layer, stroke)

    def _on_edit(self, layer: Labels, cause: Cause) -> None:
        # A method's result can be computed again, so it needs no copy until somebody edits it.
        needs_copy = cause is not Cause.REPLACED or layer in self._protected
        if needs_copy and layer in self._viewer.layers:
            self.mark_edited(layer)

    def _on_restyled(self, layer: Labels) -> None:
        if layer in self._protected and not tracker_of(layer).has_own_saver:
            self._queue(layer)

    def _queue(self, layer: Labels) -> None:
        self._due.add(layer)
        if not self._timer.isActive():
            self._timer.start()

    def _tick(self) -> None:
        self._collect_finished_writes()
        # A slow disk must not pile up writes.
        if not self._pending_writes:
            self._submit({layer for layer in self._due if not tracker_of(layer).has_own_saver})
        if not self._pending_writes and not self._due:
            self._timer.stop()

    def _submit(self, due: set[Labels]) -> None:
        """Start writing a copy of each of these layers in the background."""
        # The arrays are not copied, because a stroke made during the write causes another write.
        for layer in list(due):
            tracker_of(layer).verify()
            self._due.discard(layer)
            write = partial(self.store.save, self._keys[layer], self._copy(layer))
            self._pending_writes.append((layer, label_store.enqueue(write)))

    def _copy(self, layer: Labels) -> LayerCopy:
        return copy_of(layer, self._image_fingerprints.get(layer))

    def _collect_finished_writes(self) -> None:
        """Queue failed writes again, and warn once for each run of failures."""
        for layer, write in list(self._pending_writes):
            if not write.done():
                continue
            self._pending_writes.remove((layer, write))
            error = write.exception()
            if error is not None:
                self._due.add(layer)
                if not self._is_failing:
                    cause = error.__cause__ or error
                    show_warning(f"Autosave failed ({cause}); save {layer.name!r} yourself.")
            self._is_failing = error is not None

    def _save_at_exit(self) -> None:
        # The writing thread has ended by now, so the layers are saved on this thread.
        for layer in self._due:
            self.store.save(self._keys[layer], self._copy(layer))


@atexit.register
def _save_all_at_exit() -> None:
    for autosave in _autosaves.values():
        autosave._save_at_exit()


def _may_be_painted(layer: Any) -> bool:
    """Return whether a layer from elsewhere holds labels, which may be unsaved painting.

    napari does not say whether a layer was painted on before we began to watch it.
    """
    is_plain = isinstance(layer, Labels) and RECORD not in layer.metadata
    return is_plain and not lazy.is_large(pixels(layer)) and bool(np.any(pixels(layer)))
