"""Moves the atlas onto a scan, by the likelihood of the scan's grey levels under it."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from skimage.filters import threshold_otsu

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks, run_each
from napari_segscope.segment.brain.anatomy import PARENCHYMA
from napari_segscope.segment.brain.atlas import CENTRE, Atlas, ProbabilityMaps
from napari_segscope.segment.brain.bias_field import gram
from napari_segscope.segment.brain.downsampled_scan import DownsampledScan
from napari_segscope.segment.brain.intensity_model import (
    N_LEVELS,
    IntensityModel,
    free_densities,
    grey_levels,
    tally,
)
from napari_segscope.segment.brain.voxels import (
    Voxels,
    stratified_indices,
    transform_points,
    world_points,
)
from napari_segscope.segment.brain.warp import Warp, WarpObjective

_DEPTHS_MM = (100, 85, 70, 55, 40, 20)
"""Where the middle of the brain may lie below the top of what the scan shows."""
_PITCHES = (-25, 0, 25)
_N_RIVALS = 3
_FEWEST_VOXELS = 300
_REACH_MM = 14
"""The warp is fitted this far beyond the inside of the skull. Faces and necks would mislead it."""
_EM_POINTS = 16_000
_SLAB_PLANES = 16
_STIFFNESS = (1.5, 10.0)
"""The prices of stretching and of bending."""
_MOMENTUM = 0.7
_BLURRED_STRIDE = 0.35
_SHARP_STRIDE = 1.2
"""A scan is sharper than the blurred atlas, under which whole steps would therefore overshoot."""
_STAGES = ((20_000, 8), (60_000, 12), (200_000, 8))
"""For each lattice of control points, how many voxels are used and how many steps are taken."""

_FIELD_DEGREE = 4
_FIELD_TERMS = np.array(
    [t for t in np.ndindex(*[_FIELD_DEGREE + 1] * 3) if sum(t) <= _FIELD_DEGREE]
)
_FIELD_RADII = np.array([38, 48, 42])
"""In the atlas's steps. Beyond this ellipsoid the field stays as it is at its surface."""
_TO_UNIT_BALL = np.column_stack([np.eye(3), -CENTRE]) / _FIELD_RADII[:, None]
_FIELD_STIFFNESS = 1.5e-3
"""A freer field would explain away the darkness of the cortex before the atlas is in place."""

f32 = np.float32


@dataclass(frozen=True, eq=False)
class Alignment:
    """The atlas on an overview, with the brightness of each matter and the bias field."""

    warp: Warp
    intensities: IntensityModel
    field: Array
    """The coefficients of the logarithm of the gain, a polynomial of the place in the atlas."""

    def gain(self, places: Array) -> Array:
        """The bias field at these places."""
        return _gain(self.field, _field_basis(places))

    def levels(self, values: Array, places: Array) -> Array:
        """The grey levels of an overview's values at these places, without the field."""
        return grey_levels(values / self.gain(places))

    def posteriors(self, voxels: Voxels, maps: ProbabilityMaps) -> Array:
        """(N, matters): what some voxels are, given their places and their brightness."""
        places = self.warp(voxels.points)
        levels = self.levels(voxels.values, places)
        return maps.posteriors(places, levels, self.intensities.densities)

    def graded(self, voxels: Voxels) -> Voxels:
        """The voxels with their grey levels for values."""
        levels = voxels.joined(lambda part: self.levels(part.values, self.warp(part.points)))
        return Voxels(voxels.points, levels)


def align(downsampled: DownsampledScan, atlas: Atlas) -> Alignment | None:
    """First the head's pose and size, then its shape. None if there is too little to go by."""
    warp = _best_pose(downsampled, atlas)
    if warp is None:
        return None
    near = near_skull(downsampled, warp, atlas, _REACH_MM)
    if len(near) < _FEWEST_VOXELS:
        return None
    few = downsampled.voxels(near[stratified_indices(len(near), _EM_POINTS)])
    counts = _histograms(warp, _as_levels(few), atlas.class_maps)
    fit = Alignment(warp, IntensityModel.first(counts), np.zeros(len(_FIELD_TERMS)))
    for _ in range(6):
        progress.report("Finding the head", 0.8)
        fit = _relearn(fit, few, atlas.blurred)
        match = WarpObjective(fit.graded(few), atlas.blurred, fit.intensities.densities)
        fit = replace(fit, warp=_affine_steps(fit.warp, match))
    volume = len(near) * downsampled.steps.prod() * abs(np.linalg.det(fit.warp.matrix[:, :3]))
    for stage, (count, _) in enumerate(_STAGES):
        some = downsampled.voxels(near[stratified_indices(len(near), count)])
        fit = replace(fit, warp=fit.warp.finer()) if stage else fit
        fit = _bend(fit, some, few, volume / len(some), atlas, stage)
    return _relearn(fit, few, atlas.class_maps)


def near_skull(downsampled: DownsampledScan, warp: Warp, atlas: Atlas, millimetres: float) -> Array:
    """The flat indices of the voxels in the skull, or about this far from its inside."""
    width, height, depth = downsampled.values.shape

    def find(start: int, stop: int) -> Array:
        # Judged for 2 x 2 x 2 voxels at a time, as the atlas's distances are no finer.
        middles = np.mgrid[start:stop:2, :height:2, :depth:2] + np.float32(0.5)
        places = warp(world_points(downsampled.affine, middles.reshape(3, -1)))
        is_near = atlas.is_near(places, millimetres).reshape(middles.shape[1:])
        is_near = is_near.repeat(2, 2)[..., :depth].repeat(2, 1)[:, :height].repeat(2, 0)
        return np.asarray(np.flatnonzero(is_near[: stop - start]) + start * height * depth)

    return np.concatenate(run_chunks(find, width, _SLAB_PLANES))


def _bend(
    fit: Alignment, some: Voxels, few: Voxels, weight: float, atlas: Atlas, stage: int
) -> Alignment:
    """Move the control points by `some` voxels of this `weight`, relearning on a `few`."""
    _, n_steps = _STAGES[stage]
    maps, stride = (atlas.class_maps, _SHARP_STRIDE) if stage else (atlas.blurred, _BLURRED_STRIDE)
    earlier = fit.warp
    for step in range(n_steps):
        progress.report("Fitting the atlas", (stage + step / n_steps) / len(_STAGES))
        if step % 2 == 0:
            fit = _relearn(fit, few, atlas.class_maps)
        earlier, fit = fit.warp, replace(fit, warp=fit.warp.with_momentum(earlier, _MOMENTUM))
        if step % 4 == 0:
            graded = fit.graded(some)
        match = WarpObjective(graded, maps, fit.intensities.densities)
        fit = replace(fit, warp=match.elastic_step(fit.warp, weight, _STIFFNESS, stride))
    return fit


def _best_pose(downsampled: DownsampledScan, atlas: Atlas) -> Warp | None:
    """An affine map. Each matter is a free histogram here, so this needs no model of brightness."""
    progress.report("Finding the head")
    top = _top_of_head(downsampled)
    maps = atlas.blurred
    voxels = _as_levels(downsampled.drawn(40_000))
    voxels = voxels[np.linalg.norm(voxels.points - top + [0, 0, 70], axis=1) < 125]
    if len(voxels) < _FEWEST_VOXELS:
        return None
    few = voxels.subsample(4000)

    def merit(warp: Warp) -> float:
        densities = free_densities(_histograms(warp, few, maps))
        return float(np.log(maps.match(warp(few.points), few.values, densities)[0]).sum())

    def best(warps: list[Warp], count: int) -> list[Warp]:
        return [warps[index] for index in np.argsort(run_each(merit, warps))[-count:]]

    starts = [
        Warp.rigid(top - [0, 0, depth], _nodded(pitch))
        for depth, pitch in product(_DEPTHS_MM, _PITCHES)
    ]
    [winner] = best(run_each(partial(_settle, few, maps), best(starts, _N_RIVALS)), 1)
    return _settle(voxels.subsample(12_000), maps, winner)


def _nodded(degrees: float) -> Array:
    cosine = np.cos(np.radians(degrees))
    sine = np.sin(np.radians(degrees))
    return np.array([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]])


def _as_levels(voxels: Voxels) -> Voxels:
    return Voxels(voxels.points, grey_levels(voxels.values))


def _top_of_head(downsampled: DownsampledScan) -> Array:
    """The point in the world at the height of the crown, above the middle of the cranium."""
    voxels = downsampled.drawn(50_000)
    values = np.minimum(voxels.values, 1)
    world = voxels.points[values >= threshold_otsu(values) / 2]
    height = np.quantile(world[:, 2], 0.997)
    return np.array([*np.median(world[world[:, 2] > height - 90, :2], axis=0), height])


def _settle(graded: Voxels, maps: ProbabilityMaps, warp: Warp) -> Warp:
    for _ in range(4):
        densities = free_densities(_histograms(warp, graded, maps))
        warp = _affine_steps(warp, WarpObjective(graded, maps, densities))
    return warp


def _affine_steps(warp: Warp, match: WarpObjective) -> Warp:
    earlier = warp
    for _ in range(4):
        earlier, warp = (
            warp,
            match.affine_step(warp.with_momentum(earlier, _MOMENTUM), _BLURRED_STRIDE),
        )
    return warp


def _histograms(warp: Warp, graded: Voxels, maps: ProbabilityMaps) -> Array:
    """Each matter's histogram, unmixed by two passes of expectation-maximisation."""

    def begin(part: Voxels) -> tuple[Array, Array, Array]:
        priors = maps.at(warp(part.points))
        return tally(part.values, priors), part.values, priors

    def count(densities: Array, part: tuple[Array, Array, Array]) -> Array:
        return tally(part[1], part[2], densities)

    parts = graded.map(begin)
    counts: Array = np.sum([first for first, *_ in parts], axis=0)
    for _ in range(2):
        counts = np.sum(run_each(partial(count, free_densities(counts)), parts), axis=0)
    return counts


def _relearn(fit: Alignment, voxels: Voxels, maps: ProbabilityMaps) -> Alignment:
    """A pass of expectation-maximisation on the brightness of the matters, and on the field."""
    densities = fit.intensities.densities

    def expect(part: Voxels) -> tuple[Array, Array, Array, Array]:
        places = fit.warp(part.points)
        basis = _field_basis(places)
        values = part.values / _gain(fit.field, basis)
        shares = maps.posteriors(places, levels := grey_levels(values), densities)
        return tally(levels, shares), basis, values, shares[:, PARENCHYMA].T.copy()

    parts = voxels.map(expect)
    look = fit.intensities.refit(np.sum([counts for counts, *_ in parts], axis=0))
    means, spreads = (e[PARENCHYMA, None].astype(np.float32) for e in (look.means, look.spreads))

    def moments(part: tuple[Array, Array, Array, Array]) -> tuple[Array, Array]:
        """For a Gauss-Newton step on the gain. Each voxel counts by its matters' precision."""
        _, basis, values, shares = part
        errors = values * (N_LEVELS - 1) - means
        weights = shares * means / (spreads**2 + errors**2 / 4)
        pull = np.einsum("tn,n->t", basis, (weights * errors).sum(axis=0))
        return pull, gram(basis * np.sqrt((weights * means).sum(axis=0)))

    pull, curvature = (np.sum(e, axis=0) for e in zip(*run_each(moments, parts), strict=True))
    ridge = _FIELD_STIFFNESS * curvature[0, 0] * _FIELD_TERMS.sum(axis=1) ** 2 + 1e-6
    field = fit.field + np.linalg.solve(curvature + np.diag(ridge), pull - ridge * fit.field)
    # The mean gain belongs to the matters.
    field[0] -= field @ curvature[0] / (curvature[0, 0] + 1e-6)
    return Alignment(fit.warp, look, field)


def _gain(field: Array, basis: Array) -> Array:
    return np.asarray(np.exp(np.einsum("t,tn->n", field.astype(np.float32), basis)))


def _field_basis(places: Array) -> Array:
    """(terms, N) float32."""
    basis = np.empty((len(_FIELD_TERMS), len(places)), f32)
    lines = np.ones((3, _FIELD_DEGREE + 1, len(places)), f32)
    _legendre(transform_points(places, _TO_UNIT_BALL), _FIELD_TERMS, lines, basis)
    return basis


@kernel
def _legendre(arms: Array, terms: Array, lines: Array, basis: Array) -> None:
    """Products of Legendre polynomials, at (N, 3) points that are held to the unit ball."""
    for n in range(len(arms)):
        square = arms[n, 0] * arms[n, 0] + arms[n, 1] * arms[n, 1] + arms[n, 2] * arms[n, 2]
        gain = f32(1) / np.sqrt(square) if square > 1 else f32(1)
        for axis in range(3):
            lines[axis, 1, n] = gain * arms[n, axis]
    for axis in range(3):
        for k in range(2, lines.shape[1]):
            rise = f32(2 - 1 / k)
            fall = f32(1 - 1 / k)
            for n in range(len(arms)):
                last = lines[axis, k - 1, n]
                before = lines[axis, k - 2, n]
                lines[axis, k, n] = rise * lines[axis, 1, n] * last - fall * before
    for term in range(len(terms)):
        i = terms[term, 0]
        j = terms[term, 1]
        k = terms[term, 2]
        for n in range(len(arms)):
            basis[term, n] = lines[0, i, n] * lines[1, j, n] * lines[2, k, n]
