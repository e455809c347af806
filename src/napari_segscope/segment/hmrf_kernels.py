"""The kernels of an HMRF pass.

A class without membership anywhere in a pixel's window has no prior there, and so stays at 0. The
kernels therefore keep track of which classes each set of lanes holds and skip the others, which
leaves little to do away from the borders between classes.
"""

from typing import Any, NamedTuple

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.lanes import (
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
)
from napari_segscope.core.parameters import Array
from napari_segscope.segment.hmrf_layout import Stretches, expand

f32 = np.float32

OUTSIDE, FREE = -2, -1
"""A pixel's role, unless that is the index of the class painted on it."""
EVERY_CLASS = -1

NEGLIGIBLE = 1e-3
"""A membership below this share of the pixel's largest becomes 0."""
NEGLIGIBLE_IN_REGION = 1e-2
OWN_WEIGHT = 1e-3
"""A pixel's say in its own prior, which leaves one without neighbours a prior at all."""

_FLOAT32_BATCH = 64


class Shares(NamedTuple):
    """Memberships."""

    planes: Array
    """(K, length) float32."""
    present: Array
    """An int64 for each set of lanes. Where class k has any membership, bit k % 64 is set."""


class Prior(NamedTuple):
    """How neighbours vote. Without `owners` it is the Potts prior."""

    offsets: Array
    nearby: Array
    weights: Array
    """(offsets, length), or (offsets, 1) for the Potts prior."""
    owners: Array
    floor: Any
    """Support that every class has everywhere."""


@inline
def _list_classes(bits: Any, classes: Array) -> int:
    count = 0
    for k in range(len(classes) - 1):
        classes[count] = k
        count += (bits >> (k & 63)) & 1
    return count


@inline
def _is(labels: Any, label: Any) -> Any:
    return if_less((labels - label) * (labels - label), 0.5, 1, 0)


@kernel
def update(
    starts: Array,
    values: Array,
    costs: Array,
    regional: Array,
    prior: Prior,
    roles: Array,
    old: Shares,
    new: Shares,
    labels: Array,
) -> int:
    """Work out `new` memberships and labels from the `old`; return how many labels changed."""
    offsets, nearby, weights, owners, floor = prior
    (shares, present), (new_shares, new_present) = old, new
    n_classes, n_terms = costs.shape
    terms = np.zeros((n_terms, WIDTH), f32)
    scores, classes = np.zeros((n_classes, 2 * WIDTH), f32), np.zeros(n_classes + 1, np.int64)
    is_potts, changed = len(owners) == 0, repeat(0)
    for at in starts:
        here, bits = at // WIDTH, EVERY_CLASS if floor > 0 else 0
        for step in nearby:
            bits |= present[np.uint64(here + step)]
        if n_classes <= 64 and bits & (bits - 1) == 0 and new_present[here] == bits:
            continue
        for i in range(_list_classes(new_present[here] & ~bits, classes)):
            store(new_shares, classes[i], at, repeat(0))
        count = _list_classes(bits, classes)
        expand(values, at, terms)
        role, least = load(roles, 0, at), repeat(np.inf)
        for i in range(count):
            k = classes[i]
            cost = ahead = behind = repeat(0)
            for term in range(n_terms):
                cost += load(terms, term, 0) * costs[k, term]
            if is_potts:
                for j, step in enumerate(offsets):
                    votes = load(shares, k, at + step) + load(shares, k, at - step)
                    cost -= votes * weights[j, 0]
                support = repeat(1)
            else:
                for j, step in enumerate(offsets):
                    ahead += load(weights, j, at) * load(shares, k, at + step)
                    behind += load(weights, j, at - step) * load(shares, k, at - step)
                support = ahead + behind + OWN_WEIGHT * load(shares, k, at) + floor
                cost = if_less(support, 1e-7, 1e30, cost + gather(regional, k, owners, at))
            cost -= _is(role, k) * 1e30
            least = if_less(cost, least, cost, least)
            store(scores, i, 0, cost)
            store(scores, i, WIDTH, support * support)
        best = label = whole = repeat(0)
        for i in range(count):
            score = decay(load(scores, i, 0) - least) * load(scores, i, WIDTH)
            label, best = if_less(best, score, classes[i], label), if_less(best, score, score, best)
            store(scores, i, 0, score)
        for i in range(count):
            score = if_less(load(scores, i, 0), best * NEGLIGIBLE, 0, load(scores, i, 0))
            whole += score
            store(scores, i, 0, score)
        scale, bits = if_less(role, FREE, 0, 1 / whole), 0
        for i in range(count):
            share = load(scores, i, 0) * scale
            store(new_shares, classes[i], at, share)
            bits |= np.int64(total(share) > 0) << (classes[i] & 63)
        new_present[here], label = bits, if_less(role, FREE, OUTSIDE, label)
        changed += 1 - _is(load(labels, 0, at), label)
        store(labels, 0, at, label)
    return int(total(changed))


@kernel
def tally(starts: Array, values: Array, shares: Shares, labels: Array, sums: Array) -> None:
    """Add to each class's membership-weighted terms and, in the last column, its label count."""
    (planes, present), n_classes, n_terms = shares, len(sums), sums.shape[1] - 1
    terms, classes = np.zeros((n_terms, WIDTH), f32), np.zeros(n_classes + 1, np.int64)
    lanes, last = np.zeros((n_classes, (n_terms + 1) * WIDTH), f32), n_terms * WIDTH
    for first in range(0, len(starts), _FLOAT32_BATCH):
        for at in starts[first : first + _FLOAT32_BATCH]:
            expand(values, at, terms)
            for i in range(_list_classes(present[at // WIDTH], classes)):
                k = classes[i]
                share = load(planes, k, at)
                for term in range(n_terms):
                    place = term * WIDTH
                    store(lanes, k, place, load(lanes, k, place) + share * load(terms, term, 0))
                store(lanes, k, last, load(lanes, k, last) + _is(load(labels, 0, at), k))
        for k in range(n_classes):
            for term in range(n_terms + 1):
                sums[k, term] += total(load(lanes, k, term * WIDTH))
                store(lanes, k, term * WIDTH, repeat(0))


@kernel
def share_within_superpixels(
    stretches: Stretches,
    contributions: Array,
    labels: Array,
    shares: Shares,
    added: Array,
    dominance: float,
    start: int,
    stop: int,
) -> None:
    """Give the pixels of each superpixel with a dominant label its region-level memberships.

    The bits that this adds to `shares.present` are set in `added` instead.
    """
    (first, starts, lengths), (planes, present) = stretches, shares
    classes, regional = np.zeros(len(planes) + 1, np.int64), np.zeros(len(planes), f32)
    for owner in range(start, stop):
        runs, bits, size = range(first[owner], first[owner + 1]), 0, 0
        for run in runs:
            bits |= present[starts[run] // WIDTH]
            size += lengths[run]
        count, most = _list_classes(bits, classes), f32(0)
        if count == 1:
            continue
        for i in range(count):
            k, weighted, votes = classes[i], repeat(0), repeat(0)
            for run in runs:
                at = starts[run]
                if (present[at // WIDTH] >> (k & 63)) & 1:
                    own = if_less(ramp(), lengths[run], 1, 0)
                    weighted += own * load(contributions, 0, at) * load(planes, k, at)
                    votes += own * _is(load(labels, 0, at), k)
            regional[i], most = total(weighted), max(most, total(votes))
        if most <= dominance * size:
            continue
        largest = f32(0)
        for i in range(count):
            largest = max(largest, regional[i])
        whole = f32(0)
        for i in range(count):
            regional[i] *= regional[i] >= NEGLIGIBLE_IN_REGION * largest
            whole += regional[i]
        for i in range(count):
            k, share = classes[i], regional[i] / whole
            for run in runs:
                at, bit = starts[run], 1 << (k & 63)
                if share > 0 or present[at // WIDTH] & bit:
                    store_first(planes, k, at, repeat(share), lengths[run])
                    added[at // WIDTH] |= bit
