"""Agreement and consensus, against published examples, other libraries and plain counts."""

import doctest
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
import SimpleITK
from scipy import ndimage, stats

from napari_segscope import metrics
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.notes import noting
from napari_segscope.geometry.scan import Scan
from napari_segscope.metrics.annotations import Annotations
from napari_segscope.metrics.annotators import Agreement
from napari_segscope.metrics.consensus_rule import Rule
from napari_segscope.metrics.reliability import bland_altman, intraclass_correlation


def values(table, metric, label=None):
    rows = table[table["metric"] == metric]
    if "label" in rows:
        rows = rows[rows["label"].fillna(-1) == (label or -1)]
    return rows["value"].tolist()


def noisy_copies(n_classes, error_rates, shape=(12, 30, 30)):
    """Smooth classes, with a share of each annotator's pixels drawn at random."""
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    truth = np.digitize(field, np.quantile(field, np.linspace(0.6, 1, n_classes)[:-1]))
    copies = []
    for rate in error_rates:
        guesses = rng.integers(0, n_classes, shape)
        copies.append(np.where(rng.random(shape) < rate, guesses, truth).astype(np.uint8))
    return truth, copies


def squares(ids, shift=0):
    """A row of squares with these ids, where 0 leaves a gap."""
    labels = np.zeros((16, 14 * len(ids) + 4), np.int64)
    for place, label in enumerate(ids):
        labels[3 + shift : 13 + shift, 14 * place + 2 : 14 * place + 12] = label
    return labels


@pytest.mark.parametrize("function", [metrics.agreement, metrics.consensus])
def test_the_docstrings_example_gives_what_it_says(function):
    names = {function.__name__: function}
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, "example", "", 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


def test_kappa_is_that_of_statsmodels():
    ratings = np.random.default_rng(0).integers(0, 3, (3, 20, 30))
    ratings[1, :12] = ratings[0, :12]
    ratings[2, :, :15] = ratings[0, :, :15]
    table = metrics.agreement(list(ratings))
    assert values(table, "fleiss_kappa") == pytest.approx([0.46367453839587974])
    assert values(table, "fleiss_kappa", 2) == pytest.approx([0.4501030718799634])


def test_the_icc_is_that_of_shrout_and_fleiss():
    judges = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    # The paper gives 0.29. The further digits and the interval are pingouin's.
    expected = (0.28976378, 0.01878651, 0.76108437)
    assert intraclass_correlation(np.array(judges)) == pytest.approx(expected)


def test_an_icc_that_the_data_cannot_tell_is_blank():
    assert np.isnan(intraclass_correlation(np.array([[1.0, 2.0]]))).all()
    assert np.isnan(intraclass_correlation(np.zeros((4, 2)))).all()
    assert intraclass_correlation(np.array([[1.0, 1.0], [3.0, 3.0]])) == (1, 1, 1)


def test_the_limits_of_agreement_are_those_of_bland_and_altman():
    wright = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
    mini = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
    found = bland_altman(np.array(wright), np.array(mini))
    assert found.bias[1:] == pytest.approx(stats.ttest_rel(wright, mini).confidence_interval())
    # The paper has a mean of -2.1, an SD of 38.8, a t of 2.12 and a limit's error of 16.3.
    assert found.bias.value == pytest.approx(-2.1, abs=0.05)
    assert found.upper_limit.value == pytest.approx(-2.1 + 1.96 * 38.8, abs=0.1)
    assert found.lower_limit.value == pytest.approx(-2.1 - 1.96 * 38.8, abs=0.1)
    assert found.lower_limit.high - found.lower_limit.value == pytest.approx(2.12 * 16.3, abs=0.1)


def test_staple_of_masks_is_simpleitks():
    _, masks = noisy_copies(2, (0.05, 0.1, 0.5, 0.6))
    peer = SimpleITK.STAPLEImageFilter()
    chances = SimpleITK.GetArrayFromImage(peer.Execute([*map(SimpleITK.GetImageFromArray, masks)]))
    table = metrics.agreement(masks, method="staple")
    assert values(table, "sensitivity") == pytest.approx(peer.GetSensitivity(), abs=1e-5)
    assert values(table, "specificity") == pytest.approx(peer.GetSpecificity(), abs=1e-5)
    np.testing.assert_array_equal(metrics.consensus(masks, method="staple"), chances > 0.5)


@pytest.mark.parametrize(("n_classes", "least_share"), [(4, 0.999), (12, 0.99)])
def test_staple_of_classes_is_simpleitks_and_beats_the_majority(n_classes, least_share):
    truth, copies = noisy_copies(n_classes, (0.05, 0.1, 0.6, 0.6, 0.7))
    peer = SimpleITK.MultiLabelSTAPLE([*map(SimpleITK.GetImageFromArray, copies)])
    found = metrics.consensus(copies, method="staple")
    assert (found == SimpleITK.GetArrayFromImage(peer)).mean() > least_share
    assert (found != truth).sum() < (metrics.consensus(copies) != truth).sum()


def test_the_majority_is_simpleitks_wherever_that_decides():
    _, copies = noisy_copies(4, (0.3,) * 5)
    peer = SimpleITK.LabelVoting([*map(SimpleITK.GetImageFromArray, copies)], 99)
    peer = SimpleITK.GetArrayFromImage(peer)
    np.testing.assert_array_equal(metrics.consensus(copies)[peer != 99], peer[peer != 99])


@pytest.mark.parametrize(
    ("votes", "plain", "keeping_ties"),
    [((0, 1), 0, 1), ((2, 1), 1, 1), ((0, 3, 2), 2, 2), ((0, 0, 1, 2), 0, 0), ((0, 0, 2, 2), 0, 2)],
)
def test_a_tie_is_decided_whatever_the_order_of_the_annotators(votes, plain, keeping_ties):
    for order in set(permutations(votes)):
        labels = [[[vote]] for vote in order]
        assert metrics.consensus(labels, kind="classes").item() == plain
        assert metrics.consensus(labels, kind="classes", keep_ties=True).item() == keeping_ties


def test_dice_and_the_rates_are_plain_counts_inside_the_mask():
    _, copies = noisy_copies(3, (0.1, 0.2, 0.3))
    mask = np.zeros(copies[0].shape, bool)
    mask[:, 5:20] = True
    table = metrics.agreement(copies, mask=mask)
    agreed = metrics.consensus(copies, mask=mask)
    assert not agreed[~mask].any()
    marks = [each[mask] == 2 for each in copies]
    dice = [2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in combinations(marks, 2)]
    assert values(table, "dice", 2) == pytest.approx(dice)
    is_agreed = agreed[mask] == 2
    assert values(table, "sensitivity", 2) == pytest.approx([m[is_agreed].mean() for m in marks])
    assert values(table, "specificity", 2) == pytest.approx(
        [(~m[~is_agreed]).mean() for m in marks]
    )


def test_two_annotators_are_scored_against_each_other():
    table = metrics.agreement([[[1, 1, 1, 1, 0, 0]], [[1, 0, 0, 0, 0, 0]]])
    assert values(table, "sensitivity") == [1, 1 / 4]
    assert values(table, "specificity") == [2 / 5, 1]
    table = metrics.agreement([squares([1, 2, 3, 4]), squares([3, 1, 0, 0])])
    assert values(table, "sensitivity") == [1, 1 / 2]
    assert values(table, "precision") == [1 / 2, 1]


@pytest.mark.parametrize("method", ["majority", "staple"])
def test_empty_labels_count(method):
    blank = np.zeros((4, 4), np.uint8)
    table = metrics.agreement([np.eye(4), blank, blank], method=method)
    assert values(table, "dice") == [0, 0, 1]
    assert not metrics.consensus([blank, blank], method=method).any()
    assert np.isnan(values(metrics.agreement([blank, blank], method=method), "fleiss_kappa")).all()


def test_masks_agree_whether_they_are_true_1_or_255():
    mask = squares([1, 0, 1])
    assert values(metrics.agreement([mask > 0, mask * 255, mask * 1.0]), "dice") == [1, 1, 1]


def test_swapped_classes_are_a_dispute_unless_their_names_tell():
    anna = np.repeat([[0, 1, 1, 2, 2, 0]], 4, axis=0)
    ben = np.repeat([[0, 2, 2, 1, 1, 0]], 4, axis=0)
    with noting() as notes:
        assert values(metrics.agreement([anna, ben]), "dice") == [0]
    assert "different ids" in notes[0]
    scans = [
        Scan.picture(anna, (1, 1), classes={1: LabelClass("tumour"), 2: LabelClass("oedema")}),
        Scan.picture(ben, (1, 1), classes={2: LabelClass("Tumour"), 1: LabelClass("oedema")}),
    ]
    table = metrics.agreement(scans)
    assert values(table, "dice") == [1]
    assert set(table["name"]) == {"", "tumour", "oedema"}
    np.testing.assert_array_equal(metrics.consensus(scans), anna)


def test_scans_are_compared_where_they_lie():
    _, (labels,) = noisy_copies(2, (0,))
    anna = Scan.placed(labels, np.diag([2.0, 1, 1, 1]), name="anna")
    affine = np.diag([-2.0, 1, 1, 1])
    affine[0, 3] = 2 * (len(labels) - 1)
    ben = Scan.placed(labels[::-1], affine, name="ben")
    assert metrics.agreement([anna, ben]).iloc[1].tolist() == ["dice", "anna", "ben", 1]
    with pytest.raises(SegscopeError, match="different places"):
        metrics.consensus([anna, replace(ben, affine=affine + np.eye(4, k=3) * 5)])


def test_objects_that_most_found_are_kept_whatever_their_ids():
    anna = squares([1, 2, 3, 0, 0])
    ben = squares([4_000_000_000, 7, 0, 9, 0], shift=1)
    chen = squares([5, 0, 2, 0, 0])
    table = metrics.agreement([anna, ben, chen])
    assert values(table, "object_f1") == pytest.approx([4 / 6, 4 / 5, 2 / 5])
    assert values(table, "sensitivity") == pytest.approx([1, 2 / 3, 2 / 3])
    assert values(table, "precision") == pytest.approx([1, 2 / 3, 1])
    expected = squares([1, 2, 3, 0, 0])
    # Of the two who found the second square, only one drew its top row.
    expected[3, 16:26] = 0
    np.testing.assert_array_equal(metrics.consensus([anna, ben, chen]), expected)
    differing = Agreement(Annotations([anna, ben, chen]), Rule()).disagreement.data
    assert differing[8, 5::14].tolist() == [0, 1, 1, 1, 0]


def test_two_objects_that_one_annotator_merged_stay_two():
    apart = np.repeat([[0, 1, 1, 1, 2, 2, 2, 0]], 3, axis=0)
    merged = np.where(apart > 0, 5, 0)
    np.testing.assert_array_equal(
        metrics.consensus([merged, apart, apart], kind="objects") > 0, apart > 0
    )
    assert metrics.consensus([merged, apart, apart], kind="objects").max() == 2


def test_the_objects_of_a_mask_are_its_pieces():
    table = metrics.agreement([squares([1, 2, 3]), squares([255, 255, 0])])
    assert values(table, "object_f1") == [0.8]


def test_partitions_keep_the_borders_that_most_drew():
    anna = np.repeat([[1, 1, 2, 3, 4]], 4, axis=0).repeat(6, axis=1)
    ben = np.repeat([[9, 4, 2, 2, 1]], 4, axis=0).repeat(6, axis=1)
    chen = np.repeat([[3, 7, 1, 5, 5]], 4, axis=0).repeat(6, axis=1)
    chen[:, 6] = 3
    agreed = metrics.consensus([anna, ben, chen])
    assert len(np.unique(agreed)) == 5
    assert np.flatnonzero(np.diff(agreed[0].astype(int))).tolist() == [6, 11, 17, 23]

    table = metrics.agreement([anna, ben, chen])
    first, second = np.triu_indices(anna.size, 1)
    together = [each.flat[first] == each.flat[second] for each in (anna, ben, chen)]
    rand = [(one == other).mean() for one, other in combinations(together, 2)]
    assert values(table, "rand_index") == pytest.approx(rand)
    of_pairs = metrics.agreement([each[None] for each in together], kind="mask")
    assert values(table, "fleiss_kappa") == pytest.approx(values(of_pairs, "fleiss_kappa"))


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        ([np.eye(3)], {}, "two or more"),
        (np.eye(3), {}, "Give a list"),
        ([np.eye(3), np.eye(4)], {}, "annotator 2 and annotator 1 differ"),
        ([np.eye(3), np.eye(3) / 2], {}, "fractions in the labels of annotator 2"),
        ([np.eye(3), None], {}, "array of numbers"),
        ([np.eye(3), np.eye(3)], {"mask": np.zeros((3, 3))}, "mask is empty"),
        ([squares([1, 2, 3]), squares([3, 1, 2])], {"method": "staple"}, "STAPLE needs"),
    ],
)
def test_bad_input_is_named(given, settings, message):
    with pytest.raises(SegscopeError, match=message):
        metrics.consensus(given, **settings)
