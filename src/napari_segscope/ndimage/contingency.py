"""The sparse table of how many pixels each label of one image shares with each of another."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import coo_array

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks

_DENSE_CELLS = 255
"""Bytes that span no more pairs than this are counted in a plain table, other ids by hashing."""
_STRETCH = 2**12
_LOOKUP_IDS = 2**20
_EVERYWHERE = np.empty(0, bool)


@dataclass(frozen=True, eq=False)
class Contingency:
    """The cells that are not zero, ordered by row and then by column."""

    row_ids: Array
    """The ids in the first image, rising."""
    column_ids: Array
    """The ids in the second image, rising."""
    rows: Array
    """For each cell, its index into `row_ids`."""
    columns: Array
    counts: Array

    @classmethod
    def of(cls, first: Array, second: Array, inside: Array | None = None) -> Self:
        """Count the pairs in two integer arrays of one shape, where `inside` is true."""
        one = first.reshape(-1)
        other = second.reshape(-1)
        keep = _EVERYWHERE if inside is None else inside.reshape(-1)
        cells = run_chunks(
            lambda a, b: count_pairs(one[a:b], other[a:b], keep[a:b]), len(one), LIGHT_CHUNK_PIXELS
        )
        return cls.from_cells(*np.concatenate([np.empty((0, 3), np.int64), *cells]).T)

    @classmethod
    def from_cells(cls, first: Array, second: Array, counts: Array) -> Self:
        """The table of pairs of ids with their counts. Pairs may repeat."""
        rows, row_ids = _ranked(first)
        columns, column_ids = _ranked(second)
        shape = len(row_ids), len(column_ids)
        if math.prod(shape) <= _DENSE_CELLS:  # a sparse matrix takes longer to set up
            dense = np.bincount(rows * shape[1] + columns, counts).astype(np.int64)
            filled = np.flatnonzero(dense)
            return cls(row_ids, column_ids, *np.divmod(filled, shape[1]), dense[filled])
        summed = coo_array((counts, (rows, columns)), shape).tocsr().tocoo()
        return cls(row_ids, column_ids, summed.row, summed.col, summed.data)

    def with_row_ids(self, ids: Array) -> Self:
        """The table after renumbering the first image. Rows that get one id are merged."""
        return self.from_cells(ids[self.rows], self.column_ids[self.columns], self.counts)

    @cached_property
    def total(self) -> int:
        """How many pixels were counted."""
        return int(self.counts.sum())

    @cached_property
    def row_sizes(self) -> Array:
        """The pixels with each of `row_ids`."""
        return np.bincount(self.rows, self.counts)

    @cached_property
    def column_sizes(self) -> Array:
        """The pixels with each of `column_ids`."""
        return np.bincount(self.columns, self.counts)

    @property
    def cell_ids(self) -> tuple[Array, Array]:
        """For each cell, its id in the first image and in the second."""
        return self.row_ids[self.rows], self.column_ids[self.columns]

    @property
    def cell_sizes(self) -> tuple[Array, Array]:
        """For each cell, the size of its row and of its column."""
        return self.row_sizes[self.rows], self.column_sizes[self.columns]

    @cached_property
    def iou(self) -> Array:
        """For each cell, the intersection of its two labels over their union."""
        return np.asarray(self.counts / (np.add(*self.cell_sizes) - self.counts))


def group_maxima(groups: Array, values: Array, n_groups: int) -> Array:
    """The largest of the `values`, none of them negative, in each group; 0 for an empty one."""
    largest = np.zeros(n_groups, values.dtype)
    np.maximum.at(largest, groups, values)
    return largest


def distinct_ids(labels: Array, inside: Array | None = None) -> Array:
    """The ids in an integer array, rising, where `inside` is true."""
    return Contingency.of(labels, labels, inside).row_ids


def renumber(labels: Array, old: Array, new: Array) -> Array:
    """`labels` with each of the rising ids `old` replaced by its `new` one, and others by 0."""
    flat = labels.reshape(-1)
    result = np.empty(labels.size, new.dtype)
    first = int(old[0])
    span = int(old[-1]) - int(old[0]) + 1
    if span <= _LOOKUP_IDS:
        lookup = np.zeros(span + 2, new.dtype)  # with a 0 at each end, for ids out of range
        lookup[old - first + 1] = new

    def replace(start: int, stop: int) -> None:
        ids = flat[start:stop].astype(np.int64)
        if span <= _LOOKUP_IDS:
            ids -= first - 1
            lookup.take(ids, out=result[start:stop], mode="clip")
        else:
            at = old.searchsorted(ids).clip(max=len(old) - 1)
            result[start:stop] = np.where(old[at] == ids, new[at], 0)

    run_chunks(replace, flat.size)
    return result.reshape(labels.shape)


def _ranked(ids: Array) -> tuple[Array, Array]:
    """The rank of each id among the distinct ones, and those."""
    if len(ids) == 0 or ids.min() < 0 or ids.max() > 4 * len(ids) + 256:
        distinct, ranks = np.unique(ids, return_inverse=True)
        return ranks, distinct
    used = np.bincount(ids) > 0  # with millions of ids, sorting would take longer
    return (np.cumsum(used) - 1)[ids], np.flatnonzero(used)


def count_pairs(first: Array, second: Array, inside: Array = _EVERYWHERE) -> Array:
    """(n, 3) int64: each distinct pair of ids in two flat arrays, and its count."""
    inside = _as(inside, bool)
    types = {_narrowest(first), _narrowest(second)}
    if types == {np.uint8}:
        first = _as(first, np.uint8)
        second = _as(second, np.uint8)
        keys = np.empty(_STRETCH, np.uint8)
        cells = np.empty((_DENSE_CELLS, 3), np.int64)
        room = keys, keys.view(np.uint16), keys.view(np.uint64), np.empty((2**16, 2), np.int32)
        if (n_cells := _tally_dense(first, second, inside, *room, cells)) >= 0:
            return cells[:n_cells].copy()
    dtype = np.int64 if np.int64 in types else np.int32
    n_runs = 1 + int(np.count_nonzero((first[1:] != first[:-1]) | (second[1:] != second[:-1])))
    cells = np.empty((n_runs, 3), np.int64)
    slots = np.zeros(2 << n_runs.bit_length(), np.int32)
    n_cells = _tally_hashed(_as(first, dtype), _as(second, dtype), inside, slots, cells)
    return cells[:n_cells].copy()


def _narrowest(ids: Array) -> type:
    """The first of the kernels' types that holds the ids."""
    if ids.dtype == np.uint8 or 0 <= (bits := int(np.bitwise_or.reduce(ids))) < 2**8:
        return np.uint8
    return np.int32 if 0 <= bits < 2**31 or np.can_cast(ids.dtype, np.int32) else np.int64


def _as(values: Array, dtype: type) -> Array:
    """Contiguous and read-only, as some labels are, so that one signature serves all."""
    view: Array = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


@kernel
def _tally_dense(
    first: Array,
    second: Array,
    inside: Array,
    keys: Array,
    couples: Array,
    words: Array,
    tallies: Array,
    cells: Array,
) -> int:
    """Fill `cells` with (id, id, count) and return how many; -1 if the ids span too many pairs.

    Each pair gets a one-byte key. Through `couples` and `words`, which are wider views of `keys`,
    those are counted two at a time, and 32 equal ones in a single step.
    """
    top = first[0]
    bottom = first[0]
    left = second[0]
    right = second[0]
    for n in range(len(first)):
        top = min(top, first[n])
        bottom = max(bottom, first[n])
        left = min(left, second[n])
        right = max(right, second[n])
    width = np.int64(right - left) + 1
    spare = (np.int64(bottom - top) + 1) * width  # the key of pixels that do not count
    if spare > _DENSE_CELLS:
        return -1
    for n in range(256 * (spare + 1)):
        tallies[n, 0] = tallies[n, 1] = 0
    # Bytes wrap around to the right key, and keep the vector lanes narrow.
    step = np.uint8(width)
    shift = np.uint8(-np.int64(top) * width - np.int64(left))
    for start in range(0, len(first), _STRETCH):
        at = np.uint64(start)
        size = np.uint64(min(len(first) - start, _STRETCH))
        for i in range(size):
            keys[i] = np.uint8(first[at + i] * step) + np.uint8(second[at + i] + shift)
        if len(inside):
            for i in range(size):
                keys[i] = keys[i] if inside[at + i] else np.uint8(spare)
        for i in range(size, np.uint64(_STRETCH)):
            keys[i] = spare
        for block in range(_STRETCH // 32):
            repeated = np.uint64(couples[16 * block]) * np.uint64(0x0001000100010001)
            differences = np.uint64(0)
            for j in range(4):
                differences |= words[4 * block + j] ^ repeated
            if differences == 0:
                tallies[couples[16 * block], 0] += 16
            else:
                for j in range(16):  # in two columns, so that equal neighbours do not wait in turn
                    tallies[couples[16 * block + j], j & 1] += 1
    n_cells = 0
    for key in range(spare):
        count = 0
        for other in range(spare + 1):
            ahead = 256 * key + other
            behind = 256 * other + key
            count += tallies[ahead, 0] + tallies[ahead, 1] + tallies[behind, 0] + tallies[behind, 1]
        cells[n_cells, 0] = top + key // width
        cells[n_cells, 1] = left + key % width
        cells[n_cells, 2] = count
        n_cells += count > 0
    return n_cells


@kernel
def _tally_hashed(first: Array, second: Array, inside: Array, slots: Array, cells: Array) -> int:
    """Fill `cells` with (id, id, count), a run of equal pairs at a time; return how many."""
    n_cells = 0
    stop = 0
    last_slot = len(slots) - 1
    while stop < len(first):
        a = first[stop]
        b = second[stop]
        count = 0
        while stop < len(first) and first[stop] == a and second[stop] == b:
            count += len(inside) == 0 or inside[stop]
            stop += 1
        if count == 0:
            continue
        mixed = np.uint64(a) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        slot = np.int64(mixed >> np.uint64(40)) & last_slot
        while slots[slot] and (cells[slots[slot] - 1, 0] != a or cells[slots[slot] - 1, 1] != b):
            slot = (slot + 1) & last_slot
        if slots[slot] == 0:
            cells[n_cells, 0] = a
            cells[n_cells, 1] = b
            cells[n_cells, 2] = 0
            n_cells += 1
            slots[slot] = n_cells
        cells[slots[slot] - 1, 2] += count
    return n_cells
