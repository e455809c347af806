"""Cutting the arguments of a method down to one slice of the image, for a preview."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_segscope import catalog
from napari_segscope.core.grid import Box, Grid, box_shape


def cut_to(entry: catalog.Operation, arguments: Mapping[str, Any], region: Box) -> dict[str, Any]:
    """Return the arguments for `region` alone. Superpixels keep their size, not their number."""
    cut = dict(arguments)
    for name, value in arguments.items():
        if entry.parameters[name].pixels and value is not None:
            channels_lead = name == "image" and arguments.get("channel_axis") == 0
            box = (slice(None), *region) if channels_lead else region[-value.ndim :]
            cut[name] = np.asarray(value[box])
    # Superpixels fill only the mask, so their number is scaled by the masked fractions too.
    count = arguments.get("n_segments")
    if count:
        first_axis = 1 if arguments.get("channel_axis") == 0 else 0
        shape = arguments["image"].shape[first_axis:][: len(region)]
        whole_fraction = _fraction_inside(arguments.get("mask")) or 1
        region_fraction = _fraction_inside(cut.get("mask"))
        spacing = arguments.get("spacing")
        stack_axis = arguments.get("stack_axis")
        count_without_mask = scaled_count(
            count / whole_fraction, shape, region, spacing, stack_axis
        )
        count_without_mask = min(count_without_mask, math.prod(box_shape(region)))
        cut["n_segments"] = max(1, round(count_without_mask * region_fraction))
    return cut


def _fraction_inside(mask: Any) -> float:
    return 1.0 if mask is None else float(np.count_nonzero(mask) / mask.size)


def is_blank(cut: Mapping[str, Any]) -> bool:
    """Return whether the arguments from `cut_to` leave no pixel to label, which methods refuse."""
    masked_out = cut.get("mask") is not None and not np.any(cut["mask"])
    return masked_out or not np.isfinite(cut["image"]).any()


def scaled_count(
    count: float,
    shape: tuple[int, ...],
    region: Box,
    spacing: tuple[float, ...] | None,
    stack_axis: int | None = None,
) -> int:
    """Return how many superpixels fit in a frame of `region`, if `count` fill a whole frame."""
    grid = Grid.of(shape, spacing, stack_axis)
    axes = [axis for axis in grid.axes[1:] if axis is not None]
    region_shape = box_shape(region)
    whole = [grid.shape[axis] * grid.steps[axis] for axis in axes if grid.shape[axis] > 1]
    part = [region_shape[axis] * grid.steps[axis] for axis in axes if region_shape[axis] > 1]
    side = (math.prod(whole) / count) ** (1 / len(whole))
    return max(1, round(math.prod(part) / side ** len(part)))
