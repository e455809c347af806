"""Fits tissue classes with the atlas as their prior, at the scan's own resolution.

The atlas has many classes, such as the cortex and the thalamus. Each belongs to one of three
tissues, which have the indices 0 (CSF), 1 (grey matter) and 2 (white matter). An atlas class is
also called a "component" of its tissue. Where grey and white matter look alike, the model is
"coarse": its classes are the CSF outside the ventricles, the ventricles, and brain tissue.

`fit_guided` alternates between refitting the bias field, refitting the mean of each atlas class,
and assigning the sampled voxels to atlas classes. `mixture` defines the shared terms.

The constants were chosen by hand. The fit of a head as a whole was tuned on five IXI scans (see
`docs/figures/brain.md`).
"""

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
    TissueSettings,
    estimates,
    fit_tissue,
    potts_prior,
    scatter,
    spreads_of,
    sweeps,
    widen_further_channels,
)
from napari_segscope.segment.brain.known_lesions import KnownLesions
from napari_segscope.segment.brain.mixture import Mixture, observe, refit_field, without_faint_field
from napari_segscope.segment.brain.sampling import NoiseSurvey, Sample
from napari_segscope.segment.brain.tissue_model import Evidence, TissueModel
from napari_segscope.segment.brain.voxels import POINT_CHUNK, Voxels, folded_affine, world_points
from napari_segscope.segment.brain.warp import Warp

# This gives the index among `TISSUES` of each atlas class inside the skull.
_TISSUE_OF = np.array(TISSUE_OF_CLASS, np.uint8)
# The means of these atlas classes serve as the centres of the three tissues. The indices count from
# the first class inside the skull.
_TYPICAL = np.array([AtlasClass.CSF, AtlasClass.CORTEX, AtlasClass.WHITE]) - AtlasClass.CSF
# This gives the index among `COARSE_TISSUES` of each atlas class inside the skull.
_COARSE_OF = np.minimum(np.arange(len(_TISSUE_OF)), 2).astype(np.uint8)
# The means of these atlas classes serve as the centres of the three coarse tissues.
_TYPICAL_COARSE = (
    np.array([AtlasClass.CSF, AtlasClass.VENTRICLE, AtlasClass.CORTEX]) - AtlasClass.CSF
)
# At least this is added to the prior of each tissue, so that none is impossible anywhere.
_MIN_PRIOR = 0.003
# The brain's rim is where the prior of lying outside the skull is over the first value, and that of
# white matter is under the second. It is about 3 mm deep, and has a gap at the brainstem.
_RIM_OUTSIDE = 0.04
_RIM_WHITE = 0.03
# The Potts prior cannot bring back a class that is this many nats less likely than another.
_RULED_OUT = np.float32(50)
# This stands for the logarithm of a probability of 0.
_LOG_ZERO = np.float32(-1e30)
# The errors follow a Student t distribution with this many degrees of freedom.
_DEGREES_OF_FREEDOM = 4.0
# The mean of an atlas class is drawn to that of its tissue as if by this many voxels, since a slab
# may miss the class.
_PRIOR_VOXELS = 3.0
# This share of the scatter about the means, mixed voxels included, counts as uncertainty.
_UNCERTAIN_SCATTER_SHARE = 0.6
# If a further channel is 0 in over this share of the brain, its zeros lie beyond that scan.
_MIN_UNCOVERED_SHARE = 0.002
# Values of such a channel count as zeros up to this share of its range.
_MAX_UNCOVERED_VALUE = 1e-3
# A value says nothing about its tissue if it lies above the sample's limits by this share of the
# distance between them.
_BRIGHT_MARGIN = 0.1

f32 = np.float32


@dataclass(eq=False)
class GuidedModel(TissueModel):
    """A model in which each tissue is a mixture of atlas classes, weighted by the atlas."""

    settings: TissueSettings
    warp: Warp
    affine: Array
    """The (3, 4) map from z, y, x and 1 to world coordinates."""
    means: Array
    """The (atlas classes inside the skull, channels) means."""
    limits: Array
    """The (2, channels) range beyond which a value says nothing about its tissue."""
    is_coarse: bool
    """Whether the model's classes are the `COARSE_TISSUES`, and not the `TISSUES`."""

    @property
    def class_of_atlas_class(self) -> Array:
        """The model's class for each atlas class inside the skull."""
        return _COARSE_OF if self.is_coarse else _TISSUE_OF

    def evidence(self, values: Array, inside: Array, frame: int, box: Box) -> Evidence:
        """Return a plane for each tissue, with the logarithm of prior times likelihood."""
        scores = np.zeros((3, inside.size), f32)
        components = np.zeros((3, inside.size), np.uint8)
        is_dura = np.zeros(inside.size, bool)
        box_affine = self.affine.copy()
        box_affine[:, 3] = self.affine @ [*(side.start for side in box), 1]
        flat = np.flatnonzero(inside)
        classes = self.class_of_atlas_class
        for start in range(0, len(flat), POINT_CHUNK):
            part = flat[start : start + POINT_CHUNK]
            places = self.warp(world_points(box_affine, np.unravel_index(part, inside.shape)))
            priors, is_rim = _priors(places)
            own = values.take(part, axis=1)
            found, found_components = _log_posteriors(
                own, priors, self.means, self.spreads, self.limits, classes
            )
            if not self.is_coarse:
                is_dura[part] = _keep_white_from_rim(found, own[0], is_rim, self.means)
            # NumPy scatters one row at a time several times as fast as all rows at once.
            for row in range(3):
                scores[row][part] = found[row]
                components[row][part] = found_components[row]
        return Evidence(scores, np.eye(3, 4, dtype=f32), components, self.means, is_dura)


def fit_guided(
    prepared: PreparedImage,
    head: Head,
    affine: Array,
    settings: TissueSettings,
    earlier: GuidedModel | None = None,
    lesions: KnownLesions | None = None,
) -> tuple[GuidedModel, dict[str, Any]]:
    """Return the model of the `TISSUES` or the `COARSE_TISSUES`, in their order, and its report.

    Given an `earlier` fit, only the noise and the field are estimated. Voxels in `lesions` are left
    out of the fit.
    """
    survey = NoiseSurvey.of(prepared, settings.denoising, fenced=True)
    sample = survey.sample()
    folded = folded_affine(affine, prepared.grid)
    points = world_points(folded, sample.positions[1:])
    first_channel = prepared.to_input_units(sample.values.T)[:, 0]
    posteriors = head.alignment.posteriors(
        Voxels(points, head.downsampled.scaled(first_channel)), head_atlas().class_maps
    )
    atlas_classes = posteriors[:, INSIDE].argmax(axis=1)
    priors, is_rim = _priors(head.alignment.warp(points))
    limits = _limits(sample, survey)
    field = BiasField.flat(prepared, settings.field_degree, len(points))
    observations = observe(prepared, 3, sample, field)
    is_usable = (observations.values > limits[0, :, None]).all(axis=0)
    if lesions is not None:
        is_usable &= ~lesions.contains(sample.positions)
    observations = replace(observations, weights=observations.weights * is_usable)

    # Voxels that are left out of the fit get the tissue -1.
    atlas_tissues = np.where(
        observations.weights > 0, _TISSUE_OF[atlas_classes].astype(np.int8), -1
    )
    values = observations.values
    weights = observations.weights
    if earlier is not None:
        means = earlier.means
    else:
        means = _means(
            values, weights * _without_mixed_csf(head, values[0], atlas_tissues == 0), atlas_classes
        )
    no_signal = (head.downsampled.zero - prepared.low[0]) / prepared.span[0]
    tolerance = settings.tolerance * survey.extent
    for iteration in range(1, settings.max_iterations + 1):
        progress.report("Fitting tissue classes", iteration / settings.max_iterations)
        field = refit_field(field, observations, means, atlas_classes, weights)
        previous_values = values
        previous_means = means
        values = field.remove(observations.values, field.excess_at(observations.basis))
        errors = values - means.T[:, atlas_classes]
        units = np.maximum(
            observations.units, _UNCERTAIN_SCATTER_SHARE * scatter(errors, observations.weights > 0)
        )
        weights = observations.weights / (
            1 + ((errors / units) ** 2).sum(axis=0) / _DEGREES_OF_FREEDOM
        )
        if earlier is None:
            grey, csf = means[_TYPICAL[[1, 0]], 0]
            # CSF counts fully from three quarters of the way from grey matter to its own mean, and
            # not at all up to halfway.
            pure = np.clip(4 * (values[0] - grey) / (csf - grey + 1e-12) - 2, 0, 1)
            means = _means(
                values, weights * np.where(_TISSUE_OF[atlas_classes] == 0, pure, 1), atlas_classes
            )
            means[_TISSUE_OF == 0, 0] = _pure_csf(head, no_signal, *means[_TYPICAL, 0])
        spreads = widen_further_channels(
            spreads_of(means[_TYPICAL], units), means[_TYPICAL], values, atlas_tissues
        )
        scores, components = _log_posteriors(values, priors, means, spreads, limits, _TISSUE_OF)
        weights[_keep_white_from_rim(scores, values[0], is_rim, means)] = 0
        atlas_classes = np.take_along_axis(components, scores.argmax(axis=0)[None], axis=0)[0]
        field_change = np.std(values - previous_values)
        mean_change = np.abs(means - previous_means)[_TYPICAL].max()
        converged = bool(max(field_change, mean_change) <= tolerance)
        if converged:
            break

    centres = means[_TYPICAL]
    shares = np.bincount(_TISSUE_OF[atlas_classes], minlength=3) / len(atlas_classes)
    field = without_faint_field(Mixture(centres, shares, 1, field), observations).field
    # This fit by intensity alone adapts the model to a scan that the atlas does not fit.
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
    return model, stop_report(iteration, converged) | estimates(
        prepared, survey, field, observations
    )


def _pure_csf(head: Head, zero: float, csf: float, grey: float, white: float) -> float:
    """Return the mean of CSF, at least as far from brain tissue as the ventricles show it to be.

    A young or tightly stripped brain has next to no pure CSF around it. The mean of that CSF would
    drift into the darker cortex, and take whole gyri with it. `zero` is the value of no signal.
    """
    atlas_csf, atlas_grey, atlas_white = head.alignment.intensities.means[_TYPICAL + AtlasClass.CSF]
    csf_ratio = atlas_csf / ((atlas_grey + atlas_white) / 2)
    in_ventricles = zero + csf_ratio * ((grey + white) / 2 - zero)
    return float(max(csf, in_ventricles, key=lambda level: abs(level - grey)))


def _without_mixed_csf(head: Head, values: Array, is_csf: Array) -> Array:
    """Return a mask of all points except the half of the CSF that looks most like brain.

    That half holds mixed voxels and dura.
    """
    csf, grey = head.alignment.intensities.means[[AtlasClass.CSF, AtlasClass.CORTEX]]
    outwards = values * np.sign(csf - grey)
    return np.asarray(~is_csf | (outwards >= np.median(outwards[is_csf] if is_csf.any() else 0)))


def _limits(sample: Sample, survey: NoiseSurvey) -> Array:
    """Return the (2, channels) range of values that say something about their tissue.

    Vessels and tumours lie above the range, and resampling leaves zeros beyond a scan.
    """
    has_uncovered_part = (sample.raw == 0).mean(axis=1) > _MIN_UNCOVERED_SHARE
    has_uncovered_part[0] = False
    low, high = survey.limits[..., 0]
    lowest = np.where(has_uncovered_part, _MAX_UNCOVERED_VALUE, -np.inf)
    return np.array([lowest, high + _BRIGHT_MARGIN * (high - low)])


def _means(values: Array, weights: Array, atlas_classes: Array) -> Array:
    """Return the (atlas classes, channels) weighted means.

    All CSF has one mean, and the brainstem has the mean of white matter.
    """

    def sums(groups: Array, count: int) -> Array:
        rows = [np.bincount(groups, weights * row, count) for row in (1, *values)]
        return np.transpose(rows)

    tissue_sums = sums(_TISSUE_OF[atlas_classes], 3)
    tissue_sums /= tissue_sums[:, :1] + 1e-12
    class_sums = sums(atlas_classes, len(_TISSUE_OF)) + _PRIOR_VOXELS * tissue_sums[_TISSUE_OF]
    class_sums[_TISSUE_OF == 0] = tissue_sums[0]
    class_sums[_TISSUE_OF == 2] = class_sums[_TYPICAL[2]]
    return np.asarray(class_sums[:, 1:] / (class_sums[:, :1] + 1e-12))


def _priors(places: Array) -> tuple[Array, Array]:
    """Return the (classes in the skull, N) float32 priors, and which places lie in the rim.

    No atlas knows where one person's folds lie. So each tissue is made as likely as the tissues
    that it may touch, and intensity decides. The nuclei keep their priors, since only their
    position tells them from white matter.
    """
    priors = np.ascontiguousarray(head_atlas().class_maps.at(places).T)
    fluid, grey, white = (priors[each].sum(axis=0) for each in (FLUID, GREY, WHITE))
    nuclei = priors[NUCLEI].sum(axis=0)
    is_rim = (fluid + grey + white < 1 - _RIM_OUTSIDE) & (white < _RIM_WHITE)
    for atlas_class, own, neighbour in (
        (AtlasClass.CSF, fluid, grey),
        (AtlasClass.CORTEX, grey, np.maximum(fluid, white)),
        (AtlasClass.WHITE, white, grey - nuclei),
    ):
        priors[atlas_class] += np.maximum((1 - nuclei) * neighbour - own, f32(_MIN_PRIOR))
    return priors[INSIDE], is_rim


def _keep_white_from_rim(scores: Array, values: Array, is_rim: Array, means: Array) -> Array:
    """Rule out white matter in the rim, in the (3, N) scores, and return which voxels are dura.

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


def _log_posteriors(
    values: Array, priors: Array, means: Array, spreads: Array, limits: Array, classes: Array
) -> tuple[Array, Array]:
    """Return each class's (3, N) unnormalised log-posterior, and its likeliest atlas class.

    `classes` gives the model's class for each atlas class.
    """
    scores = np.full((3, values.shape[1]), _LOG_ZERO)
    components = np.empty((3, values.shape[1]), np.uint8)
    values = np.ascontiguousarray(values, f32)
    means = np.ascontiguousarray(means, f32)
    gains = np.ascontiguousarray(1 / spreads[_TISSUE_OF], f32)
    limits = np.ascontiguousarray(limits, f32)
    scratch = np.empty((2, values.shape[1]), f32)
    _score(values, means, gains, limits, priors, classes, scratch, scores, components)
    return scores, components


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
    components: Array,
) -> None:
    """Add each atlas class's probability to its tissue's entry in `scores`, as logarithms.

    `gains` are the inverse standard deviations. The atlas classes of one tissue must follow one
    another, since `scratch` keeps only the best score of the current tissue.
    """
    # `fast_exp` and `fast_log` save 0.3 s on a whole head.
    # These index the two rows of `scratch`.
    own = 0
    best = 1
    for atlas_class in range(len(means)):
        for i in range(values.shape[1]):
            scratch[own, i] = fast_log(priors[atlas_class, i] + f32(1e-12))
        for channel in range(len(values)):
            mean = means[atlas_class, channel]
            gain = gains[atlas_class, channel]
            low = limits[0, channel]
            high = limits[1, channel]
            log_peak = fast_log(gain)
            for i in range(values.shape[1]):
                value = values[channel, i]
                step = (value - mean) * gain
                is_in_range = (value > low) & (value < high)
                scratch[own, i] += log_peak - f32(0.5) * step * step if is_in_range else f32(0)
        tissue = tissues[atlas_class]
        for i in range(values.shape[1]):
            score = scratch[own, i]
            total = scores[tissue, i]
            component = components[tissue, i]
            best_score = scratch[best, i]
            is_ahead = (total == _LOG_ZERO) | (score > best_score)
            components[tissue, i] = np.uint8(atlas_class) if is_ahead else component
            scratch[best, i] = score if is_ahead else best_score
            larger = score if score > total else total
            scores[tissue, i] = larger + fast_log(f32(1) + fast_exp(-abs(total - score)))
