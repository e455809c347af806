import numpy as np
import pytest
from skimage.measure import label

from napari_segscope import SegscopeError, metrics
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.colour import luv
from napari_segscope.superpixels import mean_shift
from napari_segscope.superpixels.mean_shift_filter import find_modes
from tests.scenes import COLOURS, ragged_mask, scene


def plain_modes(colours, inside, reach, bandwidth):
    places, values = np.argwhere(inside) / reach, colours[:, inside].T / bandwidth
    modes = []
    for place, value in zip(places, values, strict=True):
        for _ in range(100):
            near = ((places - place) ** 2).sum(axis=1) <= 1.0001
            near &= ((values - value) ** 2).sum(axis=1) <= 1.0001
            step, change = places[near].mean(axis=0) - place, values[near].mean(axis=0) - value
            place, value = place + step, value + change
            if step @ step + change @ change < 0.01:
                break
        modes.append(value * bandwidth)
    return np.transpose(modes)


@pytest.mark.parametrize(
    ("n_channels", "shape", "reach"),
    [
        (1, (1, 20, 40), (3, 3, 3)),
        (2, (1, 20, 21), (4, 2.5, 4)),
        (3, (1, 18, 37), (10, 10, 10)),
        (5, (1, 16, 20), (4, 4, 4)),
        (1, (7, 9, 11), (1.5, 3, 3)),
    ],
)
def test_the_filter_matches_the_plain_one(n_channels, shape, reach):
    colours = np.random.default_rng(0).normal(50, 6, (n_channels, *shape)).astype(np.float32)
    inside = ragged_mask(shape)
    expected = plain_modes(colours, inside, reach, 10)
    found, _ = find_modes(colours, inside, reach, 10, cells=1e6)
    assert np.mean(np.abs(found[:, inside] - expected).max(axis=0) < 0.01) > 0.99


def test_shared_paths_end_near_the_modes_of_lone_ones():
    block = PreparedImage(scene((90, 110), noise=10, palette=COLOURS)[0]).blocks[0]
    alone, _ = find_modes(luv(block), block.inside, (10, 10, 10), 10, cells=1e6)
    shared, _ = find_modes(luv(block), block.inside, (10, 10, 10), 10)
    assert np.mean(np.linalg.norm(shared - alone, axis=0) < 2.5) > 0.95


@pytest.mark.parametrize("seed", range(6))
def test_superpixels_are_connected_large_enough_and_cover_the_mask(seed):
    shape = (9, 20, 23) if seed % 2 else (50, 61)
    image, mask = scene(shape, noise=25, seed=seed)[0], ragged_mask(shape, seed)
    result = mean_shift(image, mask=mask, min_size=12, range_bandwidth=2 + seed)
    labels, islands = result.labels, label(mask, connectivity=1)
    np.testing.assert_array_equal(labels > 0, mask)
    assert label(labels, connectivity=1).max() == labels.max() == result.count
    too_small = np.bincount(labels.ravel())[labels] < 12
    np.testing.assert_array_equal(
        too_small[mask], (np.bincount(islands.ravel())[islands] < 12)[mask]
    )


@pytest.mark.parametrize(("step", "count"), [(4, 2), (6, 3)])
def test_modes_within_half_the_range_bandwidth_are_fused(step, count):
    image = np.repeat([[0, step, 100]], 30, axis=1).repeat(8, axis=0)
    assert mean_shift(image, spatial_bandwidth=0.5, range_bandwidth=10).count == count


def test_a_speck_joins_the_neighbour_with_the_nearest_mode():
    image = np.repeat([[0, 100]], 20, axis=1).repeat(12, axis=0)
    image[5:7, 18:21] = 70
    labels = mean_shift(image).labels
    assert labels[5, 18] == labels[0, -1] != labels[0, 0]


def test_a_ramp_does_not_chain_into_one_region():
    assert mean_shift(np.tile(np.arange(300.0), (20, 1))).count > 8


@pytest.mark.parametrize("setting", ["spatial_bandwidth", "range_bandwidth", "min_size"])
def test_a_setting_of_zero_is_refused(setting):
    with pytest.raises(SegscopeError, match=setting):
        mean_shift(scene()[0], **{setting: 0})


def test_a_photograph_gives_the_same_superpixels_in_any_dtype(real_data):
    for image, subjects in real_data.berkeley(2):
        labels = mean_shift(image).labels
        np.testing.assert_array_equal(mean_shift(image / np.float32(255)).labels, labels)
        assert metrics.achievable_accuracy(labels, subjects) > 0.9
