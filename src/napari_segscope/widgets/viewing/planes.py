"""Cutting a layer along a plane of the viewer's world."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Layer

from napari_segscope.core import lazy
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.viewing.checkerboard import Checkerboard

PLANES = {"Axial": (0, 1, 2), "Coronal": (1, 0, 2), "Sagittal": (2, 0, 1)}
"""Of napari's last three world axes: the one to scroll through, the rows and the columns."""

THICK = 1.5
"""Slices are thick if they lie this many times as far apart as their pixels."""


@dataclass(frozen=True, eq=False)
class Plane:
    """A layer's values on a grid of rows and columns in the viewer's world."""

    values: Array
    corner: Array
    """The outer corner of the first cell."""
    steps: Array

    @property
    def cuts_thick_slices(self) -> bool:
        """Whether its cells are much longer than wide."""
        return bool(self.steps.max() > THICK * self.steps.min())


def level_to_draw(layer: Layer) -> Any:
    """The finest of a layer's arrays that can be cut across quickly, if it has one."""
    for level in layer.data if layer.multiscale else [layer.data]:
        if isinstance(level, np.ndarray | Checkerboard) or not lazy.is_large(level):
            return level
    return None


def cut_plane(layer: Layer, dims: Any, axes: tuple[int, ...]) -> Plane | None:
    """The layer through the viewer's point along two world axes; None if the plane misses it."""
    data = level_to_draw(layer)
    if data is None:
        return None
    shrink = np.divide(layers.shape_of(layer), data.shape[: layer.ndim])
    corner, steps, counts = _grid(layer, dims, axes, shrink)
    world = list(dims.point)
    cells = np.ogrid[: counts[0], : counts[1]]
    for axis, start, step, cell in zip(axes, corner, steps, cells, strict=True):
        world[axis] = start + (cell + 0.5) * step

    indices = []
    to_index = np.linalg.inv(layers.index_to_world(layer))[:-1]
    for row, factor in zip(to_index, shrink, strict=True):
        # Leaving out the terms of zero keeps the index of an upright layer a single row or column.
        terms = zip(row, [*world[-layer.ndim :], 1], strict=True)
        position = sum(weight * coordinate for weight, coordinate in terms if weight)
        indices.append(_nearest((position + 0.5) / factor - 0.5))
    values = _values_at(data, indices, counts)
    return None if values is None else Plane(values, corner, steps)


def _nearest(position: Any) -> Array:
    """Rounded as napari rounds, so that both show the same slice at a point between two."""
    return np.atleast_2d(np.round(position)).astype(int)


def _grid(
    layer: Layer, dims: Any, axes: tuple[int, ...], shrink: Array
) -> tuple[Array, Array, tuple[int, int]]:
    """The corner, the steps and the shape of a grid that covers the layer at its own resolution."""
    starts = []
    steps = []
    counts = []
    for axis in axes:
        own = axis - (dims.ndim - layer.ndim)
        if own < 0:
            # The layer lacks this axis, so it is the same all along it.
            low, high, step = dims.range[axis]
            count = 1
        else:
            low, high = layer.extent.world[:, own]
            step = layer.extent.step[own]
            count = max(round(((high - low) / step + 1) / shrink[own]), 1)
        starts.append(low - step / 2)
        steps.append((high - low + step) / count)
        counts.append(count)
    return np.array(starts), np.array(steps), (counts[0], counts[1])


def _values_at(data: Any, indices: list[Array], shape: tuple[int, int]) -> Array | None:
    """The values at indices that broadcast to `shape`, with 0 beyond the data."""
    lengths = data.shape[: len(indices)]
    within = [(index >= 0) & (index < n) for index, n in zip(indices, lengths, strict=True)]
    if not all(each.any() for each in within):
        return None
    indices = [np.clip(index, 0, n - 1) for index, n in zip(indices, lengths, strict=True)]
    box = np.asarray(data[tuple(slice(index.min(), index.max() + 1) for index in indices)])
    indices = [index - index.min() for index in indices]
    colours = box.shape[len(indices) :]
    is_whole = all(each.all() for each in within)
    if is_whole and _is_in_order(indices, shape):
        return np.ascontiguousarray(box).reshape(*shape, *colours)
    values = np.broadcast_to(box[tuple(indices)], (*shape, *colours)).copy()
    for each in within:
        values[~np.broadcast_to(each, shape)] = 0
    return values


def _is_in_order(indices: list[Array], shape: tuple[int, int]) -> bool:
    """Whether the indices only count the rows and then the columns, as a plain slice does."""
    varying = [index for index in indices if index.size > 1]
    counting = np.ogrid[: shape[0], : shape[1]]
    return len(varying) == 2 and all(map(np.array_equal, varying, counting))
