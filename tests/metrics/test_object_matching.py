import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from skimage.segmentation import expand_labels

from napari_segscope import SegscopeError, metrics, samples
from napari_segscope.metrics.object_matching import OBJECT_SCORES

NUCLEI = samples.nuclei_phantom().truth


def plain_matching(labels, truth, threshold):
    """StarDist's rule on a dense table: the most pairs that reach it, with IoU to break ties."""
    found, true = ([each == i for i in np.unique(each) if i] for each in (labels, truth))
    iou = np.array([[(a & b).sum() / (a | b).sum() for a in found] for b in true])
    passing = iou * (iou >= threshold)
    paired = passing[linear_sum_assignment((passing > 0) + passing / (2 * iou.size), maximize=True)]
    hits = np.count_nonzero(paired)
    return {
        "found": hits,
        "missed": len(true) - hits,
        "extra": len(found) - hits,
        "precision": hits / len(found),
        "recall": hits / len(true),
        "f1": 2 * hits / (len(found) + len(true)),
        "matched_iou": paired.sum() / max(hits, 1),
        "panoptic_quality": 2 * paired.sum() / (len(found) + len(true)),
    }


def scattered(random, count):
    seeds = np.zeros((30, 30), np.int64)
    seeds.flat[random.choice(seeds.size, count)] = random.integers(1, 4_000_000_000, count)
    return expand_labels(seeds, 4)


@pytest.mark.parametrize("seed", range(12))
def test_matching_agrees_with_a_dense_assignment(seed):
    random = np.random.default_rng(seed)
    labels, truth = scattered(random, 25), scattered(random, 18)
    table = metrics.match_objects(labels, truth, thresholds=(0.02, 0.1, 0.25, 0.5, 0.7))
    for row in table.to_dict("records"):
        expected = plain_matching(labels, truth, row["threshold"])
        assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_an_iou_of_exactly_a_half_matches_once():
    row = metrics.match_objects([[1, 1, 2, 2]], [[7, 7, 7, 7]]).iloc[0]
    assert row[["found", "missed", "extra", "split"]].tolist() == [1, 0, 1, 1]


def test_each_kind_of_mistake_is_counted_and_drawn():
    truth = np.array([[1, 1, 0, 2, 2, 0, 0, 3, 4, 5, 0, 6, 6, 6]])
    labels = np.array([[9, 9, 0, 0, 0, 0, 8, 7, 7, 7, 0, 1, 2, 3]])
    row = metrics.match_objects(labels, truth).iloc[0]
    assert row[["found", "missed", "extra", "merged", "split"]].tolist() == [1, 5, 5, 1, 1]
    expected = np.array([[0, 0, 0, 1, 1, 0, 2, 3, 3, 3, 0, 4, 4, 4]])
    np.testing.assert_array_equal(metrics.object_error_map(labels, truth), expected)
    mask = np.arange(14)[None] != 3
    np.testing.assert_array_equal(
        metrics.object_error_map(labels, truth, mask=mask), expected * mask
    )


def test_empty_labels_and_several_references():
    empty = np.zeros_like(NUCLEI)
    assert metrics.panoptic_quality(empty, empty) == 1
    assert metrics.panoptic_quality(empty, NUCLEI) == metrics.panoptic_quality(NUCLEI, empty) == 0
    table = metrics.match_objects(NUCLEI, [NUCLEI, empty], thresholds=(0.5,))
    assert table[["reference", "found"]].to_numpy().tolist() == [[1, 60], [2, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_detection_counts_any_overlap_with_the_pieces_of_a_mask(seed):
    random = np.random.default_rng(seed)
    found, truth = (ndimage.binary_dilation(random.random((20, 30, 30)) < 0.002) for _ in range(2))
    found |= np.roll(truth, 1, axis=0) & (np.arange(30) < 20)
    labels, n_found = ndimage.label(found, np.ones((3, 3, 3)))
    pieces, n_true = ndimage.label(truth, np.ones((3, 3, 3)))
    precision = sum(truth[labels == i + 1].any() for i in range(n_found)) / n_found
    recall = sum(found[pieces == i + 1].any() for i in range(n_true)) / n_true
    scores = metrics.evaluate(labels, truth, kind="objects").set_index("metric")["value"]
    assert scores["detection_f1"] == pytest.approx(2 / (1 / precision + 1 / recall))
    assert scores["detection_f1"] > scores["f1_at_50"]


@pytest.mark.parametrize("n_found", [0, 1, 2])
def test_each_piece_of_a_mask_is_an_object_however_few_were_found(n_found):
    mask = np.tile([0, 1, 1], (1, 5))
    labels = ndimage.label(mask)[0]
    row = metrics.match_objects(labels * (labels <= n_found), mask).iloc[0]
    assert row[["found", "missed", "extra"]].tolist() == [n_found, 5 - n_found, 0]


def test_evaluate_tells_objects_from_classes():
    labels = np.where(NUCLEI > 3, 61 - NUCLEI, 0)
    scores = metrics.evaluate(labels, NUCLEI).set_index("metric")["value"]
    assert tuple(scores.index) == OBJECT_SCORES
    assert scores[["objects_found", "objects_missed", "objects_extra"]].tolist() == [57, 3, 0]
    assert scores["f1_at_90"] == scores["panoptic_quality"] == pytest.approx(114 / 117)
    assert scores["foreground_dice"] == metrics.dice(labels > 0, NUCLEI > 0)[1]
    assert len(metrics.evaluate(0 * NUCLEI, NUCLEI)) == len(OBJECT_SCORES)

    atlas = np.pad(np.arange(1, 13).reshape(3, 4).repeat(5, 0).repeat(5, 1), 2)
    for as_classes in (
        metrics.evaluate(np.roll(atlas, 1), atlas),
        metrics.evaluate(labels, NUCLEI, kind="classes"),
        metrics.evaluate(labels, NUCLEI, match=True),
    ):
        assert "dice" in set(as_classes["metric"])
    assert len(metrics.evaluate(atlas, atlas, kind="objects")) == len(OBJECT_SCORES)


@pytest.mark.parametrize("thresholds", [(), (0,), (50,)])
def test_thresholds_are_shares(thresholds):
    with pytest.raises(SegscopeError, match="thresholds"):
        metrics.match_objects(NUCLEI, NUCLEI, thresholds=thresholds)


def test_thousands_of_touching_objects_are_no_atlas_although_their_ids_agree():
    cells = np.pad(np.kron(np.arange(1, 1601).reshape(40, 40), np.ones((4, 4), int)), 2)
    table = metrics.evaluate(np.where(cells == 7, 0, cells), cells).set_index("metric")
    assert table["value"]["objects_missed"] == 1
