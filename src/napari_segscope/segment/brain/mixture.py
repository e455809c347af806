"""Fits a mixture of classes and a bias field to a sample of voxels.

Classification expectation-maximisation (EM) fits a mixture of Student t distributions to the
denoised sample, and a polynomial bias field with it (Van Leemput et al. 1999).

- `observe` joins the sample with the scribbles and the field's terms into `Observations`.
- `fit_classes` fits a `Mixture`. It takes several sets of centres from `_starts`, tries each for a
  few passes in `_best_trial`, and finishes the best in `_converge`. Each `_em_pass` moves the
  centres and then calls `refit_field`.
- `fit_field` replaces `fit_classes` if the centres are known.

These terms recur:

- Distances between intensities are measured in "units" of uncertainty. One unit is the likely error
  of a denoised value.
- A "gap" is the distance from a class's centre to the nearest other centre.
- A "spread" is the scale of a class's distribution, like a standard deviation.
- A voxel's "purity" is its weight in the fit: 1 in a flat region, and less on a border.
- The field's "excess" is its gain minus 1.
- In shapes, N counts the sampled voxels, K the classes, S the painted classes, and T the terms of
  the field's polynomial.

The constants were chosen by hand. `tissue` as a whole was tuned on BrainWeb, among other images
(see `docs/figures/brain.md`).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.result import stop_report
from napari_segscope.core.sampling import positions
from napari_segscope.segment.brain.bias_field import BiasField, gram
from napari_segscope.segment.brain.sampling import Sample
from napari_segscope.segment.kmeans import (
    constrain_to_scribbles,
    fit_centres,
    starting_centres,
)
from napari_segscope.segment.points import Points, painted_means

# The Student t distributions have this many degrees of freedom.
_DEGREES_OF_FREEDOM = 4.0
# A fit starts with a spread of this share of the smallest gap.
_START_SPREAD_GAPS = 0.3
# Several starts are tried on this many points, for at most this many passes.
_TRIAL_POINTS = 2000
_TRIAL_PASSES = 8
# Two trials whose centres differ by less than this share of a gap count as one.
_SAME_TRIAL_GAPS = 0.03
# The first start is the usual one. Another must beat its mean log-likelihood by this many nats.
_FIRST_START_BONUS = 0.1
# When trials are compared, the mean log-likelihood of each is lowered by this many nats times the
# standard deviation of its field.
_FIELD_PENALTY_IN_TRIALS = 4.0
# This is the same penalty for deciding whether a single slice has a field at all.
_FIELD_PENALTY_IN_A_SLICE = 2.3
# A field that moves values by less than this share of a gap is anatomy, and is dropped.
_MIN_FIELD_GAPS = 0.035
# A field is also dropped if it moves values by less than this multiple of what noise would give.
_MIN_FIELD_STANDARD_ERRORS = 2.5
# The only trial left has settled once a pass moves it by less than this share of a gap.
_SETTLED_TRIAL_GAPS = _SAME_TRIAL_GAPS / 10
# The k-means of a start stops when its centres move less than this many units, or after this many
# passes.
_START_TOLERANCE = 0.05
_START_PASSES = 5
# A single slice's fit is scored at each of these shares of its spread.
_SLICE_SPREAD_SHARES = 1, 0.7, 0.5
# The field's terms under a class's scribbles are averaged over at most this many voxels of a block.
_PAINTED_POINTS = 4096

# This names the part of the model that a fit leaves unchanged.
_Fixed = Literal["centres", "field"] | None


@dataclass(frozen=True)
class Observations:
    """The sampled voxels and the scribbles that the classes are fitted to."""

    values: Array
    """The (channels, N) denoised values."""
    weights: Array
    """The (N,) sample weights, which are 1 on average."""
    basis: Array
    """The (T, N) terms of the bias field at the sampled voxels."""
    units: Array
    """The (channels, 1) uncertainty, which is the unit of distance in each channel."""
    painted: Array
    """The (channels, S) mean value under the scribbles of each painted class."""
    painted_basis: Array
    """The (T, S) mean of the field's terms under those scribbles."""

    @cached_property
    def mean_basis(self) -> Array:
        """The (T,) mean of each term over the sample."""
        return np.asarray(self.basis.mean(axis=1))

    def subsample(self, count: int) -> "Observations":
        """Return about `count` of the observations, evenly spread."""
        every = np.s_[..., :: max(1, len(self.weights) // count)]
        values = self.values[every].copy()
        basis = self.basis[every].copy()
        return replace(self, values=values, weights=self.weights[every].copy(), basis=basis)


@dataclass(frozen=True)
class Mixture:
    """A mixture of Student t distributions that share one spread, under a bias field."""

    centres: Array
    """The (K, channels) means."""
    shares: Array
    """The (K,) mixing weights, which sum to 1."""
    spread: float
    """The shared scale, in the observations' units."""
    field: BiasField


def gaps(centres: Array, units: Array) -> Array:
    """Return the (K,) distance in `units` from each centre to the nearest other, at least 1."""
    scaled = centres / units.T
    distances = np.linalg.norm(scaled[:, None] - scaled, axis=2)
    np.fill_diagonal(distances, np.inf)
    return np.asarray(np.maximum(distances.min(axis=1), 1))


def observe(
    prepared: PreparedImage,
    n_classes: int,
    sample: Sample,
    field: BiasField,
) -> Observations:
    """Combine a sample with the image's scribbles and the terms of the field."""
    painted = painted_means(prepared, n_classes).T

    def sum_terms(block: Block) -> Array:
        sums = np.zeros((field.terms.shape[1], painted.shape[1]))
        for index in range(painted.shape[1]):
            painted_indices = np.flatnonzero(block.seeds == index + 1)
            if painted_indices.size:
                sampled_positions = positions(
                    block, painted_indices[:: painted_indices.size // _PAINTED_POINTS + 1]
                )
                sums[:, index] = field.basis(sampled_positions).mean(axis=1) * painted_indices.size
        return sums

    sums = np.zeros((field.terms.shape[1], 0))
    if painted.size:
        sums = np.sum(prepared.map_blocks(sum_terms), axis=0)
    return Observations(
        sample.values,
        sample.purity / sample.purity.mean(),
        field.basis(sample.positions),
        sample.uncertainty,
        painted,
        # The first term is the constant 1, so its sum is the number of painted voxels.
        (sums / np.maximum(sums[0], 1)).astype(np.float32),
    )


def fit_classes(
    observations: Observations,
    points: Points,
    n_classes: int,
    field: BiasField,
    tolerance: float,
    max_iterations: int,
) -> tuple[Mixture, dict[str, Any]]:
    """Run expectation-maximisation from the most promising start among `points`."""
    starts = [
        _initial_mixture(each, observations, field)
        for each in _starts(points, n_classes, observations.units)
    ]

    def fit(fixed: _Fixed) -> tuple[Mixture, dict[str, Any]]:
        best = _best_trial(starts, observations.subsample(_TRIAL_POINTS), fixed)
        return _converge(best, observations, tolerance, max_iterations, fixed)

    with_field = fit(fixed=None)
    is_field_constant = len(observations.basis) == 1
    if field.is_3d or is_field_constant:
        return with_field
    # In a single slice, a field can follow the anatomy, and even take the place of a class. So the
    # fit without a field competes.
    without_field = fit(fixed="field")
    return max(without_field, with_field, key=lambda each: _slice_score(each[0], observations))


def _initial_mixture(centres: Array, observations: Observations, field: BiasField) -> Mixture:
    """Return a mixture of equal classes around these centres."""
    spread = _START_SPREAD_GAPS * float(gaps(centres, observations.units).min())
    return Mixture(centres, np.full(len(centres), 1 / len(centres)), spread, field)


def _best_trial(trials: list[Mixture], subset: Observations, fixed: _Fixed) -> Mixture:
    """Improve each start for a few passes, dropping duplicates, and return the best."""

    def are_alike(one: Mixture, other: Mixture, share: float = _SAME_TRIAL_GAPS) -> bool:
        separations = (
            np.abs(np.sort(one.centres, axis=0) - np.sort(other.centres, axis=0)) / subset.units.T
        )
        return bool(separations.max() < share * gaps(one.centres, subset.units).min())

    for _ in range(_TRIAL_PASSES):
        progress.report("Fitting tissue classes")
        trials = [
            trial
            for index, trial in enumerate(trials)
            if not any(are_alike(trial, other) for other in trials[:index])
        ]
        earlier = trials[0]
        trials = [_em_pass(each, subset, fixed) for each in trials]
        if len(trials) == 1 and are_alike(earlier, trials[0], _SETTLED_TRIAL_GAPS):
            break
    if len(trials) == 1:
        return trials[0]
    scores = [_penalised_likelihood(trial, subset, _FIELD_PENALTY_IN_TRIALS) for trial in trials]
    scores[0] += _FIRST_START_BONUS
    return trials[int(np.argmax(scores))]


def fit_field(
    observations: Observations,
    centres: Array,
    field: BiasField,
    tolerance: float,
    max_iterations: int,
) -> tuple[Mixture, dict[str, Any]]:
    """Fit the field alone, under classes that were fitted on another scan."""
    return _converge(
        _initial_mixture(centres, observations, field),
        observations,
        tolerance,
        max_iterations,
        "centres",
    )


def _converge(
    classes: Mixture,
    observations: Observations,
    tolerance: float,
    max_iterations: int,
    fixed: _Fixed,
) -> tuple[Mixture, dict[str, Any]]:
    """Repeat the passes until neither the centres nor the field move by over `tolerance`."""
    subset = observations.subsample(_TRIAL_POINTS)
    for iteration in range(1, max_iterations + 1):
        progress.report("Fitting tissue classes", iteration / max_iterations)
        previous = classes
        classes = _em_pass(classes, observations, fixed)
        moved = np.abs(classes.centres - previous.centres).max()
        change = classes.field.coefficients - previous.field.coefficients
        converged = bool(max(moved, _field_effect(change, classes, subset).max()) <= tolerance)
        if converged:
            break
    return without_faint_field(classes, observations), stop_report(iteration, converged)


def _starts(points: Points, n_classes: int, units: Array) -> list[Array]:
    """Return several sets of starting centres.

    The first is plain k-means, which may merge two close tissues beside a far one. So k-means
    weighted by purity follows, and then evenly spaced quantiles.
    """
    by_purity = replace(points, values=points.values / units, painted=points.painted / units.T)
    unweighted = (
        replace(by_purity, weights=np.ones_like(by_purity.weights))
        if by_purity.levels is None
        else by_purity
    )
    if len(points.painted):
        return [starting_centres(each, n_classes) * units.T for each in (unweighted, by_purity)]
    starts = [
        fit_centres(each, n_classes, _START_TOLERANCE, _START_PASSES)[0] * units.T
        for each in (unweighted, by_purity)
    ]
    ranks = (np.arange(n_classes) + 0.5) / n_classes * len(points.weights)
    return [*starts, points.values.T[np.argsort(points.values[0])[ranks.astype(int)]]]


def _penalised_likelihood(classes: Mixture, observations: Observations, penalty: float) -> float:
    """Return the mixture's mean log-density, minus a constant and a penalty on the field.

    Without that penalty, a strong field can stand in for the contrast between two large classes.
    """
    excess = classes.field.excess_at(observations.basis)
    scale = observations.units * classes.spread
    values = classes.field.remove(observations.values, excess)
    lines = zip(values / scale, classes.centres.T / scale, strict=True)
    squares = sum((line - centres[:, None]) ** 2 for line, centres in lines)
    densities = (1 + squares / _DEGREES_OF_FREEDOM) ** -((_DEGREES_OF_FREEDOM + len(values)) / 2)
    logs = np.log(np.einsum("k,kn->n", classes.shares, densities) + 1e-300)
    logs -= np.log((1 + excess) * classes.spread).sum(axis=0)
    return float(
        np.average(logs, weights=observations.weights) - penalty * excess.std(axis=1).sum()
    )


def _slice_score(classes: Mixture, observations: Observations) -> float:
    """Return the best penalised likelihood of a single slice's fit, over several spreads.

    Removing a true field may leave less scatter than the lowest spread that the fit allows.
    """
    narrower = (replace(classes, spread=share * classes.spread) for share in _SLICE_SPREAD_SHARES)
    return max(
        _penalised_likelihood(each, observations, _FIELD_PENALTY_IN_A_SLICE) for each in narrower
    )


def _em_pass(classes: Mixture, observations: Observations, fixed: _Fixed) -> Mixture:
    """Run one pass of classification EM: update the means and the spread, then the field.

    Each point counts for its nearest class alone. With soft assignments, overlapping classes would
    merge.
    """
    field = classes.field
    units = observations.units
    count = len(observations.weights)
    nearest = np.empty(count, np.intp)
    weights = np.empty(count)
    scaled = np.ascontiguousarray(classes.centres / units.T)
    separations = ((scaled[:, None] - scaled) ** 2).sum(axis=2)
    values = np.ascontiguousarray(
        field.remove(observations.values, field.excess_at(observations.basis)) / units
    )
    sums = np.zeros((len(scaled), 4 + len(values)))
    squares = np.empty(len(scaled))
    _assign(
        values,
        observations.weights,
        scaled,
        separations,
        classes.spread**2,
        squares,
        nearest,
        weights,
        sums,
    )
    sizes, weight_sums, square_sums, margin_sums = sums.T[:4]
    centres = classes.centres
    if fixed != "centres":
        np.divide(sums[:, 4:], margin_sums[:, None], out=scaled, where=margin_sums[:, None] > 0)
        if observations.painted.size:
            paint = field.remove(observations.painted, field.excess_at(observations.painted_basis))
            scaled = constrain_to_scribbles(scaled, (paint / units).T)
        centres = scaled * units.T
    if fixed != "field":
        field = refit_field(field, observations, centres, nearest, weights)
    spread = np.sqrt(square_sums.sum() / weight_sums.sum() / len(units))
    return Mixture(centres, sizes / count, max(float(spread), 1.0), field)


@kernel
def _assign(
    values: Array,
    purity: Array,
    centres: Array,
    separations: Array,
    variance: float,
    squares: Array,
    nearest: Array,
    weights: Array,
    sums: Array,
) -> None:
    """Write each point's nearest class and Student t weight, and add to each class's sums.

    `separations` holds the squared distances between the centres, and `squares` is scratch space.
    The columns of `sums` are the count, the weights, the weighted squared distances, the weights
    times the margin, and then the values under those last weights.

    A point's margin says how clearly it belongs to its class. It is 1 at the class's centre and on
    the far side of it, and falls to 0 halfway to another centre.
    """
    for n in range(len(purity)):
        own = 0
        for k in range(len(centres)):
            square = 0.0
            for channel in range(len(values)):
                step = values[channel, n] - centres[k, channel]
                square += step * step
            squares[k] = square
            # Ties go to the first class.
            own = k if square < squares[own] * (1 - 1e-6) else own
        # The means are weighted by the margin. Sulci hold little pure CSF, so otherwise the dark
        # end of the cortex would pull the mean of CSF towards it.
        margin = 1.0
        for k in range(len(centres)):
            margin_to_class = (
                (squares[k] - squares[own]) / separations[own, k]
                if separations[own, k] > 0
                else 1.0
            )
            margin = margin_to_class if margin_to_class < margin else margin
        weight = purity[n] / (1 + squares[own] / (_DEGREES_OF_FREEDOM * variance))
        margin_weight = weight * (abs(margin) + 1e-9)
        nearest[n] = own
        weights[n] = weight
        sums[own, 0] += 1
        sums[own, 1] += weight
        sums[own, 2] += weight * squares[own]
        sums[own, 3] += margin_weight
        for channel in range(len(values)):
            sums[own, 4 + channel] += margin_weight * values[channel, n]


def refit_field(
    field: BiasField, observations: Observations, centres: Array, classes: Array, weights: Array
) -> BiasField:
    """Refit the field by weighted least squares.

    The model is `value = centre + (centre + pedestal) * excess`.

    `classes` gives each point's row of `centres`. `BiasField` defines the pedestal.
    """
    if len(observations.basis) == 1:
        return field
    expected = centres.T.take(classes, axis=1)
    root_weights = np.sqrt(weights)
    levels = ((expected + field.pedestal) * root_weights).astype(np.float32)
    errors = ((observations.values - expected) * root_weights).astype(np.float32)
    normal_matrices = np.array([gram(observations.basis * each) for each in levels])
    gradients = np.einsum("tn,cn->ct", observations.basis, levels * errors)
    ridges = np.diag(field.stiffness) * normal_matrices[:, :1, :1] + 1e-12 * np.eye(
        len(observations.basis)
    )
    fitted = np.linalg.solve(normal_matrices + ridges, gradients[..., None])[..., 0]
    # The mean gain is removed from the field, since the centres account for it.
    fitted[:, 0] -= fitted @ observations.mean_basis
    return replace(field, coefficients=fitted)


def _field_effect(coefficients: Array, classes: Mixture, observations: Observations) -> Array:
    """Return, for each channel, the root mean square that such a field adds to a value."""
    typical = classes.shares @ classes.centres + classes.field.pedestal[:, 0]
    excess = np.einsum("ct,tn->cn", coefficients.astype(np.float32), observations.basis)
    return np.asarray(excess.std(axis=1) * typical)


def without_faint_field(classes: Mixture, observations: Observations) -> Mixture:
    """Return the mixture without its field, if that is as faint as anatomy or chance."""
    field = classes.field
    shift = np.linalg.norm(
        _field_effect(field.coefficients, classes, observations) / observations.units[:, 0]
    )
    by_chance = (
        _MIN_FIELD_STANDARD_ERRORS
        * classes.spread
        * np.sqrt(field.coefficients.size / observations.values.shape[1])
    )
    if shift > max(by_chance, _MIN_FIELD_GAPS * gaps(classes.centres, observations.units).min()):
        return classes
    return replace(classes, field=replace(field, coefficients=0 * field.coefficients))
