"""Crop a box from a large image into a small layer, in its place on the image.

The rest of Segscope then works on the crop as on any image. The crop's layer is hidden, since the
whole image shows the same pixels.
"""

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_segscope.core import lazy, progress
from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.grids import GRID_TOLERANCE
from napari_segscope.geometry.regions import Regions
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.channels import channel_names, channels_of_file
from napari_segscope.widgets.adapters.class_style import classes_of, style_of
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.layer_order import keeping_selection
from napari_segscope.widgets.adapters.record import LayerRecord, PartOf, record_of

# Up to this many pixels, a mask and labels of the image's size cost less than a further layer. The
# value was chosen by hand.
_MAX_UNCROPPED_PIXELS = 2**21
_DISPLAY_OPTIONS = "rgb", "colormap", "contrast_limits", "gamma", "blending"


def is_worth_cropping(image: Layer) -> bool:
    """Return whether a region of this image should be cropped into a layer of its own.

    A patient's scan is never cropped, because its labels must keep the grid of its file.
    """
    is_small = math.prod(layers.shape_of(image)) <= _MAX_UNCROPPED_PIXELS
    is_in_memory = isinstance(layers.pixels(image), np.ndarray)
    return not scans.is_scan(image) and not (is_small and is_in_memory)


class RegionCrop:
    """A region crop is one box of an image, of its other channels, and of any `others` layers.

    Call `read` on any thread, and then `layers` or `show` on the GUI thread.
    """

    def __init__(
        self,
        layer_list: Sequence[Layer],
        image: Image,
        box: Box,
        regions: Regions = (),
        others: Iterable[Layer] = (),
    ) -> None:
        self.box = box
        self.regions = tuple(region.relative_to(box) for region in regions)
        """These are the regions that the box surrounds, in the pixels of the box."""
        self._layer_list = layer_list
        self._image = image
        self._channels = channels_of_file(image, layer_list)
        self._crops: dict[Layer, Any] = {}
        self._readers: dict[Layer, Callable[[], Array]] = {}
        self._pixels: dict[Layer, Array] = {}
        for layer in dict.fromkeys([*self._channels, *others]):
            earlier = next(
                (other for other in layer_list if self._is_current_crop(other, layer)), None
            )
            if earlier is None:
                self._readers[layer] = _box_reader(layer, image, box)
            else:
                self._crops[layer] = earlier

    def read(self) -> None:
        """Read the pixels of the box, and no others."""
        for index, (layer, read) in enumerate(self._readers.items()):
            progress.report("Reading the region", index / len(self._readers))
            self._pixels[layer] = read()

    def layers(self) -> dict[Layer, Any]:
        """Return the crop of each layer. New crops are not added to the viewer."""
        while self._pixels:
            layer, pixels = self._pixels.popitem()
            make = self._image_crop if isinstance(layer, Image) else self._labels_crop
            self._crops[layer] = make(layer, pixels)
        return self._crops

    def show(self, viewer: Any) -> Image:
        """Add the crops of the images to the viewer, and return the crop of the main image."""
        crops = self.layers()
        images = [other for other in viewer.layers if isinstance(other, Image) and other in crops]
        new = [image for image in images if crops[image] not in viewer.layers]
        shape = box_shape(self.box)
        within = (region for region in self.regions if 0 not in box_shape(region.box_in(shape)))
        # The crop is numbered after the first of the regions that lie in it.
        first = min((region.number for region in within), default=1)
        names = _unused_names(self._channels, new, viewer.layers, first)
        with keeping_selection(viewer):
            for layer in new:
                crops[layer].name = names[layer]
                viewer.add_layer(crops[layer])
        for layer in images:
            record_of(crops[layer]).regions = self.regions
        return crops[self._image]

    def _placement(self) -> dict[str, Any]:
        return layers.placement_of_box(self._image, self.box)

    def _is_current_crop(self, crop: Layer, layer: Layer) -> bool:
        """Return whether `crop` is this box of `layer`, and the layer has not changed since."""
        known = record_of(crop).part_of if isinstance(crop, Image) else None
        if known is None or known.whole() is not layer or known.box != self.box:
            return False
        is_current = known.revision == tracker_of(layer).revision
        return is_current and layers.has_placement(crop, self._placement())

    def _image_crop(self, layer: Image, pixels: Array) -> Image:
        whole = record_of(layer)
        record = LayerRecord(Kind.IMAGE, value_unit=whole.value_unit)
        record.frame_seconds = whole.frame_seconds
        record.part_of = PartOf(weakref.ref(layer), self.box, tracker_of(layer).revision)
        if whole.channel is not None:
            record.channel = whole.channel._replace(file=f"{whole.channel.file} {self.box}")
        return Image(
            pixels,
            name=f"{layer.name} region",
            visible=False,
            metadata=record.metadata(),
            **{key: getattr(layer, key) for key in _DISPLAY_OPTIONS},
            **self._placement(),
        )

    def _labels_crop(self, layer: Labels, pixels: Array) -> Labels:
        record = LayerRecord(record_of(layer).kind)
        return Labels(
            pixels,
            name=layer.name,
            visible=False,
            metadata=record.metadata(),
            **style_of(classes_of(layer)),
            **self._placement(),
        )


def box_under(labels: Layer, image: Image) -> Box | None:
    """Return the box of the image that smaller labels cover, if they lie on the image's grid."""
    if labels.ndim != image.ndim or scans.is_scan(image) or scans.is_scan(labels):
        return None
    factors = np.append(layers.unit_factors(labels, layers.length_unit(image)), 1)
    to_world = factors[:, None] * layers.index_to_world(labels)
    # This matrix takes the labels' indices to the image's indices.
    mapping = np.linalg.solve(layers.index_to_world(image), to_world)
    starts = mapping[:-1, -1].round().astype(int)
    stops = starts + layers.shape_of(labels)
    is_within = (starts >= 0).all() and (stops <= layers.shape_of(image)).all()
    if not is_within or layers.shape_of(labels) == layers.shape_of(image):
        return None
    # The labels are off the grid if any of their corners misses the centre of a pixel.
    drift = np.abs(mapping[:-1, :-1] - np.eye(image.ndim)) @ layers.shape_of(labels)
    offset = np.abs(mapping[:-1, -1] - starts)
    if (drift + offset).max() >= GRID_TOLERANCE:
        return None
    return tuple(slice(*ends) for ends in zip(starts.tolist(), stops.tolist(), strict=True))


def _box_reader(layer: Layer, image: Image, box: Box) -> Callable[[], Array]:
    """Return a function that reads a box of a layer, on the image's axes, on any thread."""
    pixels = layers.pixels(layer) if layer is image else scans.pixels_on(layer, image)
    index = (*box, *(slice(0, length) for length in pixels.shape[len(box) :]))
    require_memory(math.prod(box_shape(index)) * pixels.dtype.itemsize, "take a smaller region")
    if isinstance(pixels, np.ndarray) and isinstance(layer, Labels):
        # The pixels are copied now, because the user may go on painting.
        copy = pixels[index].copy()
        return lambda: copy
    return lambda: np.require(lazy.read_box(pixels, index), requirements=["C", "O", "W"])


def _unused_names(
    channels: list[Image], images: list[Image], layer_list: Sequence[Layer], first: int
) -> dict[Image, str]:
    """Return an unused name for the crop of each image, such as "slide region 2 DAPI".

    The channel's name stays last, where other code looks for it.
    """
    titles = {}
    if len(channels) > 1:
        titles = dict(zip(channels, channel_names(channels), strict=True))
    taken = [layer.name for layer in layer_list]

    def name_of(image: Image, number: int) -> str:
        title = titles.get(image, "")
        return " ".join(f"{image.name.removesuffix(title)} region {number} {title}".split())

    def is_free(number: int) -> bool:
        # Labels are named after their region, and may still be open after the region was closed.
        names = [f"{name_of(image, number)} " for image in images]
        return not any(f"{other} ".startswith(name) for other in taken for name in names)

    number = next(filter(is_free, count(first)))
    return {image: name_of(image, number) for image in images}
