"""Which of an image's layers a reviewer is looking at, and so which labels Accept would mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_segscope.core.kinds import Kind
from napari_segscope.widgets.adapters import lineage, scans
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.stacking import is_in_sight


@dataclass(frozen=True)
class OnScreen:
    """The labels of one case that can be seen."""

    shows_own: bool
    """The case's own labels can be seen, or an exact copy of them."""
    others: list[Labels]
    """Layers in sight that could be its labels, and that differ from its own."""
    previews: list[Labels]
    """Layers in sight that look like labels, and that nothing saves."""


def on_screen(
    viewer: Any, own: Labels, layers: Sequence[Layer], image: Image, mask: object
) -> OnScreen:
    """What can be seen of `own` and of the further `layers` of its case."""
    stack = viewer.layers
    seen = [each for each in layers if isinstance(each, Labels) and is_in_sight(each, stack)]
    shows_own = own in seen
    others, previews = [], []
    for layer in (each for each in seen if each is not own and each is not mask):
        if record_of(layer).is_aid:
            previews.append(layer)
        elif could_be_labels_of(layer, image):
            if _are_equal(layer, own):
                shows_own = True
            elif layer.data.any():
                others.append(layer)
    return OnScreen(shows_own, others, previews)


def could_be_labels_of(layer: Labels, image: Image) -> bool:
    """Whether a layer could be saved as the image's labels."""
    is_tool = lineage.is_scribbles(layer) or record_of(layer).kind is Kind.SUPERPIXELS
    return not is_tool and isinstance(layer.data, np.ndarray) and lineage.shares_grid(layer, image)


def _are_equal(layer: Labels, own: Labels) -> bool:
    if not isinstance(own.data, np.ndarray) or not lineage.shares_grid(layer, own):
        return False
    return bool(np.array_equal(scans.pixels_on(layer, own), own.data))
