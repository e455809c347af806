"""The door, and what it is made of: grid, range, histogram and sample."""

import numpy as np
import pytest

from napari_segscope import SegscopeError
from napari_segscope.core import lazy
from napari_segscope.core.grid import Grid, bounding_box, box_shape
from napari_segscope.core.intensity_range import Extremes
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.sampling import positions, sample_indices
from napari_segscope.ndimage.cracks import crack_like
from napari_segscope.ndimage.histogram import LEVELS, histogram, level_values, look_up


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize(
    ("shape", "stack_axis", "folded"),
    [
        ((7,), None, (1, 1, 1, 7)),
        ((5, 1, 7), None, (1, 1, 5, 7)),
        ((5, 6, 7), 1, (6, 1, 5, 7)),
        ((5, 6, 7), -1, (7, 1, 5, 6)),
        ((1, 2, 5, 6, 7), None, (2, 5, 6, 7)),
    ],
)
def test_folding_is_a_view_that_unfolds(shape, stack_axis, folded):
    grid, array = Grid.of(shape, None, stack_axis), noise(2, *shape)
    assert grid.fold(array).shape == (2, *folded)
    assert np.shares_memory(grid.fold(array), array)
    np.testing.assert_array_equal(grid.unfold(grid.fold(array)), array)


def test_pixel_size_counts_a_lone_slice_but_not_time():
    assert Grid.of((1, 5, 6), (3, 2, 2)).pixel_size == 12
    assert Grid.of((1, 5, 6), (3, 2, 2)).spacing == (2, 2, 2)
    assert Grid.of((9, 4, 5, 6), (7, 3, 2, 2)).pixel_size == 12
    series = Grid.of((9, 5, 6), (2, 2), 0)
    assert (series.size_name, series.pixel_size) == ("area", 4)


def test_bounding_box():
    inside = np.zeros((3, 4, 5, 6), bool)
    assert 0 in box_shape(bounding_box(inside))
    inside[1, 0, 2, 5] = inside[1, 3, 2, 1] = True
    assert bounding_box(inside) == np.s_[1:2, 0:4, 2:3, 1:6]


def test_values_are_cropped_scaled_and_restored():
    image, mask = 5 + 20 * noise(9, 12), np.pad(np.ones((4, 5), bool), ((2, 3), (6, 1)))
    prepared = PreparedImage(image, mask)
    (block,) = prepared.blocks
    assert block.values.shape == (1, 1, 4, 5)
    assert (block.values.min(), block.values.max()) == pytest.approx((0, 1))
    restored = prepared.restore([prepared.to_input_units(block.grey)])
    np.testing.assert_allclose(restored, image * mask, rtol=1e-6)


def test_colours_share_one_scale_and_other_channels_do_not():
    image = noise(20, 20, 3) * [1, 2, 4]
    np.testing.assert_allclose(PreparedImage(image).span, [4, 4, 4], rtol=0.02)
    np.testing.assert_allclose(PreparedImage(image.T, channel_axis=0).span, [1, 2, 4], rtol=0.02)


def test_a_few_hot_pixels_are_clipped_but_a_small_object_is_not():
    image = noise(200, 200)
    image[0, :5], image[1, 0] = 1000, -1000
    assert PreparedImage(image).span == pytest.approx(1, abs=0.01)
    image[50:53, 50:53] = 40
    assert PreparedImage(image).span == pytest.approx(40, abs=0.01)
    image[100, :64] = 1000
    assert PreparedImage(image).span > 999


def test_paint_on_nan_is_outside_the_mask():
    assert PreparedImage([[1, 2], [np.nan, 3]], scribbles=[[0, 4], [9, 0]]).painted_ids == (4,)


def test_the_mask_of_one_frame_serves_every_frame():
    mask = noise(4, 5, 6) > 0.5
    prepared = PreparedImage(noise(3, 4, 5, 6), mask, scribbles=mask * 7)
    assert (prepared.count, prepared.painted_ids) == (3 * mask.sum(), (7,))


@pytest.mark.parametrize("bad", [-1, 0.5, np.nan])
def test_scribbles_must_be_labels(bad):
    with pytest.raises(SegscopeError, match="whole numbers"):
        PreparedImage(noise(2, 2), scribbles=[[0, bad], [1, 0]])


def test_extremes_of_parts_merge_into_those_of_the_whole():
    values = noise(2, 6, 30, 40) - np.float32(0.5)
    values[1, 2, 3, 4] = np.nan
    parts = [
        Extremes.of(values[:, z : z + 2].copy(), np.ones((2, 30, 40), bool)) for z in (0, 2, 4)
    ]
    merged, ordered = Extremes.merged(parts), np.sort(values[:, np.isfinite(values[1])])
    assert merged.count == ordered.shape[1]
    np.testing.assert_array_equal(merged.lowest, ordered[:, :201])
    np.testing.assert_array_equal(merged.highest, ordered[:, :-202:-1])


@pytest.mark.parametrize("seed", range(5))
def test_extremes_with_ties_and_a_ragged_mask(seed):
    random = np.random.default_rng(seed)
    values = random.integers(0, 4**seed + 1, (2, 3, 90, 7)).astype(np.float32)
    inside = random.random(values.shape[1:]) < 0.2
    found, ordered = Extremes.of(values, inside), np.sort(values[:, inside])
    np.testing.assert_array_equal(found.lowest, ordered[:, :201])
    np.testing.assert_array_equal(found.highest, ordered[:, :-202:-1])


@pytest.mark.parametrize("shape", [(700, 800, 3), (3, 5, 7, 3), (1, 1, 3)])
def test_a_photograph_is_read_alike_in_any_layout(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    usual, other = (PreparedImage(each).blocks[0] for each in (image, np.asfortranarray(image)))
    np.testing.assert_array_equal(usual.values, other.values)
    assert image.flags.writeable


def test_histogram_keeps_every_level_of_a_12_bit_image():
    levels = np.random.default_rng(0).integers(0, LEVELS, 600_000)
    values, inside = (levels / (LEVELS - 1)).astype(np.float32), levels % 7 > 0
    tally = histogram(values, inside)
    np.testing.assert_array_equal(tally[:, 0], np.bincount(levels[inside], minlength=LEVELS))
    np.testing.assert_allclose(level_values(tally), np.linspace(0, 1, LEVELS), atol=1e-6)
    np.testing.assert_array_equal(look_up(np.arange(LEVELS), values), levels)


def test_a_sample_is_even_and_does_not_depend_on_the_block():
    prepared = PreparedImage(noise(40, 50, 60))
    (whole,), part = prepared.blocks, prepared.block(0, np.s_[10:40, 0:50, 25:60])
    everywhere, there = (positions(b, sample_indices(b, 0.1)) for b in (whole, part))
    within = (everywhere[1] >= 10) & (everywhere[3] >= 25)
    np.testing.assert_array_equal(there, everywhere[:, within])
    for along, length in zip(everywhere[1:], (40, 50, 60), strict=True):
        np.testing.assert_allclose(np.bincount(along), 12_000 / length, rtol=0.3)


@pytest.mark.parametrize("halo", [0, 12])
@pytest.mark.parametrize("chunks", [(1, 64, 64, 64), (1, 1, 2000, 3000), (1, 900, 2000, 3000)])
def test_tiles_cover_a_box_once_and_fit_the_budget(chunks, halo):
    sides = lazy.tile_shape((2, 900, 2000, 3000), chunks, 1, halo)
    assert lazy.TILE_VALUES / 2 < np.prod(sides) <= lazy.TILE_VALUES
    assert min(sides[1:]) >= 2 * halo
    box = np.s_[0:2, 100:900, 5:1999, 0:3000]
    tiles = lazy.tiles_of(box, sides)
    assert sum(np.prod(box_shape(tile)) for tile in tiles) == np.prod(box_shape(box))


def test_the_masked_pixels_of_a_masked_array_are_outside():
    prepared = PreparedImage(np.ma.masked_greater(np.arange(12).reshape(3, 4), 7))
    assert (prepared.count, prepared.span.tolist()) == (8, [7])


def test_a_series_of_single_slices_is_not_taken_for_a_volume():
    grid = Grid.of((5, 1, 8, 9), spacing=(3, 1, 1))
    assert (grid.is_series, grid.folded_shape, grid.pixel_size) == (True, (5, 1, 8, 9), 3)


def test_a_short_crack_can_be_spared_but_a_stuck_line_does_not():
    y, x = np.indices((64, 64))
    crack = (y == np.rint(5 + 0.4 * x)) & (x < 20)
    ground = np.random.default_rng(0).normal(180, 2, crack.shape)
    assert PreparedImage(ground - 120 * crack).low > 160
    assert PreparedImage(ground - 120 * crack, is_real_outlier=crack_like).low < 60
    assert PreparedImage(np.where(crack, 65535, ground), is_real_outlier=crack_like).span < 20


def test_ids_a_hair_off_whole_numbers_are_taken():
    hair = np.array([[1e-6, 2.0000002], [0.9999999, 0]])
    prepared = PreparedImage(noise(2, 2), hair, scribbles=hair)
    assert (prepared.count, prepared.painted_ids) == (2, (1, 2))
