"""Manage layers that are only visual aids, such as the outlines of superpixels."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from napari.layers import Layer

from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.layer_order import keeping_selection, move_to_top
from napari_segscope.widgets.adapters.record import LayerRecord
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.lifetime import single_shot

LayerChangeContext = Callable[[], AbstractContextManager[None]]
"""This function returns a context manager, which is entered while layers are added or removed."""


class OverlayLayer:
    """An overlay layer is a visual aid. No form offers it, and it is removed with its dock."""

    def __init__(self, dock: DockWidget, changing_layers: LayerChangeContext | None = None) -> None:
        """Each change to the layer list is made inside `changing_layers`, if that is given."""
        self._viewer = dock.viewer
        self._quietly = changing_layers or partial(keeping_selection, dock.viewer)
        self.layer: Any = None
        self._hidden: Layer | None = None
        self._removal_timer = single_shot(dock.native, self._remove_hidden)
        dock.on_close(self._close)

    def show(self, layer_type: type[Layer], data: Any, like: Layer, name: str, **style: Any) -> Any:
        """Show `data` on the grid of `like`, reusing the earlier layer if it is still open."""
        viewer = self._viewer
        self._remove_hidden()
        if self.layer in viewer.layers:
            self.layer.data = data
            move_to_top(viewer, self.layer)
        else:
            self.layer = layer_type(
                data,
                name=name,
                metadata=LayerRecord(is_overlay=True).metadata(),
                **layers.placement(like) | style,
            )
            with self._quietly():
                viewer.add_layer(self.layer)
        self.layer.editable = False
        return self.layer

    def remove(self) -> None:
        """Hide the layer now, and remove it once the current event is over.

        The event may come from the removal of another layer, which would go on with stale indices.
        """
        if self.layer is not None:
            self._hidden = self.layer
            self.layer = None
            self._hidden.visible = False
            self._removal_timer.start()

    def _remove_hidden(self) -> None:
        layer = self._hidden
        self._hidden = None
        if layer in self._viewer.layers:
            with self._quietly():
                self._viewer.layers.remove(layer)

    def _close(self) -> None:
        self.remove()
        self._remove_hidden()
