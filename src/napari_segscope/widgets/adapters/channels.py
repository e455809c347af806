"""The layers that show the channels of one file."""

from collections.abc import Sequence

from napari.layers import Image, Labels, Layer

from napari_segscope.widgets.adapters.lineage import image_of
from napari_segscope.widgets.adapters.record import record_of


def channels_of(labels: Labels, stack: Sequence[Layer]) -> list[Image]:
    """The image that labels belong to, with the other channels of its file."""
    image = image_of(labels, stack)
    if image is None or (own := record_of(image).channel) is None:
        return [image] if image is not None else []
    known = ((each, record_of(each).channel) for each in stack if isinstance(each, Image))
    return [each for each, channel in known if channel and channel.file == own.file]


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
