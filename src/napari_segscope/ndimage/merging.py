"""Greedy merging of neighbouring regions, cheapest first, kept as a sequence to cut anywhere.

A cost is an `@inline` function of `(sums, a, b, length, strength, settings)`. `sums` has a row a
region of anything that adds up when regions merge, with the size first; `length` and `strength`
are those of the border between `a` and `b`. A two-line kernel turns it into a rule for `merge`:
see `by_ward`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.connectivity import root_of
from napari_segscope.ndimage.region_graph import RegionGraph

_STEPS_PER_CALL = 2**14
_BORDERS_PER_STEP = 2**19

# Pricing all of a large region's borders each time it takes in a speck would be quadratic. With
# more borders than this, that waits until it has grown by this fraction or merged often enough.
_PATIENCE = 64


@dataclass(frozen=True, eq=False)
class Merges:
    """The order in which regions 1 to `n_regions` merged."""

    n_regions: int
    pairs: Array
    """(merges, 2) int32: the region that was kept, and the one that it took in."""
    costs: Array

    @property
    def fewest(self) -> int:
        """How many regions are left after the last merge."""
        return self.n_regions - len(self.pairs)

    def cut(self, count: int = 0) -> Array:
        """Each region's new label when `count` are left, or as near to that as the merges go.

        The result is an int32 look-up table that keeps 0. Labels run from 1 without gaps, in the
        order of their first region.
        """
        return _replay(self.pairs[: max(self.n_regions - count, 0)], self.n_regions)


class Merging(NamedTuple):
    """A merge in progress. Border e has the ends 2e and 2e + 1, each in its region's ring."""

    sums: Array
    settings: Array
    smaller_than: float
    parents: Array
    ends: Array
    """The region that each end belonged to at first."""
    following: Array
    """The next end in the ring. Region r's ring starts and stops at len(ends) + r."""
    last: Array
    lengths: Array
    """Of each border; 0 once it is gone."""
    strengths: Array
    heap: Array
    """Borders, as a binary heap by `keys`."""
    keys: Array
    places: Array
    """Where each border is in the heap."""
    seen: Array
    """For each region, the border at which the current walk met it."""
    slack: Array
    """For each region, how many more merges and what size it may reach unpriced."""
    pairs: Array
    costs: Array


@inline
def merge_steps(state: Merging, start: int, stop: int, cost: Any) -> int:
    """Make merges `start:stop`, and return the number reached. Negative steps price the borders."""
    sums, parents, ends = state.sums, state.parents, state.ends
    stale = np.empty(len(state.heap), np.int32)
    for step in range(start, stop):
        n_stale = _merge_cheapest(state, step, stale)
        if n_stale < 0:
            return step
        for i in range(n_stale):
            border = stale[i]
            a, b = root_of(parents, ends[2 * border]), root_of(parents, ends[2 * border + 1])
            price = np.inf
            if min(sums[a, 0], sums[b, 0]) < state.smaller_than:
                length, strength = state.lengths[border], state.strengths[border]
                price = cost(sums, a, b, length, strength, state.settings)
            _set_key(state.heap, state.keys, state.places, np.int64(border), np.float32(price))
    return stop


@inline
def mean_distance(sums: Array, a: Any, b: Any) -> Any:
    """The squared distance between two regions' means, where `sums` is size and channel sums."""
    per_a, per_b, total = 1 / sums[a, 0], 1 / sums[b, 0], 0.0
    for column in range(1, sums.shape[1]):
        total += (sums[a, column] * per_a - sums[b, column] * per_b) ** 2
    return total


@inline
def _ward(sums: Array, a: Any, b: Any, length: Any, strength: Any, settings: Array) -> Any:
    size = sums[a, 0] * sums[b, 0] / (sums[a, 0] + sums[b, 0])
    return size * (mean_distance(sums, a, b) + settings[0]) / (1 + settings[1] * length)


@kernel
def by_ward(state: Merging, start: int, stop: int) -> int:
    """The rise in squared error.

    Two settings, both 0 for Ward's own cost: a squared distance added to every pair, which evens
    out sizes, and a discount for each unit of shared border, which smooths outlines.
    """
    return merge_steps(state, start, stop, _ward)


@inline
def _nearest(sums: Array, a: Any, b: Any, length: Any, strength: Any, settings: Array) -> Any:
    return mean_distance(sums, a, b)


@kernel
def by_nearest_mean(state: Merging, start: int, stop: int) -> int:
    """The squared distance between the means, whatever the sizes."""
    return merge_steps(state, start, stop, _nearest)


def merge(
    graph: RegionGraph,
    sums: Array,
    count: int = 1,
    *,
    rule: Callable[[Merging, int, int], int] = by_ward,
    settings: tuple[float, ...] = (0.0, 0.0),
    smaller_than: float = np.inf,
) -> Merges:
    """Merge the cheapest pair of neighbours until `count` regions are left, or no pair is.

    `sums` is (n_regions + 1, columns), with the size first and row 0 unused. A pair may merge only
    if its cost is finite and one of the two is `smaller_than` that size.
    """
    n_rows, n_borders = graph.n_regions + 1, len(graph.pairs)
    wanted = max(graph.n_regions - count, 0) if n_borders else 0
    state = Merging(
        sums=np.array(sums, np.float64, order="C"),
        settings=np.array(settings, np.float64),
        smaller_than=float(smaller_than),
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
        costs=np.empty(wanted, np.float32),
    )
    for step in range(-1, -n_borders // _BORDERS_PER_STEP - 1, -1):
        progress.report("Merging regions")
        rule(state, step, step + 1)
    done = 0
    for start in range(0, wanted, _STEPS_PER_CALL):
        progress.report("Merging regions", done / wanted)
        stop = min(start + _STEPS_PER_CALL, wanted)
        if (done := rule(state, start, stop)) < stop:
            break
    return Merges(graph.n_regions, state.pairs[:done], state.costs[:done])


@kernel
def _merge_cheapest(state: Merging, step: int, stale: Array) -> int:
    """Make one merge, and list the borders to price anew. Returns their number, or -1 to stop."""
    sums, parents, ends, following = state.sums, state.parents, state.ends, state.following
    heap, keys, places, last, slack = state.heap, state.keys, state.places, state.last, state.slack
    lengths = state.lengths
    if step < 0:
        first = ~step * _BORDERS_PER_STEP
        count = min(_BORDERS_PER_STEP, len(heap) - first)
        for end in range(2 * first, 2 * (first + count)):
            region = ends[end]
            following[last[region]], following[end], last[region] = end, len(ends) + region, end
            stale[(end >> 1) - first] = end >> 1
        return count
    while True:
        border, price = heap[0], keys[0]
        if price == np.inf:
            return -1
        kept, taken = root_of(parents, ends[2 * border]), root_of(parents, ends[2 * border + 1])
        _set_key(heap, keys, places, np.int64(border), np.float32(np.inf))
        if sums[kept, 0] < sums[taken, 0]:
            kept, taken = taken, kept
        if kept != taken and sums[taken, 0] < state.smaller_than:
            break
    state.pairs[step, 0], state.pairs[step, 1], state.costs[step] = kept, taken, price
    parents[taken] = kept
    for column in range(sums.shape[1]):
        sums[kept, column] += sums[taken, column]

    # Hang the small ring on the end of the large one, and walk either both or just the small one.
    ring, joint = len(ends) + kept, last[kept]
    following[joint], following[last[taken]] = following[len(ends) + taken], ring
    slack[kept, 0] -= 1
    whole = slack[kept, 0] <= 0 or sums[kept, 0] > slack[kept, 1]
    before, n_stale, seen = ring if whole else np.int64(joint), 0, state.seen
    while following[before] != ring:
        end = following[before]
        border, neighbour = end >> 1, root_of(parents, ends[end ^ 1])
        twin = seen[neighbour]
        if lengths[border] > 0 and neighbour != kept and twin < 0:
            seen[neighbour] = stale[n_stale] = border
            n_stale += 1
            before = end
            continue
        following[before] = following[end]
        if lengths[border] > 0:
            if twin >= 0:
                lengths[twin] += lengths[border]
                state.strengths[twin] += state.strengths[border]
            _set_key(heap, keys, places, np.int64(border), np.float32(np.inf))
            lengths[border] = 0
    last[kept] = before
    for i in range(n_stale):
        seen[root_of(parents, ends[2 * stale[i]])] = -1
        seen[root_of(parents, ends[2 * stale[i] + 1])] = -1
    if whole:
        slack[kept, 0], slack[kept, 1] = n_stale / _PATIENCE, sums[kept, 0] * (1 + 1 / _PATIENCE)
    return n_stale


@kernel
def _set_key(heap: Array, keys: Array, places: Array, border: Any, key: Any) -> None:
    place: Any = np.int64(places[border])
    while place > 0 and keys[(place - 1) >> 1] > key:
        parent = (place - 1) >> 1
        heap[place], keys[place] = heap[parent], keys[parent]
        places[heap[place]] = place
        place = parent
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        child += keys[min(child + 1, len(heap) - 1)] < keys[child]
        if keys[child] >= key:
            break
        heap[place], keys[place] = heap[child], keys[child]
        places[heap[place]] = place
        place = child
    heap[place], keys[place], places[border] = border, key, place


@kernel
def _replay(pairs: Array, n_regions: int) -> Array:
    roots = np.empty(n_regions + 1, np.int32)
    for region in range(len(roots)):
        roots[region] = region
    for step in range(len(pairs) - 1, -1, -1):
        roots[pairs[step, 1]] = roots[pairs[step, 0]]
    numbers, count = np.zeros(n_regions + 1, np.int32), 0
    for region in range(1, len(roots)):
        if numbers[roots[region]] == 0:
            count += 1
            numbers[roots[region]] = count
        roots[region] = numbers[roots[region]]
    return roots
