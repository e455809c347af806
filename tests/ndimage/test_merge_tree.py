import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from napari_segscope.ndimage.merge_tree import MergeTree


def single_linkage(seed, count=12):
    distances = pdist(np.random.default_rng(seed).random((count, 2)))
    order = distances.argsort()
    pairs = np.transpose(np.triu_indices(count, 1))[order]
    return MergeTree.of(count, pairs), pairs, hierarchy.linkage(distances)


@pytest.mark.parametrize("seed", range(5))
def test_the_tree_is_that_of_single_linkage(seed):
    tree, pairs, peer = single_linkage(seed)
    np.testing.assert_array_equal(np.sort(tree.children), peer[:, :2])
    np.testing.assert_array_equal(tree.sums(np.ones((1, 12)))[0, 12:], peer[:, 3])
    holds = tree.maxima(np.eye(12)) > 0
    np.testing.assert_array_equal(tree.joins, holds[pairs].all(axis=1).argmax(axis=1))


@pytest.mark.parametrize("seed", range(5))
def test_the_cut_is_the_best_of_all_partitions(seed):
    tree, _, _ = single_linkage(seed)
    worth = np.random.default_rng(seed).normal(size=len(tree))

    def partitions(node):
        yield [node]
        if node >= tree.n_leaves:
            a, b = tree.children[node - tree.n_leaves]
            yield from (left + right for left in partitions(a) for right in partitions(b))

    best = max(partitions(len(tree) - 1), key=lambda nodes: worth[nodes].sum())
    assert set(tree.best_cut(worth)) == set(best)
