"""The memberships of one block, and the passes that update them."""

from dataclasses import dataclass

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.prepared_image import Block
from napari_segscope.core.simd import WIDTH, zero_planes
from napari_segscope.ndimage.colour import lab
from napari_segscope.segment.hmrf.kernels import (
    EVERY_CLASS,
    FREE,
    OUTSIDE,
    Batch,
    Prior,
    Shares,
    room_to_share,
    share_within_superpixels,
    update,
)
from napari_segscope.segment.hmrf.layout import Context, Layout

f32 = np.float32

FIRST_SUPPORT = 1e-3
"""What every class has in every window during the first pass, so that evidence beats the start."""

_WORK_PER_CHUNK = 2**20
_FEWEST_SETS = 2**8
_SHARING_CHUNKS = 6
_NO_TABLE = np.empty((0, 0), f32)
_NO_OWNERS = np.empty(0, np.int32)


@dataclass(frozen=True)
class Rule:
    """What sets the three methods apart."""

    window: int
    softness: float
    smoothing: float = 0.0
    """The Potts prior's strength, where there are no superpixels."""
    dominance: float = 1.0
    """The share of a superpixel that makes a label dominant. At 1 there is no region level."""


class Field:
    """A block's colours, memberships and labels, on a `Layout`."""

    def __init__(self, block: Block, rule: Rule) -> None:
        self.block = block
        self.rule = rule
        self.layout = layout = Layout(block, rule.window)
        self.values = layout.planes(lab(block, snap=True))
        self.values[: 1 if block.colour else None] -= 50  # small squares keep float32 exact enough
        self._roles = np.where(layout.inside, f32(FREE), f32(OUTSIDE))[None]
        if block.seeds is not None:
            layout.view(self._roles)[0] += block.seeds
        self._labels, self._painted = self._roles.copy(), np.flatnonzero(self._roles >= 0)
        self._context: Context | None = None
        votes = 1 / layout.stretch[:, None]
        weights = (votes * rule.smoothing / 2 / votes.sum()).astype(f32)
        anywhere = np.full(layout.length // WIDTH, EVERY_CLASS, np.int64)
        self._prior = Prior(layout.offsets, anywhere, weights, _NO_OWNERS, f32(FIRST_SUPPORT))

    def use(self, superpixels: tuple[Array, int] | None) -> None:
        """Put superpixels, given with their number, in place of the Potts prior."""
        if superpixels is not None:
            self._context = context = Context(self.layout, self.values, *superpixels)
            self._prior = self._prior._replace(weights=context.weights, owners=context.owners)

    @property
    def classes(self) -> Array:
        """(Z, Y, X) uint8: each pixel's class index."""
        return np.maximum(self.layout.view(self._labels[0]), 0).astype(np.uint8)

    @property
    def memberships(self) -> Array:
        """(K, Z, Y, X) float32."""
        return self.layout.view(self._shares.planes)

    def paint_sums(self, n_painted: int) -> Array:
        """(n_painted, terms): the sums of `expand`'s terms under each class's scribbles."""
        values = self.values[:, self._painted].astype(np.float64)
        rows, columns = np.tril_indices(len(values))
        terms = np.vstack([np.ones(len(self._painted)), values, values[rows] * values[columns]])
        return np.asarray((self._roles[:, self._painted] == np.c_[:n_painted]) @ terms.T)

    def begin(self, guide: Array, costs: Array) -> Array:
        """Start from the `costs` of (C, length) `guide` values alone. Returns the class sums."""
        length = self.layout.length
        self._shares, self._spare = (
            Shares(zero_planes(len(costs), length), np.zeros(length // WIDTH, np.int64))
            for _ in range(2)
        )
        no_prior = self._prior._replace(offsets=np.empty(0, np.int64), owners=_NO_OWNERS)
        return self._sweep(guide, costs.astype(f32), _NO_TABLE, no_prior)[0]

    def update(self, costs: Array) -> tuple[Array, int]:
        """One pass, with each class's cost as (K, terms) factors of `expand`.

        Returns the class sums and how many labels changed. The sums are (K, terms + 1): the terms
        weighted by membership, then the number of pixels with that label.
        """
        costs = (costs / self.rule.softness).astype(f32)
        prior = self._prior
        if self._context is None:
            np.equal(
                self._labels, np.arange(len(costs), dtype=f32)[:, None], out=self._shares.planes
            )
            self._shares.present.fill(EVERY_CLASS)
            return self._sweep(self.values, costs, _NO_TABLE, prior)
        if self.rule.dominance < 1:
            self._share(self._context, self.rule.dominance)
        costs /= 2
        regional = np.einsum("kt,tv->kv", costs, self._context.terms, order="C")
        self._prior = prior._replace(floor=f32(0))
        if not prior.floor:
            prior = prior._replace(reaches=self.layout.spread(self._shares.present))
        return self._sweep(self.values, costs, regional, prior)

    def keep(self, kept: Array) -> None:
        """Drop the classes that are not `kept`, none of which is any pixel's label."""
        planes = self._shares.planes
        count = kept.sum()
        for new, old in enumerate(np.flatnonzero(kept)):
            if new != old:
                planes[new] = planes[old]
                self._labels[self._labels == old] = new
        planes[:count] /= np.maximum(planes[:count].sum(axis=0), f32(1e-9))
        self._shares, self._spare = (
            Shares(each.planes[:count], np.full_like(each.present, EVERY_CLASS))
            for each in (self._shares, self._spare)
        )

    def finish(self) -> None:
        """Free all that only the passes need."""
        del self._spare, self._prior, self._roles, self._context

    def _share(self, context: Context, dominance: float) -> None:
        arrays = context.stretches, context.contributions, self._labels, self._shares

        def work(start: int, stop: int) -> Array:
            added = np.zeros_like(self._shares.present)  # superpixels share its words
            first = context.stretches.first
            room = room_to_share(len(self._shares.planes), first[stop + 1] - first[start + 1])
            share_within_superpixels(*arrays, added, room, dominance, start + 1, stop + 1)
            return added

        for added in run_chunks(work, context.count, context.count // _SHARING_CHUNKS + 1):
            self._shares.present[:] |= added
        if len(painted := self._painted):
            planes = self._shares.planes
            planes[:, painted] = self._labels[:, painted] == np.c_[: len(planes)]

    def _sweep(
        self, guide: Array, costs: Array, regional: Array, prior: Prior
    ) -> tuple[Array, int]:
        shape = (len(costs), costs.shape[1] + 1)
        new = (self._spare, self._labels)
        given = guide, self.values, costs, regional, prior, self._roles, self._shares

        def work(start: int, stop: int) -> tuple[Array, int]:
            starts = self.layout.starts[start:stop]
            sums = np.zeros(shape)
            return sums, update(starts, *given, *new, Batch.of(*costs.shape), sums)

        total = len(self.layout.starts)
        effort = total * len(costs) * (costs.shape[1] + 2 * len(self.layout.offsets))
        n_chunks = 4 * (effort // (4 * _WORK_PER_CHUNK) + 1)  # they divide evenly among the cores
        parts = run_chunks(work, total, max(total // n_chunks + 1, _FEWEST_SETS))
        self._shares, self._spare = self._spare, self._shares
        return sum((sums for sums, _ in parts), np.zeros(shape)), sum(n for _, n in parts)
