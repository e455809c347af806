import numpy as np
import pytest
import tifffile

from napari_segscope import io, samples
from support.hands import SHIFT
from tests.annotation.scenes import twins


def test_fill_paints_whole_superpixels_and_a_drag_is_one_undo_step(annotate):
    user = annotate()
    user.spread_plain_classes()
    user.press("w")
    patches, data = user.widget.fill.patches.labels, user.labels.data
    user.stroke(2, (40, 30))
    first = data.copy()
    assert np.array_equal(data == 2, patches == patches[40, 30])
    user.stroke(1, (10, 5), (10, 60), (10, 115))
    assert np.array_equal(data == 1, np.isin(patches, patches[10, 5:116]))
    user.undo()
    assert np.array_equal(data, first)
    user.stroke(1, (40, 30), modifier=SHIFT)
    assert not data.any()


def test_fill_sizes_and_preserve_labels(annotate):
    given = np.zeros((80, 120), np.uint8)
    given[40, 30] = 5
    user = annotate(labels=given)
    user.press("w")
    counts = []
    for key in ",..":
        user.press(key)
        counts.append(len(user.widget.fill.patches))
    assert counts[0] > counts[1] > counts[2]
    user.labels.preserve_labels = True
    user.stroke(2, (40, 30))
    assert given[40, 30] == 5
    assert (given == 2).sum() > 20
    user.stroke(2, (40, 30), modifier=SHIFT)
    assert given.sum() == 5


def test_a_coarse_superpixel_divides_between_two_labels_until_undone(annotate):
    user = annotate(labels=np.zeros((80, 120), np.uint8))
    for key in "w......":
        user.press(key)
    patches, data = user.widget.fill.patches.labels, user.labels.data
    whole = patches == patches[40, 30]
    first, *_, last = map(tuple, np.argwhere(whole))
    user.stroke(2, first)
    user.stroke(3, last)
    assert (data[first], data[last]) == (2, 3)
    assert np.array_equal(data > 0, whole)
    user.undo()
    user.undo()
    user.stroke(3, last)
    assert np.array_equal(data == 3, whole)


def test_fill_reaches_through_slices_of_a_flipped_layer(annotate, viewer):
    user = annotate(twins(depth=12)[0])
    blank = np.zeros((12, 80, 120), np.uint8)
    viewer.add_labels(blank, scale=(1, 1, -1), translate=(0, 0, 119))
    user.press("w")
    user.stroke(4, (5, 22, 12))
    assert blank.any(axis=(1, 2)).sum() > 1
    assert (twins(depth=12)[1][..., ::-1][blank == 4] == 3).all()


def test_objects_are_deleted_joined_and_split_in_one_step_each(annotate):
    given = twins()[1] - np.uint8(1)
    user, before = annotate(labels=given), given.copy()
    for key, line, expected in (
        ("h", [(40, 30)], [0, 0, 2]),
        ("j", [(40, 90), (40, 60), (40, 30)], [2, 2, 2]),
        ("k", [(10, 20), (40, 20), (70, 20)], [3, 1, 2]),
    ):
        user.press(key)
        user.drag(*line)
        assert given[40, [12, 40, 90]].tolist() == expected
        user.undo()
        assert np.array_equal(given, before)


def test_a_missed_object_is_filled_with_a_label_of_its_own(annotate, dock, run):
    user = annotate()
    run(dock("objects"))
    user.press("w")
    highest = user.labels.data.max()
    user.click((5, 5))
    assert user.widget.classes.add_button.text() == "New object"
    user.widget.classes.add_button.click()
    user.click((75, 115))
    assert user.labels.data[[5, 75], [5, 115]].tolist() == [highest + 1, highest + 2]

    user.labels.data[20:60, 10:50] = 1
    user.widget.classes.add_button.click()
    user.press("k")
    user.drag((10, 20), (70, 20))
    assert user.labels.data[40, 12] == highest + 4


def test_in_a_layer_of_classes_an_object_is_one_connected_piece(annotate):
    user = annotate(labels=(twins()[1] > 1).astype(np.uint8))
    user.widget.classes.add()
    user.press("h")
    user.click((40, 30))
    assert np.array_equal(user.labels.data, twins()[1] == 3)


def test_a_split_whose_label_would_not_fit_is_refused(annotate):
    given = (twins()[1] == 2) * np.uint8(255)
    user = annotate(labels=given)
    user.press("k")
    user.drag((10, 20), (70, 20))
    assert "cannot store label 256" in user.message
    assert (given == 255).sum() == 1600


def test_snap_writes_a_new_layer(annotate):
    rough = np.zeros((80, 120), np.uint8)
    rough[21:61, 9:49] = 6
    user, before = annotate(labels=rough), rough.copy()
    user.press("g")
    assert user.labels.name == "given snapped"
    assert np.array_equal(user.labels.data, (twins()[1] == 2) * 6)
    assert np.array_equal(rough, before)


@pytest.mark.parametrize("writer", ["ours", "another program's"])
def test_a_nucleus_missed_in_reopened_labels_gets_a_label_of_its_own(
    annotate, viewer, tmp_path, writer
):
    nuclei, path = samples.nuclei_phantom(), tmp_path / "twins_labels.tif"
    labels = np.where(nuclei.truth == 30, 0, nuclei.truth)
    io.write_labels(path, labels, kind="objects") if writer == "ours" else tifffile.imwrite(
        path, labels
    )
    user = annotate(nuclei.image)
    viewer.open(path, plugin="napari-segscope")
    user.press("w")
    user.click(middle := tuple(np.argwhere(nuclei.truth == 30).mean(axis=0).astype(int)))
    assert user.labels.data[middle] == 61
