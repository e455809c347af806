"""Labels any block of an image with fitted tissue classes.

The block is denoised and its bias field is removed. Each voxel then gets its class under a Potts
prior, which is solved by mean-field sweeps. Partial volumes follow from where a voxel's value lies
between two pure tissues.

A sweep updates every voxel's memberships once, from its own `Evidence` and from the votes of its
neighbours. Memberships are the probabilities of the classes. "Fractions" are the partial volumes.
In shapes, K counts the classes and N the voxels of a flattened, padded tile.

The constants were chosen by hand. `tissue` as a whole was tuned on BrainWeb, among other images
(see `docs/figures/brain.md`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from napari_segscope.core.fast_math import fast_exp
from napari_segscope.core.grid import (
    Box,
    absolute,
    bounding_box,
    box_shape,
    overlap,
    pad_box,
    relative,
    split_box,
    whole_box,
)
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.windows import RUN_LENGTH, Denoiser, Window, copy_with_padding
from napari_segscope.segment.brain.bias_field import BiasField
from napari_segscope.segment.model import BlockModel, one_hot

# A tile holds at most this many pixels times classes and channels. That bounds the memory, and the
# wait for Cancel.
_TILE_VALUES = 2**20
# A painted pixel adds this to the log-odds of its class at its nearest neighbours.
PAINT_PULL = 4.0

f32 = np.float32
# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64


T = TypeVar("T")
_Output = Literal["classes", "memberships", "fractions"]


# A voxel may be mixed with a class that none of its neighbours has only if its value lies this many
# spreads from its own class.
_MIN_ISOLATED_MIXTURE = 1.0


class Evidence(NamedTuple):
    """What the voxels of a flat array say about their classes, before the Potts prior."""

    planes: Array
    """The (P, N) float32 terms of the log-odds."""
    coefficients: Array
    """The (K, P + 1) float32 coefficients of the planes in each class's log-odds, and a constant.
    """
    components: Array | None
    """The (K, N) uint8 row of `means` for each class at each voxel.

    None means that class k has row k everywhere.
    """
    means: Array
    """The values of pure tissues, with the channels last."""
    is_pure: Array | None = None
    """The (N,) mask of voxels that belong wholly to their class, whatever their value."""


class _Solution(NamedTuple):
    """The result for one tile."""

    classes: Array
    """The (Z, Y, X) uint8 class indices."""
    shares: Array
    """The (K, Z, Y, X) memberships or fractions. They mean nothing if neither was wanted."""

    def cropped(self, box: Box) -> "_Solution":
        """Return the solution in a box of the tile."""
        return _Solution(self.classes[box], self.shares[:, *box])


@dataclass(eq=False)
class TissueModel(BlockModel):
    """Gaussian classes under a bias field, with a Potts prior solved by mean field."""

    centres: Array
    sizes: Array
    spreads: Array
    """The (K, channels) standard deviations that turn a distance into a membership."""
    denoiser: Denoiser
    field: BiasField
    neighbours: Window
    """The Potts prior. A neighbour that surely has a class adds its weight to that log-odds."""
    sweeps: int
    refit: Callable[[PreparedImage], tuple[Any, Any]]
    """The function that estimates the noise and the field of another scan, under these classes."""

    def __post_init__(self) -> None:
        self.halo = int((self.denoiser.reach + (self.sweeps + 1) * self.neighbours.reach).max())

    def adapted_to(self, prepared: PreparedImage) -> Self:
        """Return the same classes with the noise and the field of another scan."""
        refitted: Self = self.refit(prepared)[0]
        return refitted

    def classify(self, block: Block) -> Array:
        """Return each pixel's likeliest class."""
        classes = np.zeros(block.inside.shape, np.uint8)

        def keep(tile: Box, solution: _Solution) -> None:
            classes[tile] = solution.classes

        self._map_tiles(block, "classes", keep)
        return classes

    def classify_and_measure(self, block: Block) -> tuple[Array, Array]:
        """Return each pixel's likeliest class, and the (K,) sums of the `fractions`.

        This takes little longer than `classify`, since the two share most of their work.
        """
        classes = np.zeros(block.inside.shape, np.uint8)

        def keep(tile: Box, solution: _Solution) -> Array:
            classes[tile] = solution.classes
            return np.asarray(solution.shares.sum(axis=(1, 2, 3), dtype=float))

        sums = self._map_tiles(block, "fractions", keep)
        return classes, sum(sums, np.zeros(len(self.centres)))

    def memberships(self, block: Block) -> Array:
        """Return each pixel's posterior probabilities, given its neighbours."""
        return self._shares(block, "memberships")

    def fractions(self, block: Block) -> Array:
        """Return the (K, Z, Y, X) float32 share of each voxel that each class fills."""
        return self._shares(block, "fractions")

    def evidence(self, values: Array, inside: Array, frame: int, box: Box) -> Evidence:
        """Return the evidence of the denoised and corrected (channels, N) values in a box."""
        # A Gaussian's log-density is linear in the value and its square. The square is left out for
        # channels in which all classes have one spread. Values are centred on 0.5, where float32
        # loses least precision.
        precisions = self.spreads**-2
        has_unequal_spreads = np.ptp(self.spreads, axis=0) > 0
        slopes = (self.centres - 0.5) * precisions
        constants = (np.log(precisions) - slopes * (self.centres + 0.5)).sum(axis=1) / 2
        coefficients = np.column_stack(
            [slopes, -precisions[:, has_unequal_spreads] / 2, constants - constants.mean()]
        )
        if has_unequal_spreads.any():
            values = np.vstack([values, np.square(values[has_unequal_spreads] - f32(0.5))])
        return Evidence(values, coefficients.astype(f32, order="C"), None, self.centres)

    def _shares(self, block: Block, wanted: _Output) -> Array:
        """Return the (K, Z, Y, X) memberships or fractions of a block."""
        shares = np.zeros((len(self.centres), *block.inside.shape), f32)

        def keep(tile: Box, solution: _Solution) -> None:
            shares[:, *tile] = solution.shares

        self._map_tiles(block, wanted, keep)
        return shares

    def _map_tiles(
        self, block: Block, wanted: _Output, use: Callable[[Box, _Solution], T]
    ) -> list[T]:
        """Solve each tile of a block that has masked voxels, and call `use` on its solution."""
        whole = whole_box(block.inside.shape)
        n_steps = self.sweeps + 1 if wanted == "fractions" else self.sweeps
        reach = self.denoiser.reach + n_steps * self.neighbours.reach

        def solve(tile: Box) -> T | None:
            used = bounding_box(block.inside[tile])
            if 0 in box_shape(used):
                return None
            tile = absolute(used, tile)
            with_halo = overlap(pad_box(tile, reach), whole)
            solution = self._solve(block, with_halo, wanted)
            return use(tile, solution.cropped(relative(tile, with_halo)))

        results = run_each(solve, split_box(whole, _TILE_VALUES // sum(self.centres.shape)))
        return [each for each in results if each is not None]

    def _solve(self, block: Block, box: Box, wanted: _Output) -> _Solution:
        """Label a box of the block, without looking beyond the box."""
        outer = pad_box(box, np.maximum(self.denoiser.window.reach, self.neighbours.reach))
        core = relative(box, outer)
        values = copy_with_padding(block.values, box, outer)
        inside = copy_with_padding(block.inside, box, outer)
        values = self.denoiser.apply(values, self.denoiser.guide(values, inside), inside)
        if self.field.coefficients.any():
            excess = self.field.excess_in(block.frame, absolute(box, block.box))
            values[:, *core] = self.field.remove(values[:, *core], excess)
        seeds = None
        if block.seeds is not None:
            seeds = copy_with_padding(block.seeds, box, outer).reshape(-1)
        values = values.reshape(len(values), -1)
        evidence = self.evidence(values, inside, block.frame, absolute(outer, block.box))
        classes, shares = self._mean_field(evidence, inside, seeds, wanted == "memberships")
        if wanted == "fractions":
            shares = self._unmixed(values, inside, classes, evidence)
        solution = _Solution(classes.reshape(inside.shape), shares.reshape(-1, *inside.shape))
        return solution.cropped(core)

    def _unmixed(self, values: Array, inside: Array, classes: Array, evidence: Evidence) -> Array:
        """Return the (K, N) share of each voxel that each class fills."""
        fractions = np.zeros((len(self.centres), inside.size), f32)
        components = evidence.components
        if components is None:
            components = np.repeat(
                np.arange(len(fractions), dtype=np.uint8)[:, None], inside.size, 1
            )
        means = np.ascontiguousarray(evidence.means, f32)
        gains = np.ascontiguousarray(1 / self.spreads.min(axis=0), f32)
        offsets = self.neighbours.offsets(inside.shape)
        unmix(values, inside.reshape(-1), classes, components, means, gains, offsets, fractions)
        if evidence.is_pure is not None:
            fractions[:, evidence.is_pure] = one_hot(classes[evidence.is_pure], len(fractions))
        return fractions

    def _mean_field(
        self, evidence: Evidence, inside: Array, seeds: Array | None, soft: bool
    ) -> tuple[Array, Array]:
        """Run the sweeps, and return the classes and their (K, N) scores.

        The scores are memberships if `soft`, and otherwise log-odds.
        """
        values = evidence.planes
        coefficients = evidence.coefficients
        offsets = self.neighbours.offsets(inside.shape)
        votes = self.neighbours.weights
        before, after = np.zeros((2, len(coefficients), inside.size), f32)
        classes = np.zeros(inside.size, np.uint8)
        flat_inside = inside.reshape(-1)
        runs = self.neighbours.runs(inside)
        scratch = np.empty((2, RUN_LENGTH), f32)
        painted = None if seeds is None else np.flatnonzero(seeds)
        for sweep in range(self.sweeps + 1):
            before, after = after, before
            if sweep and seeds is not None:
                before[:, painted] = 0
                before[seeds[painted] - 1, painted] = PAINT_PULL / (votes.max(initial=0) or 1)
            # The first sweep has no earlier memberships, so no neighbour votes in it.
            stencil = runs, offsets, votes if sweep else votes[:0]
            normalise = soft or sweep < self.sweeps
            _sweep(
                values,
                flat_inside,
                coefficients,
                *stencil,
                before,
                normalise,
                scratch,
                after,
                classes,
            )
        return classes, after


@kernel
def _sweep(
    values: Array,
    inside: Array,
    coefficients: Array,
    runs: Array,
    offsets: Array,
    votes: Array,
    before: Array,
    normalise: bool,
    scratch: Array,
    after: Array,
    classes: Array,
) -> None:
    """Update every voxel's class and memberships once, from its neighbours' in `before`.

    Each of `runs` gives the start and the length of a stretch of the flat arrays. Unless
    `normalise` is set, `after` is left as log-odds.
    """
    # `fast_exp` saves 0.3 s on a volume of 256 cubed.
    # These index the two rows of `scratch`.
    best = 0
    total = 1
    for run in range(len(runs)):
        start = u64(runs[run, 0])
        size = u64(runs[run, 1])
        for j in range(RUN_LENGTH):
            scratch[best, j] = -np.inf
            scratch[total, j] = 0
        for k in range(len(coefficients)):
            for plane in range(len(values)):
                factor = coefficients[k, plane]
                constant = coefficients[k, len(values)]
                for i in range(size):
                    so_far = after[k, start + i] if plane else constant
                    after[k, start + i] = so_far + factor * values[plane, start + i]
            for n in range(len(votes)):
                neighbour_start = u64(runs[run, 0] + offsets[n])
                vote = votes[n]
                for i in range(size):
                    after[k, start + i] += vote * before[k, neighbour_start + i]
            for i in range(size):
                score = after[k, start + i]
                best_score = scratch[best, i]
                winner = classes[start + i]
                classes[start + i] = np.uint8(k) if score > best_score else winner
                scratch[best, i] = score if score > best_score else best_score
        if not normalise:
            continue
        for k in range(len(coefficients)):
            for i in range(size):
                odds = fast_exp(after[k, start + i] - scratch[best, i])
                # The small constant avoids subnormal numbers, which are slow.
                after[k, start + i] = odds + f32(1e-20)
                scratch[total, i] += odds
        for k in range(len(coefficients)):
            for i in range(size):
                share = after[k, start + i] / scratch[total, i]
                after[k, start + i] = share if inside[start + i] else f32(0)


@kernel
def unmix(
    values: Array,
    inside: Array,
    classes: Array,
    components: Array,
    means: Array,
    gains: Array,
    offsets: Array,
    fractions: Array,
) -> None:
    """Share each voxel of a flat, padded array between its class and the one that fits best.

    At voxel i, pure class k has the value `means[components[k, i]]`. `gains` are inverse spreads.
    A voxel amid its own class stays pure unless its value lies far from that class, since noise
    could only ever lower that class's share.
    """
    for i in range(len(inside)):
        if not inside[i]:
            continue
        own = int(classes[i])
        pure = components[own, i]
        partner = own
        share = f32(0)
        best_error_drop = f32(0)
        for k in range(len(fractions)):
            along = f32(0)
            squared_length = f32(1e-12)
            for channel in range(len(values)):
                step = (means[components[k, i], channel] - means[pure, channel]) * gains[channel]
                along += step * (values[channel, i] - means[pure, channel]) * gains[channel]
                squared_length += step * step
            if along <= 0:
                continue
            is_near = False
            for n in range(len(offsets)):
                there = np.uint64(i + offsets[n])
                is_near |= inside[there] & (classes[there] == k)
            # The value is projected onto the line between the two pure classes. The resulting drop
            # in squared error counts half for a class that no neighbour has.
            part = along / squared_length if along < squared_length else f32(1)
            error_drop = (
                part * (2 * along - part * squared_length) * (f32(1) if is_near else f32(0.5))
            )
            if error_drop > best_error_drop and (
                is_near or along * along > _MIN_ISOLATED_MIXTURE**2 * squared_length
            ):
                partner = k
                share = part
                best_error_drop = error_drop
        fractions[partner, i] = share
        fractions[own, i] = 1 - share
