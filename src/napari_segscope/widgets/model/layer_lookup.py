"""Finding, among a viewer's layers, those that belong to an image."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from napari.layers import Image, Labels, Layer

from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.record import record_of


def likeliest_image(viewer: Any) -> Image | None:
    """The selected image, or else the top one."""
    stack = reversed(viewer.layers)
    active = viewer.layers.selection.active
    images = [each for each in stack if isinstance(each, Image) and not record_of(each).is_overlay]
    return active if active in images else next(iter(images), None)


def label_layers(stack: Sequence[Layer]) -> Iterator[Labels]:
    """From the top down, without previews and other aids."""
    labels = (each for each in reversed(stack) if isinstance(each, Labels))
    return (each for each in labels if not record_of(each).is_overlay)


def made_for(
    image: Image | None, stack: Sequence[Layer], fits: Callable[[Labels], bool]
) -> Labels | None:
    """The top layer that fits and was made for the image, perhaps on an earlier day."""
    own = (each for each in label_layers(stack) if lineage.is_made_for(each, image))
    return next(filter(fits, own), None)


def named_after(image: Image | None, stack: Sequence[Layer], mask: object) -> Labels | None:
    """The top layer in view that bears the image's name and lies on it, other than its mask."""
    if image is None:
        return None
    for layer in label_layers(stack):
        is_candidate = layer.visible and layer is not mask and not lineage.is_scribbles(layer)
        is_named = is_candidate and lineage.is_named_after(layer, image)
        if is_named and lineage.image_of(layer, stack) is image:
            return layer
    return None


def partner_of(layer: Labels | None, image: Image | None, stack: Sequence[Layer]) -> Labels | None:
    """The scribbles that go with an image's labels, or the reverse."""
    if layer is None:
        return None
    fits = lineage.follows_scribbles if lineage.is_scribbles(layer) else lineage.is_scribbles
    return made_for(image, stack, lambda each: fits(each) and lineage.are_paired(layer, each))
