import numpy as np
import pytest
from scipy import ndimage

from napari_segscope.ndimage.blur import box_mean, gaussian_blur, masked_blur
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.morphology import box_maximum, fill_unknown, opening
from napari_segscope.ndimage.polynomial import polynomial_fit
from napari_segscope.ndimage.region_sums import region_sums


@pytest.mark.parametrize("shape", [(9, 30, 41), (7, 600, 45)], ids=str)
def test_line_filters_agree_with_scipy(shape):
    values, steps = np.random.default_rng(0).random(shape, np.float32), (2.0, 1.0, 1.0)
    marked = values > 0.002
    pairs = [
        (
            gaussian_blur(values.copy(), steps, 2),
            ndimage.gaussian_filter(values, (1, 2, 2), truncate=3),
        ),
        (box_mean(values.copy(), steps, 12), ndimage.uniform_filter(values, (7, 13, 13))),
        (box_maximum(values.copy(), steps, 12), ndimage.maximum_filter(values, (7, 13, 13))),
        (
            distance_transform(np.float32(marked), steps),
            ndimage.distance_transform_edt(marked, steps),
        ),
    ]
    for ours, expected in pairs:
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("size", [3, 9, 31])
def test_the_opening_agrees_with_scipy(size):
    values = np.random.default_rng(0).random((1, 20, 16), np.float32).cumsum(axis=2) % 3
    expected = ndimage.grey_opening(values, (1, size, 1))
    np.testing.assert_array_equal(opening(values.copy(), 1, size, ends_continue=False), expected)
    padded = np.pad(values, [(0, 0), (0, 0), (size, size)], "edge")
    expected = ndimage.grey_opening(padded, (1, 1, size))[..., size:-size]
    np.testing.assert_array_equal(opening(values.copy(), 2, size, ends_continue=True), expected)


@pytest.mark.parametrize("shape", [(1, 30, 41), (12, 30, 1), (12, 30, 41)], ids=str)
def test_the_polynomial_fit_agrees_with_numpy(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    degrees = {axis: axis + 1 for axis in range(3) if shape[axis] > 1}
    expected = values
    for axis, degree in degrees.items():
        powers = np.vander(np.linspace(0, 1, shape[axis]), degree + 1)
        fit = powers @ np.linalg.pinv(powers)
        expected = np.apply_along_axis(fit.dot, axis, expected)
    np.testing.assert_allclose(polynomial_fit(values, degrees), expected, atol=1e-5)


def test_unknown_pixels_repeat_the_nearest_on_their_line():
    values = np.array([[[0, 1, 0, 0, 4, 0], [0, 0, 0, 0, 0, 0]]], np.float32)
    assert fill_unknown(values, values > 0).tolist() == [[[1, 1, 1, 4, 4, 4]] * 2]


@pytest.mark.parametrize("shape", [(1, 300, 410), (70, 90, 130), (1, 1, 900)], ids=str)
@pytest.mark.parametrize("n_zeros", [1, 5, 400])
def test_distances_are_exact_near_and_far(shape, n_zeros):
    marked, steps = np.ones(shape, np.float32), (2.5, 0.7, 1.0)
    marked.flat[np.random.default_rng(n_zeros).integers(marked.size, size=n_zeros)] = 0
    expected = ndimage.distance_transform_edt(marked, steps)
    limited = distance_transform(marked.copy(), steps, limit=9)
    np.testing.assert_allclose(limited, np.minimum(expected, 9), rtol=1e-6)
    np.testing.assert_allclose(distance_transform(marked, steps), expected, rtol=1e-6)


def test_a_masked_blur_sees_nothing_outside_the_mask():
    inside = np.random.default_rng(0).random((5, 20, 30)) > 0.4
    blurred = masked_blur(np.where(inside, 7.0, 900.0)[None], inside, (2, 1, 1), 1.5)
    np.testing.assert_allclose(blurred[0][inside], 7, rtol=1e-5)


def test_region_sums_agree_with_bincount():
    random = np.random.default_rng(0)
    labels = random.integers(0, 9, 100_000).repeat(3)
    values, inside = random.random((2, labels.size), np.float32), random.random(labels.size) > 0.2
    columns = (np.ones(labels.size), *values, *values.astype(float) ** 2)
    expected = np.transpose([np.bincount(labels, each * inside) for each in columns])
    np.testing.assert_allclose(region_sums(labels, 8, values, inside, squares=True), expected)
    np.testing.assert_allclose(region_sums(labels, 8, values)[:, 0], np.bincount(labels))
