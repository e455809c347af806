"""Tissue classes with the atlas as their prior, at the scan's own resolution."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.fast_math import fast_exp, fast_log
from napari_segscope.core.grid import Box
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import stop_report
from napari_segscope.segment.brain.anatomy import (
    FLUID,
    GREY,
    INSIDE,
    NUCLEI,
    TISSUE_OF_CLASS,
    WHITE,
    AtlasClass,
)
from napari_segscope.segment.brain.atlas import head_atlas
from napari_segscope.segment.brain.bias_field import BiasField
from napari_segscope.segment.brain.head import Head
from napari_segscope.segment.brain.intensity_fit import (
    Mixture,
    TissueSettings,
    estimates,
    fit_tissue,
    observe,
    potts_prior,
    refit_field,
    scatter,
    spreads_of,
    sweeps,
    widened,
    without_faint_field,
)
from napari_segscope.segment.brain.known_lesions import KnownLesions
from napari_segscope.segment.brain.sampling import NoiseSurvey, Sample
from napari_segscope.segment.brain.tissue_model import Evidence, TissueModel
from napari_segscope.segment.brain.voxels import POINT_CHUNK, Voxels, folded_affine, world_points
from napari_segscope.segment.brain.warp import Warp

_TISSUE_OF = np.array(TISSUE_OF_CLASS, np.uint8)
_TYPICAL = np.array([AtlasClass.CSF, AtlasClass.CORTEX, AtlasClass.WHITE]) - AtlasClass.CSF
"""The matter that stands for each tissue, among those inside the skull."""
_COARSE_OF = np.minimum(np.arange(len(_TISSUE_OF)), 2).astype(np.uint8)
"""For each matter inside the skull, its index among `COARSE_TISSUES`."""
_TYPICAL_COARSE = (
    np.array([AtlasClass.CSF, AtlasClass.VENTRICLE, AtlasClass.CORTEX]) - AtlasClass.CSF
)
_LEAST_PRIOR = 0.003
_RIM_OUTSIDE = 0.04
_RIM_WHITE = 0.03
"""The brain's rim has over the first chance of lying outside the skull, and under the second of
being white matter. It is about 3 mm deep, and has a gap at the brainstem."""
_RULED_OUT = np.float32(50)
"""In nats: no neighbours bring back a class that is this much less likely than another."""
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

    settings: TissueSettings
    warp: Warp
    affine: Array
    """(3, 4): from z, y, x and 1 to the patient's millimetres."""
    means: Array
    """(matters inside the skull, channels)."""
    limits: Array
    """(2, channels): a value beyond these says nothing of its tissue."""
    is_coarse: bool
    """Whether its classes are the `COARSE_TISSUES`, and not the `TISSUES`."""

    @property
    def class_of_atlas_class(self) -> Array:
        """The class of each matter inside the skull."""
        return _COARSE_OF if self.is_coarse else _TISSUE_OF

    def evidence(self, values: Array, inside: Array, frame: int, box: Box) -> Evidence:
        """A plane for each tissue, with the logarithm of its prior times its likelihood."""
        scores = np.zeros((3, inside.size), f32)
        kinds = np.zeros((3, inside.size), np.uint8)
        is_dura = np.zeros(inside.size, bool)
        of_box = self.affine.copy()
        of_box[:, 3] = self.affine @ [*(side.start for side in box), 1]
        flat = np.flatnonzero(inside)
        classes = self.class_of_atlas_class
        for start in range(0, len(flat), POINT_CHUNK):
            part = flat[start : start + POINT_CHUNK]
            places = self.warp(world_points(of_box, np.unravel_index(part, inside.shape)))
            priors, is_rim = _priors(places)
            own = values.take(part, axis=1)
            found, found_kinds = _weigh(own, priors, self.means, self.spreads, self.limits, classes)
            if not self.is_coarse:
                is_dura[part] = _keep_white_from_rim(found, own[0], is_rim, self.means)
            scores[:, part] = found
            kinds[:, part] = found_kinds
        return Evidence(scores, np.eye(3, 4, dtype=f32), kinds, self.means, is_dura)


def fit_guided(
    prepared: PreparedImage,
    head: Head,
    affine: Array,
    settings: TissueSettings,
    earlier: GuidedModel | None = None,
    lesions: KnownLesions | None = None,
) -> tuple[GuidedModel, dict[str, Any]]:
    """The model of the `TISSUES` or the `COARSE_TISSUES`, in their order, and its report.

    Given an `earlier` fit, only the noise and the field are estimated. `lesions` have no say.
    """
    survey = NoiseSurvey.of(prepared, settings.denoising, fenced=True)
    sample = survey.sample()
    folded = folded_affine(affine, prepared.grid)
    points = world_points(folded, sample.positions[1:])
    first = prepared.to_input_units(sample.values.T)[:, 0]
    chances = head.alignment.posteriors(
        Voxels(points, head.downsampled.scaled(first)), head_atlas().class_maps
    )
    atlas_classes = chances[:, INSIDE].argmax(axis=1)
    priors, is_rim = _priors(head.alignment.warp(points))
    limits = _limits(sample, survey)
    field = BiasField.flat(prepared, settings.field_degree, len(points))
    seen = observe(prepared, 3, sample, field)
    counts = (seen.values > limits[0, :, None]).all(axis=0)
    if lesions is not None:
        counts &= ~lesions.hold(sample.positions)
    seen = replace(seen, weights=seen.weights * counts)

    by_first = np.where(seen.weights > 0, _TISSUE_OF[atlas_classes].astype(np.int8), -1)
    values = seen.values
    weights = seen.weights
    if earlier is not None:
        means = earlier.means
    else:
        means = _means(values, weights * _surely(head, values[0], by_first == 0), atlas_classes)
    no_signal = (head.downsampled.zero - prepared.low[0]) / prepared.span[0]
    tolerance = settings.tolerance * survey.extent
    for iteration in range(1, settings.max_iterations + 1):
        progress.report("Fitting tissue classes", iteration / settings.max_iterations)
        field = refit_field(field, seen, means, atlas_classes, weights)
        before = values, means
        values = field.remove(seen.values, field.excess_at(seen.basis))
        errors = values - means.T[:, atlas_classes]
        units = np.maximum(seen.units, _MIXED_DOUBT * scatter(errors, seen.weights > 0))
        weights = seen.weights / (1 + ((errors / units) ** 2).sum(axis=0) / _FREEDOM)
        if earlier is None:
            grey, csf = means[_TYPICAL[[1, 0]], 0]
            pure = np.clip(4 * (values[0] - grey) / (csf - grey + 1e-12) - 2, 0, 1)
            means = _means(
                values, weights * np.where(_TISSUE_OF[atlas_classes] == 0, pure, 1), atlas_classes
            )
            means[_TISSUE_OF == 0, 0] = _pure_csf(head, no_signal, *means[_TYPICAL, 0])
        spreads = widened(spreads_of(means[_TYPICAL], units), means[_TYPICAL], values, by_first)
        scores, kinds = _weigh(values, priors, means, spreads, limits, _TISSUE_OF)
        weights[_keep_white_from_rim(scores, values[0], is_rim, means)] = 0
        atlas_classes = np.take_along_axis(kinds, scores.argmax(axis=0)[None], axis=0)[0]
        moved = max(np.std(values - before[0]), np.abs(means - before[1])[_TYPICAL].max())
        if converged := bool(moved <= tolerance):
            break

    centres = means[_TYPICAL]
    shares = np.bincount(_TISSUE_OF[atlas_classes], minlength=3) / len(atlas_classes)
    field = without_faint_field(Mixture(centres, shares, 1, field), seen).field
    refit = partial(fit_tissue, n_classes=3, settings=settings, centres=centres)
    is_coarse = earlier.is_coarse if earlier else not head.quality.parts_grey_from_white
    if is_coarse:
        centres = means[_TYPICAL_COARSE]
        shares = np.bincount(_COARSE_OF[atlas_classes], minlength=3) / len(atlas_classes)
    model = GuidedModel(
        centres,
        shares,
        spreads,
        survey.denoiser,
        field,
        potts_prior(prepared, survey, settings.smoothness),
        sweeps(survey),
        refit,
        settings,
        head.alignment.warp,
        folded,
        means,
        limits,
        is_coarse,
    )
    return model, stop_report(iteration, converged) | estimates(prepared, survey, field, seen)


def _pure_csf(head: Head, zero: float, csf: float, grey: float, white: float) -> float:
    """The mean of CSF, at least as far from brain tissue as the ventricles show it to be.

    A young or tightly stripped brain has next to no pure CSF around it. The mean of what there is
    would drift into the darker cortex, and take whole gyri with it. `zero` stands for no signal.
    """
    seen_csf, seen_grey, seen_white = head.alignment.intensities.means[_TYPICAL + AtlasClass.CSF]
    over_tissue = seen_csf / ((seen_grey + seen_white) / 2)
    in_ventricles = zero + over_tissue * ((grey + white) / 2 - zero)
    return float(max(csf, in_ventricles, key=lambda level: abs(level - grey)))


def _surely(head: Head, values: Array, is_csf: Array) -> Array:
    """All points but the half of the CSF that is most like brain: mixed voxels, and dura."""
    csf, grey = head.alignment.intensities.means[[AtlasClass.CSF, AtlasClass.CORTEX]]
    outwards = values * np.sign(csf - grey)
    return np.asarray(~is_csf | (outwards >= np.median(outwards[is_csf] if is_csf.any() else 0)))


def _limits(sample: Sample, survey: NoiseSurvey) -> Array:
    """Vessels and tumours are too bright to tell, and resampling leaves zeros beyond a scan."""
    is_cut = (sample.raw == 0).mean(axis=1) > _UNCOVERED
    is_cut[0] = False
    low, high = survey.limits[..., 0]
    return np.array([np.where(is_cut, 1e-3, -np.inf), high + 0.1 * (high - low)])


def _means(values: Array, weights: Array, atlas_classes: Array) -> Array:
    """(matters, channels). All CSF has one mean, and the brainstem has that of white matter."""

    def sums(groups: Array, count: int) -> Array:
        rows = [np.bincount(groups, weights * row, count) for row in (1, *values)]
        return np.transpose(rows)

    of_tissues = sums(_TISSUE_OF[atlas_classes], 3)
    of_tissues /= of_tissues[:, :1] + 1e-12
    of_matters = sums(atlas_classes, len(_TISSUE_OF)) + _BORROWED * of_tissues[_TISSUE_OF]
    of_matters[_TISSUE_OF == 0] = of_tissues[0]
    of_matters[_TISSUE_OF == 2] = of_matters[_TYPICAL[2]]
    return np.asarray(of_matters[:, 1:] / (of_matters[:, :1] + 1e-12))


def _priors(places: Array) -> tuple[Array, Array]:
    """(matters inside the skull, N) float32, and which places lie in the brain's rim.

    No atlas knows where one person's folds lie, so a tissue is made as likely as those that it may
    touch, and brightness decides. Not so in the nuclei, which only their place tells from white.
    """
    priors = np.ascontiguousarray(head_atlas().class_maps.at(places).T)
    fluid, grey, white = (priors[each].sum(axis=0) for each in (FLUID, GREY, WHITE))
    nuclei = priors[NUCLEI].sum(axis=0)
    is_rim = (fluid + grey + white < 1 - _RIM_OUTSIDE) & (white < _RIM_WHITE)
    for atlas_class, own, lender in (
        (AtlasClass.CSF, fluid, grey),
        (AtlasClass.CORTEX, grey, np.maximum(fluid, white)),
        (AtlasClass.WHITE, white, grey - nuclei),
    ):
        priors[atlas_class] += np.maximum((1 - nuclei) * lender - own, f32(_LEAST_PRIOR))
    return priors[INSIDE], is_rim


def _keep_white_from_rim(scores: Array, values: Array, is_rim: Array, means: Array) -> Array:
    """Rule out white matter in the rim, in the tissues' (3, N) scores. Returns which is dura.

    Bone, dura and vessels are darker than any tissue in a T2 scan, and may be brighter in a T1.
    That makes them nearest to white matter, but they count as the CSF that they lie in.
    """
    rim = np.flatnonzero(is_rim)
    scores[2, rim] = scores[:2, rim].max(axis=0) - _RULED_OUT
    csf, grey, white = means[_TYPICAL, 0]
    is_dura = np.zeros_like(is_rim)
    is_white_outermost = (white - grey) * (csf - grey) < 0
    if is_white_outermost:
        is_dura[rim] = (values[rim] - white) * (white - grey) > 0
        scores[0, is_dura] = scores[1, is_dura] + _RULED_OUT
    return is_dura


def _weigh(
    values: Array, priors: Array, means: Array, spreads: Array, limits: Array, classes: Array
) -> tuple[Array, Array]:
    """Each class's (3, N) log-posterior, less a constant, and its likeliest matter.

    `classes` has the class of each matter.
    """
    scores = np.full((3, values.shape[1]), _NONE)
    kinds = np.empty((3, values.shape[1]), np.uint8)
    values, means, gains, limits = (
        np.ascontiguousarray(each, f32) for each in (values, means, 1 / spreads[_TISSUE_OF], limits)
    )
    scratch = np.empty((2, values.shape[1]), f32)
    _score(values, means, gains, limits, priors, classes, scratch, scores, kinds)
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
    for atlas_class in range(len(means)):
        for i in range(values.shape[1]):
            scratch[own, i] = fast_log(priors[atlas_class, i] + f32(1e-12))
        for channel in range(len(values)):
            mean = means[atlas_class, channel]
            gain = gains[atlas_class, channel]
            low = limits[0, channel]
            high = limits[1, channel]
            peak = fast_log(gain)
            for i in range(values.shape[1]):
                value = values[channel, i]
                step = (value - mean) * gain
                counts = (value > low) & (value < high)
                scratch[own, i] += peak - f32(0.5) * step * step if counts else f32(0)
        tissue = tissues[atlas_class]
        for i in range(values.shape[1]):
            score = scratch[own, i]
            total = scores[tissue, i]
            kind = kinds[tissue, i]
            lead = scratch[best, i]
            is_ahead = (total == _NONE) | (score > lead)
            kinds[tissue, i] = np.uint8(atlas_class) if is_ahead else kind
            scratch[best, i] = score if is_ahead else lead
            larger = score if score > total else total
            scores[tissue, i] = larger + fast_log(f32(1) + fast_exp(-abs(total - score)))
