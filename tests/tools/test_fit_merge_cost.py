"""The script that refits the weights by which pieces are merged."""

import numpy as np
from scipy import special

from tools import fit_merge_cost


def test_the_fit_recovers_the_weights_behind_its_targets():
    features = np.random.default_rng(0).normal(size=(5000, 6))
    exponents = np.array([0.6, 0.1, -0.5, 0.9, 0.8, 0.4])
    targets = special.expit(np.log(6) + features @ exponents)
    factor, found = fit_merge_cost.fit(features, targets, np.ones(len(targets)))
    np.testing.assert_allclose([factor, *found], [6, *exponents], rtol=0.02)


def test_a_pair_is_a_border_for_the_people_who_part_it():
    image = np.zeros((40, 60, 3), np.uint8)
    image[:, 30:] = 200, 120, 40
    halves = 1 + (image[..., 0] > 0)
    features, targets = fit_merge_cost.examples_of(image, [halves, np.ones_like(halves)])
    assert np.isfinite(features).all()
    assert targets.tolist() == [0.5] * len(fit_merge_cost.REGION_COUNTS)
