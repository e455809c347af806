import numpy as np
import pandas as pd
import tifffile

from napari_segscope import io, samples, segment
from tests.pictures import bands

IMAGE, TRUTH = bands(noise=25)


def test_compare_ranks_shows_and_opens(viewer, dock, run):
    viewer.add_image(IMAGE)
    widget = dock("compare")
    widget.truth.value = viewer.add_labels(TRUTH)
    widget.methods.ticked = ["kmeans", "fgfcm"]
    run(widget)
    assert widget.table.frame["method"].tolist() == ["Filtered FCM", "K-means"]
    widget.table.row_chosen.emit({"rank": 2})
    np.testing.assert_array_equal(viewer.layers[-1].data, segment.kmeans(IMAGE).labels)
    widget.open_button.click()
    assert any("K-means" in name for name in viewer.window.dock_widgets)


def test_compare_finds_dark_defects_and_hands_the_winner_to_batch(viewer, dock, run):
    widget, tile = dock("compare"), samples.cracked_tile()
    viewer.add_image(tile.image)
    assert "objects" in widget.methods.ticked
    assert "tissue" not in widget.methods.ticked
    widget.truth.value = viewer.add_labels(tile.truth)
    widget.methods.ticked = ["kmeans", "objects"]
    run(widget)
    assert widget.table.frame["method"].tolist() == ["Find objects", "K-means"]
    widget.batch_button.click()
    recipe = dock("batch").recipe()
    assert (recipe.method, recipe.main.settings["polarity"]) == ("objects", "auto")


def test_batch_asks_for_masks_when_compare_had_one(viewer, dock, run):
    viewer.add_image(IMAGE)
    widget = dock("compare")
    widget.truth.value = viewer.add_labels(TRUTH)
    widget.mask.value = viewer.add_labels(np.ones_like(TRUTH))
    widget.methods.ticked = ["kmeans"]
    run(widget)
    widget.batch_button.click()
    assert "Choose a folder as Masks" in dock("batch").run_bar.note.text()


def test_compare_sweeps_a_setting_on_the_slice_in_view(viewer, dock, run):
    viewer.add_image(IMAGE)
    viewer.dims.set_current_step(0, 3)
    widget = dock("compare")
    widget.truth.value = viewer.add_labels(TRUTH)
    widget.extent.value, widget.mode.value = "The slice in view", "Values of one setting"
    widget.method.value = "kmeans"
    widget.setting.value, widget.values.value = "n_classes", (2, 3, 6)
    run(widget)
    assert np.flatnonzero(viewer.layers[-1].data.any(axis=(1, 2))).tolist() == [3]
    assert widget.table.frame["method"][0] == "n_classes 3"
    widget.choose(widget.table.frame["method"].tolist().index("n_classes 6"))
    widget.open_button.click()
    assert dock("kmeans").form["n_classes"].value == 6


def test_a_widgets_settings_go_to_batch_and_run_on_a_folder(dock, run, tmp_path):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/good.tif", IMAGE[0])
    (tmp_path / "in/broken.tif").write_text("not a picture")
    kmeans = dock("kmeans")
    kmeans.form["n_classes"].value = 2
    next(each for each in kmeans.menu.actions() if "folder" in each.text()).trigger()
    batch = dock("batch")
    assert "Choose the inputs" in run(batch, fails=True)
    batch.inputs.edit.setText(f'"{tmp_path / "in"}"')
    batch.out.paths = [tmp_path / "out"]
    assert "1 segmented, 1 failed. broken:" in run(batch, fails=True)
    batch.table.row_chosen.emit({"input": "good"})
    assert batch.run_bar.note.text() == f"good is {tmp_path / 'in/good.tif'}."
    saved = io.read(tmp_path / "out/good_labels.tif").data
    np.testing.assert_array_equal(saved, segment.kmeans(IMAGE[0], 2).labels)
    assert len(pd.read_csv(tmp_path / "out/segscope_table.csv")) == 2


def test_batch_pairs_a_t1_and_writes_bids_derivatives(viewer, dock, run, qtbot, tmp_path):
    anatomy = tmp_path / "sub-01/anat"
    io.write_image(anatomy / "sub-01_FLAIR.nii.gz", samples.lesion_phantom(3).scan)
    io.write_image(anatomy / "sub-01_T2w.nii.gz", samples.head_phantom(6, "T2").scan)
    batch = dock("batch")
    batch.method.value = "lesions"
    batch.inputs.paths = [tmp_path]
    batch.bids.value = True
    assert batch.out.paths == [tmp_path / "derivatives/segscope-lesions"]
    batch.t1.paths = [tmp_path]
    assert "no T1" in run(batch, fails=True)
    batch.t1.paths = []
    assert "Passed over 1 of 2 BIDS files: 1 T2w." in run(batch)
    assert batch.table.frame["lesion_ml"][0] > 1
    assert len(list(batch.out.paths[0].glob("sub-01/anat/*desc-lesions_dseg.nii.gz"))) == 1
    batch.review()
    qtbot.waitUntil(lambda: "sub-01_FLAIR_labels" in viewer.layers, timeout=30_000)
    assert viewer.layers["sub-01_FLAIR_labels"].data.max() == batch.table.frame["lesion_count"][0]
