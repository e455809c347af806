import numpy as np
import pytest
from skimage.measure import label

from napari_segscope.ndimage import connectivity
from napari_segscope.ndimage.connectivity import connected_pieces, number_groups


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 1, 40), (1, 40, 1), (1, 700, 400), (5, 6, 7), (40, 90, 100)]
)
@pytest.mark.parametrize("n_labels", [1, 2, 5])
def test_pieces_match_scikit_image(shape, n_labels):
    rng = np.random.default_rng(0)
    labels, inside = rng.integers(0, n_labels, shape), rng.random(shape) < 0.8
    pieces, count = connected_pieces(labels, inside)
    expected, expected_count = label((labels + 1) * inside, connectivity=1, return_num=True)
    assert count == expected_count
    np.testing.assert_array_equal(pieces, expected)


@pytest.mark.parametrize("other", [4_000_000_000, 2**32, -(2**40)])
def test_any_id_is_a_label(other):
    pieces, count = connected_pieces(np.array([[[0, other, other, 0]]]))
    assert (pieces.tolist(), count) == ([[[1, 2, 2, 3]]], 3)


@pytest.mark.parametrize(
    "shape", [(1, 67, 9), (4, 5, 6), (5, 5, 6), (45, 6, 7), (33, 1, 8), (1, 30, 1)]
)
@pytest.mark.parametrize("n_labels", [1, 2, 5])
def test_pieces_are_joined_across_many_slabs(shape, n_labels, monkeypatch):
    monkeypatch.setattr(connectivity, "LIGHT_CHUNK_PIXELS", 1)
    test_pieces_match_scikit_image(shape, n_labels)


def test_groups_are_numbered_by_their_first_member():
    numbers, count = number_groups(np.array([0, 4, 2, 0, 4, 2, 6], np.int32))
    assert (numbers.tolist(), count) == ([0, 1, 2, 0, 1, 2, 3], 3)
