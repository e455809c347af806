"""Greedy merging of adjacent regions, cheapest pair first.

The order of the merges is kept, so that the result can be cut at any number of regions.

A cost is an `@inline` function of `(sums, a, b, length, strength, settings)`. `sums` has one row
for each region, with the size first and then any values that add up when regions merge. `length`
and `strength` belong to the border between regions `a` and `b`. A two-line kernel turns a cost into
a rule for `merge`: see `by_ward`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.connectivity import number_groups, root_of
from napari_segscope.ndimage.region_graph import RegionGraph

# One kernel call makes this many merges, after which the run can be cancelled.
_STEPS_PER_CALL = 2**14
# One kernel call computes the first costs of this many borders.
_BORDERS_PER_STEP = 2**14

# Updating the costs of all a large region's borders after every small merge would take quadratic
# time. A region with n borders is therefore updated only after n / 64 merges, or once it has grown
# by 1 / 64. Chosen by hand.
_LAZY_UPDATE_BORDERS = 64


@dataclass(frozen=True, eq=False)
class Merges:
    """The order in which regions 1 to `n_regions` merged."""

    n_regions: int
    pairs: Array
    """(merges, 2) int32: the region that was kept, and the region that was merged into it."""

    @property
    def fewest(self) -> int:
        """The number of regions that are left after the last merge."""
        return self.n_regions - len(self.pairs)

    def cut(self, count: int = 0) -> Array:
        """Return each region's label when `count` regions are left, or as few as the merges allow.

        The result is an int32 look-up table that keeps 0. Labels run from 1 without gaps, in the
        order of their first region.
        """
        kept, taken = self.pairs[: max(self.n_regions - count, 0)].T
        roots = np.arange(self.n_regions + 1, dtype=np.int32)
        roots[taken] = kept
        while not np.array_equal(roots, roots[roots]):
            roots = roots[roots]
        return number_groups(roots)[0]


class Merging(NamedTuple):
    """The state of a merge in progress.

    Border e has the two ends 2e and 2e + 1. Each region keeps its ends in a circular linked list,
    which is called its ring.
    """

    sums: Array
    settings: Array
    parents: Array
    """The union-find forest of the regions."""
    ends: Array
    """The region that each end belonged to at first."""
    following: Array
    """The next end in the ring. Region r's ring starts and stops at len(ends) + r."""
    last: Array
    """The last end in each region's ring."""
    lengths: Array
    """The length of each border, or 0 once the border is gone."""
    strengths: Array
    """The edge strength of each border. The array is empty if the graph has no strengths."""
    heap: Array
    """The borders, as a binary heap ordered by their costs in `keys`."""
    keys: Array
    """The cost of the border at each position of the heap."""
    places: Array
    """The position of each border in the heap."""
    seen: Array
    """For each region, the border at which the current walk of a ring met the region, or -1."""
    slack: Array
    """For each region, the merges left and the size allowed until its costs must be updated."""
    stale: Array
    """The borders whose costs the current step must compute."""
    pairs: Array
    """The merges made so far, as in `Merges.pairs`."""


@inline
def merge_steps(state: Merging, start: int, stop: int, cost: Any) -> int:
    """Make merges `start:stop`, and return the total number of merges made so far.

    A negative step makes no merge. Step -1 - n computes the first costs of the n-th batch of
    borders.
    """
    sums = state.sums
    parents = state.parents
    ends = state.ends
    stale = state.stale
    heap = state.heap
    keys = state.keys
    places = state.places
    strengths = state.strengths
    for step in range(start, stop):
        n_stale = _link_ends(state, -1 - step) if step < 0 else _merge_cheapest(state, step)
        if n_stale < 0:
            return step
        for i in range(n_stale):
            border = stale[i]
            a = root_of(parents, ends[2 * border])
            b = root_of(parents, ends[2 * border + 1])
            state.seen[a] = state.seen[b] = -1
            strength = strengths[border] if len(strengths) else np.float32(0)
            key = cost(sums, a, b, state.lengths[border], strength, state.settings)
            _set_key(heap, keys, places, border, np.float32(key))
    return stop


@inline
def _link_ends(state: Merging, batch: int) -> int:
    """Put a batch of borders in their rings and in `stale`, and return their number."""
    ends = state.ends
    following = state.following
    last = state.last
    first = batch * _BORDERS_PER_STEP
    count = min(_BORDERS_PER_STEP, len(state.heap) - first)
    for end in range(2 * first, 2 * (first + count)):
        region = ends[end]
        following[last[region]] = end
        following[end] = len(ends) + region
        last[region] = end
        state.stale[(end >> 1) - first] = end >> 1
    return count


@inline
def _merge_cheapest(state: Merging, step: int) -> int:
    """Make one merge and list the stale borders. Return their number, or -1 if none can merge."""
    sums = state.sums
    parents = state.parents
    ends = state.ends
    following = state.following
    heap = state.heap
    keys = state.keys
    places = state.places
    last = state.last
    slack = state.slack
    lengths = state.lengths
    strengths = state.strengths
    seen = state.seen
    kept = taken = np.int32(0)
    while kept == taken and keys[0] < np.inf:
        kept = root_of(parents, ends[2 * heap[0]])
        taken = root_of(parents, ends[2 * heap[0] + 1])
        _set_key(heap, keys, places, heap[0], np.float32(np.inf))
    if kept == taken:
        return -1
    if sums[kept, 0] < sums[taken, 0]:
        kept, taken = taken, kept
    state.pairs[step, 0] = kept
    state.pairs[step, 1] = taken
    parents[taken] = kept
    for column in range(sums.shape[1]):
        sums[kept, column] += sums[taken, column]

    # Append the small region's ring to the large one's. Then walk both rings if an update is due,
    # and otherwise only the small one. The walk drops inner borders and joins duplicates.
    ring = len(ends) + kept
    joint = last[kept]
    following[joint] = following[len(ends) + taken]
    following[last[taken]] = ring
    slack[kept, 0] -= 1
    is_update_due = (slack[kept, 0] <= 0) | (sums[kept, 0] > slack[kept, 1])
    before = ring if is_update_due else np.int64(joint)
    n_stale = 0
    while following[before] != ring:
        end = following[before]
        border = np.int32(end >> 1)
        # `end ^ 1` is the other end of the same border.
        neighbour = root_of(parents, ends[end ^ 1])
        duplicate = seen[neighbour]
        if lengths[border] > 0 and neighbour != kept and duplicate < 0:
            seen[neighbour] = state.stale[n_stale] = border
            n_stale += 1
            before = end
            continue
        following[before] = following[end]
        if lengths[border] > 0:
            if duplicate >= 0:
                lengths[duplicate] += lengths[border]
                if len(strengths):
                    strengths[duplicate] += strengths[border]
            _set_key(heap, keys, places, border, np.float32(np.inf))
            lengths[border] = 0
    last[kept] = before
    if is_update_due:
        slack[kept, 0] = n_stale / _LAZY_UPDATE_BORDERS
        slack[kept, 1] = sums[kept, 0] * (1 + 1 / _LAZY_UPDATE_BORDERS)
    return n_stale


@inline
def _ward(sums: Array, a: Any, b: Any, length: Any, strength: Any, settings: Array) -> Any:
    """Return the cost that `by_ward` describes."""
    inverse_size_a = 1 / sums[a, 0]
    inverse_size_b = 1 / sums[b, 0]
    distance = 0.0
    for column in range(1, sums.shape[1]):
        mean_difference = sums[a, column] * inverse_size_a - sums[b, column] * inverse_size_b
        distance += mean_difference * mean_difference
    size = sums[a, 0] * sums[b, 0] / (sums[a, 0] + sums[b, 0])
    return size * (distance + settings[0]) / (1 + settings[1] * length)


@kernel
def by_ward(state: Merging, start: int, stop: int) -> int:
    """Merge by Ward's criterion, which is the increase in squared error.

    There are two settings, and both are 0 for Ward's own cost. The first is a squared distance that
    is added to every pair, which evens out sizes. The second is a discount for each unit of shared
    border, which smooths outlines.
    """
    return merge_steps(state, start, stop, _ward)


def merge(
    graph: RegionGraph,
    sums: Array,
    count: int = 1,
    *,
    rule: Callable[[Merging, int, int], int] = by_ward,
    settings: tuple[float, ...] = (0.0, 0.0),
) -> Merges:
    """Merge the cheapest pair of neighbours until `count` regions are left, or none can merge.

    `sums` is (n_regions + 1, columns), with the size first and row 0 unused. A pair may merge only
    if its cost is finite.
    """
    n_rows = graph.n_regions + 1
    n_borders = len(graph.pairs)
    wanted = max(graph.n_regions - count, 0) if n_borders else 0
    state = Merging(
        sums=np.array(sums, np.float64, order="C"),
        settings=np.array(settings, np.float64),
        parents=np.arange(n_rows, dtype=np.int32),
        ends=graph.pairs.reshape(-1),
        following=np.arange(2 * n_borders + n_rows, dtype=np.int32),
        last=np.arange(2 * n_borders, 2 * n_borders + n_rows, dtype=np.int32),
        lengths=graph.lengths.copy(),
        strengths=graph.strengths.copy(),
        heap=np.arange(n_borders, dtype=np.int32),
        keys=np.full(n_borders, np.inf, np.float32),
        places=np.arange(n_borders, dtype=np.int32),
        seen=np.full(n_rows, -1, np.int32),
        slack=np.zeros((n_rows, 2), np.float32),
        pairs=np.empty((wanted, 2), np.int32),
        stale=np.empty(max(n_rows, _BORDERS_PER_STEP), np.int32),
    )
    # Negative steps compute the first costs, as `merge_steps` explains.
    for batch in range(math.ceil(n_borders / _BORDERS_PER_STEP)):
        progress.report("Merging regions")
        rule(state, -1 - batch, -batch)
    done = 0
    for start in range(0, wanted, _STEPS_PER_CALL):
        progress.report("Merging regions", done / wanted)
        stop = min(start + _STEPS_PER_CALL, wanted)
        done = rule(state, start, stop)
        if done < stop:
            break
    return Merges(graph.n_regions, state.pairs[:done])


@kernel
def _set_key(heap: Array, keys: Array, places: Array, border: Any, key: Any) -> None:
    """Change a border's cost, and move the border up or down to its place in the heap."""
    place: Any = np.int64(places[border])
    while place > 0 and keys[(place - 1) >> 1] > key:
        parent = (place - 1) >> 1
        heap[place] = heap[parent]
        keys[place] = keys[parent]
        places[heap[place]] = place
        place = parent
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        child += keys[min(child + 1, len(heap) - 1)] < keys[child]
        if keys[child] >= key:
            break
        heap[place] = heap[child]
        keys[place] = keys[child]
        places[heap[place]] = place
        place = child
    heap[place] = border
    keys[place] = key
    places[border] = place
