import numpy as np
import pytest

from napari_segscope import SegscopeError
from napari_segscope.samples import head_phantom


def test_it_is_a_whole_head_around_a_brain_of_ordinary_size():
    phantom = head_phantom(4, noise=0, field=0)
    csf, grey, white = np.bincount(phantom.truth.ravel())[1:] * 0.064
    assert 150 < csf < white < grey < 850
    assert (phantom.image > 80)[phantom.truth == 0].sum() * 0.064 > 1000
    assert np.median(phantom.image[phantom.truth == 3]) == pytest.approx(150, abs=6)


def test_the_seed_alone_chooses_the_anatomy():
    np.testing.assert_array_equal(head_phantom(6).truth, head_phantom(6, "T2", 9, 40).truth)
    assert (head_phantom(6).truth != head_phantom(6, seed=1).truth).any()


def test_bad_settings_get_a_sentence():
    with pytest.raises(SegscopeError, match="to 20 mm"):
        head_phantom(0)
