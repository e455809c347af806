import numpy as np
import pytest

from napari_segscope import segment
from support.drawn_spots import f1, scene

POSITIONS = ["position_0", "position_1"]


@pytest.mark.parametrize("sigma", [1.2, 3])
def test_it_finds_the_drawn_spots_and_their_size(sigma):
    image, points = scene(0, sigma, (256, 384))
    found = segment.spots(image)
    assert f1(found.table[POSITIONS], points, 1 + sigma) > 0.95
    assert found.report["parameters"]["size"] == pytest.approx(2.355 * sigma, rel=0.3)


@pytest.mark.parametrize("size", [None, 3, 8])
def test_nuclei_without_spots_have_none(size):
    image, _ = scene(1, 2, (256, 384), height=0)
    assert segment.spots(image, size=size).summary == "Found no spots."


def test_gain_offset_and_type_change_nothing():
    image, _ = scene(2, 2, (256, 256))
    changed = np.asfortranarray(image * 0.01 - 7)
    assert np.mean(segment.spots(changed).labels == segment.spots(image).labels) > 0.999


def test_a_mask_and_nan_leave_spots_out():
    image, points = scene(3, 2, (256, 256))
    mask = np.zeros(image.shape, bool)
    mask[:128] = True
    inside = points[points[:, 0] < 128]
    for found in (segment.spots(image, mask=mask), segment.spots(np.where(mask, image, np.nan))):
        assert f1(found.table[POSITIONS], inside, 3) == 1


def test_a_volume_with_thick_slices():
    z, y, x = np.indices((12, 60, 60))
    centres = [(3, 15, 15), (8, 15, 15), (6, 40, 45)]
    bells = (
        np.exp(-((3 * (z - a)) ** 2 + (y - b) ** 2 + (x - c) ** 2) / 12) for a, b, c in centres
    )
    image = np.random.default_rng(0).poisson(100 + 500 * sum(bells))
    labels = segment.spots(image, spacing=(3, 1, 1)).labels
    assert labels.max() == 3
    assert sorted(labels[centre] for centre in centres) == [1, 2, 3]


def test_a_spot_between_pixels_is_one():
    rows, columns = np.indices((40, 40))
    image = np.exp(-((rows - 19.5) ** 2 + (columns - 19.5) ** 2) / 8)
    assert segment.spots(image).labels.max() == 1


@pytest.mark.parametrize("shape", [(30, 30), (1, 40), (2, 2)])
def test_a_blank_image_has_none(shape):
    assert not segment.spots(np.zeros(shape)).labels.any()
