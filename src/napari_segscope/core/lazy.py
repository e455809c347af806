"""Cut images that are larger than memory into tiles, and read them one box at a time.

A lazy array, such as dask or zarr, is stored in chunks and read on demand. A tile is the part that
one task works on, and its halo is the margin that the task also reads. A box is a tuple with a
slice for each axis. It has "plain bounds" if no start or stop is None or negative.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.grid import Box, cut, overlap, relative
from napari_segscope.core.parameters import Array
from napari_segscope.core.tasks import distributed_if_in_use

TILE_VALUES = 2**23
"""One task works on about this many values. An image of up to two tiles is simply loaded."""

SLIDE_PIXELS = 4096**2
"""A plane of more pixels is a slide, whose objects are found and measured tile by tile."""

MOST_IN_A_PLANE = 8192**2
"""A lazy plane of more pixels is never read whole: in colour it would need gigabytes."""

LEAST_CHUNK_SIDE = 512
"""A chunk is at least this many pixels wide. Smaller ones cost dask more than they save."""

BLOCKWISE_METHODS = (
    "tissue, threshold, kmeans, gaussian_mixture, student_t_mixture, dirichlet_mixture, fcm, "
    "fgfcm, csi_fcm, siib_fcm, fast_fcm or classify"
)
"""The methods that error messages suggest. A test checks this list against the catalog."""

# Inside `holding`, this is the current tile and the pixels read for it, by id of `LazyPixels`.
_held: ContextVar[tuple[Box, dict[int, Array]] | None] = ContextVar("segscope_held", default=None)


def is_lazy(image: object) -> bool:
    """Return whether an image is a chunked array, such as dask or zarr, that is not in memory."""
    return getattr(image, "chunks", None) is not None


def is_large(image: Any) -> bool:
    """Return whether an image is lazy and too large to be simply loaded."""
    return is_lazy(image) and math.prod(image.shape) > 2 * TILE_VALUES


def is_slide(shape: Sequence[int]) -> bool:
    """Return whether a shape without channels is one plane of more than `SLIDE_PIXELS`."""
    return len(shape) == 2 and math.prod(shape) > SLIDE_PIXELS


def is_unloadable(array: object, shape: Sequence[int]) -> bool:
    """Return whether an array can only be read tile by tile. `shape` leaves out the channels."""
    return is_lazy(array) and math.prod(shape[-2:]) > MOST_IN_A_PLANE


def pyramid_steps(shape: Sequence[int]) -> list[int]:
    """Return the downsampling factor of each coarser level of a plane's pyramid."""
    n_levels = math.ceil(math.log2(max(*shape, 1) / (2 * LEAST_CHUNK_SIDE)))
    return [2**level for level in range(1, n_levels + 1)]


def as_array(image: Any) -> Array:
    """Return a large lazy image as a dask array, which NumPy keeps lazy, and others as ndarray."""
    if not is_large(image):
        return np.asarray(image)
    import dask.array

    if isinstance(image, dask.array.Array):
        return image  # type: ignore[return-value]
    return dask.array.from_array(image, image.chunks, name=False)  # type: ignore[no-any-return]


def chunk_shape(array: Any) -> tuple[int, ...]:
    """Return the largest chunk along each axis; 1 throughout for an array that is in memory."""
    if not is_lazy(array):
        return (1,) * len(array.shape)
    return tuple(int(np.max(sizes)) for sizes in array.chunks)


def read_box(array: Any, box: Box) -> Array:
    """Read a box with plain bounds from any array, in the calling thread."""
    # A computed array is read directly, because dask would compute every chunk that the box
    # touches, and walk over all the others.
    source = array.dask.get(f"original-{array.name}") if hasattr(array, "dask") else None
    part = source[box] if isinstance(source, _ComputedArray) else array[box]
    if not hasattr(part, "compute"):
        return np.asarray(part)
    distributed = distributed_if_in_use()
    # The cluster already holds the chunks of a persisted array.
    if distributed and distributed.futures_of(part):
        return np.asarray(part.compute())
    # The third of dask's five callbacks runs before each task, and lets the read be cancelled.
    before_each_chunk = (None, None, lambda *_: progress.checkpoint(), None, None)
    return np.asarray(part.compute(scheduler="synchronous", callbacks=[before_each_chunk]))


class LazyPixels:
    """An array on the user's axes, read as ([channel,] frame, z, y, x) without moving any data."""

    def __init__(self, array: Any, axes: Sequence[int | None], n_channels: int = 1) -> None:
        """Wrap an array. `axes` gives its axis for each of ([channel,] frame, z, y, x), or None."""
        self._array = array
        self._axes = axes
        self.dtype = array.dtype
        self._channel_index = (slice(0, n_channels),) * (len(axes) - 4)
        chunks = chunk_shape(array)
        self.chunks = tuple(1 if axis is None else chunks[axis] for axis in axes[-4:])
        """The shape of a chunk on (frame, z, y, x)."""

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        """Read all channels of a box with plain bounds. The frame may be a number or a slice."""
        frame, *sides = index[-4:]
        if not isinstance(frame, slice):
            return self[slice(frame, frame + 1), *sides][..., 0, :, :, :]
        box = (frame, *sides)
        held = _held.get()
        plain = tuple(slice(side.start, side.stop) for side in box)
        if held is None or overlap(held[0], plain) != plain:
            held = plain, {}
        tile, arrays = held
        if id(self) not in arrays:
            arrays[id(self)] = self._read(tile)
        steps = (slice(None, None, side.step) for side in box)
        return cut(cut(arrays[id(self)], *relative(plain, tile)), *steps)

    def _read(self, box: Box) -> Array:
        sides = dict(zip(self._axes, self._channel_index + box, strict=True))
        index = tuple(sides.get(axis, slice(0, 1)) for axis in range(self._array.ndim))
        part = read_box(self._array, index)
        real = [axis for axis in self._axes if axis is not None]
        shape = [1 if axis is None else part.shape[axis] for axis in self._axes]
        part = np.moveaxis(part, real, range(len(real))).reshape(shape)
        # An array without a frame axis is repeated for every frame.
        shape[-4] = box[0].stop - box[0].start
        return part if part.shape == tuple(shape) else np.broadcast_to(part, shape)


@contextmanager
def holding(tile: Box) -> Iterator[None]:
    """Make `LazyPixels` read this (frame, z, y, x) tile only once, and cut boxes from the copy."""
    arrays: dict[int, Array] = {}
    token = _held.set((tile, arrays))
    try:
        yield
    finally:
        # zarr reads in a copy of this context, which may outlive the block.
        arrays.clear()
        _held.reset(token)


def tile_shape(
    shape: tuple[int, ...], chunks: tuple[int, ...], values_per_pixel: int, halo: int
) -> tuple[int, ...]:
    """Return the (frame, z, y, x) shape of a tile of about `TILE_VALUES` values.

    A tile is made of whole chunks if they fit, and is several times as thick as its halo.
    """
    budget = max(1, TILE_VALUES // values_per_pixel)
    # Start from the fewest whole chunks that are thick enough for the halo.
    min_thickness = max(1, 4 * halo)
    min_sides = (1, min_thickness, min_thickness, min_thickness)
    sides = [
        min(math.ceil(min_side / chunk) * chunk, length)
        for min_side, chunk, length in zip(min_sides, chunks, shape, strict=True)
    ]
    # Halve the tile while it is too large.
    while math.prod(sides) > budget:
        axis = max(range(4), key=lambda axis: sides[axis] / min_sides[axis])
        if sides[axis] <= max(1, min_sides[axis] // 2):
            break
        sides[axis] = math.ceil(sides[axis] / 2)
    # Double the shortest side while the tile stays within the budget.
    while sides != list(shape):
        # The frame axis grows last, since only neighbours in space share a halo.
        growing = [axis for axis in (3, 2, 1) if sides[axis] < shape[axis]] or [0]
        axis = min(growing, key=lambda axis: sides[axis])
        wider = min(2 * sides[axis], shape[axis])
        if math.prod(sides) // sides[axis] * wider > budget:
            break
        sides[axis] = wider
    return tuple(sides)


def tiles_of(box: Box, sides: Sequence[int]) -> list[Box]:
    """Cut a box along a regular grid of tiles that starts at the origin."""
    cuts = []
    for extent, side in zip(box, sides, strict=True):
        first = extent.start // side * side
        cuts.append([slice(start, start + side) for start in range(first, extent.stop, side)])
    return [overlap(tile, box) for tile in product(*cuts)]


def lazy_array(
    compute: Callable[[Box], Array], shape: tuple[int, ...], dtype: Any, sides: Sequence[int]
) -> Array:
    """Return a dask array whose pixels come from `compute(box)`.

    The box covers the last `len(sides)` axes, along which the chunks have the lengths `sides`.
    """
    import dask.array

    n_leading = len(shape) - len(sides)
    source = _ComputedArray(compute, shape, dtype, n_leading)
    meta = np.empty((0,) * len(shape), dtype)
    chunks = (*shape[:n_leading], *sides)
    array: Array = dask.array.from_array(source, chunks, name=False, fancy=False, meta=meta)
    return array


@dataclass(frozen=True)
class _ComputedArray:
    """The minimal array interface that dask needs around a function from a box to pixels."""

    compute: Callable[[Box], Array]
    shape: tuple[int, ...]
    dtype: Any
    n_leading: int

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, box: Box) -> Array:
        """Compute a box with plain bounds."""
        return self.compute(box[self.n_leading :])[box[: self.n_leading]]
