"""Masks that are derived from the image itself."""

from typing import Any

from napari_segscope.core.grid import channels_first


def non_zero(image: Any, channel_axis: int | str | None) -> Any:
    """Where any channel is not zero; lazy for a lazy image."""
    return (channels_first(image, channel_axis)[0] != 0).any(axis=0)
