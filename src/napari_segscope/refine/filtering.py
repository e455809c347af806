"""Keep the objects whose measurement lies in a range."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import (
    Array,
    Basic,
    ChannelAxis,
    Labels,
    Pixels,
    PowerOfLength,
    Spacing,
)
from napari_segscope.geometry.binding import one_channel
from napari_segscope.geometry.scan import Scan
from napari_segscope.measure.columns import LENGTH_POWERS, topic_of
from napari_segscope.measure.table import MeasuredImage, regions
from napari_segscope.ndimage.slabs import in_slabs
from napari_segscope.refine.labels_copy import LabelsCopy, NewLabels, OneLabel, SliceBySlice

# The limits are widened by this fraction, so that a value exactly on a limit is kept.
_ROUNDING = 1e-9


def _length_exponent(settings: Mapping[str, Any], n_axes: int) -> int:
    """Return the power of length in the chosen measurement's unit, such as 2 for an area."""
    measurement = _normalised_name(settings.get("measurement", "size"))
    return n_axes if measurement == "size" else LENGTH_POWERS.get(measurement, 0)


_Limit = Annotated[float | None, Basic(), PowerOfLength(_length_exponent)]


@declared
def filter_objects(
    labels: Annotated[Labels, Pixels("labels", placed=True)],
    measurement: Annotated[str, Basic()] = "size",
    at_least: _Limit = None,
    at_most: _Limit = None,
    *,
    image: MeasuredImage = None,
    label: OneLabel = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: SliceBySlice = None,
) -> NewLabels:
    """Keep the objects whose size, shape, position or intensity lies in a range.

    An object is a label. In a mask, or where one label is chosen, it is a connected piece.

    Parameters
    ----------
    measurement
        A column of `measure.regions`, such as "circularity" or "mean", or "size" for the area or
        the volume.
    at_least
        The lowest value that stays. Lengths and sizes are in the units of the spacing.
    at_most
        The highest value that stays.
    image
        What the intensity is measured on.
    channel_axis
        The image's axis that holds the channels. By default, the one that the labels lack.

    Examples
    --------
    >>> filter_objects([[1, 0, 2, 3]], "mean", at_least=5, image=[[9, 0, 4, 5]]).tolist()
    [[1, 0, 0, 3]]
    """
    low = -math.inf if at_least is None else at_least - _ROUNDING * abs(at_least)
    high = math.inf if at_most is None else at_most + _ROUNDING * abs(at_most)
    if low > high:
        raise SegscopeError("at_least is above at_most, so nothing would stay; swap them.")
    labels = one_channel(labels) if isinstance(labels, Scan) else labels
    copy = LabelsCopy(labels, label, spacing, stack_axis)
    grid = copy.grid
    objects = copy.labels
    if label is not None or _is_mask(objects):
        objects = np.zeros(grid.shape, np.int32)
        for frame, out in zip(copy.frames("Finding the objects"), grid.fold(objects), strict=True):
            in_slabs(np.copyto, out, copy.pieces(frame).numbered())
    table = regions(
        replace(labels, data=objects) if isinstance(labels, Scan) else objects,
        image,
        spacing=spacing,
        channel_axis=channel_axis,
        stack_axis=stack_axis,
    )
    column = _column(table, measurement, has_image=image is not None)
    failed = table[~table[column].between(low, high)]
    for index, frame in enumerate(copy.frames("Removing objects")):
        failed_here = failed[failed["frame"] == index] if "frame" in failed else failed
        in_slabs(partial(_clear, failed_here["label"].to_numpy()), frame, grid.fold(objects)[index])
    return copy.labels


def _is_mask(labels: Array) -> bool:
    highest = labels.max()
    return all(in_slabs(lambda part: ((part == 0) | (part == highest)).all(), labels))


def _clear(ids: Array, labels: Array, objects: Array) -> None:
    labels[np.isin(objects, ids)] = 0


def _normalised_name(name: object) -> str:
    return str(name).strip().casefold().replace(" ", "_")


def _column(table: pd.DataFrame, measurement: str, has_image: bool) -> str:
    """Return the name of the table's column for a measurement, or raise an error."""
    known = {_normalised_name(name): str(name) for name in table if topic_of(str(name))}
    key = _normalised_name(measurement)
    if key == "size":
        return "area" if "area" in known else "volume"
    if key in known:
        return known[key]
    if topic_of(key) == "intensity" and not has_image:
        raise SegscopeError(f"To keep objects by {measurement}, choose the image to measure it on.")
    raise SegscopeError(
        f"{measurement!r} is not measured here; choose from size, {', '.join(known.values())}."
    )
