import numpy as np
import pytest

from napari_segscope.core.errors import SegscopeError
from napari_segscope.samples import brain_phantom

SHAPE = (42, 54, 45)


def test_it_is_a_stripped_brain_of_a_real_size():
    scan = brain_phantom(SHAPE)
    litres = np.bincount(scan.truth.ravel())[1:] * np.prod(scan.spacing) / 1e6
    assert 1.2 < litres.sum() < 1.7
    assert litres[0] < litres[2] < litres[1]
    np.testing.assert_array_equal(scan.image > 0, scan.truth > 0)


def test_noise_and_field_are_as_asked():
    clean, noisy, shaded = (brain_phantom(SHAPE, *each) for each in ((0, 0), (4, 0), (0, 30)))
    white, inside = clean.truth == 3, clean.truth > 0
    assert np.std((noisy.image - clean.image)[white]) == pytest.approx(0.04 * 150, rel=0.05)
    assert np.ptp(shaded.image[inside] / clean.image[inside]) == pytest.approx(0.3, abs=1e-3)


def test_the_seed_chooses_the_folds():
    first, again, other = (brain_phantom((14, 18, 15), seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.image, again.image)
    assert (first.truth != other.truth).any()


def test_a_flat_shape_is_refused():
    with pytest.raises(SegscopeError, match="three lengths"):
        brain_phantom((64, 64))
