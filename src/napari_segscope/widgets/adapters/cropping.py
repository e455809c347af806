"""A box of an image as a small image of its own, which lies in its place on the whole.

All the rest of Segscope then works on it as on any image. Its layer is hidden, since the whole
image shows the same pixels.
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

# Up to this many pixels, a mask and labels of the image's size cost less than a further layer.
_MOST_UNCUT = 2**21
_IMAGE_LOOK = "rgb", "colormap", "contrast_limits", "gamma", "blending"


def is_worth_cropping(image: Layer) -> bool:
    """Whether a region of it gets a layer. A scan's labels must keep the grid of its file."""
    is_small = math.prod(layers.shape_of(image)) <= _MOST_UNCUT
    is_in_memory = isinstance(layers.pixels(image), np.ndarray)
    return not scans.is_scan(image) and not (is_small and is_in_memory)


class RegionCrop:
    """One box of an image, with its file's other channels and any `others` on its grid.

    Call `read` on any thread, and then `layers` on the GUI's.
    """

    def __init__(
        self,
        stack: Sequence[Layer],
        image: Image,
        box: Box,
        regions: Regions = (),
        others: Iterable[Layer] = (),
    ) -> None:
        self.box = box
        self.regions = tuple(region.relative_to(box) for region in regions)
        """Those that it is cut for, in the pixels of the box."""
        self._stack = stack
        self._image = image
        self._channels = channels_of_file(image, stack)
        self._parts: dict[Layer, Any] = {}
        self._readers: dict[Layer, Callable[[], Array]] = {}
        self._pixels: dict[Layer, Array] = {}
        for layer in dict.fromkeys([*self._channels, *others]):
            earlier = next((each for each in stack if self._is_part(each, layer)), None)
            if earlier is None:
                self._readers[layer] = _reader(layer, image, box)
            else:
                self._parts[layer] = earlier

    def read(self) -> None:
        """Read the pixels of the box, and no others."""
        for index, (layer, read) in enumerate(self._readers.items()):
            progress.report("Reading the region", index / len(self._readers))
            self._pixels[layer] = read()

    def layers(self) -> dict[Layer, Any]:
        """The part of each layer. Those that are new are not in the viewer."""
        while self._pixels:
            layer, pixels = self._pixels.popitem()
            make = self._image_part if isinstance(layer, Image) else self._labels_part
            self._parts[layer] = make(layer, pixels)
        return self._parts

    def show(self, viewer: Any) -> Image:
        """Put the images' parts into the viewer, and return that of the image itself."""
        parts = self.layers()
        images = [each for each in viewer.layers if isinstance(each, Image) and each in parts]
        new = [each for each in images if parts[each] not in viewer.layers]
        shape = box_shape(self.box)
        within = (each for each in self.regions if 0 not in box_shape(each.box_in(shape)))
        first = min((region.number for region in within), default=1)
        names = _free_names(self._channels, new, viewer.layers, first)
        with keeping_selection(viewer):
            for layer in new:
                parts[layer].name = names[layer]
                viewer.add_layer(parts[layer])
        for layer in images:
            record_of(parts[layer]).regions = self.regions
        return parts[self._image]

    def _placement(self) -> dict[str, Any]:
        return layers.placement_of_box(self._image, self.box)

    def _is_part(self, part: Layer, layer: Layer) -> bool:
        """Whether it was cut for this box earlier, and both are still as they were."""
        known = record_of(part).part_of if isinstance(part, Image) else None
        if known is None or known.whole() is not layer or known.box != self.box:
            return False
        is_current = known.revision == tracker_of(layer).revision
        return is_current and layers.has_placement(part, self._placement())

    def _image_part(self, layer: Image, pixels: Array) -> Image:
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
            **{key: getattr(layer, key) for key in _IMAGE_LOOK},
            **self._placement(),
        )

    def _labels_part(self, layer: Labels, pixels: Array) -> Labels:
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
    """The box of the image that smaller labels cover, if their pixels are some of its own."""
    if labels.ndim != image.ndim or scans.is_scan(image) or scans.is_scan(labels):
        return None
    factors = np.append(layers.unit_factors(labels, layers.length_unit(image)), 1)
    to_world = factors[:, None] * layers.index_to_world(labels)
    mapping = np.linalg.solve(layers.index_to_world(image), to_world)
    starts = mapping[:-1, -1].round().astype(int)
    stops = starts + layers.shape_of(labels)
    is_within = (starts >= 0).all() and (stops <= layers.shape_of(image)).all()
    if not is_within or layers.shape_of(labels) == layers.shape_of(image):
        return None
    drift = np.abs(mapping[:-1, :-1] - np.eye(image.ndim)) @ layers.shape_of(labels)
    if (drift + np.abs(mapping[:-1, -1] - starts)).max() >= GRID_TOLERANCE:
        return None
    return tuple(slice(*ends) for ends in zip(starts.tolist(), stops.tolist(), strict=True))


def _reader(layer: Layer, image: Image, box: Box) -> Callable[[], Array]:
    pixels = layers.pixels(layer) if layer is image else scans.pixels_on(layer, image)
    index = (*box, *(slice(0, length) for length in pixels.shape[len(box) :]))
    require_memory(math.prod(box_shape(index)) * pixels.dtype.itemsize, "take a smaller region")
    if isinstance(pixels, np.ndarray) and isinstance(layer, Labels):
        copy = pixels[index].copy()  # Painting may go on meanwhile.
        return lambda: copy
    return lambda: np.require(lazy.read_box(pixels, index), requirements=["C", "O", "W"])


def _free_names(
    channels: list[Image], images: list[Image], stack: Sequence[Layer], first: int
) -> dict[Image, str]:
    """Such as "slide region 2 DAPI". The channel stays last, where other code looks for it."""
    titles = dict(zip(channels, channel_names(channels), strict=True)) if channels[1:] else {}
    taken = [each.name for each in stack]

    def name_of(image: Image, number: int) -> str:
        title = titles.get(image, "")
        return " ".join(f"{image.name.removesuffix(title)} region {number} {title}".split())

    def is_free(number: int) -> bool:
        # Labels are named after their region, and may have outlasted it.
        names = [f"{name_of(image, number)} " for image in images]
        return not any(f"{each} ".startswith(name) for each in taken for name in names)

    number = next(filter(is_free, count(first)))
    return {image: name_of(image, number) for image in images}
