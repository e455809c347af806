"""Which of an image's layers a reviewer is looking at, and so which labels Accept would mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from napari_segscope.core.kinds import Kind
from napari_segscope.widgets.adapters import lineage, scans
from napari_segscope.widgets.adapters.layer_order import is_unobscured
from napari_segscope.widgets.adapters.record import record_of


@dataclass(frozen=True)
class OnScreen:
    """The labels of one case that can be seen."""

    shows_own: bool
    """The case's own labels can be seen, or an exact copy of them."""
    others: list[Labels]
    """Layers in sight that could be its labels, and that differ from its own."""
    previews: list[Labels]
    """Layers in sight that look like labels, and cannot be saved as this image's."""


def on_screen(viewer: Any, own: Labels, image: Image, mask: object) -> OnScreen:
    """What can be seen of `own` and of any other labels, wherever those came from."""
    stack = viewer.layers
    seen = [each for each in stack if isinstance(each, Labels) and is_unobscured(each, stack)]
    shows_own = own in seen
    others = []
    previews = []
    for layer in seen:
        if layer is own or layer is mask or _is_tool(layer):
            continue
        is_in_memory = isinstance(layer.data, np.ndarray)
        if record_of(layer).is_overlay or not is_in_memory or not lineage.shares_grid(layer, image):
            previews.append(layer)
        elif _are_equal(layer, own):
            shows_own = True
        elif layer.data.any():
            others.append(layer)
    return OnScreen(shows_own, others, previews)


def _is_tool(layer: Labels) -> bool:
    record = record_of(layer)
    return not record.is_overlay and (
        lineage.is_scribbles(layer) or record.kind is Kind.SUPERPIXELS
    )


def _are_equal(layer: Labels, own: Labels) -> bool:
    if not isinstance(own.data, np.ndarray) or not lineage.shares_grid(layer, own):
        return False
    return bool(np.array_equal(scans.pixels_on(layer, own), own.data))
