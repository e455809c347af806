"""The components of a Gaussian or Student t mixture, and one step of EM on them.

The updates for the t distribution are those of Peel and McLachlan (2000).

A class is a mixture of R components. "Freedom" is the degrees of freedom of the t distribution. A
component's "mass" is its total membership. The "robust weight" is the weight u by which a t
distribution discounts a distant value.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from napari_segscope.core.fast_math import fast_exp, fast_log
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.segment.points import Points

# This is added to every variance. It is about the variance of rounding to 8 bits.
VARIANCE_FLOOR = 1e-6

# Points are processed in tiles of this many, whose intermediate values fit the first-level cache.
_TILE = 512
# The kernel takes this empty array as the weights when only the memberships are wanted.
_NO_WEIGHTS = np.empty(0, np.float32)

# The equation for the degrees of freedom is solved by looking it up in this table.
_FREEDOMS = np.geomspace(200, 0.5, 1024)
_FREEDOM_GAPS = np.log(_FREEDOMS / 2) - digamma(_FREEDOMS / 2)


@dataclass(frozen=True)
class Components:
    """K classes of R components each, over D channels."""

    shares: Array
    """The (K, R) weight of each component within its class."""
    means: Array
    """The (K, R, D) means."""
    covariances: Array
    """The (K, R, D, D) covariances."""
    freedom: Array
    """The (K, R) degrees of freedom, which are all infinite for Gaussians."""
    rank: int
    """The number of directions in which the pixels vary. It is 1 for a grey image that is stored as
    colour."""

    @classmethod
    def around(
        cls, points: Points, classes: Array, centres: Array, per_class: int, freedom: float
    ) -> Self:
        """Return components with their class's covariance, spread along its longest axis."""

        def covariance(members: Array) -> Array:
            values = points.values[:, members]
            weights = points.weights[members]
            spread = np.cov(values, aweights=weights, bias=True) if weights.size else 0
            return np.asarray(spread + VARIANCE_FLOOR * np.eye(len(values)))

        covariances = np.array([covariance(classes == k) for k in range(len(centres))])
        variances, axes = np.linalg.eigh(covariances)
        longest = axes[:, :, -1] * np.sqrt(variances[:, -1:] - VARIANCE_FLOOR * 0.999)
        steps = (2 * np.arange(per_class) + 1) / per_class - 1
        shape = (len(centres), per_class)
        overall_variances = np.linalg.eigvalsh(covariance(classes >= 0))
        rank = max(1, int((overall_variances > 2 * VARIANCE_FLOOR).sum()))
        return cls(
            np.full(shape, 1 / per_class),
            centres[:, None] + steps[:, None] * longest[:, None],
            np.repeat(covariances[:, None], per_class, axis=1),
            np.full(shape, freedom),
            rank,
        )

    @property
    def centres(self) -> Array:
        """Return the (K, D) mean of each class."""
        return np.asarray((self.shares[..., None] * self.means).sum(axis=1))

    def moved_to(self, centres: Array) -> Self:
        """Return the same classes, shifted to other means."""
        return replace(self, means=self.means + (centres - self.centres)[:, None])

    def posterior(self, values: Array, log_prior: Array) -> Array:
        """Return (K, N) float32 memberships of (D, N) values, under a (K, N) or (K, 1) prior."""
        return self._expect(values, _NO_WEIGHTS, log_prior)[0]

    def step(
        self, values: Array, weights: Array, log_prior: Array, min_weight: float = 1e-3
    ) -> tuple[Self, Array, float]:
        """Run one pass of EM.

        The result is the new components, with the memberships and the mean log-likelihood under the
        old components. A component with less weight than `min_weight` is not updated.
        """
        memberships, sums, likelihood = self._expect(values, weights, log_prior)
        # `_add_moments` describes the layout of the sums.
        n_channels = len(values)
        mass = sums[..., 0] + 1e-30
        robust_mass = sums[..., 1] + 1e-30
        log_weight_sum = sums[..., 2]
        shift = sums[..., 3 : 3 + n_channels] / robust_mass[..., None]
        scatter = sums[..., 3 + n_channels :].reshape(self.covariances.shape)
        scatter = scatter - robust_mass[..., None, None] * shift[..., None] * shift[..., None, :]
        # The floor grows with the variance to cover float32's error in a singular covariance.
        floor = VARIANCE_FLOOR * (mass + 4 * np.einsum("krdd->kr", scatter))[..., None, None]
        covariances = (scatter + floor * np.eye(n_channels)) / mass[..., None, None]
        freedom = self.freedom
        if np.isfinite(freedom).all():
            half = (freedom + self.rank) / 2
            gap = np.log(half) - digamma(half) - 1 - log_weight_sum / mass
            freedom = np.interp(gap, _FREEDOM_GAPS, _FREEDOMS)
        is_updated = mass > min_weight
        updated = replace(
            self,
            shares=mass / mass.sum(axis=1, keepdims=True),
            means=self.means + shift * is_updated[..., None],
            covariances=np.where(is_updated[..., None, None], covariances, self.covariances),
            freedom=np.where(is_updated, freedom, self.freedom),
        )
        return updated, memberships, likelihood / float(weights.sum(dtype=np.float64))

    @cached_property
    def _whitening_and_log_peak(self) -> tuple[Array, Array]:
        variances, axes = np.linalg.eigh(self.covariances)
        deviations = np.sqrt(np.maximum(variances, VARIANCE_FLOOR))
        log_peak = np.log(self.shares) - np.log(deviations[..., -self.rank :]).sum(axis=-1)
        if np.isfinite(self.freedom).all():
            log_peak += gammaln((self.freedom + self.rank) / 2) - gammaln(self.freedom / 2)
            log_peak -= self.rank / 2 * np.log(self.freedom * math.pi)
        else:
            log_peak -= self.rank / 2 * math.log(2 * math.pi)
        return axes.swapaxes(-1, -2) / deviations[..., None], log_peak

    def _expect(
        self, values: Array, weights: Array, log_prior: Array
    ) -> tuple[Array, Array, float]:
        whitening, log_peak = self._whitening_and_log_peak
        if log_prior.shape[1] == 1:
            # A prior that is the same for all points goes into the peak. The kernel then gets an
            # empty one.
            log_peak = log_peak + log_prior
            log_prior = log_prior[:, :0]
        given = (values, weights, log_prior, self.means, whitening, log_peak, self.freedom)
        pixels, counts, prior, means, whiten, peak, freedom = (
            np.ascontiguousarray(each, np.float32) for each in given
        )
        model = (means, whiten, peak, freedom, self.rank)
        n_channels, n_points = values.shape
        memberships = np.empty((len(self.means), n_points), np.float32)

        def expect(start: int, stop: int) -> tuple[Array, float]:
            sums = np.zeros((*self.shares.shape, 3 + n_channels + n_channels**2))
            return sums, _expect(pixels, counts, prior, *model, start, stop, memberships, sums)

        tiles = max(1, 512 // (self.shares.size * n_channels))
        sums, likelihoods = zip(*run_chunks(expect, n_points, tiles * _TILE), strict=True)
        return memberships, np.asarray(sum(sums)), sum(likelihoods)


@kernel
def _expect(
    values: Array,
    weights: Array,
    log_prior: Array,
    means: Array,
    whitening: Array,
    log_peak: Array,
    freedom: Array,
    rank: int,
    start: int,
    stop: int,
    memberships: Array,
    sums: Array,
) -> float:
    """Fill in the memberships. Given weights, also add to `sums` and return the likelihood."""
    # `fast_exp` and `fast_log` save 0.7 s on a photograph of 12 million pixels.
    n_classes, per_class = log_peak.shape
    share = np.empty((n_classes * per_class, _TILE), np.float32)
    robust_weight = np.empty((n_classes * per_class, _TILE), np.float32)
    scratch = np.empty((2, _TILE), np.float32)
    likelihood = 0.0
    for a in range(start, stop, _TILE):
        b = min(a + _TILE, stop)
        spare = scratch[0, : b - a]
        evidence = scratch[1, : b - a]
        for m in range(len(share)):
            k, r = divmod(m, per_class)
            line = share[m, : b - a]
            _distances(values, a, means[k, r], whitening[k, r], spare, line)
            _log_density(line, log_peak[k, r], freedom[k, r], rank, robust_weight[m])
            prior = log_prior[k, a:b]
            for i in range(len(prior)):
                line[i] += prior[i]
        _normalise(share, spare, evidence)
        weight = weights[a:b]
        for i in range(len(weight)):
            likelihood += weight[i] * evidence[i]
        for m in range(len(share)):
            k, r = divmod(m, per_class)
            line = share[m]
            out = memberships[k, a:b]
            for i in range(len(out)):
                out[i] = line[i] + out[i] if r else line[i]
            if len(weight):
                _add_moments(values, a, means[k, r], weight, line, robust_weight[m], sums[k, r])
    return likelihood


@kernel
def _distances(
    values: Array, a: int, mean: Array, whitening: Array, along: Array, out: Array
) -> None:
    """Write the squared Mahalanobis distances of the values from index `a` onwards to `out`."""
    for axis in range(len(mean)):
        for channel in range(len(mean)):
            line = values[channel, a:]
            centre = mean[channel]
            factor = whitening[axis, channel]
            for i in range(len(out)):
                along[i] = (along[i] if channel else np.float32(0)) + (line[i] - centre) * factor
        for i in range(len(out)):
            out[i] = (out[i] if axis else np.float32(0)) + along[i] * along[i]


@kernel
def _log_density(
    line: Array, log_peak: float, freedom: float, rank: int, robust_weight: Array
) -> None:
    """Turn squared distances into log densities, in place.

    `robust_weight` receives the weight u, by which the t distribution discounts a distant value.
    """
    half = np.float32(0.5)
    one = np.float32(1)
    if math.isinf(freedom):
        for i in range(len(line)):
            robust_weight[i] = one
            line[i] = log_peak - half * line[i]
    else:
        power = freedom + np.float32(rank)
        for i in range(len(line)):
            robust_weight[i] = power / (freedom + line[i])
            line[i] = log_peak - half * power * fast_log(one + line[i] / freedom)


@kernel
def _normalise(share: Array, total: Array, evidence: Array) -> None:
    """Turn logarithms into fractions that sum to 1. `evidence` gets the logarithm of their sum."""
    for i in range(len(total)):
        total[i] = 0
        evidence[i] = share[0, i]
    for m in range(1, len(share)):
        for i in range(len(total)):
            evidence[i] = max(evidence[i], share[m, i])
    for m in range(len(share)):
        line = share[m]
        for i in range(len(total)):
            # The exponent is kept above -50, so that no later product is a slow, subnormal number.
            line[i] = fast_exp(max(line[i] - evidence[i], np.float32(-50)))
            total[i] += line[i]
    for m in range(len(share)):
        line = share[m]
        for i in range(len(total)):
            line[i] /= total[i]
    for i in range(len(total)):
        evidence[i] += fast_log(total[i])


@kernel
def _add_moments(
    values: Array,
    a: int,
    mean: Array,
    weight: Array,
    share: Array,
    robust_weight: Array,
    sums: Array,
) -> None:
    """Add one tile to a component's sums.

    With w a point's weight times its membership, and u its `robust_weight`, the sums are: w, wu,
    w(ln u - u), wu times each offset from `mean`, and wu times each product of two offsets.
    """
    mass = np.float32(0)
    robust_mass = np.float32(0)
    log_weight_sum = np.float32(0)
    for i in range(len(weight)):
        w = weight[i] * share[i]
        share[i] = w * robust_weight[i]
        mass += w
        robust_mass += share[i]
        log_weight_sum += w * (fast_log(robust_weight[i]) - robust_weight[i])
    sums[0] += mass
    sums[1] += robust_mass
    sums[2] += log_weight_sum
    for c in range(len(mean)):
        for d in range(len(mean)):
            one = values[c, a:]
            other = values[d, a:]
            one_mean = mean[c]
            other_mean = mean[d]
            first = np.float32(0)
            second = np.float32(0)
            for i in range(len(weight)):
                offset = share[i] * (one[i] - one_mean)
                first += offset
                second += offset * (other[i] - other_mean)
            sums[3 + (c + 1) * len(mean) + d] += second
            if c == d:
                sums[3 + c] += first
