"""The state that all views of one viewer share, and which images the views show."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from napari.layers import Image, Labels, Layer
from psygnal import Signal

from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scans import is_scan

_states: "weakref.WeakKeyDictionary[Any, ViewingState]" = weakref.WeakKeyDictionary()


class Ruler(NamedTuple):
    """A measured line, which is visible for as long as `layer` is visible."""

    layer: Layer
    # The two ends are in the layer's data coordinates.
    ends: Array
    text: str
    colour: str


class ViewingState:
    """Links the Orientation dock, the canvas and the side views, which do not know each other."""

    beside_changed = Signal()
    # This signal gives the world position of the pointer in a view other than the canvas.
    pointed = Signal(tuple)
    # This signal gives the image whose contrast limits a drag has started to change.
    window_dragged = Signal(object)

    def __init__(self) -> None:
        # This is the image that is shown side by side with the top image.
        self.beside: Image | None = None
        # These lines are also drawn in a saved snapshot.
        self.rulers: list[Ruler] = []

    def show_beside(self, image: Image | None) -> None:
        """Show this image in a second view beside each view. None removes the second views."""
        if image is not self.beside:
            self.beside = image
            self.beside_changed.emit()


def state_of(viewer: Any) -> ViewingState:
    """Return the viewer's state, and create it on first use."""
    if viewer not in _states:
        _states[viewer] = ViewingState()
    return _states[viewer]


def is_opaque(layer: Layer) -> bool:
    """Return whether a layer is a visible image that hides the layers below it."""
    if not isinstance(layer, Image) or record_of(layer).is_overlay:
        return False
    return bool(layer.visible and layer.opacity == 1 and layer.blending != "additive")


def top_image(layer_list: Sequence[Layer]) -> Image | None:
    """Return the topmost opaque image, or else the topmost visible image."""
    images = [each for each in layer_list if isinstance(each, Image) and each.visible]
    not_overlays = [each for each in images if not record_of(each).is_overlay]
    candidates = list(filter(is_opaque, not_overlays)) or not_overlays
    return candidates[-1] if candidates else None


def scan_in_view(layer_list: Sequence[Layer]) -> Image | None:
    """Return the `top_image` if it is a medical scan, and None otherwise."""
    image = top_image(layer_list)
    return image if image is not None and is_scan(image) else None


def layers_drawn(layer_list: Sequence[Layer], beside: Image | None = None) -> list[Image | Labels]:
    """Return the layers that a view draws, from the bottom up.

    If `beside` is given, it comes first, and the images that would hide it are left out.
    """
    drawn = [each for each in layer_list if isinstance(each, Image | Labels) and each.visible]
    if beside not in drawn:
        return drawn
    above = drawn[drawn.index(beside) + 1 :]
    return [beside, *(each for each in above if not is_opaque(each))]
