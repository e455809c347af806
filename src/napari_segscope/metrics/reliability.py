"""How well annotators' measurements of the same cases agree."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from napari_segscope.core.parameters import Array

# The intervals and the limits of agreement are two-sided, at 95%.
_QUANTILE = 0.975
# The limits of agreement lie this many standard deviations from the mean difference.
_LIMITS_IN_SDS = 1.96


class Estimate(NamedTuple):
    """A value with its 95% confidence interval. What the data cannot tell is NaN."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


class BlandAltman(NamedTuple):
    """The mean difference between two annotators, and the range of 95% of the differences."""

    bias: Estimate
    lower_limit: Estimate
    upper_limit: Estimate


def intraclass_correlation(measurements: Array) -> Estimate:
    """Return ICC(2,1) of Shrout and Fleiss (1979), for a (cases, annotators) array.

    This is the two-way random model, for the absolute agreement of single annotators. So an
    annotator who always draws larger than the others lowers the result.
    """
    n_cases, n_annotators = measurements.shape
    if n_cases < 2 or np.ptp(measurements) == 0:
        return Estimate()
    if not np.ptp(measurements, axis=1).any():
        return Estimate(1.0, 1.0, 1.0)
    case_means = measurements.mean(axis=1, keepdims=True)
    annotator_means = measurements.mean(axis=0, keepdims=True)
    residuals = measurements - case_means - annotator_means + measurements.mean()
    # These are the degrees of freedom of the residuals.
    error_df = (n_cases - 1) * (n_annotators - 1)
    # These are the mean squares of the analysis of variance.
    cases = n_annotators * case_means.var(ddof=1)
    annotators = n_cases * annotator_means.var(ddof=1)
    error = np.square(residuals).sum() / error_df

    with np.errstate(divide="ignore", invalid="ignore"):
        rest = n_annotators * annotators + (error_df - 1) * error
        icc = n_cases * (cases - error) / (n_cases * cases + rest)
        # Satterthwaite's approximation gives the degrees of freedom of the interval.
        annotator_term = n_annotators * icc * annotators
        error_term = (n_cases * (1 + (n_annotators - 1) * icc) - n_annotators * icc) * error
        spread = annotator_term**2 / (n_annotators - 1) + error_term**2 / error_df
        freedom = (annotator_term + error_term) ** 2 / spread
        f_low = stats.f.ppf(_QUANTILE, n_cases - 1, freedom)
        f_high = stats.f.ppf(_QUANTILE, freedom, n_cases - 1)
        low = n_cases * (cases - f_low * error) / (f_low * rest + n_cases * cases)
        high = n_cases * (f_high * cases - error) / (rest + n_cases * f_high * cases)
    return Estimate(*(float(each) if np.isfinite(each) else np.nan for each in (icc, low, high)))


def bland_altman(first: Array, second: Array) -> BlandAltman:
    """The bias and the limits of agreement of `first` minus `second` (Bland and Altman, 1986)."""
    differences = np.subtract(first, second, dtype=float)
    n_cases = len(differences)
    if n_cases < 2:
        return BlandAltman(Estimate(*differences.tolist()), Estimate(), Estimate())
    bias = float(differences.mean())
    sd = float(differences.std(ddof=1))
    t = float(stats.t.ppf(_QUANTILE, n_cases - 1))

    def estimate(value: float, standard_error: float) -> Estimate:
        return Estimate(value, value - t * standard_error, value + t * standard_error)

    # This is the approximate standard error of a limit of agreement.
    limit_error = sd * (3 / n_cases) ** 0.5
    return BlandAltman(
        estimate(bias, sd / n_cases**0.5),
        estimate(bias - _LIMITS_IN_SDS * sd, limit_error),
        estimate(bias + _LIMITS_IN_SDS * sd, limit_error),
    )
