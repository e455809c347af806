"""`parents=` tells which larger object holds each object."""

import numpy as np
import pytest

from napari_segscope import measure
from napari_segscope.core.errors import SegscopeError


@pytest.mark.parametrize("seed", range(4))
def test_the_parent_is_the_one_that_covers_most(seed):
    rng = np.random.default_rng(seed)
    spots = rng.integers(0, 90, (12, 15)) * 1000
    cells = rng.integers(0, 4, spots.shape) * rng.integers(0, 2, spots.shape)
    table = measure.regions(spots, parents=cells)
    for label, parent in zip(table["label"], table["parent"], strict=True):
        counts = np.bincount(cells[spots == label])
        counts[0] = 0
        assert parent == counts.argmax()


def test_each_frame_has_its_own_parents():
    spots = np.ones((3, 2, 2), int)
    cells = np.array([5, 0, 7]).reshape(3, 1, 1) * spots
    assert measure.regions(spots, parents=cells, stack_axis=0)["parent"].tolist() == [5, 0, 7]


def test_parents_of_another_shape_are_refused():
    with pytest.raises(SegscopeError, match="parents"):
        measure.regions(np.ones((4, 4), int), parents=np.ones((4, 5), int))
