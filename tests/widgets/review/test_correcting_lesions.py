"""Lesions that a batch saved earlier, corrected with clicks."""

import numpy as np
import pandas as pd
import pytest

from napari_segscope import io
from napari_segscope.study.batch import Batch
from napari_segscope.widgets import scan_of
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.files import open_path
from tests.widgets.flairs import count_and_load, middle_of, phantom, write_scan


def run_batch(reviewer):
    """The scan's name does not tell its contrast. Returns the file of its labels."""
    write_scan(reviewer.images / "a.nii")
    Batch(io.Recipe("lesions"), [reviewer.images], reviewer.out).run()
    return next(reviewer.out.glob("a_labels.nii*"))


def click(reviewer, voxel):
    layers.go_to(reviewer.viewer, reviewer.labels, voxel)
    reviewer.click(voxel)


def totals(reviewer):
    return reviewer.annotate.lesion_load.table.totals.text()


def test_a_click_deletes_a_lesion_and_another_adds_it_in_3d(viewer, reviewer):
    path = run_batch(reviewer)
    reviewer.open()
    labels = reviewer.labels.data
    first = labels.copy()
    assert labels[viewer.dims.current_step[0]].any()
    assert count_and_load(first) in totals(reviewer)
    lesion = first == np.bincount(first[phantom().truth == 1]).argmax()

    reviewer.press("h")
    click(reviewer, middle_of(lesion))
    reviewer.wait()
    np.testing.assert_array_equal(labels, first * ~lesion)
    assert count_and_load(labels) in totals(reviewer)

    reviewer.press("a")
    click(reviewer, middle_of(lesion))
    reviewer.wait()
    added = labels != first * ~lesion
    assert np.count_nonzero(added & lesion) > 0.6 * np.count_nonzero(added | lesion)
    assert np.count_nonzero(added.any(axis=(1, 2))) > 1
    assert count_and_load(labels) in totals(reviewer)
    np.testing.assert_array_equal(io.read(path).data, scan_of(reviewer.labels).data)

    reviewer.undo()
    np.testing.assert_array_equal(labels, first * ~lesion)
    reviewer.wait()
    reviewer.widget.show_table()
    reviewer.wait()
    row = reviewer.widget.table.frame.iloc[0, :4]
    assert f"{row['lesion_count']} lesions, {row['lesion_ml']:.2f} mL" == count_and_load(labels)
    assert pd.read_csv(reviewer.out / "segscope_objects.csv")["location"].notna().all()


def test_a_click_beside_a_lesion_extends_it(reviewer):
    run_batch(reviewer)
    reviewer.open()
    labels = reviewer.labels.data
    ids = np.unique(labels)
    lesion = phantom().truth == 1
    half = lesion & (np.indices(lesion.shape)[2] >= middle_of(lesion)[2])
    label = labels[middle_of(half)]
    reviewer.labels.data_setitem(np.nonzero(half), 0)
    reviewer.press("a")
    click(reviewer, middle_of(half))
    reviewer.wait()
    assert labels[middle_of(half)] == label > 0
    np.testing.assert_array_equal(np.unique(labels), ids)


def test_a_case_without_lesions_gets_one_and_accept_waits_for_it(reviewer, qtbot):
    path = run_batch(reviewer)
    saved = io.read(path)
    io.write_labels(path, np.zeros_like(saved.data), like=saved)
    reviewer.open()
    assert "no lesions" in totals(reviewer)
    reviewer.press("a")
    voxel = middle_of(phantom().truth == 6)
    layers.go_to(reviewer.viewer, reviewer.labels, voxel)
    reviewer.annotate.toolbox.current.apply(reviewer.labels, np.array([voxel]))
    with pytest.raises(ValueError, match="Add is still at work"):
        reviewer.widget.judge("accepted")
    reviewer.wait()
    assert reviewer.labels.data[voxel] == 1
    assert "1 lesion," in totals(reviewer)
    reviewer.press("y")
    assert io.read(path).data.any()


def test_a_case_keeps_its_own_voxels_beside_a_tilted_head(viewer, reviewer, tmp_path):
    run_batch(reviewer)
    other = open_path(viewer, write_scan(tmp_path / "other.nii", tilt=12))[0]
    reviewer.open()
    np.testing.assert_array_equal(reviewer.image.data, phantom().image)
    assert not other.visible


def test_saved_lesions_are_corrected_in_annotate_on_a_tilted_view(
    viewer, reviewer, dock, qtbot, tmp_path
):
    path = run_batch(reviewer).rename(tmp_path / "a lesions.nii.gz")
    for each in (write_scan(tmp_path / "other.nii", tilt=12), reviewer.images / "a.nii", path):
        layer = open_path(viewer, each)[0]
    annotate = dock("annotate")
    first = io.read(path).data
    label = np.bincount(first[first > 0]).argmax()
    voxel = middle_of(layer.data == label)

    def use(key):
        reviewer.key(key)
        click(reviewer, voxel)
        qtbot.wait(5)
        qtbot.waitUntil(lambda: not annotate.busy, timeout=300_000)
        return scan_of(layer).data

    np.testing.assert_array_equal(use("h"), first * (first != label))
    added = use("a") != first * (first != label)
    assert np.count_nonzero(added & (first == label)) > 0.6 * np.count_nonzero(first == label)
    assert count_and_load(scan_of(layer).data) in totals(reviewer)
    reviewer.key("n")
    qtbot.waitUntil(lambda: not annotate.busy, timeout=300_000)
    assert annotate.note.text().startswith(("Is this a lesion", "Is a lesion", "No doubtful"))
