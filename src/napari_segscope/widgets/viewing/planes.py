"""Cuts a slice out of a layer, along a plane of the viewer's world coordinates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Layer

from napari_segscope.core import lazy
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.viewing.checkerboard import Checkerboard

# Each plane lists napari's last three world axes in the order: slices, rows, columns.
PLANES = {"Axial": (0, 1, 2), "Coronal": (1, 0, 2), "Sagittal": (2, 0, 1)}

# Slices count as thick if their spacing is more than this many times the pixel size.
THICK = 1.5


@dataclass(frozen=True, eq=False)
class Plane:
    """One slice of a layer, sampled on a grid in world coordinates."""

    values: Array
    # This is the world position of the outer corner of the first pixel.
    corner: Array
    # This is the height and the width of a pixel, in world units.
    steps: Array

    @property
    def cuts_thick_slices(self) -> bool:
        """Whether the pixels are much longer than they are wide."""
        return bool(self.steps.max() > THICK * self.steps.min())


def level_to_draw(layer: Layer) -> Any:
    """Return the finest level of a layer that can be sliced quickly, or None."""
    levels = layer.data if layer.multiscale else [layer.data]
    for level in levels:
        if isinstance(level, np.ndarray | Checkerboard) or not lazy.is_large(level):
            return level
    return None


def cut_plane(layer: Layer, dims: Any, axes: tuple[int, ...]) -> Plane | None:
    """Return a layer's slice along two world axes, through `viewer.dims.point`.

    Return None if the plane misses the layer.
    """
    data = level_to_draw(layer)
    if data is None:
        return None
    downsampling = np.divide(layers.shape_of(layer), data.shape[: layer.ndim])
    corner, steps, counts = _grid(layer, dims, axes, downsampling)
    world = list(dims.point)
    cells = np.ogrid[: counts[0], : counts[1]]
    for axis, start, step, cell in zip(axes, corner, steps, cells, strict=True):
        world[axis] = start + (cell + 0.5) * step

    indices = []
    to_index = np.linalg.inv(layers.index_to_world(layer))[:-1]
    for row, factor in zip(to_index, downsampling, strict=True):
        # Skipping zero weights keeps each index of an unrotated layer one-dimensional, which is
        # much faster than a full grid.
        terms = zip(row, [*world[-layer.ndim :], 1], strict=True)
        position = sum(weight * coordinate for weight, coordinate in terms if weight)
        indices.append(_nearest((position + 0.5) / factor - 0.5))
    values = _values_at(data, indices, counts)
    return None if values is None else Plane(values, corner, steps)


def _nearest(position: Any) -> Array:
    """Round as napari does, so that both show the same slice at a point between two slices."""
    return np.atleast_2d(np.round(position)).astype(int)


def _grid(
    layer: Layer, dims: Any, axes: tuple[int, ...], downsampling: Array
) -> tuple[Array, Array, tuple[int, int]]:
    """Return the corner, pixel size and shape of a grid that covers the layer."""
    starts = []
    steps = []
    counts = []
    for axis in axes:
        layer_axis = axis - (dims.ndim - layer.ndim)
        if layer_axis < 0:
            # The layer lacks this axis, so it is the same all along it.
            low, high, step = dims.range[axis]
            count = 1
        else:
            low, high = layer.extent.world[:, layer_axis]
            step = layer.extent.step[layer_axis]
            count = max(round(((high - low) / step + 1) / downsampling[layer_axis]), 1)
        starts.append(low - step / 2)
        steps.append((high - low + step) / count)
        counts.append(count)
    return np.array(starts), np.array(steps), (counts[0], counts[1])


def _values_at(data: Any, indices: list[Array], shape: tuple[int, int]) -> Array | None:
    """Return the values at indices that broadcast to `shape`, with 0 outside the data.

    Return None if every index of an axis is outside the data.
    """
    lengths = data.shape[: len(indices)]
    is_inside = [(index >= 0) & (index < n) for index, n in zip(indices, lengths, strict=True)]
    if not all(each.any() for each in is_inside):
        return None
    indices = [np.clip(index, 0, n - 1) for index, n in zip(indices, lengths, strict=True)]
    box = np.asarray(data[tuple(slice(index.min(), index.max() + 1) for index in indices)])
    indices = [index - index.min() for index in indices]
    channel_shape = box.shape[len(indices) :]
    is_all_inside = all(each.all() for each in is_inside)
    if is_all_inside and _is_in_order(indices, shape):
        return np.ascontiguousarray(box).reshape(*shape, *channel_shape)
    values = np.broadcast_to(box[tuple(indices)], (*shape, *channel_shape)).copy()
    for each in is_inside:
        values[~np.broadcast_to(each, shape)] = 0
    return values


def _is_in_order(indices: list[Array], shape: tuple[int, int]) -> bool:
    """Return whether the indices run through the rows and then the columns, as a plain slice."""
    varying = [index for index in indices if index.size > 1]
    counting = np.ogrid[: shape[0], : shape[1]]
    return len(varying) == 2 and all(map(np.array_equal, varying, counting))
