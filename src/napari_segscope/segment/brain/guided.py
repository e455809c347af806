"""Tissue classes with the atlas as their prior, at the scan's own resolution."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.fast_math import fast_exp, fast_log
from napari_segscope.core.grid import Box, Grid
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import stop_report
from napari_segscope.segment.brain.anatomy import (
    FLUID,
    GREY,
    INSIDE,
    NUCLEI,
    TISSUE_OF_MATTER,
    WHITE,
    Matter,
)
from napari_segscope.segment.brain.atlas import head_atlas
from napari_segscope.segment.brain.bias_field import BiasField
from napari_segscope.segment.brain.estimation import (
    Settings,
    estimates,
    fit_tissue,
    potts_prior,
    sweeps,
)
from napari_segscope.segment.brain.fit import (
    Classes,
    observe,
    refit_field,
    scatter,
    spreads_of,
    widened,
    without_faint_field,
)
from napari_segscope.segment.brain.head import Head
from napari_segscope.segment.brain.model import Evidence, TissueModel
from napari_segscope.segment.brain.overview import in_world
from napari_segscope.segment.brain.sampling import Sample, Survey
from napari_segscope.segment.brain.voxels import POINT_CHUNK, Voxels
from napari_segscope.segment.brain.warp import Warp

_TISSUE_OF = np.array(TISSUE_OF_MATTER, np.uint8)
_TYPICAL = np.array([Matter.CSF, Matter.CORTEX, Matter.WHITE]) - Matter.CSF
"""The matter that stands for each tissue, among those inside the skull."""
_LEAST_PRIOR = 0.003
_NONE = np.float32(-1e30)
"""The logarithm of no chance."""
_FREEDOM = 4.0
_BORROWED = 3.0
"""A matter's mean is drawn to its tissue's as if by so many voxels, since a slab may miss it."""
_MIXED_DOUBT = 0.6
"""The share of the scatter about the means, mixed voxels and all, that counts as doubt."""
_UNCOVERED = 0.002
"""A further channel that is 0 in this share of the brain does not reach those voxels."""

f32 = np.float32


@dataclass(eq=False)
class GuidedModel(TissueModel):
    """Each tissue is a mixture of its matters, in the shares that the atlas gives at a voxel."""

    settings: Settings
    warp: Warp
    affine: Array
    """(3, 4): from z, y, x and 1 to the patient's millimetres."""
    means: Array
    """(matters inside the skull, channels)."""
    limits: Array
    """(2, channels): a value beyond these says nothing of its tissue."""

    def evidence(self, values: Array, inside: Array, frame: int, box: Box) -> Evidence:
        """A plane for each tissue, with the logarithm of its prior times its likelihood."""
        scores, kinds = np.zeros((3, inside.size), f32), np.zeros((3, inside.size), np.uint8)
        of_box = self.affine.copy()
        of_box[:, 3] = self.affine @ [*(side.start for side in box), 1]
        flat = np.flatnonzero(inside)
        for start in range(0, len(flat), POINT_CHUNK):
            part = flat[start : start + POINT_CHUNK]
            places = self.warp(in_world(of_box, np.unravel_index(part, inside.shape)))
            found = _weigh(
                values.take(part, axis=1), _priors(places), self.means, self.spreads, self.limits
            )
            scores[:, part], kinds[:, part] = found
        return Evidence(scores, np.eye(3, 4, dtype=f32), kinds, self.means)


def fit_guided(
    picture: PreparedImage,
    head: Head,
    affine: Array,
    settings: Settings,
    means: Array | None = None,
) -> tuple[GuidedModel, dict[str, Any]]:
    """The model of CSF, grey and white matter, in that order, and its report.

    Given the `means` of an earlier fit, only the noise and the field are estimated.
    """
    survey = Survey.of(picture, settings.denoising, fenced=True)
    sample, folded = survey.sample(), _folded(affine, picture.grid)
    points = in_world(folded, sample.positions[1:])
    first = picture.to_input_units(sample.values.T)[:, 0]
    chances = head.alignment.posteriors(
        Voxels(points, head.overview.scaled(first)), head_atlas().matters
    )
    matters = chances[:, INSIDE].argmax(axis=1)
    priors = _priors(head.alignment.warp(points))
    limits = _limits(sample, survey)
    field = BiasField.flat(picture, settings.field_degree, len(points))
    seen = observe(picture, 3, sample, field)
    seen = replace(seen, weights=seen.weights * (seen.values > limits[0, :, None]).all(axis=0))

    by_first = np.where(seen.weights > 0, _TISSUE_OF[matters].astype(np.int8), -1)
    is_held, values, weights = means is not None, seen.values, seen.weights
    if means is None:
        means = _means(values, weights * _surely(head, values[0], by_first == 0), matters)
    tolerance = settings.tolerance * survey.extent
    for iteration in range(1, settings.max_iterations + 1):
        progress.report("Fitting tissue classes", iteration / settings.max_iterations)
        field = refit_field(field, seen, means, matters, weights)
        before = values, means
        values = field.remove(seen.values, field.excess_at(seen.basis))
        errors = values - means.T[:, matters]
        units = np.maximum(seen.units, _MIXED_DOUBT * scatter(errors, seen.weights > 0))
        weights = seen.weights / (1 + ((errors / units) ** 2).sum(axis=0) / _FREEDOM)
        if not is_held:
            grey, csf = means[_TYPICAL[[1, 0]], 0]
            pure = np.clip(4 * (values[0] - grey) / (csf - grey + 1e-12) - 2, 0, 1)
            means = _means(values, weights * np.where(_TISSUE_OF[matters] == 0, pure, 1), matters)
        spreads = widened(spreads_of(means[_TYPICAL], units), means[_TYPICAL], values, by_first)
        scores, kinds = _weigh(values, priors, means, spreads, limits)
        matters = np.take_along_axis(kinds, scores.argmax(axis=0)[None], axis=0)[0]
        moved = max(np.std(values - before[0]), np.abs(means - before[1])[_TYPICAL].max())
        if converged := bool(moved <= tolerance):
            break

    centres, shares = means[_TYPICAL], np.bincount(_TISSUE_OF[matters], minlength=3) / len(matters)
    field = without_faint_field(Classes(centres, shares, 1, field), seen).field
    model = GuidedModel(
        centres,
        shares,
        spreads,
        survey.denoiser,
        field,
        potts_prior(picture, survey, settings.smoothness),
        sweeps(survey),
        partial(fit_tissue, n_classes=3, settings=settings, centres=centres),
        settings,
        head.alignment.warp,
        folded,
        means,
        limits,
    )
    return model, stop_report(iteration, converged) | estimates(picture, survey, field, seen)


def _surely(head: Head, values: Array, is_csf: Array) -> Array:
    """All points but the half of the CSF that is most like brain: mixed voxels, and dura."""
    csf, grey = head.alignment.appearance.means[[Matter.CSF, Matter.CORTEX]]
    outwards = values * np.sign(csf - grey)
    return np.asarray(~is_csf | (outwards >= np.median(outwards[is_csf] if is_csf.any() else 0)))


def _folded(affine: Array, grid: Grid) -> Array:
    columns = [np.zeros(3) if axis is None else affine[:3, axis] for axis in grid.axes[1:]]
    return np.column_stack([*columns, affine[:3, 3]])


def _limits(sample: Sample, survey: Survey) -> Array:
    """Vessels and tumours are too bright to tell, and resampling leaves zeros beyond a scan."""
    is_cut = (sample.raw == 0).mean(axis=1) > _UNCOVERED
    is_cut[0] = False
    low, high = survey.limits[..., 0]
    return np.array([np.where(is_cut, 1e-3, -np.inf), high + 0.1 * (high - low)])


def _means(values: Array, weights: Array, matters: Array) -> Array:
    """(matters, channels). All CSF has one mean, and the brainstem has that of white matter."""

    def sums(groups: Array, count: int) -> Array:
        rows = [np.bincount(groups, weights * row, count) for row in (1, *values)]
        return np.transpose(rows)

    of_tissues = sums(_TISSUE_OF[matters], 3)
    of_tissues /= of_tissues[:, :1] + 1e-12
    of_matters = sums(matters, len(_TISSUE_OF)) + _BORROWED * of_tissues[_TISSUE_OF]
    of_matters[_TISSUE_OF == 0] = of_tissues[0]
    of_matters[_TISSUE_OF == 2] = of_matters[_TYPICAL[2]]
    return np.asarray(of_matters[:, 1:] / (of_matters[:, :1] + 1e-12))


def _priors(places: Array) -> Array:
    """(matters inside the skull, N) float32.

    No atlas knows where one person's folds lie, so a tissue is made as likely as those that it may
    touch, and brightness decides. Not so in the nuclei, which only their place tells from white.
    """
    priors = np.ascontiguousarray(head_atlas().matters.at(places).T)
    fluid, grey, white = (priors[each].sum(axis=0) for each in (FLUID, GREY, WHITE))
    nuclei = priors[NUCLEI].sum(axis=0)
    for matter, own, lender in (
        (Matter.CSF, fluid, grey),
        (Matter.CORTEX, grey, np.maximum(fluid, white)),
        (Matter.WHITE, white, grey - nuclei),
    ):
        priors[matter] += np.maximum((1 - nuclei) * lender - own, f32(_LEAST_PRIOR))
    return priors[INSIDE]


def _weigh(
    values: Array, priors: Array, means: Array, spreads: Array, limits: Array
) -> tuple[Array, Array]:
    """Each tissue's (3, N) log-posterior, less a constant, and its likeliest matter."""
    scores, kinds = np.full((3, values.shape[1]), _NONE), np.empty((3, values.shape[1]), np.uint8)
    values, means, gains, limits = (
        np.ascontiguousarray(each, f32) for each in (values, means, 1 / spreads[_TISSUE_OF], limits)
    )
    scratch = np.empty((2, values.shape[1]), f32)
    _score(values, means, gains, limits, priors, _TISSUE_OF, scratch, scores, kinds)
    return scores, kinds


@kernel
def _score(
    values: Array,
    means: Array,
    gains: Array,
    limits: Array,
    priors: Array,
    tissues: Array,
    scratch: Array,
    scores: Array,
    kinds: Array,
) -> None:
    own, best = 0, 1  # the rows of `scratch`
    for matter in range(len(means)):
        for i in range(values.shape[1]):
            scratch[own, i] = fast_log(priors[matter, i] + f32(1e-12))
        for channel in range(len(values)):
            mean, gain = means[matter, channel], gains[matter, channel]
            low, high, peak = limits[0, channel], limits[1, channel], fast_log(gain)
            for i in range(values.shape[1]):
                value = values[channel, i]
                step, counts = (value - mean) * gain, (value > low) & (value < high)
                scratch[own, i] += peak - f32(0.5) * step * step if counts else f32(0)
        tissue = tissues[matter]
        for i in range(values.shape[1]):
            score, total, kind = scratch[own, i], scores[tissue, i], kinds[tissue, i]
            lead = scratch[best, i]
            is_ahead = (total == _NONE) | (score > lead)
            kinds[tissue, i] = np.uint8(matter) if is_ahead else kind
            scratch[best, i] = score if is_ahead else lead
            larger = score if score > total else total
            scores[tissue, i] = larger + fast_log(f32(1) + fast_exp(-abs(total - score)))
