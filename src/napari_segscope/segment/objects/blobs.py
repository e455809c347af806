"""Numbered sets of pixels, kept as runs along x: far smaller than labels, and quick to measure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.core.progress import checkpoint
from napari_segscope.ndimage.connectivity import Runs
from napari_segscope.ndimage.pointwise import pointwise


@dataclass(frozen=True, eq=False)
class Blobs:
    """Blobs on a (Z, Y, X) grid, numbered from 0 in the order they are met."""

    shape: tuple[int, ...]
    count: int
    starts: Array
    """The flat index at which each run begins."""
    lengths: Array
    owners: Array
    """The blob of each run."""

    @classmethod
    def where(
        cls, test: np.ufunc, values: Array, level: float, inside: Array | None = None
    ) -> Self:
        """The face-connected pieces in which `test(values, level)` holds."""
        marked = pointwise(test, values, level, out=np.empty(values.shape, np.uint32))
        if inside is not None:
            pointwise(np.multiply, marked, inside, out=marked)
        return cls._connected(Runs.taking(marked))

    def gaps(self) -> Self:
        """The face-connected pieces of what lies between them."""
        return self._connected(Runs.taking(self.paint(np.ones(self.shape, np.uint32), 0)))

    @classmethod
    def _connected(cls, runs: Runs) -> Self:
        pieces, count = runs.pieces()
        return cls._of_runs(runs, pieces, count)

    @classmethod
    def taking(cls, labels: Array) -> Self:
        """A blob for each 32-bit label but 0. The labels are overwritten."""
        runs = Runs.taking(labels)
        numbers, used = runs.labels, runs.labels > 0
        checkpoint()
        codes, found = pd.factorize(numbers[used], size_hint=1024)
        numbers[used] = codes + 1
        return cls._of_runs(runs, numbers, len(found))

    @classmethod
    def _of_runs(cls, runs: Runs, numbers: Array, count: int) -> Self:
        checkpoint()
        used = numbers > 0
        starts = runs.starts[:-1][used]
        return cls(
            runs.index.shape, count, starts, runs.starts[1:][used] - starts, numbers[used] - 1
        )

    def only(self, kept: Array) -> Self:
        """Those that are `kept`, numbered anew."""
        used, numbers = kept[self.owners], np.cumsum(kept, dtype=np.uint32) - np.uint32(1)
        runs = self.starts[used], self.lengths[used], numbers[self.owners[used]]
        return type(self)(self.shape, int(kept.sum()), *runs)

    @cached_property
    def areas(self) -> Array:
        """How many pixels each has."""
        return np.bincount(self.owners, self.lengths, self.count)

    def pixels(self) -> Iterator[tuple[Array, Array]]:
        """The rising flat indices of their pixels, and the blob of each, a batch at a time."""
        batch = np.clip(np.prod(self.shape) // 64, 2**13, CHUNK_PIXELS // 2)
        ends = np.cumsum(self.lengths, dtype=np.uint32)
        cuts = np.unique(
            ends.searchsorted(np.arange(0, self.lengths.sum(), batch, dtype=np.uint32))
        )
        del ends
        for first, last in zip(cuts, [*cuts[1:], None], strict=False):
            checkpoint()
            runs = slice(first, last)
            at, blob = np.empty((2, self.lengths[runs].sum()), np.intp)
            _expand(self.starts[runs], self.lengths[runs], self.owners[runs], at, blob)
            yield at, blob

    def sums(self, count: int, measure: Callable[[Array, Array], Sequence[Array]]) -> Array:
        """(count, blobs): the sum of each of the `count` arrays that `measure(at, blob)` gives."""
        sums = np.zeros((count, self.count))
        for at, blob in self.pixels():
            for total, values in zip(sums, measure(at, blob), strict=True):
                _add(total, blob, values.astype(np.float64, copy=False))
        return sums

    def maxima(self, values: Array) -> Array:
        """The highest of an image's values within each, and at least 0."""
        maxima = np.zeros(self.count, values.dtype)
        for at, blob in self.pixels():
            np.maximum.at(maxima, blob, values.take(at))
        return maxima

    def paint(self, image: Array, values: Array | float) -> Array:
        """Write a value, or one for each blob, into an image of 32-bit numbers."""
        words = np.full(self.count, values, image.dtype).view(np.uint32)
        flat = image.reshape(-1).view(np.uint32)

        def work(a: int, b: int) -> None:
            _paint(self.starts[a:b], self.lengths[a:b], self.owners[a:b], words, flat)

        run_chunks(work, len(self.starts), 2**13)
        return image


@kernel
def _expand(starts: Array, lengths: Array, owners: Array, at: Array, blob: Array) -> None:
    done = np.uint64(0)
    for run in range(len(starts)):
        for i in range(np.uint64(lengths[run])):
            at[done + i], blob[done + i] = starts[run] + i, owners[run]
        done += lengths[run]


@kernel
def _add(totals: Array, blob: Array, values: Array) -> None:
    for i in range(len(blob)):
        totals[np.uint64(blob[i])] += values[i]


@kernel
def _paint(starts: Array, lengths: Array, owners: Array, words: Array, flat: Array) -> None:
    for run in range(len(starts)):
        line, word = flat[starts[run] :], words[owners[run]]
        for i in range(lengths[run]):
            line[i] = word
