"""Measures the objects of a whole-slide image one box at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from napari_segscope.core import lazy
from napari_segscope.core.errors import require_shape
from napari_segscope.core.grid import Box, whole_box
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.measure.channels import infer_channel_axis
from napari_segscope.ndimage.object_groups import LabelsTooSpreadError, tables_by_groups


def is_slide(labels: Any) -> bool:
    """Return whether the labels are a single plane that is too large to measure at once."""
    is_picture = not isinstance(labels, Scan) or labels.kind == "picture"
    return is_picture and lazy.is_slide(getattr(labels, "shape", ()))


def slide_tables(
    measure: Callable[..., pd.DataFrame], labels: Any, images: Mapping[str, Any], **settings: Any
) -> Iterator[pd.DataFrame]:
    """Yield `measure(labels, **images, **settings)` in parts.

    Each object is in exactly one part.
    """
    pixels = labels.data if isinstance(labels, Scan) else labels
    table_in = partial(_table_in, measure, labels, images, settings)
    try:
        yield from tables_by_groups(pixels, table_in)
    except LabelsTooSpreadError:
        # A class can cover the whole image, so it fits no box. It can still be measured if it is in
        # memory.
        if lazy.is_lazy(pixels):
            raise
        yield table_in(pixels, whole_box(pixels.shape))


def _table_in(
    measure: Callable[..., pd.DataFrame],
    labels: Any,
    images: Mapping[str, Any],
    settings: Mapping[str, Any],
    part: Array,
    box: Box,
) -> pd.DataFrame:
    """Measure `part`, which is the labels within `box`, on the same box of each image."""
    shape = tuple(labels.shape)
    axis = settings.get("channel_axis")
    parts = {name: _crop(image, box, shape, axis) for name, image in images.items()}
    box_labels = replace(labels, data=part, levels=()) if isinstance(labels, Scan) else part
    return measure(box_labels, **parts, **settings)


def _crop(image: Any, box: Box, shape: tuple[int, ...], channel_axis: Any) -> Any:
    """Crop an array, a scan or a list of them to a box, keeping all the channels."""
    if image is None:
        return None
    if isinstance(image, list | tuple):
        return [_crop(each, box, shape, None) for each in image]
    if isinstance(image, Scan):
        require_shape("labels", shape, image.shape)
        return replace(image, data=_crop(image.data, box, shape, image.channel_axis), levels=())
    image_shape = tuple(image.shape)
    sides = list(box)
    if len(image_shape) > len(shape):
        if not isinstance(channel_axis, int):
            channel_axis = infer_channel_axis(image_shape, shape)
        # Without a numbered axis, the channels come last, as in RGB.
        axis = channel_axis % len(image_shape) if isinstance(channel_axis, int) else len(shape)
        sides.insert(axis, slice(0, image_shape[axis]))
        image_shape = image_shape[:axis] + image_shape[axis + 1 :]
    require_shape("labels", shape, image_shape)
    return lazy.read_box(image, tuple(sides))
