"""Label the face-connected components ("pieces") of a label image.

The image is run-length encoded along x, and a union-find forest joins the runs that touch.

A run is a stretch of equal labels within one row. To share the work among threads, the image is cut
into slabs of whole planes, or of whole rows in 2D. A seam is where two slabs meet.
"""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks, run_each, run_rows

# An unsigned index saves numba's check for a negative index on every look-up.
u32 = np.uint32

# `_join` first lists the touching pairs among this many runs, and then unites them.
_RUNS_PER_BATCH = 1024


def connected_pieces(labels: Array, inside: Array | None = None) -> tuple[Array, int]:
    """Number the face-connected pieces of (Z, Y, X) labels from 1, in raster order.

    Returns int32 labels, 0 where `inside` is false, and the count. The labels may be any integers.
    Label 0 is not special: pass `inside=labels != 0` to leave out the background.
    """
    if labels.dtype.kind == "f" or int(labels.max()) - int(labels.min()) >= 2**32 - 1:
        labels = np.unique(labels, return_inverse=True)[1]
    codes = labels.astype(u32, order="C")
    # The lowest label becomes 1, which leaves 0 free for the pixels outside.
    codes -= u32((int(labels.min()) - 1) % 2**32)
    if inside is not None:
        codes *= inside
    return number_pieces(codes)


def number_pieces(labels: Array) -> tuple[Array, int]:
    """Do `connected_pieces` in place, on contiguous 32-bit labels that are 0 outside."""
    runs = Runs.encode_in_place(labels)
    pieces, count = runs.pieces()
    return runs.paint(pieces), count


@dataclass(frozen=True, eq=False)
class Runs:
    """A label image, run-length encoded along x. Every row begins a new run."""

    index: Array
    """(Z, Y, X): the run that each pixel lies in."""
    starts: Array
    """The flat index at which each run begins, then the number of pixels."""
    labels: Array
    """The label of each run."""

    @classmethod
    def encode_in_place(cls, labels: Array) -> Self:
        """Encode contiguous 32-bit labels, 0 outside, and use their memory for `index`."""
        index = labels.view(u32)
        width = labels.shape[2]
        flat = index.reshape(-1)
        over_rows = partial(run_rows, shape=index.shape, pixels=LIGHT_CHUNK_PIXELS)

        def count(start: int, stop: int) -> tuple[int, int]:
            return start, _count_runs(flat[start * width : stop * width], width)

        # Each chunk of rows needs the number of its first run.
        first = {}
        total = 0
        for row, n_runs in over_rows(count):
            first[row] = total
            total += n_runs
        starts = np.empty(total + 1, u32)
        codes = np.empty(total, u32)
        starts[-1] = flat.size

        def find(start: int, stop: int) -> None:
            places, found = np.empty((2, width + 1), u32)
            _find_runs(flat, width, start, stop, first[start], places, found, starts, codes)

        over_rows(find)
        return cls(index, starts, codes)

    def pieces(self) -> tuple[Array, int]:
        """Return each run's piece, numbered from 1 with 0 for outside, and the number of pieces.

        Each slab finds and numbers its own pieces, which are then joined across the seams.
        """
        depth, height, width = self.index.shape
        flat = self.index.reshape(-1)
        pieces = np.empty(len(self.labels), u32)
        plane = height * width
        # A layer is the unit of which slabs are made: one plane of a volume, or one row in 2D.
        layer = plane if depth > 1 else width
        slab_size = layer * max(LIGHT_CHUNK_PIXELS // layer, 4)
        arrays = flat, self.starts, self.labels, pieces

        def runs_in(start: int) -> slice:
            return slice(int(flat[start]), int(flat[min(start + slab_size, flat.size) - 1]) + 1)

        def number_slab(start: int, stop: int) -> int:
            own = runs_in(start)
            pairs = np.empty((_RUNS_PER_BATCH + 1, 2), u32)
            pieces[own] = np.arange(own.start, own.stop, dtype=u32)
            # Each run is joined to the next row, and then to the next plane.
            _join(*arrays, pieces, 0, 0, start, stop - width, width, plane, pairs)
            _join(*arrays, pieces, 0, 0, start, stop - plane, plane, flat.size, pairs)
            return _number_roots(pieces, self.labels, own.start, own.stop)

        counts = run_chunks(number_slab, flat.size, slab_size)
        if len(counts) == 1:
            return pieces, counts[0]
        # A second forest has a node for each piece of each slab. Each slab's first node stands for
        # the outside, and is joined to node 0.
        first_nodes = [0, *accumulate(count + 1 for count in counts)]
        forest = np.arange(first_nodes[-1], dtype=u32)
        forest[first_nodes[:-1]] = 0

        def join_seam(slab: int) -> None:
            pairs = np.empty((_RUNS_PER_BATCH + 1, 2), u32)
            seam = slab * slab_size
            sides = (first_nodes[slab - 1], first_nodes[slab])
            _join(*arrays, forest, *sides, seam - layer, seam, layer, flat.size, pairs)

        # Slabs are joined in twos, then in fours and so on, so no two threads share a tree.
        for level in range((len(counts) - 1).bit_length()):
            run_each(join_seam, range(2**level, len(counts), 2 * 2**level))
        count = number_trees(forest)

        def renumber_slab(start: int, _: int) -> None:
            _relabel(pieces[runs_in(start)], forest[first_nodes[start // slab_size] :])

        run_chunks(renumber_slab, flat.size, slab_size)
        return pieces, count

    def paint(self, values: Array) -> Array:
        """Return the int32 image in which each run has its value. This overwrites `index`."""
        relabel(self.index, values)
        return self.index.view(np.int32)


def relabel(labels: Array, table: Array) -> None:
    """Replace contiguous 32-bit labels by their entries in `table`."""
    flat = labels.reshape(-1).view(u32)
    table = table.view(u32)
    run_chunks(lambda a, b: _relabel(flat[a:b], table), flat.size, LIGHT_CHUNK_PIXELS)


def number_trees(parents: Array) -> int:
    """Replace each node's parent by the number of the node's tree, and return the count.

    No parent may come after its child. Node 0's tree keeps the number 0, and is not counted.
    """
    return _number_roots(parents.view(u32), parents.view(u32), 0, len(parents))


def number_groups(groups: Array) -> tuple[Array, int]:
    """Return consecutive numbers for groups, and their count, as `number_trees` does.

    `groups` holds, for each node, one fixed member of the node's group.
    """
    firsts = np.full_like(groups, len(groups))
    np.minimum.at(firsts, groups, np.arange(len(groups), dtype=groups.dtype))
    numbers = firsts[groups]
    return numbers, number_trees(numbers)


@kernel
def root_of(parents: Array, node: Any) -> Any:
    """Return the root of a node in a union-find forest, and halve the path to the root."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _count_runs(labels: Array, width: int) -> int:
    """Return the number of runs in whole rows of flat labels."""
    count = 1
    for i in range(len(labels) - 1):
        count += labels[i] != labels[i + 1]
    # A row begins a new run even if its label continues from the row before.
    for i in range(width, len(labels), width):
        count += labels[i] == labels[i - 1]
    return count


@kernel
def _find_runs(
    flat: Array,
    width: int,
    start: int,
    stop: int,
    run: Any,
    places: Array,
    found: Array,
    starts: Array,
    labels: Array,
) -> None:
    """Write the starts and labels of the runs in some rows, and replace each pixel by its run.

    `run` is the number of the first run in these rows. `places` and `found` are scratch space.
    """
    for row in range(start, stop):
        first = np.uint64(row * width)
        count = np.uint64(0)
        previous = u32(flat[first] + 1)
        for at in range(first, first + np.uint64(width)):
            # Every pixel is written to the list, but only a new run advances `count`. This avoids a
            # branch that the processor would often mispredict.
            label = flat[at]
            places[count] = at
            found[count] = label
            count += np.uint64(label != previous)
            flat[at] = run - 1 + np.int64(count)
            previous = label
        for i in range(count):
            starts[u32(run + i)] = places[i]
            labels[u32(run + i)] = found[i]
        run += np.int64(count)


@kernel
def _join(
    index: Array,
    starts: Array,
    labels: Array,
    nodes: Array,
    parents: Array,
    near: int,
    far: int,
    start: int,
    stop: int,
    step: int,
    period: int,
    pairs: Array,
) -> None:
    """Unite the runs in pixels `start:stop` with the runs of equal label `step` pixels further on.

    No step crosses the end of a `period` of pixels, such as a plane when stepping to the next row.
    A run's index in `parents` is its entry in `nodes`, plus `near` for the earlier run of a pair or
    `far` for the later one. `pairs` is scratch space.
    """
    for low in range(start, stop, period):
        high = low + period - step if low + period < stop + step else stop
        if low >= high:
            continue
        # Where two runs overlap, one of them begins. So the first pixel of each run is checked,
        # first looking back from the later runs, and then looking ahead from the earlier ones.
        for side in range(2):
            shift, offset = (step, 0) if side else (-step, step)
            first = index[low + offset]
            last = index[high - 1 + offset] + 1
            own, other = (near, far) if side else (far, near)
            for batch in range(first, last, _RUNS_PER_BATCH):
                count = np.uint64(0)
                batch_stop = batch + _RUNS_PER_BATCH if batch + _RUNS_PER_BATCH < last else last
                for run in range(u32(batch), u32(batch_stop)):
                    at = u32(starts[run] + shift)
                    met = index[at]
                    pairs[count, 0] = run
                    pairs[count, 1] = met
                    # Two runs that begin at the same x were already listed by the first pass.
                    is_new = (side == 0) | (starts[met] != at)
                    count += np.uint64((labels[run] == labels[met]) & (labels[run] != 0) & is_new)
                for i in range(count):
                    a = root_of(parents, u32(nodes[pairs[i, 0]] + own))
                    b = root_of(parents, u32(nodes[pairs[i, 1]] + other))
                    parents[max(a, b)] = min(a, b)


@kernel
def _number_roots(parents: Array, labels: Array, start: int, stop: int) -> int:
    """Replace each parent by its tree's number, which is 0 for label 0. Return the count."""
    count = 0
    for run in range(u32(start), u32(stop)):
        is_root = parents[run] == run
        is_inside = labels[run] != 0
        count += is_root & is_inside
        # A parent comes before its children, and so has its number by now.
        inherited = parents[parents[run]]
        parents[run] = count * is_inside if is_root else inherited
    return count


@kernel
def _relabel(labels: Array, table: Array) -> None:
    for i in range(len(labels)):
        labels[i] = table[labels[i]]
