"""What napari itself says of a layer: its pixels, its spacing and where it lies."""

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
"""The attributes that say where a layer lies."""

TIME = "time"
"""The reader's label for an axis of time."""

MAX_VOLUME_VOXELS = 1024**3
"""No tool of Annotate is given more voxels. Its labels and strokes alone take 4 GB for this."""

_IN_VIEW = 0.96
"""Of the canvas. It is just more than an image takes that is fitted to it."""
_FILLED = 0.95
"""Of the canvas, as napari's own reset leaves it."""


def pixels(layer: Layer) -> Any:
    """The layer's array at full resolution, still lazy if it is lazy."""
    return layer.data[0] if getattr(layer, "multiscale", False) else layer.data


def shape_of(layer: Layer) -> tuple[int, ...]:
    """The layer's shape without a colour axis."""
    return tuple(pixels(layer).shape[: layer.ndim])


def fits_pixel_limit(shape: Sequence[int], in_a_plane: int) -> bool:
    """Whether a shape has no more than so many pixels in a plane, nor too many in all."""
    return math.prod(shape[-2:]) <= in_a_plane and math.prod(shape) <= MAX_VOLUME_VOXELS


def is_large(layer: Layer) -> bool:
    """Whether it is worked on a region at a time, unless a person asks for all of it."""
    most = lazy.SLIDE_PIXELS if lazy.is_lazy(pixels(layer)) else lazy.MOST_IN_A_PLANE
    return not fits_pixel_limit(shape_of(layer), most)


def is_unloadable(layer: Layer) -> bool:
    """Whether it is a slide that can only be read tile by tile."""
    return lazy.is_unloadable(pixels(layer), shape_of(layer))


def require_loadable(layer: Layer, title: str) -> None:
    """Refuse a slide for the piece of work with this title, which would read all of it."""
    if is_unloadable(layer):
        raise SegscopeError(
            f"{layer.name!r} has {shape_text(shape_of(layer))} pixels, too many for {title} at "
            'once. Zoom in or draw a region, and take "Work on a region" from Start.'
        )


def is_series(layer: Layer) -> bool:
    """Whether the first axis counts moments in time, by its place, its label or its unit."""
    named = layer.axis_labels[0].lower() in (TIME, "t") or layer.units[0].is_compatible_with("s")
    return bool(layer.ndim > 3 or (layer.ndim == 3 and named))


def channel_axis(layer: Layer) -> str | None:
    """What to tell a method about the layer's channels."""
    return "auto" if getattr(layer, "rgb", False) else None


def index_to_world(layer: Layer) -> Array:
    """The homogeneous matrix of all the layer's transforms together."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1, -1] = origin
    for axis, step in enumerate(np.eye(layer.ndim)):
        matrix[:-1, axis] = np.array(layer.data_to_world(step)) - origin
    return matrix


def length_unit(layer: Layer) -> str | None:
    """The unit of `spacing(layer)`, such as "mm"; None where the layer has no physical one."""
    unit = layer.units[-1]
    if not unit.is_compatible_with("mm"):
        return None
    # Pint changed the character in 0.26, and the names of a table's columns must not follow it.
    return f"{unit:~P}".replace("\N{GREEK SMALL LETTER MU}", "\N{MICRO SIGN}")


def unit_factors(layer: Layer, unit: str | None) -> Array:
    """For each axis, what turns its unit into that one; 1 where either is no length."""
    return np.array([_unit_factor(each, unit) for each in layer.units])


@cache
def _unit_factor(own: Any, unit: str | None) -> float:
    """Pint would parse the unit's name anew each time, which a run asks for dozens of times."""
    is_length = unit is not None and own.is_compatible_with("mm")
    return float((1.0 * own).m_as(unit)) if is_length else 1.0


def mm_per_unit(layer: Layer) -> float:
    """What turns a length in the layer's unit into that of a `Scan`."""
    return float(unit_factors(layer, "mm")[-1])


def spacing(layer: Layer, unit: str | None = None) -> tuple[float, ...] | None:
    """The length of each axis's step in world space; None for a layer of plain pixels."""
    factors = unit_factors(layer, unit or length_unit(layer))
    steps = np.linalg.norm(factors[:, None] * index_to_world(layer)[:-1, :-1], axis=0)
    if length_unit(layer) is None and np.allclose(steps, 1):
        return None
    return tuple(float(f"{step:.9g}") for step in steps)


def placement(layer: Layer) -> dict[str, Any]:
    """Keyword arguments that put a new layer exactly on this one."""
    own = {name: copy(getattr(layer, name)) for name in PLACEMENT}
    return own | {"affine": np.array(layer.affine.affine_matrix)}


def placement_of_box(layer: Layer, box: Box) -> dict[str, Any]:
    """The `placement` of a layer that holds one box of this one."""
    corner = layer.data_to_world([side.start for side in box])
    return placement(layer) | {"translate": np.array(layer.affine.inverse(corner))}


def has_placement(layer: Layer, wanted: dict[str, Any]) -> bool:
    """Whether that is the layer's `placement`."""
    return all(np.array_equal(own, wanted[name]) for name, own in placement(layer).items())


def has_same_placement(layer: Layer, like: Layer) -> bool:
    """Whether the layer has the `placement` of `like`."""
    return has_placement(layer, placement(like))


def region_in_view(viewer: Any, layer: Layer) -> Box | None:
    """The slice of the layer that the viewer shows, or None if the sliders are past its end."""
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
    """As `go_to`, but the camera stays if the pixel is well in view already."""
    camera = viewer.scene.camera
    before = camera.center
    go_to(viewer, layer, index)
    offset = np.abs(np.subtract(camera.center, before))[-2:] * camera.zoom
    if viewer.dims.ndisplay == 2 and (offset <= _IN_VIEW * np.array(viewer.canvas.size) / 2).all():
        camera.center = before


def go_to_label(viewer: Any, layer: Layer, label: int, frame: Sequence[int] = ()) -> None:
    """Show the label's pixel nearest to its centre, which itself may lie in a hole."""
    require_loadable(layer, "a search")
    own = np.argwhere(np.asarray(pixels(layer)[*frame, ...]) == label)
    if len(own):
        go_to(viewer, layer, [*frame, *own[np.square(own - own.mean(axis=0)).sum(axis=1).argmin()]])


def fill_canvas(viewer: Any, layer: Layer) -> None:
    """Fit the view to one layer. napari's reset fits it to all, the hidden ones too."""
    shown = [axis - viewer.dims.ndim for axis in viewer.dims.displayed]
    if len(shown) > 2 or min(shown) < -layer.ndim:
        viewer.reset_view()
        return
    corners = layer.extent.world[:, shown]
    camera = viewer.scene.camera
    sides = np.ptp(corners, axis=0) + layer.extent.step[shown]
    camera.center = tuple(corners.mean(axis=0))
    camera.zoom = _FILLED * float(np.min(viewer.canvas.size / sides))
