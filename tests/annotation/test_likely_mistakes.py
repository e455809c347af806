import numpy as np
import pytest

from napari_segscope import samples
from napari_segscope.annotation.likely_mistakes import object_doubts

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
