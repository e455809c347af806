"""A watershed without markers, from the peaks downwards.

Each pixel climbs to its highest neighbour until it reaches a peak. The pixels that reach one peak
form a basin, and a saddle is the highest point on the border between two basins.
"""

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

# A hash table of this many slots remembers recent borders, so that few are listed twice.
_CACHE_SLOTS = 4096


def watershed(heights: Array, *, lowest: float, rise: float, share: float) -> Array:
    """Label the peaks of float32 (Z, Y, X) heights as int32. Pixels of height 0 get label 0.

    Where two basins meet, the lower one stays separate only if its peak reaches `lowest`, and rises
    above the saddle by `rise` plus the fraction `share` of the peak's height.
    """
    basins = WatershedBasins.of(heights)
    peaks, depths = basins.prominences()
    is_shallow = np.isfinite(depths) & ((peaks < lowest) | (depths < rise + share * peaks))
    tree = MergeTree.of(len(basins.tops), basins.pairs[is_shallow])
    # With equal scores the cut takes the roots, so every shallow border is merged away.
    return basins.painted(tree.best_cut(np.zeros(len(tree))))


@dataclass(frozen=True, eq=False)
class WatershedBasins:
    """The basin of every peak, and the borders between basins. Corners count as touching."""

    labels: Array
    """(Z, Y, X) int32: 1 + the index of each pixel's basin, in raster order, or 0 for none."""
    tops: Array
    """The height of each basin's peak."""
    pairs: Array
    """(borders, 2): the indices of two basins that touch, with the highest saddles first."""
    saddles: Array
    """The height of each border's saddle."""
    faces: Array
    """(borders, 3): the number of pixel faces in each border, along z, y and x."""

    @classmethod
    def of(cls, heights: Array) -> Self:
        """Find the basins of contiguous float32 (Z, Y, X) heights, where those are above 0."""
        shape = heights.shape
        flat = heights.reshape(-1)
        moves = _neighbour_offsets(tuple(length > 1 for length in shape))
        labels = np.zeros(heights.size, np.int32)

        def climb(start: int, stop: int) -> int:
            return _climb(flat, shape, moves, start, stop, np.empty(shape[2], np.float32), labels)

        tops = np.empty(sum(run_rows(climb, shape)), np.float32)
        count = np.zeros(1, np.intp)
        run_chunks(
            lambda a, b: _number_basins(flat, a, b, labels, tops, count), flat.size, most_threads=1
        )
        # Only the neighbours that come later in raster order are needed to meet each pair once.
        forward_moves = moves[len(moves) // 2 + 1 :]

        def borders(start: int, stop: int) -> list[Array]:
            parts = []
            while start < stop:
                found = np.empty((_CACHE_SLOTS + len(forward_moves) * shape[2], 6), np.int32)
                recent = np.full(_CACHE_SLOTS, -1, np.int32)
                levels = found.view(np.float32)
                start, n = _list_borders(
                    flat, shape, forward_moves, start, stop, labels, recent, found, levels
                )
                parts.append(found[:n].copy())
            return parts

        found = np.vstack([part for parts in run_rows(borders, shape) for part in parts])
        # Each row holds two labels, three counts of faces and the bits of a saddle's height. Rows
        # for the same two labels are combined.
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
        """Return, for each border, the lower of the two peaks and its height above the saddle.

        The peaks are the highest on each side, among the basins that higher saddles have joined.
        The second value is infinite if higher saddles already join the two sides.
        """
        tree = MergeTree.of(len(self.tops), self.pairs)
        highest = tree.maxima(self.tops[None])[0]
        lower_peaks = highest[tree.children].min(axis=1)
        peaks = lower_peaks[tree.joins - tree.n_leaves]
        depths = np.full(len(peaks), np.inf)
        depths[tree.causes] = (peaks - self.saddles)[tree.causes]
        return peaks, depths

    def painted(self, groups: Array) -> Array:
        """Overwrite `labels` with each basin's group, and return them.

        The groups are renumbered from 1 in raster order, and a negative group becomes 0.
        """
        with_background = np.append(-1, groups.clip(-1))
        _, firsts, inverse = np.unique(with_background, return_index=True, return_inverse=True)
        ranks = firsts.argsort().argsort().astype(np.int32)
        relabel(self.labels, ranks[inverse])
        return self.labels


@cache
def _neighbour_offsets(has_axis: tuple[bool, ...]) -> Array:
    """Return the (z, y, x) offsets of a pixel's neighbours and of itself, in raster order."""
    reach = np.array(has_axis, np.intp)
    return np.ascontiguousarray(np.indices((2 * reach + 1).tolist()).reshape(3, -1).T - reach)


@kernel
def _shifted_row(shape: tuple[int, ...], row: int, moves: Array, k: int) -> tuple[int, int, int]:
    """Return the part of a row whose neighbours at the offset `moves[k]` lie within the image.

    The result is the first x of that part, its length, and the offset as a flat index.
    """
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
    """Point each pixel at the first highest pixel around it, and return the number of peaks.

    A pointer is stored in `labels` as ~index, which is negative. A peak points at itself.
    """
    width = shape[2]
    peaks = 0
    for row in range(start, stop):
        here = row * width
        n_high = 0
        for x in range(width):
            best[x] = 0
            n_high += heights[np.uint64(here + x)] > 0
        if n_high == 0:
            continue
        for k in range(len(moves)):
            first, count, shift = _shifted_row(shape, row, moves, k)
            for x in range(first, first + count):
                at = np.uint64(x)
                own = np.uint64(here + x)
                other = np.uint64(here + x + shift)
                height = heights[other]
                highest = best[at]
                chosen = labels[own]
                best[at] = height if height > highest else highest
                labels[own] = np.int32(~(here + x + shift)) if height > highest else chosen
        for i in range(here, here + width):
            labels[np.uint64(i)] *= heights[np.uint64(i)] > 0
            peaks += labels[np.uint64(i)] == ~i
    return peaks


@kernel
def _number_basins(
    heights: Array, start: int, stop: int, labels: Array, tops: Array, count: Array
) -> None:
    """Follow each pixel's pointers to a numbered pixel or a new peak, and number that path."""
    for i in range(start, stop):
        at = on_path = u32(i)
        if labels[at] < 0:
            while labels[at] < 0 and u32(~labels[at]) != at:
                at = u32(~labels[at])
            if labels[at] < 0:
                tops[count[0]] = heights[at]
                count[0] += 1
                labels[at] = count[0]
            while on_path != at:
                following = u32(~labels[on_path])
                labels[on_path] = labels[at]
                on_path = following


@kernel
def _list_borders(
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
    """List each border's two labels and faces in `found`, and its saddle in `levels`.

    The search stops early if the next row might not fit. Returns that row and the number listed.

    `levels` is a float32 view of `found`. `recent` is the hash table of recent borders.
    """
    n = 0
    while row < stop and n <= _CACHE_SLOTS:
        for k in range(len(moves)):
            first, count, shift = _shifted_row(shape, row, moves, k)
            begin = row * shape[2] + first
            n_border_pixels = 0
            # This count is vectorised, and shows that most rows have no border at all.
            for i in range(begin, begin + count):
                a = labels[np.uint64(i)]
                b = labels[np.uint64(i + shift)]
                n_border_pixels += (a != b) & (a != 0) & (b != 0)
            is_face = moves[k, 0] ** 2 + moves[k, 1] ** 2 + moves[k, 2] ** 2 == 1
            here = np.uint64(begin)
            while n_border_pixels:
                there = np.uint64(np.int64(here) + shift)
                a = labels[here]
                b = labels[there]
                if (a != b) & (a != 0) & (b != 0):
                    a, b = (a, b) if a < b else (b, a)
                    slot = (a * 61 + b) & (_CACHE_SLOTS - 1)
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
                    n_border_pixels -= 1
                here += np.uint64(1)
        row += 1
    return row, n
