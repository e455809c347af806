"""Small cases worked out on paper, the known pitfalls, and bad input."""

import math

import numpy as np
import pytest

from napari_segscope import metrics
from napari_segscope.core.errors import SegscopeError
from napari_segscope.metrics.mistakes import confusion_matrix
from napari_segscope.ndimage.contingency import Contingency
from support.memory import extra_bytes

LABELS = np.array([[0, 0, 1, 1], [0, 0, 1, 1]])
IMAGE = np.array([[10, 10, 20, 40], [10, 10, 20, 40]], np.uint8)


def test_scores_from_the_image_on_paper():
    # The right half has variance 100 and so an error of 400; the whole has variance 150.
    assert metrics.nonuniformity(LABELS, IMAGE) == pytest.approx(0.5 * 100 / 150)
    assert metrics.liu_yang_f(LABELS, IMAGE) == pytest.approx(2**0.5 / 8000 * 400 / 2)
    terms = 400 / (1 + math.log(4)) + 2 * (2 / 4) ** 2
    assert metrics.borsotti_q(LABELS, IMAGE) == pytest.approx(2**0.5 / 80_000 * terms)
    assert metrics.region_entropy(LABELS, IMAGE) == pytest.approx(0.5 + 1)
    assert metrics.snr(LABELS, IMAGE) == pytest.approx(10 * math.log10(4400 / 400))


def test_nonuniformity_of_one_label_is_that_of_the_foreground():
    assert metrics.nonuniformity(1 - LABELS, IMAGE) == 0
    assert metrics.nonuniformity(1 - LABELS, IMAGE, count_ground=True) == pytest.approx(1 / 3)
    assert metrics.nonuniformity(2 - LABELS, IMAGE) == pytest.approx(1 / 3)


def test_labelling_nothing_is_no_way_to_a_good_score():
    assert metrics.nonuniformity(0 * LABELS, IMAGE) == 1
    assert metrics.snr(0 * LABELS, IMAGE) < metrics.snr(LABELS, IMAGE)


def test_consistency_and_displacement_on_paper():
    labels, truth = [[1, 1, 1, 2, 2, 2]], [[1, 1, 2, 2, 2, 2]]
    # The errors are (2/3 + 2/3 + 0) / 6 one way and (0 + 3/4 + 3/4) / 6 the other.
    assert metrics.global_consistency_error(labels, truth) == pytest.approx(2 / 9)
    assert metrics.global_consistency_error([[7] * 6], truth) == 0
    # The boundaries are columns {2, 3} and {1, 2}.
    assert metrics.boundary_displacement_error(labels, truth, spacing=(1, 3)) == 1.5


def test_one_region_has_its_frame_as_boundary():
    truth = np.tile([1, 1, 2, 2], (3, 1))
    # 6 of the frame's 10 pixels, and 2 of the boundary's 6, are one step from the other.
    expected = (6 / 10 + 2 / 6) / 2
    assert metrics.boundary_displacement_error(0 * truth, truth) == pytest.approx(expected)


def test_a_class_that_one_side_lacks_scores_worst():
    for pair in (([[1, 0, 0]], [[1, 0, 2]]), ([[1, 0, 2]], [[1, 0, 0]])):
        for name in ("dice", "jaccard", "precision", "recall", "g_mean", "surface_dice"):
            assert getattr(metrics, name)(*pair) == {1: 1, 2: 0}
        assert metrics.hausdorff(*pair, percentile=95) == {1: 0, 2: math.inf}
        assert metrics.average_surface_distance(*pair) == {1: 0, 2: math.inf}


def test_a_class_in_neither_has_no_row_and_empty_images_agree():
    assert list(metrics.dice([[1, 17]], [[1, 17]])) == [1, 17]
    empty = np.zeros((4, 5), int)
    table = metrics.evaluate(empty, empty, empty).set_index("metric")
    assert table.label.isna().all()
    assert table.value.notna().all()
    assert table.value["accuracy"] == table.value["object_f1"] == 1


def test_a_box_moved_by_one_thick_slice():
    box = np.pad(np.ones((4, 5, 6), int), 2)
    assert metrics.hausdorff(np.roll(box, 1, 0), box, spacing=(3, 0.5, 0.5)) == {1: 3}


def test_the_percentile_is_that_of_the_worse_direction():
    truth = np.zeros((40, 200), bool)
    truth[5:35, 5:35] = True
    labels = truth.copy()
    labels[20:23, 190:193] = True  # 8 of 124 surface pixels, but under 5% of both surfaces
    assert metrics.hausdorff(labels, truth, percentile=95)[1] == 156


def test_precision_and_recall_are_the_right_way_round():
    labels, truth = [[1, 1, 1, 1, 0]], [[1, 1, 0, 0, 0]]
    assert (metrics.precision(labels, truth), metrics.recall(labels, truth)) == ({1: 0.5}, {1: 1})


@pytest.mark.parametrize(("mask", "label"), [(LABELS * 255, 255), (LABELS > 0, 1)])
def test_clusters_pair_with_a_binary_mask_only_when_asked(mask, label):
    assert metrics.dice(LABELS + 1, mask, match=True) == {label: 1}
    assert metrics.hausdorff(LABELS + 1, mask, match=True) == {label: 0}
    assert metrics.accuracy(LABELS + 1, mask) == 0


def test_a_label_without_a_partner_is_not_passed_off_as_a_class():
    labels, truth = [[1, 2, 2, 2, 3, 3, 9]], [[1, 1, 1, 1, 2, 2, 2]]
    assert metrics.match_labels(labels, truth).tolist() == [[4, 1, 1, 1, 2, 2, 9]]
    assert metrics.dice(labels, truth, match={1: 1, 2: 1, 3: 2, 9: 2}) == {1: 1, 2: 1}


def test_pairs_are_chosen_in_the_mask_and_may_need_a_wider_type():
    labels = np.array([[1, 2, 2, 2, 5]], np.uint8)
    matched = metrics.match_labels(labels, [[7, 300, 5, 5, 5]], mask=[[1, 1, 0, 0, 0]])
    assert matched.tolist() == [[7, 300, 300, 300, 5]]


def test_a_tie_keeps_equal_ids():
    labels = [[1, 1, 2, 2]]
    assert metrics.match_labels(labels, [[2, 1, 2, 1]]).tolist() == labels


def test_huge_ids_and_many_regions_take_little_memory():
    cells = np.arange(50_000, dtype=np.uint32).reshape(200, 250) + 4_000_000_000
    truth = cells.repeat(2, axis=0).repeat(4, axis=1)
    labels = np.roll(truth, 1, axis=1)
    assert metrics.dice(labels, truth) == dict.fromkeys(cells.ravel().tolist(), 0.75)
    assert np.array_equal(metrics.match_labels(labels.max() - labels, truth), labels)
    assert metrics.hausdorff(labels, truth)[4_000_000_001] == 1
    assert metrics.hausdorff(labels, truth)[4_000_000_249] == 996
    assert extra_bytes(lambda: metrics.covering(labels, truth)) < 100 * labels.size


def test_several_references_are_averaged():
    labels, people = [[1, 1, 2, 2]], [[[1, 1, 2, 2]], np.array([[1, 1, 3, 3]])]
    assert metrics.accuracy(labels, people) == 0.75
    assert metrics.dice(labels, people) == {1: 1, 2: 0.5, 3: 0}


def test_nan_in_the_image_is_outside_the_mask():
    image = np.where([[1, 1, 1, 1], [1, 0, 1, 0]], IMAGE, [[0], [np.nan]])
    image[1, 3] = np.inf
    expected = metrics.evaluate(LABELS, image=IMAGE, mask=np.isfinite(image))
    assert metrics.evaluate(LABELS, image=image).equals(expected)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"labels": LABELS * 0.8}, "fractions in the labels, as in a probability map"),
        ({"truth": LABELS * 0.8}, "fractions in the reference"),
        ({"labels": np.where(LABELS, 1, np.nan)}, "NaN"),
        ({"truth": LABELS.T}, "reference is 4 x 2 but that of the labels is 2 x 4"),
        ({"truth": [LABELS, LABELS[:1]]}, "reference is 1 x 4"),
        ({"truth": []}, "empty"),
        ({"truth": "truth.tif"}, "array of numbers"),
        ({"truth": None}, "nothing to score against"),
        ({"image": IMAGE[:1]}, "image is 1 x 4"),
        ({"image": IMAGE * np.nan}, "Every pixel"),
        ({"mask": LABELS[0]}, "mask is 4"),
        ({"mask": 0 * LABELS}, "mask is empty"),
        ({"spacing": (1, 1, 1)}, "spacing has 3 values"),
        ({"spacing": (1, 0)}, "spacing should be greater than 0"),
        ({"metrics": ["dise"]}, "'dise' is not a metric"),
        ({"metrics": ["snr"]}, "snr needs the image"),
    ],
)
def test_bad_input_gets_a_message(arguments, cause):
    with pytest.raises(SegscopeError, match=cause):
        metrics.evaluate(**{"labels": LABELS, "truth": LABELS} | arguments)


def test_a_series_gets_the_scores_that_ignore_neighbours():
    series = np.tile(LABELS, (2, 2, 1, 1))
    names = set(metrics.evaluate(series, series, series, spacing=(1, 1, 2)).metric)
    assert {"dice", "snr"} <= names
    for name in set(metrics.evaluate(LABELS, LABELS, IMAGE).metric) - names:
        with pytest.raises(SegscopeError, match="one frame at a time"):
            metrics.evaluate(series, series, series, metrics=[name])


def test_a_crowded_confusion_matrix_sums_the_smallest_classes():
    table = Contingency.of(np.array([1, 1, 1, 5, 5, 7, 8]), np.array([1, 1, 5, 5, 9, 1, 8]))
    matrix = confusion_matrix(table, most=3)
    assert list(matrix.index) == list(matrix.columns) == [1, 5, "rest"]
    assert matrix.to_numpy().tolist() == [[2, 0, 1], [1, 1, 0], [0, 1, 1]]


def test_the_error_map_lies_on_the_labels_in_any_order():
    labels = np.asfortranarray([[0, 0, 1], [1, 1, 2]])
    errors = metrics.error_map(labels, [[1, 1, 0], [0, 2, 2]], mask=[[0, 1, 1], [0, 1, 1]])
    assert errors.tolist() == [[0, 1, 2], [0, 3, 0]]


@pytest.mark.parametrize("ids", [(-(2**63), 2**63 - 1), (2**62, 2**62 + 1), (-3, -2), (254, 255)])
def test_extreme_ids_stay_apart(ids):
    labels, truth = np.take(ids, [[0, 1, 1, 1]]), np.take(ids, [[0, 0, 0, 1]])
    assert metrics.dice(labels, truth) == dict.fromkeys(ids, 0.5)
    assert metrics.hausdorff(labels, truth) == dict.fromkeys(ids, 2)


def test_several_references_may_lack_an_axis_of_length_one():
    truth = np.eye(4, dtype=int)
    assert metrics.accuracy(truth[None], [truth, 0 * truth]) == (1 + 0.75) / 2
