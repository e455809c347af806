"""Fits tissue classes and a bias field together, on a denoised sample of the pixels."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.result import stop_report
from napari_segscope.core.sampling import positions
from napari_segscope.ndimage.histogram import quantiles
from napari_segscope.ndimage.windows import Window
from napari_segscope.segment.brain.bias_field import BiasField, gram
from napari_segscope.segment.brain.sampling import NEAR, NoiseSurvey, Sample, window
from napari_segscope.segment.brain.tissue_model import TissueModel
from napari_segscope.segment.kmeans import (
    constrain_to_scribbles,
    fit_centres,
    nearest_centre,
    starting_centres,
)
from napari_segscope.segment.points import Points, painted_means

_FREEDOM = 4.0
_TRIAL_POINTS = 2000
_TRIAL_PASSES = 8
_ALIKE = 0.03
"""In gaps: trials whose centres lie this close have become one."""
_PRICE_IN_TRIALS = 4.0
_PRICE_IN_A_SLICE = 2.3
"""In nats a point: what a field must gain for each unit of its standard deviation."""
_FAINT_FIELD = 0.035
"""In gaps: a field that moves values by less than this is anatomy, and is dropped."""

_Held = Literal["centres", "field"] | None
"""What a fit leaves as it is."""


_START_POINTS = 2000
_HEAVY_NOISE = 4
"""In units of doubt: classes any closer than this get more sweeps of the prior."""
_BLOTCHY = 0.25
"""So do those of a scan in which shared noise has this share of the doubt."""
_TRUST = (2.0, 1.5)
_LEAST_TRUST = 0.1
"""Times `smoothness`, for doubt that is all noise, more if that is shared, and for a clean scan."""
_N_TISSUES = 3
_CLEAR = 2.5
"""In units of doubt: a first channel whose classes lie this far apart is clear."""
_AT_ODDS = 3
"""In spreads: a contrast that scatters this widely within a class sees several things in it."""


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

    @cached_property
    def mean_basis(self) -> Array:
        """(T,)."""
        return np.asarray(self.basis.mean(axis=1))

    def subsample(self, count: int) -> "Observations":
        """About `count` of them."""
        every = np.s_[..., :: max(1, len(self.weights) // count)]
        values = self.values[every].copy()
        basis = self.basis[every].copy()
        return replace(self, values=values, weights=self.weights[every].copy(), basis=basis)


@dataclass(frozen=True)
class Mixture:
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
    prepared: PreparedImage,
    n_classes: int,
    sample: Sample,
    field: BiasField,
) -> Observations:
    """Bring together the sample and the picture's scribbles."""
    painted = painted_means(prepared, n_classes).T

    def sum_terms(block: Block) -> Array:
        sums = np.zeros((field.terms.shape[1], painted.shape[1]))
        for index in range(painted.shape[1]):
            if (under := np.flatnonzero(block.seeds == index + 1)).size:
                some = positions(block, under[:: under.size // 4096 + 1])
                sums[:, index] = field.basis(some).mean(axis=1) * under.size
        return sums

    sums = np.zeros((field.terms.shape[1], 0))
    if painted.size:
        sums = np.sum(prepared.map_blocks(sum_terms), axis=0)
    return Observations(
        sample.values,
        sample.purity / sample.purity.mean(),
        field.basis(sample.positions),
        sample.doubt,
        painted,
        (sums / np.maximum(sums[0], 1)).astype(np.float32),
    )


def fit_classes(
    seen: Observations,
    points: Points,
    n_classes: int,
    field: BiasField,
    tolerance: float,
    max_iterations: int,
) -> tuple[Mixture, dict[str, Any]]:
    """Run expectation-maximisation from the most promising start among `points`."""
    starts = [_begun(each, seen, field) for each in _starts(points, n_classes, seen.units)]

    def fit(hold: _Held) -> tuple[Mixture, dict[str, Any]]:
        best = _best_trial(starts, seen.subsample(_TRIAL_POINTS), hold)
        return _converge(best, seen, tolerance, max_iterations, hold)

    shaded = fit(None)
    if field.is_solid or len(seen.basis) == 1:
        return shaded
    # A field can follow what a single slice shows, and even take the place of a class.
    return max(fit("field"), shaded, key=lambda each: _merit_in_a_slice(each[0], seen))


def _begun(centres: Array, seen: Observations, field: BiasField) -> Mixture:
    spread = 0.3 * float(gaps(centres, seen.units).min())
    return Mixture(centres, np.full(len(centres), 1 / len(centres)), spread, field)


def _best_trial(trials: list[Mixture], few: Observations, hold: _Held) -> Mixture:
    def are_alike(one: Mixture, other: Mixture, share: float = _ALIKE) -> bool:
        apart = np.abs(np.sort(one.centres, axis=0) - np.sort(other.centres, axis=0)) / few.units.T
        return bool(apart.max() < share * gaps(one.centres, few.units).min())

    for _ in range(_TRIAL_PASSES):
        progress.report("Fitting tissue classes")
        trials = [t for n, t in enumerate(trials) if not any(are_alike(t, e) for e in trials[:n])]
        earlier = trials[0]
        trials = [_improve(each, few, hold) for each in trials]
        if len(trials) == 1 and are_alike(earlier, trials[0], _ALIKE / 10):
            break
    if len(trials) == 1:
        return trials[0]
    # The first start is the usual one, and stays unless another is clearly better.
    return max(trials, key=lambda t: _merit(t, few, _PRICE_IN_TRIALS) + 0.1 * (t is trials[0]))


def fit_field(
    seen: Observations, centres: Array, field: BiasField, tolerance: float, max_iterations: int
) -> tuple[Mixture, dict[str, Any]]:
    """Fit the field alone, under classes that were fitted on another scan."""
    return _converge(_begun(centres, seen, field), seen, tolerance, max_iterations, "centres")


def _converge(
    classes: Mixture, seen: Observations, tolerance: float, max_iterations: int, hold: _Held
) -> tuple[Mixture, dict[str, Any]]:
    few = seen.subsample(_TRIAL_POINTS)
    for iteration in range(1, max_iterations + 1):
        progress.report("Fitting tissue classes", iteration / max_iterations)
        previous = classes
        classes = _improve(classes, seen, hold)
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


def _merit(classes: Mixture, seen: Observations, price: float) -> float:
    """The mean logarithm of the mixture's density, less a constant and a price for the field.

    Without that price, a strong field can stand in for the contrast between two large classes.
    """
    excess = classes.field.excess_at(seen.basis)
    scale = seen.units * classes.spread
    values = classes.field.remove(seen.values, excess)
    lines = zip(values / scale, classes.centres.T / scale, strict=True)
    squares = sum((line - centres[:, None]) ** 2 for line, centres in lines)
    densities = (1 + squares / _FREEDOM) ** -((_FREEDOM + len(values)) / 2)
    logs = np.log(np.einsum("k,kn->n", classes.shares, densities) + 1e-300)
    logs -= np.log((1 + excess) * classes.spread).sum(axis=0)
    return float(np.average(logs, weights=seen.weights) - price * excess.std(axis=1).sum())


def _merit_in_a_slice(classes: Mixture, seen: Observations) -> float:
    """The merit at the best spread. A true field may leave less than the fit's least one."""
    narrower = (replace(classes, spread=share * classes.spread) for share in (1, 0.7, 0.5))
    return max(_merit(each, seen, _PRICE_IN_A_SLICE) for each in narrower)


def _improve(classes: Mixture, seen: Observations, hold: _Held) -> Mixture:
    """One pass of classification EM: means and spread, then the field.

    Each point counts for its nearest class alone. Shared out softly, overlapping classes merge.
    """
    field = classes.field
    units = seen.units
    count = len(seen.weights)
    nearest = np.empty(count, np.intp)
    weights = np.empty(count)
    scaled = np.ascontiguousarray(classes.centres / units.T)
    apart = ((scaled[:, None] - scaled) ** 2).sum(axis=2)
    values = np.ascontiguousarray(field.remove(seen.values, field.excess_at(seen.basis)) / units)
    sums = np.zeros((len(scaled), 4 + len(values)))
    squares = np.empty(len(scaled))
    _assign(values, seen.weights, scaled, apart, classes.spread**2, squares, nearest, weights, sums)
    sizes, masses, squares, clear = sums.T[:4]
    centres = classes.centres
    if hold != "centres":
        np.divide(sums[:, 4:], clear[:, None], out=scaled, where=clear[:, None] > 0)
        if seen.painted.size:
            paint = field.remove(seen.painted, field.excess_at(seen.painted_basis))
            scaled = constrain_to_scribbles(scaled, (paint / units).T)
        centres = scaled * units.T
    if hold != "field":
        field = refit_field(field, seen, centres, nearest, weights)
    spread = np.sqrt(squares.sum() / masses.sum() / len(units))
    return Mixture(centres, sizes / count, max(float(spread), 1.0), field)


@kernel
def _assign(
    values: Array,
    purity: Array,
    centres: Array,
    apart: Array,
    variance: float,
    squares: Array,
    nearest: Array,
    weights: Array,
    sums: Array,
) -> None:
    """Each point's class and Student t weight, and each class's sums.

    Those are of 1, the weights, the weighted squares, the clear weights and the values under these.
    """
    for n in range(len(purity)):
        own = 0
        for k in range(len(centres)):
            square = 0.0
            for channel in range(len(values)):
                step = values[channel, n] - centres[k, channel]
                square += step * step
            squares[k] = square
            own = k if square < squares[own] * (1 - 1e-6) else own  # ties go to the first
        # Sulci hold little pure CSF, and the dark end of the cortex would draw its mean in. So the
        # margin is 1 at a centre and beyond it, and falls to 0 halfway to the next one.
        margin = 1.0
        for k in range(len(centres)):
            lead = (squares[k] - squares[own]) / apart[own, k] if apart[own, k] > 0 else 1.0
            margin = lead if lead < margin else margin
        weight = purity[n] / (1 + squares[own] / (_FREEDOM * variance))
        clear = weight * (abs(margin) + 1e-9)
        nearest[n] = own
        weights[n] = weight
        sums[own, 0] += 1
        sums[own, 1] += weight
        sums[own, 2] += weight * squares[own]
        sums[own, 3] += clear
        for channel in range(len(values)):
            sums[own, 4 + channel] += clear * values[channel, n]


def refit_field(
    field: BiasField, seen: Observations, centres: Array, classes: Array, weights: Array
) -> BiasField:
    """Weighted least squares of value = centre + (centre + pedestal) * excess."""
    if len(seen.basis) == 1:
        return field
    expected = centres.T.take(classes, axis=1)
    roots = np.sqrt(weights)
    levels = ((expected + field.pedestal) * roots).astype(np.float32)
    errors = ((seen.values - expected) * roots).astype(np.float32)
    normals = np.array([gram(seen.basis * each) for each in levels])
    pulls = np.einsum("tn,cn->ct", seen.basis, levels * errors)
    ridges = np.diag(field.stiffness) * normals[:, :1, :1] + 1e-12 * np.eye(len(seen.basis))
    fitted = np.linalg.solve(normals + ridges, pulls[..., None])[..., 0]
    fitted[:, 0] -= fitted @ seen.mean_basis  # the mean gain belongs to the centres
    return replace(field, coefficients=fitted)


def _shift(coefficients: Array, classes: Mixture, seen: Observations) -> Array:
    """(channels,): the root mean square of what such a field adds to a typical value."""
    typical = classes.shares @ classes.centres + classes.field.pedestal[:, 0]
    excess = np.einsum("ct,tn->cn", coefficients.astype(np.float32), seen.basis)
    return np.asarray(excess.std(axis=1) * typical)


def without_faint_field(classes: Mixture, seen: Observations) -> Mixture:
    """The classes with no field, if theirs cannot be told from anatomy or chance."""
    field = classes.field
    shift = np.linalg.norm(_shift(field.coefficients, classes, seen) / seen.units[:, 0])
    by_chance = 2.5 * classes.spread * np.sqrt(field.coefficients.size / seen.values.shape[1])
    if shift > max(by_chance, _FAINT_FIELD * gaps(classes.centres, seen.units).min()):
        return classes
    return replace(classes, field=replace(field, coefficients=0 * field.coefficients))


def scatter(errors: Array, among: Array) -> Array:
    """(channels, 1): the standard deviation of some of the errors, by their median."""
    chosen = errors.compress(among, axis=1) if among.any() else np.zeros((len(errors), 1))
    return np.asarray(1.48 * quantiles(np.abs(chosen), 0.5).T)


def spreads_of(centres: Array, units: Array) -> Array:
    """(K, channels): the standard deviations that give memberships their right odds."""
    gap = float(np.median(gaps(centres, units)))
    # A value one unit of doubt from a border is on the right side 85% of the time: odds of e^1.7.
    return np.tile(units.T * np.sqrt(gap / 1.7), (len(centres), 1))


def widened(spreads: Array, centres: Array, values: Array, by_first: Array) -> Array:
    """The spreads, those of further channels as wide as the first channel's classes scatter there.

    What a T1 scan calls CSF is anything from fluid to bone in a T2 scan, which must not veto it.
    """
    if len(values) == 1:
        return spreads
    found = [scatter(values - centre[:, None], by_first == k) for k, centre in enumerate(centres)]
    return np.hstack([spreads[:, :1], np.maximum(spreads, np.hstack(found).T)[:, 1:]])


@dataclass(frozen=True)
class TissueSettings:
    """Those of `tissue` that steer the fit."""

    denoising: float = 1.0
    smoothness: float = 1.5
    field_degree: int = 3
    tolerance: float = 3e-4
    max_iterations: int = 100


def fit_tissue(
    prepared: PreparedImage, n_classes: int, settings: TissueSettings, centres: Array | None = None
) -> tuple[TissueModel, dict[str, Any]]:
    """The model that goes by intensity alone, and its report.

    Given the `centres` of an earlier fit, only the noise and the field are estimated.
    """
    # Someone who asks for a fourth class, or paints one, may be after the bright patch.
    fenced = n_classes <= _N_TISSUES and not prepared.painted_ids
    survey = NoiseSurvey.of(prepared, settings.denoising, fenced=fenced)
    sample = survey.sample()
    field = BiasField.flat(prepared, settings.field_degree, len(sample.purity))
    seen = observe(prepared, n_classes, sample, field)
    stop = settings.tolerance * survey.extent, settings.max_iterations
    by_first = _by_first_channel(prepared, n_classes, seen, field) if fenced else None
    if centres is None and by_first is not None:
        centres = np.array([_typical(seen, by_first == k) for k in range(n_classes)])
    if centres is not None:
        classes, report = fit_field(seen, centres, field, *stop)
    else:
        points = _start_points(prepared, n_classes, sample.raw, seen)
        classes, report = fit_classes(seen, points, n_classes, field, *stop)

    spreads = spreads_of(classes.centres, seen.units)
    if by_first is not None:
        values = classes.field.remove(seen.values, classes.field.excess_at(seen.basis))
        ranked = np.argsort(classes.centres[:, 0])
        spreads = widened(spreads, classes.centres, values, ranked[by_first])
    gap = float(np.median(gaps(classes.centres, seen.units)))
    model = TissueModel(
        classes.centres,
        classes.shares,
        spreads,
        survey.denoiser,
        classes.field,
        potts_prior(prepared, survey, settings.smoothness),
        sweeps(survey, gap),
        partial(fit_tissue, n_classes=n_classes, settings=settings, centres=classes.centres),
    )
    return model, report | estimates(prepared, survey, classes.field, seen)


def _by_first_channel(
    prepared: PreparedImage, n_classes: int, seen: Observations, field: BiasField
) -> Array | None:
    """Each point's class by rising brightness in the first channel, if that is to lead.

    It does where it is clear and another contrast is at odds with one of its classes. All channels
    together would then as soon give a class to bone, which is dark in each, as to CSF.
    """
    if prepared.colour or prepared.n_channels == 1 or len(np.unique(seen.values[0])) < n_classes:
        return None
    first = replace(seen, values=seen.values[:1], units=seen.units[:1], painted=seen.painted[:1])
    field = replace(field, pedestal=field.pedestal[:1], coefficients=field.coefficients[:1])
    points = Points(first.values, first.weights, first.painted.T)
    classes, _ = fit_classes(first, points, n_classes, field, 1e-3, 20)
    values = classes.field.remove(first.values, classes.field.excess_at(first.basis))
    nearest, _ = nearest_centre(values, np.sort(classes.centres, axis=0))
    is_clear = gaps(classes.centres, first.units).min() > _CLEAR
    if not is_clear or len(np.unique(nearest)) < n_classes:
        return None
    centres = np.array([_typical(seen, nearest == k) for k in range(n_classes)])
    usual = spreads_of(centres, seen.units)
    return (
        nearest
        if (widened(usual, centres, seen.values, nearest) > _AT_ODDS * usual).any()
        else None
    )


def _typical(seen: Observations, members: Array) -> Array:
    """(channels,): the median of some points, in which the pure ones count most."""
    options: dict[str, Any] = {"weights": seen.weights[members], "method": "inverted_cdf"}
    return np.array([np.quantile(row[members], 0.5, **options) for row in seen.values])


def potts_prior(prepared: PreparedImage, survey: NoiseSurvey, smoothness: float) -> Window:
    """A voxel's neighbours, weighted by what a sure one adds to the logarithm of its odds."""
    # Neighbours can overrule noise, but would only blur a clean scan.
    strength = smoothness * max(float(np.dot(_TRUST, survey.noisiness)), _LEAST_TRUST)
    near = window(prepared, NEAR, 1)
    votes = near.weights[1:] * np.float32(strength / (near.weights[1:].sum() or 1))
    return Window(near.steps[1:], votes)


def sweeps(survey: NoiseSurvey, gap: float = np.inf) -> int:
    """How often neighbours are heard, among classes this many units of doubt apart."""
    return 1 if gap > _HEAVY_NOISE and survey.noisiness[1] < _BLOTCHY else 3


def estimates(
    prepared: PreparedImage, survey: NoiseSurvey, field: BiasField, seen: Observations
) -> dict[str, Any]:
    """What a report tells of the noise and the field."""
    field_range = 100 * np.ptp(field.excess_at(seen.basis), axis=1)
    return {"noise": _plain(survey.noise * prepared.span), "field_percent": _plain(field_range)}


def _start_points(
    prepared: PreparedImage, n_classes: int, raw: Array, seen: Observations
) -> Points:
    every = np.s_[..., :: max(1, raw.shape[1] // _START_POINTS)]
    values = seen.values[every]
    if min(len(np.unique(each.sum(axis=0))) for each in (raw[every], values)) < n_classes:
        return Points.of(prepared, n_classes)  # which looks at every pixel, and may refuse
    return Points(values, seen.weights[every], seen.painted.T)


def _plain(per_channel: Array) -> float | list[float]:
    return float(per_channel[0]) if len(per_channel) == 1 else per_channel.tolist()
