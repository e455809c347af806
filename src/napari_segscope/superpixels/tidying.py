"""From clusters, which may lie in many pieces, to connected superpixels of the right number."""

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.connectivity import Runs, root_of
from napari_segscope.superpixels.sweeps import FIRST

u32 = np.uint32


def keep_largest(clusters: Array, means: Array, count: int) -> tuple[Array, int]:
    """Keep the `count` largest pieces, and join each other one to the neighbour most like it.

    Returns int32 labels from 1, in the memory of `clusters`, and their number. That is less than
    `count` if there are too few pieces, and more if some part of the mask has no large one.
    """
    progress.report("Connecting superpixels")
    runs = Runs.taking(clusters)
    pieces, n_pieces = runs.pieces()
    sizes, owners = np.zeros(n_pieces + 1, u32), np.zeros(n_pieces + 1, u32)
    _measure(runs.starts, runs.labels.view(np.float32), pieces, sizes, owners)
    groups = np.arange(n_pieces + 1, dtype=u32)
    kept = _largest(sizes, count)
    del sizes
    strays = np.arange(len(pieces), dtype=u32)
    best = np.empty(n_pieces + 1, np.uint64)
    _, height, width = runs.index.shape
    arrays = runs.index.ravel(), height, width, runs.starts, pieces, groups, kept, owners, means
    # Every group with a neighbour joins one in each round, so their number at least halves.
    while len(strays := strays[: _list_strays(pieces, groups, kept, strays)]):
        best.fill(_NONE)
        for start in range(0, len(strays), 2**18):
            progress.checkpoint()
            _choose(*arrays, strays[start : start + 2**18], best)
        _unite(groups, kept, best)
    count = _number(groups, pieces)
    return runs.paint(pieces), count


def halve_largest(labels: Array, n_labels: int, count: int) -> tuple[Array, int]:
    """Cut the largest regions in two until there are at least `count` connected ones."""
    while n_labels < count:
        progress.checkpoint()
        flat = labels.reshape(-1)
        sizes = np.zeros(n_labels + 1, np.int64)
        _count_down(flat, sizes, 0)
        sizes = -sizes
        _count_down(flat, np.where(_largest(sizes, count - n_labels), sizes // 2, sizes), n_labels)
        runs = Runs.taking(labels)
        pieces, n_labels = runs.pieces()
        labels = runs.paint(pieces)
    return labels, n_labels


_NONE = np.uint64(2**64 - 1)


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
def _measure(starts: Array, clusters: Array, pieces: Array, sizes: Array, owners: Array) -> None:
    for run in range(len(pieces)):
        sizes[pieces[run]] += starts[run + 1] - starts[run]
        owners[pieces[run]] = max(clusters[run] - FIRST, 0)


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
    strays: Array,
    best: Array,
) -> None:
    """For the group of each stray run, note the best neighbour: its cost, then its number."""
    plane = height * width
    for run in strays:
        group, own = groups[pieces[run]], owners[pieces[run]]
        first, last = np.int64(starts[run]), np.int64(starts[run + 1]) - 1
        x, y = u32(first) % u32(width), u32(first) // u32(width) % u32(height)
        sides = (
            (first - 1, first - 1, x > 0),
            (last + 1, last + 1, x + last - first < width - 1),
            (first - width, last - width, y > 0),
            (first + width, last + width, y < height - 1),
            (first - plane, last - plane, first >= plane),
            (first + plane, last + plane, last + plane < len(index)),
        )
        lowest = best[group]
        for low, high, exists in sides:
            if not exists:
                continue
            for other in range(index[u32(low)], index[u32(high)] + 1):
                neighbour = groups[pieces[u32(other)]]
                theirs, cost = owners[neighbour], np.float32(0)
                for c in range(means.shape[1]):
                    cost += (means[own, c] - means[theirs, c]) ** 2
                # Positive floats sort as their bits do. Any kept neighbour comes before a stray.
                rank = np.uint64(np.float32(cost).view(u32)) | np.uint64(not kept[neighbour]) << 31
                choice = np.uint64(rank) << np.uint64(32) | np.uint64(neighbour)
                lowest = min(lowest, choice if (neighbour != group) & (neighbour != 0) else _NONE)
        best[group] = lowest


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


@kernel
def _list_strays(pieces: Array, groups: Array, kept: Array, strays: Array) -> int:
    """Move the runs that are still astray to the front of `strays`, and count them."""
    count = 0
    for run in strays:
        strays[count] = run
        count += not kept[groups[pieces[run]]]
    return count


@kernel
def _number(groups: Array, pieces: Array) -> int:
    """Number the groups in the order they are met, and give each run its group's number."""
    numbers, count = np.zeros(len(groups), u32), 0
    for piece in range(1, len(groups)):
        if numbers[groups[piece]] == 0:
            count += 1
            numbers[groups[piece]] = count
    for run in range(len(pieces)):
        pieces[run] = numbers[groups[pieces[run]]]
    return count
