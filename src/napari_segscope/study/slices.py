"""A call on a whole image, cut down to one slice of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_segscope import catalog
from napari_segscope.core.grid import Box, box_shape


def cut_to(entry: catalog.Function, arguments: Mapping[str, Any], region: Box) -> dict[str, Any]:
    """The arguments for `region` alone, with a count of superpixels that keeps their size."""
    cut = dict(arguments)
    for name, value in arguments.items():
        if entry.parameters[name].pixels and value is not None:
            channels_lead = name == "image" and arguments.get("channel_axis") == 0
            box = (slice(None), *region) if channels_lead else region[-value.ndim :]
            cut[name] = np.asarray(value[box])
    if count := arguments.get("n_segments"):
        shape = arguments["image"].shape[arguments.get("channel_axis") == 0 :][: len(region)]
        room = math.prod(box_shape(region)) if cut.get("mask") is None else np.sum(cut["mask"] != 0)
        count = scaled_count(count, shape, region, arguments.get("spacing"))
        cut["n_segments"] = max(1, min(count, int(room)))
    return cut


def scaled_count(
    count: int, shape: tuple[int, ...], region: Box, spacing: tuple[float, ...] | None
) -> int:
    """How many superpixels `region` holds, if they are as wide as `count` in the whole image."""
    steps = spacing or (1.0,) * len(region)
    whole, part = (
        [length * step for length, step in zip(lengths, steps, strict=True) if length > 1][-3:]
        for lengths in (shape, box_shape(region))
    )
    side = (math.prod(whole) / count) ** (1 / len(whole))
    return max(1, round(math.prod(part) / side ** len(part)))
