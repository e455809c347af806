"""Moves the atlas onto a scan, by the likelihood of the scan's grey levels under it."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.spatial.transform import Rotation
from skimage.filters import threshold_otsu

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.anatomy import PARENCHYMA
from napari_segscope.segment.brain.appearance import (
    N_LEVELS,
    Appearance,
    free_densities,
    grey_levels,
    posteriors,
    tally,
)
from napari_segscope.segment.brain.atlas import CENTRE, POINT_CHUNK, Atlas, Maps
from napari_segscope.segment.brain.bias_field import gram
from napari_segscope.segment.brain.overview import Overview
from napari_segscope.segment.brain.warp import Warp

_DEPTHS_MM = (100, 85, 70, 55, 40, 20)
"""Where the middle of the brain may lie below the top of what the scan shows."""
_PITCHES = (-25, 0, 25)
_N_RIVALS = 3
_FEWEST_VOXELS = 300
_REACH_MM = 14
"""The warp is fitted this far beyond the inside of the skull. Faces and necks would mislead it."""
_EM_POINTS = 16_000
_STIFFNESS = (1.5, 10.0)
"""The prices of stretching and of bending."""
_MOMENTUM = 0.7
_BLURRED_STRIDE, _SHARP_STRIDE = 0.35, 1.2
"""A scan is sharper than the blurred atlas, under which whole steps would therefore overshoot."""
_STAGES = ((20_000, 8), (60_000, 12), (200_000, 8))
"""For each lattice of control points, how many voxels are used and how many steps are taken."""

_FIELD_DEGREE = 4
_FIELD_TERMS = np.array(
    [t for t in np.ndindex(*[_FIELD_DEGREE + 1] * 3) if sum(t) <= _FIELD_DEGREE]
)
_FIELD_RADII = np.array([38, 48, 42], np.float32)
"""In the atlas's steps. Beyond this ellipsoid the field stays as it is at its surface."""
_FIELD_STIFFNESS = 1.5e-3
"""A freer field would explain away the darkness of the cortex before the atlas is in place."""


@dataclass(frozen=True)
class Voxels:
    """Some voxels of an overview."""

    points: Array
    values: Array
    voxel_volume: float

    @classmethod
    def of(cls, overview: Overview, flat: Array) -> Self:
        """Those with these flat indices."""
        return cls(overview.points(flat), overview.values.ravel()[flat], overview.steps.prod())

    @classmethod
    def drawn(cls, overview: Overview, count: int) -> Self:
        """About `count` of all, at random."""
        return cls.of(overview, _lottery(overview.values.size, count))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Array) -> Self:
        return type(self)(self.points[which], self.values[which], self.voxel_volume)

    def thinned(self, count: int) -> Self:
        """About `count` of them, in the same order, which keeps the atlas in the cache."""
        return self[_lottery(len(self), count)]


def _lottery(total: int, count: int) -> Array:
    return np.flatnonzero(np.random.default_rng(0).random(total, np.float32) * total < count)


@dataclass(frozen=True, eq=False)
class Alignment:
    """The atlas on an overview, with the brightness of each matter and the bias field."""

    warp: Warp
    appearance: Appearance
    field: Array
    """The coefficients of the logarithm of the gain, a polynomial of the place in the atlas."""

    def levels(self, values: Array, places: Array) -> Array:
        """The grey levels of an overview's values at these places, without the field."""
        return grey_levels(values / self.gain(places))

    def gain(self, places: Array) -> Array:
        """The bias field at (N, 3) places."""
        field = self.field.astype(np.float32)
        parts = np.array_split(places, len(places) // POINT_CHUNK + 1)
        logarithms: Array = np.concatenate(
            [np.einsum("t,tn->n", field, _field_basis(e)) for e in parts]
        )
        return np.exp(logarithms, out=logarithms)


def align(overview: Overview, atlas: Atlas) -> Alignment | None:
    """First the head's pose and size, then its shape. None if there is too little to go by."""
    warp = _best_pose(overview, atlas)
    if warp is None:
        return None
    everything = Voxels.of(overview, np.arange(overview.values.size))
    near = everything[atlas.is_near(warp(everything.points), _REACH_MM)]
    if len(near) < _FEWEST_VOXELS:
        return None
    few = near.thinned(_EM_POINTS)
    counts = _histograms(atlas.matters.at(warp(few.points)), grey_levels(few.values))
    fit = Alignment(warp, Appearance.first(counts), np.zeros(len(_FIELD_TERMS)))
    for _ in range(6):
        progress.report("Finding the head", 0.8)
        fit = _relearn(fit, few, atlas.blurred)
        levels = fit.levels(few.values, fit.warp(few.points))
        warp = _affine_steps(fit.warp, few.points, levels, fit.appearance.densities, atlas.blurred)
        fit = replace(fit, warp=warp)
    for stage in range(len(_STAGES)):
        fit = _bend(replace(fit, warp=fit.warp.finer()) if stage else fit, near, few, atlas, stage)
    return _relearn(fit, few, atlas.matters)


def _bend(fit: Alignment, near: Voxels, few: Voxels, atlas: Atlas, stage: int) -> Alignment:
    """Move the control points by the voxels `near` the brain, relearning on a `few` of them."""
    count, n_steps = _STAGES[stage]
    maps, stride = (atlas.matters, _SHARP_STRIDE) if stage else (atlas.blurred, _BLURRED_STRIDE)
    some, earlier = near.thinned(count), fit.warp
    weight = abs(np.linalg.det(fit.warp.matrix[:, :3])) * near.voxel_volume * len(near) / len(some)
    for step in range(n_steps):
        progress.report("Fitting the atlas", (stage + step / n_steps) / len(_STAGES))
        if step % 2 == 0:
            fit = _relearn(fit, few, atlas.matters)
            densities = fit.appearance.densities
        earlier, warp = fit.warp, fit.warp.carried_on(earlier, _MOMENTUM)
        places = warp(some.points)
        if step % 4 == 0:
            levels = fit.levels(some.values, places)
        slopes = maps.match(places, levels, densities)[1]
        fit = replace(fit, warp=warp.elastic_step(some.points, slopes, weight, _STIFFNESS, stride))
    return fit


def _best_pose(overview: Overview, atlas: Atlas) -> Warp | None:
    """An affine map. Each matter is a free histogram here, so this needs no model of brightness."""
    progress.report("Finding the head")
    top = _top_of_head(overview)
    voxels = Voxels.drawn(overview, 40_000)
    voxels = voxels[np.linalg.norm(voxels.points - top + [0, 0, 70], axis=1) < 125]
    if len(voxels) < _FEWEST_VOXELS:
        return None
    few = voxels.thinned(4000)

    def merit(warp: Warp) -> float:
        priors, levels = atlas.blurred.at(warp(few.points)), grey_levels(few.values)
        densities = free_densities(_histograms(priors, levels))
        return float(np.log(np.einsum("nk,nk->n", priors, densities[levels])).sum())

    starts = [
        Warp.rigid(top - [0, 0, depth], Rotation.from_euler("x", pitch, True).as_matrix())
        for depth, pitch in product(_DEPTHS_MM, _PITCHES)
    ]
    starts = sorted(starts, key=merit)
    rivals = [_settle(each, few, atlas.blurred) for each in starts[-_N_RIVALS:]]
    return _settle(max(rivals, key=merit), voxels.thinned(12_000), atlas.blurred)


def _top_of_head(overview: Overview) -> Array:
    """The point in the world at the height of the crown, above the middle of the cranium."""
    voxels = Voxels.drawn(overview, 100_000)
    values = np.minimum(voxels.values, 1)
    world = voxels.points[values >= threshold_otsu(values) / 2]
    height = np.quantile(world[:, 2], 0.997)
    return np.array([*np.median(world[world[:, 2] > height - 90, :2], axis=0), height])


def _settle(warp: Warp, voxels: Voxels, maps: Maps) -> Warp:
    levels = grey_levels(voxels.values)
    for _ in range(4):
        progress.checkpoint()
        densities = free_densities(_histograms(maps.at(warp(voxels.points)), levels))
        warp = _affine_steps(warp, voxels.points, levels, densities, maps)
    return warp


def _affine_steps(warp: Warp, points: Array, levels: Array, densities: Array, maps: Maps) -> Warp:
    earlier = warp
    for _ in range(4):
        earlier, warp = warp, warp.carried_on(earlier, _MOMENTUM)
        places = warp(points)
        warp = warp.affine_step(places, maps.match(places, levels, densities)[1], _BLURRED_STRIDE)
    return warp


def _histograms(priors: Array, levels: Array) -> Array:
    """Each matter's histogram, unmixed by two passes of expectation-maximisation."""
    counts = tally(levels, priors)
    for _ in range(2):
        counts = tally(levels, posteriors(priors, levels, free_densities(counts)))
    return counts


def _relearn(fit: Alignment, voxels: Voxels, maps: Maps) -> Alignment:
    """A pass of expectation-maximisation on the brightness of the matters, and on the field."""
    places = fit.warp(voxels.points)
    basis = _field_basis(places)
    values = voxels.values / np.exp(np.einsum("t,tn->n", fit.field.astype(np.float32), basis))
    levels = grey_levels(values)
    shares = posteriors(maps.at(places), levels, fit.appearance.densities)
    look = fit.appearance.refit(tally(levels, shares))

    # A Gauss-Newton step on the gain, in which each voxel counts by its matters' precision.
    means, spreads = look.means[PARENCHYMA], look.spreads[PARENCHYMA]
    errors = (values * (N_LEVELS - 1))[:, None] - means.astype(np.float32)
    weights = shares[:, PARENCHYMA] / (spreads.astype(np.float32) ** 2 + errors**2 / 4)
    pull = np.einsum("tn,n->t", basis, np.einsum("nk,nk,k->n", weights, errors, means))
    curvature = gram(basis * np.sqrt(np.einsum("nk,k->n", weights, means**2)).astype(np.float32))
    ridge = _FIELD_STIFFNESS * curvature[0, 0] * _FIELD_TERMS.sum(axis=1) ** 2 + 1e-6
    field = fit.field + np.linalg.solve(curvature + np.diag(ridge), pull - ridge * fit.field)
    # The mean gain belongs to the matters.
    field[0] -= field @ curvature[0] / (curvature[0, 0] + 1e-6)
    return Alignment(fit.warp, look, field)


def _field_arms(places: Array) -> Array:
    """(3, N) float32: the places as the field's polynomial takes them, within the unit ball."""
    arms = np.ascontiguousarray(places.T)
    arms = (arms - CENTRE.astype(np.float32)[:, None]) / _FIELD_RADII[:, None]
    return np.asarray(arms / np.maximum(np.sqrt(np.einsum("an,an->n", arms, arms)), 1))


def _field_basis(places: Array) -> Array:
    """(terms, N) float32."""
    x, y, z = (legvander(each, _FIELD_DEGREE).T for each in _field_arms(places))
    basis = np.empty((len(_FIELD_TERMS), len(places)), np.float32)
    for row, (i, j, k) in zip(basis, _FIELD_TERMS, strict=True):
        np.multiply(x[i] * y[j], z[k], out=row)
    return basis
