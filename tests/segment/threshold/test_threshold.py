from itertools import combinations

import numpy as np
import pytest
from skimage import data, filters

from napari_segscope import SegscopeError, segment
from napari_segscope.segment.threshold.rules import find_cuts
from tests.scenes import agreement, scene

RULES = ["otsu", "yen", "li", "triangle"]
PICTURES = {
    "camera": data.camera(),
    "coins": data.coins(),
    "text": data.text(),
    "narrow": data.coins() // 3 + 20,
    "float": filters.gaussian(data.coins(), 1),
}


@pytest.mark.parametrize("image", PICTURES.values(), ids=PICTURES)
@pytest.mark.parametrize("rule", RULES)
def test_rules_agree_with_scikit_image(rule, image):
    expected = getattr(filters, f"threshold_{rule}")(image)
    result = segment.threshold(image, rule=rule)
    (found,) = result.report["thresholds"]
    np.testing.assert_array_equal(result.labels, 1 + (image > found))
    if image.dtype == np.uint8 and rule != "li":
        assert found == pytest.approx(expected + 0.5, abs=1e-3)
    else:  # scikit-image stops Li within half a level, and bins floats more coarsely
        assert found == pytest.approx(
            expected, abs=1.5 if rule == "li" and image.max() > 1 else 0.004
        )


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("name", ["camera", "coins"])
def test_multi_otsu_agrees_with_scikit_image(name, n_classes):
    expected = filters.threshold_multiotsu(PICTURES[name], n_classes) + 0.5
    found = segment.threshold(PICTURES[name], n_classes).report["thresholds"]
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_multi_otsu_is_the_best_of_all_cuts(seed):
    random = np.random.default_rng(seed)
    values, counts = np.sort(random.random(11)), random.integers(1, 99, 11).astype(float)
    n_classes = 3 + seed % 6

    def error(cuts):
        parts = zip(np.split(values, cuts), np.split(counts, cuts), strict=True)
        return sum(w @ (v - np.average(v, weights=w)) ** 2 for v, w in parts)

    best = min(combinations(range(1, 11), n_classes - 1), key=error)
    assert find_cuts("otsu", values, counts, n_classes) == list(best)


@pytest.mark.parametrize("n_classes", [3, 40, 255])
@pytest.mark.parametrize("rule", RULES)
def test_every_rule_fills_any_number_of_classes(rule, n_classes):
    result = segment.threshold(PICTURES["float"][:90, :90], n_classes, rule=rule)
    assert len(np.unique(result.labels)) == n_classes


@pytest.mark.parametrize("rule", RULES)
def test_a_mask_image_is_cut_between_its_two_values(rule):
    image = np.pad(np.full((3, 3), 255, np.uint8), 20)
    np.testing.assert_array_equal(segment.threshold(image, rule=rule).labels, 1 + (image > 0))


@pytest.mark.parametrize("rule", RULES)
def test_rules_ignore_gain_and_offset(rule):
    image = PICTURES["coins"]
    labels = segment.threshold(image * 0.37 - 5, rule=rule).labels
    np.testing.assert_array_equal(labels, segment.threshold(image, rule=rule).labels)


@pytest.mark.parametrize(
    ("image", "thresholds"),
    [
        (np.arange(60_000, dtype=">u2").reshape(200, 300), (30_001, 30_000, 12.5)),
        (np.arange(100, dtype=np.float32).reshape(10, 10) / 10, (0.1, 0.7)),
        (2**40 + np.arange(100).reshape(10, 10), (2**40 + 50,)),
        (np.arange(100, dtype=np.uint8).reshape(10, 10), (-1, 300, 1e300)),
        (np.pad([[5e4, 7e4]], 30) + np.arange(62), (6e4, 9)),
    ],
    ids=["fine", "float32", "far", "outside", "hot"],
)
def test_thresholds_by_hand_are_exact(image, thresholds):
    result = segment.threshold(image, thresholds=thresholds)
    np.testing.assert_array_equal(result.labels, 1 + sum(image > each for each in thresholds))
    assert result.report["thresholds"] == sorted(thresholds)
    assert result.report["parameters"]["n_classes"] == len(result.table) == len(thresholds) + 1


def test_a_neutral_colour_is_as_bright_as_its_value():
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    result = segment.threshold(np.dstack([grey] * 3), thresholds=tuple(range(0, 250, 5)))
    np.testing.assert_array_equal(result.labels, 1 + np.minimum((grey + 4.0) // 5, 50))


def test_the_summary_names_the_thresholds():
    assert segment.threshold([[0, 1, 9], [1, 8, 9]]).summary == "Threshold at 4.5."


def test_scribbles_name_the_ranges_between_thresholds_by_hand():
    image, truth = scene()
    scribbles = np.zeros_like(truth)
    scribbles[24, 38], scribbles[24, 5] = 1, 9
    result = segment.threshold(image, thresholds=(80, 160), scribbles=scribbles)
    assert agreement(result.labels, np.array([2, 9, 1])[truth - 1]) == 1
    with pytest.raises(SegscopeError, match="two painted classes"):
        segment.threshold(image, thresholds=(80,), scribbles=scribbles)


@pytest.mark.parametrize("method", [segment.threshold, segment.kmeans, segment.fcm])
@pytest.mark.parametrize(
    ("levels", "noise"), [((100, 104, 65535), 0), ((100, 112, 65535), 1), ((0.1, 0.104, 900), 0)]
)
def test_close_grey_levels_beside_a_saturated_region(method, levels, noise):
    truth = np.repeat([1, 2, 3], [30, 24, 10])[:, None].repeat(64, 1)
    grain = np.random.default_rng(0).normal(0, noise, truth.shape).round() * (truth < 3)
    np.testing.assert_array_equal(method(np.r_[0, levels][truth] + grain, 3).labels, truth)
