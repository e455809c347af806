"""The layers that show the channels of one file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from napari.layers import Image, Labels, Layer

from napari_segscope.widgets.adapters.lineage import image_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scans import snapshot


def channels_of(labels: Labels, stack: Sequence[Layer]) -> list[Image]:
    """The image that labels belong to, with the other channels of its file."""
    image = image_of(labels, stack)
    return [] if image is None else channels_of_file(image, stack)


def channels_of_file(image: Image, stack: Sequence[Layer]) -> list[Image]:
    """Those that are open, in the file's order. An image of one channel is alone."""
    own = record_of(image).channel
    if own is None:
        return [image]
    known = ((each, record_of(each).channel) for each in stack if isinstance(each, Image))
    numbers = {each: c.number for each, c in known if c is not None and c.file == own.file}
    return sorted(numbers, key=numbers.__getitem__)


def read_channels(images: Sequence[Image], labels: Labels) -> Callable[[], Any]:
    """Read images now, and leave to any thread what `measure.regions` takes as its image."""
    snapshots = [snapshot(each, labels) for each in images]
    names = channel_names(images)

    def finish() -> Any:
        scans = [replace(read(), name=name) for read, name in zip(snapshots, names, strict=True)]
        return scans if scans[1:] else next(iter(scans), None)

    return finish


def channel_names(images: Sequence[Image]) -> list[str]:
    """The layers' names. The channels of one file lose the file's name that they begin with."""
    names = [each.name for each in images]
    files = {(channel := record_of(each).channel) and channel.file for each in images}
    if len(files) != 1 or None in files:
        return names
    words = [name.split(" ") for name in names]
    while all(len(each) > 1 and each[0] == words[0][0] for each in words):
        words = [each[1:] for each in words]
    return [" ".join(each) for each in words]
