"""The door: any image, mask and scribbles go in, blocks of one dtype and layout come out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError, require_memory, require_shape
from napari_segscope.core.extent import Extremes
from napari_segscope.core.grid import Box, Grid, bounding_box, box_shape, channels_first
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks

T = TypeVar("T")

LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)


@dataclass(frozen=True, eq=False)
class Block:
    """A box of one frame, ready for kernels. Its arrays are C-contiguous; never change them."""

    values: Array
    """(channels, Z, Y, X) float32 within [0, 1]; 0 outside the mask."""
    inside: Array
    """(Z, Y, X) bool: in the mask, and finite."""
    seeds: Array | None
    """(Z, Y, X) uint8: 1 + the index of the class painted there, else 0."""
    spacing: tuple[float, ...]
    """The step along z, y and x."""
    colour: bool
    frame: int
    box: Box
    """Where it lies on the picture's (Z, Y, X) grid."""

    @property
    def grey(self) -> Array:
        """(Z, Y, X) brightness."""
        return brightness(self.values, self.colour)


def brightness(values: Array, colour: bool) -> Array:
    """Of (channels, ...) values: the luminance of colours, else the first channel."""
    if not colour:
        return np.asarray(values[0])
    return np.asarray(
        LUMINANCE[0] * values[0] + LUMINANCE[1] * values[1] + LUMINANCE[2] * values[2]
    )


class Picture:
    """An image with its mask, checked, cropped to the mask and scaled to [0, 1].

    The scaling is what makes every method blind to dtype, gain and offset. Colours share one
    scale, and other channels have one each. Outliers (see `Extremes`) are clipped to the range.
    """

    def __init__(
        self,
        image: ArrayLike,
        mask: ArrayLike | None = None,
        spacing: tuple[float, ...] | None = None,
        channel_axis: int | str | None = "auto",
        stack_axis: int | None = None,
        scribbles: ArrayLike | None = None,
        *,
        blockwise: bool = False,
    ) -> None:
        progress.report("Reading the image")
        require_memory(math.prod(getattr(image, "shape", ())) * 8)
        channels, self.colour = channels_first(_numbers("image", image), channel_axis)
        self.grid = Grid.of(channels.shape[1:], spacing, stack_axis)
        self.n_channels = len(channels)
        self._pixels = self.grid.fold(channels)
        self._mask = None if mask is None else self._on_grid("mask", mask)
        self._scribbles = None if scribbles is None else self._on_grid("scribbles", scribbles)
        self._survey()

    def _on_grid(self, name: str, given: ArrayLike) -> Array:
        array = _numbers(name, given)
        require_shape(name, array.shape, self.grid.shape)
        return self.grid.fold(array)

    def _survey(self) -> None:
        self.box: Box = tuple(slice(0, length) for length in self.grid.folded_shape)
        """The mask's bounding box on (frame, z, y, x)."""
        if self._mask is not None:
            self._mask = _is_set(self._mask)
            self.box = bounding_box(self._mask)
        if 0 in box_shape(self.box):
            raise SegscopeError("The mask is empty; choose one that covers part of the image.")
        self.painted_ids = _painted_ids(self._scribbles, self._mask)
        """The ids in the scribbles, rising. Class i of a model is the one painted with id i."""
        self._pivot = self._typical_value()
        frames = range(self.box[0].start, self.box[0].stop)
        blocks = [self._read(frame, self.box[1:]) for frame in frames]
        self._set_range(Extremes.merged([Extremes.of(b.values, b.inside) for b in blocks]))
        self.blocks = [self._scale(block) for block in blocks]
        """A block for each frame, cut to the mask's bounding box."""

    def _typical_value(self) -> Array:
        """A value to subtract before going to float32, so that a large offset costs no digits."""
        if np.can_cast(self._pixels.dtype, np.float32):
            return np.zeros(self.n_channels)
        sparse = tuple(slice(s.start, s.stop, (s.stop - s.start) // 16 + 1) for s in self.box)
        sample = np.asarray(self._pixels[:, *sparse], np.float64)
        usable = np.isfinite(sample).all(axis=0)
        if self._mask is not None:
            usable &= self._mask[sparse]
        if not usable.any():
            return np.zeros(self.n_channels)
        low, middle, high = np.quantile(sample[:, usable], [0, 0.5, 1], axis=1, method="lower")
        return np.where(np.abs(middle) > 16 * (high - low), middle, 0.0)

    def _set_range(self, extremes: Extremes) -> None:
        if extremes.count == 0:
            raise SegscopeError("Every pixel to segment is NaN or infinite; check image and mask.")
        self.count = extremes.count
        """How many pixels are inside."""
        low, high = (self._pivot + end for end in extremes.ordinary_range())
        if self.colour:
            low, high = np.full(3, low.min()), np.full(3, high.max())
        self.low: Array = low
        """Per channel, the input value that becomes 0."""
        self.span: Array = np.where(high > low, high - low, 1.0)
        """Per channel, the input difference that becomes 1."""
        self.is_constant = bool((high == low).all())

    def to_input_units(self, values: Array) -> Array:
        """Scaled values with the channels last, in the image's own units."""
        return np.asarray(values * self.span + self.low)

    def to_unit_range(self, values: Array) -> Array:
        """The reverse of `to_input_units`."""
        return np.asarray((values - self.low) / self.span)

    def map_blocks(self, work: Callable[[Block], T]) -> list[T]:
        """Apply `work` to blocks that hold every inside pixel once. All fitting goes this way."""
        return [work(block) for block in self.blocks]

    def block(self, frame: int, box: Box) -> Block:
        """Any (z, y, x) box of one frame."""
        if box == self.box[1:] and self.box[0].start <= frame < self.box[0].stop:
            return self.blocks[frame - self.box[0].start]
        block = self._read(frame, box)
        block.inside[...] &= np.isfinite(block.values).all(axis=0)
        return self._scale(block)

    def original(self, block: Block) -> Array:
        """A block's (channels, Z, Y, X) pixels as they were given: unscaled and unclipped."""
        return np.asarray(self._pixels[:, block.frame, *block.box])

    def restore(self, parts: list[Array]) -> Array:
        """Put one (..., Z, Y, X) array for each of `blocks` back on the user's axes, 0 around."""
        lead = parts[0].shape[:-3]
        if len(parts) == 1 and box_shape(self.box) == self.grid.folded_shape:
            return parts[0].reshape(lead + self.grid.shape)
        whole = np.zeros(lead + self.grid.shape, parts[0].dtype)
        for block, part in zip(self.blocks, parts, strict=True):
            self.grid.fold(whole)[..., block.frame, *block.box] = part
        return whole

    def _read(self, frame: int, box: Box) -> Block:
        source = np.asarray(self._pixels[:, frame, *box])
        mask = None if self._mask is None else np.asarray(self._mask[frame, *box])
        values = np.empty(source.shape, np.float32)
        inside = np.empty(source.shape[1:], bool)
        pivot = self._pivot.reshape(-1, 1, 1, 1)

        def copy(start: int, stop: int) -> None:
            # Slabs along y hold whole (z, x) planes, so Fortran order transposes within the cache.
            slab = source[:, :, start:stop]
            with np.errstate(over="ignore", invalid="ignore"):
                values[:, :, start:stop] = slab - pivot if pivot.any() else slab
            inside[:, start:stop] = True if mask is None else mask[:, start:stop]

        depth, height, width = inside.shape
        run_chunks(copy, height, CHUNK_PIXELS // (depth * width))
        seeds = None
        if self._scribbles is not None and self.painted_ids:
            painted = np.asarray(self._scribbles[frame, *box])
            seeds = np.zeros(inside.shape, np.uint8)
            where = np.nonzero((painted != 0) & inside)
            seeds[where] = np.searchsorted(self.painted_ids, painted[where]) + 1
        return Block(values, inside, seeds, self.grid.spacing, self.colour, frame, box)

    def _scale(self, block: Block) -> Block:
        values, inside = block.values.reshape(self.n_channels, -1), block.inside.reshape(-1)
        low = (self.low - self._pivot).astype(np.float32)
        gain = (1 / self.span).astype(np.float32)
        run_chunks(lambda a, b: _scale(values, inside, low, gain, a, b), inside.size)
        return block if block.seeds is None else replace(block, seeds=block.seeds * block.inside)


def _numbers(name: str, given: ArrayLike) -> Array:
    array = np.asarray(given)
    if array.dtype.kind not in "buif":
        raise SegscopeError(f"The {name} must hold real numbers, not {array.dtype}.")
    return array


def _is_set(mask: Array) -> Array:
    if mask.dtype.kind == "f":
        return np.asarray(np.abs(mask) > 0)  # which leaves NaN out
    return mask.astype(bool, copy=False)


def _painted_ids(scribbles: Array | None, mask: Array | None) -> tuple[int, ...]:
    if scribbles is None:
        return ()
    ids = np.unique(scribbles[scribbles != 0 if mask is None else (scribbles != 0) & mask])
    if not np.isfinite(ids).all() or (ids < 0).any() or (ids != np.floor(ids + 0.0)).any():
        raise SegscopeError("The scribbles must be whole numbers, 0 where nothing is painted.")
    return tuple(int(each) for each in ids)


@kernel
def _scale(values: Array, inside: Array, low: Array, gain: Array, start: int, stop: int) -> None:
    keep, zero, one = inside[start:stop], np.float32(0), np.float32(1)
    for channel in range(len(values)):
        line, shift, factor = values[channel, start:stop], low[channel], gain[channel]
        for i in range(len(line)):
            scaled = min(max((line[i] - shift) * factor, zero), one)
            line[i] = scaled if keep[i] else zero
