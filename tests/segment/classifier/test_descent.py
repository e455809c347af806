"""The network's fit and the products under it, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

from napari_segscope.segment.classifier.descent import HIDDEN, descend, draw
from napari_segscope.segment.classifier.network import Network
from napari_segscope.segment.classifier.products import Neighbours


@pytest.mark.parametrize(("n_features", "n_classes"), [(3, 2), (8, 5), (17, HIDDEN + 3)])
def test_it_fits_as_well_as_scikit_learn(n_features, n_classes):
    rng = np.random.default_rng(0)
    classes = np.arange(2000) % n_classes
    # Each class lies on both sides of the origin, so that no straight line parts them.
    centres = rng.normal(size=(n_classes, n_features))[classes] * rng.choice([-1, 1], (2000, 1))
    examples = rng.normal(centres, 0.4).astype(np.float32)
    weights = descend(examples, classes, np.full(2000, 1 / 2000))
    ours = Network(*map(np.ascontiguousarray, weights)).probabilities(examples.T).T
    peer = MLPClassifier((HIDDEN,), alpha=0.1, batch_size=128, learning_rate_init=0.015)
    peer.set_params(random_state=0)
    for _ in range(10):
        peer.partial_fit(rng.normal(examples, 0.22), classes, classes=range(n_classes))
    assert log_loss(classes, ours) < 1.1 * log_loss(classes, peer.predict_proba(examples)) + 0.01


def test_each_example_is_drawn_as_often_as_its_chance_says():
    chances = np.random.default_rng(0).dirichlet(np.ones(300))
    drawn = draw(chances, 1000, np.random.default_rng(0))
    assert len(drawn) == 1000
    assert np.abs(np.bincount(drawn, minlength=300) - 1000 * chances).max() < 1


@pytest.mark.parametrize(("known", "asked", "axes"), [(1, 1, 1), (5, 7, 2), (100, 33, 29)])
def test_neighbours_are_those_of_a_tree(known, asked, axes):
    points = np.random.default_rng(0).normal(50, 1, (known + asked, axes))
    distances, indices = KDTree(points[:known]).query(points[known:])
    found = Neighbours(points[:known]).nearest(points[known:])
    np.testing.assert_array_equal(found[0], indices)
    np.testing.assert_allclose(found[1], distances, atol=1e-3)
