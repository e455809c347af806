"""Read a layer's pixels, spacing and position, and move the view onto a layer."""

import math
from collections.abc import Sequence
from copy import copy
from functools import cache
from typing import Any

import numpy as np
from napari.layers import Layer

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array

PLACEMENT = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")
"""These attributes of a layer say where the layer lies in the viewer."""

TIME = "time"
"""Our reader gives this label to a time axis."""

MAX_VOLUME_VOXELS = 1024**3
"""Annotate's tools get at most this many voxels, whose labels and strokes take 4 GB."""

# A pixel counts as in view within this fraction of the canvas. It is a little more than a fitted
# image takes.
_IN_VIEW_FRACTION = 0.96
# A fitted image takes this fraction of the canvas, as it does after napari's own reset.
_FILLED_FRACTION = 0.95


def pixels(layer: Layer) -> Any:
    """Return the layer's array at full resolution, still lazy if it is lazy."""
    return layer.data[0] if getattr(layer, "multiscale", False) else layer.data


def shape_of(layer: Layer) -> tuple[int, ...]:
    """Return the layer's shape without a colour axis."""
    return tuple(pixels(layer).shape[: layer.ndim])


def fits_pixel_limit(shape: Sequence[int], max_plane_pixels: int) -> bool:
    """Return whether a shape is within the limit for a plane, and within `MAX_VOLUME_VOXELS`."""
    return math.prod(shape[-2:]) <= max_plane_pixels and math.prod(shape) <= MAX_VOLUME_VOXELS


def is_large(layer: Layer) -> bool:
    """Return whether the layer is so large that, by default, it is processed a region at a time."""
    max_plane_pixels = lazy.SLIDE_PIXELS if lazy.is_lazy(pixels(layer)) else lazy.MOST_IN_A_PLANE
    return not fits_pixel_limit(shape_of(layer), max_plane_pixels)


def is_unloadable(layer: Layer) -> bool:
    """Return whether the layer is a slide that can only be read tile by tile."""
    return lazy.is_unloadable(pixels(layer), shape_of(layer))


def require_loadable(layer: Layer, title: str) -> None:
    """Raise an error for a slide, because the task named `title` would read all of it."""
    if is_unloadable(layer):
        raise SegscopeError(
            f"{layer.name!r} has {shape_text(shape_of(layer))} pixels, too many for {title} at "
            'once. Zoom in or draw a region, and take "Work on a region" from Start.'
        )


def is_series(layer: Layer) -> bool:
    """Return whether the first axis is time, judged by its label, its unit or the axis count."""
    has_time_label = layer.axis_labels[0].lower() in (TIME, "t")
    is_named_time = has_time_label or layer.units[0].is_compatible_with("s")
    return bool(layer.ndim > 3 or (layer.ndim == 3 and is_named_time))


def channel_axis(layer: Layer) -> str | None:
    """Return the `channel_axis` argument that a method needs for this layer."""
    return "auto" if getattr(layer, "rgb", False) else None


def index_to_world(layer: Layer) -> Array:
    """Return the homogeneous matrix of all the layer's transforms together."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1, -1] = origin
    for axis, step in enumerate(np.eye(layer.ndim)):
        matrix[:-1, axis] = np.array(layer.data_to_world(step)) - origin
    return matrix


def length_unit(layer: Layer) -> str | None:
    """Return the unit of `spacing(layer)`, such as "mm", or None if it is not a length."""
    unit = layer.units[-1]
    if not unit.is_compatible_with("mm"):
        return None
    # Pint changed the character in 0.26, and the names of a table's columns must not follow it.
    return f"{unit:~P}".replace("\N{GREEK SMALL LETTER MU}", "\N{MICRO SIGN}")


def unit_factors(layer: Layer, unit: str | None) -> Array:
    """Return, for each axis, the factor from its unit to `unit`; 1 if either is not a length."""
    return np.array([_unit_factor(axis_unit, unit) for axis_unit in layer.units])


@cache
def _unit_factor(own: Any, unit: str | None) -> float:
    """Return the factor between two units. It is cached, since Pint parses names slowly."""
    is_length = unit is not None and own.is_compatible_with("mm")
    return float((1.0 * own).m_as(unit)) if is_length else 1.0


def mm_per_unit(layer: Layer) -> float:
    """Return the factor from the layer's unit of length to millimetres, which a `Scan` uses."""
    return float(unit_factors(layer, "mm")[-1])


def spacing(layer: Layer, unit: str | None = None) -> tuple[float, ...] | None:
    """Return the pixel size along each axis in world units, or None if the layer has none."""
    factors = unit_factors(layer, unit or length_unit(layer))
    steps = np.linalg.norm(factors[:, None] * index_to_world(layer)[:-1, :-1], axis=0)
    if length_unit(layer) is None and np.allclose(steps, 1):
        return None
    return tuple(float(f"{step:.9g}") for step in steps)


def placement(layer: Layer) -> dict[str, Any]:
    """Return the keyword arguments that put a new layer exactly on this one."""
    own = {name: copy(getattr(layer, name)) for name in PLACEMENT}
    return own | {"affine": np.array(layer.affine.affine_matrix)}


def placement_of_box(layer: Layer, box: Box) -> dict[str, Any]:
    """Return the `placement` of a layer that holds one box of this one."""
    corner = layer.data_to_world([side.start for side in box])
    return placement(layer) | {"translate": np.array(layer.affine.inverse(corner))}


def has_placement(layer: Layer, wanted: dict[str, Any]) -> bool:
    """Return whether the layer's `placement` equals `wanted`."""
    return all(np.array_equal(own, wanted[name]) for name, own in placement(layer).items())


def has_same_placement(layer: Layer, like: Layer) -> bool:
    """Return whether the layer has the `placement` of `like`."""
    return has_placement(layer, placement(like))


def region_in_view(viewer: Any, layer: Layer) -> Box | None:
    """Return the slice of the layer that is shown, or None if the sliders are past its end."""
    offset = viewer.dims.ndim - layer.ndim
    position = np.round(layer.world_to_data(viewer.dims.point)).astype(int)
    region = []
    for axis, (index, length) in enumerate(zip(position, shape_of(layer), strict=True)):
        if axis + offset in viewer.dims.displayed:
            region.append(slice(0, length))
        elif 0 <= index < length:
            region.append(slice(int(index), int(index) + 1))
        else:
            return None
    return tuple(region)


def go_to(viewer: Any, layer: Layer, index: Any) -> None:
    """Move the sliders and the camera to a pixel of the layer."""
    point = list(viewer.dims.point)
    point[-layer.ndim :] = layer.data_to_world(index)
    viewer.dims.point = tuple(point)
    viewer.scene.camera.center = tuple(point[axis] for axis in viewer.dims.displayed)


def reveal(viewer: Any, layer: Layer, index: Any) -> None:
    """Move to a pixel as `go_to` does, but keep the camera still if the pixel is in view."""
    camera = viewer.scene.camera
    before = camera.center
    go_to(viewer, layer, index)
    screen_offset = np.abs(np.subtract(camera.center, before))[-2:] * camera.zoom
    max_offset = _IN_VIEW_FRACTION * np.array(viewer.canvas.size) / 2
    if viewer.dims.ndisplay == 2 and (screen_offset <= max_offset).all():
        camera.center = before


def go_to_label(viewer: Any, layer: Layer, label: int, frame: Sequence[int] = ()) -> None:
    """Move to the label's pixel that is nearest to its centroid, which may lie in a hole.

    In a time series, `frame` holds the index of the time point to search.
    """
    require_loadable(layer, "a search")
    indices = np.argwhere(np.asarray(pixels(layer)[*frame, ...]) == label)
    if len(indices):
        squared_distances = np.square(indices - indices.mean(axis=0)).sum(axis=1)
        go_to(viewer, layer, [*frame, *indices[squared_distances.argmin()]])


def fill_canvas(viewer: Any, layer: Layer) -> None:
    """Fit the view to one layer. napari's own reset fits it to all layers, even hidden ones."""
    shown = [axis - viewer.dims.ndim for axis in viewer.dims.displayed]
    if len(shown) > 2 or min(shown) < -layer.ndim:
        viewer.reset_view()
        return
    corners = layer.extent.world[:, shown]
    camera = viewer.scene.camera
    sides = np.ptp(corners, axis=0) + layer.extent.step[shown]
    camera.center = tuple(corners.mean(axis=0))
    camera.zoom = _FILLED_FRACTION * float(np.min(viewer.canvas.size / sides))
