"""Keeps a safety copy of every Labels layer that is edited in a viewer."""

import atexit
import time
import uuid
import weakref
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils.notifications import show_warning
from qtpy.QtCore import QCoreApplication, QTimer

from napari_segscope.core import lazy
from napari_segscope.io.autosave import Copy, Leftover, Store
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.copies import copy_of, layer_of, tiles_under
from napari_segscope.widgets.adapters.edits import watch_edits
from napari_segscope.widgets.adapters.layers import pixels
from napari_segscope.widgets.adapters.record import RECORD, record_of

_DELAY_MS = 1000
_DESCRIBING_EVENTS = "name features colormap scale translate rotate shear affine units".split()  # noqa: SIM905

_autosaves: "weakref.WeakKeyDictionary[Any, Autosave]" = weakref.WeakKeyDictionary()


def protect(viewer: Any) -> "Autosave":
    """Autosave the viewer's Labels layers from now on. Calling it again changes nothing."""
    if viewer not in _autosaves:
        _autosaves[viewer] = Autosave(viewer)
    return _autosaves[viewer]


def note_saved(data: Any) -> None:
    """Drop the safety copy of the layer that holds `data`, which the user has now saved."""
    for viewer, autosave in _autosaves.items():
        for layer in viewer.layers:
            if isinstance(layer, Labels) and pixels(layer) is data:
                autosave.forget(layer)


class Autosave:
    """Saves a layer, in the background, a second after it changes, once it has been edited.

    A copy outlives its layer and its viewer, since either may be closed by mistake.
    """

    def __init__(self, viewer: Any) -> None:
        self.store = Store()
        self._viewer = weakref.proxy(viewer)
        self._keys: weakref.WeakKeyDictionary[Labels, str] = weakref.WeakKeyDictionary()
        self._image_marks: weakref.WeakKeyDictionary[Labels, str] = weakref.WeakKeyDictionary()
        self._as_saved: dict[str, object] = {}  # by key, for the layers that the user has saved
        self._unwatch: dict[Labels, Callable[[], None]] = {}
        self._due: set[Labels] = set()
        self._writing: list[tuple[Labels, Future[None]]] = []
        self._failing = False
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="segscope-autosave")
        # The collector may end this object on any thread, and must not end a timer there.
        self._timer = QTimer(QCoreApplication.instance())
        weakref.finalize(self, self._timer.deleteLater).atexit = False
        self._timer.setInterval(_DELAY_MS)
        self._timer.timeout.connect(self._tick)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        for layer in viewer.layers:
            self._await_edit(layer)
            if _may_be_painted(layer):
                self.mark_edited(layer)

    def mark_edited(self, layer: Labels) -> None:
        """Save the layer soon, and again after every change."""
        if record_of(layer).is_aid:
            return
        if layer not in self._unwatch:
            if layer in self._viewer.layers and (
                image := lineage.image_of(layer, self._viewer.layers)
            ):
                self._image_marks[layer] = lineage.fingerprint(image)
            self._keys.setdefault(layer, f"{time.time_ns()}-{uuid.uuid4().hex}")
            self._unwatch[layer] = watch_edits(self._viewer, layer, partial(self._queue, layer))
            for name in _DESCRIBING_EVENTS:
                getattr(layer.events, name).connect(self._on_described)
        self._queue(layer)

    def forget(self, layer: Labels) -> None:
        """Delete the layer's copy. Its next change makes a new one."""
        self._due.discard(layer)
        if layer in self._keys:
            self._as_saved[self._keys[layer]] = _state(copy_of(layer))
            self._writer.submit(self.store.forget, self._keys[layer])

    def flush(self) -> None:
        """Save what is due, and wait for it."""
        self._submit()
        self._writer.submit(lambda: None).result()
        self._collect()

    def restore(self, leftover: Leftover) -> list[str]:
        """Add the layers of an earlier session. Returns a sentence for each that could not be."""
        copies, faults = self.store.adopt(leftover)
        for key, copy in copies.items():
            layer = layer_of(copy)
            self._keys[layer] = key
            self._viewer.add_layer(layer)
        return faults

    def _await_edit(self, layer: Any) -> None:
        if isinstance(layer, Labels):
            layer.events.paint.connect(self._on_paint)
            if layer in self._keys:
                self.mark_edited(layer)

    def _on_inserted(self, event: Any) -> None:
        self._await_edit(event.value)

    def _on_removed(self, event: Any) -> None:
        if isinstance(layer := event.value, Labels):
            layer.events.paint.disconnect(self._on_paint)
        if layer in self._unwatch:
            self._unwatch.pop(layer)()
            self._submit()

    def _on_paint(self, event: Any) -> None:
        record_of(event.source).edits.painted_tiles |= tiles_under(event.source, event.value)
        self.mark_edited(event.source)

    def _on_described(self, event: Any) -> None:
        if event.source in self._unwatch:
            self._queue(event.source)

    def _queue(self, layer: Labels) -> None:
        self._due.add(layer)
        if not self._timer.isActive():
            self._timer.start()

    def _tick(self) -> None:
        self._collect()
        if not self._writing:  # a slow disk must not pile up writes
            self._submit()
        if not self._writing:
            self._timer.stop()

    def _submit(self) -> None:
        # The arrays are not copied: a stroke that lands during the write is due again after it.
        while self._due:
            layer = self._due.pop()
            write = self._writer.submit(self._save, self._keys[layer], self._copy(layer))
            self._writing.append((layer, write))

    def _copy(self, layer: Labels) -> Copy:
        return copy_of(layer, self._image_marks.get(layer))

    def _save(self, key: str, copy: Copy) -> None:
        # A mere redraw looks like an edit, and must not have saved work offered as unsaved.
        if key in self._as_saved and self._as_saved[key] == _state(copy):
            self.store.forget(key)
        else:
            self.store.save(key, copy)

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
            self._save(self._keys[layer], self._copy(layer))


@atexit.register
def _save_all_at_exit() -> None:
    for autosave in _autosaves.values():
        autosave._save_at_exit()


def _may_be_painted(layer: Any) -> bool:
    """Napari does not say whether a layer was painted on before anything watched it."""
    is_plain = isinstance(layer, Labels) and RECORD not in layer.metadata
    return is_plain and not lazy.is_large(pixels(layer)) and bool(np.any(pixels(layer)))


def _state(copy: Copy) -> object:
    """What a file of the user's own holds of a layer."""
    described = [copy.description[key] for key in ("placement", "names", "colours")]
    kept = (array for name, array in copy.arrays.items() if name.startswith(("labels", "tile")))
    return [zlib.crc32(np.asarray(each).ravel(order="K").data) for each in kept], described
