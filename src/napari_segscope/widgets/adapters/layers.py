"""The one adapter that reads layers: their pixels, their spacing and where they lie."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Layer

from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import same_place

GEOMETRY = "segscope_geometry"
"""The metadata key under which the reader keeps a scan's true geometry."""

PLACEMENT = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")
"""The attributes that say where a layer lies."""

TIME = "time"
"""The reader's label for an axis of time."""

_TOLERANCE = 0.01  # of a pixel


def pixels(layer: Layer) -> Any:
    """The layer's array at full resolution, still lazy if it is lazy."""
    return layer.data[0] if getattr(layer, "multiscale", False) else layer.data


def shape_of(layer: Layer) -> tuple[int, ...]:
    """The layer's shape without a colour axis."""
    return tuple(pixels(layer).shape[: layer.ndim])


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
    return f"{unit:~P}" if unit.is_compatible_with("mm") else None


def _unit_factors(layer: Layer, unit: str | None) -> Array:
    lengths = [unit is not None and each.is_compatible_with("mm") for each in layer.units]
    pairs = zip(layer.units, lengths, strict=True)
    return np.array([(1.0 * each).m_as(unit) if length else 1.0 for each, length in pairs])


def spacing(layer: Layer, unit: str | None = None) -> tuple[float, ...] | None:
    """The length of each axis's step in world space; None for a layer of plain pixels."""
    factors = _unit_factors(layer, unit or length_unit(layer))
    steps = np.linalg.norm(factors[:, None] * index_to_world(layer)[:-1, :-1], axis=0)
    if length_unit(layer) is None and np.allclose(steps, 1):
        return None
    return tuple(float(f"{step:.9g}") for step in steps)


def placement(layer: Layer) -> dict[str, Any]:
    """Keyword arguments that put a new layer exactly on this one."""
    own = {name: copy(getattr(layer, name)) for name in PLACEMENT}
    return own | {"affine": np.array(layer.affine.affine_matrix)}


def in_place(layer: Layer, like: Layer) -> bool:
    """Whether the layer has the `placement` of `like`."""
    pairs = zip(placement(layer).values(), placement(like).values(), strict=True)
    return all(np.array_equal(own, wanted) for own, wanted in pairs)


@dataclass(frozen=True)
class Reordering:
    """The transposing and flipping that takes one layer's array onto another layer's grid."""

    order: tuple[int, ...]
    flipped: tuple[bool, ...]

    def __call__(self, array: Any) -> Any:
        """A view of the array on the other grid."""
        if not self.python:
            return array
        moved = np.transpose(array, (*self.order, *range(len(self.order), array.ndim)))
        return moved[tuple(slice(None, None, -1 if flip else 1) for flip in self.flipped)]

    @property
    def python(self) -> str:
        """The same as code to append to an array; empty if it changes nothing."""
        turn = f".transpose{self.order}" if list(self.order) != sorted(self.order) else ""
        flips = ", ".join("::-1" if flip else ":" for flip in self.flipped)
        return turn + (f"[{flips}]" if any(self.flipped) else "")


def reordering(layer: Layer, like: Layer) -> Reordering:
    """How `layer` maps onto the grid of `like`, or an error if their pixels are not the same."""
    shape, wanted = shape_of(layer), shape_of(like)
    if len(shape) == 3 and len(wanted) == 4:  # one volume serves every frame of a series
        wanted = wanted[1:]
    if sorted(shape) != sorted(wanted):
        raise SegscopeError(
            f"The shape of {layer.name!r} is {shape_text(shape)} but that of {like.name!r} is "
            f"{shape_text(shape_of(like))}; choose layers of one image."
        )
    unit = length_unit(like)
    source, target = (
        (np.append(_unit_factors(each, unit), 1)[:, None] * index_to_world(each))[
            -len(shape) - 1 :, -len(shape) - 1 :
        ]
        for each in (layer, like)
    )
    mapping = np.linalg.solve(source, target)[:-1]  # an index of `like` to an index of `layer`
    order = np.abs(mapping[:, :-1]).argmax(axis=0)
    exact = np.zeros_like(mapping)
    flipped = tuple(bool(mapping[own, axis] < 0) for axis, own in enumerate(order))
    for axis, own in enumerate(order):
        exact[own, [axis, -1]] = (-1, shape[own] - 1) if flipped[axis] else (1, 0)
    drift = np.abs(mapping - exact) @ np.append(np.subtract(wanted, 1), 1)
    if (
        tuple(shape[own] for own in order) != wanted
        or drift.max() > _TOLERANCE
        or _tilted(layer, like)
    ):
        raise SegscopeError(
            f"{layer.name!r} and {like.name!r} lie on different grids in world space, so their "
            "pixels do not correspond; give them the same scale, position and orientation."
        )
    return Reordering(tuple(int(own) for own in order), flipped)


def _tilted(layer: Layer, like: Layer) -> bool:
    """Oblique scans are shown straight, so two can overlay and yet lie at different angles."""
    if GEOMETRY not in layer.metadata or GEOMETRY not in like.metadata:
        return False
    own, other = (np.array(each.metadata[GEOMETRY]["layer_affine"]) for each in (layer, like))
    return not same_place(own, other, shape_of(like)[-3:])


def pixels_on(layer: Layer, like: Layer) -> Any:
    """The pixels of `layer` on the grid of `like`: a view, or an error if the grids differ."""
    return reordering(layer, like)(pixels(layer))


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
