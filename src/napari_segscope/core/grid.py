"""The map between the user's axes and the (frame, z, y, x) axes that kernels work on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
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
    """The frames are moments in time, not slices of one volume."""

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        spacing: tuple[float, ...] | None = None,
        stack_axis: int | None = None,
    ) -> Self:
        """Check that shape, spacing and stack axis go together."""
        long_axes = [axis for axis, length in enumerate(shape) if length > 1]
        if not shape or 0 in shape or len(long_axes) > 4:
            raise SegscopeError(
                f"The image is {shape_text(shape)}; give a 2D or 3D image, or a series of them."
            )
        if stack_axis is not None:
            stack_axis = _axis("stack_axis", stack_axis, len(shape))
        if len(long_axes) == 4 and stack_axis not in long_axes:
            stack_axis = long_axes[0]
        steps = tuple(spacing) if spacing is not None else (1.0,) * len(shape)
        timeless = len(steps) == len(shape) - 1
        if timeless and stack_axis is None and len(shape) > 3:
            stack_axis = 0
        if timeless and stack_axis is not None:
            steps = (*steps[:stack_axis], 1.0, *steps[stack_axis:])
        if len(steps) != len(shape):
            raise SegscopeError(
                f"spacing has {len(steps)} values but the image has {len(shape)} spatial axes "
                f"({shape_text(shape)}); give one for each, and channel_axis=None if a last axis "
                "of length 3 or 4 is not colour."
            )
        return cls(
            shape, steps, stack_axis, stack_axis is not None and (timeless or len(shape) > 3)
        )

    @property
    def axes(self) -> tuple[int | None, ...]:
        """The user's axis behind each of frame, z, y and x; None where there is none."""
        space = [a for a, n in enumerate(self.shape) if n > 1 and a != self.stack_axis]
        return (self.stack_axis, *[None] * (3 - len(space)), *space)

    def axes_with_channels(
        self, ndim: int, channel_axis: int | str | None
    ) -> tuple[int | None, ...]:
        """`axes` for the image itself, of `ndim` axes, with that of the channels in front."""
        if ndim == len(self.shape):
            return (None, *self.axes)
        channel = channel_axis % ndim if isinstance(channel_axis, int) else ndim - 1
        return (channel, *(None if a is None else a + (a >= channel) for a in self.axes))

    @property
    def folded_shape(self) -> tuple[int, ...]:
        """(frames, Z, Y, X)."""
        return tuple(1 if axis is None else self.shape[axis] for axis in self.axes)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The step along z, y and x. An axis that does not exist takes the smallest."""
        real = [self.steps[axis] for axis in self.axes[1:] if axis is not None] or [1.0]
        return (*[min(real)] * (3 - len(real)), *real)

    @property
    def size_name(self) -> Literal["area", "volume"]:
        """What `pixel_size` measures."""
        return "volume" if len(self.shape) - self.is_series > 2 else "area"

    @property
    def pixel_size(self) -> float:
        """The area or volume of one pixel."""
        time_axis = self.stack_axis if self.is_series else None
        return math.prod(step for axis, step in enumerate(self.steps) if axis != time_axis)

    def fold(self, array: Array) -> Array:
        """A view of (..., *shape) as (..., frames, Z, Y, X)."""
        lead = array.ndim - len(self.shape)
        if self.stack_axis is not None:
            array = np.moveaxis(array, lead + self.stack_axis, lead)
        return array.reshape(array.shape[:lead] + self.folded_shape)

    def fold_box(self, region: Box) -> Box:
        """A box on the user's axes as a box on (frame, z, y, x), with plain bounds."""
        return tuple(
            slice(0, 1) if axis is None else slice(*region[axis].indices(self.shape[axis])[:2])
            for axis in self.axes
        )

    def unfold(self, array: Array) -> Array:
        """The reverse of `fold`, for the whole grid or a box of it."""
        lead = array.ndim - 4
        lengths = dict(zip(self.axes, array.shape[lead:], strict=True))
        shape = [lengths.get(axis, 1) for axis in range(len(self.shape))]
        stack = self.stack_axis or 0
        shape.insert(0, shape.pop(stack))
        return np.moveaxis(array.reshape(*array.shape[:lead], *shape), lead, lead + stack)


def channels_first(image: Array, channel_axis: int | str | None) -> tuple[Array, bool]:
    """A view of the image as (channels, ...), and whether those are red, green and blue."""
    if isinstance(channel_axis, str):
        if image.ndim > 2 and image.shape[-1] in (3, 4):
            return np.moveaxis(image, -1, 0)[:3], True
        channel_axis = None
    if channel_axis is None:
        return image[None], False
    axis = _axis("channel_axis", channel_axis, image.ndim)
    return np.moveaxis(image, axis, 0), axis == image.ndim - 1 and image.shape[axis] == 3


def _axis(name: str, axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise SegscopeError(f"{name} is {axis} but the image has only {ndim} axes.")
    return axis % ndim


def cut(array: Any, *index: int | slice) -> Array:
    """`array[..., *index]`: a view of an array in memory, or a box read from a lazy one."""
    return np.asarray(array[..., *index])


def box_shape(box: Box) -> tuple[int, ...]:
    """The shape of what a box with plain bounds cuts out."""
    return tuple(max(0, side.stop - side.start) for side in box)


def overlap(first: Box, second: Box) -> Box:
    """The box that lies in both; it may be empty."""
    return tuple(
        slice(start := max(a.start, b.start), max(start, min(a.stop, b.stop)))
        for a, b in zip(first, second, strict=True)
    )


def add_halo(box: Box, halo: int, within: Box) -> Box:
    """A box with `halo` more pixels on each side of z, y and x, as far as they lie `within`."""
    wider = (slice(side.start - halo, side.stop + halo) for side in box[-3:])
    return overlap((*box[:-3], *wider), within)


def pad_box(box: Box, reach: Array) -> Box:
    """A box with `reach` more pixels at each end of z, y and x, even beyond the image."""
    return tuple(slice(s.start - r, s.stop + r) for s, r in zip(box, reach.tolist(), strict=True))


def split_box(box: Box, most: int) -> list[Box]:
    """The parts of a box that is halved until none has more than `most` pixels."""
    shape = box_shape(box)
    if math.prod(shape) <= most:
        return [box]
    axis = shape.index(max(shape))
    middle = box[axis].start + shape[axis] // 2
    halves = slice(box[axis].start, middle), slice(middle, box[axis].stop)
    return [
        part for half in halves for part in split_box((*box[:axis], half, *box[axis + 1 :]), most)
    ]


def enclosing(boxes: list[Box]) -> Box:
    """The smallest box around several; empty if they all are."""
    filled = [box for box in boxes if 0 not in box_shape(box)] or boxes[:1]
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*filled, strict=True)
    )


def relative(box: Box, outer: Box) -> Box:
    """`box` as an index into the array that `outer` cut out."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )


def absolute(box: Box, outer: Box) -> Box:
    """The reverse of `relative`."""
    return tuple(
        slice(a.start + b.start, a.stop + b.start) for a, b in zip(box, outer, strict=True)
    )


def strided_box(part: Box, whole: Box, steps: Sequence[int]) -> Box:
    """Of every `steps`-th pixel of a whole box, those within a part of it."""
    return tuple(
        slice(side.start + (outer.start - side.start) % step, side.stop, step)
        for side, outer, step in zip(part, whole, steps, strict=True)
    )


def whole_box(shape: tuple[int, ...]) -> Box:
    """The box that holds all of an array."""
    return tuple(slice(0, length) for length in shape)


def slowest_axis(array: Array, among: int) -> int:
    """Of the last axes, the one whose steps are longest in memory, counted from the end."""
    return max(range(-among, 0), key=lambda a: abs(array.strides[a]) * (array.shape[a] > 1))


def bounding_box(inside: Array) -> Box:
    """The smallest box around the true pixels of an array; empty if there are none."""
    # Only the slowest axis is reduced at full size, since that runs over contiguous stretches.
    axes = set(range(inside.ndim))
    slowest = inside.ndim + slowest_axis(inside, inside.ndim)
    plane = np.asarray(inside.any(axis=slowest, keepdims=True))
    used = [
        np.flatnonzero((inside if axis == slowest else plane).any(axis=tuple(axes - {axis})))
        for axis in range(inside.ndim)
    ]
    return tuple(slice(int(at[0]), int(at[-1]) + 1) if at.size else slice(0, 0) for at in used)
