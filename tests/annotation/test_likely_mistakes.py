import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import samples
from napari_segscope.annotation.likely_mistakes import (
    _peaks_above,
    _unlabelled_heights,
    object_doubts,
    touching_pairs,
)
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.label_runs import LabelRuns
from napari_segscope.segment.objects.frames import frames_of

Y, X = np.indices((120, 160))
CENTRES = [(20, 20), (20, 60), (20, 100), (20, 140), (60, 20), (60, 60), (100, 60), (100, 79)]
TRUTH = np.select([np.hypot(Y - y, X - x) <= 10 for y, x in CENTRES], range(1, 9))
IMAGE = np.random.default_rng(0).normal(100 * (TRUTH > 0) + X / 4, 5)
WRONG = np.select([TRUTH == 8, TRUTH == 3, (TRUTH == 5) & (X > 20)], [7, 0, 4_000_000_000], TRUTH)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_three_mistakes_come_first(sign):
    table = object_doubts(WRONG, sign * IMAGE)
    places = table.head(3).set_index("mistake").loc[["merge", "split", "miss"]]
    np.testing.assert_allclose(places.filter(like="pos"), [(100, 70), (60, 20), (20, 100)], atol=2)
    assert places["label"].tolist() in ([7, 5, 0], [7, 4_000_000_000, 0])
    assert table["doubt"].is_monotonic_decreasing


def test_right_labels_raise_no_strong_doubt():
    nuclei = samples.nuclei_phantom()
    assert object_doubts(TRUTH, IMAGE).empty
    assert (object_doubts(nuclei.truth, nuclei.image)["doubt"] < 0.3).all()


def test_without_an_image_or_without_objects():
    assert set(object_doubts(WRONG)["mistake"]) == {"merge", "split"}
    assert object_doubts(0 * WRONG, samples.cracked_tile().image[:120, :160]).empty
    missed = object_doubts(0 * WRONG, IMAGE)
    assert set(missed["mistake"]) == {"miss"}
    assert TRUTH[missed["position_0"], missed["position_1"]].all()


def test_places_are_on_the_axes_of_a_stack():
    table = object_doubts(np.stack([TRUTH, WRONG], 1), np.stack([IMAGE] * 2, 1), stack_axis=1)
    assert table["position_1"].tolist() == [1, 1, 1]
    assert table.drop(columns="position_1").to_numpy().tolist() == (
        object_doubts(WRONG, IMAGE).to_numpy().tolist()
    )


def test_places_count_an_unscanned_margin():
    margin = (30, 0), (45, 5)
    padded = object_doubts(np.pad(WRONG, margin), np.pad(IMAGE + 200, margin))
    expected = object_doubts(WRONG, IMAGE).filter(like="position") + np.array([30, 45])
    np.testing.assert_allclose(padded.filter(like="position"), expected, atol=1)


@pytest.mark.parametrize("shape", [(1, 9, 11), (5, 6, 7), (4, 8, 1)])
def test_touching_pairs_are_those_of_a_search_through_every_face(shape):
    random = np.random.default_rng(0)
    labels = random.integers(-5, 40, shape) * (random.random(shape) < 0.6)
    labels = labels.repeat(2, axis=2)
    expected = set()
    for axis in range(3):
        lines = np.moveaxis(labels, axis, 0)
        for one, other in zip(lines[1:].flat, lines[:-1].flat, strict=True):
            if one and other and one != other:
                expected.add((min(one, other), max(one, other)))
    runs = LabelRuns.of(labels)
    first, second = touching_pairs(labels, runs)
    assert list(zip(runs.ids[first], runs.ids[second], strict=True)) == sorted(expected)


def test_peaks_are_those_of_scipys_maximum_filter():
    heights = np.random.default_rng(0).random((6, 30, 40)).round(2)
    is_peak = (heights == ndimage.maximum_filter(heights, (3, 7, 7))) & (heights > 0.995)
    assert is_peak.any()
    np.testing.assert_array_equal(_peaks_above(heights, 0.995, (3, 1, 1), 6), np.argwhere(is_peak))


@pytest.mark.parametrize("depth", [1, 13])
def test_heights_from_the_coarse_background_are_those_from_every_pixel(depth):
    image = np.stack([IMAGE + z for z in range(depth)])
    labels = np.stack([WRONG] * depth)
    [frame] = frames_of(PreparedImage(image))
    is_unlabelled = (labels == 0).astype(float)
    coverage = ndimage.uniform_filter(is_unlabelled, 81)
    heights = image - ndimage.uniform_filter(image * is_unlabelled, 81) / coverage
    heights *= is_unlabelled / np.median(heights[labels != 0])
    expected = ndimage.gaussian_filter(heights.clip(max=1), 4, truncate=3)
    np.testing.assert_allclose(_unlabelled_heights(frame, labels, 20), expected, atol=0.03)


def test_lines_between_the_coarse_pixels_give_no_heights():
    [frame] = frames_of(PreparedImage(IMAGE))
    lines = (Y % 10 == 1).astype(int)
    assert not _unlabelled_heights(frame, lines[None], 16).any()
