"""Draw the borders between labels as lines one screen pixel wide, at any zoom.

napari's own contours are two image pixels wide, which covers most of a small superpixel.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from napari.layers import Labels, Vectors

from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.layer_order import is_covered
from napari_segscope.widgets.adapters.line_colours import line_colour
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.overlay_layer import LayerChangeContext, OverlayLayer
from napari_segscope.widgets.model.connections import connected

# The lines are redrawn this many milliseconds after a change. The value was chosen by hand.
_SETTLE_MS = 30
# A line is this many screen pixels wide. A thinner line could fall between the pixels.
_LINE_WIDTH = 1.2
# Lines that would cover more than this fraction of the screen are drawn fainter.
_MAX_COVERED_FRACTION = 0.1
# Labels whose pixels are smaller than this many screen pixels are subsampled.
_MIN_SAMPLE_STEP = 1.5


class Hairlines:
    """The overlay draws the borders of the Labels layer that `outlined` returns, where in view."""

    def __init__(
        self,
        dock: DockWidget,
        outlined: Callable[[], Any],
        pixels: Callable[[Labels], Any] = layers.pixels,
        changing_layers: LayerChangeContext | None = None,
        *,
        between_objects: bool = False,
    ) -> None:
        """`pixels` may return other labels on the grid of the outlined layer.

        With `between_objects`, borders with the background are left out.
        """
        self._between_objects = between_objects
        self._name = "borders between objects" if between_objects else "superpixel outlines"
        self._viewer = dock.viewer
        self._outlined = outlined
        self._pixels = pixels
        self._overlay = OverlayLayer(dock, changing_layers)
        self._connections = ExitStack()
        self._last_drawn: object = None
        self._labels: Labels | None = None
        self._colour = line_colour(None)
        self._draw_timer = single_shot(dock.native, self._draw, _SETTLE_MS)
        camera = self._viewer.scene.camera.events
        for emitter in (camera.zoom, camera.center):
            dock.listen(emitter, self.outdate)
        dock.keep_open(connected(self._viewer.layers.events, self._on_layers_event))
        dock.on_close(self._connections.close)
        dock.on_close(self._draw_timer.stop)

    @property
    def layer(self) -> Vectors | None:
        """Return the layer of lines, or None while there is none."""
        return self._overlay.layer if self._overlay.layer in self._viewer.layers else None

    @property
    def busy(self) -> bool:
        """Return whether the lines have yet to catch up with the view."""
        return self._draw_timer.isActive()

    def outdate(self, _: Any = None) -> None:
        """Draw the lines again shortly."""
        if not self.busy:
            self._draw_timer.start()

    def _on_layers_event(self, event: Any) -> None:
        """Follow the changes that may cover or uncover the labels."""
        if event.type in ("inserted", "removed", "reordered", "visible"):
            self.outdate()

    def _follow(self, labels: Labels | None) -> None:
        self._connections.close()
        self._overlay.remove()
        self._labels = labels
        if labels is None:
            return
        if labels in self._viewer.layers:
            self._colour = line_colour(lineage.image_of(labels, self._viewer.layers))
        for name in ("set_data", "paint"):
            emitter = labels.events[name]
            emitter.connect(self.outdate)
            self._connections.callback(emitter.disconnect, self.outdate)

    def _draw(self) -> None:
        labels = self._outlined()
        layer_list = self._viewer.layers
        if labels is not self._labels:
            self._follow(labels)
        if self._overlay.layer is not None and self.layer is None:
            # The user has deleted the lines.
            return
        is_shown = labels is not None and labels.visible and not is_covered(labels, layer_list)
        found = self._in_view(labels) if is_shown and self._viewer.dims.ndisplay == 2 else None
        if found is None:
            self._overlay.remove()
            return
        lines, area = found
        if self.layer is None and not len(lines):
            return
        zoom = self._viewer.scene.camera.zoom
        drawn = (zoom, lines.tobytes())
        if drawn == self._last_drawn and self.layer is not None:
            return
        self._last_drawn = drawn
        # An equal scale on all axes gives lines of one width. The largest step is used, because a
        # smaller one would add steps to the sliders.
        step = float(labels.extent.step.max())
        placement = {"scale": [step] * labels.ndim, "translate": None, "affine": None}
        style = {"rotate": None, "shear": None, "vector_style": "line", "edge_color": self._colour}
        shown = self._overlay.show(Vectors, lines / step, labels, self._name, **placement, **style)
        shown.edge_width = _LINE_WIDTH / zoom / step
        covered = np.linalg.norm(lines[:, 1], axis=1).sum() * _LINE_WIDTH / zoom / area
        shown.opacity = 0.9 * _MAX_COVERED_FRACTION / max(covered, _MAX_COVERED_FRACTION)

    def _in_view(self, labels: Labels) -> tuple[Array, float] | None:
        """Return the borders in view and the area in view, in world units, or None if out of view.

        The borders have the shape (n_lines, 2, n_axes), which holds each line's start and
        direction.
        """
        viewer = self._viewer
        zoom = self._viewer.scene.camera.zoom
        region = layers.region_in_view(viewer, labels)
        matrix = layers.index_to_world(labels)[:-1]
        shown = np.array(viewer.dims.displayed) - (viewer.dims.ndim - labels.ndim)
        if region is None or shown.min() < 0:
            return None
        middle = np.array(viewer.dims.point[-labels.ndim :])
        middle[shown] = viewer.scene.camera.center[-2:]
        axes = np.sort(shown)
        steps = np.linalg.norm(matrix[:, axes], axis=0)
        centre = np.array(labels.world_to_data(middle))[axes]
        reach = 0.75 * max(viewer.canvas.size) / zoom / steps + 1
        last = np.array(layers.shape_of(labels))[axes] - 1
        starts = np.clip(centre - reach, 0, last).astype(int)
        ends = np.clip(centre + reach, 0, last).astype(int)
        strides = np.maximum(_MIN_SAMPLE_STEP / zoom // steps, 1).astype(int)
        box: list[Any] = [side.start for side in region]
        for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
            box[axis] = slice(start, end + 1, stride)
        plane = np.asarray(self._pixels(labels)[tuple(box)])
        in_plane = borders(plane, between_objects=self._between_objects) * strides + starts
        endpoints = np.tile([float(side.start) for side in region], (len(in_plane), 2, 1))
        # The lines are clipped to the layer, or napari would lengthen the sliders.
        endpoints[..., axes] = np.clip(in_plane, 0, last)
        lines = endpoints @ matrix[:, :-1].T + matrix[:, -1]
        lines[:, 1] -= lines[:, 0]
        hidden = np.setdiff1d(range(labels.ndim), shown)
        lines[:, 0, hidden] = middle[hidden]
        lines[:, 1, hidden] = 0
        return lines, float(np.prod(plane.shape * strides * steps))


def borders(labels: Array, *, between_objects: bool = False) -> Array:
    """Return both ends of each straight border between a plane's labels, with shape (n, 2, 2)."""
    stretches = []
    for plane, order in ((labels, [0, 1]), (labels.T, [1, 0])):
        differs = plane[1:] != plane[:-1]
        if between_objects:
            differs &= (plane[1:] != 0) & (plane[:-1] != 0)
        rows, columns = np.nonzero(np.diff(np.pad(differs, [(0, 0), (1, 1)]), axis=1))
        stretches.append(np.column_stack([rows + 0.5, columns - 0.5])[:, order].reshape(-1, 2, 2))
    return np.concatenate(stretches)
