"""Voxels of a scan as points in world coordinates, and their division into chunks for threads."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self, TypeVar

import numpy as np

from napari_segscope.core.grid import Grid
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks

T = TypeVar("T")

# A thread works on at most this many points at a time.
POINT_CHUNK = 2**14
# Points are not divided into chunks that are smaller than this.
_MIN_CHUNK = 2**12


@dataclass(frozen=True)
class Voxels:
    """Some voxels of a scan.

    They keep the order of their grid, so that reading the atlas at them stays in the processor's
    cache.
    """

    points: Array
    """The (N, 3) float32 world coordinates, in millimetres."""
    values: Array
    """The (N,) intensities or grey levels."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(self.points[which], self.values[which])

    def subsample(self, count: int) -> Self:
        """Return at most `count` of the voxels, evenly spread."""
        return self[stratified_indices(len(self), count)]

    def map(self, work: Callable[[Self], T]) -> list[T]:
        """Call `work` on each chunk of the voxels, and return the results in order."""
        return map_chunks(lambda part: work(self[part]), len(self))

    def joined(self, work: Callable[[Self], Array]) -> Array:
        """Call `work` on each chunk of the voxels, and concatenate the results."""
        return np.concatenate(self.map(work))


def map_chunks(work: Callable[[slice], T], count: int) -> list[T]:
    """Call `work` on slices of `range(count)` in the thread pool, and return the results.

    The slices are of equal size and a power of two in number, so that they divide among the cores.
    """
    wanted = max(count / POINT_CHUNK, min(count / _MIN_CHUNK / 2, 4), 1)
    size = math.ceil(count / 2 ** math.ceil(math.log2(wanted)))
    return run_chunks(lambda start, stop: work(slice(start, stop)), max(count, 1), size)


def stratified_indices(total: int, count: int) -> Array:
    """Return one random index from each of `count` equal stretches of `range(total)`."""
    if count >= total:
        return np.arange(total)
    return (_stratified(count) * (total / count)).astype(np.intp)


@lru_cache(maxsize=16)
def _stratified(count: int) -> Array:
    return np.arange(count) + np.random.default_rng(0).random(count)


def folded_affine(affine: Array, grid: Grid) -> Array:
    """Return the (3, 4) map from a prepared image's z, y, x and 1 to world coordinates."""
    columns = [np.zeros(3) if axis is None else affine[:3, axis] for axis in grid.axes[1:]]
    return np.column_stack([*columns, affine[:3, 3]])


def world_points(affine: Array, indices: Iterable[Array]) -> Array:
    """Return the (N, 3) float32 world coordinates of the voxels at three arrays of indices."""
    return transform_points(np.stack(tuple(indices), axis=1, dtype=np.float32), affine)


def transform_points(points: Array, matrix: Array) -> Array:
    """Return (N, 3) float32 points, moved by the first three rows of an affine matrix."""
    out = np.empty_like(points)
    _transform(points, np.array(matrix, np.float32, order="C"), out)
    return out


@kernel
def _transform(points: Array, matrix: Array, out: Array) -> None:
    for n in range(len(points)):
        x = points[n, 0]
        y = points[n, 1]
        z = points[n, 2]
        for i in range(3):
            out[n, i] = matrix[i, 0] * x + matrix[i, 1] * y + matrix[i, 2] * z + matrix[i, 3]
