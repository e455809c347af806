"""Preparing the channel of an image that the network is to see."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.grid import channels_first
from napari_segscope.core.notes import note
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.objects.frames import prepare_image
from napari_segscope.segment.objects.nuclei.model import Channel

# About this much memory is needed for each pixel of a frame.
BYTES_PER_PIXEL = 32


def prepare_for_model(
    channel: Channel | None,
    image: ArrayLike,
    mask: ArrayLike | None,
    spacing: tuple[float, ...] | None,
    channel_axis: Any,
    stack_axis: int | None,
    channel_names: Sequence[str] | None,
) -> PreparedImage:
    """Prepare a whole grey or colour image, or else the channel that a model was trained on."""
    index = channel_for(channel, image, channel_axis, channel_names)
    return prepare_channel(index, image, mask, spacing, channel_axis, stack_axis)


def channel_for(
    known: Channel | None, image: ArrayLike, channel_axis: Any, names: Sequence[str] | None
) -> int | None:
    """Return the index of the channel for a model, or None for a whole grey or colour image."""
    channels, is_colour = channels_first(np.asanyarray(image), channel_axis)
    if len(channels) == 1 or (known is None and is_colour):
        return None
    if known is None:
        note(
            f"The model sees one channel, and took channel 0 of {len(channels)}; name the "
            "channel to use another."
        )
        return 0
    return known.index_in(len(channels), names or ())


def prepare_channel(
    index: int | None,
    image: ArrayLike,
    mask: ArrayLike | None,
    spacing: tuple[float, ...] | None,
    channel_axis: Any,
    stack_axis: int | None,
) -> PreparedImage:
    """Prepare one channel of an image or, for None, the whole image."""
    if index is not None:
        image = channels_first(np.asanyarray(image), channel_axis)[0][index]
        channel_axis = None
    return prepare_image(image, mask, spacing, channel_axis, stack_axis, BYTES_PER_PIXEL)
