import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label

from napari_segscope.ndimage import slabs
from napari_segscope.ndimage.label_boxes import label_boxes


@pytest.fixture(params=[(30, 6, 7), (1, 50, 20), (2, 30, 40), (3, 4, 5)], ids=str)
def labels(request, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_PIXELS", 200)
    return np.random.default_rng(0).choice([0, 0, 0, 0, 2, 7], request.param)


@pytest.mark.parametrize("connectivity", [1, None])
def test_pieces_are_those_of_the_whole(labels, connectivity):
    expected = label(labels, connectivity=connectivity)
    pieces, sizes = slabs.pieces_and_sizes(labels, connectivity)
    pairs = np.unique([pieces.ravel(), expected.ravel()], axis=1)
    assert pairs.shape[1] == len(sizes) == expected.max() + 1
    assert pairs[:, 0].tolist() == [0, 0]
    assert sizes.tolist() == [0, *np.bincount(pieces.ravel())[1:]]


def test_boxes_are_those_of_the_whole(labels):
    labels[0, 1:3, 2:4] = 3
    boxes = enumerate(ndimage.find_objects(labels), 1)
    assert label_boxes(labels * 2**40) == {k * 2**40: box for k, box in boxes if box}
