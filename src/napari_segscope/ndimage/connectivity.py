"""The face-connected pieces of a labelling, found on its runs rather than on its pixels."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks, run_rows

# Unsigned indices spare every look-up the check for a negative one.
u32 = np.uint32

_BATCH = 1024


def connected_pieces(labels: Array, inside: Array | None = None) -> tuple[Array, int]:
    """Number the face-connected pieces of (Z, Y, X) labels from 1, in the order they are met.

    Returns int32 labels, 0 where `inside` is false, and the count. Any integers will do as labels,
    and 0 is one like any other: pass `inside=labels != 0` to leave it out.
    """
    if labels.dtype.kind == "f" or int(labels.max()) - int(labels.min()) >= 2**32 - 1:
        labels = np.unique(labels, return_inverse=True)[1]
    codes = labels.astype(u32, order="C")
    codes -= u32((int(labels.min()) - 1) % 2**32)
    if inside is not None:
        codes *= inside
    runs = Runs.taking(codes)
    pieces, count = runs.pieces()
    return runs.paint(pieces), count


@dataclass(frozen=True, eq=False)
class Runs:
    """A labelling as stretches of one label along x. Every row begins a new one."""

    index: Array
    """(Z, Y, X): the run that each pixel lies in."""
    starts: Array
    """The flat index at which each run begins, then the number of pixels."""
    labels: Array

    @classmethod
    def taking(cls, labels: Array) -> Self:
        """Encode contiguous 32-bit labels, 0 outside, and use their memory for `index`."""
        index, width = labels.view(u32), labels.shape[2]
        flat = index.reshape(-1)
        over_rows = partial(run_rows, shape=index.shape, pixels=LIGHT_CHUNK_PIXELS)
        counts = over_rows(lambda a, b: (a, _count_runs(flat[a * width : b * width], width)))
        first, total = {}, 0
        for row, count in counts:
            first[row], total = total, total + count
        starts, codes = np.empty(total + 1, u32), np.empty(total, u32)
        starts[-1] = flat.size
        over_rows(lambda a, b: _find_runs(flat, width, a, b, first[a], starts, codes))
        return cls(index, starts, codes)

    def pieces(self) -> tuple[Array, int]:
        """The connected piece of each run, from 1 and 0 outside, and the number of pieces."""
        depth, height, width = self.index.shape
        flat, parents = self.index.reshape(-1), np.arange(len(self.labels), dtype=u32)
        arrays = flat, self.starts, self.labels, parents
        plane = height * width
        reach = plane if depth > 1 else width

        def join(start: int, stop: int, step: int, period: int) -> None:
            """Join the rows in `start:stop` with those `step` further on, within each period."""
            for low in range(start - start % period, stop, period):
                low, high = max(low, start), min(low + period - step, stop)
                if low < high:
                    _join(*arrays, low, high, step)

        def join_within(start: int, stop: int) -> int:
            join(start, stop - width, width, plane)
            join(start, stop - plane, plane, flat.size)
            return stop

        size = reach * max(LIGHT_CHUNK_PIXELS // reach, 4)
        for seam in run_chunks(join_within, flat.size, size)[:-1]:
            join(seam - reach, seam, reach, flat.size)
        return parents, _number_roots(parents, self.labels)

    def paint(self, values: Array) -> Array:
        """The int32 image in which each run has its value. It takes the place of `index`."""
        relabel(self.index, values)
        return self.index.view(np.int32)


def relabel(labels: Array, table: Array) -> None:
    """Replace contiguous 32-bit labels by their entries in `table`."""
    flat, table = labels.reshape(-1).view(u32), table.view(u32)
    run_chunks(lambda a, b: _relabel(flat[a:b], table), flat.size, LIGHT_CHUNK_PIXELS)


@inline
def root_of(parents: Array, node: Any) -> Any:
    """The root of a node in a union-find forest, halving the path to it."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _count_runs(labels: Array, width: int) -> int:
    count = 1
    for i in range(len(labels) - 1):
        count += labels[i] != labels[i + 1]
    for i in range(width, len(labels), width):
        count += labels[i] == labels[i - 1]
    return count


@kernel
def _find_runs(
    flat: Array, width: int, start: int, stop: int, run: Any, starts: Array, labels: Array
) -> None:
    places, found = np.empty(width + 1, u32), np.empty(width + 1, u32)
    for row in range(start, stop):
        line, count = flat[row * width :], np.uint64(0)
        previous = u32(line[0] + 1)
        for x in range(width):
            # Written always and kept sometimes, so that there is no branch to mispredict.
            label = line[x]
            places[count], found[count] = x, label
            count += np.uint64(label != previous)
            line[x], previous = run - 1 + np.int64(count), label
        for i in range(count):
            starts[u32(run + i)], labels[u32(run + i)] = row * width + places[i], found[i]
        run += np.int64(count)


@kernel
def _join(
    index: Array, starts: Array, labels: Array, parents: Array, start: int, stop: int, step: int
) -> None:
    """Join the runs in pixels `start:stop` with the like runs that they touch `step` further on."""
    pairs = np.empty((_BATCH + 1, 2), u32)
    for side in range(2):  # where two runs overlap, one of them begins
        shift, offset = (-step, step) if side == 0 else (step, 0)
        first, last = index[start + offset], index[stop - 1 + offset] + 1
        for batch in range(first, last, _BATCH):
            count = np.uint64(0)
            for each in range(batch, min(batch + _BATCH, last)):
                run = u32(each)
                at = u32(starts[run] + shift)
                other = index[at]
                pairs[count, 0], pairs[count, 1] = run, other
                is_new = (side == 0) | (starts[other] != at)
                count += np.uint64((labels[run] == labels[other]) & (labels[run] != 0) & is_new)
            for i in range(count):
                a, b = root_of(parents, pairs[i, 0]), root_of(parents, pairs[i, 1])
                parents[max(a, b)] = min(a, b)


@kernel
def _number_roots(parents: Array, labels: Array) -> int:
    count = 0
    for run in range(len(parents)):
        is_root, is_inside = parents[run] == run, labels[run] != 0
        count += is_root & is_inside
        # A parent comes before its children, and so has its number by now.
        inherited = parents[parents[run]]
        parents[run] = count * is_inside if is_root else inherited
    return count


@kernel
def _relabel(labels: Array, table: Array) -> None:
    for i in range(len(labels)):
        labels[i] = table[labels[i]]
