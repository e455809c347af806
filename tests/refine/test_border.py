import numpy as np
import pytest
from scipy import ndimage
from skimage import segmentation

from napari_segscope import refine
from napari_segscope.geometry import Scan


@pytest.mark.parametrize("shape", [(60, 70), (14, 30, 34)], ids=str)
@pytest.mark.parametrize("margin", [0, 2])
def test_it_agrees_with_scikit_image(shape, margin):
    labels = ndimage.label(np.random.default_rng(0).random(shape) > 0.9)[0]
    before = labels.copy()
    found = refine.clear_border(labels, margin=margin)
    np.testing.assert_array_equal(found, segmentation.clear_border(labels, buffer_size=margin))
    np.testing.assert_array_equal(labels, before)


def test_frames_and_an_axis_of_length_one_are_no_edge():
    labels = np.pad([[[1, 0, 2]]], ((0, 0), (1, 1), (0, 1)))
    assert np.unique(refine.clear_border(labels)).tolist() == [0, 2]
    series = Scan.picture(labels.repeat(3, axis=0), (1.0, 1.0))
    assert np.bincount(refine.clear_border(series).ravel())[1:].tolist() == [0, 3]


def test_the_margin_is_physical():
    labels = np.pad([[5]], 3)
    assert refine.clear_border(Scan.picture(labels, (2.0, 2.0), "mm"), margin=5).any()
    assert not refine.clear_border(Scan.picture(labels, (1.0, 2.0), "mm"), margin=3).any()
