"""Turns a picture into a tissue model whose smoothing follows the picture's noise."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.windows import Window
from napari_segscope.segment.brain.bias_field import BiasField
from napari_segscope.segment.brain.fit import (
    Observations,
    fit_classes,
    fit_field,
    gaps,
    observe,
    spreads_of,
    widened,
)
from napari_segscope.segment.brain.model import TissueModel
from napari_segscope.segment.brain.sampling import NEAR, Survey, window
from napari_segscope.segment.kmeans import nearest_centre
from napari_segscope.segment.points import Points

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
class Settings:
    """Those of `tissue` that steer the fit."""

    denoising: float = 1.0
    smoothness: float = 1.5
    field_degree: int = 3
    tolerance: float = 3e-4
    max_iterations: int = 100


def fit_tissue(
    prepared: PreparedImage, n_classes: int, settings: Settings, centres: Array | None = None
) -> tuple[TissueModel, dict[str, Any]]:
    """The model that goes by intensity alone, and its report.

    Given the `centres` of an earlier fit, only the noise and the field are estimated.
    """
    # Someone who asks for a fourth class, or paints one, may be after the bright patch.
    fenced = n_classes <= _N_TISSUES and not prepared.painted_ids
    survey = Survey.of(prepared, settings.denoising, fenced=fenced)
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


def potts_prior(prepared: PreparedImage, survey: Survey, smoothness: float) -> Window:
    """A voxel's neighbours, weighted by what a sure one adds to the logarithm of its odds."""
    # Neighbours can overrule noise, but would only blur a clean scan.
    strength = smoothness * max(float(np.dot(_TRUST, survey.noisiness)), _LEAST_TRUST)
    near = window(prepared, NEAR, 1)
    votes = near.weights[1:] * np.float32(strength / (near.weights[1:].sum() or 1))
    return Window(near.steps[1:], votes)


def sweeps(survey: Survey, gap: float = np.inf) -> int:
    """How often neighbours are heard, among classes this many units of doubt apart."""
    return 1 if gap > _HEAVY_NOISE and survey.noisiness[1] < _BLOTCHY else 3


def estimates(
    prepared: PreparedImage, survey: Survey, field: BiasField, seen: Observations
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
