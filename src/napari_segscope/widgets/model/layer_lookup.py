"""Find the layers of a viewer that belong to an image."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from napari.layers import Image, Labels, Layer

from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.record import record_of


def likeliest_image(viewer: Any) -> Image | None:
    """Return the selected image, or else the top image."""
    layer_list = reversed(viewer.layers)
    active = viewer.layers.selection.active
    images = [
        layer
        for layer in layer_list
        if isinstance(layer, Image) and not record_of(layer).is_overlay
    ]
    return active if active in images else next(iter(images), None)


def label_layers(layer_list: Sequence[Layer]) -> Iterator[Labels]:
    """Return the Labels layers from the top down, without previews and other overlays."""
    labels = (layer for layer in reversed(layer_list) if isinstance(layer, Labels))
    return (layer for layer in labels if not record_of(layer).is_overlay)


def made_for(
    image: Image | None, layer_list: Sequence[Layer], fits: Callable[[Labels], bool]
) -> Labels | None:
    """Return the top layer that was made for the image, in any session, and passes `fits`."""
    candidates = (layer for layer in label_layers(layer_list) if lineage.is_made_for(layer, image))
    return next(filter(fits, candidates), None)


def named_after(image: Image | None, layer_list: Sequence[Layer], mask: object) -> Labels | None:
    """Return the top visible labels on the image that are named after it, and are not its mask."""
    if image is None:
        return None
    for layer in label_layers(layer_list):
        is_candidate = layer.visible and layer is not mask and not lineage.is_scribbles(layer)
        is_named = is_candidate and lineage.is_named_after(layer, image)
        if is_named and lineage.image_of(layer, layer_list) is image:
            return layer
    return None


def partner_of(
    layer: Labels | None, image: Image | None, layer_list: Sequence[Layer]
) -> Labels | None:
    """Return the scribbles that are paired with labels, or the labels paired with scribbles."""
    if layer is None:
        return None
    fits = lineage.follows_scribbles if lineage.is_scribbles(layer) else lineage.is_scribbles
    return made_for(image, layer_list, lambda each: fits(each) and lineage.are_paired(layer, each))
