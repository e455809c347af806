"""Running a model that was trained on a user's objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.grid import channels_first
from napari_segscope.core.notes import note
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.objects.frames import prepared
from napari_segscope.segment.objects.nuclei.model import Channel

BYTES_PER_PIXEL = 32


def prepared_for(
    channel: Channel | None,
    image: ArrayLike,
    mask: ArrayLike | None,
    spacing: tuple[float, ...] | None,
    channel_axis: Any,
    stack_axis: int | None,
    channel_names: Sequence[str] | None,
) -> PreparedImage:
    """A grey or colour image as it is, and of any other the channel that a model knows."""
    channels, is_colour = channels_first(np.asanyarray(image), channel_axis)
    if len(channels) > 1 and (channel is not None or not is_colour):
        if channel is None:
            note(
                f"The model sees one channel, and took channel 0 of {len(channels)}; name the "
                "channel to use another."
            )
        image = channels[channel.among(len(channels), channel_names or ()) if channel else 0]
        channel_axis = None
    return prepared(image, mask, spacing, channel_axis, stack_axis, BYTES_PER_PIXEL)
