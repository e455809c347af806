"""Numbered objects against a reference that only marks the foreground."""

import numpy as np
import pytest

from napari_segscope import metrics
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import noting
from napari_segscope.study.scores import whole_image_scores


def squares(ids):
    """A row of squares that lie apart."""
    return np.hstack([np.pad(np.full((6, 6), each), 2) for each in ids])


def dice_rows(*arrays, **options):
    table = metrics.evaluate(*arrays, metrics=["dice"], **options)
    return dict(zip(table.label, table.value, strict=True))


@pytest.mark.parametrize("foreground", [True, 1, 7, 255])
@pytest.mark.parametrize("count", [3, 20, 300])
@pytest.mark.parametrize("depth", [(), (4,)])
def test_every_function_takes_the_objects_together(foreground, count, depth):
    ids = np.random.default_rng(count).permutation(count) + 1
    labels = np.tile(squares([0, *ids]), (*depth, 1, 1))
    truth = np.tile(squares([foreground] * (count + 1)), (*depth, 1, 1))
    one_missed = pytest.approx(2 * count / (2 * count + 1))
    assert dice_rows(labels, truth) == {foreground: one_missed}
    assert metrics.dice(labels, truth, match=True) == {foreground: one_missed}
    assert metrics.object_f1(labels, truth) == one_missed
    assert metrics.panoptic_quality(labels, truth) == one_missed
    assert metrics.match_objects(labels, truth).missed.tolist() == [1] * 5
    assert whole_image_scores(Kind.OBJECTS, labels, truth, None)["dice"] == one_missed
    np.testing.assert_array_equal(metrics.match_labels(labels, truth), foreground * (labels > 0))
    missed = (truth > 0) & (labels == 0)
    np.testing.assert_array_equal(metrics.object_error_map(labels, truth), missed)


def test_each_reference_keeps_its_own_id():
    truths = [squares([1, 1, 1]), squares([255, 255, 255])]
    assert dice_rows(squares([1, 2, 3]), truths) == {1: 1, 255: 1}


def test_a_mask_of_ones_is_the_white_of_a_picture():
    assert dice_rows(squares([1, 0]), squares([255, 0])) == {255: 1}


def test_other_organs_are_not_taken_for_the_only_one_of_the_reference():
    organs = squares([1, 2, 3])
    assert dice_rows(organs, squares([1, 0, 0])) == {1: 1, 2: 0, 3: 0}
    assert metrics.dice(organs, squares([0, 255, 0]), match=True)[255] == 1


def test_a_tumour_is_not_taken_for_the_organ_around_it():
    organ = np.pad(np.ones((30, 30), int), 2)
    with_tumour = organ + np.pad(np.ones((2, 2), int), 16)
    assert dice_rows(with_tumour, organ)[2] == 0


def test_id_by_id_can_be_had_and_says_what_is_amiss():
    labels, truth = squares([1, 2, 3]), squares([1, 1, 1])
    with noting() as notes:
        assert metrics.dice(labels, truth) == {1: 0.5, 2: 0, 3: 0}
    assert "match=True" in notes[0]
    assert dice_rows(labels, truth, kind="classes") == {1: 0.5, 2: 0, 3: 0}
