"""Which part of a plane the canvas and the other views show."""

from typing import Any

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.widgets.viewing.drawing import Viewport


def canvas_directions(viewer: Any) -> tuple[int, ...]:
    """The `Viewport.directions` of the canvas."""
    down, across = viewer.scene.camera.orientation2d
    return (1 if down == "down" else -1, 1 if across == "right" else -1)


def canvas_viewport(viewer: Any, size: tuple[int, int]) -> Viewport:
    """What the canvas shows, on a widget of that size."""
    camera = viewer.scene.camera
    return Viewport(tuple(camera.center[-2:]), camera.zoom, size, canvas_directions(viewer))


def centre_for(viewer: Any, axes: tuple[int, ...], field: Array) -> Array:
    """Where to centre a view of that size: on the point, or on the data if all of it fits."""
    low, high = np.array([viewer.dims.range[axis][:2] for axis in axes]).T
    return np.where(high - low <= field, (low + high) / 2, np.take(viewer.dims.point, axes))


def viewport_like_canvas(viewer: Any, axes: tuple[int, ...], size: tuple[int, int]) -> Viewport:
    """A view along two world axes, which shows as much as the canvas does around the point."""
    zoom = viewer.scene.camera.zoom * min(size) / max(min(viewer.canvas.size), 1)
    centre = centre_for(viewer, axes, np.divide(size, zoom))
    return Viewport(tuple(centre.tolist()), zoom, size)
