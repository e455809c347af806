import numpy as np
import pytest

from napari_segscope import SegscopeError, io, metrics, samples, segment
from napari_segscope.study.comparison import compare, each_method, sweep
from tests.pictures import bands

IMAGE, TRUTH = bands((48, 60), noise=25)


def test_classes_are_paired_with_the_reference_and_ranked_by_dice():
    trials = compare(IMAGE, each_method(["kmeans", "fgfcm"], n_classes=3), truth=4 - TRUTH)
    assert [trial.recipe.method for trial in trials] == ["fgfcm", "kmeans"]
    expected = np.mean(list(metrics.dice(segment.kmeans(IMAGE).labels, TRUTH).values()))
    assert trials[1].scores["dice"] == pytest.approx(expected)


def test_lower_is_better_where_the_catalog_says_so():
    trials = compare(
        IMAGE, sweep(io.Recipe("kmeans"), "n_classes", [2, 5]), rank_by="nonuniformity"
    )
    assert [trial.title for trial in trials] == ["n_classes 5", "n_classes 2"]


def test_one_failure_does_not_stop_the_others():
    trials = compare(TRUTH, sweep(io.Recipe("kmeans"), "n_classes", [9, 3]), truth=TRUTH)
    assert trials[0].scores["dice"] == 1
    assert "too few for 9 classes" in trials[1].error


def test_two_classes_are_scored_against_the_foreground_of_numbered_objects():
    sample = samples.nuclei_phantom()
    trials = compare(
        sample.image, each_method(["kmeans", "objects"], n_classes=2), truth=sample.truth
    )
    assert min(trial.scores["dice"] for trial in trials) > 0.6


def test_a_reference_of_another_shape_is_one_error_before_any_work():
    with pytest.raises(SegscopeError, match="shape"):
        compare(IMAGE, each_method(["kmeans"]), truth=TRUTH[1:])


def test_every_trial_is_held_against_the_same_reference():
    image, truth = np.pad(IMAGE + 200, 20), np.pad(TRUTH, 20)
    recipes = sweep(io.Recipe("kmeans"), "n_classes", [2, 4]) | each_method(["objects"])
    best, *others = compare(image, recipes, truth=truth)
    assert best.title == "n_classes 4"
    assert all(trial.scores["dice"] < 0.34 for trial in others)  # one class of three, at best


def test_a_third_class_is_also_scored_against_the_foreground_of_objects():
    sample = samples.nuclei_phantom()
    (trial,) = compare(sample.image, each_method(["kmeans"], n_classes=3), truth=sample.truth)
    expected = metrics.dice(trial.labels, sample.truth > 0, match=True)[1]
    assert (trial.scores["dice"], trial.scores["reference"]) == (expected, "foreground")
