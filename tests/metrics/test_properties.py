"""What holds for every metric in the catalog."""

import math

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from napari_segscope import catalog, metrics
from napari_segscope.core import pool, progress
from napari_segscope.metrics import scoring
from napari_segscope.metrics.evaluation import SCORES
from napari_segscope.metrics.object_matching import OBJECT_SCORES
from napari_segscope.ndimage.contingency import Contingency
from tests.metrics.plain import blobs

SHAPE = (14, 17, 19)
LABELS, TRUTH = blobs(SHAPE, 3, seed=1), blobs(SHAPE, 3, seed=2)
IMAGE = 30 * LABELS + np.random.default_rng(0).integers(0, 30, SHAPE)
SPACING = (3, 0.5, 1)
ONE_SIDED = {"precision", "recall", "g_mean", "boundary_recall", "covering"} | {
    "undersegmentation_error",
    "achievable_accuracy",
}

every_metric = pytest.mark.parametrize("entry", catalog.METRICS, ids=lambda entry: entry.name)
against_truth = pytest.mark.parametrize(
    "entry", [e for e in catalog.METRICS if "image" not in e.parameters], ids=lambda e: e.name
)


def values(result):
    return list(result.values()) if isinstance(result, dict) else [result]


def evaluated(change=lambda array: array, **options):
    return metrics.evaluate(*map(change, (LABELS, TRUTH, IMAGE)), **options)


def test_evaluate_knows_the_catalog_in_its_order():
    variants = {"hausdorff_95", "foreground_accuracy"}
    listed = [each.name for each in catalog.METRICS if each.name not in OBJECT_SCORES]
    assert [name for name in SCORES if name not in variants] == listed
    assert list(evaluated().metric.unique()) == list(SCORES)
    alone = metrics.evaluate(LABELS, image=IMAGE)
    assert list(alone.metric) == [e.name for e in catalog.METRICS if "image" in e.parameters]


@every_metric
def test_evaluate_gives_what_the_function_gives(entry):
    given = {"truth": TRUTH, "image": IMAGE, "mask": IMAGE > 9, "spacing": SPACING, "match": True}
    result = entry.function(LABELS, **{k: v for k, v in given.items() if k in entry.parameters})
    assert list(metrics.evaluate(LABELS, **given, metrics=[entry.name]).value) == values(result)


def test_evaluate_counts_overlaps_and_measures_surfaces_once(monkeypatch):
    calls = []

    def counted(name, function):
        return lambda *arguments: calls.append(name) or function(*arguments)

    class Counted(Contingency):
        of = counted("table", Contingency.of)

    monkeypatch.setattr(scoring, "Contingency", Counted)
    monkeypatch.setattr(scoring, "surface", counted("surface", scoring.surface))
    metrics.evaluate(LABELS, TRUTH, match=True)
    assert calls == ["table", "surface", "surface"]


@against_truth
def test_identical_input_is_perfect(entry):
    assert set(values(entry.function(LABELS, LABELS))) == {entry.bounds[entry.higher_is_better]}


@every_metric
def test_the_catalog_knows_which_way_is_better(entry):
    spoiled = np.where(blobs(SHAPE, 1, seed=3, size=0), LABELS, TRUTH)
    second = IMAGE if "image" in entry.parameters else LABELS
    good, bad = (np.mean(values(entry.function(each, second))) for each in (LABELS, spoiled))
    if entry.name == "boundary_recall":  # which more boundaries never lower
        bad = entry.function(0 * LABELS, second)
    assert (good > bad) if entry.higher_is_better else (good < bad)


@against_truth
def test_symmetry(entry):
    found = np.where(TRUTH == 3, TRUTH, blobs(SHAPE, 1, seed=2, size=6))
    if entry.name == "undersegmentation_error":
        found = blobs(SHAPE, 9, seed=2)
    there, back = entry.function(found, TRUTH), entry.function(TRUTH, found)
    assert (there == pytest.approx(back)) == (entry.name not in ONE_SIDED)


@pytest.mark.parametrize("ids", [(0, 9, 300, 4), (0, -7, 2**40, 2**62)])
def test_renumbering_changes_nothing_once_paired(ids):
    labels = np.where(IMAGE % 9, TRUTH, LABELS)
    renumbered = metrics.evaluate(np.take(ids, labels), TRUTH, IMAGE, match=True)
    assert_frame_equal(renumbered, metrics.evaluate(labels, TRUTH, IMAGE))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">i2", "u4", "u8", "f2", "f4", ">f8"])
def test_types_change_nothing(dtype):
    assert_frame_equal(evaluated(lambda array: array.astype(dtype)), evaluated())


@pytest.mark.parametrize("white", [1.0, 65_535])
def test_the_scale_of_the_image_changes_nothing(white):
    image = np.rint(IMAGE / IMAGE.max() * 255)
    scaled = metrics.evaluate(LABELS, image=image / 255 * white)
    assert_frame_equal(scaled, metrics.evaluate(LABELS, image=image))


def test_layout_changes_nothing_and_input_is_left_alone():
    def frozen(array):
        array = array.copy()
        array.flags.writeable = False
        return array

    mask = IMAGE > 9
    for change, spacing in [
        (np.asfortranarray, SPACING),
        (np.transpose, SPACING[::-1]),
        (frozen, SPACING),
        (lambda array: array.repeat(2, axis=1)[:, ::2], SPACING),
        (lambda array: array[:, None], (3, 9, 0.5, 1)),
    ]:
        changed = evaluated(change, mask=change(mask), spacing=spacing)
        assert_frame_equal(changed, evaluated(mask=mask, spacing=SPACING))


@pytest.mark.parametrize("box", [np.s_[1:13, 4:, :-3], np.s_[:, 5:6]])
def test_a_box_as_mask_is_a_crop(box):
    mask = np.zeros(SHAPE, bool)
    mask[box] = True
    assert_frame_equal(evaluated(mask=mask), evaluated(lambda array: array[box].squeeze()))


def test_nothing_outside_a_ragged_mask_matters():
    mask = blobs(SHAPE, 2, seed=5, size=1) > 0
    spoiled = evaluated(lambda array: np.where(mask, array, 1e6 + 0.5), mask=mask)
    assert_frame_equal(spoiled, evaluated(mask=mask))


@pytest.mark.parametrize("shape", [(1, 1), (7,), (1, 9), (2, 2), (9, 1, 3), (2, 2, 4), (3, 30, 8)])
@pytest.mark.parametrize("n_classes", [1, 2, 5, 700])
def test_scores_stay_in_range_on_tiny_flat_and_noisy_images(shape, n_classes):
    rng = np.random.default_rng(n_classes)
    labels, truth, image = rng.integers(0, n_classes, (3, *shape))
    ragged = rng.random(shape) < 0.5
    ragged.flat[0] = True
    for mask in (None, ragged):
        table = metrics.evaluate(labels, truth, image, mask=mask, match=mask is None)
        for name, scores in table.groupby("metric").value:
            low, high = catalog.metric(SCORES[name].function.__name__).bounds
            assert scores.between(low, high).all(), name


def test_chunks_and_threads_change_nothing():
    labels, truth = (blobs((900, 700), 300, seed, 30) for seed in (1, 2))
    labels[:400] //= 100
    truth[:800] //= 50
    table = Contingency.of(labels, truth, labels % 3 > 0)
    codes, counts = np.unique((1000 * labels + truth)[labels % 3 > 0], return_counts=True)
    assert np.array_equal(np.dot((1000, 1), table.cell_ids), codes)
    assert np.array_equal(table.counts, counts)
    results = []
    for count in (1, 5, None):
        pool.set_threads(count)
        results.append(metrics.evaluate(labels, truth, truth))
    assert results[0].equals(results[1])


@every_metric
def test_a_run_can_be_cancelled(entry):
    calls = []

    def cancel_once_begun(stage, fraction):
        calls.append(stage)
        if len(calls) > 1:
            raise progress.Cancelled

    with progress.watching(cancel_once_begun), pytest.raises(progress.Cancelled):
        entry.function(LABELS, TRUTH)


def test_a_perfect_fit_has_no_error_at_all():
    image = np.take([0.1, 0.7, 1e6 / 3, 0.3], LABELS)
    assert metrics.snr(LABELS, image) == math.inf
    assert metrics.nonuniformity(LABELS, image) == metrics.liu_yang_f(LABELS, image) == 0
