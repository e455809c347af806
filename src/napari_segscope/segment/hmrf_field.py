"""The memberships of one block, and the pass that updates them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_segscope.core.colour import lab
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
    zero_planes,
)
from napari_segscope.core.parameters import Array
from napari_segscope.core.picture import Block
from napari_segscope.core.pool import run_chunks
from napari_segscope.segment.hmrf_layout import Context, Layout, Stretches, expand

f32 = np.float32

LEAST_SUPPORT = 1e-3
"""Added to a class's support in the window, so that strong evidence can beat the neighbours."""

_OUTSIDE, _FREE = -2, -1
_NEGLIGIBLE = 1e-12  # smaller memberships become 0, since products that underflow are slow
_WORK_PER_CHUNK = 2**18
_FLOAT32_BATCH = 64
_NO_TABLE = np.empty((0, 0), f32)


@dataclass(frozen=True)
class Rule:
    """What sets the three methods apart."""

    window: int
    softness: float
    smoothing: float = 0.0
    """The Potts prior's strength, where there are no superpixels."""
    dominance: float | None = None
    """The share of a superpixel that makes a label dominant; None leaves out the region level."""


class _Prior(NamedTuple):
    offsets: Array
    weights: Array
    """(offsets, length), or (offsets, WIDTH) for the Potts prior."""
    owners: Array
    """Empty for the Potts prior."""


class Field:
    """A block's colours, memberships and labels, on a `Layout`."""

    def __init__(self, block: Block, rule: Rule, superpixels: tuple[Array, int] | None) -> None:
        self.block, self.rule = block, rule
        self.layout = layout = Layout(block, rule.window)
        self.values = layout.planes(lab(block))
        self.values[: 1 if block.colour else None] -= 50  # small squares keep float32 exact enough
        self.context = superpixels and Context(layout, self.values, *superpixels)
        self._roles = np.where(layout.inside, f32(_FREE), f32(_OUTSIDE))[None]
        if block.seeds is not None:
            layout.view(self._roles)[0] += block.seeds
        self._labels, self._painted = self._roles.copy(), np.flatnonzero(self._roles >= 0)
        if self.context:
            self._prior = _Prior(layout.offsets, self.context.weights, self.context.owners)
        else:
            weights = np.repeat(rule.smoothing / layout.stretch[:, None], WIDTH, axis=1).astype(f32)
            self._prior = _Prior(layout.offsets, weights, np.empty(0, np.int32))

    @property
    def classes(self) -> Array:
        """(Z, Y, X) uint8: each pixel's class index."""
        return np.maximum(self.layout.view(self._labels[0]), 0).astype(np.uint8)

    @property
    def memberships(self) -> Array:
        """(K, Z, Y, X) float32."""
        return self.layout.view(self._shares)

    def paint_sums(self, n_painted: int) -> Array:
        """(n_painted, terms): the sums of `expand`'s terms under each class's scribbles."""
        values = self.values[:, self._painted].astype(np.float64)
        rows, columns = np.tril_indices(len(values))
        terms = np.vstack([np.ones(len(self._painted)), values, values[rows] * values[columns]])
        return np.asarray((self._roles[:, self._painted] == np.c_[:n_painted]) @ terms.T)

    def begin(self, guide: Array, costs: Array) -> Array:
        """Start from the `costs` of (C, length) `guide` values alone. Returns the class sums."""
        self._shares, self._spare = (zero_planes(len(costs), self.layout.length) for _ in range(2))
        no_prior = _Prior(np.empty(0, np.int64), _NO_TABLE, np.empty(0, np.int32))
        return self._sweep(guide, costs.astype(f32), _NO_TABLE, no_prior)[0]

    def update(self, costs: Array) -> tuple[Array, int]:
        """One pass, with each class's cost as (K, terms) factors of `expand`.

        Returns the class sums and how many labels changed. The sums are (K, terms + 1): the terms
        weighted by membership, then the number of pixels with that label.
        """
        costs = (costs / self.rule.softness).astype(f32)
        if not self.context:
            np.equal(self._labels, np.arange(len(costs), dtype=f32)[:, None], out=self._shares)
            return self._sweep(self.values, costs, _NO_TABLE, self._prior)
        if (dominance := self.rule.dominance) is not None and dominance < 1:
            arrays = self.context.stretches, self.context.contributions, self._labels, self._shares
            self.context.for_superpixels(lambda a, b: _share(*arrays, dominance, a, b))
            self._shares[:, self._painted] = self._labels[:, self._painted] == np.c_[: len(costs)]
        costs /= 2
        regional = np.einsum("kt,tv->kv", costs, self.context.terms, order="C")
        return self._sweep(self.values, costs, regional, self._prior)

    def keep(self, kept: Array) -> None:
        """Drop the classes that are not `kept`, none of which is any pixel's label."""
        for new, old in enumerate(np.flatnonzero(kept)):
            if new != old:
                self._shares[new] = self._shares[old]
                self._labels[self._labels == old] = new
        self._shares, self._spare = self._shares[: kept.sum()], self._spare[: kept.sum()]
        self._shares /= np.maximum(self._shares.sum(axis=0), _NEGLIGIBLE)

    def finish(self) -> None:
        """Free all that only the passes need."""
        del self._spare, self._prior, self._roles, self.context

    def _sweep(
        self, guide: Array, costs: Array, regional: Array, prior: _Prior
    ) -> tuple[Array, int]:
        shape, state = (len(costs), costs.shape[1] + 1), (self._spare, self._labels)

        def work(start: int, stop: int) -> tuple[Array, int]:
            starts, sums = self.layout.starts[start:stop], np.zeros(shape)
            changed = _update(
                starts, guide, costs, regional, prior, self._roles, self._shares, *state
            )
            _tally(starts, self.values, *state, sums)
            return sums, changed

        size = _WORK_PER_CHUNK // (len(costs) * (costs.shape[1] + 2 * len(self.layout.offsets)))
        parts = run_chunks(work, len(self.layout.starts), size)
        self._shares, self._spare = self._spare, self._shares
        return sum((sums for sums, _ in parts), np.zeros(shape)), sum(n for _, n in parts)


@kernel
def _update(
    starts: Array,
    values: Array,
    costs: Array,
    regional: Array,
    prior: _Prior,
    roles: Array,
    shares: Array,
    new_shares: Array,
    labels: Array,
) -> int:
    offsets, weights, owners = prior
    n_classes, n_terms = costs.shape
    terms, window = np.zeros((n_terms, WIDTH), f32), np.zeros((len(offsets), 2 * WIDTH), f32)
    scores, is_potts, changed = np.zeros((n_classes, 2 * WIDTH), f32), len(owners) == 0, repeat(0)
    for at in starts:
        expand(values, at, terms)
        for i in range(len(offsets)):
            store(window, i, 0, load(weights, i, 0 if is_potts else at))
            store(window, i, WIDTH, load(weights, i, 0 if is_potts else at - offsets[i]))
        role, least = load(roles, 0, at), repeat(np.inf)
        for k in range(n_classes):
            cost = ahead = behind = repeat(0)
            for term in range(n_terms):
                cost += load(terms, term, 0) * costs[k, term]
            for i in range(len(offsets)):
                ahead += load(window, i, 0) * load(shares, k, at + offsets[i])
                behind += load(window, i, WIDTH) * load(shares, k, at - offsets[i])
            if is_potts:
                cost, support = cost - ahead - behind, repeat(1)
            else:
                cost += gather(regional, k, owners, at)
                support = ahead + behind + LEAST_SUPPORT
            cost -= _is(role, k) * 1e30
            least = if_less(cost, least, cost, least)
            store(scores, k, 0, cost)
            store(scores, k, WIDTH, support * support)
        best = label = whole = repeat(0)
        for k in range(n_classes):
            score = decay(load(scores, k, 0) - least) * load(scores, k, WIDTH)
            label, best = if_less(best, score, k, label), if_less(best, score, score, best)
            whole += score
            store(scores, k, 0, score)
        scale = if_less(role, _FREE, 0, 1 / whole)
        for k in range(n_classes):
            share = load(scores, k, 0) * scale
            store(new_shares, k, at, if_less(share, _NEGLIGIBLE, 0, share))
        label = if_less(role, _FREE, _OUTSIDE, label)
        step = label - load(labels, 0, at)
        changed += if_less(0, step * step, 1, 0)
        store(labels, 0, at, label)
    return int(total(changed))


@kernel
def _tally(starts: Array, values: Array, shares: Array, labels: Array, sums: Array) -> None:
    n_classes, n_terms = len(sums), sums.shape[1] - 1
    terms = np.zeros((n_terms, WIDTH), f32)
    lanes = np.zeros((n_classes, (n_terms + 1) * WIDTH), f32)
    for first in range(0, len(starts), _FLOAT32_BATCH):
        for at in starts[first : first + _FLOAT32_BATCH]:
            expand(values, at, terms)
            label, last = load(labels, 0, at), n_terms * WIDTH
            for k in range(n_classes):
                share = load(shares, k, at)
                for term in range(n_terms):
                    place = term * WIDTH
                    store(lanes, k, place, load(lanes, k, place) + share * load(terms, term, 0))
                store(lanes, k, last, load(lanes, k, last) + _is(label, k))
        for k in range(n_classes):
            for term in range(n_terms + 1):
                sums[k, term] += total(load(lanes, k, term * WIDTH))
                store(lanes, k, term * WIDTH, repeat(0))


@kernel
def _share(
    stretches: Stretches,
    contributions: Array,
    labels: Array,
    shares: Array,
    dominance: float,
    start: int,
    stop: int,
) -> None:
    """Give the pixels of each superpixel with a dominant label its region-level memberships."""
    first, starts, lengths = stretches
    sums = np.zeros((len(shares), 2 * WIDTH), f32)
    for owner in range(start, stop):
        size, most = 0, f32(0)
        for k in range(len(shares)):
            store(sums, k, 0, repeat(0))
            store(sums, k, WIDTH, repeat(0))
        for run in range(first[owner], first[owner + 1]):
            at, length = starts[run], lengths[run]
            label = if_less(ramp(), length, load(labels, 0, at), _OUTSIDE)
            weight = if_less(ramp(), length, load(contributions, 0, at), 0)
            size += length
            for k in range(len(shares)):
                store(sums, k, 0, load(sums, k, 0) + weight * load(shares, k, at))
                store(sums, k, WIDTH, load(sums, k, WIDTH) + _is(label, k))
        for k in range(len(shares)):
            most = max(most, total(load(sums, k, WIDTH)))
        if most > dominance * size:
            for k in range(len(shares)):
                share = repeat(total(load(sums, k, 0)))
                share = if_less(share, _NEGLIGIBLE, 0, share)
                for run in range(first[owner], first[owner + 1]):
                    store_first(shares, k, starts[run], share, lengths[run])


@inline
def _is(labels: Any, label: Any) -> Any:
    return if_less((labels - label) * (labels - label), 0.5, 1, 0)
