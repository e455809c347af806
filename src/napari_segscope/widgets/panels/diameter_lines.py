"""Draws the two axial diameters of a label on their slice, with their lengths."""

from typing import Any

import numpy as np
from napari.layers import Labels, Shapes

from napari_segscope.core.parameters import Array
from napari_segscope.measure.diameters import AxialLines, axial_lines
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.overlay_layer import OverlayLayer
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.worker import Worker
from napari_segscope.widgets.viewing.state import Ruler, state_of

_COLOURS = ["yellow", "cyan"]
# The lines are this many screen pixels wide at any zoom, so that they hide little of the label.
_LINE_WIDTH = 2
# A length is centred this many screen pixels beyond the end of its line, which is just over half
# the width of a text such as "48.0 mm".
_TEXT_DISTANCE = 36
_TEXT_SIZE = 11


def _length_text(length: float, unit: str) -> str:
    decimals = 1 if length >= 1 else 3
    return f"{length:,.{decimals}f} {unit}"


class DiameterLines:
    """An overlay with the diameters of one label. The dock clears it when the labels change."""

    def __init__(self, dock: DockWidget) -> None:
        self._viewer = dock.viewer
        self._overlay = OverlayLayer(dock)
        self._worker = Worker(dock.native)
        # These are the indices of the ends of the lines, with shape (line, end, axis).
        self._ends = np.empty((2, 2, 0))
        self._last_index = np.empty(0)
        # This note gives the lengths in a sentence. The dock adds it to its layout.
        self.note = Note()
        self._worker.failed.connect(self.note.explain)
        dock.listen(self._viewer.scene.camera.events.zoom, self._fit_to_zoom)
        dock.on_close(self._forget)

    @property
    def layer(self) -> Shapes | None:
        """The Shapes layer with the lines, or None if they are not shown."""
        return self._overlay.layer if self._overlay.layer in self._viewer.layers else None

    @property
    def busy(self) -> bool:
        """Whether the diameters are still being computed."""
        return self._worker.busy

    def show(self, labels: Labels, label: int, frame: int = 0) -> None:
        """Go to the slice of a label's longest diameter, and draw both diameters there."""
        self.clear()
        read = scans.snapshot(labels)
        self._worker.start(
            lambda: axial_lines(read(), label, frame),
            lambda lines: self._draw(labels, label, lines) if lines else None,
        )

    def clear(self) -> None:
        """Remove the lines and the note."""
        self._forget()
        self._overlay.remove()
        self.note.say("")

    def _forget(self) -> None:
        self._worker.cancel()
        state_of(self._viewer).rulers = []

    def _draw(self, labels: Labels, label: int, lines: AxialLines) -> None:
        view = scans.view_of(labels)
        ends = np.array([[view.index_shown(end) for end in line] for line in lines.ends])
        if labels.ndim - layers.is_series(labels) > 2:
            # An oblique scan that is resampled for display has no slice that holds all four ends.
            spreads = np.ptp(ends[..., -3:], axis=(0, 1)) * labels.extent.step[-3:]
            axis = int(spreads.argmin()) - 3
            ends[..., axis] = ends[..., axis].mean().round()
            self._look_along(axis)
        self._last_index = np.array(layers.shape_of(labels)) - 1
        self._ends = ends
        layers.go_to(self._viewer, labels, ends[0].mean(axis=0).clip(0, self._last_index))

        unit = layers.length_unit(labels) or "pixels"
        lengths = lines.lengths / layers.mm_per_unit(labels)
        texts = [_length_text(length, unit) for length in lengths]
        self._add_layer(labels, texts)
        sentence = f"Label {label} is {texts[0]} long and {texts[1]} across."
        if lines.n_pieces > 1:
            self.note.warn(
                f"{sentence} Its {lines.n_pieces} separate pieces in this slice are measured as "
                "one; to measure each, split it in Refine."
            )
        else:
            self.note.say(sentence)

    def _look_along(self, axis: int) -> None:
        """Turn the view so that it scrolls along `axis`, which is a negative index."""
        dims = self._viewer.dims
        dims.ndisplay = 2
        zoom = self._viewer.scene.camera.zoom
        slice_axis = dims.ndim + axis
        plane = [each for each in range(dims.ndim - 3, dims.ndim) if each != slice_axis]
        if sorted(dims.displayed) != plane:
            dims.order = (*range(dims.ndim - 3), slice_axis, *plane)
            dims.last_used = slice_axis
            self._viewer.scene.camera.zoom = zoom

    def _add_layer(self, labels: Labels, texts: list[str]) -> None:
        """Add the lines, and an invisible shape for each text, which napari centres on it."""
        style: dict[str, Any] = {
            "shape_type": "line",
            "edge_color": [*_COLOURS, "transparent", "transparent"],
            "opacity": 1,
            "text": {
                "string": ["", "", *texts],
                "color": _COLOURS * 2,
                "size": _TEXT_SIZE,
                "anchor": "center",
            },
        }
        layer = self._overlay.show(Shapes, self._shapes(labels), labels, "diameters", **style)
        layer.edge_width = _LINE_WIDTH / self._voxel_size_on_screen(layer).min()
        lines = zip(self._ends, texts, _COLOURS, strict=True)
        state_of(self._viewer).rulers = [Ruler(layer, *line) for line in lines]

    def _voxel_size_on_screen(self, layer: Any) -> Array:
        """Return the size of a voxel along each axis, in screen pixels."""
        return np.asarray(layer.extent.step * self._viewer.scene.camera.zoom)

    def _shapes(self, like: Any) -> list[Array]:
        """Return both lines, followed by a short line beyond the end of each to hold its text."""
        directions = self._ends[:, 1] - self._ends[:, 0]
        on_screen = np.linalg.norm(directions * self._voxel_size_on_screen(like), axis=1)
        directions /= on_screen[:, None]
        text_positions = self._ends[:, 1] + directions * _TEXT_DISTANCE
        shapes = np.concatenate(
            [self._ends, np.stack([text_positions - directions, text_positions], axis=1)]
        )
        # Anything beyond the outermost voxels would shift the steps of napari's sliders.
        return list(shapes.clip(0, self._last_index))

    def _fit_to_zoom(self) -> None:
        layer = self.layer
        if layer is not None:
            layer.data = self._shapes(layer)
            layer.edge_width = _LINE_WIDTH / self._voxel_size_on_screen(layer).min()
