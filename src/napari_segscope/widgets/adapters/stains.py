"""Find the open stains of a field of view: channels, RGB colours or separate files.

A site is one field of view whose channels are separate files, such as `a_DAPI.tif` and `a_GFP.tif`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from napari.layers import Image, Layer

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.stain_names import dna_channel
from napari_segscope.io import formats
from napari_segscope.io.site_names import Evidence, named_sites
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.channels import channel_names, channels_of_file
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.roles import is_source_image
from napari_segscope.widgets.adapters.source_files import own_file

_COLOURS = ("red", "green", "blue")
# A channel whose name matches this pattern probably shows spots.
_SPOT_STAINS = re.compile(r"h2a\.?x|53bp1|rad51|fish|foci|spot|punct|(?<![a-z])pla(?![a-z])")
# A channel whose name matches this pattern probably shows cell bodies.
_BODY_STAINS = re.compile(r"actin|phalloidin|tubulin|cell ?(mask|tracker)|cyto")


@dataclass(frozen=True)
class Stains:
    """The stains are the channels that a recipe would see, in the recipe's order."""

    layers: tuple[Image, ...]
    titles: tuple[str, ...]
    keys: tuple[int | str, ...]
    """A recipe's step refers to each channel by this name or index."""

    @classmethod
    def of(cls, image: Image, layer_list: Sequence[Layer]) -> Self:
        """Return the stains of an image's file.

        If the file has one channel, the stains are the open files of its site, or else the visible
        one-channel images on its grid.
        """
        if image.rgb:
            return cls((image,), _COLOURS, _COLOURS)
        if record_of(image).channel is None:
            layers = site_layers(image, layer_list)
            if len(layers) == 1:
                layers = [
                    other for other in _single_images(layer_list) if _is_same_field(other, image)
                ]
            layers = layers or [image]
            return cls(
                tuple(layers), tuple(layer.name for layer in layers), tuple(range(len(layers)))
            )
        layers = channels_of_file(image, layer_list)
        channels = [
            channel for channel in (record_of(layer).channel for layer in layers) if channel
        ]
        keys = tuple(channel.name or channel.number for channel in channels)
        titles = [
            channel.name or title
            for channel, title in zip(channels, channel_names(layers), strict=True)
        ]
        return cls(tuple(layers), tuple(titles), keys)

    def layer_of(self, index: int) -> Image:
        """Return the layer that shows a channel."""
        return self.layers[index if len(self.layers) > 1 else 0]

    def require_numbers_in_order(self) -> None:
        """Raise an error if a removed layer has shifted the indices of unnamed channels."""
        if any(isinstance(key, int) and key != place for place, key in enumerate(self.keys)):
            raise SegscopeError("A channel of this image has been removed; open its file again.")

    def likely_roles(self) -> dict[str, int | None]:
        """Guess from the names which channel shows the "nuclei", the "cells" and the "spots"."""
        nuclei = dna_channel(self.titles)
        if nuclei is None:
            nuclei = self.titles.index("blue") if self.titles == _COLOURS else 0
        roles: dict[str, int | None] = {"nuclei": nuclei}
        for role, pattern in (("cells", _BODY_STAINS), ("spots", _SPOT_STAINS)):
            matches = [
                index
                for index, title in enumerate(self.titles)
                if index != nuclei and pattern.search(title.casefold())
            ]
            roles[role] = matches[0] if matches else None
        return roles


def has_several_stains(image: Image, layer_list: Sequence[Layer]) -> bool:
    """Return whether other channels of the image's file, or other files of its site, are open."""
    return len(channels_of_file(image, layer_list)) > 1 or len(site_layers(image, layer_list)) > 1


def site_layers(image: Image, layer_list: Sequence[Layer]) -> list[Image]:
    """Return the layers whose files are named as channels of the image's site, or the image."""
    file = own_file(image)
    if file is None:
        return [image]
    files = {layer: own_file(layer) for layer in _single_images(layer_list)}
    beside = {
        formats.stem_of(path): layer
        for layer, path in files.items()
        if path is not None and path.parent == file.parent
    }
    for site in named_sites(beside):
        layers = [beside[stem] for stem in site.channels.values()]
        if image in layers and site.evidence is not Evidence.UNLIKELY:
            return layers
    return [image]


def _single_images(layer_list: Sequence[Layer]) -> list[Image]:
    """Return the opened images that have only one channel."""
    images = (layer for layer in layer_list if isinstance(layer, Image) and is_source_image(layer))
    return [image for image in images if not image.rgb and record_of(image).channel is None]


def _is_same_field(layer: Image, image: Image) -> bool:
    """Return whether a layer is visible and on the image's grid. Start hides earlier images."""
    return layer is image or (layer.visible and lineage.shares_grid(layer, image))
