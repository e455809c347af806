"""From clusters, which may lie in many pieces, to connected superpixels of the right number."""

from functools import reduce
from operator import iadd
from threading import Lock

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.ndimage.connectivity import (
    Runs,
    number_groups,
    number_pieces,
    relabel,
    root_of,
)
from napari_segscope.superpixels.sweeps import FIRST_LABEL

u32 = np.uint32

_NONE = np.uint64(2**64 - 1)
_RUNS_A_CHUNK = 2**15


def enforce_connectivity(clusters: Array, means: Array, count: int) -> tuple[Array, int]:
    """Keep the `count` largest pieces, and join each other one to the neighbour most like it.

    Returns int32 labels from 1, in the memory of `clusters`, and their number. That is less than
    `count` if there are too few pieces, and more if some part of the mask has no large one.
    """
    progress.report("Connecting superpixels")
    runs = Runs.encode_in_place(clusters)
    pieces, n_pieces = runs.pieces()
    owners = np.zeros(n_pieces + 1, u32)

    def measure(start: int, stop: int) -> Array:
        sizes = np.zeros_like(owners)
        _measure(runs.starts, runs.labels.view(np.float32), pieces, sizes, owners, start, stop)
        return sizes

    # Each chunk has a table of its own, so chunks grow with the table.
    sizes = reduce(iadd, run_chunks(measure, len(pieces), max(CHUNK_PIXELS, 8 * n_pieces)))
    kept = _largest(sizes, count)
    del sizes
    groups = np.arange(n_pieces + 1, dtype=u32)
    # Every group with a neighbour joins one in each round, so their number at least halves.
    while not kept[groups].all():
        _unite(groups, kept, _choices(runs, pieces, groups, kept, owners, means))
    numbers, count = number_groups(groups)
    relabel(pieces, numbers)
    return runs.paint(pieces), count


def _choices(
    runs: Runs, pieces: Array, groups: Array, kept: Array, owners: Array, means: Array
) -> Array:
    """The best neighbour of each group that is not kept: its cost, then its number."""
    best = np.full(len(groups), _NONE)
    lock = Lock()
    _, height, width = runs.index.shape
    arrays = runs.index.ravel(), height, width, runs.starts, pieces, groups, kept, owners, means

    def choose(start: int, stop: int) -> None:
        strays = np.empty(stop - start, u32)
        choices = np.empty(stop - start, np.uint64)
        found = _choose(*arrays, start, strays, choices)
        with lock:
            np.minimum.at(best, strays[:found], choices[:found])

    run_chunks(choose, len(pieces), _RUNS_A_CHUNK)
    return best


def halve_largest(labels: Array, n_labels: int, count: int) -> tuple[Array, int]:
    """Cut the largest regions in two until there are at least `count` connected ones."""
    while n_labels < count:
        progress.checkpoint()
        flat = labels.reshape(-1)
        sizes = np.zeros(n_labels + 1, np.int64)
        _count_down(flat, sizes, 0)
        sizes = -sizes
        _count_down(flat, np.where(_largest(sizes, count - n_labels), sizes // 2, sizes), n_labels)
        labels, n_labels = number_pieces(labels)
    return labels, n_labels


def _largest(sizes: Array, count: int) -> Array:
    """Which regions are the `count` largest, with ties spread evenly. Region 0 is marked too."""
    chosen = np.ones(len(sizes), bool)
    if count < len(sizes) - 1:
        least = np.partition(sizes[1:], -count)[-count]
        chosen[1:] = sizes[1:] > least
        ties = np.flatnonzero(sizes[1:] == least) + 1
        wanted = count + 1 - np.count_nonzero(chosen)
        chosen[ties[np.arange(wanted) * len(ties) // wanted]] = True
    return chosen


@kernel
def _count_down(labels: Array, left: Array, shift: int) -> None:
    """Count each region's pixels off `left`, and add `shift` to the labels of those beyond it."""
    for i in range(len(labels)):
        left[labels[i]] -= 1
        if labels[i] and left[labels[i]] < 0:
            labels[i] += shift


@kernel
def _measure(
    starts: Array,
    clusters: Array,
    pieces: Array,
    sizes: Array,
    owners: Array,
    start: int,
    stop: int,
) -> None:
    for run in range(u32(start), u32(stop)):
        sizes[pieces[run]] += starts[run + 1] - starts[run]
        owners[pieces[run]] = clusters[run] - FIRST_LABEL if clusters[run] > FIRST_LABEL else 0


@kernel
def _choose(
    index: Array,
    height: int,
    width: int,
    starts: Array,
    pieces: Array,
    groups: Array,
    kept: Array,
    owners: Array,
    means: Array,
    start: int,
    strays: Array,
    choices: Array,
) -> int:
    """List the group and the best neighbour of each stray run from `start`; return how many."""
    plane = height * width
    count = 0
    for run in range(u32(start), u32(start + len(strays))):
        strays[count] = run
        count += not kept[groups[pieces[run]]]
    for i in range(count):
        piece = pieces[strays[i]]
        first = starts[strays[i]]
        last = starts[strays[i] + 1] - 1
        group = groups[piece]
        own = owners[piece]
        lowest = _NONE
        x = first % u32(width)
        y = first // u32(width) % u32(height)
        sides = (
            (first - 1, first - 1, x > 0),
            (last + 1, last + 1, x + last - first < width - 1),
            (first - width, last - width, y > 0),
            (first + width, last + width, y < height - 1),
            (first - plane, last - plane, first >= plane),
            (first + plane, last + plane, last + plane < len(index)),
        )
        for low, high, exists in sides:
            if not exists:
                continue
            for other in range(index[u32(low)], index[u32(high)] + 1):
                neighbour = groups[pieces[u32(other)]]
                theirs = owners[neighbour]
                cost = np.float32(0)
                for c in range(means.shape[1]):
                    apart = means[own, c] - means[theirs, c]
                    cost += apart * apart
                # Positive floats sort as their bits do. Any kept neighbour comes before a stray.
                rank = np.uint64(np.float32(cost).view(u32)) | np.uint64(not kept[neighbour]) << 31
                choice = np.uint64(rank) << np.uint64(32) | np.uint64(neighbour)
                is_better = (choice < lowest) & (neighbour != group) & (neighbour != 0)
                lowest = choice if is_better else lowest
        strays[i] = group
        choices[i] = lowest
    return count


@kernel
def _unite(groups: Array, kept: Array, best: Array) -> None:
    """Join each group to its choice."""
    for group in range(len(groups)):
        if best[group] != _NONE:
            groups[group] = root_of(groups, u32(best[group]))
        elif groups[group] == group:
            kept[group] = True  # a part of the mask to itself
    for group in range(len(groups)):
        groups[group] = root_of(groups, u32(group))
