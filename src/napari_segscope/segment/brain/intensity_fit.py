"""Builds the model of `tissue` from intensity alone, without the atlas.

`fit_tissue` is the entry point. It goes through these steps:

- A `NoiseSurvey` samples the voxels, estimates their noise and denoises them.
- `fit_classes` fits the classes and the bias field to that sample. `fit_field` replaces it if the
  centres are known, either from an earlier scan or from the first channel (`_by_first_channel`).
- `spreads_of`, `potts_prior` and `sweeps` complete the `TissueModel`, which labels all voxels.
  `estimates` writes the report.

`guided_fit` reuses several of these steps, with the atlas as a prior.

A "unit" is the likely error of a denoised value. A "gap" is the distance from a class's centre to
the nearest other centre, and a "spread" is like a class's standard deviation. In shapes, K counts
the classes.

The constants were chosen by hand. `tissue` as a whole was tuned on BrainWeb, among other images
(see `docs/figures/brain.md`).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.histogram import quantiles
from napari_segscope.ndimage.windows import Window
from napari_segscope.segment.brain.bias_field import BiasField
from napari_segscope.segment.brain.mixture import (
    Observations,
    fit_classes,
    fit_field,
    gaps,
    observe,
)
from napari_segscope.segment.brain.sampling import N_NEAR, NoiseSurvey, window
from napari_segscope.segment.brain.tissue_model import TissueModel
from napari_segscope.segment.kmeans import (
    nearest_centre,
)
from napari_segscope.segment.points import Points

# The starting centres are chosen from about this many points.
_START_POINTS = 2000
# Classes that are closer than this, in units of uncertainty, get more sweeps of the prior.
_MIN_CLEAR_GAP = 4
# A scan also gets more sweeps if correlated noise is this share of its uncertainty.
_MAX_CORRELATED_SHARE = 0.25
# The strength of the Potts prior is `smoothness` times a weighted sum of two shares of the
# uncertainty: the share due to noise, and the share due to correlated noise. These are the weights.
_PRIOR_STRENGTHS = (2.0, 1.5)
# That weighted sum is at least this, even in a clean scan.
_MIN_PRIOR_STRENGTH = 0.1
# The tissues are CSF, grey matter and white matter.
_N_TISSUES = 3
# The first channel may define the classes alone if they lie this many units apart in it.
_MIN_LEADING_GAP = 2.5
# A channel that scatters by more than this many spreads within a class shows several materials
# there.
_MAX_SCATTER_RATIO = 3
# The standard deviation of a normal distribution is this multiple of its median absolute deviation.
_SD_PER_MAD = 1.48
# A value that lies one unit from a border is on the correct side about 85% of the time, which gives
# these log odds.
_LOG_ODDS_PER_UNIT = 1.7
# The first channel needs only a rough fit. It stops when the centres move less than this share of
# the range, or after this many passes.
_ROUGH_TOLERANCE = 1e-3
_ROUGH_PASSES = 20
# A scan that needs more than one sweep of the prior gets this many.
_SWEEPS_IF_UNCLEAR = 3


@dataclass(frozen=True)
class TissueSettings:
    """The parameters of `tissue` that steer the fit."""

    denoising: float = 1.0
    smoothness: float = 1.5
    field_degree: int = 3
    tolerance: float = 3e-4
    max_iterations: int = 100


def fit_tissue(
    prepared: PreparedImage, n_classes: int, settings: TissueSettings, centres: Array | None = None
) -> tuple[TissueModel, dict[str, Any]]:
    """Return the model that goes by intensity alone, and its report.

    Given the `centres` of an earlier fit, only the noise and the field are estimated.
    """
    # Outliers are kept for a user who asks for a fourth class or paints one, since the bright patch
    # may be what that user wants.
    drops_outliers = n_classes <= _N_TISSUES and not prepared.painted_ids
    survey = NoiseSurvey.of(prepared, settings.denoising, fenced=drops_outliers)
    sample = survey.sample()
    field = BiasField.flat(prepared, settings.field_degree, len(sample.purity))
    observations = observe(prepared, n_classes, sample, field)
    stopping_rule = settings.tolerance * survey.extent, settings.max_iterations
    by_first = (
        _by_first_channel(prepared, n_classes, observations, field) if drops_outliers else None
    )
    if centres is None and by_first is not None:
        centres = np.array(
            [_weighted_median(observations, by_first == k) for k in range(n_classes)]
        )
    if centres is not None:
        classes, report = fit_field(observations, centres, field, *stopping_rule)
    else:
        points = _start_points(prepared, n_classes, sample.raw, observations)
        classes, report = fit_classes(observations, points, n_classes, field, *stopping_rule)

    spreads = spreads_of(classes.centres, observations.units)
    if by_first is not None:
        values = classes.field.remove(
            observations.values, classes.field.excess_at(observations.basis)
        )
        ranked = np.argsort(classes.centres[:, 0])
        spreads = widen_further_channels(spreads, classes.centres, values, ranked[by_first])
    gap = float(np.median(gaps(classes.centres, observations.units)))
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
    return model, report | estimates(prepared, survey, classes.field, observations)


def _start_points(
    prepared: PreparedImage, n_classes: int, raw: Array, observations: Observations
) -> Points:
    """Return the subsample from which the starting centres are chosen."""
    every = np.s_[..., :: max(1, raw.shape[1] // _START_POINTS)]
    values = observations.values[every]
    if min(len(np.unique(each.sum(axis=0))) for each in (raw[every], values)) < n_classes:
        # The sample has too few distinct values. `Points.of` reads every pixel, and raises an error
        # if the whole image has too few.
        return Points.of(prepared, n_classes)
    return Points(values, observations.weights[every], observations.painted.T)


def _by_first_channel(
    prepared: PreparedImage, n_classes: int, observations: Observations, field: BiasField
) -> Array | None:
    """Return each point's class by rising brightness in the first channel, or None.

    None means that all channels should be fitted together. The first channel defines the classes
    only if they are clearly apart in it, and another channel scatters widely within one of them. A
    fit to all channels might then give a class to bone, which is dark in each, in place of CSF.
    """
    if (
        prepared.colour
        or prepared.n_channels == 1
        or len(np.unique(observations.values[0])) < n_classes
    ):
        return None
    first = replace(
        observations,
        values=observations.values[:1],
        units=observations.units[:1],
        painted=observations.painted[:1],
    )
    field = replace(field, pedestal=field.pedestal[:1], coefficients=field.coefficients[:1])
    points = Points(first.values, first.weights, first.painted.T)
    classes, _ = fit_classes(first, points, n_classes, field, _ROUGH_TOLERANCE, _ROUGH_PASSES)
    values = classes.field.remove(first.values, classes.field.excess_at(first.basis))
    nearest, _ = nearest_centre(values, np.sort(classes.centres, axis=0))
    is_clear = gaps(classes.centres, first.units).min() > _MIN_LEADING_GAP
    if not is_clear or len(np.unique(nearest)) < n_classes:
        return None
    centres = np.array([_weighted_median(observations, nearest == k) for k in range(n_classes)])
    usual = spreads_of(centres, observations.units)
    if (
        widen_further_channels(usual, centres, observations.values, nearest)
        > _MAX_SCATTER_RATIO * usual
    ).any():
        return nearest
    return None


def _weighted_median(observations: Observations, members: Array) -> Array:
    """Return the (channels,) weighted median of the points selected by `members`."""
    options: dict[str, Any] = {"weights": observations.weights[members], "method": "inverted_cdf"}
    return np.array([np.quantile(row[members], 0.5, **options) for row in observations.values])


def scatter(errors: Array, among: Array) -> Array:
    """Return the (channels, 1) robust standard deviation of the errors selected by `among`."""
    chosen = errors.compress(among, axis=1) if among.any() else np.zeros((len(errors), 1))
    return np.asarray(_SD_PER_MAD * quantiles(np.abs(chosen), 0.5).T)


def spreads_of(centres: Array, units: Array) -> Array:
    """Return the (K, channels) standard deviations that give memberships the right odds."""
    gap = float(np.median(gaps(centres, units)))
    return np.tile(units.T * np.sqrt(gap / _LOG_ODDS_PER_UNIT), (len(centres), 1))


def widen_further_channels(spreads: Array, centres: Array, values: Array, by_first: Array) -> Array:
    """Widen each class's spread in every channel but the first to the class's scatter there.

    `by_first` has each point's class according to the first channel. The CSF of a T1 scan may be
    anything from fluid to bone in a T2 scan, so the T2 must not be able to rule it out.
    """
    if len(values) == 1:
        return spreads
    scatters = [
        scatter(values - centre[:, None], by_first == k) for k, centre in enumerate(centres)
    ]
    return np.hstack([spreads[:, :1], np.maximum(spreads, np.hstack(scatters).T)[:, 1:]])


def potts_prior(prepared: PreparedImage, survey: NoiseSurvey, smoothness: float) -> Window:
    """Return the window of a voxel's neighbours, with the weights of the Potts prior.

    A neighbour that surely has some class adds its weight to the voxel's log-odds of that class.
    """
    # Neighbours can overrule noise, but would only blur a clean scan.
    strength = smoothness * max(
        float(np.dot(_PRIOR_STRENGTHS, survey.noisiness)), _MIN_PRIOR_STRENGTH
    )
    near = window(prepared, N_NEAR, 1)
    # The window's first entry is the voxel itself, which has no vote.
    votes = near.weights[1:] * np.float32(strength / (near.weights[1:].sum() or 1))
    return Window(near.steps[1:], votes)


def sweeps(survey: NoiseSurvey, gap: float = np.inf) -> int:
    """Return the number of mean-field sweeps, for classes that lie `gap` apart."""
    _, correlated_share = survey.noisiness
    return (
        1
        if gap > _MIN_CLEAR_GAP and correlated_share < _MAX_CORRELATED_SHARE
        else _SWEEPS_IF_UNCLEAR
    )


def estimates(
    prepared: PreparedImage, survey: NoiseSurvey, field: BiasField, observations: Observations
) -> dict[str, Any]:
    """Return the report's entries on the noise and the field."""
    field_range = 100 * np.ptp(field.excess_at(observations.basis), axis=1)
    return {
        "noise": _report_value(survey.noise * prepared.span),
        "field_percent": _report_value(field_range),
    }


def _report_value(per_channel: Array) -> float | list[float]:
    return float(per_channel[0]) if len(per_channel) == 1 else per_channel.tolist()
