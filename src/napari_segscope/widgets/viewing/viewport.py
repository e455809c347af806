"""The viewport of a view: which part of a plane it shows, and at what zoom."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from qtpy.QtCore import QPointF

from napari_segscope.core.parameters import Array


@dataclass(frozen=True)
class Viewport:
    """The part of a plane that a view shows. Each pair is ordered (vertical, horizontal)."""

    # This world position is at the middle of the view.
    centre: tuple[float, ...]
    # The zoom is in screen pixels per world unit.
    zoom: float
    size: tuple[int, int]
    # A direction is -1 if the world's axis runs up or to the left on the screen.
    directions: tuple[int, ...] = (1, 1)

    def to_screen(self, world_position: Any) -> QPointF:
        """Convert a world position in the plane to a position on the screen."""
        offset = np.subtract(world_position, self.centre) * self.zoom * self.directions
        y, x = offset + np.divide(self.size, 2)
        return QPointF(x, y)

    def to_world(self, y: Any, x: Any) -> tuple[Any, Any]:
        """Convert a position on the screen to a world position in the plane."""
        down = (y - self.size[0] / 2) / self.zoom * self.directions[0]
        across = (x - self.size[1] / 2) / self.zoom * self.directions[1]
        return self.centre[0] + down, self.centre[1] + across


def canvas_directions(viewer: Any) -> tuple[int, ...]:
    """Return the `Viewport.directions` of napari's canvas."""
    down, across = viewer.scene.camera.orientation2d
    return (1 if down == "down" else -1, 1 if across == "right" else -1)


def canvas_viewport(viewer: Any, size: tuple[int, int]) -> Viewport:
    """Return a viewport with the canvas's centre and zoom, for a widget of this size."""
    camera = viewer.scene.camera
    return Viewport(tuple(camera.center[-2:]), camera.zoom, size, canvas_directions(viewer))


def centre_for(viewer: Any, axes: tuple[int, ...], field: Array) -> Array:
    """Return the centre of a view whose field of view is `field`, in world units.

    Along an axis where all the data fits, this is the middle of the data. Along any other axis it
    is `viewer.dims.point`.
    """
    low, high = np.array([viewer.dims.range[axis][:2] for axis in axes]).T
    return np.where(high - low <= field, (low + high) / 2, np.take(viewer.dims.point, axes))


def viewport_like_canvas(viewer: Any, axes: tuple[int, ...], size: tuple[int, int]) -> Viewport:
    """Return a viewport along two world axes, with the same field of view as the canvas."""
    zoom = viewer.scene.camera.zoom * min(size) / max(min(viewer.canvas.size), 1)
    centre = centre_for(viewer, axes, np.divide(size, zoom))
    return Viewport(tuple(centre.tolist()), zoom, size)
