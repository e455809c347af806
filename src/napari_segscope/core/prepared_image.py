"""Prepare any image, mask and scribbles as blocks of one dtype and memory layout.

Scribbles are strokes that a user has painted as examples of classes. A frame is one moment of a
series, or one slice that is processed by itself. A box is a tuple of slices. An image in memory has
one block for each frame, and a lazy (dask or zarr) image is read in tiles. An unscanned area is a
part of the file with one fill value, such as a missing tile of a slide.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import lazy, progress
from napari_segscope.core.errors import SegscopeError, require_memory, require_real, require_shape
from napari_segscope.core.grid import (
    Box,
    Grid,
    absolute,
    add_halo,
    bounding_box,
    box_shape,
    channels_first,
    cut,
    enclosing,
    strided_box,
    whole_box,
)
from napari_segscope.core.intensity_range import (
    Extremes,
    IntensityScale,
    OutlierTest,
    robust_range,
)
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.masks import masked_as_nan
from napari_segscope.core.notes import note
from napari_segscope.core.overview import OverviewPart, overview_steps
from napari_segscope.core.parameters import Array
from napari_segscope.core.planar import copy_slabs, pixels_where, scale_to_unit, to_planar
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks
from napari_segscope.core.tasks import run_tasks
from napari_segscope.core.unscanned import FillValue, ScannedPixels

T = TypeVar("T")

# These are the weights of red, green and blue in luminance, as in scikit-image's `rgb2gray`.
LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)

# If more than this fraction of the scribbles lies in an area that seems unscanned, the user means
# to segment that area, so the area is kept. Chosen by hand.
_MAX_STRAY_PAINT = 0.1

# The offset is estimated from at most this many pixels along each axis.
_OFFSET_SAMPLES = 16
# An offset is subtracted only if it exceeds the range of the values by this factor.
_MIN_OFFSET_RATIO = 16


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
    """The block's position on the image's (Z, Y, X) grid."""

    @property
    def grey(self) -> Array:
        """The (Z, Y, X) brightness."""
        return brightness(self.values, self.colour)


def brightness(values: Array, colour: bool) -> Array:
    """Return the luminance of (channels, ...) colours, or else the first channel."""
    if not colour:
        return np.asarray(values[0])
    return np.asarray(
        LUMINANCE[0] * values[0] + LUMINANCE[1] * values[1] + LUMINANCE[2] * values[2]
    )


class PreparedImage:
    """An image with its mask, checked, cropped to the mask and scaled to [0, 1].

    The scaling makes every method independent of dtype, gain and offset. The channels of a colour
    image share one scale, and other channels have one each. Outliers (see `intensity_range`) are
    clipped to the range, unless `is_real_outlier` keeps them. A model's `scale`, if given, replaces
    the image's own.

    Without a mask, areas that were never scanned are left out. `unscanned` says how readily: "for
    objects" needs less evidence than "for classes", and None keeps every area.

    A method that fits only through `map_blocks` passes `blockwise=True`. A large dask or zarr image
    is then never loaded whole.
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
        scale: IntensityScale | None = None,
        is_real_outlier: OutlierTest | None = None,
        unscanned: Literal["for classes", "for objects"] | None = "for classes",
    ) -> None:
        progress.report("Reading the image")
        self.is_lazy = blockwise and lazy.is_large(image)
        """Whether the pixels stay on disk. There are then no `blocks`, only `map_blocks`."""
        if not self.is_lazy:
            _require_memory_for(image)
        image = masked_as_nan(image)
        array = self._as_numeric("image", image)
        # A lazy image is not read here. An empty array of its shape is enough to find the axes.
        stand_in = np.broadcast_to(False, array.shape) if self.is_lazy else array
        channels, self.colour = channels_first(stand_in, channel_axis)
        self.grid = Grid.of(channels.shape[1:], spacing, stack_axis)
        self.n_channels = len(channels)
        if scale and (len(scale.low), scale.colour) != (self.n_channels, self.colour):
            raise SegscopeError(
                f"The model was fitted on {_channels_text(len(scale.low), scale.colour)} but this "
                f"image has {_channels_text(self.n_channels, self.colour)}; give a like image."
            )
        self._given = array, spacing, channel_axis, stack_axis
        self.has_spacing = spacing is not None
        self._pixels: Array | lazy.LazyPixels
        if self.is_lazy:
            axes = self.grid.axes_with_channels(array.ndim, channel_axis)
            self._pixels = lazy.LazyPixels(array, axes, self.n_channels)
        else:
            self._pixels = self.grid.fold(channels)
        self._mask = None if mask is None else self.on_grid("mask", rounded_if_ids(mask))
        if isinstance(self._mask, np.ndarray):
            self._mask = _is_set(self._mask)
        scribbles = rounded_if_ids(scribbles)
        self._scribbles = None if scribbles is None else self.on_grid("scribbles", scribbles)
        self.has_unscanned = False
        """Whether any area was left out as unscanned."""
        self._find_box_and_range(scale, is_real_outlier, unscanned if mask is None else None)

    @property
    def scale(self) -> IntensityScale:
        """The intensity scale, with which a model prepares another image in the same way."""
        return IntensityScale(self.low, self.span, self.colour)

    def covering(self, labels: ArrayLike) -> "PreparedImage":
        """Return the same image, with the mask widened to include every labelled pixel."""
        if self._mask is None or self.is_lazy:
            return self
        mask = np.asarray(self._mask)
        marked = np.asarray(self.on_grid("labels", labels)) != 0
        # For booleans, `>` finds the labelled pixels outside the mask.
        if not (marked > mask).any():
            return self
        image, spacing, channel_axis, stack_axis = self._given
        wider = self.grid.unfold(mask | marked)
        return PreparedImage(image, wider, spacing, channel_axis, stack_axis, scale=self.scale)

    def _as_numeric(self, name: str, given: ArrayLike) -> Array:
        array = cast("Array", given) if self.is_lazy and lazy.is_lazy(given) else np.asarray(given)
        require_real(name, array)
        return array

    def on_grid(self, name: str, given: ArrayLike) -> Array | lazy.LazyPixels:
        """Check an array against the image's shape, and return it on the (frame, z, y, x) axes.

        An array with the shape of one frame is repeated for every frame.
        """
        array = self._as_numeric(name, given)
        grid = self.grid
        axes = grid.axes
        stack = grid.stack_axis
        if stack is None or array.shape != grid.shape[:stack] + grid.shape[stack + 1 :]:
            require_shape(name, array.shape, grid.shape)
        elif self.is_lazy:
            frame_axes = [axis for axis in range(len(grid.shape)) if axis != stack]
            axes = tuple(frame_axes.index(axis) if axis in frame_axes else None for axis in axes)
        else:
            array = np.broadcast_to(np.expand_dims(array, stack), grid.shape)
        return lazy.LazyPixels(array, axes) if self.is_lazy else grid.fold(array)

    def _find_box_and_range(
        self,
        scale: IntensityScale | None,
        is_real_outlier: OutlierTest | None,
        unscanned: str | None,
    ) -> None:
        """Find the mask's box and the intensity range, and make an in-memory image's blocks."""
        self.box: Box = whole_box(self.grid.folded_shape)
        """The mask's bounding box on (frame, z, y, x)."""
        self.painted_ids: tuple[int, ...] = ()
        """The sorted ids in the scribbles. A model's class i is the one painted with the i-th id.
        """
        if self._mask is not None or self._scribbles is not None:
            boxes, ids = zip(
                *self._map_tiles("Reading the mask", self._mask_box_and_ids), strict=True
            )
            self.box = enclosing(list(boxes))
            self.painted_ids = tuple(sorted(set().union(*ids)))
        if 0 in box_shape(self.box):
            raise SegscopeError("The mask is empty; choose one that covers part of the image.")
        self._offset = self._find_offset()
        stage = "Reading the image"
        blocks = [] if self.is_lazy else self._map_frames(stage, self._read)

        def map_unscaled(work: Callable[[Block], Any]) -> list[Any]:
            if self.is_lazy:
                return self._map_frames(stage, lambda frame, box: work(self._read(frame, box)))
            return [work(block) for block in blocks]

        total = math.prod(box_shape(self.box))

        def extremes_and_overview(block: Block) -> tuple[Extremes, OverviewPart | None]:
            # A lazy image's overview is collected in the same pass, to save reading it again.
            overview_part = None
            if unscanned and self.is_lazy:
                overview_part = OverviewPart.of(block, self.grid.folded_shape)
            return Extremes.of(block.values, block.inside, total), overview_part

        parts, overview_parts = zip(*map_unscaled(extremes_and_overview), strict=True)
        extremes = Extremes.merged(list(parts))
        if extremes.count == 0:
            raise SegscopeError("Every pixel to segment is NaN or infinite; check image and mask.")
        scanned = self._scanned_pixels(extremes, overview_parts, unscanned) if unscanned else None
        if scanned is not None:
            note("It left out areas of one value that seem unscanned; give a mask to keep them.")
            blocks.clear()
            self._mask = scanned
            self.has_unscanned = True
            self._find_box_and_range(scale, is_real_outlier, None)
            return
        self.count = extremes.count
        """The number of finite pixels in the mask."""
        low, high = robust_range(extremes, map_unscaled, is_real_outlier)
        self._set_range(self._offset + low, self._offset + high, scale)
        if self.is_lazy:
            return
        self.blocks: list[Block] = [self._scale(block) for block in blocks]
        """A block for each frame, cut to the mask's bounding box."""

    def _scanned_pixels(
        self, extremes: Extremes, overview_parts: Sequence[OverviewPart | None], unscanned: str
    ) -> Any:
        """Return a mask without the unscanned areas, or None if there are none to leave out."""
        shape = self.grid.folded_shape
        for_objects = unscanned == "for objects"
        # A fill value is the minimum of the image or, only for objects, its maximum.
        for is_black, value in extremes.common_extremes():
            if not (is_black or for_objects):
                break
            if self.is_lazy:
                overview = OverviewPart.joined(overview_parts, shape) + self._offset.reshape(
                    -1, 1, 1, 1, 1
                )
            else:
                overview = cut(
                    self._pixels, *strided_box(self.box, self.box, overview_steps(shape))
                )
            fill_value = FillValue.found_in(
                overview, value + self._offset, is_black=is_black, for_objects=for_objects
            )
            if fill_value is not None:
                scanned: Any = ScannedPixels(self._pixels, shape, fill_value)
                scanned = scanned if self.is_lazy else scanned[self.box]
                return None if self._is_painted_outside(scanned) else scanned
        return None

    def _is_painted_outside(self, mask: Any) -> bool:
        """Return whether more of the scribbles lie outside a mask than a stray stroke explains."""

        def count(tile: Box) -> tuple[int, int]:
            painted = cut(self._scribbles, *tile) != 0
            return int((painted & ~mask[tile]).sum()), int(painted.sum())

        if not self.painted_ids:
            return False
        outside, total = np.sum(self._map_tiles("Reading the mask", count), axis=0)
        return bool(outside > _MAX_STRAY_PAINT * total)

    def _mask_box_and_ids(self, tile: Box) -> tuple[Box, tuple[int, ...]]:
        """Return the mask's bounding box within a tile, and the ids that are painted there."""
        mask = None if self._mask is None else _is_set(self._mask[tile])
        ids = () if self._scribbles is None else self._ids_in(tile, mask)
        box = tile if mask is None else absolute(bounding_box(mask), tile)
        return box, ids

    def _ids_in(self, tile: Box, mask: Array | None) -> tuple[int, ...]:
        scribbles = cut(self._scribbles, *tile)
        painted = scribbles != 0 if mask is None else (scribbles != 0) & mask
        at = np.unravel_index(np.flatnonzero(painted), painted.shape)
        ids = scribbles[at]
        if ids.size and self._pixels.dtype.kind == "f":
            pixels = np.moveaxis(cut(self._pixels, *tile), 0, -1)
            ids = ids[np.isfinite(pixels[at]).all(axis=1)]
        ids = np.unique(ids)
        if not np.isfinite(ids).all() or (ids < 0).any() or (ids != np.floor(ids + 0.0)).any():
            raise SegscopeError("The scribbles must be whole numbers, 0 where nothing is painted.")
        return tuple(int(each) for each in ids)

    def _find_offset(self) -> Array:
        """Return a value to subtract before converting to float32, so that no digits are lost."""
        if np.can_cast(self._pixels.dtype, np.float32):
            return np.zeros(self.n_channels)

        def sample_tile(tile: Box) -> Array:
            strides = [length // _OFFSET_SAMPLES + 1 for length in box_shape(self.box)]
            sparse = strided_box(tile, self.box, strides)
            if 0 in box_shape(sparse):
                return np.empty((self.n_channels, 0))
            sample = cut(self._pixels, *sparse).astype(np.float64)
            usable = np.isfinite(sample).all(axis=0)
            if self._mask is not None:
                usable &= _is_set(self._mask[sparse])
            return sample[:, usable]

        sample = np.hstack(self._map_tiles("Reading the image", sample_tile))
        if not sample.size:
            return np.zeros(self.n_channels)
        low, middle, high = np.quantile(sample, [0, 0.5, 1], axis=1, method="lower")
        return np.where(np.abs(middle) > _MIN_OFFSET_RATIO * (high - low), middle, 0.0)

    def _set_range(self, low: Array, high: Array, scale: IntensityScale | None) -> None:
        if self.colour:
            low = np.full(3, low.min())
            high = np.full(3, high.max())
        self.low: Array = scale.low if scale else low
        """Per channel, the input value that becomes 0."""
        self.span: Array = scale.span if scale else np.where(high > low, high - low, 1.0)
        """Per channel, the input difference that becomes 1."""

    def to_input_units(self, values: Array) -> Array:
        """Convert scaled values, with the channels last, back to the image's own units."""
        return np.asarray(values * self.span + self.low)

    def map_blocks(
        self, work: Callable[[Block], T], halo: int = 0, stage: str = "Sampling the image"
    ) -> list[T]:
        """Apply `work` to blocks that together hold every pixel of the mask once.

        On a lazy image `work` may run in another process, so it must return its results and have no
        side effects. If `work` reads pixels around its block, passing that distance as `halo` saves
        reading the image twice.
        """
        if not self.is_lazy:
            return [work(block) for block in self.blocks]
        return self._map_frames(stage, lambda frame, box: work(self.block(frame, box)), halo)

    def tile_shape(self, halo: int) -> tuple[int, ...]:
        """Return the (frame, z, y, x) shape of the tiles in which a lazy image is processed."""
        assert isinstance(self._pixels, lazy.LazyPixels)
        return lazy.tile_shape(self.grid.folded_shape, self._pixels.chunks, self.n_channels, halo)

    def _map_tiles(self, stage: str, work: Callable[[Box], T], halo: int = 0) -> list[T]:
        if not self.is_lazy:
            return [work(self.box)]

        def task(tile: Box) -> T:
            with lazy.holding(add_halo(tile, halo, self.box)):
                return work(tile)

        return run_tasks(stage, task, lazy.tiles_of(self.box, self.tile_shape(halo)))

    def _map_frames(self, stage: str, work: Callable[[int, Box], T], halo: int = 0) -> list[T]:
        def each_frame(tile: Box) -> list[T]:
            return [work(frame, tile[1:]) for frame in range(tile[0].start, tile[0].stop)]

        return [each for part in self._map_tiles(stage, each_frame, halo) for each in part]

    def block(self, frame: int, box: Box) -> Block:
        """Return the block for any (z, y, x) box of one frame."""
        frames = self.box[0]
        if not self.is_lazy and box == self.box[1:] and frames.start <= frame < frames.stop:
            return self.blocks[int(frame - frames.start)]
        block = self._read(frame, box)
        block.inside[...] &= np.isfinite(block.values).all(axis=0)
        return self._scale(block)

    def original(self, block: Block) -> Array:
        """Return a block's (channels, Z, Y, X) pixels as given, neither scaled nor clipped."""
        return cut(self._pixels, block.frame, *block.box)

    def restore(self, parts: list[Array]) -> Array:
        """Put one (..., Z, Y, X) array for each block back on the user's axes, with 0 elsewhere."""
        lead = parts[0].shape[:-3]
        if len(parts) == 1 and box_shape(self.box) == self.grid.folded_shape:
            return parts[0].reshape(lead + self.grid.shape)
        whole = np.zeros(lead + self.grid.shape, parts[0].dtype)
        for block, part in zip(self.blocks, parts, strict=True):
            copy_slabs(part, cut(self.grid.fold(whole), block.frame, *block.box))
        return whole

    def _read(self, frame: int, box: Box) -> Block:
        source = cut(self._pixels, frame, *box)
        mask = None if self._mask is None else _is_set(cut(self._mask, frame, *box))
        values = to_planar(source, self._offset)
        inside = np.empty(source.shape[1:], bool)
        if mask is None:
            inside.fill(True)
        else:
            copy_slabs(mask, inside)
        seeds = None
        if self._scribbles is not None and self.painted_ids:
            painted = cut(self._scribbles, frame, *box)
            seeds = np.zeros(inside.shape, np.uint8)
            at = np.nonzero((painted != 0) & inside)
            seeds[at] = np.searchsorted(self.painted_ids, painted[at]) + 1
        return Block(values, inside, seeds, self.grid.spacing, self.colour, frame, box)

    def _scale(self, block: Block) -> Block:
        values = block.values.reshape(self.n_channels, -1)
        inside = block.inside.reshape(-1)
        low = (self.low - self._offset).astype(np.float32)
        gain = (1 / self.span).astype(np.float32)
        run_chunks(
            partial(scale_to_unit, values, inside, low, gain), inside.size, LIGHT_CHUNK_PIXELS
        )
        return block if block.seeds is None else replace(block, seeds=block.seeds * block.inside)


def _channels_text(count: int, colour: bool) -> str:
    if colour:
        return "colours"
    return f"{count} channels" if count > 1 else f"{count} channel"


def _require_memory_for(image: ArrayLike) -> None:
    # The methods that load a large lazy image are those that hold several copies of it.
    bytes_per_value = 32 if lazy.is_large(image) else 8
    cure = (
        "work on a region of it, or take a method that goes tile by tile: nuclei on a slide, and "
        f"on OME-Zarr or a dask array {lazy.BLOCKWISE_METHODS}"
    )
    require_memory(math.prod(getattr(image, "shape", ())) * bytes_per_value, cure)


def _is_set(mask: Array) -> Array:
    """Return where a mask of any dtype is not zero."""
    if mask.dtype.kind == "f":
        # Unlike `!= 0`, this comparison leaves NaN out of the mask.
        return pixels_where(lambda part: np.abs(part[0]) > 0, mask[None])
    return mask if mask.dtype == bool else pixels_where(lambda part: part[0] != 0, mask[None])
