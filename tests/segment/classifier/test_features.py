"""The features and the network, against SciPy and NumPy."""

import numpy as np
import pytest
from scipy import ndimage, special
from skimage.transform import downscale_local_mean

from napari_segscope.segment.classifier import kernels
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.network import Network
from napari_segscope.segment.classifier.normalisation import OPPONENTS, IntensityNormalisation
from napari_segscope.segment.classifier.pyramid import downsample_and_blur
from napari_segscope.segment.classifier.tile import Tile, rows_of
from napari_segscope.segment.classifier.training import HIDDEN

PAIRS = [(0, 0), (1, 1), (0, 1), (2, 2), (0, 2), (1, 2)]


def features_of(values, bank):
    depth, height, width = values.shape[1:]
    tile = Tile(np.array(values, np.float32, order="C"), bank)
    return tile.rows(rows_of(np.s_[0:depth, 0:height, 0:width]), width).reshape(
        -1, depth, height, width
    )


@pytest.mark.parametrize("ndim", [2, 3])
def test_eigenvalues_are_numpys(ndim):
    matrices = np.random.default_rng(0).normal(size=(500, ndim, ndim))
    matrices += matrices.swapaxes(1, 2)
    matrices[:3] = 0 * np.eye(ndim), np.eye(ndim), np.ones((ndim, ndim))
    planes = np.array([matrices[:, i, j] for i, j in PAIRS[: 3 * ndim - 3]], np.float32)
    found = np.empty((2 + ndim, 500), np.float32)
    finish = kernels.finish_texture_2d if ndim == 2 else kernels.finish_texture_3d
    finish(np.vstack([planes[:2], planes]), found)
    np.testing.assert_allclose(found[2:].T, np.linalg.eigvalsh(matrices)[:, ::-1], atol=2e-3)


@pytest.mark.parametrize(
    ("shape", "steps"), [((1, 192, 200), (1, 1)), ((40, 72, 76), (2, 1, 1))], ids=["2D", "3D"]
)
def test_brightness_edges_and_ridges_are_gaussian_derivatives(shape, steps):
    bank, steps = FeatureBank(1, False, steps), np.array(steps, float)
    noise = np.random.default_rng(0).normal(size=shape).squeeze()
    image = ndimage.gaussian_filter(noise, 4 / steps)
    features = features_of(image.reshape(1, *shape), bank).reshape(-1, *image.shape)
    middle, unit = tuple(slice(n // 3, -n // 3) for n in image.shape), np.eye(bank.ndim, dtype=int)
    for width in (2, 4, 8):

        def derivative(order, width=width):
            found = ndimage.gaussian_filter(image, width / steps, order, truncate=6)
            return found[middle] * np.prod((width / steps) ** order)

        hessian = np.moveaxis([[derivative(a + b) for a in unit] for b in unit], (0, 1), (-2, -1))
        expected = [
            derivative(0 * unit[0]),
            np.linalg.norm([derivative(each) for each in unit], axis=0),
            *np.moveaxis(np.linalg.eigvalsh(hessian), -1, 0)[::-1],
        ]
        found = features[bank.mask_of("brightness", width) | bank.mask_of("shape", width)]
        for ours, theirs in zip(found, expected, strict=True):
            assert np.abs(ours[middle] - theirs).mean() < 0.2 * np.abs(theirs).mean()


@pytest.mark.parametrize(
    "steps", [(1, 1), (1.6, 1), (1, 1, 1), (1.7, 1, 3.3), (7, 1, 1.2), (40, 1, 1)]
)
def test_nothing_beyond_its_reach_changes_a_pixels_features(steps):
    bank, rng = FeatureBank(1, False, steps), np.random.default_rng(0)
    for axis in range(3 - bank.ndim, 3):
        reach, cell, shape = bank.reach[axis], bank.alignment[axis], bank.alignment * 1
        start = -(-reach // cell) * cell + 2 * cell
        shape[axis] = 2 * start + cell
        whole = rng.normal(size=(1, *shape))
        for pixel in range(start, start + cell):
            other = np.moveaxis(whole.copy(), axis + 1, 0)
            other[: pixel - reach] = other[pixel + reach + 1 :] = 1000
            both = (features_of(each, bank) for each in (whole, np.moveaxis(other, 0, axis + 1)))
            np.testing.assert_array_equal(*(each.take(pixel, axis + 1) for each in both))


@pytest.mark.parametrize("colour", [False, True])
def test_features_can_be_converted_to_another_exposure(colour):
    bank, rng = FeatureBank(3, colour, (1, 1)), np.random.default_rng(0)
    pixels = rng.uniform(0, 9, (3, 32 * 40))
    first, second = (
        IntensityNormalisation.of(pixels, colour),
        IntensityNormalisation.of(pixels**2, colour),
    )

    def seen(exposure):
        values = (pixels - exposure.mean[:, None]) / exposure.std[:, None]
        values = OPPONENTS @ values if colour else values
        return features_of(values.reshape(3, 1, 32, 40), bank).reshape(-1, 32 * 40).T

    np.testing.assert_allclose(first.convert(seen(first), second, bank), seen(second), atol=1e-5)


@pytest.mark.parametrize("count", [1, 16, 37])
def test_the_network_is_a_perceptron_with_a_softmax(count):
    rng = np.random.default_rng(0)
    shapes = (9, HIDDEN), HIDDEN, (HIDDEN, 5), 5
    first, offset, second, bias = (rng.standard_normal(each, np.float32) / 2 for each in shapes)
    features = rng.standard_normal((count, 9), np.float32)
    expected = special.softmax(np.maximum(features @ first + offset, 0) @ second + bias, axis=1)
    found = Network(first, offset, second, bias).probabilities(features.T)
    np.testing.assert_allclose(found.T, expected, atol=1e-4)


@pytest.mark.parametrize("rim", [0, 1])
@pytest.mark.parametrize(
    ("pools", "sigmas"), [((1, 1), (1, 1.7)), ((2, 1, 2), (0.9, 0.1, 4)), ((1, 2, 2), (2, 2, 2))]
)
def test_a_pyramids_step_is_a_mean_of_pairs_and_a_gaussian(pools, sigmas, rim):
    values, lead = np.random.default_rng(0).random((4, 10, 12), np.float32), 3 - len(pools)
    pooled = downscale_local_mean(values, (1,) * lead + pools)
    expected = ndimage.gaussian_filter(pooled, (0,) * lead + sigmas, truncate=3)
    ends = [(0, 0)] * lead + [(rim, rim)] * len(pools)
    found = downsample_and_blur(np.pad(values, ends, "edge"), pools, sigmas, rim)
    np.testing.assert_allclose(found, np.pad(expected, ends, "edge"), atol=1e-6)


@pytest.mark.parametrize("steps", [(1, 1), (3, 1), (1, 1, 1), (1, 5, 1.4)])
def test_single_pixels_have_the_features_of_their_rows(steps):
    bank, rng = FeatureBank(2, False, steps), np.random.default_rng(0)
    values = rng.standard_normal((2, *bank.alignment * (1 + 2 * (len(steps) > 2), 4, 5)), "f4")
    pixels = rng.integers(values.shape[1:], size=(200, 3)).astype(np.uint64)
    expected = features_of(values, bank)[:, *pixels.T].T
    np.testing.assert_allclose(Tile(values, bank).at(pixels), expected, atol=1e-4)
