"""The layers of one case of a study, which give way to those of the next case."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Labels, Layer

from napari_segscope.geometry.scan import Scan
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.layers import go_to
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.files import add_scans


class CaseLayers:
    """Shows one case at a time. A case in which a person has painted stays, hidden."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._layers: weakref.WeakSet[Layer] = weakref.WeakSet()

    def show(self, scans: Sequence[Scan]) -> list[Layer]:
        """Replace the last case's layers by those of `scans`, and return the new layers."""
        earlier = [layer for layer in self._viewer.layers if layer in self._layers]
        if not any(isinstance(each, Labels) and tracker_of(each).is_edited for each in earlier):
            for layer in earlier:
                self._viewer.layers.remove(layer)
        for layer in self._viewer.layers:
            layer.visible = False
        added = add_scans(self._viewer, scans)
        for layer in added:
            record_of(layer).is_from_study = True
            if isinstance(layer, Labels):
                tracker_of(layer).mark_as_made()
        self._layers = weakref.WeakSet(added)
        return added


def show_most_different_slice(viewer: Any, labels: Labels, reference: Labels) -> None:
    """Move the sliders to the slice in which the foregrounds of two layers differ most."""
    if labels.ndim < 3 or labels.multiscale:
        return
    differs = (np.asarray(labels.data) != 0) != (np.asarray(reference.data) != 0)
    if not differs.any():
        return
    n_missing_axes = viewer.dims.ndim - labels.ndim
    shown = tuple(axis - n_missing_axes for axis in viewer.dims.displayed)
    counts = differs.sum(axis=shown, keepdims=True)
    in_best_slice = differs & (counts == counts.max())
    go_to(viewer, labels, np.unravel_index(in_best_slice.argmax(), differs.shape))
