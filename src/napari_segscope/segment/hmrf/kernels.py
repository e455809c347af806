"""The kernels of an HMRF pass, and of the region level of `region_fcm`.

The pixels are processed as vectors of `WIDTH` lanes, with one pixel in each lane.

A class without membership anywhere in a pixel's window has no prior there, and so stays at 0.
`update` therefore keeps track of which classes each vector holds and skips the others, which leaves
little to do away from the borders between classes. It takes a batch of vectors at a time, each in a
slot, and lists the (class, slot) pairs that matter. Every step is then one long loop over that
list, without branches for the processor to guess.

At the region level, all pixels of a superpixel with a dominant label get the same memberships.

A "plane" is a flat array with one value for each pixel. The "terms" of a pixel are those of
`layout.expand`. A class's "support" at a pixel is the weighted sum of the neighbours' memberships.
Its "score" is the membership before normalising: exp(-cost) times the squared support. A pixel's
"owner" is its superpixel, and a "run" is a stretch of one superpixel within one vector.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.simd import (
    WIDTH,
    decay,
    gather,
    if_less,
    load,
    ramp,
    repeat,
    store,
    store_first,
    total,
    zero_planes,
)
from napari_segscope.segment.hmrf.layout import Runs, expand

# A pixel's role is one of these two values, or else the index of the class that is painted on it.
OUTSIDE = -2
FREE = -1
# This value of `Memberships.present` has all its bits set.
EVERY_CLASS = -1

# A membership below this share of the pixel's largest becomes 0.
NEGLIGIBLE = 1e-3
# A pixel has this weight in its own prior, so that a pixel without neighbours has a prior too.
OWN_WEIGHT = 1e-3

# A batch holds this many vectors.
_SLOTS = 32
# A weighted sum of the neighbours' memberships below this becomes 0.
_NO_SUPPORT = 1e-7
# These index the rows of `Batch.pixels`.
_ROLE, _LOWEST_COST, _BEST_SCORE, _SCORE_SUM, _LABEL, _N_ROWS = range(6)


f32 = np.float32

# A superpixel's membership below this share of its largest becomes 0.
NEGLIGIBLE_IN_REGION = 1e-2


class Memberships(NamedTuple):
    """The memberships of all pixels, with a summary of which classes each vector holds."""

    planes: Array
    """The (K, length) float32 memberships."""
    present: Array
    """An int64 for each vector. If class k has any membership there, bit k % 64 is set."""


class Prior(NamedTuple):
    """The spatial prior, in which neighbours vote. Without `owners` it is the Potts prior."""

    offsets: Array
    reaches: Array
    """The classes that may have a prior in each vector, as bits like `Memberships.present`."""
    weights: Array
    """The (offsets, length) weights of the neighbours, or (offsets, 1) for the Potts prior."""
    owners: Array
    """Each pixel's superpixel."""
    floor: Any
    """The support that every class has everywhere."""


class Batch(NamedTuple):
    """The scratch space of `update`. Its planes have one vector for each slot."""

    pairs: Array
    """The (class, slot) of each piece of work, class by class."""
    terms: Array
    scores: Array
    supports: Array
    pixels: Array
    """Each pixel's role, its lowest cost, its best score, the sum of its scores, and its label."""
    sums: Array
    """The (K, (terms + 1) * WIDTH) class sums of one batch, which is small enough for float32."""
    wanted: Array
    """For each slot, the bits of the classes whose memberships are to be computed."""
    held: Array
    """For each slot, the bits of the classes that have memberships there."""

    @classmethod
    def of(cls, n_classes: int, n_terms: int) -> Self:
        """Allocate the scratch space for so many classes and terms."""
        pairs = np.zeros((n_classes * _SLOTS + 1, 2), np.uint32)
        planes = zero_planes(2 * n_classes + _N_ROWS + n_terms, _SLOTS * WIDTH)
        scores = planes[:n_classes]
        supports = planes[n_classes : 2 * n_classes]
        pixels = planes[2 * n_classes : -n_terms]
        terms = planes[-n_terms:]
        sums = zero_planes(n_classes, (n_terms + 1) * WIDTH)
        return cls(pairs, terms, scores, supports, pixels, sums, *np.zeros((2, _SLOTS), np.int64))


@kernel
def has_class(bits: Any, k: Any) -> Any:
    """Return 1 if bits like those of `Memberships.present` allow for class k, else 0."""
    return (bits >> (k & 63)) & 1


@kernel
def equals(labels: Any, label: Any) -> Any:
    """Return 1 in the lanes that hold `label`, and 0 in the others."""
    return if_less((labels - label) * (labels - label), 0.5, 1, 0)


@kernel
def update(
    starts: Array,
    guide: Array,
    values: Array,
    costs: Array,
    regional: Array,
    prior: Prior,
    roles: Array,
    old: Memberships,
    new: Memberships,
    labels: Array,
    batch: Batch,
    sums: Array,
) -> int:
    """Compute `new` memberships and labels from the `old`, and return how many labels changed.

    The `costs` apply to the values of the `guide`. Each class's `sums` gain the terms of the
    `values`, weighted by membership, and in the last column its label count.

    `starts` holds the first pixel of each vector to update. `regional` is the (K, superpixels + 1)
    cost of each superpixel, which is added to that of its pixels.
    """
    # The explicit vectors save 9 s on a photograph of 12 million pixels.
    n_classes = len(costs)
    changed = repeat(0)
    pairs = batch.pairs
    pixels = batch.pixels
    planes = new.planes
    present = new.present
    wanted = batch.wanted
    held = batch.held
    for first in range(0, len(starts), _SLOTS):
        places = starts[first : first + _SLOTS]
        for slot in range(len(places)):
            at = places[slot]
            lanes = slot * WIDTH
            reach = prior.reaches[at // WIDTH]
            before = present[at // WIDTH]
            # If only one class is in reach and the same was true two passes ago, `new` holds the
            # result already. `bits & (bits - 1)` is 0 if at most one bit is set.
            settled = (n_classes <= 64) & (reach & (reach - 1) == 0) & (before == reach)
            wanted[slot] = 0 if settled else reach
            held[slot] = 0 if settled else before
            present[at // WIDTH] = before if settled else 0
            expand(guide, at, batch.terms, lanes)
            role = load(roles, 0, at)
            store(pixels, _ROLE, lanes, role)
            store(pixels, _LOWEST_COST, lanes, repeat(np.inf))
            store(pixels, _BEST_SCORE, lanes, repeat(0))
            store(pixels, _SCORE_SUM, lanes, if_less(role, FREE, 1, 0))
            store(pixels, _LABEL, lanes, load(labels, 0, at))
        # The memberships from two passes ago are cleared.
        for i in range(_list_pairs(held, len(places), n_classes, pairs)):
            store(planes, pairs[i, 0], places[pairs[i, 1]], repeat(0))

        count = _list_pairs(wanted, len(places), n_classes, pairs)
        if len(prior.owners):
            count = _find_supports(count, places, prior, old.planes, batch)
        _find_costs(count, places, costs, regional, prior, old.planes, batch)
        for i in range(_find_scores(count, batch)):
            k = pairs[i, 0]
            at = places[pairs[i, 1]]
            lanes = pairs[i, 1] * WIDTH
            store(
                planes, k, at, load(batch.scores, k, lanes) * (1 / load(pixels, _SCORE_SUM, lanes))
            )
            present[at // WIDTH] |= 1 << (k & 63)

        for slot in range(len(places)):
            at = places[slot]
            label = load(pixels, _LABEL, slot * WIDTH)
            changed += 1 - equals(load(labels, 0, at), label)
            store(labels, 0, at, label)
            held[slot] = present[at // WIDTH]
            if guide is not values:
                expand(values, at, batch.terms, slot * WIDTH)
        _tally(_list_pairs(held, len(places), n_classes, pairs), places, planes, batch, sums)
    return int(total(changed))


@kernel
def _list_pairs(bits: Array, n_slots: int, n_classes: int, pairs: Array) -> int:
    """List the (class, slot) of every bit that is set, class by class; return their number."""
    anywhere = 0
    count = 0
    for slot in range(n_slots):
        anywhere |= bits[slot]
    for k in range(n_classes):
        if has_class(anywhere, k):
            for slot in range(n_slots):
                pairs[np.uint64(count), 0] = k
                pairs[np.uint64(count), 1] = slot
                count += has_class(bits[slot], k)
    return count


@kernel
def _find_supports(count: int, places: Array, prior: Prior, shares: Array, batch: Batch) -> int:
    """Sum the neighbours' weighted memberships, and return how many pairs have any.

    Those pairs are moved to the front of the list.
    """
    pairs = batch.pairs
    weights = prior.weights
    n_supported = 0
    for i in range(count):
        k = pairs[i, 0]
        slot = pairs[i, 1]
        at = places[slot]
        ahead = repeat(0)
        behind = repeat(0)
        for j in range(len(prior.offsets)):
            step = prior.offsets[j]
            ahead += load(weights, j, at) * load(shares, k, at + step)
            behind += load(weights, j, at - step) * load(shares, k, at - step)
        support = ahead + behind + OWN_WEIGHT * load(shares, k, at) + prior.floor
        support = if_less(support, _NO_SUPPORT, 0, support)
        store(batch.supports, k, slot * WIDTH, support)
        pairs[n_supported, 0] = k
        pairs[n_supported, 1] = slot
        n_supported += total(support) > 0
    return n_supported


@kernel
def _find_costs(
    count: int,
    places: Array,
    costs: Array,
    regional: Array,
    prior: Prior,
    shares: Array,
    batch: Batch,
) -> None:
    """Put each pair's cost in `batch.scores`. The cost includes the Potts prior."""
    pairs, terms, scores, supports, pixels = batch[:5]
    for i in range(count):
        k = pairs[i, 0]
        at = places[pairs[i, 1]]
        lanes = pairs[i, 1] * WIDTH
        cost = repeat(0)
        for term in range(len(terms)):
            cost += load(terms, term, lanes) * costs[k, term]
        if len(prior.owners):
            cost += gather(regional, k, prior.owners, at)
            cost = if_less(0, load(supports, k, lanes), cost, 1e30)
        else:
            for j in range(len(prior.offsets)):
                step = prior.offsets[j]
                votes = load(shares, k, at + step) + load(shares, k, at - step)
                cost -= votes * prior.weights[j, 0]
            store(supports, k, lanes, repeat(1))
        # A painted pixel always gets its painted class.
        cost -= equals(load(pixels, _ROLE, lanes), k) * 1e30
        lowest = load(pixels, _LOWEST_COST, lanes)
        store(pixels, _LOWEST_COST, lanes, if_less(cost, lowest, cost, lowest))
        store(scores, k, lanes, cost)


@kernel
def _find_scores(count: int, batch: Batch) -> int:
    """Turn costs into scores and labels, and return how many pairs are not negligible.

    Those pairs are moved to the front of the list.
    """
    pairs, _, scores, supports, pixels = batch[:5]
    n_significant = 0
    for i in range(count):
        k = pairs[i, 0]
        lanes = pairs[i, 1] * WIDTH
        support = load(supports, k, lanes)
        best = load(pixels, _BEST_SCORE, lanes)
        score = decay(load(scores, k, lanes) - load(pixels, _LOWEST_COST, lanes)) * (
            support * support
        )
        score = if_less(load(pixels, _ROLE, lanes), FREE, 0, score)
        store(pixels, _LABEL, lanes, if_less(best, score, k, load(pixels, _LABEL, lanes)))
        store(pixels, _BEST_SCORE, lanes, if_less(best, score, score, best))
        store(scores, k, lanes, score)
    for i in range(count):
        k = pairs[i, 0]
        slot = pairs[i, 1]
        lanes = pairs[i, 1] * WIDTH
        score = load(scores, k, lanes)
        score = if_less(score, load(pixels, _BEST_SCORE, lanes) * NEGLIGIBLE, 0, score)
        store(pixels, _SCORE_SUM, lanes, load(pixels, _SCORE_SUM, lanes) + score)
        store(scores, k, lanes, score)
        pairs[n_significant, 0] = k
        pairs[n_significant, 1] = slot
        n_significant += total(score) > 0
    return n_significant


@kernel
def _tally(count: int, places: Array, shares: Array, batch: Batch, sums: Array) -> None:
    """Add each pair to its class's `sums`."""
    pairs, terms, _, _, pixels, partial = batch[:6]
    last = len(terms) * WIDTH
    for i in range(count):
        k = pairs[i, 0]
        lanes = pairs[i, 1] * WIDTH
        share = load(shares, k, places[pairs[i, 1]])
        for term in range(len(terms)):
            place = term * WIDTH
            store(partial, k, place, load(partial, k, place) + share * load(terms, term, lanes))
        store(partial, k, last, load(partial, k, last) + equals(load(pixels, _LABEL, lanes), k))
        if i + 1 == count or pairs[i + 1, 0] != k:
            for term in range(len(terms) + 1):
                sums[k, term] += total(load(partial, k, term * WIDTH))
                store(partial, k, term * WIDTH, repeat(0))


def sharing_scratch(n_classes: int, n_runs: int) -> tuple[Array, ...]:
    """Allocate the scratch space of `share_within_superpixels`, for so many runs in all."""
    by_class = np.empty(n_classes, np.int64), np.empty(n_classes, f32)
    return *by_class, np.empty(n_runs + 1, np.int64), np.empty(n_runs + 1, np.uint32)


@inline
def _list_runs(bits: Array, n_runs: int, k: Any, every: Any, chosen: Array) -> int:
    """List the runs whose `bits` have class k, or all runs if `every` is set. Return the count."""
    count = 0
    for run in range(n_runs):
        chosen[np.uint64(count)] = run
        count += has_class(bits[run], k) | every
    return count


@kernel
def share_within_superpixels(
    runs: Runs,
    contributions: Array,
    labels: Array,
    shares: Memberships,
    added: Array,
    scratch: tuple[Array, ...],
    dominance: float,
    start: int,
    stop: int,
) -> None:
    """Give the pixels of each superpixel with a dominant label its region-level memberships.

    The bits that this adds to `shares.present` are set in `added` instead.
    """
    # The explicit vectors save 1 s on a photograph of 12 million pixels.
    first = runs.first
    planes, present = shares
    classes, regional, bits, chosen = scratch
    starts = runs.starts
    lengths = runs.lengths
    for owner in range(start, stop):
        base = np.uint32(first[owner])
        n_runs = first[owner + 1] - first[owner]
        class_bits = 0
        size = 0
        count = 0
        for run in range(n_runs):
            bits[run] = present[starts[base + np.uint32(run)] // np.uint32(WIDTH)]
            class_bits |= bits[run]
            size += lengths[base + np.uint32(run)]
        # A superpixel with only one class has nothing to share.
        if len(planes) <= 64 and class_bits & (class_bits - 1) == 0:
            continue
        most_votes = f32(0)
        largest = f32(0)
        membership_sum = f32(0)
        for k in range(len(planes)):
            if not has_class(class_bits, k):
                continue
            weighted = repeat(0)
            votes = repeat(0)
            for i in range(_list_runs(bits, n_runs, k, 0, chosen)):
                at = starts[base + chosen[i]]
                own = if_less(ramp(), lengths[base + chosen[i]], 1, 0)
                weighted += own * load(contributions, 0, at) * load(planes, k, at)
                votes += own * equals(load(labels, 0, at), k)
            classes[count] = k
            regional[count] = total(weighted)
            most_votes = max(most_votes, total(votes))
            largest = max(largest, regional[count])
            # A class without membership here had its bit from a neighbouring superpixel in the same
            # vector.
            count += regional[count] > 0
        if count == 1 or most_votes <= dominance * size:
            continue
        for i in range(count):
            regional[i] *= regional[i] >= NEGLIGIBLE_IN_REGION * largest
            membership_sum += regional[i]
        for i in range(count):
            k = classes[i]
            share = regional[i] / membership_sum
            for j in range(_list_runs(bits, n_runs, k, share > 0, chosen)):
                at = starts[base + chosen[j]]
                store_first(planes, k, at, repeat(share), lengths[base + chosen[j]])
                added[at // np.uint32(WIDTH)] |= 1 << (k & 63)
