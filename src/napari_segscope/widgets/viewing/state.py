"""What all the views of one viewer share, and which of its images they show."""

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
    """A line with its length, which the canvas shows for as long as it shows `layer`."""

    layer: Layer
    ends: Array
    """The two ends, in the layer's indices."""
    text: str
    colour: str


class ViewingState:
    """Links the Orientation dock, the canvas and the side views, none of which knows the others."""

    beside_changed = Signal()
    pointed = Signal(tuple)
    """The pointer is over this place of the viewer's world, in a view other than the canvas."""
    window_dragged = Signal(object)
    """Carries the image whose window a drag has begun to change."""

    def __init__(self) -> None:
        self.beside: Image | None = None
        """The image that is shown side by side with the top one."""
        self.rulers: list[Ruler] = []
        """The lines that a saved picture shows too."""

    def show_beside(self, image: Image | None) -> None:
        """Give each view a twin that shows this image; None takes the twins away."""
        if image is not self.beside:
            self.beside = image
            self.beside_changed.emit()


def state_of(viewer: Any) -> ViewingState:
    """The viewer's one state."""
    if viewer not in _states:
        _states[viewer] = ViewingState()
    return _states[viewer]


def is_opaque(layer: Layer) -> bool:
    """Whether it is a visible image that hides what lies under it."""
    if not isinstance(layer, Image) or record_of(layer).is_overlay:
        return False
    return bool(layer.visible and layer.opacity == 1 and layer.blending != "additive")


def top_image(stack: Sequence[Layer]) -> Image | None:
    """The image that the eye sees: the top opaque one, or else the top one that is visible."""
    images = [each for each in stack if isinstance(each, Image) and each.visible]
    own = [each for each in images if not record_of(each).is_overlay]
    candidates = list(filter(is_opaque, own)) or own
    return candidates[-1] if candidates else None


def scan_in_view(stack: Sequence[Layer]) -> Image | None:
    """The `top_image`, if it is a patient's scan."""
    image = top_image(stack)
    return image if image is not None and is_scan(image) else None


def layers_drawn(stack: Sequence[Layer], beside: Image | None = None) -> list[Image | Labels]:
    """What a view draws, from the bottom up. A twin leaves out the images that hide `beside`."""
    drawn = [each for each in stack if isinstance(each, Image | Labels) and each.visible]
    if beside not in drawn:
        return drawn
    above = drawn[drawn.index(beside) + 1 :]
    return [beside, *(each for each in above if not is_opaque(each))]
