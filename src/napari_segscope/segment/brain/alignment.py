"""Registers the atlas to a scan, by maximising the likelihood of the scan's grey levels.

An affine map is fitted first, and then an elastic warp. The intensity of each atlas class and the
bias field are refitted on the way. The approach follows Ashburner and Friston (2005), and Puonti,
Iglesias and Van Leemput (2016).

`align` is the entry point. It searches for the head's pose (`_best_pose`), refines the affine map,
and runs each of `_STAGES` (`_fit_elastic_stage`). "Points" are world coordinates in millimetres,
and "places" are atlas coordinates. A "free" histogram is one with no assumed shape.

The constants were chosen by hand. The fit of a head as a whole was tuned on five IXI scans (see
`docs/figures/brain.md`).
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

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

# The search for the pose starts with the brain's centre at each of these depths below the top of
# what the scan shows.
_START_DEPTHS_MM = (100, 85, 70, 55, 40, 20)
# At each depth, the head is tilted forwards or backwards by each of these angles, in degrees.
_START_PITCHES = (-25, 0, 25)
# This many of the best starts are refined before one is chosen.
_N_REFINED_STARTS = 3
# The pose is fitted to a ball with this radius, whose centre lies this far below the crown. That
# leaves out the neck.
_POSE_RADIUS_MM = 125
_POSE_DEPTH_MM = 70
# The cranium reaches this far below the crown.
_CRANIUM_DEPTH_MM = 90
# The crown is found in a sample of this many voxels.
_CROWN_SAMPLE = 50_000
# The crown lies at this quantile of the heights of the sample's bright voxels.
_CROWN_QUANTILE = 0.997
# This many voxels are sampled for the pose, before those outside the ball are dropped.
_POSE_SAMPLE = 40_000
# The starts are compared and refined on this many of those voxels.
_START_POINTS = 4000
# The best start is refined again on this many of those voxels.
_WINNER_POINTS = 12_000
# Each refinement of a pose estimates the histograms this many times.
_POSE_ROUNDS = 4
# The affine map is refined in this many rounds, each of which refits the intensities.
_AFFINE_ROUNDS = 6
# Each round, for the pose or for the affine map, takes this many steps.
_AFFINE_STEPS = 4
# No head is fitted to fewer voxels than this.
_MIN_VOXELS = 300
# The warp is fitted up to this far beyond the inside of the skull. The face and the neck would
# mislead the fit.
_REACH_MM = 14
# The intensities and the bias field are fitted on this many voxels.
_EM_POINTS = 16_000
# A thread works on this many planes at a time.
_SLAB_PLANES = 16
# These are the weights of the penalties on stretching and on bending the warp.
_STIFFNESS = (1.5, 10.0)
# Each step of the warp starts by repeating this share of the previous step.
_MOMENTUM = 0.7
# This scales the steps under the blurred atlas. A scan is sharper than the blurred atlas, so whole
# steps would overshoot.
_BLURRED_STEP_SIZE = 0.35
# This scales the steps under the sharp atlas.
_SHARP_STEP_SIZE = 1.2
# Each stage has a finer lattice of control points. Its entry gives the number of voxels that are
# used and the number of steps that are taken.
_STAGES = ((20_000, 8), (60_000, 12), (200_000, 8))

# The logarithm of the bias field is a polynomial of this degree.
_FIELD_DEGREE = 4
# Each row holds the degrees of one term of that polynomial along the three axes.
_FIELD_TERMS = np.array(
    [t for t in np.ndindex(*[_FIELD_DEGREE + 1] * 3) if sum(t) <= _FIELD_DEGREE]
)
# These are the radii of an ellipsoid around the brain, in atlas voxels. Beyond the ellipsoid, the
# field keeps the value that it has at the surface.
_FIELD_RADII = np.array([38, 48, 42])
_TO_UNIT_BALL = np.column_stack([np.eye(3), -CENTRE]) / _FIELD_RADII[:, None]
# This weighs the penalty on the field's higher terms. A freer field would explain away the darkness
# of the cortex before the atlas is in place.
_FIELD_STIFFNESS = 1.5e-3

f32 = np.float32


@dataclass(frozen=True, eq=False)
class Alignment:
    """The warp of the atlas onto a scan, with the scan's intensities and bias field."""

    warp: Warp
    intensities: IntensityModel
    field: Array
    """The coefficients of the logarithm of the gain, as a polynomial of atlas coordinates."""

    def gain(self, places: Array) -> Array:
        """Return the bias field at (N, 3) atlas coordinates."""
        return _gain(self.field, _field_basis(places))

    def levels(self, values: Array, places: Array) -> Array:
        """Return the grey levels of downsampled values, corrected for the bias field."""
        return grey_levels(values / self.gain(places))

    def posteriors(self, voxels: Voxels, maps: ProbabilityMaps) -> Array:
        """Return the (N, atlas classes) probabilities of voxels, given position and intensity."""
        places = self.warp(voxels.points)
        levels = self.levels(voxels.values, places)
        return maps.posteriors(places, levels, self.intensities.densities)

    def with_grey_levels(self, voxels: Voxels) -> Voxels:
        """Return the voxels with their corrected grey levels in place of their values."""
        levels = voxels.joined(lambda part: self.levels(part.values, self.warp(part.points)))
        return Voxels(voxels.points, levels)


def align(downsampled: DownsampledScan, atlas: Atlas) -> Alignment | None:
    """Fit the head's pose and size, and then its shape.

    Return None if the scan shows too few voxels of a head.
    """
    warp = _best_pose(downsampled, atlas)
    if warp is None:
        return None
    near = near_skull(downsampled, warp, atlas, _REACH_MM)
    if len(near) < _MIN_VOXELS:
        return None

    em_sample = downsampled.voxels(near[stratified_indices(len(near), _EM_POINTS)])
    counts = _histograms(warp, _as_levels(em_sample), atlas.class_maps)
    fit = Alignment(warp, IntensityModel.from_histograms(counts), np.zeros(len(_FIELD_TERMS)))
    for _ in range(_AFFINE_ROUNDS):
        progress.report("Finding the head", 0.8)
        fit = _refit_intensities(fit, em_sample, atlas.blurred)
        objective = WarpObjective(
            fit.with_grey_levels(em_sample), atlas.blurred, fit.intensities.densities
        )
        fit = replace(fit, warp=_affine_steps(fit.warp, objective))

    # This is the volume of the region that is fitted, in atlas voxels.
    volume = len(near) * downsampled.steps.prod() * abs(np.linalg.det(fit.warp.matrix[:, :3]))
    for stage, (count, _) in enumerate(_STAGES):
        sample = downsampled.voxels(near[stratified_indices(len(near), count)])
        if stage > 0:
            fit = replace(fit, warp=fit.warp.refined())
        fit = _fit_elastic_stage(fit, sample, em_sample, volume / len(sample), atlas, stage)
    return _refit_intensities(fit, em_sample, atlas.class_maps)


def near_skull(downsampled: DownsampledScan, warp: Warp, atlas: Atlas, millimetres: float) -> Array:
    """Return the flat indices of the voxels within about this distance of the skull's inside."""
    width, height, depth = downsampled.values.shape

    def find(start: int, stop: int) -> Array:
        # Cubes of 2 x 2 x 2 voxels are judged as one, since the atlas's distances are no finer.
        middles = np.mgrid[start:stop:2, :height:2, :depth:2] + np.float32(0.5)
        places = warp(world_points(downsampled.affine, middles.reshape(3, -1)))
        is_near = atlas.is_near(places, millimetres).reshape(middles.shape[1:])
        is_near = is_near.repeat(2, axis=2)[..., :depth]
        is_near = is_near.repeat(2, axis=1)[:, :height]
        is_near = is_near.repeat(2, axis=0)
        return np.asarray(np.flatnonzero(is_near[: stop - start]) + start * height * depth)

    return np.concatenate(run_chunks(find, width, _SLAB_PLANES))


def _fit_elastic_stage(
    fit: Alignment, sample: Voxels, em_sample: Voxels, weight: float, atlas: Atlas, stage: int
) -> Alignment:
    """Run one stage of the elastic registration.

    The control points are fitted to `sample`, in which each voxel stands for `weight` atlas voxels.
    The intensities and the bias field are refitted to `em_sample`.
    """
    _, n_steps = _STAGES[stage]
    maps = atlas.class_maps if stage > 0 else atlas.blurred
    step_size = _SHARP_STEP_SIZE if stage > 0 else _BLURRED_STEP_SIZE
    previous = fit.warp
    for step in range(n_steps):
        progress.report("Fitting the atlas", (stage + step / n_steps) / len(_STAGES))
        if step % 2 == 0:
            fit = _refit_intensities(fit, em_sample, atlas.class_maps)
        extrapolated = fit.warp.with_momentum(previous, _MOMENTUM)
        previous = fit.warp
        fit = replace(fit, warp=extrapolated)
        if step % 4 == 0:
            corrected = fit.with_grey_levels(sample)
        objective = WarpObjective(corrected, maps, fit.intensities.densities)
        fit = replace(fit, warp=objective.elastic_step(fit.warp, weight, _STIFFNESS, step_size))
    return fit


def _best_pose(downsampled: DownsampledScan, atlas: Atlas) -> Warp | None:
    """Return the best affine map from several starts, or None if there are too few voxels.

    Each atlas class has a free histogram here, so the search needs no model of the intensities.
    """
    progress.report("Finding the head")
    # In a new process, numba starts up for the first of these, which leaves a core for the second.
    tasks: list[Callable[[], Any]] = [partial(_top_of_head, downsampled), atlas.compute_maps]
    top, _ = run_each(operator.call, tasks)
    maps = atlas.blurred
    voxels = _as_levels(downsampled.sample(_POSE_SAMPLE))
    distances = np.linalg.norm(voxels.points - top + [0, 0, _POSE_DEPTH_MM], axis=1)
    voxels = voxels[distances < _POSE_RADIUS_MM]
    if len(voxels) < _MIN_VOXELS:
        return None
    sample = voxels.subsample(_START_POINTS)

    def log_likelihood(warp: Warp) -> float:
        densities = free_densities(_histograms(warp, sample, maps))
        return float(np.log(maps.match(warp(sample.points), sample.values, densities)[0]).sum())

    def best(warps: list[Warp], count: int) -> list[Warp]:
        return [warps[index] for index in np.argsort(run_each(log_likelihood, warps))[-count:]]

    starts = [
        Warp.rigid(top - [0, 0, depth], _pitch_matrix(pitch))
        for depth, pitch in product(_START_DEPTHS_MM, _START_PITCHES)
    ]
    refined = run_each(partial(_refine_pose, sample, maps), best(starts, _N_REFINED_STARTS))
    [winner] = best(refined, 1)
    return _refine_pose(voxels.subsample(_WINNER_POINTS), maps, winner)


def _pitch_matrix(degrees: float) -> Array:
    """Return the rotation about the left-right axis."""
    cosine = np.cos(np.radians(degrees))
    sine = np.sin(np.radians(degrees))
    return np.array([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]])


def _as_levels(voxels: Voxels) -> Voxels:
    return Voxels(voxels.points, grey_levels(voxels.values))


def _top_of_head(downsampled: DownsampledScan) -> Array:
    """Return the world point at the height of the crown, above the middle of the cranium."""
    voxels = downsampled.sample(_CROWN_SAMPLE)
    values = np.minimum(voxels.values, 1)
    world = voxels.points[values >= threshold_otsu(values) / 2]
    height = np.quantile(world[:, 2], _CROWN_QUANTILE)
    cranium = world[world[:, 2] > height - _CRANIUM_DEPTH_MM]
    x, y = np.median(cranium[:, :2], axis=0)
    return np.array([x, y, height])


def _refine_pose(voxels: Voxels, maps: ProbabilityMaps, warp: Warp) -> Warp:
    """Alternate between estimating free histograms and improving the affine map."""
    for _ in range(_POSE_ROUNDS):
        densities = free_densities(_histograms(warp, voxels, maps))
        warp = _affine_steps(warp, WarpObjective(voxels, maps, densities))
    return warp


def _affine_steps(warp: Warp, objective: WarpObjective) -> Warp:
    """Take a few steps with momentum on the affine part of the warp."""
    previous = warp
    for _ in range(_AFFINE_STEPS):
        extrapolated = warp.with_momentum(previous, _MOMENTUM)
        previous = warp
        warp = objective.affine_step(extrapolated, _BLURRED_STEP_SIZE)
    return warp


def _histograms(warp: Warp, voxels: Voxels, maps: ProbabilityMaps) -> Array:
    """Return each atlas class's histogram, after two passes of expectation-maximisation."""

    def begin(part: Voxels) -> tuple[Array, Array, Array]:
        priors = maps.at(warp(part.points))
        return tally(part.values, priors), part.values, priors

    def count(densities: Array, part: tuple[Array, Array, Array]) -> Array:
        _, levels, priors = part
        return tally(levels, priors, densities)

    parts = voxels.map(begin)
    counts: Array = np.sum([first for first, *_ in parts], axis=0)
    for _ in range(2):
        counts = np.sum(run_each(partial(count, free_densities(counts)), parts), axis=0)
    return counts


def _refit_intensities(fit: Alignment, voxels: Voxels, maps: ProbabilityMaps) -> Alignment:
    """Run one pass of expectation-maximisation on the intensities and the bias field."""
    densities = fit.intensities.densities

    def expect(part: Voxels) -> tuple[Array, Array, Array, Array]:
        places = fit.warp(part.points)
        basis = _field_basis(places)
        values = part.values / _gain(fit.field, basis)
        levels = grey_levels(values)
        posteriors = maps.posteriors(places, levels, densities)
        return tally(levels, posteriors), basis, values, posteriors[:, PARENCHYMA].T.copy()

    parts = voxels.map(expect)
    intensities = fit.intensities.refit(np.sum([counts for counts, *_ in parts], axis=0))
    means = intensities.means[PARENCHYMA, None].astype(np.float32)
    spreads = intensities.spreads[PARENCHYMA, None].astype(np.float32)

    def moments(part: tuple[Array, Array, Array, Array]) -> tuple[Array, Array]:
        """Return the gradient and the curvature for a Gauss-Newton step on the field.

        Each voxel is weighted by the precision of its atlas classes.
        """
        _, basis, values, posteriors = part
        errors = values * (N_LEVELS - 1) - means
        weights = posteriors * means / (spreads**2 + errors**2 / 4)
        gradient = np.einsum("tn,n->t", basis, (weights * errors).sum(axis=0))
        return gradient, gram(basis * np.sqrt((weights * means).sum(axis=0)))

    gradients, curvatures = zip(*run_each(moments, parts), strict=True)
    gradient = np.sum(gradients, axis=0)
    curvature = np.sum(curvatures, axis=0)
    ridge = _FIELD_STIFFNESS * curvature[0, 0] * _FIELD_TERMS.sum(axis=1) ** 2 + 1e-6
    field = fit.field + np.linalg.solve(curvature + np.diag(ridge), gradient - ridge * fit.field)
    # The mean gain is removed from the field, since the class means account for it.
    field[0] -= field @ curvature[0] / (curvature[0, 0] + 1e-6)
    return Alignment(fit.warp, intensities, field)


def _gain(field: Array, basis: Array) -> Array:
    return np.asarray(np.exp(np.einsum("t,tn->n", field.astype(np.float32), basis)))


def _field_basis(places: Array) -> Array:
    """Return the (terms, N) float32 values of the field's terms at atlas coordinates."""
    basis = np.empty((len(_FIELD_TERMS), len(places)), f32)
    polynomials = np.ones((3, _FIELD_DEGREE + 1, len(places)), f32)
    _legendre(transform_points(places, _TO_UNIT_BALL), _FIELD_TERMS, polynomials, basis)
    return basis


@kernel
def _legendre(points: Array, terms: Array, polynomials: Array, basis: Array) -> None:
    """Fill `basis` with products of Legendre polynomials at (N, 3) points.

    A point outside the unit ball is moved onto its surface. `polynomials` is scratch space for the
    polynomials along each axis, and must start as ones.
    """
    for n in range(len(points)):
        square = (
            points[n, 0] * points[n, 0] + points[n, 1] * points[n, 1] + points[n, 2] * points[n, 2]
        )
        gain = f32(1) / np.sqrt(square) if square > 1 else f32(1)
        for axis in range(3):
            polynomials[axis, 1, n] = gain * points[n, axis]
    for axis in range(3):
        # This is Bonnet's recursion.
        for k in range(2, polynomials.shape[1]):
            rise = f32(2 - 1 / k)
            fall = f32(1 - 1 / k)
            for n in range(len(points)):
                last = polynomials[axis, k - 1, n]
                before = polynomials[axis, k - 2, n]
                polynomials[axis, k, n] = rise * polynomials[axis, 1, n] * last - fall * before
    for term in range(len(terms)):
        i = terms[term, 0]
        j = terms[term, 1]
        k = terms[term, 2]
        for n in range(len(points)):
            basis[term, n] = polynomials[0, i, n] * polynomials[1, j, n] * polynomials[2, k, n]
