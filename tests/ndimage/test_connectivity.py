import numpy as np
import pytest
from skimage.measure import label

from napari_segscope.ndimage.connectivity import connected_pieces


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
