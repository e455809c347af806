"""Keeping a mask, or another layer that goes with an image, from being used on the next image."""

import weakref
from collections.abc import Sequence

from napari.layers import Image, Layer

from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.roles import are_same_file


class Companions:
    """Remembers, for one field, which layer was chosen for which image."""

    def __init__(self) -> None:
        self._chosen: weakref.WeakKeyDictionary[Image, weakref.ref[Layer]] = (
            weakref.WeakKeyDictionary()
        )

    def note(self, image: Image | None, layer: object) -> None:
        """Remember a choice. Anything but a layer takes the earlier one back."""
        if image is not None and isinstance(layer, Layer):
            self._chosen[image] = weakref.ref(layer)
        elif image is not None:
            self._chosen.pop(image, None)

    def for_image(self, image: Image | None, now: object, stack: Sequence[Layer]) -> Layer | None:
        """The layer chosen `now` if it is known to be this image's, else its earlier one."""
        if image is None:
            return None
        if isinstance(now, Layer) and now in stack and _belongs_to(now, image, stack):
            return now
        earlier = (layer() for each, layer in self._chosen.items() if are_same_file(each, image))
        return next((layer for layer in earlier if layer is not None and layer in stack), None)


def _belongs_to(layer: Layer, image: Image, stack: Sequence[Layer]) -> bool:
    """To lie on its grid is not enough, since all the images of a study may share one."""
    channels = [each for each in stack if isinstance(each, Image) and are_same_file(each, image)]
    return any(
        lineage.is_made_for(layer, each) or lineage.is_named_after(layer, each) for each in channels
    )
