import numpy as np
import pytest
from scipy import stats

from napari_segscope import SegscopeError, samples
from napari_segscope.samples import add_noise

KINDS = ["gaussian", "salt_and_pepper", "rayleigh", "speckle", "rician"]
IMAGE = np.full((200, 200), 50.0)
IMAGE[0, :2] = 0, 200
RAYLEIGH_SCALE = 20 / stats.rayleigh.std()


@pytest.mark.parametrize(
    ("kind", "law"),
    [
        ("gaussian", stats.norm(50, 20)),
        ("speckle", stats.norm(50, 5)),
        ("rayleigh", stats.rayleigh(50 - RAYLEIGH_SCALE * stats.rayleigh.mean(), RAYLEIGH_SCALE)),
        ("rician", stats.rice(50 / 20, scale=20)),
    ],
)
def test_each_noise_has_its_distribution(kind, law):
    assert stats.kstest(add_noise(IMAGE, kind, 0.1)[1:].ravel(), law.cdf).statistic < 0.01


def test_salt_and_pepper_are_the_ends_of_the_range():
    values, counts = np.unique(add_noise(IMAGE - 70, "salt_and_pepper", 0.2), return_counts=True)
    assert values.tolist() == [-70, -20, 130]
    np.testing.assert_allclose(counts / IMAGE.size, [0.1, 0.8, 0.1], atol=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_decides_and_the_input_stays(kind):
    image = IMAGE.copy()
    first = add_noise(image, kind, seed=3)
    np.testing.assert_array_equal(add_noise(np.asfortranarray(image), kind, seed=3), first)
    assert not np.array_equal(add_noise(image, kind, seed=4), first)
    np.testing.assert_array_equal(add_noise(image, kind, 0), IMAGE)
    np.testing.assert_array_equal(image, IMAGE)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">u2", "i8", "u8"])
def test_whole_numbers_do_not_wrap_around(dtype):
    limits = np.iinfo(dtype)
    image = np.repeat(np.array([[limits.min], [limits.max]], dtype), 500, axis=1)
    noisy = add_noise(image, amount=0.05)
    assert noisy.dtype == image.dtype
    assert noisy[0].max() < noisy[1].min()


def test_alpha_and_nan_stay():
    image = np.dstack([IMAGE, IMAGE, IMAGE, np.ones_like(IMAGE)])
    image[5, 5, 0] = np.nan
    noisy = add_noise(image)
    assert (noisy[..., 3] == 1).all()
    np.testing.assert_array_equal(np.isnan(noisy), np.isnan(image))


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (-IMAGE, {"kind": "rician"}, "negative"),
        (IMAGE * np.nan, {}, "no finite pixel"),
        (IMAGE * 1j, {}, "real numbers"),
        (IMAGE, {"kind": "pink"}, "kind"),
        (IMAGE, {"amount": 15}, "amount"),
    ],
)
def test_requests_that_cannot_be_met(image, options, cause):
    with pytest.raises(SegscopeError, match=cause):
        add_noise(image, **options)


def test_the_phantom_has_the_papers_classes():
    phantom = samples.four_class_phantom()
    greys, counts = np.unique(phantom.image, return_counts=True)
    assert greys.tolist() == [0, 80, 160, 255]
    assert counts.tolist() == [1600, 8640, 8640, 46656]
    np.testing.assert_array_equal(greys[phantom.truth - 1], phantom.image)
