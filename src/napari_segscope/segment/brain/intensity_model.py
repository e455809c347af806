"""How bright each matter is in one scan. It is learnt from the scan, so no contrast is assumed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage, special

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.anatomy import FLUID, INSIDE, OUTSIDE, AtlasClass

N_LEVELS = 256
_LEVELS = np.arange(N_LEVELS, dtype=float)[:, None]
_EVEN = np.ones((N_LEVELS, len(AtlasClass)), np.float32)
_FREEDOM = 5.0
_STRAY = 0.01
"""The share of each matter that may have any brightness: lesions, vessels and artefacts."""
_MIXED_CSF = 0.12
"""The share of the CSF that lies in voxels with some brain."""
_DURA = 0.2
"""The share of the CSF around the brain that looks like the skull beside it."""
_CSF_SPREAD = 0.12
"""The least spread of CSF, as a share of its distance from grey matter."""
_BETWEEN = slice(AtlasClass.CEREBELLAR_CORTEX, AtlasClass.WHITE)
_LEAST_SPREAD = 1.5
_WIDEST_WHITE = 1.0
"""The greatest spread of white matter, as a multiple of that of the cortex."""
_FAR_BEYOND = 0.4
"""Of grey matter's level: a lesion any further off has no more say on which side CSF lies."""
_HISTOGRAM_BLUR = 2.0
_WHITENESS = {
    AtlasClass.CEREBELLAR_CORTEX: (-0.3, 0.3),
    AtlasClass.LIMBIC: (-0.3, 0.3),
    AtlasClass.CAUDATE: (-0.1, 0.5),
    AtlasClass.PUTAMEN: (0.1, 0.8),
    AtlasClass.THALAMUS: (0.2, 0.8),
    AtlasClass.PALLIDUM: (0.5, 1.8),
    AtlasClass.BRAINSTEM: (0.5, 1.2),
}
"""The bounds of a matter's mean, where the cortex is 0 and white matter is 1."""


def grey_levels(values: Array) -> Array:
    """Values within [0, 1] as uint8."""
    return np.asarray(np.rint(values * np.float32(N_LEVELS - 1)).clip(0, N_LEVELS - 1), np.uint8)


def tally(levels: Array, priors: Array, densities: Array = _EVEN) -> Array:
    """(levels, matters): each matter's histogram, under the posteriors of (N, matters) priors."""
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
    """Densities that are the smoothed histograms themselves."""
    return _normalised(ndimage.gaussian_filter1d(counts, _HISTOGRAM_BLUR, axis=0))


def _normalised(counts: Array) -> Array:
    counts = counts + 1e-9
    gains = (1 - _STRAY) / np.einsum("lk->k", counts)
    return np.ascontiguousarray(counts * gains + _STRAY / N_LEVELS, np.float32)


@dataclass(frozen=True)
class IntensityModel:
    """A Student t for each matter in the skull, and a histogram for each outside.

    Free histograms in the brain would let the ventricles and the nuclei soak up whatever lies
    near them. So the ventricles are tied to the CSF, and the nuclei lie between grey and white.
    """

    counts: Array
    """(levels, matters)."""
    means: Array
    """(matters,), in levels. Those outside the skull are not used."""
    spreads: Array

    @classmethod
    def first(cls, counts: Array) -> Self:
        """From histograms that are still mixed up: their medians and their middle halves."""
        low, middle, high = _quantiles(counts, (0.25, 0.5, 0.75))
        # Large ventricles or lesions may fill a third of the place of white matter.
        low[AtlasClass.WHITE], high[AtlasClass.WHITE] = _narrowest_half(counts[:, AtlasClass.WHITE])
        middle[AtlasClass.WHITE] = (low[AtlasClass.WHITE] + high[AtlasClass.WHITE]) / 2
        return cls(counts, middle, np.maximum((high - low) / 1.35, 1)).refit(counts)

    def refit(self, counts: Array) -> Self:
        """One step of expectation-maximisation, from the histograms under the posteriors."""
        squares = ((_LEVELS - self.means) / self.spreads) ** 2
        weights = counts * (_FREEDOM + 1) / (_FREEDOM + squares) + 1e-9
        means = (weights * _LEVELS).sum(axis=0) / weights.sum(axis=0)

        grey = means[AtlasClass.CORTEX]
        white = means[AtlasClass.WHITE]
        for atlas_class, (least, most) in _WHITENESS.items():
            ends = grey + least * (white - grey), grey + most * (white - grey)
            means[atlas_class] = np.clip(means[atlas_class], min(ends), max(ends))
        variances = (weights * (_LEVELS - means) ** 2).sum(axis=0) / (counts.sum(axis=0) + 1e-6)
        spreads = np.sqrt(np.maximum(variances, 1))
        # Left free, white matter widens until it takes in large ventricles.
        spreads[AtlasClass.WHITE] = min(
            spreads[AtlasClass.WHITE], _WIDEST_WHITE * spreads[AtlasClass.CORTEX]
        )
        widest = spreads[[AtlasClass.CORTEX, AtlasClass.WHITE]].max()
        # Left free, a nucleus narrows onto some brightness of the white matter around it.
        narrowest = _LEAST_SPREAD * spreads[[AtlasClass.CORTEX, AtlasClass.WHITE]].min()
        spreads[_BETWEEN] = spreads[_BETWEEN].clip(narrowest, widest)

        means[FLUID] = _pure_csf(counts[:, AtlasClass.VENTRICLE], grey, white)
        spreads[FLUID] = max(widest, _CSF_SPREAD * abs(means[AtlasClass.CSF] - grey))
        return type(self)(counts, means, spreads)

    @cached_property
    def densities(self) -> Array:
        """(levels, matters) float32: the chance of each grey level in each matter."""
        outside = free_densities(self.counts[:, OUTSIDE])
        densities = np.hstack([outside, _bells(self.means[INSIDE], self.spreads[INSIDE])])
        low, high = sorted(self.means[[AtlasClass.CSF, AtlasClass.CORTEX]])
        edge = self.spreads[AtlasClass.WHITE]
        mixed = special.ndtr((_LEVELS - low) / edge) - special.ndtr((_LEVELS - high - 1) / edge)
        densities[:, FLUID] += _MIXED_CSF * (_normalised(mixed) - densities[:, FLUID])
        densities[:, AtlasClass.CSF] += _DURA * (
            densities[:, AtlasClass.BONE] - densities[:, AtlasClass.CSF]
        )
        return _normalised(densities)


def _bells(means: Array, spreads: Array) -> Array:
    """(levels, matters): Student t densities, whose tails the first and last level hold."""
    # The distribution function for five degrees of freedom, which SciPy takes 50 times as long for.
    t = (_LEVELS[:-1] + 0.5 - means) / (spreads * np.sqrt(_FREEDOM))
    below = 0.5 + (np.arctan(t) + t / (1 + t * t) * (1 + 2 / 3 / (1 + t * t))) / np.pi
    return np.asarray(np.diff(below, axis=0, prepend=0, append=1))


def _quantiles(counts: Array, shares: tuple[float, ...]) -> Array:
    """(shares, matters): the levels below which these shares of each histogram lie."""
    running = np.cumsum(counts + 1e-9, axis=0)
    return np.transpose(
        [np.interp(shares, each / each[-1], _LEVELS[:, 0] + 0.5) for each in running.T]
    )


def _narrowest_half(histogram: Array) -> tuple[float, float]:
    """The ends of the shortest range of levels that holds half of a histogram."""
    starts = np.linspace(0.01, 0.49, 25)
    lows = _quantiles(histogram[:, None], tuple(starts))[:, 0]
    highs = _quantiles(histogram[:, None], tuple(starts + 0.5))[:, 0]
    # Every range counts by its density, so that no small change makes the answer jump.
    weights = np.maximum(highs - lows, 1) ** -8
    return float(np.average(lows, weights=weights)), float(np.average(highs, weights=weights))


def _pure_csf(ventricles: Array, grey: float, white: float) -> float:
    """The level of CSF, from the histogram of ventricles that may be mostly mixed voxels.

    A voxel counts by how far it lies beyond both tissues. Where white matter is the brighter, CSF
    is dark. Otherwise it is on the side where more lies: bright in T2, and dark in FLAIR.
    """
    levels = _LEVELS[:, 0]
    sides = [min(grey, white) - levels, levels - grey][: 1 if white > grey else 2]
    beyond = max(sides, key=lambda each: ventricles @ each.clip(0, _FAR_BEYOND * grey))
    return float(_quantiles((ventricles * beyond.clip(0))[:, None], (0.5,))[0, 0])
