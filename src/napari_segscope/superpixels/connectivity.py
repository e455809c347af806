"""Turn clusters, which may lie in many pieces, into the right number of connected superpixels.

A "piece" is a connected part of one cluster, and a "run" is a stretch of one piece along a row. The
largest pieces are "kept": each becomes a superpixel. A "group" is a piece together with the pieces
that have joined it. A group without a kept piece is a "stray", and must join a neighbour.
"""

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

# A choice packs a cost into the high 32 bits and a neighbour into the low 32 bits, so that the
# smallest number is the best choice. This value stands for no neighbour.
_NO_CHOICE = np.uint64(2**64 - 1)
# A thread works on this many runs at a time.
_RUNS_PER_CHUNK = 2**15


def enforce_connectivity(clusters: Array, means: Array, count: int) -> tuple[Array, int]:
    """Keep the `count` largest pieces, and join every other one to its most similar neighbour.

    Returns int32 labels from 1, in the memory of `clusters`, and their number. That is less than
    `count` if there are too few pieces, and more if some part of the mask has no large one.
    """
    progress.report("Connecting superpixels")
    runs = Runs.encode_in_place(clusters)
    pieces, n_pieces = runs.pieces()
    piece_clusters = np.zeros(n_pieces + 1, u32)

    def measure(start: int, stop: int) -> Array:
        sizes = np.zeros_like(piece_clusters)
        _measure_pieces(
            runs.starts, runs.labels.view(np.float32), pieces, sizes, piece_clusters, start, stop
        )
        return sizes

    # Each chunk has a table of its own, so chunks grow with the table.
    sizes = reduce(iadd, run_chunks(measure, len(pieces), max(CHUNK_PIXELS, 8 * n_pieces)))
    kept = _largest(sizes, count)
    del sizes
    groups = np.arange(n_pieces + 1, dtype=u32)
    # Every group with a neighbour joins one in each round, so their number at least halves.
    while not kept[groups].all():
        _unite(groups, kept, _best_neighbours(runs, pieces, groups, kept, piece_clusters, means))
    numbers, count = number_groups(groups)
    relabel(pieces, numbers)
    return runs.paint(pieces), count


def _best_neighbours(
    runs: Runs, pieces: Array, groups: Array, kept: Array, piece_clusters: Array, means: Array
) -> Array:
    """Return the best neighbour of each group that is not kept, as a packed choice."""
    best = np.full(len(groups), _NO_CHOICE)
    lock = Lock()
    _, height, width = runs.index.shape
    arrays = (
        runs.index.ravel(),
        height,
        width,
        runs.starts,
        pieces,
        groups,
        kept,
        piece_clusters,
        means,
    )

    def choose(start: int, stop: int) -> None:
        strays = np.empty(stop - start, u32)
        choices = np.empty(stop - start, np.uint64)
        found = _list_best_neighbours(*arrays, start, strays, choices)
        with lock:
            np.minimum.at(best, strays[:found], choices[:found])

    run_chunks(choose, len(pieces), _RUNS_PER_CHUNK)
    return best


def halve_largest(labels: Array, n_labels: int, count: int) -> tuple[Array, int]:
    """Cut the largest regions in two until there are at least `count` connected ones."""
    while n_labels < count:
        progress.checkpoint()
        flat = labels.reshape(-1)
        sizes = np.zeros(n_labels + 1, np.int64)
        _count_down(flat, sizes, 0)
        sizes = -sizes
        # The pixels beyond a region's quota, in raster order, get a new label.
        quotas = np.where(_largest(sizes, count - n_labels), sizes // 2, sizes)
        _count_down(flat, quotas, n_labels)
        labels, n_labels = number_pieces(labels)
    return labels, n_labels


def _largest(sizes: Array, count: int) -> Array:
    """Mark region 0 and the `count` largest regions. Ties are spread evenly over the ids."""
    chosen = np.ones(len(sizes), bool)
    if count < len(sizes) - 1:
        threshold = np.partition(sizes[1:], -count)[-count]
        chosen[1:] = sizes[1:] > threshold
        ties = np.flatnonzero(sizes[1:] == threshold) + 1
        wanted = count + 1 - np.count_nonzero(chosen)
        chosen[ties[np.arange(wanted) * len(ties) // wanted]] = True
    return chosen


@kernel
def _count_down(labels: Array, left: Array, shift: int) -> None:
    """Subtract each pixel from its region's `left`. Below 0, add `shift` to the pixel's label."""
    for i in range(len(labels)):
        left[labels[i]] -= 1
        if labels[i] and left[labels[i]] < 0:
            labels[i] += shift


@kernel
def _measure_pieces(
    starts: Array,
    clusters: Array,
    pieces: Array,
    sizes: Array,
    piece_clusters: Array,
    start: int,
    stop: int,
) -> None:
    """Add the runs `start:stop` to their pieces' sizes, and note each piece's cluster."""
    for run in range(u32(start), u32(stop)):
        sizes[pieces[run]] += starts[run + 1] - starts[run]
        piece_clusters[pieces[run]] = (
            clusters[run] - FIRST_LABEL if clusters[run] > FIRST_LABEL else 0
        )


@kernel
def _list_best_neighbours(
    index: Array,
    height: int,
    width: int,
    starts: Array,
    pieces: Array,
    groups: Array,
    kept: Array,
    piece_clusters: Array,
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
        cluster = piece_clusters[piece]
        lowest = _NO_CHOICE
        x = first % u32(width)
        y = first // u32(width) % u32(height)
        # Each side of the run is a range of pixels, and a flag that says whether it exists.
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
                other_cluster = piece_clusters[neighbour]
                cost = np.float32(0)
                for c in range(means.shape[1]):
                    apart = means[cluster, c] - means[other_cluster, c]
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
        if best[group] != _NO_CHOICE:
            groups[group] = root_of(groups, u32(best[group]))
        elif groups[group] == group:
            # A group without neighbours is a separate part of the mask, and so is kept.
            kept[group] = True
    for group in range(len(groups)):
        groups[group] = root_of(groups, u32(group))
