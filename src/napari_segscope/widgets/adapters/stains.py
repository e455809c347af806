"""The stains that are open for one field: a file's channels, its colours, or a layer each."""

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
_SPOT_STAINS = re.compile(r"h2a\.?x|53bp1|rad51|fish|foci|spot|punct|(?<![a-z])pla(?![a-z])")
_BODY_STAINS = re.compile(r"actin|phalloidin|tubulin|cell ?(mask|tracker)|cyto")


@dataclass(frozen=True)
class Stains:
    """The channels that a recipe would see, in its order."""

    layers: tuple[Image, ...]
    titles: tuple[str, ...]
    keys: tuple[int | str, ...]
    """What a step calls each."""

    @classmethod
    def of(cls, image: Image, stack: Sequence[Layer]) -> Self:
        """Those of an image's file. An image of one channel goes with the others on its grid."""
        if image.rgb:
            return cls((image,), _COLOURS, _COLOURS)
        if record_of(image).channel is None:
            layers = site_layers(image, stack)
            if len(layers) == 1:
                layers = [each for each in _single_images(stack) if _goes_with(each, image)]
            layers = layers or [image]
            return cls(tuple(layers), tuple(e.name for e in layers), tuple(range(len(layers))))
        layers = channels_of_file(image, stack)
        channels = [each for each in (record_of(layer).channel for layer in layers) if each]
        keys = tuple(each.name or each.number for each in channels)
        titles = [
            each.name or title for each, title in zip(channels, channel_names(layers), strict=True)
        ]
        return cls(tuple(layers), tuple(titles), keys)

    def layer_of(self, index: int) -> Image:
        """The layer that shows a channel."""
        return self.layers[index if len(self.layers) > 1 else 0]

    def require_numbers_in_order(self) -> None:
        """Channels without names are known by their places, which a removed layer would shift."""
        if any(isinstance(key, int) and key != place for place, key in enumerate(self.keys)):
            raise SegscopeError("A channel of this image has been removed; open its file again.")

    def likely_roles(self) -> dict[str, int | None]:
        """The channels of "nuclei", "cells" and "spots", as far as their names tell."""
        nuclei = dna_channel(self.titles)
        if nuclei is None:
            nuclei = self.titles.index("blue") if self.titles == _COLOURS else 0
        others = {at: title.casefold() for at, title in enumerate(self.titles) if at != nuclei}
        return {
            "nuclei": nuclei,
            "cells": next((at for at, title in others.items() if _BODY_STAINS.search(title)), None),
            "spots": next((at for at, title in others.items() if _SPOT_STAINS.search(title)), None),
        }


def has_several_stains(image: Image, stack: Sequence[Layer]) -> bool:
    """Whether other channels of its file, or other files of its site, are open."""
    return len(channels_of_file(image, stack)) > 1 or len(site_layers(image, stack)) > 1


def site_layers(image: Image, stack: Sequence[Layer]) -> list[Image]:
    """The layers whose files are named like channels of its site, or else the image alone."""
    file = own_file(image)
    if file is None:
        return [image]
    files = {layer: own_file(layer) for layer in _single_images(stack)}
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


def _single_images(stack: Sequence[Layer]) -> list[Image]:
    images = (each for each in stack if isinstance(each, Image) and is_source_image(each))
    return [each for each in images if not each.rgb and record_of(each).channel is None]


def _goes_with(layer: Image, image: Image) -> bool:
    """Start hides the images that were opened earlier."""
    return layer is image or (layer.visible and lineage.shares_grid(layer, image))
