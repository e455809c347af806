from collections import Counter

import numpy as np
import pytest

from napari_segscope.ndimage.connectivity import connected_pieces
from napari_segscope.ndimage.merging import merge
from napari_segscope.ndimage.region_graph import region_graph
from napari_segscope.ndimage.region_sums import region_sums


def random_regions(shape, seed=0):
    rng = np.random.default_rng(seed)
    labels, count = connected_pieces(rng.integers(0, 4, shape), rng.random(shape) < 0.9)
    return labels, count, rng.random((2, *shape), np.float32)


def plain_borders(labels, spacing=(1, 1, 1), strength=None):
    lengths, strengths = Counter(), Counter()
    for here in np.ndindex(labels.shape):
        for axis in range(3):
            there = tuple(at + (i == axis) for i, at in enumerate(here))
            if there[axis] < labels.shape[axis] and 0 != labels[here] != labels[there] != 0:
                pair = tuple(sorted((labels[here], labels[there])))
                lengths[pair] += min(spacing) / spacing[axis]
                if strength is not None:
                    mean = (strength[here] + strength[there]) / 2
                    strengths[pair] += mean * min(spacing) / spacing[axis]
    return lengths, strengths


def test_graph_matches_a_plain_count():
    labels, count, values = random_regions((4, 9, 11))
    graph = region_graph(labels, count, (3.0, 1.0, 2.0), values[0])
    lengths, strengths = plain_borders(labels, (3, 1, 2), values[0])
    pairs = sorted(lengths)
    np.testing.assert_array_equal(graph.pairs, pairs)
    np.testing.assert_allclose(graph.lengths, [lengths[pair] for pair in pairs], rtol=1e-5)
    np.testing.assert_allclose(graph.strengths, [strengths[pair] for pair in pairs], rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 12, 13), (4, 5, 6)])
@pytest.mark.parametrize("discount", [0.0, 0.5])
def test_every_cut_matches_plain_greedy_merging(shape, discount):
    pieces, count, values = random_regions(shape)
    sums = region_sums(pieces, count, values)
    merges = merge(region_graph(pieces, count), sums, settings=(0.0, discount))
    labels = pieces.copy()

    def cost(pair):
        a, b = (values[:, labels == each] for each in pair)
        distance = ((a.mean(axis=1) - b.mean(axis=1)) ** 2).sum()
        return distance / (1 / a.shape[1] + 1 / b.shape[1]) / (1 + discount * lengths[pair])

    while lengths := plain_borders(labels)[0]:
        kept, taken = min(lengths, key=cost)
        labels[labels == taken] = kept
        count -= 1
        expected, _ = connected_pieces(labels, labels > 0)
        np.testing.assert_array_equal(merges.cut(count)[pieces], expected)
    assert merges.fewest == count


def test_a_ground_takes_in_many_specks_in_order():
    values = np.zeros((1, 1, 600, 600), np.float32)
    values[..., ::2, ::2] = 1 + np.random.default_rng(0).random((300, 300))
    pieces, count = connected_pieces(values[0] > 0)
    merges = merge(region_graph(pieces, count), region_sums(pieces, count, values), 101)
    left = merges.cut()[pieces]
    specks = values[0][left != left[0, 1, 1]]
    np.testing.assert_allclose(np.sort(specks), np.sort(values, axis=None)[-100:], atol=1e-3)


def test_regions_that_do_not_touch_stay_apart():
    pieces = np.array([[[1, 0, 2]]], np.int32)
    assert merge(region_graph(pieces, 2), np.ones((3, 2))).cut(1).tolist() == [0, 1, 2]


def test_every_border_of_a_long_chain_is_priced():
    pieces = np.arange(1, 600_001, dtype=np.int32).reshape(1, 1, -1)
    sums = np.column_stack([np.ones(600_001), np.arange(600_001) * 10.0])
    sums[[5, 600_000], 1] -= 8, 9
    merges = merge(region_graph(pieces, 600_000), sums, 599_998)
    assert np.sort(merges.pairs).tolist() == [[599_999, 600_000], [4, 5]]
