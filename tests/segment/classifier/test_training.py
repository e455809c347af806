"""The network's fit and the products under it, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from napari_segscope.segment.classifier.network import Network
from napari_segscope.segment.classifier.products import Neighbours, serial_matmul
from napari_segscope.segment.classifier.training import HIDDEN, draw, train


@pytest.mark.parametrize(("n_features", "n_classes"), [(3, 2), (8, 5), (17, HIDDEN + 3)])
def test_it_fits_as_well_as_scikit_learn(n_features, n_classes):
    rng = np.random.default_rng(0)
    classes = np.arange(2000) % n_classes
    # Each class lies on both sides of the origin, so that no straight line parts them.
    centres = rng.normal(size=(n_classes, n_features))[classes] * rng.choice([-1, 1], (2000, 1))
    examples = rng.normal(centres, 0.4).astype(np.float32)
    weights = train(examples, classes, np.full(2000, 1 / 2000))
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


@pytest.mark.parametrize(("rows", "inner", "columns"), [(1, 1, 1), (512, 49, 48), (7, 900, 400)])
def test_a_product_in_blocks_is_the_whole_product(rows, inner, columns):
    rng = np.random.default_rng(0)
    left = rng.normal(size=(inner, rows)).T
    right = rng.normal(size=(inner, columns))
    np.testing.assert_allclose(serial_matmul(left, right), left @ right, atol=1e-10)


def test_the_network_is_the_same_at_every_count_of_blas_threads():
    examples = np.random.default_rng(0).standard_normal((600, 100), np.float32)
    classes = np.arange(600) % 3
    networks = []
    for count in 1, 4:
        with threadpool_limits(count):
            networks.append(train(examples, classes, np.ones(600)))
    for first, second in zip(*networks, strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(("known", "asked", "axes"), [(1, 1, 1), (5, 7, 2), (100, 33, 29)])
def test_neighbours_are_those_of_a_tree(known, asked, axes):
    points = np.random.default_rng(0).normal(50, 1, (known + asked, axes))
    distances, indices = KDTree(points[:known]).query(points[known:])
    found = Neighbours(points[:known]).nearest(points[known:])
    np.testing.assert_array_equal(found[0], indices)
    np.testing.assert_allclose(found[1], distances, atol=1e-3)
