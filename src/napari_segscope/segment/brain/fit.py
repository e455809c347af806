"""Fits tissue classes and a bias field together, on a denoised sample of the pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.result import stop_report
from napari_segscope.core.sampling import positions
from napari_segscope.segment.brain.bias_field import BiasField, gram
from napari_segscope.segment.brain.sampling import Sample
from napari_segscope.segment.kmeans import fit_centres, nearest_centre, starting_centres, tethered
from napari_segscope.segment.points import Points, painted_means

_FREEDOM = 4.0
_TRIAL_POINTS, _TRIAL_PASSES = 2000, 8
_FAINT_FIELD = 0.035
"""In gaps: a field that moves values by less than this is anatomy, and is dropped."""


@dataclass(frozen=True)
class Observations:
    """What the classes are fitted on."""

    values: Array
    """(channels, N), denoised."""
    weights: Array
    """(N,), 1 on average."""
    basis: Array
    """(T, N): the field's terms there."""
    units: Array
    """(channels, 1): differences that count the same in each channel."""
    painted: Array
    """(channels, S): the mean under each painted class."""
    painted_basis: Array
    """(T, S): the mean of the field's terms under each."""

    def thinned(self, count: int) -> "Observations":
        """About `count` of them."""
        every = np.s_[..., :: max(1, len(self.weights) // count)]
        values, basis = self.values[every].copy(), self.basis[every].copy()
        return replace(self, values=values, weights=self.weights[every], basis=basis)


@dataclass(frozen=True)
class Classes:
    """A mixture of Student t distributions that share one spread, under a bias field."""

    centres: Array
    """(K, channels)."""
    shares: Array
    """(K,), summing to 1."""
    spread: float
    """In the observations' units."""
    field: BiasField


def gaps(centres: Array, units: Array) -> Array:
    """(K,): the distance in `units` from each centre to the nearest other, at least 1."""
    scaled = centres / units.T
    distances = np.linalg.norm(scaled[:, None] - scaled, axis=2)
    np.fill_diagonal(distances, np.inf)
    return np.asarray(np.maximum(distances.min(axis=1), 1))


def observe(
    picture: PreparedImage,
    n_classes: int,
    sample: Sample,
    field: BiasField,
) -> Observations:
    """Bring together the sample and the picture's scribbles."""
    painted = painted_means(picture, n_classes).T

    def sum_terms(block: Block) -> Array:
        sums = np.zeros((field.terms.shape[1], painted.shape[1]))
        for index in range(painted.shape[1]):
            if (under := np.flatnonzero(block.seeds == index + 1)).size:
                some = positions(block, under[:: under.size // 4096 + 1])
                sums[:, index] = field.basis(some).mean(axis=1) * under.size
        return sums

    sums = np.zeros((field.terms.shape[1], 0))
    if painted.size:
        sums = np.sum(picture.map_blocks(sum_terms), axis=0)
    return Observations(
        sample.values,
        sample.purity / sample.purity.mean(),
        field.basis(sample.positions),
        sample.doubt,
        painted,
        sums / np.maximum(sums[0], 1),
    )


def fit_classes(
    seen: Observations,
    points: Points,
    n_classes: int,
    field: BiasField,
    tolerance: float,
    max_iterations: int,
) -> tuple[Classes, dict[str, Any]]:
    """Run expectation-maximisation from the most promising start among `points`."""
    few, trials = seen.thinned(_TRIAL_POINTS), []
    for centres in _starts(points, n_classes, seen.units):
        spread = 0.3 * float(gaps(centres, seen.units).min())
        trial = Classes(centres, np.full(n_classes, 1 / n_classes), spread, field)
        for _ in range(_TRIAL_PASSES):
            progress.report("Fitting tissue classes")
            trial = _improve(trial, few)
        trials.append(trial)
    # The first start is the usual one, and stays unless another is clearly better.
    classes = trials[np.argmax([_merit(t, few) + 0.1 * (t is trials[0]) for t in trials])]

    return _converge(classes, seen, tolerance, max_iterations, held=False)


def fit_field(
    seen: Observations, centres: Array, field: BiasField, tolerance: float, max_iterations: int
) -> tuple[Classes, dict[str, Any]]:
    """Fit the field alone, under classes that were fitted on another scan."""
    spread = 0.3 * float(gaps(centres, seen.units).min())
    classes = Classes(centres, np.full(len(centres), 1 / len(centres)), spread, field)
    return _converge(classes, seen, tolerance, max_iterations, held=True)


def _converge(
    classes: Classes, seen: Observations, tolerance: float, max_iterations: int, *, held: bool
) -> tuple[Classes, dict[str, Any]]:
    few = seen.thinned(_TRIAL_POINTS)
    for iteration in range(1, max_iterations + 1):
        progress.report("Fitting tissue classes", iteration / max_iterations)
        previous, classes = classes, _improve(classes, seen, held=held)
        moved = np.abs(classes.centres - previous.centres).max()
        change = classes.field.coefficients - previous.field.coefficients
        if converged := bool(max(moved, _shift(change, classes, few).max()) <= tolerance):
            break
    return without_faint_field(classes, seen), stop_report(iteration, converged)


def _starts(points: Points, n_classes: int, units: Array) -> list[Array]:
    """k-means first. It may merge two close tissues beside a far one, so two others follow."""
    pure = replace(points, values=points.values / units, painted=points.painted / units.T)
    every = replace(pure, weights=np.ones_like(pure.weights)) if pure.levels is None else pure
    if len(points.painted):
        return [starting_centres(each, n_classes) * units.T for each in (every, pure)]
    starts = [fit_centres(each, n_classes, 0.05, 5)[0] * units.T for each in (every, pure)]
    ranks = (np.arange(n_classes) + 0.5) / n_classes * len(points.weights)
    return [*starts, points.values.T[np.argsort(points.values[0])[ranks.astype(int)]]]


def _merit(classes: Classes, seen: Observations) -> float:
    """The mean logarithm of the mixture's density, less a constant and a price for the field.

    Without that price, a strong field can stand in for the contrast between two large classes.
    """
    excess, scale = classes.field.excess_at(seen.basis), seen.units * classes.spread
    values = classes.field.remove(seen.values, excess)
    lines = zip(values / scale, classes.centres.T / scale, strict=True)
    squares = sum((line - centres[:, None]) ** 2 for line, centres in lines)
    densities = (1 + squares / _FREEDOM) ** -((_FREEDOM + len(values)) / 2)
    logs = np.log(np.einsum("k,kn->n", classes.shares, densities) + 1e-300)
    logs -= np.log((1 + excess) * classes.spread).sum(axis=0)
    return float(np.average(logs, weights=seen.weights) - 4 * excess.std(axis=1).sum())


def _improve(classes: Classes, seen: Observations, *, held: bool = False) -> Classes:
    """One pass of classification EM: means, unless they are `held`, and spread, then the field.

    Each point counts for its nearest class alone. Shared out softly, overlapping classes merge.
    """
    field, n_classes = classes.field, len(classes.centres)
    values = field.remove(seen.values, field.excess_at(seen.basis))
    nearest, squares = nearest_centre(values / seen.units, classes.centres / seen.units.T)
    weights = seen.weights / (1 + squares / (_FREEDOM * classes.spread**2))
    # Sulci hold little pure CSF, and the dark end of the cortex would draw its mean in.
    clear = weights * _margins(values / seen.units, classes.centres / seen.units.T)
    centres, _ = Points(values, clear, seen.painted.T).class_means(nearest, classes.centres)
    paint = field.remove(seen.painted, field.excess_at(seen.painted_basis))
    centres = tethered(centres / seen.units.T, (paint / seen.units).T) * seen.units.T
    centres = classes.centres if held else centres
    return Classes(
        centres,
        np.bincount(nearest, minlength=n_classes) / len(nearest),
        max(np.sqrt(np.average(squares, weights=weights) / len(values)), 1),
        refit_field(field, seen, centres.T[:, nearest], weights),
    )


def _margins(values: Array, centres: Array) -> Array:
    """(N,): 1 at a centre and beyond it, falling to 0 halfway to the next one."""
    squares = sum((line - each[:, None]) ** 2 for line, each in zip(values, centres.T, strict=True))
    own = np.argmin(squares, axis=0)
    apart = ((centres[:, None] - centres) ** 2).sum(axis=2)[:, own]
    leads = np.where(apart > 0, (squares - np.min(squares, axis=0)) / (apart + 1e-30), 1)
    return np.asarray(np.minimum(leads.min(axis=0), 1) + 1e-9)


def refit_field(field: BiasField, seen: Observations, expected: Array, weights: Array) -> BiasField:
    """Weighted least squares of value = centre + (centre + pedestal) * excess."""
    if len(seen.basis) == 1:
        return field
    coefficients = []
    for line, means, pedestal in zip(seen.values, expected, field.pedestal, strict=True):
        levels = means + pedestal
        normal = gram(seen.basis * (levels * np.sqrt(weights)))
        pull = np.einsum("tn,n->t", seen.basis, levels * weights * (line - means))
        ridge = field.stiffness * normal[0, 0] + 1e-12
        coefficients.append(np.linalg.solve(normal + np.diag(ridge), pull))
    fitted = np.array(coefficients)
    fitted[:, 0] -= fitted @ seen.basis.mean(axis=1)  # the mean gain belongs to the centres
    return replace(field, coefficients=fitted)


def _shift(coefficients: Array, classes: Classes, seen: Observations) -> Array:
    """(channels,): the root mean square of what such a field adds to a typical value."""
    typical = classes.shares @ classes.centres + classes.field.pedestal[:, 0]
    return np.asarray(np.einsum("ct,tn->cn", coefficients, seen.basis).std(axis=1) * typical)


def without_faint_field(classes: Classes, seen: Observations) -> Classes:
    """The classes with no field, if theirs cannot be told from anatomy or chance."""
    field = classes.field
    shift = np.linalg.norm(_shift(field.coefficients, classes, seen) / seen.units[:, 0])
    by_chance = 2.5 * classes.spread * np.sqrt(field.coefficients.size / seen.values.shape[1])
    if shift > max(by_chance, _FAINT_FIELD * gaps(classes.centres, seen.units).min()):
        return classes
    return replace(classes, field=replace(field, coefficients=0 * field.coefficients))


def scatter(errors: Array, among: Array) -> Array:
    """(channels, 1): the standard deviation of some of the errors, by their median."""
    chosen = np.abs(errors[:, among]) if among.any() else np.zeros((len(errors), 1))
    return np.asarray(1.48 * np.median(chosen, axis=1, keepdims=True))


def spreads_of(centres: Array, units: Array) -> Array:
    """(K, channels): the standard deviations that give memberships their right odds."""
    gap = float(np.median(gaps(centres, units)))
    # A value one unit of doubt from a border is on the right side 85% of the time: odds of e^1.7.
    return np.tile(units.T * np.sqrt(gap / 1.7), (len(centres), 1))


def widened(spreads: Array, centres: Array, values: Array, by_first: Array) -> Array:
    """The spreads, those of further channels as wide as the first channel's classes scatter there.

    What a T1 scan calls CSF is anything from fluid to bone in a T2 scan, which must not veto it.
    """
    found = [scatter(values - centre[:, None], by_first == k) for k, centre in enumerate(centres)]
    return np.hstack([spreads[:, :1], np.maximum(spreads, np.hstack(found).T)[:, 1:]])
