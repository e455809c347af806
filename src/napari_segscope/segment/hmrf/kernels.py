"""The kernel of an HMRF pass.

A class without membership anywhere in a pixel's window has no prior there, and so stays at 0. The
kernel therefore keeps track of which classes each set of lanes holds and skips the others, which
leaves little to do away from the borders between classes.

It takes a batch of sets at a time, each in a slot, and lists the (class, slot) pairs that matter.
Every step is then one long loop over that list, without branches for the processor to guess.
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
from napari_segscope.segment.hmrf.layout import Stretches, expand

OUTSIDE = -2
FREE = -1
"""A pixel's role, unless that is the index of the class painted on it."""
EVERY_CLASS = -1

NEGLIGIBLE = 1e-3
"""A membership below this share of the pixel's largest becomes 0."""
OWN_WEIGHT = 1e-3
"""A pixel's say in its own prior, which leaves one without neighbours a prior at all."""

_SLOTS = 32
_NO_SUPPORT = 1e-7
_ROLE, _LEAST, _BEST, _WHOLE, _LABEL, _N_ROWS = range(6)


f32 = np.float32

NEGLIGIBLE_IN_REGION = 1e-2
"""A superpixel's membership below this share of its largest becomes 0."""


class Shares(NamedTuple):
    """Memberships."""

    planes: Array
    """(K, length) float32."""
    present: Array
    """An int64 for each set of lanes. Where class k has any membership, bit k % 64 is set."""


class Prior(NamedTuple):
    """How neighbours vote. Without `owners` it is the Potts prior."""

    offsets: Array
    reaches: Array
    """Like `Shares.present`, for the classes that may have a prior in each set of lanes."""
    weights: Array
    """(offsets, length), or (offsets, 1) for the Potts prior."""
    owners: Array
    floor: Any
    """Support that every class has everywhere."""


class Batch(NamedTuple):
    """Room to work in. Its planes have a set of lanes for each slot."""

    pairs: Array
    """The (class, slot) of each piece of work, class by class."""
    terms: Array
    scores: Array
    supports: Array
    pixels: Array
    """Each pixel's role and, over its classes, the least cost, best score, sum and label."""
    sums: Array
    """(K, (terms + 1) * WIDTH): the class sums of one batch, few enough for float32."""
    wanted: Array
    """For each slot, like `Shares.present`: the classes to work out."""
    held: Array
    """Likewise, those that it holds."""

    @classmethod
    def of(cls, n_classes: int, n_terms: int) -> Self:
        """Room for so many classes and terms."""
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
    """1 if bits like those of `Shares.present` allow for class k, else 0."""
    return (bits >> (k & 63)) & 1


@kernel
def equals(labels: Any, label: Any) -> Any:
    """1 in the lanes that hold `label`, else 0."""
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
    old: Shares,
    new: Shares,
    labels: Array,
    batch: Batch,
    sums: Array,
) -> int:
    """Work out `new` memberships and labels from the `old`; return how many labels changed.

    The `costs` are those of the `guide`. Each class's `sums` gain the terms of the `values`,
    weighted by membership, and in the last column its label count.
    """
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
            # One class in reach, and the same as two passes ago: `new` holds it already.
            settled = (n_classes <= 64) & (reach & (reach - 1) == 0) & (before == reach)
            wanted[slot], held[slot] = (0, 0) if settled else (reach, before)
            present[at // WIDTH] = before if settled else 0
            expand(guide, at, batch.terms, lanes)
            role = load(roles, 0, at)
            store(pixels, _ROLE, lanes, role)
            store(pixels, _LEAST, lanes, repeat(np.inf))
            store(pixels, _BEST, lanes, repeat(0))
            store(pixels, _WHOLE, lanes, if_less(role, FREE, 1, 0))
            store(pixels, _LABEL, lanes, load(labels, 0, at))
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
            store(planes, k, at, load(batch.scores, k, lanes) * (1 / load(pixels, _WHOLE, lanes)))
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
    anywhere = count = 0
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
    """Sum the neighbours' weighted memberships. Keep the pairs with any; return their number."""
    pairs = batch.pairs
    weights = prior.weights
    kept = 0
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
        pairs[kept, 0] = k
        pairs[kept, 1] = slot
        kept += total(support) > 0
    return kept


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
    """Put each pair's cost in `batch.scores`. The Potts prior is a part of it."""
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
        cost -= equals(load(pixels, _ROLE, lanes), k) * 1e30
        least = load(pixels, _LEAST, lanes)
        store(pixels, _LEAST, lanes, if_less(cost, least, cost, least))
        store(scores, k, lanes, cost)


@kernel
def _find_scores(count: int, batch: Batch) -> int:
    """Turn costs into scores and labels. Keep the pairs that count; return their number."""
    pairs, _, scores, supports, pixels = batch[:5]
    kept = 0
    for i in range(count):
        k = pairs[i, 0]
        lanes = pairs[i, 1] * WIDTH
        support = load(supports, k, lanes)
        best = load(pixels, _BEST, lanes)
        score = decay(load(scores, k, lanes) - load(pixels, _LEAST, lanes)) * (support * support)
        score = if_less(load(pixels, _ROLE, lanes), FREE, 0, score)
        store(pixels, _LABEL, lanes, if_less(best, score, k, load(pixels, _LABEL, lanes)))
        store(pixels, _BEST, lanes, if_less(best, score, score, best))
        store(scores, k, lanes, score)
    for i in range(count):
        k = pairs[i, 0]
        slot = pairs[i, 1]
        lanes = pairs[i, 1] * WIDTH
        score = load(scores, k, lanes)
        score = if_less(score, load(pixels, _BEST, lanes) * NEGLIGIBLE, 0, score)
        store(pixels, _WHOLE, lanes, load(pixels, _WHOLE, lanes) + score)
        store(scores, k, lanes, score)
        pairs[kept, 0] = k
        pairs[kept, 1] = slot
        kept += total(score) > 0
    return kept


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


def room_to_share(n_classes: int, n_stretches: int) -> tuple[Array, ...]:
    """What `share_within_superpixels` works in, for superpixels with so many stretches in all."""
    by_class = np.empty(n_classes, np.int64), np.empty(n_classes, f32)
    return *by_class, np.empty(n_stretches + 1, np.int64), np.empty(n_stretches + 1, np.uint32)


@inline
def _choose(bits: Array, n_runs: int, k: Any, every: Any, chosen: Array) -> int:
    """List the runs whose `bits` have class k, or `every` one."""
    count = 0
    for run in range(n_runs):
        chosen[np.uint64(count)] = run
        count += has_class(bits[run], k) | every
    return count


@kernel
def share_within_superpixels(
    stretches: Stretches,
    contributions: Array,
    labels: Array,
    shares: Shares,
    added: Array,
    room: tuple[Array, ...],
    dominance: float,
    start: int,
    stop: int,
) -> None:
    """Give the pixels of each superpixel with a dominant label its region-level memberships.

    The bits that this adds to `shares.present` are set in `added` instead.
    """
    first = stretches.first
    planes, present = shares
    classes, regional, bits, chosen = room
    starts = stretches.starts
    lengths = stretches.lengths
    for owner in range(start, stop):
        base = np.uint32(first[owner])
        n_runs = first[owner + 1] - first[owner]
        anywhere = size = count = 0
        for run in range(n_runs):
            bits[run] = present[starts[base + np.uint32(run)] // np.uint32(WIDTH)]
            anywhere |= bits[run]
            size += lengths[base + np.uint32(run)]
        if len(planes) <= 64 and anywhere & (anywhere - 1) == 0:
            continue
        most = largest = whole = f32(0)
        for k in range(len(planes)):
            if not has_class(anywhere, k):
                continue
            weighted = votes = repeat(0)
            for i in range(_choose(bits, n_runs, k, 0, chosen)):
                at = starts[base + chosen[i]]
                own = if_less(ramp(), lengths[base + chosen[i]], 1, 0)
                weighted += own * load(contributions, 0, at) * load(planes, k, at)
                votes += own * equals(load(labels, 0, at), k)
            classes[count] = k
            regional[count] = total(weighted)
            most = max(most, total(votes))
            largest = max(largest, regional[count])
            count += regional[count] > 0  # else its bits are those of a neighbouring superpixel
        if count == 1 or most <= dominance * size:
            continue
        for i in range(count):
            regional[i] *= regional[i] >= NEGLIGIBLE_IN_REGION * largest
            whole += regional[i]
        for i in range(count):
            k = classes[i]
            share = regional[i] / whole
            for j in range(_choose(bits, n_runs, k, share > 0, chosen)):
                at = starts[base + chosen[j]]
                store_first(planes, k, at, repeat(share), lengths[base + chosen[j]])
                added[at // np.uint32(WIDTH)] |= 1 << (k & 63)
