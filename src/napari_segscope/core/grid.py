"""The map from the user's axes to the (frame, z, y, x) axes of the kernels, and box geometry.

A box is a tuple with one slice for each axis. A box has "plain bounds" if every start and stop is
an integer that is not negative.

A frame is a part of the image that is processed by itself: one moment of a time series, or one
slice of a stack. Frames lie along the `stack_axis`. To "fold" an array is to view it on the four
axes of the kernels. A halo is a margin of pixels around a box.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.parameters import Array

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    """An image's shape without its channels, and how it folds into frames of (Z, Y, X).

    Axes of length 1 are dropped, so a 2D image has Z = 1 however it was sliced.
    """

    shape: tuple[int, ...]
    steps: tuple[float, ...]
    """The spacing along each of the user's axes."""
    stack_axis: int | None
    is_series: bool
    """Whether the frames are moments in time, and not the slices of one volume."""

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        spacing: tuple[float, ...] | None = None,
        stack_axis: int | None = None,
    ) -> Self:
        """Return the grid, after checking that shape, spacing and stack axis agree."""
        long_axes = [axis for axis, length in enumerate(shape) if length > 1]
        if not shape or 0 in shape or len(long_axes) > 4:
            raise SegscopeError(
                f"The image is {shape_text(shape)}; give a 2D or 3D image, or a series of them."
            )
        if stack_axis is not None:
            stack_axis = _checked_axis("stack_axis", stack_axis, len(shape))
        if len(long_axes) == 4 and stack_axis not in long_axes:
            stack_axis = long_axes[0]
        steps = tuple(spacing) if spacing is not None else (1.0,) * len(shape)
        spacing_omits_time = len(steps) == len(shape) - 1
        if spacing_omits_time and stack_axis is None and len(shape) > 3:
            stack_axis = 0
        if spacing_omits_time and stack_axis is not None:
            steps = (*steps[:stack_axis], 1.0, *steps[stack_axis:])
        if len(steps) != len(shape):
            raise SegscopeError(
                f"spacing has {len(steps)} values but the image has {len(shape)} spatial axes "
                f"({shape_text(shape)}); give one for each, and channel_axis=None if a last axis "
                "of length 3 or 4 is not colour."
            )
        is_series = stack_axis is not None and (spacing_omits_time or len(shape) > 3)
        return cls(shape, steps, stack_axis, is_series)

    @cached_property
    def axes(self) -> tuple[int | None, ...]:
        """The user's axis behind each of frame, z, y and x; None where there is none."""
        spatial = [
            axis for axis, length in enumerate(self.shape) if length > 1 and axis != self.stack_axis
        ]
        missing = [None] * (3 - len(spatial))
        return (self.stack_axis, *missing, *spatial)

    def axes_with_channels(
        self, ndim: int, channel_axis: int | str | None
    ) -> tuple[int | None, ...]:
        """Return the axes behind (channel, frame, z, y, x) in an image of `ndim` axes."""
        if ndim == len(self.shape):
            return (None, *self.axes)
        channel = channel_axis % ndim if isinstance(channel_axis, int) else ndim - 1
        # The axes after the channel axis lie one place further on in the image.
        shifted = (axis if axis is None or axis < channel else axis + 1 for axis in self.axes)
        return (channel, *shifted)

    @cached_property
    def folded_shape(self) -> tuple[int, ...]:
        """The shape as (frames, Z, Y, X)."""
        return tuple(1 if axis is None else self.shape[axis] for axis in self.axes)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The step along z, y and x. An axis that does not exist takes the smallest."""
        real = [self.steps[axis] for axis in self.axes[1:] if axis is not None] or [1.0]
        missing = [min(real)] * (3 - len(real))
        return (*missing, *real)

    @property
    def size_name(self) -> Literal["area", "volume"]:
        """Whether `pixel_size` is an area or a volume."""
        n_spatial_axes = len(self.shape) - 1 if self.is_series else len(self.shape)
        return "volume" if n_spatial_axes > 2 else "area"

    @property
    def pixel_size(self) -> float:
        """The area or volume of one pixel."""
        time_axis = self.stack_axis if self.is_series else None
        return math.prod(step for axis, step in enumerate(self.steps) if axis != time_axis)

    def fold(self, array: Array) -> Array:
        """Return a view of (..., *shape) as (..., frames, Z, Y, X)."""
        n_leading = array.ndim - len(self.shape)
        if self.stack_axis is not None:
            array = np.moveaxis(array, n_leading + self.stack_axis, n_leading)
        return array.reshape(array.shape[:n_leading] + self.folded_shape)

    def fold_box(self, region: Box) -> Box:
        """Return a box on the user's axes as a box on (frame, z, y, x), with plain bounds."""
        return tuple(
            slice(0, 1) if axis is None else slice(*region[axis].indices(self.shape[axis])[:2])
            for axis in self.axes
        )

    def unfold(self, array: Array) -> Array:
        """Undo `fold`, for the whole grid or for a box cut from the grid."""
        n_leading = array.ndim - 4
        lengths = dict(zip(self.axes, array.shape[n_leading:], strict=True))
        shape = [lengths.get(axis, 1) for axis in range(len(self.shape))]
        stack = self.stack_axis or 0
        shape.insert(0, shape.pop(stack))
        return np.moveaxis(
            array.reshape(*array.shape[:n_leading], *shape), n_leading, n_leading + stack
        )


def channels_first(image: Array, channel_axis: int | str | None) -> tuple[Array, bool]:
    """Return the image as a (channels, ...) view, and whether the channels are RGB."""
    if isinstance(channel_axis, str):
        if image.ndim > 2 and image.shape[-1] in (3, 4):
            return np.moveaxis(image, -1, 0)[:3], True
        channel_axis = None
    if channel_axis is None:
        return image[None], False
    axis = _checked_axis("channel_axis", channel_axis, image.ndim)
    return np.moveaxis(image, axis, 0), axis == image.ndim - 1 and image.shape[axis] == 3


def _checked_axis(name: str, axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise SegscopeError(f"{name} is {axis} but the image has only {ndim} axes.")
    return axis % ndim


def cut(array: Any, *index: int | slice) -> Array:
    """Return `array[..., *index]`: a view of an array in memory, or a box read from a lazy one."""
    return np.asarray(array[..., *index])


def box_shape(box: Box) -> tuple[int, ...]:
    """Return the shape of a box with plain bounds."""
    return tuple(max(0, side.stop - side.start) for side in box)


def overlap(first: Box, second: Box) -> Box:
    """Return the intersection of two boxes, which may be empty."""
    sides = []
    for a, b in zip(first, second, strict=True):
        start = max(a.start, b.start)
        stop = min(a.stop, b.stop)
        sides.append(slice(start, max(start, stop)))
    return tuple(sides)


def add_halo(box: Box, halo: int, within: Box) -> Box:
    """Widen a box by `halo` pixels on each side of z, y and x, but not beyond `within`."""
    wider = (slice(side.start - halo, side.stop + halo) for side in box[-3:])
    return overlap((*box[:-3], *wider), within)


def pad_box(box: Box, reach: Array) -> Box:
    """Widen a box by `reach` pixels on each side of z, y and x, even beyond the image."""
    return tuple(slice(s.start - r, s.stop + r) for s, r in zip(box, reach.tolist(), strict=True))


def split_box(box: Box, most: int) -> list[Box]:
    """Halve a box along its longest axis until no part has more than `most` pixels."""
    shape = box_shape(box)
    if math.prod(shape) <= most:
        return [box]
    axis = shape.index(max(shape))
    middle = box[axis].start + shape[axis] // 2
    halves = slice(box[axis].start, middle), slice(middle, box[axis].stop)
    parts = []
    for half in halves:
        parts += split_box((*box[:axis], half, *box[axis + 1 :]), most)
    return parts


def enclosing(boxes: list[Box]) -> Box:
    """Return the smallest box around several boxes, ignoring empty ones unless all are empty."""
    filled = [box for box in boxes if 0 not in box_shape(box)] or boxes[:1]
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*filled, strict=True)
    )


def relative(box: Box, outer: Box) -> Box:
    """Return `box` in the coordinates of the array that `outer` cuts out."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )


def absolute(box: Box, outer: Box) -> Box:
    """Undo `relative`: return a box within `outer` in the coordinates of the whole array."""
    return tuple(
        slice(a.start + b.start, a.stop + b.start) for a, b in zip(box, outer, strict=True)
    )


def strided_box(part: Box, whole: Box, steps: Sequence[int]) -> Box:
    """Return the slices that take every `steps`-th pixel of `whole`, limited to `part`."""
    return tuple(
        slice(side.start + (outer.start - side.start) % step, side.stop, step)
        for side, outer, step in zip(part, whole, steps, strict=True)
    )


def whole_box(shape: tuple[int, ...]) -> Box:
    """Return the box that holds all of an array."""
    return tuple(slice(0, length) for length in shape)


def slowest_axis(array: Array, among: int) -> int:
    """Return which of the last `among` axes has the longest stride, as a negative index."""

    def stride(axis: int) -> int:
        return abs(array.strides[axis]) if array.shape[axis] > 1 else 0

    return max(range(-among, 0), key=stride)


def bounding_box(inside: Array) -> Box:
    """Return the smallest box around the true pixels. The box is empty if no pixel is true."""
    # Only the slowest axis is reduced at full size, since that runs over contiguous stretches.
    axes = set(range(inside.ndim))
    slowest = inside.ndim + slowest_axis(inside, inside.ndim)
    plane = np.asarray(inside.any(axis=slowest, keepdims=True))
    box = []
    for axis in range(inside.ndim):
        source = inside if axis == slowest else plane
        used = np.flatnonzero(source.any(axis=tuple(axes - {axis})))
        box.append(slice(int(used[0]), int(used[-1]) + 1) if used.size else slice(0, 0))
    return tuple(box)
