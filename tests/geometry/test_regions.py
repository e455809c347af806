from itertools import combinations

import numpy as np
import pytest
from skimage.measure import points_in_poly

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import box_shape, overlap, whole_box
from napari_segscope.geometry.regions import Region, boxes_around, inside_any, mask_of

SHAPE = 60, 83


def rectangle(top, left, bottom, right, **options):
    return Region.of([(top, left), (top, right), (bottom, right), (bottom, left)], **options)


def random_region(rng):
    """It may cross itself, and reach beyond the image."""
    return Region.of(rng.uniform(-20, 100, (rng.integers(3, 12), 2)))


@pytest.mark.parametrize("seed", range(30))
def test_a_polygon_has_the_pixels_that_scikit_image_finds_in_it(seed):
    region = random_region(np.random.default_rng(seed))
    centres = np.argwhere(np.ones(SHAPE))
    expected = points_in_poly(centres, region.corners).reshape(SHAPE)
    np.testing.assert_array_equal(region.inside(whole_box(SHAPE)), expected)
    np.testing.assert_array_equal(region.holds(centres + 0.3, SHAPE), expected.ravel())
    box = region.box_in(SHAPE)
    if expected.any():
        assert box == tuple(slice(at.min(), at.max() + 1) for at in np.nonzero(expected))
    else:
        assert 0 in box_shape(box)


@pytest.mark.parametrize("seed", range(20))
def test_any_box_of_a_region_is_that_part_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    region = random_region(rng)
    box = tuple(slice(*np.sort(rng.choice(length, 2, replace=False))) for length in SHAPE)
    expected = region.inside(whole_box(SHAPE))[box]
    np.testing.assert_array_equal(region.inside(box), expected)
    np.testing.assert_array_equal(mask_of([region.relative_to(box)], box_shape(box)), expected)


@pytest.mark.parametrize("seed", range(10))
def test_regions_that_share_an_edge_share_no_pixel_and_leave_none_out(seed):
    middle = np.random.default_rng(seed).integers(10, 50, 2)
    corners = [(5, 5), (5, 70), (55, 70), (55, 5)]
    triangles = [Region.of([corners[at - 1], corners[at], middle]) for at in range(4)]
    total = sum(mask_of([each], SHAPE) for each in triangles)
    np.testing.assert_array_equal(total, mask_of([Region.of(corners)], SHAPE))


@pytest.mark.parametrize("axis", range(3))
def test_a_region_reaches_through_all_slices(axis):
    corners = np.insert([(1.5, 2.5), (1.5, 6.5), (4.5, 6.5), (4.5, 2.5)], axis, 3, axis=1)
    mask = np.moveaxis(mask_of([Region.of(corners)], (9, 9, 9)), axis, 0)
    assert mask[:, 2:5, 3:7].all()
    assert mask.sum() == 9 * 3 * 4


def test_the_mask_of_a_slide_is_worked_out_where_it_is_read():
    region = rectangle(19_999.5, 29_999.5, 21_099.5, 31_199.5)
    mask = mask_of([region], (33_000, 46_000), is_lazy=True)
    assert mask[19_000:22_000, 29_000:32_000].sum().compute() == 1100 * 1200


@pytest.mark.parametrize("seed", range(20))
def test_boxes_never_overlap_and_hold_each_region_once(seed):
    rng = np.random.default_rng(seed)
    shape = 9000, 12_000
    corners = [(100, 100), *rng.uniform(-1500, 12_000, (8, 2))]
    regions = [rectangle(*at, *(at + rng.uniform(50, 2500, 2))) for at in corners]
    groups = boxes_around(regions, shape)
    assert sorted(id(each) for _, own in groups for each in own) == sorted(map(id, regions))
    for (box, _), (other, _) in combinations(groups, 2):
        assert 0 in box_shape(overlap(box, other))
    for box, own in groups:
        for each in (region.box_in(shape) for region in own):
            assert 0 in box_shape(each) or overlap(each, box) == each


def test_overlapping_regions_give_one_mask():
    both = [rectangle(0, 0, 10, 10), rectangle(5, 5, 15, 15)]
    assert inside_any(both, whole_box(SHAPE)).sum() == 175


@pytest.mark.parametrize("corners", [[1, 2, 3], [(0, 0), (np.nan, 1), (2, 2)], [(1,), (2,)]])
def test_corners_that_are_no_polygon_are_refused(corners):
    with pytest.raises(SegscopeError, match="finite pixel indices"):
        Region.of(corners)
