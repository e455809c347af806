"""The borders between labels as lines one screen pixel wide, at any zoom.

napari's own contours are two pixels of the image wide, which is most of a small superpixel.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from napari.layers import Labels, Vectors

from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.overlay_layer import LayerChangeContext, OverlayLayer

_NAME = "superpixel outlines"
_SETTLE_MS = 30
_WIDTH = 1.2
"""In screen pixels. A thinner line would fall between them."""
_MOST_COVERED = 0.1
"""Lines that would take more of the screen than this grow fainter."""
_FINEST_STEP = 1.5
"""In screen pixels. Finer labels are sampled."""


class Hairlines:
    """An aid layer with the borders of what is in view of the layer that `outlined` gives."""

    def __init__(
        self,
        dock: DockWidget,
        outlined: Callable[[], Any],
        pixels: Callable[[Labels], Any] = layers.pixels,
        changing_layers: LayerChangeContext | None = None,
    ) -> None:
        """`pixels` may return other labels on the grid of the outlined layer."""
        self._viewer = dock.viewer
        self._outlined = outlined
        self._pixels = pixels
        self._aid = OverlayLayer(dock, changing_layers)
        self._links = ExitStack()
        self._drawn: object = None
        self._labels: Labels | None = None
        self._soon = single_shot(dock.native, self._draw, _SETTLE_MS)
        camera = self._viewer.scene.camera.events
        stack = self._viewer.layers.events
        for emitter in (camera.zoom, camera.center, stack.inserted, stack.removed):
            dock.listen(emitter, self.outdate)
        dock.on_close(self._links.close)
        dock.on_close(self._soon.stop)

    @property
    def layer(self) -> Vectors | None:
        """The lines, while there are any."""
        return self._aid.layer if self._aid.layer in self._viewer.layers else None

    @property
    def busy(self) -> bool:
        """Whether they are still to catch up with the view."""
        return self._soon.isActive()

    def outdate(self, _: Any = None) -> None:
        """Draw them again shortly."""
        if not self.busy:
            self._soon.start()

    def _follow(self, labels: Labels | None) -> None:
        self._links.close()
        self._aid.remove()
        self._labels = labels
        for name in ("set_data", "paint", "visible") if labels is not None else ():
            emitter = labels.events[name]  # type: ignore[union-attr]
            emitter.connect(self.outdate)
            self._links.callback(emitter.disconnect, self.outdate)

    def _draw(self) -> None:
        if (labels := self._outlined()) is not self._labels:
            self._follow(labels)
        if self._aid.layer is not None and self.layer is None:
            return  # the user has deleted them
        is_shown = labels is not None and labels.visible and self._viewer.dims.ndisplay == 2
        if not is_shown or (found := self._in_view(labels)) is None:
            self._aid.remove()
            return
        lines, area = found
        zoom = self._viewer.scene.camera.zoom
        if (drawn := (zoom, lines.tobytes())) == self._drawn and self.layer is not None:
            return
        self._drawn = drawn
        # Like steps on all axes give lines of one width; the largest leaves the sliders alone.
        step = float(labels.extent.step.max())
        place = {"scale": [step] * labels.ndim, "translate": None, "affine": None}
        look = {"rotate": None, "shear": None, "vector_style": "line", "edge_color": "yellow"}
        shown = self._aid.show(Vectors, lines / step, labels, _NAME, **place, **look)
        shown.edge_width = _WIDTH / zoom / step
        covered = np.linalg.norm(lines[:, 1], axis=1).sum() * _WIDTH / zoom / area
        shown.opacity = 0.9 * _MOST_COVERED / max(covered, _MOST_COVERED)

    def _in_view(self, labels: Labels) -> tuple[Array, float] | None:
        """The borders on screen as (N, 2, axes) starts and runs in the world, and its area."""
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
        starts, ends = (np.clip(centre + side * reach, 0, last).astype(int) for side in (-1, 1))
        strides = np.maximum(_FINEST_STEP / zoom // steps, 1).astype(int)
        box: list[Any] = [side.start for side in region]
        for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
            box[axis] = slice(start, end + 1, stride)
        plane = np.asarray(self._pixels(labels)[tuple(box)])
        in_plane = borders(plane) * strides + starts
        tips = np.tile([float(side.start) for side in region], (len(in_plane), 2, 1))
        tips[..., axes] = np.clip(in_plane, 0, last)  # any further, and the sliders would grow
        lines = tips @ matrix[:, :-1].T + matrix[:, -1]
        lines[:, 1] -= lines[:, 0]
        hidden = np.setdiff1d(range(labels.ndim), shown)
        lines[:, 0, hidden] = middle[hidden]
        lines[:, 1, hidden] = 0
        return lines, float(np.prod(plane.shape * strides * steps))


def borders(labels: Array) -> Array:
    """(N, 2, 2): both ends of each straight stretch of border between the pixels of a plane."""
    stretches = []
    for plane, order in ((labels, [0, 1]), (labels.T, [1, 0])):
        differs = np.pad(plane[1:] != plane[:-1], [(0, 0), (1, 1)])
        rows, columns = np.nonzero(np.diff(differs, axis=1))
        stretches.append(np.column_stack([rows + 0.5, columns - 0.5])[:, order].reshape(-1, 2, 2))
    return np.concatenate(stretches)
