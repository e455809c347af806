"""The sparse table of how many pixels each label of one image shares with each of another.

A "cell" is one entry of the table: an id in the first image, an id in the second, and the number of
pixels that have both.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import coo_array

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks

# Ids that span at most this many pairs get a one-byte key each, and are counted in a plain table.
# Other ids are counted in a hash table.
_MAX_DENSE_CELLS = 255
# `_count_dense` computes the keys of this many pixels at a time.
_KEYS_PER_BATCH = 2**12
# `renumber` uses a look-up table for ids that span at most this range, and otherwise searches.
_MAX_LOOKUP_IDS = 2**20
# An empty mask tells the kernels to count every pixel.
_EVERYWHERE = np.empty(0, bool)


@dataclass(frozen=True, eq=False)
class Contingency:
    """The non-zero cells of a contingency table, ordered by row and then by column."""

    row_ids: Array
    """The ids in the first image, rising."""
    column_ids: Array
    """The ids in the second image, rising."""
    rows: Array
    """For each cell, its index into `row_ids`."""
    columns: Array
    """For each cell, its index into `column_ids`."""
    counts: Array
    """For each cell, its number of pixels."""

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
        """Build the table from pairs of ids and their counts. Repeated pairs are added up."""
        rows, row_ids = _ranked(first)
        columns, column_ids = _ranked(second)
        shape = len(row_ids), len(column_ids)
        # For a small table, a sparse matrix takes longer to set up than a dense one.
        if math.prod(shape) <= _MAX_DENSE_CELLS:
            dense = np.bincount(rows * shape[1] + columns, counts).astype(np.int64)
            filled = np.flatnonzero(dense)
            return cls(row_ids, column_ids, *np.divmod(filled, shape[1]), dense[filled])
        summed = coo_array((counts, (rows, columns)), shape).tocsr().tocoo()
        return cls(row_ids, column_ids, summed.row, summed.col, summed.data)

    def with_row_ids(self, ids: Array) -> Self:
        """Return the table after renumbering the first image. Rows that get one id are merged.

        `ids` holds the new id for each entry of `row_ids`.
        """
        return self.from_cells(ids[self.rows], self.column_ids[self.columns], self.counts)

    @cached_property
    def total(self) -> int:
        """The number of pixels that were counted."""
        return int(self.counts.sum())

    @cached_property
    def row_sizes(self) -> Array:
        """The number of pixels with each of `row_ids`."""
        return np.bincount(self.rows, self.counts)

    @cached_property
    def column_sizes(self) -> Array:
        """The number of pixels with each of `column_ids`."""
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
    """Return the largest value in each group, or 0 for an empty group. No value may be negative."""
    largest = np.zeros(n_groups, values.dtype)
    np.maximum.at(largest, groups, values)
    return largest


def distinct_ids(labels: Array, inside: Array | None = None) -> Array:
    """Return the sorted ids of an integer array, where `inside` is true."""
    return Contingency.of(labels, labels, inside).row_ids


def renumber(labels: Array, old: Array, new: Array) -> Array:
    """Replace each of the sorted ids `old` by its entry in `new`, and any other id by 0."""
    flat = labels.reshape(-1)
    result = np.empty(labels.size, new.dtype)
    first = int(old[0])
    span = int(old[-1]) - int(old[0]) + 1
    if span <= _MAX_LOOKUP_IDS:
        # The table has an extra 0 at each end, for ids that are out of range.
        lookup = np.zeros(span + 2, new.dtype)
        lookup[old - first + 1] = new

    def replace(start: int, stop: int) -> None:
        ids = flat[start:stop].astype(np.int64)
        if span <= _MAX_LOOKUP_IDS:
            ids -= first - 1
            lookup.take(ids, out=result[start:stop], mode="clip")
        else:
            at = old.searchsorted(ids).clip(max=len(old) - 1)
            result[start:stop] = np.where(old[at] == ids, new[at], 0)

    run_chunks(replace, flat.size)
    return result.reshape(labels.shape)


def _ranked(ids: Array) -> tuple[Array, Array]:
    """Return the rank of each id among the distinct ids, and the sorted distinct ids."""
    if len(ids) == 0 or ids.min() < 0 or ids.max() > 4 * len(ids) + 256:
        distinct, ranks = np.unique(ids, return_inverse=True)
        return ranks, distinct
    # With millions of ids, counting is faster than sorting.
    used = np.bincount(ids) > 0
    return (np.cumsum(used) - 1)[ids], np.flatnonzero(used)


def count_pairs(first: Array, second: Array, inside: Array = _EVERYWHERE) -> Array:
    """Return (n, 3) int64 rows: each distinct pair of ids in two flat arrays, and its count."""
    inside = _read_only(inside, bool)
    types = {_narrowest_type(first), _narrowest_type(second)}
    if types == {np.uint8}:
        first = _read_only(first, np.uint8)
        second = _read_only(second, np.uint8)
        keys = np.empty(_KEYS_PER_BATCH, np.uint8)
        cells = np.empty((_MAX_DENSE_CELLS, 3), np.int64)
        scratch = keys, keys.view(np.uint16), keys.view(np.uint64), np.empty((2**16, 2), np.int32)
        n_cells = _count_dense(first, second, inside, *scratch, cells)
        if n_cells >= 0:
            return cells[:n_cells].copy()
    dtype = np.int64 if np.int64 in types else np.int32
    # There cannot be more distinct pairs than runs of equal pairs.
    n_runs = 1 + int(np.count_nonzero((first[1:] != first[:-1]) | (second[1:] != second[:-1])))
    cells = np.empty((n_runs, 3), np.int64)
    slots = np.zeros(2 << n_runs.bit_length(), np.int32)
    n_cells = _count_hashed(
        _read_only(first, dtype), _read_only(second, dtype), inside, slots, cells
    )
    return cells[:n_cells].copy()


def _narrowest_type(ids: Array) -> type:
    """Return the first of the kernels' types that holds the ids."""
    if ids.dtype == np.uint8:
        return np.uint8
    # The bitwise OR is negative if any id is, and otherwise has as many bits as the largest id.
    bits = int(np.bitwise_or.reduce(ids))
    if 0 <= bits < 2**8:
        return np.uint8
    return np.int32 if 0 <= bits < 2**31 or np.can_cast(ids.dtype, np.int32) else np.int64


def _read_only(values: Array, dtype: type) -> Array:
    """Return a contiguous read-only array, so that one compiled signature serves all inputs."""
    view: Array = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


@kernel
def _count_dense(
    first: Array,
    second: Array,
    inside: Array,
    keys: Array,
    key_pairs: Array,
    words: Array,
    counters: Array,
    cells: Array,
) -> int:
    """Fill `cells` with (id, id, count) rows. Return their number, or -1 if there are too many.

    Each pair of ids gets a one-byte key. `key_pairs` and `words` are 16-bit and 64-bit views of
    `keys`. Through them, keys are counted two at a time, and 32 equal keys in a single step.
    """
    min_first = first[0]
    max_first = first[0]
    min_second = second[0]
    max_second = second[0]
    for n in range(len(first)):
        min_first = min(min_first, first[n])
        max_first = max(max_first, first[n])
        min_second = min(min_second, second[n])
        max_second = max(max_second, second[n])
    width = np.int64(max_second - min_second) + 1
    # The key after the last pair is given to the pixels that do not count.
    ignored_key = (np.int64(max_first - min_first) + 1) * width
    if ignored_key > _MAX_DENSE_CELLS:
        return -1
    for n in range(256 * (ignored_key + 1)):
        counters[n, 0] = counters[n, 1] = 0
    # Bytes wrap around to the right key, and keep the vector lanes narrow.
    step = np.uint8(width)
    # The key is (first - min_first) * width + (second - min_second), and `shift` is its constant
    # part.
    shift = np.uint8(-np.int64(min_first) * width - np.int64(min_second))
    for start in range(0, len(first), _KEYS_PER_BATCH):
        at = np.uint64(start)
        size = np.uint64(min(len(first) - start, _KEYS_PER_BATCH))
        for i in range(size):
            keys[i] = np.uint8(first[at + i] * step) + np.uint8(second[at + i] + shift)
        if len(inside):
            for i in range(size):
                keys[i] = keys[i] if inside[at + i] else np.uint8(ignored_key)
        for i in range(size, np.uint64(_KEYS_PER_BATCH)):
            keys[i] = ignored_key
        for block in range(_KEYS_PER_BATCH // 32):
            # The product repeats the first pair of keys four times, to fill a 64-bit word.
            repeated = np.uint64(key_pairs[16 * block]) * np.uint64(0x0001000100010001)
            differences = np.uint64(0)
            for j in range(4):
                differences |= words[4 * block + j] ^ repeated
            if differences == 0:
                counters[key_pairs[16 * block], 0] += 16
            else:
                # Alternating between two counters lets equal keys be counted in parallel.
                for j in range(16):
                    counters[key_pairs[16 * block + j], j & 1] += 1
    n_cells = 0
    for key in range(ignored_key):
        count = 0
        for other in range(ignored_key + 1):
            as_high_byte = 256 * key + other
            as_low_byte = 256 * other + key
            count += counters[as_high_byte, 0] + counters[as_high_byte, 1]
            count += counters[as_low_byte, 0] + counters[as_low_byte, 1]
        cells[n_cells, 0] = min_first + key // width
        cells[n_cells, 1] = min_second + key % width
        cells[n_cells, 2] = count
        n_cells += count > 0
    return n_cells


@kernel
def _count_hashed(first: Array, second: Array, inside: Array, slots: Array, cells: Array) -> int:
    """Fill `cells` with (id, id, count) rows through an open hash table. Return their number.

    A slot holds 1 + the index of a cell, or 0 while the slot is free.
    """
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
        hashed = np.uint64(a) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b)
        hashed = (hashed ^ (hashed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        slot = np.int64(hashed >> np.uint64(40)) & last_slot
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
