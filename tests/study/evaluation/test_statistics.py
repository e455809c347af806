from itertools import product

import numpy as np
import pytest
from scipy import stats

from napari_segscope.study.evaluation.statistics import bootstrap_intervals, holm, wilcoxon_p

# Darwin's differences in height between crossed and self-fertilised maize, from Fisher (1935).
MAIZE = np.array([6, 8, 14, 16, 23, 24, 28, 29, 41, -48, 49, 56, 60, -67, 75], float)


def p_by_counting(differences):
    differences = differences[differences != 0]
    ranks = stats.rankdata(np.abs(differences))
    sums = np.array(list(product((-1, 1), repeat=len(ranks)))) @ ranks
    return np.mean(np.abs(sums) >= abs(np.sign(differences) @ ranks))


def test_wilcoxon_gives_the_known_value_for_darwins_maize():
    assert wilcoxon_p(MAIZE) == pytest.approx(0.04126, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_wilcoxon_equals_counting_all_signs_with_ties_and_zeros(seed):
    differences = np.random.default_rng(seed).integers(-2, 4, 9) / 10
    assert wilcoxon_p(differences) == pytest.approx(p_by_counting(differences))


def test_equal_methods_do_not_differ():
    assert wilcoxon_p(np.zeros(8)) == 1


def test_holm_steps_down_and_never_falls():
    np.testing.assert_allclose(holm(np.array([0.01, 0.04, 0.03, 0.005])), [0.03, 0.06, 0.06, 0.02])
    np.testing.assert_allclose(holm(np.array([0.6, 0.7])), [1, 1])


def test_intervals_equal_a_plain_bootstrap_of_each_sample():
    random = np.random.default_rng(1)
    samples = [random.exponential(size=n) for n in (12, 40, 12)]
    for sample, interval in zip(samples, bootstrap_intervals(samples), strict=True):
        means = random.choice(sample, (50_000, len(sample))).mean(axis=1)
        expected = np.percentile(means, [2.5, 97.5])
        np.testing.assert_allclose(interval, expected, atol=0.03 * np.ptp(expected))


def test_intervals_cover_the_true_mean_about_as_often_as_they_claim():
    samples = np.random.default_rng(2).normal(size=(400, 60))
    low, high = bootstrap_intervals(list(samples)).T
    assert 0.91 < np.mean((low < 0) & (high > 0)) < 0.98


def test_one_value_has_no_interval_and_equal_values_a_point():
    intervals = bootstrap_intervals([np.array([0.5]), np.ones(5)])
    np.testing.assert_allclose(intervals, [[np.nan, np.nan], [1, 1]])


@pytest.mark.parametrize("n_cases", [1, 2, 30, 50, 51])
def test_wilcoxon_equals_scipy_without_ties(n_cases):
    differences = np.random.default_rng(n_cases).normal(0.3, 1, n_cases)
    assert wilcoxon_p(differences) == pytest.approx(stats.wilcoxon(differences).pvalue)


@pytest.mark.parametrize("n_cases", [2, 7, 20, 80])
def test_wilcoxon_equals_scipy_with_ties(n_cases):
    differences = np.random.default_rng(n_cases).choice([-1.0, 1, 1, 2], n_cases)
    assert wilcoxon_p(differences) == pytest.approx(stats.wilcoxon(differences).pvalue)
