"""Work around the gaps in napari's layers and viewer model, without importing Qt."""

import inspect
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels, Layer
from napari.layers._source import layer_source
from napari.utils.colormaps import CyclicLabelColormap, DirectLabelColormap

from napari_segscope.core.parameters import Array

# napari forgets the steps of a layer's undo history beyond this many. Its own constant is private.
HISTORY_LENGTH = 100

# For each action that is bound now, this holds the action that had its key before.
_replaced: dict[object, Any] = {}

Replay = Callable[[], bool]
"""This function undoes or redoes one step, and returns whether napari redrew the layer."""


@contextmanager
def opening(path: Path, plugin: str) -> Iterator[None]:
    """Set the `source` of the layers that are made inside the `with` block.

    The only public way is `viewer.open`, which refuses to give a reader any file that the reader's
    manifest does not claim.
    """
    with layer_source(path=str(path), reader_plugin=plugin):
        yield


def intercept_undo(
    layer: Labels, undo: Callable[[Replay], None], redo: Callable[[Replay], None]
) -> None:
    """Route each undo and redo of a layer through a function, which is handed napari's own.

    napari has no event for either. It only redraws a layer that had a step to take, and not even
    that while the layer is hidden. So the two methods are wrapped, on this one layer.
    """
    for name, handler in (("undo", undo), ("redo", redo)):
        setattr(layer, name, partial(handler, partial(_replay, weakref.ref(layer), name)))


def _replay(reference: "weakref.ref[Labels]", name: str) -> bool:
    layer = reference()
    if layer is None:
        return False
    redraws = []

    def count(event: object) -> None:
        redraws.append(event)

    layer.events.set_data.connect(count)
    try:
        getattr(type(layer), name)(layer)
    finally:
        layer.events.set_data.disconnect(count)
    return bool(redraws)


@contextmanager
def bound_key(owner: Any, key: str | int, action: Callable[[Any], object]) -> Iterator[None]:
    """Bind a key of a viewer or a layer during the `with` block, and then restore its binding.

    napari's `bind_key` can only overwrite a binding, so the earlier one is looked up in the keymap.
    """
    before = dict(owner.keymap)
    owner.bind_key(key, action, overwrite=True)
    binding = next(known_key for known_key, bound in owner.keymap.items() if bound is action)
    _replaced[action] = before.get(binding)
    try:
        yield
    finally:
        earlier = _replaced.pop(action, None)
        if owner.keymap.get(binding) is action:
            owner.bind_key(binding, earlier, overwrite=True)
        # When a later binding of the same key ends, it must not restore this action.
        for later, replaced in _replaced.items():
            if replaced is action:
                _replaced[later] = earlier


def set_colours(layer: Labels, colormap: CyclicLabelColormap | DirectLabelColormap) -> None:
    """Give a layer another colormap, without changing whether only the selected label is shown.

    napari keeps that setting in the colormap, and does not copy it to a new one.
    """
    colormap.use_selection = layer.show_selected_label
    colormap.selection = layer.selected_label
    layer.colormap = colormap


def label_rgba(layer: Labels, labels: list[int]) -> Array:
    """Return the RGBA colour of each label, even while the layer shows only the selected label.

    In that state, napari's colormap gives all other labels no colour.
    """
    colormap = layer.colormap
    if colormap.use_selection:
        colormap = type(colormap)(**colormap.model_dump() | {"use_selection": False})
    if isinstance(colormap, DirectLabelColormap):
        # Labels are mapped one by one, because napari would compile a kernel to map an array.
        return np.array([colormap.map(label) for label in labels])
    return np.asarray(colormap.map(np.array(labels, np.int64)))


def keep_read_only(layer: Layer) -> None:
    """Make a layer read-only for good. napari makes it editable again when the view changes."""
    layer.editable = False
    layer.events.editable.connect(_lock)


def _lock(event: Any) -> None:
    event.source.editable = False


def unwrapped(viewer: Any) -> Any:
    """Return the viewer behind the proxy that napari hands to a plugin's widget.

    The proxy wraps every layer anew, which breaks comparisons with `is` and slows each event.
    """
    return inspect.unwrap(viewer)


@contextmanager
def without_double_click_zoom(viewer: Any) -> Iterator[None]:
    """Keep two quick clicks of a tool from zooming, for which napari has no switch."""
    callbacks = list(viewer.mouse_double_click_callbacks)
    viewer.mouse_double_click_callbacks.clear()
    try:
        yield
    finally:
        viewer.mouse_double_click_callbacks.extend(callbacks)
