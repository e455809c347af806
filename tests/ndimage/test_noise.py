import numpy as np
import pytest

from napari_segscope.core.patches import Patches
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.noise import estimate_noise
from tests.scenes import layout, ragged_mask


def noise_of(image, **options):
    prepared = PreparedImage(image, **options)
    return estimate_noise(prepared) * prepared.span


def noisy(shape, sigma=5):
    ramp = np.linspace(0, 80, shape[-1])
    return 100 * layout(shape) + ramp + np.random.default_rng(0).normal(0, sigma, shape)


@pytest.mark.parametrize("shape", [(1, 9000), (150, 160), (2, 90, 90), (40, 50, 60)])
def test_edges_and_ramps_are_not_noise(shape):
    assert noise_of(noisy(shape)) == pytest.approx([5], rel=0.08)
    assert noise_of(noisy(shape, 0)) == pytest.approx([0], abs=0.02)


def test_the_border_of_a_ragged_mask_is_not_noise():
    assert noise_of(noisy((99, 99)), mask=ragged_mask((99, 99))) == pytest.approx([5], rel=0.1)


def test_each_channel_has_its_own():
    channels = np.stack([noisy((99, 99), 2), noisy((99, 99), 9)])
    assert noise_of(channels, channel_axis=0) == pytest.approx([2, 9], rel=0.1)


def test_pixels_without_neighbours_show_no_noise():
    lone = np.indices((20, 20)).sum(axis=0) % 2 == 0
    assert noise_of(noisy((20, 20)), mask=lone).tolist() == [0]


@pytest.mark.parametrize("percent", [3, 9])
def test_brainweb(real_data, percent):
    image, labels = real_data.brainweb(percent)
    assert noise_of(image, mask=labels) == pytest.approx([1.5 * percent], rel=0.15)


def test_patches_are_the_windows_at_their_positions():
    prepared = PreparedImage(noisy((9, 12, 14)), ragged_mask((9, 12, 14)))
    patches = Patches.of(prepared, 50, before=1, after=2)
    [block] = prepared.blocks
    padded = np.pad(block.values[0], (1, 2))
    corners = patches.positions[1:].T - [side.start for side in block.box]
    assert 25 < len(corners) < 100
    for patch, (z, y, x) in zip(np.moveaxis(patches.values[0], -1, 0), corners, strict=True):
        np.testing.assert_array_equal(patch, padded[z : z + 4, y : y + 4, x : x + 4])
