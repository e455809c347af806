"""Find and read the layers that show the channels of one file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from napari.layers import Image, Labels, Layer

from napari_segscope.widgets.adapters.lineage import image_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scans import snapshot


def channels_of(labels: Labels, layer_list: Sequence[Layer]) -> list[Image]:
    """Return the image that the labels belong to, with the other channels of its file."""
    image = image_of(labels, layer_list)
    return [] if image is None else channels_of_file(image, layer_list)


def channels_of_file(image: Image, layer_list: Sequence[Layer]) -> list[Image]:
    """Return the open channels of the image's file in order, or only the image if it has none."""
    own = record_of(image).channel
    if own is None:
        return [image]
    numbers = {}
    for layer in layer_list:
        channel = record_of(layer).channel if isinstance(layer, Image) else None
        if channel is not None and channel.file == own.file:
            numbers[layer] = channel.number
    return sorted(numbers, key=lambda layer: numbers[layer])


def read_channels(images: Sequence[Image], labels: Labels) -> Callable[[], Any]:
    """Read images now, and return a function that makes the image for `measure.regions`.

    The function may be called on any thread.
    """
    snapshots = [snapshot(image, labels) for image in images]
    names = channel_names(images)

    def finish() -> Any:
        scans = [replace(read(), name=name) for read, name in zip(snapshots, names, strict=True)]
        if not scans:
            return None
        return scans if len(scans) > 1 else scans[0]

    return finish


def channel_names(images: Sequence[Image]) -> list[str]:
    """Return the layers' names. For channels of one file, the words in common are removed."""
    names = [other.name for other in images]
    channels = [record_of(image).channel for image in images]
    files = {None if channel is None else channel.file for channel in channels}
    if len(files) != 1 or None in files:
        return names
    words = [name.split(" ") for name in names]
    while all(len(name_words) > 1 and name_words[0] == words[0][0] for name_words in words):
        words = [name_words[1:] for name_words in words]
    return [" ".join(name_words) for name_words in words]
