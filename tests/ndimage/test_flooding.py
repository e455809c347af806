import numpy as np
import pytest
from scipy import ndimage
from skimage.segmentation import watershed

from napari_segscope.ndimage.flooding import marker_watershed


@pytest.mark.parametrize("shape", [(1, 400, 500), (20, 30, 40)], ids=str)
def test_floods_agree_with_scikit_image(shape):
    random = np.random.default_rng(0)
    values = ndimage.gaussian_filter(random.random(shape, np.float32), 3)
    inside = values < np.quantile(values, 0.9)
    markers = ndimage.label((values == ndimage.minimum_filter(values, 9)) & inside)[0]
    ours, peer = marker_watershed(values, markers, inside), watershed(values, markers, mask=inside)
    np.testing.assert_array_equal(ours > 0, peer > 0)
    assert np.mean(ours == peer) > 0.97


def test_floods_meet_halfway_on_a_plateau():
    markers = np.array([[[5, 0, 0, 0, 0, 2]]])
    assert marker_watershed(0.0 * markers, markers, markers >= 0).tolist() == [[[5, 5, 5, 2, 2, 2]]]
