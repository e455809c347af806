"""What napari's public interface cannot do without a workaround, each with its reason."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from napari.layers import Labels
from napari.layers._source import layer_source

Replay = Callable[[], bool]
"""Undoes or redoes one step, and returns whether napari redrew the layer."""


@contextmanager
def opening(path: Path, plugin: str) -> Iterator[None]:
    """Give the layers that are made in this block their `source`.

    The only public way is `viewer.open`, which refuses a reader any file that its manifest does
    not claim.
    """
    with layer_source(path=str(path), reader_plugin=plugin):
        yield


def intercept_undo(
    layer: Labels, undo: Callable[[Replay], None], redo: Callable[[Replay], None]
) -> None:
    """Have each undo and redo of a layer go through a function, which is handed napari's own.

    napari has no event for either. It only redraws a layer that had a step to take, and not even
    that while the layer is hidden, so the two methods are wrapped on the layer itself.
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
