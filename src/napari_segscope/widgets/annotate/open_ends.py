"""Marks for the open ends of an outlined structure.

An open end is a place where the outline stops for lack of strokes, although the structure may
continue.
"""

import numpy as np
from napari.layers import Labels, Points
from qtpy.QtCore import Qt

from napari_segscope.annotation.open_ends import OpenEnd
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.annotate.suspect_objects import RING_STYLE
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.overlay_layer import OverlayLayer
from napari_segscope.widgets.base.parts import button


class OpenEndMarks:
    """A yellow ring at each open end, and a button that moves the view to each ring in turn."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._rings = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self.button = button(
            "Where to draw", self._go_to_next, "Go to a place where the structure may go on."
        )
        self.button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.button.setEnabled(False)
        self._layer: Labels | None = None
        self._ends: tuple[OpenEnd, ...] = ()
        self._n_visits = 0

    def show(self, layer: Labels | None, ends: tuple[OpenEnd, ...]) -> None:
        """Mark these open ends on a layer, in place of any earlier marks."""
        if layer is self._layer and ends == self._ends:
            return
        self._layer = layer
        self._ends = ends
        self._n_visits = 0
        self.button.setEnabled(bool(ends))
        if layer is None or not ends:
            self._rings.remove()
        else:
            pixels = np.array([end.pixel for end in ends])
            self._rings.show(Points, pixels, layer, "where to draw", **RING_STYLE)

    def sentence(self) -> str:
        """Return a message that names the slices with open ends, or "" if there are none."""
        if self._layer is None or not self._ends:
            return ""
        numbers = sorted({self._slice_number(self._layer, end) for end in self._ends})
        slices = " and ".join(f"slice {number}" for number in numbers)
        return f"It may go on at {slices}; press Where to draw."

    def _slice_number(self, layer: Labels, end: OpenEnd) -> int:
        """Return the number that napari's slider shows for the slice of an open end."""
        axis = end.axis - layer.ndim
        slider = self._workspace.viewer.dims.range[axis]
        world_position = layer.data_to_world(end.pixel)[axis]
        return round(float((world_position - slider.start) / slider.step))

    def _go_to_next(self) -> None:
        if self._layer is None or not self._ends:
            return
        end = self._ends[self._n_visits % len(self._ends)]
        self._n_visits += 1
        layers.reveal(self._workspace.viewer, self._layer, end.pixel)
        self._workspace.note.say(
            "If the structure goes on in the yellow ring, draw over it. If not, draw with Shift."
        )
