"""Keep one image's mask, or a similar layer, from being used on another image."""

import weakref
from collections.abc import Sequence

from napari.layers import Image, Layer

from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.roles import are_same_file


class Companions:
    """The object remembers which layer the user chose for each image, in one field of a form.

    A companion is a layer that goes with one image only, such as the image's mask.
    """

    def __init__(self) -> None:
        self._chosen: weakref.WeakKeyDictionary[Image, weakref.ref[Layer]] = (
            weakref.WeakKeyDictionary()
        )

    def note(self, image: Image | None, layer: object) -> None:
        """Remember a choice for an image. A choice that is not a layer clears the earlier one."""
        if image is not None and isinstance(layer, Layer):
            self._chosen[image] = weakref.ref(layer)
        elif image is not None:
            self._chosen.pop(image, None)

    def for_image(
        self, image: Image | None, current: object, layer_list: Sequence[Layer]
    ) -> Layer | None:
        """Return the `current` layer if it belongs to the image, or else the earlier choice."""
        if image is None:
            return None
        if (
            isinstance(current, Layer)
            and current in layer_list
            and _belongs_to(current, image, layer_list)
        ):
            return current
        earlier = (layer() for other, layer in self._chosen.items() if are_same_file(other, image))
        return next((layer for layer in earlier if layer is not None and layer in layer_list), None)


def _belongs_to(layer: Layer, image: Image, layer_list: Sequence[Layer]) -> bool:
    """Return whether the layer was made on the image, or is named after it.

    Sharing the image's grid is not enough, since all the images of a study may share one grid.
    """
    channels = [
        other for other in layer_list if isinstance(other, Image) and are_same_file(other, image)
    ]
    return any(
        lineage.is_made_for(layer, channel) or lineage.is_named_after(layer, channel)
        for channel in channels
    )
