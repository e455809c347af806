"""Voxels of a scan as points in the patient, worked on in parts that the cores share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self, TypeVar

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks

T = TypeVar("T")

POINT_CHUNK = 2**14
_SMALLEST_CHUNK = 2**12


@dataclass(frozen=True)
class Voxels:
    """Some voxels, in the order of their grid, which keeps the atlas in the cache."""

    points: Array
    """(N, 3) float32, in millimetres."""
    values: Array
    """(N,): their brightness, or their grey levels."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(self.points[which], self.values[which])

    def thinned(self, count: int) -> Self:
        """At most `count` of them."""
        return self[spread_out(len(self), count)]

    def map(self, work: Callable[[Self], T]) -> list[T]:
        """`work` of each part, in their order."""
        return in_parts(lambda part: work(self[part]), len(self))

    def joined(self, work: Callable[[Self], Array]) -> Array:
        """The rows that `work` gives for each part, as one array."""
        return np.concatenate(self.map(work))


def in_parts(work: Callable[[slice], T], count: int) -> list[T]:
    """`work` of each part of so many points. The parts are alike, and a power of two in number."""
    wanted = max(count / POINT_CHUNK, min(count / _SMALLEST_CHUNK / 2, 4), 1)
    size = math.ceil(count / 2 ** math.ceil(math.log2(wanted)))
    return run_chunks(lambda start, stop: work(slice(start, stop)), max(count, 1), size)


def spread_out(total: int, count: int) -> Array:
    """Rising indices: one at random from each of `count` equal stretches of `range(total)`."""
    if count >= total:
        return np.arange(total)
    return (_stratified(count) * (total / count)).astype(np.intp)


@lru_cache(maxsize=16)
def _stratified(count: int) -> Array:
    return np.arange(count) + np.random.default_rng(0).random(count)
