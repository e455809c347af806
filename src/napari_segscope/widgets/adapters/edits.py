"""Editing a Labels layer safely, and noticing when it is edited."""

import weakref
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels, Layer
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.adapters.record import record_of


def require_fit(layer: Labels, labels: ArrayLike) -> None:
    """Refuse labels that the layer cannot hold, which napari would silently wrap around."""
    limits, wanted = np.iinfo(layer.data.dtype), np.asarray(labels)
    for value in (wanted.min(), wanted.max()) if wanted.size else ():
        if not limits.min <= value <= limits.max:
            raise SegscopeError(
                f"{layer.name!r} holds {layer.data.dtype} and so cannot store label {value}; "
                "convert it to a wider type by right-clicking it in the layer list."
            )


def watch_edits(viewer: Any, layer: Labels, changed: Callable[[], object]) -> Callable[[], None]:
    """Call `changed` whenever the layer's pixels may have changed. Returns a function to stop.

    Undo and redo have no event of their own: they show as a redraw while the view stands still.
    """
    for name in ("undo", "redo"):
        setattr(layer, name, partial(_replay, weakref.ref(layer), name))
    dims = viewer.dims
    view = dims.point, dims.order, dims.ndisplay

    def on_redraw(_: Any) -> None:
        if view == (dims.point, dims.order, dims.ndisplay):
            changed()

    def after_move(_: Any) -> None:
        nonlocal view
        view = dims.point, dims.order, dims.ndisplay

    def on_edit(_: Any) -> None:
        changed()

    events = layer.events
    links = [(events.set_data, on_redraw), (events.paint, on_edit), (events.data, on_edit)]
    links += [(dims.events[name], after_move) for name in ("point", "order", "ndisplay")]
    for emitter, callback in links:
        emitter.connect(callback, position="last")

    def stop() -> None:
        for emitter, callback in links:
            emitter.disconnect(callback)

    return stop


def _replay(reference: "weakref.ref[Labels]", name: str) -> None:
    """Undo or redo, with the event that napari leaves out while the layer is hidden."""
    if (layer := reference()) is not None:
        getattr(type(layer), name)(layer)
        if not layer.visible:
            layer.events.set_data()


def write_into(layer: Labels, indices: tuple[Array, ...], values: Array | int) -> None:
    """Set pixels of an existing layer as one undo step, or refuse labels that it cannot hold."""
    require_fit(layer, values)
    # This also joins an enclosing block_history(), so a whole drag can be one step.
    layer.data_setitem(indices, values)


def checksum(layer: Layer) -> object:
    """Changes with any edit, also one made from the console."""
    if not isinstance(layer.data, np.ndarray):
        return id(layer.data)
    names = tuple(class_names(layer).items()) if isinstance(layer, Labels) else ()
    return layer.data.shape, zlib.crc32(layer.data.ravel(order="K").data), names


def is_edited(layer: Layer) -> bool:
    """Whether a person has changed a layer since an operation wrote it."""
    return record_of(layer).edits.as_made != checksum(layer)
