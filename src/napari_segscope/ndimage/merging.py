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
from napari_segscope.ndimage.connectivity import number_groups, root_of
from napari_segscope.ndimage.region_graph import RegionGraph

_STEPS_PER_CALL = 2**14
_BORDERS_PER_STEP = 2**14

# Pricing all of a large region's borders each time it takes in a speck would be quadratic. With
# more borders than this, that waits until it has grown by this fraction or merged often enough.
_PATIENCE = 64


@dataclass(frozen=True, eq=False)
class Merges:
    """The order in which regions 1 to `n_regions` merged."""

    n_regions: int
    pairs: Array
    """(merges, 2) int32: the region that was kept, and the one that it took in."""

    @property
    def fewest(self) -> int:
        """How many regions are left after the last merge."""
        return self.n_regions - len(self.pairs)

    def cut(self, count: int = 0) -> Array:
        """Each region's new label when `count` are left, or as near to that as the merges go.

        The result is an int32 look-up table that keeps 0. Labels run from 1 without gaps, in the
        order of their first region.
        """
        kept, taken = self.pairs[: max(self.n_regions - count, 0)].T
        roots = np.arange(self.n_regions + 1, dtype=np.int32)
        roots[taken] = kept
        while (roots != (above := roots[roots])).any():
            roots = above
        return number_groups(roots)[0]


class Merging(NamedTuple):
    """A merge in progress. Border e has the ends 2e and 2e + 1, each in its region's ring."""

    sums: Array
    settings: Array
    parents: Array
    ends: Array
    """The region that each end belonged to at first."""
    following: Array
    """The next end in the ring. Region r's ring starts and stops at len(ends) + r."""
    last: Array
    lengths: Array
    """Of each border; 0 once it is gone."""
    strengths: Array
    """Empty if the graph has none."""
    heap: Array
    """Borders, as a binary heap by `keys`."""
    keys: Array
    places: Array
    """Where each border is in the heap."""
    seen: Array
    """For each region, the border at which the current walk met it."""
    slack: Array
    """For each region, how many more merges and what size it may reach unpriced."""
    stale: Array
    """The borders that the current step has to price."""
    pairs: Array


@inline
def merge_steps(state: Merging, start: int, stop: int, cost: Any) -> int:
    """Make merges `start:stop`, and return the number reached. Negative steps price the borders."""
    sums = state.sums
    parents = state.parents
    ends = state.ends
    stale = state.stale
    heap = state.heap
    keys = state.keys
    places = state.places
    strengths = state.strengths
    for step in range(start, stop):
        n_stale = _link_ends(state, ~step) if step < 0 else _merge_cheapest(state, step)
        if n_stale < 0:
            return step
        for i in range(n_stale):
            border = stale[i]
            a = root_of(parents, ends[2 * border])
            b = root_of(parents, ends[2 * border + 1])
            state.seen[a] = state.seen[b] = -1
            strength = strengths[border] if len(strengths) else np.float32(0)
            price = cost(sums, a, b, state.lengths[border], strength, state.settings)
            _set_key(heap, keys, places, border, np.float32(price))
    return stop


@inline
def _link_ends(state: Merging, batch: int) -> int:
    """Put a batch of borders in their rings and in `stale`. Returns their number."""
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
    """Make one merge, and list the borders to price anew. Returns their number, or -1 to stop."""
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

    # Hang the small ring on the end of the large one, and walk either both or just the small one.
    ring = len(ends) + kept
    joint = last[kept]
    following[joint] = following[len(ends) + taken]
    following[last[taken]] = ring
    slack[kept, 0] -= 1
    whole = (slack[kept, 0] <= 0) | (sums[kept, 0] > slack[kept, 1])
    before = ring if whole else np.int64(joint)
    n_stale = 0
    while following[before] != ring:
        end = following[before]
        border = np.int32(end >> 1)
        neighbour = root_of(parents, ends[end ^ 1])
        twin = seen[neighbour]
        if lengths[border] > 0 and neighbour != kept and twin < 0:
            seen[neighbour] = state.stale[n_stale] = border
            n_stale += 1
            before = end
            continue
        following[before] = following[end]
        if lengths[border] > 0:
            if twin >= 0:
                lengths[twin] += lengths[border]
                if len(strengths):
                    strengths[twin] += strengths[border]
            _set_key(heap, keys, places, border, np.float32(np.inf))
            lengths[border] = 0
    last[kept] = before
    if whole:
        slack[kept, 0] = n_stale / _PATIENCE
        slack[kept, 1] = sums[kept, 0] * (1 + 1 / _PATIENCE)
    return n_stale


@inline
def _ward(sums: Array, a: Any, b: Any, length: Any, strength: Any, settings: Array) -> Any:
    per_a = 1 / sums[a, 0]
    per_b = 1 / sums[b, 0]
    distance = 0.0
    for column in range(1, sums.shape[1]):
        apart = sums[a, column] * per_a - sums[b, column] * per_b
        distance += apart * apart
    size = sums[a, 0] * sums[b, 0] / (sums[a, 0] + sums[b, 0])
    return size * (distance + settings[0]) / (1 + settings[1] * length)


@kernel
def by_ward(state: Merging, start: int, stop: int) -> int:
    """The rise in squared error.

    Two settings, both 0 for Ward's own cost: a squared distance added to every pair, which evens
    out sizes, and a discount for each unit of shared border, which smooths outlines.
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
    """Merge the cheapest pair of neighbours until `count` regions are left, or no pair is.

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
    for step in range(-1, -n_borders // _BORDERS_PER_STEP - 1, -1):
        progress.report("Merging regions")
        rule(state, step, step + 1)
    done = 0
    for start in range(0, wanted, _STEPS_PER_CALL):
        progress.report("Merging regions", done / wanted)
        stop = min(start + _STEPS_PER_CALL, wanted)
        if (done := rule(state, start, stop)) < stop:
            break
    return Merges(graph.n_regions, state.pairs[:done])


@kernel
def _set_key(heap: Array, keys: Array, places: Array, border: Any, key: Any) -> None:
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
