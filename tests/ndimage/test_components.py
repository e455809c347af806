import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label

from napari_segscope.ndimage import components
from napari_segscope.ndimage.components import Components, pieces_and_sizes
from napari_segscope.ndimage.label_boxes import label_boxes
from napari_segscope.ndimage.label_runs import LabelRuns


@pytest.fixture(params=[(30, 6, 7), (1, 50, 20), (2, 30, 40), (3, 4, 5), (9, 1, 9)], ids=str)
def shape(request, monkeypatch):
    monkeypatch.setattr(components, "CHUNK_PIXELS", 24)
    return request.param


@pytest.mark.parametrize("connectivity", [1, 2, 3])
def test_components_are_those_of_scikit_image(shape, connectivity):
    labels = np.random.default_rng(0).choice([0, 0, 0, 0, 2, -7], shape)
    expected = label(labels, connectivity=connectivity)
    pieces, sizes = pieces_and_sizes(labels, connectivity)
    np.testing.assert_array_equal(pieces, expected)
    assert sizes.tolist() == [0, *np.bincount(expected.ravel())[1:]]


@pytest.mark.parametrize("shape", [(12, 13, 14), (1, 50, 20), (1, 1, 40)], ids=str)
def test_each_labels_holes_are_those_of_scipy(shape):
    labels = np.random.default_rng(0).choice([0, 2, 7], shape, p=[0.15, 0.7, 0.15])
    holes = Components.holes_of(LabelRuns.of(labels))
    for label_id in 2, 7:
        mask = labels.squeeze() == label_id
        found = np.zeros_like(labels)
        holes.fill(found, holes.labels == label_id, ranks=holes.sizes)
        expected = ndimage.binary_fill_holes(mask) & ~mask
        np.testing.assert_array_equal(found.squeeze(), label_id * expected)
        assert holes.sizes[holes.labels == label_id].sum() == expected.sum()


def test_boxes_are_those_of_scipy(shape):
    labels = np.random.default_rng(0).choice([0, 0, 0, 0, 2, 7], shape)
    labels[0, :2, 2:4] = 3
    boxes = enumerate(ndimage.find_objects(labels), 1)
    assert label_boxes(labels * 2**40) == {k * 2**40: box for k, box in boxes if box}
    assert label_boxes(0 * labels) == {}
