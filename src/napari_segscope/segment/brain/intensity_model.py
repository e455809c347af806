"""The distribution of grey levels of each atlas class in one scan.

The distributions are fitted to the scan itself, so no MR contrast is assumed.

A density is the probability of each grey level in one class. A "free" density is a smoothed
histogram, with no assumed shape. A spread is the scale of a Student t distribution.

The constants were chosen by hand. The fit of a head as a whole was tuned on five IXI scans (see
`docs/figures/brain.md`).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage, special

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.anatomy import FLUID, INSIDE, OUTSIDE, AtlasClass

# Intensities are quantised to this many grey levels.
N_LEVELS = 256
_LEVELS = np.arange(N_LEVELS, dtype=float)[:, None]
# Under these densities, the posteriors equal the priors.
_UNIFORM = np.ones((N_LEVELS, len(AtlasClass)), np.float32)
# The Student t distributions have this many degrees of freedom. `_student_t_densities` relies on
# the value.
_DEGREES_OF_FREEDOM = 5.0
# This share of each class may have any grey level, as lesions, vessels and artefacts do.
_OUTLIER_SHARE = 0.01
# This share of the CSF lies in voxels that also hold some brain.
_MIXED_CSF_SHARE = 0.12
# This share of the CSF around the brain looks like the skull beside it.
_DURA_SHARE = 0.2
# The spread of CSF is at least this share of the difference between CSF and grey matter.
_MIN_CSF_SPREAD = 0.12
# These classes have a brightness between that of the cortex and that of white matter, or near them.
_INTERMEDIATE_CLASSES = slice(AtlasClass.CEREBELLAR_CORTEX, AtlasClass.WHITE)
# Their spread is at least this multiple of the cortex's or white matter's, whichever is narrower.
_MIN_INTERMEDIATE_SPREAD = 1.5
# The spread of white matter is at most this multiple of that of the cortex.
_MAX_WHITE_SPREAD = 1.0
# A voxel's vote on whether CSF is dark or bright is capped at this share of grey matter's level, so
# that bright lesions do not decide it.
_MAX_CSF_VOTE = 0.4
# Free histograms are smoothed by a Gaussian of this many grey levels.
_HISTOGRAM_BLUR = 2.0
# This is the interquartile range of a normal distribution, in standard deviations.
_IQR_PER_SD = 1.35
# These bound the mean of each class, on a scale where the cortex is 0 and white matter is 1.
_MEAN_BOUNDS = {
    AtlasClass.CEREBELLAR_CORTEX: (-0.3, 0.3),
    AtlasClass.LIMBIC: (-0.3, 0.3),
    AtlasClass.CAUDATE: (-0.1, 0.5),
    AtlasClass.PUTAMEN: (0.1, 0.8),
    AtlasClass.THALAMUS: (0.2, 0.8),
    AtlasClass.PALLIDUM: (0.5, 1.8),
    AtlasClass.BRAINSTEM: (0.5, 1.2),
}
# The ranges that `_narrowest_half` compares start at these quantiles.
_HALF_STARTS = np.linspace(0.01, 0.49, 25)
# Each range is weighted by its width to this power, so the narrowest ones decide.
_HALF_WIDTH_POWER = -8


def grey_levels(values: Array) -> Array:
    """Quantise values within [0, 1] to uint8 grey levels."""
    return np.asarray(np.rint(values * np.float32(N_LEVELS - 1)).clip(0, N_LEVELS - 1), np.uint8)


def tally(levels: Array, priors: Array, densities: Array = _UNIFORM) -> Array:
    """Return the (levels, classes) histograms in which each voxel counts by its posteriors.

    The posteriors come from the (N, classes) `priors` and the (levels, classes) `densities`.
    """
    counts = np.zeros((N_LEVELS, len(AtlasClass)))
    _tally(levels, priors, densities, counts)
    return counts


@kernel
def _tally(levels: Array, priors: Array, densities: Array, counts: Array) -> None:
    for n in range(len(levels)):
        level = levels[n]
        total = np.float32(1e-30)
        for k in range(priors.shape[1]):
            total += priors[n, k] * densities[level, k]
        for k in range(priors.shape[1]):
            counts[level, k] += priors[n, k] * densities[level, k] / total


def free_densities(counts: Array) -> Array:
    """Return (levels, classes) densities that are the smoothed histograms themselves."""
    return _normalised(ndimage.gaussian_filter1d(counts, _HISTOGRAM_BLUR, axis=0))


def _normalised(counts: Array) -> Array:
    """Scale each column to sum to 1, and mix in a uniform density for outliers."""
    counts = counts + 1e-9
    gains = (1 - _OUTLIER_SHARE) / np.einsum("lk->k", counts)
    return np.ascontiguousarray(counts * gains + _OUTLIER_SHARE / N_LEVELS, np.float32)


@dataclass(frozen=True)
class IntensityModel:
    """A Student t distribution for each class in the skull, and a histogram for each outside.

    Free histograms in the brain would let the ventricles and the nuclei absorb whatever lies near
    them. So the ventricles are tied to the CSF, and the nuclei lie between grey and white matter.
    """

    counts: Array
    """The (levels, classes) histograms."""
    means: Array
    """The mean grey level of each class.

    The means of the classes outside the skull are not used.
    """
    spreads: Array
    """The scale of each class's distribution, in grey levels."""

    @classmethod
    def from_histograms(cls, counts: Array) -> Self:
        """Start from the medians and quartiles of histograms that still mix several classes."""
        low, middle, high = _quantiles(counts, (0.25, 0.5, 0.75))
        # Large ventricles or lesions may fill a third of the place of white matter.
        low[AtlasClass.WHITE], high[AtlasClass.WHITE] = _narrowest_half(counts[:, AtlasClass.WHITE])
        middle[AtlasClass.WHITE] = (low[AtlasClass.WHITE] + high[AtlasClass.WHITE]) / 2
        return cls(counts, middle, np.maximum((high - low) / _IQR_PER_SD, 1)).refit(counts)

    def refit(self, counts: Array) -> Self:
        """Return the model after one maximisation step on histograms weighted by the posteriors."""
        squares = ((_LEVELS - self.means) / self.spreads) ** 2
        weights = counts * (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + squares) + 1e-9
        means = (weights * _LEVELS).sum(axis=0) / weights.sum(axis=0)

        grey = means[AtlasClass.CORTEX]
        white = means[AtlasClass.WHITE]
        for atlas_class, (lowest, highest) in _MEAN_BOUNDS.items():
            ends = grey + lowest * (white - grey), grey + highest * (white - grey)
            means[atlas_class] = np.clip(means[atlas_class], min(ends), max(ends))
        variances = (weights * (_LEVELS - means) ** 2).sum(axis=0) / (counts.sum(axis=0) + 1e-6)
        spreads = np.sqrt(np.maximum(variances, 1))
        # Without this bound, white matter widens until it takes in large ventricles.
        spreads[AtlasClass.WHITE] = min(
            spreads[AtlasClass.WHITE], _MAX_WHITE_SPREAD * spreads[AtlasClass.CORTEX]
        )
        widest = spreads[[AtlasClass.CORTEX, AtlasClass.WHITE]].max()
        # Without this bound, a nucleus narrows onto one grey level of the white matter around it.
        narrowest = _MIN_INTERMEDIATE_SPREAD * spreads[[AtlasClass.CORTEX, AtlasClass.WHITE]].min()
        spreads[_INTERMEDIATE_CLASSES] = spreads[_INTERMEDIATE_CLASSES].clip(narrowest, widest)

        means[FLUID] = _pure_csf(counts[:, AtlasClass.VENTRICLE], grey, white)
        spreads[FLUID] = max(widest, _MIN_CSF_SPREAD * abs(means[AtlasClass.CSF] - grey))
        return type(self)(counts, means, spreads)

    @cached_property
    def densities(self) -> Array:
        """The (levels, classes) float32 probability of each grey level in each class."""
        outside = free_densities(self.counts[:, OUTSIDE])
        densities = np.hstack(
            [outside, _student_t_densities(self.means[INSIDE], self.spreads[INSIDE])]
        )
        # A voxel that mixes CSF and cortex may have any level between the two.
        low, high = sorted(self.means[[AtlasClass.CSF, AtlasClass.CORTEX]])
        edge = self.spreads[AtlasClass.WHITE]
        mixed = special.ndtr((_LEVELS - low) / edge) - special.ndtr((_LEVELS - high - 1) / edge)
        densities[:, FLUID] += _MIXED_CSF_SHARE * (_normalised(mixed) - densities[:, FLUID])
        densities[:, AtlasClass.CSF] += _DURA_SHARE * (
            densities[:, AtlasClass.BONE] - densities[:, AtlasClass.CSF]
        )
        return _normalised(densities)


def _student_t_densities(means: Array, spreads: Array) -> Array:
    """Return (levels, classes) Student t densities. The first and last level hold the tails."""
    # This is the closed form of the distribution function for five degrees of freedom. SciPy takes
    # 50 times as long.
    t = (_LEVELS[:-1] + 0.5 - means) / (spreads * np.sqrt(_DEGREES_OF_FREEDOM))
    below = 0.5 + (np.arctan(t) + t / (1 + t * t) * (1 + 2 / 3 / (1 + t * t))) / np.pi
    return np.asarray(np.diff(below, axis=0, prepend=0, append=1))


def _quantiles(counts: Array, shares: tuple[float, ...]) -> Array:
    """Return the (shares, classes) levels below which these shares of each histogram lie."""
    running = np.cumsum(counts + 1e-9, axis=0)
    return np.transpose(
        [np.interp(shares, each / each[-1], _LEVELS[:, 0] + 0.5) for each in running.T]
    )


def _narrowest_half(histogram: Array) -> tuple[float, float]:
    """Return the ends of the shortest range of levels that holds half of a histogram."""
    lows = _quantiles(histogram[:, None], tuple(_HALF_STARTS))[:, 0]
    highs = _quantiles(histogram[:, None], tuple(_HALF_STARTS + 0.5))[:, 0]
    # Every range counts by its density, so that no small change makes the answer jump.
    weights = np.maximum(highs - lows, 1) ** _HALF_WIDTH_POWER
    return float(np.average(lows, weights=weights)), float(np.average(highs, weights=weights))


def _pure_csf(ventricles: Array, grey: float, white: float) -> float:
    """Return the level of pure CSF, from the histogram of ventricles with many mixed voxels.

    A voxel counts by how far it lies beyond both tissues. Where white matter is the brighter, CSF
    is dark. Otherwise it is on the side where more lies: bright in T2, and dark in FLAIR.
    """
    levels = _LEVELS[:, 0]
    sides = [min(grey, white) - levels]
    if white <= grey:
        sides.append(levels - grey)
    beyond = max(sides, key=lambda each: ventricles @ each.clip(0, _MAX_CSF_VOTE * grey))
    return float(_quantiles((ventricles * beyond.clip(0))[:, None], (0.5,))[0, 0])
