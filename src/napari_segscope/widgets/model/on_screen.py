"""Find the labels that a reviewer can see, which are those that Accept would mean."""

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
    """The record describes the visible Labels layers of one case."""

    shows_own: bool
    """This is true if the case's own labels, or an exact copy of them, are visible."""
    others: list[Labels]
    """These visible layers could become the case's labels, and differ from its own labels."""
    previews: list[Labels]
    """These visible layers look like labels, but cannot be saved as this image's labels."""


def on_screen(viewer: Any, own: Labels, image: Image, mask: object) -> OnScreen:
    """Return which Labels layers are visible, given the case's `own` labels, image and mask."""
    layer_list = viewer.layers
    seen = [
        other
        for other in layer_list
        if isinstance(other, Labels) and is_unobscured(other, layer_list)
    ]
    shows_own = own in seen
    others = []
    previews = []
    for layer in seen:
        if layer is own or layer is mask or _is_tool(layer):
            continue
        is_in_memory = isinstance(layer.data, np.ndarray)
        is_for_looking = record_of(layer).is_overlay or record_of(layer).is_from_study
        if is_for_looking or not is_in_memory or not lineage.shares_grid(layer, image):
            previews.append(layer)
        elif _are_equal(layer, own):
            shows_own = True
        elif layer.data.any():
            others.append(layer)
    return OnScreen(shows_own, others, previews)


def _is_tool(layer: Labels) -> bool:
    """Return whether the layer only helps with annotating, as scribbles and superpixels do."""
    record = record_of(layer)
    return not record.is_overlay and (
        lineage.is_scribbles(layer) or record.kind is Kind.SUPERPIXELS
    )


def _are_equal(layer: Labels, own: Labels) -> bool:
    if not isinstance(own.data, np.ndarray) or not lineage.shares_grid(layer, own):
        return False
    return bool(np.array_equal(scans.pixels_on(layer, own), own.data))
