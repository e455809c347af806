from functools import partial

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label as number_pieces

from napari_segscope import SegscopeError, refine, watching
from napari_segscope.core.jit import COMPILING
from napari_segscope.core.notes import noting
from napari_segscope.geometry import Scan, as_scan
from napari_segscope.ndimage import box_stacks, components, slabs
from napari_segscope.pipeline.step import Step

SPACINGS = [(1.0, 1.0), (0.002, 0.001), (2.5, 1.0, 1.0)]


def blobs(n_axes, seed=0):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(2, *(14, 50, 60)[-n_axes:])), 1.3)
    field /= field.std()
    return ((field[0] > 0.4) * np.where(field[1] > 0, 2, 7)).astype(np.uint8)


def discs(*centres, radius=9, shape=(40, 60)):
    grid = np.moveaxis(np.indices(shape), 0, -1)
    return np.any([np.linalg.norm(grid - each, axis=-1) < radius for each in centres], axis=0)


@pytest.mark.parametrize("spacing", SPACINGS)
def test_small_pieces_go_by_their_physical_size(spacing):
    labels = blobs(len(spacing))
    pieces = number_pieces(labels)
    expected = labels * (np.bincount(pieces.ravel()) >= 12)[pieces]
    found = refine.remove_small(Scan.picture(labels, spacing, "mm"), 12 * np.prod(spacing))
    np.testing.assert_array_equal(found, expected)


def test_the_largest_pieces_stay():
    labels = [[1, 1, 0, 1, 0, 2, 2, 2, 0, 1, 1, 1, 1]]
    assert refine.keep_largest(labels)[0].tolist() == [0] * 5 + [2, 2, 2, 0, 1, 1, 1, 1]
    assert refine.keep_largest(labels, 2)[0, :4].tolist() == [1, 1, 0, 0]
    assert refine.keep_largest(labels, of_each_label=False)[0].tolist() == [0] * 9 + [1] * 4


def test_the_clicked_piece_stays():
    labels = np.array([[1, 0, 1, 2]])
    assert refine.keep_clicked(labels, (0, 2), label=1).tolist() == [[0, 0, 1, 2]]
    for position, cause in [((0, 1), "no label at"), ((0, 4), "no pixel"), ((1,), "no pixel")]:
        with pytest.raises(SegscopeError, match=cause):
            refine.keep_clicked(labels, position)


@pytest.mark.parametrize("n_axes", [2, 3])
def test_holes_are_those_of_scipy(n_axes):
    mask = blobs(n_axes) == 0
    np.testing.assert_array_equal(refine.fill_holes(mask), ndimage.binary_fill_holes(mask))
    by_slice = [ndimage.binary_fill_holes(each) for each in mask]
    np.testing.assert_array_equal(refine.fill_holes(mask, stack_axis=0), by_slice)


def test_a_hole_goes_to_the_innermost_label_and_a_large_one_may_stay():
    labels = np.pad(
        np.pad(np.pad(np.zeros((1, 1), int), 1, constant_values=5), 1), 1, constant_values=2
    )
    assert refine.fill_holes(labels)[3].tolist() == [2, 2, 5, 5, 5, 2, 2]
    assert refine.fill_holes(labels, 4, spacing=(2, 2))[3].tolist() == [2, 0, 5, 5, 5, 0, 2]


def test_smoothing_mends_a_ragged_disc_without_shrinking_it_or_losing_a_speck():
    disc = discs((20, 20), radius=12)
    rim = ndimage.binary_dilation(disc) & ~ndimage.binary_erosion(disc)
    ragged = (disc ^ (rim & (np.random.default_rng(0).random(disc.shape) < 0.3))).astype(int)
    ragged[5, 50] = 9
    found = refine.smooth(ragged, 3)
    assert ((found == 1) != disc).sum() < 0.5 * ((ragged == 1) != disc).sum()
    assert (found == 1).sum() == pytest.approx(disc.sum(), rel=0.03)
    assert found[5, 50] == 9


def test_smoothing_opens_no_gap_between_labels():
    assert refine.smooth(blobs(2) + 1, 2).all()


@pytest.mark.parametrize("spacing", SPACINGS)
def test_expanding_and_shrinking_go_by_physical_distance(spacing):
    labels, reach = blobs(len(spacing)), 2.6 * min(spacing)
    away = np.array([ndimage.distance_transform_edt(labels != each, spacing) for each in (2, 7)])
    expected = np.array([2, 7])[away.argmin(axis=0)] * (away.min(axis=0) <= reach)
    is_clear = ~np.isclose(*away)
    found = refine.expand(labels, reach, spacing=spacing)
    np.testing.assert_array_equal(found[is_clear], expected[is_clear])
    depth = sum(ndimage.distance_transform_edt(labels == each, spacing) for each in (2, 7))
    found = refine.expand(labels, -reach, spacing=spacing)
    np.testing.assert_array_equal(found, labels * (depth > reach))


def many_squares():
    """Return objects whose boxes have a few shapes and overlap, with their ids in random order."""
    rng = np.random.default_rng(0)
    labels = np.zeros((70, 80), np.int16)
    for label in rng.permutation(60) + 1:
        top, left = rng.integers(0, labels.shape)
        side = rng.integers(6, 9)
        labels[top : top + side, left : left + side] = label
    return labels


def test_many_objects_expand_and_shrink_as_each_would_alone_and_the_lower_id_wins_a_tie():
    labels = many_squares()
    ids = np.unique(labels)[1:]
    distances = np.array([ndimage.distance_transform_edt(labels != label) for label in ids])
    expected = ids[distances.argmin(axis=0)] * (distances.min(axis=0) <= 3)
    np.testing.assert_array_equal(refine.expand(labels, 3), expected)
    depths = sum(ndimage.distance_transform_edt(labels == label) for label in ids)
    np.testing.assert_array_equal(refine.expand(labels, -2), labels * (depths > 2))


def test_many_objects_are_smoothed_as_by_blurring_each_in_the_whole_image():
    labels = many_squares()
    ids = np.unique(labels)
    masks = (labels == ids[:, None, None]).astype(float)
    once = ndimage.gaussian_filter(masks, 1.5, truncate=3, axes=(1, 2))
    shares = 2 * once - ndimage.gaussian_filter(once, 1.5, truncate=3, axes=(1, 2))
    expected = ids[shares.argmax(axis=0)]
    second, first = np.sort(shares, axis=0)[-2:]
    is_clear = (first - second > 0.05) & np.isin(labels, expected)
    assert (expected != labels)[is_clear].sum() > 20
    np.testing.assert_array_equal(refine.smooth(labels)[is_clear], expected[is_clear])


def test_touching_objects_are_parted_and_no_pixel_is_dropped():
    mask = discs((20, 12), (20, 27), (20, 50))
    objects = refine.split_touching(mask)
    assert sorted(objects[20, [12, 27, 50]]) == [1, 2, 3]
    np.testing.assert_array_equal(objects > 0, mask)
    assert refine.split_touching(mask, 0).max() == 2
    balls = discs((12, 12, 12), (26, 12, 12), shape=(40, 24, 24))[::2]
    assert refine.split_touching(balls, spacing=(2, 1, 1)).max() == 2


def test_one_class_is_split_alone_or_among_the_others():
    labels = (255 * discs((20, 12), (20, 27)) + 4 * discs((20, 50))).astype(np.uint8)
    assert np.unique(refine.split_touching(labels, label=255)).tolist() == [0, 1, 2]
    kept = refine.split_touching(labels, label=255, keep_ids=True)
    assert np.unique(kept).tolist() == [0, 4, 255, 256]


def test_objects_are_kept_by_any_measurement():
    labels = 3 * discs((20, 12))
    labels[2:4, 25:55], labels[30:34, 40:44] = 5, 8
    image = np.stack([labels, 10 - labels])

    def left(*args, **options):
        return np.unique(refine.filter_objects(labels, *args, **options))[1:].tolist()

    assert left("size", 16 * 4, 60 * 4, spacing=(2, 2)) == [5, 8]
    assert left("Major axis", at_most=25) == [3, 8]
    assert left("mean_1", 5, image=image) == [3, 5]
    assert refine.filter_objects(labels > 0, at_most=20).sum() == 16
    with pytest.raises(SegscopeError, match="choose the image"):
        left("mean", 1)
    with pytest.raises(SegscopeError, match="choose from size, count"):
        left("beauty", 1)


EDITS = {
    "remove_small": lambda labels, **options: refine.remove_small(labels, 20, **options),
    "keep_largest": refine.keep_largest,
    "fill_holes": refine.fill_holes,
    "smooth": refine.smooth,
    "expand": refine.expand,
    "shrink": lambda labels, **options: refine.expand(labels, -1, **options),
    "clear_border": refine.clear_border,
    "filter_objects": lambda labels, **options: refine.filter_objects(
        labels, "size", 20, **options
    ),
}
each_edit = pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)


@each_edit
def test_one_label_is_changed_alone_and_the_input_not_at_all(edit):
    labels = blobs(2)
    labels[20:25, 20:25], labels[22, 22] = 2, 0
    labels.flags.writeable = False
    found = edit(labels, label=2)
    assert found.dtype == labels.dtype
    assert (found != labels).any()
    np.testing.assert_array_equal(found == 7, labels == 7)
    with noting() as notes:
        np.testing.assert_array_equal(edit(labels, label=3), labels)
    assert notes == ["No pixel has label 3."]


@each_edit
def test_layout_ids_and_frames_change_nothing(edit):
    labels = blobs(3)
    expected = edit(labels)
    huge = np.asfortranarray(labels.astype(np.uint32) * 600_000_000)
    np.testing.assert_array_equal(edit(huge) // 600_000_000, expected)
    np.testing.assert_array_equal(edit(np.stack([0 * labels, labels])), [0 * labels, expected])
    np.testing.assert_array_equal(edit(labels[:, 3:4])[:, 0], edit(labels[:, 3]))


@pytest.mark.parametrize(
    "edit", [*EDITS.values(), partial(refine.split_touching, keep_ids=True)], ids=[*EDITS, "split"]
)
def test_slabs_change_nothing_and_let_a_run_be_cancelled(edit, monkeypatch):
    labels, whole, cut = blobs(3), [], []
    with watching(lambda stage, _: whole.append(stage)):
        expected = edit(labels)
    monkeypatch.setattr(slabs, "SLAB_PIXELS", 4 * labels[0].size)
    monkeypatch.setattr(box_stacks, "LIGHT_CHUNK_PIXELS", 4 * labels[0].size)
    monkeypatch.setattr(components, "CHUNK_PIXELS", 200)
    with watching(lambda stage, _: cut.append(stage)):
        np.testing.assert_array_equal(edit(labels), expected)
    assert len(cut) > len([stage for stage in whole if stage != COMPILING])


@pytest.mark.parametrize("name", ["fill_holes", "filter_objects", "split_touching"])
def test_a_mask_saved_in_colour_is_one_mask(name):
    mask = (blobs(2) > 0) * np.uint8(255)
    grey, colour = (Step(name).run({"labels": as_scan(e)}) for e in (mask, np.dstack([mask] * 3)))
    np.testing.assert_array_equal(colour.labels, grey.labels)
    assert (colour.kind, colour.summary) == (grey.kind, grey.summary)
    assert colour.table.equals(grey.table)
