"""A call on a whole image, cut down to one slice of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_segscope import catalog
from napari_segscope.core.grid import Box, Grid, box_shape


def cut_to(entry: catalog.Operation, arguments: Mapping[str, Any], region: Box) -> dict[str, Any]:
    """The arguments for `region` alone, with a count of superpixels that keeps their size."""
    cut = dict(arguments)
    for name, value in arguments.items():
        if entry.parameters[name].pixels and value is not None:
            channels_lead = name == "image" and arguments.get("channel_axis") == 0
            box = (slice(None), *region) if channels_lead else region[-value.ndim :]
            cut[name] = np.asarray(value[box])
    if count := arguments.get("n_segments"):
        shape = arguments["image"].shape[arguments.get("channel_axis") == 0 :][: len(region)]
        whole, part = (_share_inside(each.get("mask")) for each in (arguments, cut))
        layout = arguments.get("spacing"), arguments.get("stack_axis")
        unmasked = scaled_count(count / (whole or 1), shape, region, *layout)
        cut["n_segments"] = max(1, round(min(unmasked, math.prod(box_shape(region))) * part))
    return cut


def _share_inside(mask: Any) -> float:
    return 1.0 if mask is None else float(np.count_nonzero(mask) / mask.size)


def is_blank(cut: Mapping[str, Any]) -> bool:
    """Whether the arguments of `cut_to` leave no pixel to label, which a method would refuse."""
    masked_out = cut.get("mask") is not None and not np.any(cut["mask"])
    return masked_out or not np.isfinite(cut["image"]).any()


def scaled_count(
    count: float,
    shape: tuple[int, ...],
    region: Box,
    spacing: tuple[float, ...] | None,
    stack_axis: int | None = None,
) -> int:
    """How many superpixels a frame of `region` holds, if as wide as `count` in a whole frame."""
    grid = Grid.of(shape, spacing, stack_axis)
    axes = [axis for axis in grid.axes[1:] if axis is not None]
    whole, part = (
        [lengths[axis] * grid.steps[axis] for axis in axes if lengths[axis] > 1]
        for lengths in (grid.shape, box_shape(region))
    )
    side = (math.prod(whole) / count) ** (1 / len(whole))
    return max(1, round(math.prod(part) / side ** len(part)))
