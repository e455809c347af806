import numpy as np
import pytest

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
