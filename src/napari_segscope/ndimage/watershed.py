"""The hills of a landscape, and the saddles between them."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks, run_rows
from napari_segscope.ndimage.connectivity import relabel
from napari_segscope.ndimage.merge_tree import MergeTree

u32 = np.uint32

_RECENT = 4096
"""So many borders are remembered, so that few are listed twice."""


def watershed(heights: Array, *, lowest: float, rise: float, share: float) -> Array:
    """(Z, Y, X) int32 labels of the hills among the float32 heights over 0, and 0 elsewhere.

    Where two hills meet, the lower is one of its own only if it reaches `lowest`, and stands above
    that saddle by `rise` plus a `share` of its height.
    """
    hills = WatershedBasins.of(heights)
    peaks, dips = hills.prominences()
    is_slight = np.isfinite(dips) & ((peaks < lowest) | (dips < rise + share * peaks))
    tree = MergeTree.of(len(hills.tops), hills.pairs[is_slight])
    return hills.painted(tree.best_cut(np.zeros(len(tree))))


@dataclass(frozen=True, eq=False)
class WatershedBasins:
    """A watershed from the top down, with a hill for every peak. Corners count as touching."""

    labels: Array
    """(Z, Y, X) int32: 1 + the index of each pixel's hill, in the order they are met; else 0."""
    tops: Array
    """The height of each hill."""
    pairs: Array
    """(borders, 2): the indices of two hills that touch. The highest saddles come first."""
    saddles: Array
    """The highest level at which they do."""
    faces: Array
    """(borders, 3): how many pixel faces they share along z, y and x."""

    @classmethod
    def of(cls, heights: Array) -> Self:
        """Of the contiguous float32 (Z, Y, X) heights over 0."""
        shape = heights.shape
        flat = heights.reshape(-1)
        moves = _moves(tuple(length > 1 for length in shape))
        labels = np.zeros(heights.size, np.int32)

        def climb(start: int, stop: int) -> int:
            return _climb(flat, shape, moves, start, stop, np.empty(shape[2], np.float32), labels)

        tops = np.empty(sum(run_rows(climb, shape)), np.float32)
        count = np.zeros(1, np.intp)
        run_chunks(lambda a, b: _number(flat, a, b, labels, tops, count), flat.size, most_threads=1)
        onward = moves[len(moves) // 2 + 1 :]

        def borders(start: int, stop: int) -> list[Array]:
            parts = []
            while start < stop:
                found = np.empty((_RECENT + len(onward) * shape[2], 6), np.int32)
                recent = np.full(_RECENT, -1, np.int32)
                levels = found.view(np.float32)
                start, n = _borders(flat, shape, onward, start, stop, labels, recent, found, levels)
                parts.append(found[:n].copy())
            return parts

        found = np.vstack([part for parts in run_rows(borders, shape) for part in parts])
        keys = found[:, 0].astype(np.int64) << 32 | found[:, 1]
        order = np.argsort(keys)
        found = found[order]
        firsts = np.flatnonzero(np.diff(keys[order], prepend=0))
        saddles = np.maximum.reduceat(found.view(np.float32)[:, 5], firsts)
        order = np.argsort(-saddles, kind="stable")
        pairs = found[firsts[order], :2] - 1
        faces = np.add.reduceat(found[:, 2:5], firsts)[order]
        return cls(labels.reshape(shape), tops, pairs, saddles[order], faces)

    def prominences(self) -> tuple[Array, Array]:
        """For each border: the lower of the two summits that it links, and the dip from there.

        The dip is infinite where higher saddles link the two hills already.
        """
        tree = MergeTree.of(len(self.tops), self.pairs)
        peaks = tree.maxima(self.tops[None])[0, tree.children].min(axis=1)[
            tree.joins - tree.n_leaves
        ]
        dips = np.full(len(peaks), np.inf)
        dips[tree.causes] = (peaks - self.saddles)[tree.causes]
        return peaks, dips

    def painted(self, groups: Array) -> Array:
        """The labels, overwritten with each hill's group, or with 0 for a negative one.

        The groups are numbered from 1 in the order they are met.
        """
        _, firsts, index = np.unique(np.append(-1, groups.clip(-1)), True, True)
        relabel(self.labels, firsts.argsort().argsort().astype(np.int32)[index])
        return self.labels


@cache
def _moves(has_axis: tuple[bool, ...]) -> Array:
    """The z, y and x of each way to a neighbour, in reading order, with staying put among them."""
    reach = np.array(has_axis, np.intp)
    return np.ascontiguousarray(np.indices((2 * reach + 1).tolist()).reshape(3, -1).T - reach)


@kernel
def _overlap(shape: tuple[int, ...], row: int, moves: Array, k: int) -> tuple[int, int, int]:
    """The part of a row that stays in the image when moved: its first x, its length, the shift."""
    depth, height, width = shape
    dz = moves[k, 0]
    dy = moves[k, 1]
    dx = moves[k, 2]
    is_inside = 0 <= row // height + dz < depth and 0 <= row % height + dy < height
    return int(dx < 0), (width - dx * dx) * is_inside, (dz * height + dy) * width + dx


@kernel
def _climb(
    heights: Array,
    shape: tuple[int, ...],
    moves: Array,
    start: int,
    stop: int,
    best: Array,
    labels: Array,
) -> int:
    """Point each pixel at the first of the highest around it, as ~index. Count the peaks."""
    width = shape[2]
    peaks = 0
    for row in range(start, stop):
        here = row * width
        n_high = 0
        for x in range(width):
            best[x] = 0
            n_high += heights[np.uint64(here + x)] > 0
        for k in range(len(moves) if n_high else 0):
            first, count, shift = _overlap(shape, row, moves, k)
            for x in range(first, first + count):
                at = np.uint64(x)
                own = np.uint64(here + x)
                other = np.uint64(here + x + shift)
                height = heights[other]
                highest = best[at]
                chosen = labels[own]
                best[at] = height if height > highest else highest
                labels[own] = np.int32(~(here + x + shift)) if height > highest else chosen
        for i in range(here, here + width if n_high else 0):
            labels[np.uint64(i)] *= heights[np.uint64(i)] > 0
            peaks += labels[np.uint64(i)] == ~i
    return peaks


@kernel
def _number(
    heights: Array, start: int, stop: int, labels: Array, tops: Array, count: Array
) -> None:
    """Follow each pixel up to a numbered one or to a new peak, and number the way."""
    for i in range(start, stop):
        at = way = u32(i)
        if labels[at] < 0:
            while labels[at] < 0 and u32(~labels[at]) != at:
                at = u32(~labels[at])
            if labels[at] < 0:
                tops[count[0]] = heights[at]
                count[0] += 1
                labels[at] = count[0]
            while way != at:
                labels[way], way = labels[at], u32(~labels[way])


@kernel
def _borders(
    heights: Array,
    shape: tuple[int, ...],
    moves: Array,
    row: int,
    stop: int,
    labels: Array,
    recent: Array,
    found: Array,
    levels: Array,
) -> tuple[int, int]:
    """List two labels, their faces and (in `levels`) their saddle. Returns the row and the count.

    It stops early when the next row might not fit.
    """
    n = 0
    while row < stop and n <= _RECENT:
        for k in range(len(moves)):
            first, count, shift = _overlap(shape, row, moves, k)
            begin = row * shape[2] + first
            n_unlike = 0
            for i in range(begin, begin + count):  # vectorised, and most rows end here
                a = labels[np.uint64(i)]
                b = labels[np.uint64(i + shift)]
                n_unlike += (a != b) & (a != 0) & (b != 0)
            is_face = moves[k, 0] ** 2 + moves[k, 1] ** 2 + moves[k, 2] ** 2 == 1
            here = np.uint64(begin)
            while n_unlike:
                there = np.uint64(np.int64(here) + shift)
                a = labels[here]
                b = labels[there]
                if (a != b) & (a != 0) & (b != 0):
                    a, b = (a, b) if a < b else (b, a)
                    slot = (a * 61 + b) & (_RECENT - 1)
                    at = recent[slot]
                    if at < 0 or found[at, 0] != a or found[at, 1] != b:
                        at = recent[slot] = n
                        found[n, 0] = a
                        found[n, 1] = b
                        found[n, 2] = found[n, 3] = found[n, 4] = found[n, 5] = 0
                        n += 1
                    for axis in range(3):
                        found[at, 2 + axis] += is_face * moves[k, axis]
                    level = heights[here] if heights[here] < heights[there] else heights[there]
                    levels[at, 5] = level if level > levels[at, 5] else levels[at, 5]
                    n_unlike -= 1
                here += np.uint64(1)
        row += 1
    return row, n
