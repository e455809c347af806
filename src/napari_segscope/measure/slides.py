"""Measuring the objects of a slide a box at a time."""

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
    """Whether labels are those of one plane that is too large to measure at once."""
    is_picture = not isinstance(labels, Scan) or labels.kind == "picture"
    return is_picture and lazy.is_slide(getattr(labels, "shape", ()))


def slide_tables(
    measure: Callable[..., pd.DataFrame], labels: Any, images: Mapping[str, Any], **settings: Any
) -> Iterator[pd.DataFrame]:
    """Parts of `measure(labels, **images, **settings)`, which together have each object once."""
    pixels = labels.data if isinstance(labels, Scan) else labels
    table_in = partial(_table_in, measure, labels, images, settings)
    try:
        yield from tables_by_groups(pixels, table_in)
    except LabelsTooSpreadError:
        # Classes spread over all of an image, and can be measured if it is in memory.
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
    shape = tuple(labels.shape)
    axis = settings.get("channel_axis")
    parts = {name: _cut(image, box, shape, axis) for name, image in images.items()}
    own = replace(labels, data=part, levels=()) if isinstance(labels, Scan) else part
    return measure(own, **parts, **settings)


def _cut(image: Any, box: Box, shape: tuple[int, ...], channel_axis: Any) -> Any:
    """A box of an array, a scan or a list of those, with all its channels."""
    if image is None:
        return None
    if isinstance(image, list | tuple):
        return [_cut(each, box, shape, None) for each in image]
    if isinstance(image, Scan):
        require_shape("labels", shape, image.shape)
        return replace(image, data=_cut(image.data, box, shape, image.channel_axis), levels=())
    own_shape = tuple(image.shape)
    sides = list(box)
    if len(own_shape) > len(shape):
        axis = (
            channel_axis if isinstance(channel_axis, int) else infer_channel_axis(own_shape, shape)
        )
        axis = axis % len(own_shape) if isinstance(axis, int) else len(shape)
        sides.insert(axis, slice(0, own_shape[axis]))
        own_shape = own_shape[:axis] + own_shape[axis + 1 :]
    require_shape("labels", shape, own_shape)
    return lazy.read_box(image, tuple(sides))
