"""Means over cases with bootstrap intervals, and paired tests between methods."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array

# The intervals have this confidence level.
CONFIDENCE = 0.95
# The bootstrap draws this many resamples, which is SciPy's default.
N_RESAMPLES = 9999
# Resamples are drawn this many at a time, which bounds the memory for a study of many cases.
_BATCH = 500
# SciPy's Wilcoxon test tries every sign of up to this many differences, if any are tied.
_MOST_PERMUTED_CASES = 13

DIFFERENCE_COLUMNS = [
    *("method", "other", "metric", "label", "n"),
    *("difference", "low", "high", "p", "p_holm"),
]


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """Make a row for each metric, class and method, from the table of `score_table`."""
    rules = ("missing", "empty", "both_empty")
    marked = scores.assign(**{rule: scores["rule"] == rule for rule in rules})
    groups = marked.groupby(["metric", "label", "method"], sort=False, dropna=False)
    summary = groups["value"].agg(n="size", mean="mean").reset_index()
    samples = [values.to_numpy() for _, values in groups["value"]]
    summary[["low", "high"]] = bootstrap_intervals(samples)
    summary["median"] = groups["value"].median().to_numpy()
    for rule in rules:
        summary[rule] = groups[rule].sum().to_numpy()
    summary.insert(0, "method", summary.pop("method"))
    return summary


def paired_differences(scores: pd.DataFrame) -> pd.DataFrame:
    """Compare each pair of methods case by case. A difference is `method` minus `other`.

    Holm's correction is over the pairs of methods, within one metric and class.
    """
    rows = []
    samples = []
    for (metric, label), group in scores.groupby(["metric", "label"], sort=False, dropna=False):
        progress.checkpoint()
        values = {name: each.to_numpy() for name, each in group.groupby("method", sort=False).value}
        pairs = list(combinations(values, 2))
        differences = [values[method] - values[other] for method, other in pairs]
        p_values = np.array([wilcoxon_p(each) for each in differences])
        for pair, each, p, p_holm in zip(pairs, differences, p_values, holm(p_values), strict=True):
            # The two zeros hold the place of the interval, which is computed below.
            rows.append((*pair, metric, label, len(each), each.mean(), 0.0, 0.0, p, p_holm))
        samples += differences
    table = pd.DataFrame(rows, columns=DIFFERENCE_COLUMNS).astype({"label": "Int64"})
    table[["low", "high"]] = bootstrap_intervals(samples)
    return table


def bootstrap_intervals(samples: list[Array]) -> Array:
    """Return the percentile interval of each sample's mean. One value alone has none."""
    intervals = np.full((len(samples), 2), np.nan)
    lengths = np.array([len(each) for each in samples])
    for length in np.unique(lengths[lengths > 1]):
        same_length = np.flatnonzero(lengths == length)
        intervals[same_length] = _intervals_of_rows(
            np.array([samples[index] for index in same_length])
        )
    return intervals


def _intervals_of_rows(values: Array) -> Array:
    """Resample the cases once for all rows, so that their means are one matrix product."""
    n_cases = values.shape[1]

    def means(drawn: Array, axis: int) -> Array:
        """Return the mean of each row, for each resample of case indices. SciPy passes `axis`."""
        progress.checkpoint()
        resamples = np.atleast_2d(drawn)
        counts = np.array([np.bincount(each, minlength=n_cases) for each in resamples])
        return np.reshape(values @ counts.T / n_cases, (len(values), *drawn.shape[:-1]))

    result = stats.bootstrap(
        (np.arange(n_cases),),
        means,
        n_resamples=N_RESAMPLES,
        batch=_BATCH,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return np.column_stack(result.confidence_interval)


def wilcoxon_p(differences: Array) -> float:
    """Return the two-sided p-value of Wilcoxon's signed-rank test. It ignores differences of 0."""
    # Rounding keeps floating-point noise from breaking ties.
    rounded = differences.round(12)
    non_zero = rounded[rounded != 0]
    if not len(non_zero):
        return 1.0
    ranks = stats.rankdata(np.abs(non_zero))
    has_ties = len(np.unique(ranks)) < len(ranks)
    if not has_ties or len(ranks) > _MOST_PERMUTED_CASES:
        return float(stats.wilcoxon(non_zero).pvalue)
    # This is the permutation test that `stats.wilcoxon` makes of a few tied values. It ranks them
    # again for every permutation, which takes seconds, although the ranks never change.
    result = stats.permutation_test(
        (np.sign(non_zero) * ranks,), np.sum, permutation_type="samples", vectorized=True
    )
    return float(result.pvalue)


def holm(p_values: Array) -> Array:
    """Correct p-values for their number by Holm's step-down method, which SciPy lacks."""
    order = np.argsort(p_values)
    scaled = p_values[order] * np.arange(len(p_values), 0, -1)
    corrected = np.empty(len(p_values))
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected
