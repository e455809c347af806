"""The planes of one view, cut and coloured again only when they have changed."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from napari.layers import Image, Labels, Layer
from qtpy.QtGui import QImage

from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.layers import PLACEMENT
from napari_segscope.widgets.viewing.drawing import plane_to_qimage
from napari_segscope.widgets.viewing.planes import Plane, cut_plane

_CHANGES_PLANE = "data", "visible", *PLACEMENT
_CHANGES_COLOURS = "colormap", "contrast_limits", "gamma", "contour", "show_selected_label"
_CHANGES_BLENDING = "opacity", "blending", "interpolation2d", "name"


class PlaneCache:
    """Follows the Image and Labels layers, and calls `changed` when one looks different."""

    def __init__(self, viewer: Any, changed: Callable[[], None]) -> None:
        self._viewer = viewer
        self._changed = changed
        self._links = ExitStack()
        self._cut_at: object = None
        self._planes: dict[Layer, Plane | None] = {}
        self._pictures: dict[Layer, QImage] = {}
        self._sliced_at: dict[Layer, object] = {}

    def follow_layers(self) -> None:
        """Start afresh with the layers that the viewer has now."""
        self.close()
        for layer in self._viewer.layers:
            if isinstance(layer, Image | Labels):
                self._follow(layer)
        self._changed()

    def close(self) -> None:
        """Let go of every layer."""
        self._links.close()
        self._planes.clear()
        self._pictures.clear()
        self._sliced_at.clear()

    def move_to(self, axes: tuple[int, ...]) -> bool:
        """Go to the plane along two world axes through the viewer's point; True if it is new."""
        point = self._viewer.dims.point
        place = axes, [value for axis, value in enumerate(point) if axis not in axes]
        if place == self._cut_at:
            return False
        self._cut_at = place
        self._planes.clear()
        self._pictures.clear()
        return True

    def get(self, layer: Image | Labels, axes: tuple[int, ...]) -> tuple[Plane, QImage] | None:
        """The layer's plane and its picture; None if the plane misses the layer."""
        if layer not in self._planes:
            self._planes[layer] = cut_plane(layer, self._viewer.dims, axes)
        plane = self._planes[layer]
        if plane is None:
            return None
        if layer not in self._pictures:
            self._pictures[layer] = plane_to_qimage(layer, plane.values)
        return plane, self._pictures[layer]

    def _follow(self, layer: Image | Labels) -> None:
        handlers: dict[str, Callable[[Layer], None]] = {"set_data": self._on_sliced}
        handlers |= dict.fromkeys(_CHANGES_PLANE, self._forget_plane)
        handlers |= dict.fromkeys(_CHANGES_COLOURS, self._forget_picture)
        handlers |= dict.fromkeys(_CHANGES_BLENDING, lambda _: self._changed())
        for name, handler in handlers.items():
            if name in layer.events:
                self._connect(layer.events[name], partial(handler, layer))
        if isinstance(layer, Labels):
            self._connect(layer.events.selected_label, partial(self._forget_picture, layer))
            self._connect(tracker_of(layer).edited, partial(self._forget_plane, layer))
        self._sliced_at[layer] = self._view()

    def _connect(self, emitter: Any, action: Callable[[], None]) -> None:
        def relay(_: Any = None) -> None:
            action()

        emitter.connect(relay)
        self._links.callback(emitter.disconnect, relay)

    def _view(self) -> object:
        dims = self._viewer.dims
        return dims.point, dims.order, dims.ndisplay

    def _on_sliced(self, layer: Layer) -> None:
        """Napari slices a layer again at each move. Without a move, its pixels may be new."""
        if self._sliced_at[layer] == self._view():
            self._forget_plane(layer)
        self._sliced_at[layer] = self._view()

    def _forget_plane(self, layer: Layer) -> None:
        self._planes.pop(layer, None)
        self._forget_picture(layer)

    def _forget_picture(self, layer: Layer) -> None:
        self._pictures.pop(layer, None)
        self._changed()
