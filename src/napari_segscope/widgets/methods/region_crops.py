"""Turns a call whose mask is drawn regions into calls on crops around those regions."""

from collections.abc import Sequence

from napari.layers import Layer

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.grid import box_shape
from napari_segscope.geometry.regions import boxes_around
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.cropping import RegionCrop, is_worth_cropping


def crops_for(call: Call, layer_list: Sequence[Layer]) -> list[RegionCrop]:
    """Return the crops to run the call on.

    The list is empty if the call should instead run on the whole image, with the regions as its
    mask.
    """
    image = call.source
    if not call.regions or not is_worth_cropping(image):
        return []
    shape = layers.shape_of(image)
    groups = boxes_around(call.regions, shape)
    for box, _ in groups:
        if box_shape(box) == shape and not layers.is_unloadable(image):
            return []
        if not layers.fits_pixel_limit(box_shape(box), lazy.MOST_IN_A_PLANE):
            if call.can_tile:
                return []
            raise SegscopeError(
                f"The region spans {shape_text(box_shape(box))} pixels, and {call.entry.title} "
                "cannot work tile by tile; zoom in, or draw a smaller one."
            )
    return [RegionCrop(layer_list, image, box, regions, call.layers) for box, regions in groups]


def call_on_crop(call: Call, crop: RegionCrop) -> Call:
    """Return the same call on a crop whose pixels have been read."""
    return call.on_parts(crop.layers(), crop.box, crop.regions)
