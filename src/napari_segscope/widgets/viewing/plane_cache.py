"""A cache of the slices of one view, which are cut and coloured again only after a change."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from qtpy.QtGui import QImage

from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.layers import PLACEMENT
from napari_segscope.widgets.viewing.drawing import plane_to_qimage
from napari_segscope.widgets.viewing.planes import Plane, cut_plane
from napari_segscope.widgets.viewing.state import is_opaque

# After these events of a layer, its slice must be cut again.
_CHANGES_PLANE = "data", "visible", *PLACEMENT
# After these events, the slice must only be coloured again.
_CHANGES_COLOURS = "colormap", "contrast_limits", "gamma", "contour", "show_selected_label"
# After these events, the view must only be repainted.
_CHANGES_BLENDING = "opacity", "blending", "interpolation2d", "name"


class PlaneCache:
    """Watches the Image and Labels layers, and calls `changed` when the view needs a repaint."""

    def __init__(self, viewer: Any, changed: Callable[[], None]) -> None:
        self._viewer = viewer
        self._changed = changed
        self._connections = ExitStack()
        self._plane_key: object = None
        self._planes: dict[Layer, Plane | None] = {}
        self._qimages: dict[Layer, QImage] = {}
        self._sliced_at: dict[Layer, object] = {}

    def follow_layers(self) -> None:
        """Empty the cache, and watch the layers that the viewer has now."""
        self.close()
        for layer in self._viewer.layers:
            if isinstance(layer, Image | Labels):
                self._follow(layer)
        self._changed()

    def close(self) -> None:
        """Empty the cache, and stop watching the layers."""
        self._connections.close()
        self._planes.clear()
        self._qimages.clear()
        self._sliced_at.clear()

    def move_to(self, axes: tuple[int, ...]) -> bool:
        """Move to the plane through `viewer.dims.point`, and return whether it is a new one."""
        point = self._viewer.dims.point
        plane_key = axes, [value for axis, value in enumerate(point) if axis not in axes]
        if plane_key == self._plane_key:
            return False
        self._plane_key = plane_key
        self._planes.clear()
        self._qimages.clear()
        return True

    def uncovered(
        self, drawn: Sequence[Image | Labels], axes: tuple[int, ...]
    ) -> list[tuple[Image | Labels, Plane, QImage]]:
        """Return each layer with its slice and its coloured image, from the bottom up.

        A layer that an image above it hides completely is left out, and so is never cut.
        """
        slices = []
        covers: list[Layer] = []
        for layer in reversed(drawn):
            if any(_has_same_grid(layer, cover) for cover in covers):
                continue
            cut = self._get(layer, axes)
            if cut is None:
                continue
            plane, qimage = cut
            slices.append((layer, plane, qimage))
            if _is_solid(layer, plane):
                covers.append(layer)
        return slices[::-1]

    def _get(self, layer: Image | Labels, axes: tuple[int, ...]) -> tuple[Plane, QImage] | None:
        """Return a layer's slice and its coloured image, or None if the plane misses the layer."""
        if layer not in self._planes:
            self._planes[layer] = cut_plane(layer, self._viewer.dims, axes)
        plane = self._planes[layer]
        if plane is None:
            return None
        if layer not in self._qimages:
            self._qimages[layer] = plane_to_qimage(layer, plane.values)
        return plane, self._qimages[layer]

    def _follow(self, layer: Image | Labels) -> None:
        handlers: dict[str, Callable[[Layer], None]] = {"set_data": self._on_sliced}
        handlers |= dict.fromkeys(_CHANGES_PLANE, self._forget_plane)
        handlers |= dict.fromkeys(_CHANGES_COLOURS, self._forget_qimage)
        handlers |= dict.fromkeys(_CHANGES_BLENDING, lambda _: self._changed())
        for name, handler in handlers.items():
            if name in layer.events:
                self._connect(layer.events[name], partial(handler, layer))
        if isinstance(layer, Labels):
            self._connect(layer.events.selected_label, partial(self._forget_qimage, layer))
            self._connect(tracker_of(layer).edited, partial(self._forget_plane, layer))
        self._sliced_at[layer] = self._view()

    def _connect(self, emitter: Any, action: Callable[[], None]) -> None:
        def relay(_: Any = None) -> None:
            action()

        emitter.connect(relay)
        self._connections.callback(emitter.disconnect, relay)

    def _view(self) -> object:
        dims = self._viewer.dims
        return dims.point, dims.order, dims.ndisplay

    def _on_sliced(self, layer: Layer) -> None:
        """Drop a layer's slice if napari sliced it without a move, since its pixels may be new."""
        if self._sliced_at[layer] == self._view():
            self._forget_plane(layer)
        self._sliced_at[layer] = self._view()

    def _forget_plane(self, layer: Layer) -> None:
        self._planes.pop(layer, None)
        self._forget_qimage(layer)

    def _forget_qimage(self, layer: Layer) -> None:
        self._qimages.pop(layer, None)
        self._changed()


def _is_solid(layer: Layer, plane: Plane) -> bool:
    """Return whether nothing shows through a layer's slice, by its colours or where it is NaN."""
    if not is_opaque(layer):
        return False
    alphas = layer.colormap.colors[:, 3]
    return bool((alphas == 1).all() and not np.isnan(plane.values).any())


def _has_same_grid(first: Layer, second: Layer) -> bool:
    has_same_box = np.array_equal(first.extent.world, second.extent.world)
    return has_same_box and np.array_equal(first.extent.step, second.extent.step)
