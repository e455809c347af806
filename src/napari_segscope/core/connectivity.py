"""The face-connected pieces of a labelling, found on its runs rather than on its pixels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks, run_rows


def connected_pieces(labels: Array, inside: Array | None = None) -> tuple[Array, int]:
    """Number the face-connected pieces of (Z, Y, X) labels from 1, in the order they are met.

    Returns int32 labels, 0 where `inside` is false, and the count. Any integers will do as labels,
    and 0 is one like any other: pass `inside=labels != 0` to leave it out.
    """
    if not np.can_cast(labels.dtype, np.uint32) and not np.can_cast(labels.dtype, np.int32):
        fits = labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < 2**32
        labels = labels if fits else np.unique(labels, return_inverse=True)[1]
    runs = Runs.of(np.ascontiguousarray(labels, np.int32), inside)
    pieces, count = runs.pieces()
    return runs.paint(pieces), count


@dataclass(frozen=True, eq=False)
class Runs:
    """A labelling as stretches of one label along x. Every row begins a new one."""

    shape: tuple[int, ...]
    first: Array
    """The first run of each row, then the number of runs."""
    starts: Array
    """The flat index at which each run begins, then the number of pixels."""
    labels: Array
    inside: Array

    @classmethod
    def of(cls, labels: Array, inside: Array | None = None) -> Self:
        """Encode contiguous (Z, Y, X) int32 labels."""
        shape = labels.shape
        keep = np.ones(shape, bool) if inside is None else np.ascontiguousarray(inside)
        rows, keep = labels.reshape(-1, shape[2]), keep.reshape(-1, shape[2])
        first = np.zeros(len(rows) + 1, np.int64)
        run_rows(lambda a, b: _count_runs(rows, keep, a, b, first), shape)
        np.cumsum(first, out=first)
        starts = np.empty(first[-1] + 1, np.uint32)
        starts[-1] = labels.size
        runs = cls(shape, first, starts, np.empty(first[-1], np.int32), np.empty(first[-1], bool))
        found = first, starts, runs.labels, runs.inside
        run_rows(lambda a, b: _find_runs(rows, keep, a, b, *found), shape)
        return runs

    def pieces(self) -> tuple[Array, int]:
        """The connected piece of each run, from 1 and 0 outside, and the number of pieces."""
        depth, height, width = self.shape
        parents = np.arange(len(self.labels), dtype=np.int32)
        arrays = self.first, self.starts, self.labels, self.inside, parents, height, width
        reach = height if depth > 1 else 1
        size = max(CHUNK_PIXELS // width, min(8 * reach, 32 * CHUNK_PIXELS // width), 1)

        def join_within(start: int, stop: int) -> tuple[int, int]:
            _join_rows(*arrays, start, stop, start, stop)
            return start, stop

        for start, stop in run_chunks(join_within, depth * height, size)[1:]:
            _join_rows(*arrays, start, min(start + reach, stop), 0, start)
        return parents, _number_roots(parents, self.inside)

    def paint(self, values: Array, out: Array | None = None) -> Array:
        """The (Z, Y, X) int32 image in which each run has its value."""
        image = np.empty(self.shape, np.int32) if out is None else out
        flat, first = image.reshape(-1), self.first
        run_rows(lambda a, b: _paint(self.starts, values, first[a], first[b], flat), self.shape)
        return image


@inline
def root_of(parents: Array, node: Any) -> Any:
    """The root of a node in a union-find forest, halving the path to it."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _count_runs(rows: Array, inside: Array, start: int, stop: int, counts: Array) -> None:
    for row in range(start, stop):
        line, keep, count = rows[row], inside[row], 1
        for x in range(len(line) - 1):
            count += (line[x] != line[x + 1]) | (keep[x] != keep[x + 1])
        counts[row + 1] = count


@kernel
def _find_runs(
    rows: Array,
    inside: Array,
    start: int,
    stop: int,
    first: Array,
    starts: Array,
    labels: Array,
    run_inside: Array,
) -> None:
    width = rows.shape[1]
    found = np.zeros(width + 1, np.uint32)
    for row in range(start, stop):
        line, keep, count = rows[row], inside[row], np.uint32(1)
        for x in range(width - 1):
            found[count] = x + 1  # written always and kept sometimes, so nothing is mispredicted
            count = np.uint32(count + ((line[x] != line[x + 1]) | (keep[x] != keep[x + 1])))
        for i in range(count):
            run, at = first[row] + i, found[i]
            starts[run], labels[run], run_inside[run] = row * width + at, line[at], keep[at]


@kernel
def _join_rows(
    first: Array,
    starts: Array,
    labels: Array,
    inside: Array,
    parents: Array,
    height: int,
    width: int,
    start: int,
    stop: int,
    floor: int,
    ceiling: int,
) -> None:
    """Join the runs of rows `start:stop` with those of their earlier neighbours in floor:ceiling."""
    for row in range(start, stop):
        for axis in range(0 if row % height else 1, 2):
            other = row - (height if axis else 1)
            if not floor <= other < ceiling:
                continue
            run, near, end, shift = first[row], first[other], first[row + 1], (row - other) * width
            while run < end:
                if (labels[run] == labels[near]) & inside[run] & inside[near]:
                    a, b = root_of(parents, run), root_of(parents, near)
                    parents[max(a, b)] = min(a, b)
                ahead = np.int64(starts[run + 1]) - np.int64(starts[near + 1]) - shift
                run += ahead <= 0
                near += ahead >= 0


@kernel
def _number_roots(parents: Array, inside: Array) -> int:
    count = 0
    for run in range(len(parents)):
        if parents[run] == run:
            count += inside[run]
            parents[run] = count * inside[run]
        else:  # a parent comes before its children, and so has its number by now
            parents[run] = parents[parents[run]]
    return count


@kernel
def _paint(starts: Array, values: Array, start: int, stop: int, image: Array) -> None:
    for run in range(start, stop):
        value = values[run]
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            image[i] = value
