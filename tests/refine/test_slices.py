import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import SegscopeError, refine
from napari_segscope.core.notes import noting
from napari_segscope.geometry import Scan

Z, Y, X = np.indices((21, 50, 60))


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def every(step, labels):
    return (labels * (Z % step == 0)).astype(np.uint16)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_several_labels_are_filled_along_the_axis_that_they_were_painted_across(axis):
    barrel = np.hypot(Y - 24, X - 26) < 16 - (Z - 10) ** 2 / 12
    truth = barrel * np.where(X + Z / 2 < 30, 300, 2)
    given = np.moveaxis(every(5, truth), 0, axis)
    filled = refine.interpolate_slices(given)
    np.testing.assert_array_equal(filled, refine.interpolate_slices(given, axis - 3))
    filled = np.moveaxis(filled, axis, 0)
    np.testing.assert_array_equal(filled[::5], truth[::5])
    assert min(dice(filled == each, truth == each) for each in (2, 300)) > 0.96
    assert filled[np.hypot(Y - 24, X - 26) < 7].all()


def test_outlines_that_do_not_overlap_are_followed():
    tube = np.hypot(Y - 10 - Z, X - 8 - 2 * Z) < 4
    assert dice(refine.interpolate_slices(every(10, tube)) > 0, tube) > 0.9


def disc(y, x, radius):
    return np.hypot(Y - y, X - x) <= radius


def wall(x, radius):
    return np.abs(np.hypot(Y - 24, X - x) - radius) <= 1.5


def arm(angle):
    along = (X - 15) * np.cos(angle) + (Y - 15) * np.sin(angle)
    across = (Y - 15) * np.cos(angle) - (X - 15) * np.sin(angle)
    return (np.abs(across) <= 2) & (along > 0) & (along < 38)


MOVING_SHAPES = {
    "fork": disc(24, 30 - Z, 5) | disc(24, 30 + Z, 5),
    "three branches": disc(15, 30 - Z, 4) | disc(15, 30 + Z, 4) | disc(15 + Z, 30, 4),
    "side branch": disc(24, 15, 6) | disc(24, 15 + 1.5 * Z, 5),
    "narrowing wall": wall(30, 21 - Z / 2),
    "wall that narrows and moves": wall(22 + Z, 19 - Z / 2),
    "open wall": wall(20, 22 - Z / 2) & (X > 18),
    "opposite ways": disc(10, 20 + Z, 4) | disc(38, 40 - Z, 4),
    "one of two moves": disc(14, 14, 7) | disc(40, 15 + 1.5 * Z, 5),
    "parting sheets": np.abs(np.abs(Y - 24) - 5 - Z / 2) < 1.6,
    "swinging arm": disc(15, 15, 7) | arm(Z / 30),
}


@pytest.mark.parametrize("name", MOVING_SHAPES)
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("has_image", [False, True])
def test_parts_that_move_by_more_than_their_thickness_are_followed(name, direction, has_image):
    truth = MOVING_SHAPES[name][::direction]
    image = np.random.default_rng(0).normal(truth, 0.2) if has_image else None
    filled = refine.interpolate_slices(every(20, truth), image=image) > 0
    assert min(map(dice, filled, truth)) > 0.8


def test_a_narrowing_wall_stays_closed_around_what_it_holds():
    truth = np.where(wall(30, 21 - Z / 2), 1, 2 * disc(24, 30, 21 - Z / 2))
    filled = refine.interpolate_slices(every(20, truth))
    assert min(dice(filled == each, truth == each) for each in (1, 2)) > 0.9
    for plane in filled:
        assert ndimage.binary_fill_holes(plane == 1)[plane == 2].all()


@pytest.mark.parametrize("way", [1, -1], ids=["one follows the other", "they change places"])
def test_a_label_that_moves_to_where_another_was_leaves_no_copy(way):
    first = disc(24, 10 + Z, 4)
    second = disc(24, 30 + way * Z, 4)
    filled = refine.interpolate_slices(every(20, np.where(first, 1, 2 * second)), 0)
    apart = ~(first & second).any(axis=(1, 2))
    for label, truth in enumerate((first, second), 1):
        assert min(map(dice, filled[apart] == label, truth[apart])) > 0.9


def test_a_piece_that_ends_is_not_joined_to_one_that_begins_far_away():
    tube = disc(24, 30, 4)
    labels = (tube & (Z < 4) & (Z % 3 == 0)).astype(np.uint8)
    labels[0, :3, :3] = labels[3, -3:, -3:] = 1
    np.testing.assert_array_equal(
        refine.interpolate_slices(labels, 0)[1:3] & ~disc(24, 30, 6)[1:3], 0
    )


def test_a_crowd_of_pieces_that_begin_and_end_is_not_joined_up():
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(6, 250, 250)), (3, 5, 5))
    truth = noise > 1.6 * noise.std()
    painted = truth.copy()
    painted[1:-1] = False
    filled = refine.interpolate_slices(painted) > 0
    assert truth[filled].mean() > 0.9


def test_the_frames_of_a_film_are_filled_as_slices_are():
    cell = np.hypot(Y - 20, X - 15 - Z) < 8
    film = Scan.picture(every(10, cell), (0.001, 0.001), "mm")
    assert dice(refine.interpolate_slices(film) > 0, cell) > 0.97


def test_a_line_one_pixel_wide_is_carried_through():
    sheet = (Y == 20) & (X > 10) & (X < 40)
    np.testing.assert_array_equal(refine.interpolate_slices(every(5, sheet), 0), sheet)


def test_the_image_shows_a_bulge_that_the_painted_slices_do_not():
    truth = np.hypot(Y - 24, X - 26) < 10 + 3.5 * np.abs(np.sin(Z * np.pi / 10))
    image = truth + np.random.default_rng(0).normal(0, 0.2, truth.shape)
    image[3, 0, 0] = np.nan
    blind, guided = (refine.interpolate_slices(every(10, truth), image=e) for e in (None, image))
    assert dice(guided > 0, truth) > 0.95 > 0.85 > dice(blind > 0, truth)


def test_a_finished_label_stays_while_another_is_filled_around_it():
    balls = (
        np.minimum(*(np.sqrt((Z - z) ** 2 + (Y - 20) ** 2 + (X - 20) ** 2) for z in (4, 16))) < 4
    )
    tube = np.hypot(Y - 24, X - 26) < 9
    filled = refine.interpolate_slices(np.where(balls, 1, 2 * every(10, tube)))
    np.testing.assert_array_equal(filled == 1, balls)
    assert dice(filled == 2, tube & ~balls) > 0.97


def test_too_little_paint_gets_a_sentence():
    tube = np.hypot(Y - 24, X - 26) < 9
    for labels, cause in [
        (tube * (Z == 3), "Only one slice"),
        (0 * Z, "Nothing"),
        (tube[0], "flat"),
    ]:
        with pytest.raises(SegscopeError, match=cause):
            refine.interpolate_slices(labels)
    labels = every(10, tube)
    labels[3, :4, :4] = 5
    with noting() as notes:
        refine.interpolate_slices(labels)
    assert "one slice only: labels 5" in notes[0]
