"""Noticing edits to a Labels layer, and remembering which of its pixels are a person's."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Labels
from numpy.typing import ArrayLike

from napari_segscope import annotation
from napari_segscope.core.errors import SegscopeError

BACKGROUND = "segscope_background"
"""The metadata key of the class that is drawn as scribbles but comes out as 0."""

MADE_FOR, PAIR = "segscope_made_for", "segscope_pair"
"""The metadata keys that tie a layer to its image, and labels to their scribbles."""

UP_TO = "segscope_up_to"
"""The metadata key of a checksum of the scribbles that the labels last followed."""

corrections: "weakref.WeakKeyDictionary[Labels, annotation.Corrections]" = (
    weakref.WeakKeyDictionary()
)
"""For each layer that scribbles may update."""


def require_fit(layer: Labels, labels: ArrayLike) -> None:
    """Refuse labels that the layer cannot hold, which napari would silently wrap around."""
    limits, wanted = np.iinfo(layer.data.dtype), np.asarray(labels)
    for value in (wanted.min(), wanted.max()) if wanted.size else ():
        if not limits.min <= value <= limits.max:
            raise SegscopeError(
                f"{layer.name!r} holds {layer.data.dtype} and so cannot store label {value}; "
                "convert it to a wider type by right-clicking it in the layer list."
            )


def take_new_label(layer: Labels) -> None:
    """Paint with a label that is not in use."""
    label = int(layer.data.max()) + 1
    require_fit(layer, label)
    layer.selected_label = label


def watch_edits(viewer: Any, layer: Labels, changed: Callable[[], object]) -> Callable[[], None]:
    """Call `changed` whenever the layer's pixels may have changed. Returns a function to stop.

    Undo and redo have no event of their own: they show as a redraw while the view stands still.
    """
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
