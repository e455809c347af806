"""The memberships of one block, and the passes that update them.

A `Field` is the Markov random field of one block. `model.FieldModel` calls `use_superpixels` and
`begin` once, `update` for each pass, and then `finish`.

A "vector" is `WIDTH` consecutive pixels that the processor handles at once. The "terms" of a pixel
are 1, its channels and their products (`layout.expand`), so a class's cost is a weighted sum of the
terms. A class's "support" at a pixel is the weighted sum of the neighbours' memberships. The
"region level" is the step that gives all pixels of a superpixel the same memberships. The "guide"
is the blurred copy of the image from which the first labels are taken.
"""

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
    Memberships,
    Prior,
    share_within_superpixels,
    sharing_scratch,
    update,
)
from napari_segscope.segment.hmrf.layout import Layout, SuperpixelContext

f32 = np.float32

# During the first pass every class has this much prior everywhere, so that the data can overrule
# the start. Chosen by hand.
FIRST_SUPPORT = 1e-3

# A thread's chunk has about this many vector operations.
_WORK_PER_CHUNK = 2**20
# A thread's chunk has at least this many vectors.
_MIN_CHUNK_VECTORS = 2**8
# The superpixels are divided into this many chunks for the region level.
_SHARING_CHUNKS = 6
# The kernels take these empty arrays where there are no superpixels.
_NO_TABLE = np.empty((0, 0), f32)
_NO_OWNERS = np.empty(0, np.int32)


@dataclass(frozen=True)
class Rule:
    """The settings that set the three HMRF methods apart."""

    window: int
    softness: float
    """The divisor of the costs. A higher value trusts a pixel's colour less."""
    smoothing: float = 0.0
    """The Potts prior's strength, where there are no superpixels."""
    dominance: float = 1.0
    """The share of a superpixel that makes a label dominant. At 1 there is no region level."""


class Field:
    """A block's colours, memberships and labels, on a `Layout`."""

    def __init__(self, block: Block, rule: Rule) -> None:
        self.block = block
        self.rule = rule
        layout = Layout(block, rule.window)
        self.layout = layout
        self.values = layout.planes(lab(block, snap=True))
        # Lightness is centred on 0, since small squares keep float32 exact enough.
        self.values[: 1 if block.colour else None] -= 50
        # A pixel's role is `OUTSIDE` the mask, `FREE`, or the index of the class that is painted on
        # it. Seeds count from 1 and `FREE` is -1, so their sum is that index.
        self._roles = np.where(layout.inside, f32(FREE), f32(OUTSIDE))[None]
        if block.seeds is not None:
            layout.view(self._roles)[0] += block.seeds
        self._labels = self._roles.copy()
        self._painted = np.flatnonzero(self._roles >= 0)
        self._context: SuperpixelContext | None = None
        votes = 1 / layout.stretch[:, None]
        weights = (votes * rule.smoothing / 2 / votes.sum()).astype(f32)
        anywhere = np.full(layout.length // WIDTH, EVERY_CLASS, np.int64)
        self._prior = Prior(layout.offsets, anywhere, weights, _NO_OWNERS, f32(FIRST_SUPPORT))

    def use_superpixels(self, superpixels: tuple[Array, int] | None) -> None:
        """Replace the Potts prior by one from superpixels, which are given with their number."""
        if superpixels is not None:
            context = SuperpixelContext(self.layout, self.values, *superpixels)
            self._context = context
            self._prior = self._prior._replace(weights=context.weights, owners=context.owners)

    @property
    def classes(self) -> Array:
        """The (Z, Y, X) uint8 class index of each pixel."""
        return np.maximum(self.layout.view(self._labels[0]), 0).astype(np.uint8)

    @property
    def memberships(self) -> Array:
        """The (K, Z, Y, X) float32 memberships."""
        return self.layout.view(self._shares.planes)

    def paint_sums(self, n_painted: int) -> Array:
        """Return the (n_painted, terms) sums of `expand`'s terms under each class's scribbles."""
        values = self.values[:, self._painted].astype(np.float64)
        rows, columns = np.tril_indices(len(values))
        terms = np.vstack([np.ones(len(self._painted)), values, values[rows] * values[columns]])
        is_member = self._roles[:, self._painted] == np.arange(n_painted)[:, None]
        return np.asarray(is_member @ terms.T)

    def begin(self, guide: Array, costs: Array) -> Array:
        """Start from the `costs` of (C, length) `guide` values alone, and return the class sums."""
        length = self.layout.length
        self._shares = Memberships(
            zero_planes(len(costs), length), np.zeros(length // WIDTH, np.int64)
        )
        # A pass reads one set of memberships and writes the other.
        self._spare = Memberships(
            zero_planes(len(costs), length), np.zeros(length // WIDTH, np.int64)
        )
        no_prior = self._prior._replace(offsets=np.empty(0, np.int64), owners=_NO_OWNERS)
        return self._sweep(guide, costs.astype(f32), _NO_TABLE, no_prior)[0]

    def update(self, costs: Array) -> tuple[Array, int]:
        """Run one pass, with each class's cost as (K, terms) coefficients of `expand`'s terms.

        Return the class sums and how many labels changed. The sums are (K, terms + 1): the terms
        weighted by membership, then the number of pixels with that label.
        """
        costs = (costs / self.rule.softness).astype(f32)
        prior = self._prior
        if self._context is None:
            # Under the Potts prior, neighbours vote by their labels and not by their memberships.
            np.equal(
                self._labels, np.arange(len(costs), dtype=f32)[:, None], out=self._shares.planes
            )
            self._shares.present.fill(EVERY_CLASS)
            return self._sweep(self.values, costs, _NO_TABLE, prior)
        if self.rule.dominance < 1:
            self._share(self._context, self.rule.dominance)
        # A pixel's cost is the mean of its own and its superpixel's.
        costs /= 2
        regional = np.einsum("kt,tv->kv", costs, self._context.terms, order="C")
        # Only the first pass has a floor under the support. In later passes, a class can therefore
        # reach only the vectors near those that hold it already.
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
            Memberships(each.planes[:count], np.full_like(each.present, EVERY_CLASS))
            for each in (self._shares, self._spare)
        )

    def finish(self) -> None:
        """Free the arrays that only the passes need."""
        del self._spare, self._prior, self._roles, self._context

    def _share(self, context: SuperpixelContext, dominance: float) -> None:
        """Give the pixels of each superpixel with a dominant label the superpixel's memberships."""
        arrays = context.runs, context.contributions, self._labels, self._shares

        def work(start: int, stop: int) -> Array:
            # Each chunk sets bits in a copy of its own, since two superpixels may share a vector.
            added = np.zeros_like(self._shares.present)
            first = context.runs.first
            scratch = sharing_scratch(len(self._shares.planes), first[stop + 1] - first[start + 1])
            share_within_superpixels(*arrays, added, scratch, dominance, start + 1, stop + 1)
            return added

        for added in run_chunks(work, context.count, context.count // _SHARING_CHUNKS + 1):
            self._shares.present[:] |= added
        painted = self._painted
        if len(painted):
            planes = self._shares.planes
            planes[:, painted] = self._labels[:, painted] == np.arange(len(planes))[:, None]

    def _sweep(
        self, guide: Array, costs: Array, regional: Array, prior: Prior
    ) -> tuple[Array, int]:
        """Update all pixels once. Return the class sums and the number of changed labels."""
        shape = (len(costs), costs.shape[1] + 1)
        new = (self._spare, self._labels)
        given = guide, self.values, costs, regional, prior, self._roles, self._shares

        def work(start: int, stop: int) -> tuple[Array, int]:
            starts = self.layout.starts[start:stop]
            sums = np.zeros(shape)
            return sums, update(starts, *given, *new, Batch.of(*costs.shape), sums)

        total = len(self.layout.starts)
        effort = total * len(costs) * (costs.shape[1] + 2 * len(self.layout.offsets))
        # The chunks are a multiple of four in number, so that they divide evenly among the cores.
        n_chunks = 4 * (effort // (4 * _WORK_PER_CHUNK) + 1)
        parts = run_chunks(work, total, max(total // n_chunks + 1, _MIN_CHUNK_VECTORS))
        self._shares, self._spare = self._spare, self._shares
        class_sums = sum((sums for sums, _ in parts), np.zeros(shape))
        n_changed = sum(count for _, count in parts)
        return class_sums, n_changed
