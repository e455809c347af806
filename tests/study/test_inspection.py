import numpy as np
import pytest

from napari_segscope import metrics
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_colours import default_colour
from napari_segscope.study.contact_sheet import contact_sheet
from napari_segscope.study.inspection import Quality, as_classes, profiles
from tests.scenes import layout, scene

SHAPE = (20, 40, 44)


def test_quality_of_a_known_scene():
    image, truth = scene(SHAPE, noise=8)
    quality = Quality.of(image, 4 - truth)
    assert quality.classes == (3, 2, 1)
    assert quality.means == pytest.approx([40, 120, 200], abs=0.5)
    assert quality.contrast_to_noise == pytest.approx({(3, 2): 10, (2, 1): 10}, rel=0.08)
    assert quality.field_percent == 0
    assert quality.counts.sum() == image.size
    middles = (quality.edges[1:] + quality.edges[:-1]) / 2
    assert np.abs(quality.normal_curves(middles) - quality.counts).sum() < 0.06 * image.size


def test_the_field_is_measured():
    image, truth = scene(SHAPE)
    shaded = image * np.linspace(0.85, 1.15, SHAPE[1])[:, None]
    assert Quality.of(shaded, truth).field_percent == pytest.approx(30, abs=3)


def test_a_lone_class_is_compared_with_its_ground():
    ball = (layout((30, 30)) == 3).astype(np.uint8)
    assert Quality.of(ball * 9, ball).contrast_to_noise == {(0, 1): np.inf}
    assert Quality.of(np.ones((30, 30)), ball).field_percent is None
    with pytest.raises(SegscopeError, match="empty"):
        Quality.of(ball, 0 * ball)


def test_objects_are_pooled():
    labels, pooled = as_classes(np.arange(50).reshape(5, 10))
    assert pooled
    assert np.bincount(labels.ravel()).tolist() == [1, 49]


@pytest.mark.parametrize("axis", range(3))
def test_profiles_agree_with_the_metric_on_each_slice(axis):
    truth = layout(SHAPE)
    labels = np.roll(truth, (1, 2, 3), (0, 1, 2))
    profile = profiles(labels * 10, truth, {10: 1, 20: 2, 30: 3})[axis]
    for index in range(0, SHAPE[axis], 3):
        found, true = labels.take(index, axis), truth.take(index, axis)
        dice = {k: each[index] for k, each in profile.dice.items() if not np.isnan(each[index])}
        assert dice == pytest.approx(metrics.dice(found, true))
        assert profile.areas[30][index] == (found == 3).sum()


@pytest.mark.parametrize("with_truth", [True, False])
def test_the_worst_slice_is_the_lost_one_and_no_sliver(with_truth):
    truth = np.pad(layout(SHAPE), ((2, 2), (0, 0), (0, 0)))
    labels = truth.copy()
    labels[0, 0, 0], labels[9] = 1, 0
    ranked = profiles(labels, truth if with_truth else None)[0].worst_first()
    assert ranked[0] == 9
    assert 0 not in ranked


def test_the_contact_sheet_shows_the_labelled_slices_in_true_proportions():
    image = np.broadcast_to(np.arange(30.0)[:, None, None], (30, 20, 20))
    labels = np.zeros(image.shape, np.uint8)
    labels[10:14, 8:12, 8:12] = 1
    sheet = contact_sheet(image, labels, (2, 1), size=100)
    assert sheet.shape == (200, 100, 3)
    assert sheet[99::100, 49::50, 0].ravel().tolist() == [0, 85, 170, 255]
    assert sheet[40, 25].tolist() == pytest.approx(0.9 * np.array(default_colour(1)), abs=1)


def test_a_labelled_surround_of_zeros_does_not_hide_the_noise():
    image, truth = (np.pad(each, 15) for each in scene(SHAPE, noise=8))
    for labels in truth + 1, truth > 0:
        assert Quality.of(image, labels.astype(np.uint8)).noise == pytest.approx(8, rel=0.08)
