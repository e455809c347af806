import gc
import threading
import time

import numpy as np
import pandas as pd
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

from napari_segscope import io, segment
from napari_segscope.core import progress
from napari_segscope.widgets.adapters.call import NON_ZERO
from napari_segscope.widgets.adapters.scan_layers import layer_data
from tests.pictures import bands

IMAGE, TRUTH = bands()


@pytest.fixture
def kmeans(viewer, dock):
    viewer.add_image(IMAGE, name="scan", scale=(3, 0.5, 0.5), units="mm")
    return dock("kmeans")


def click_row(qtbot, table, row):
    centre = table.view.visualRect(table.view.model().index(row, 0)).center()
    qtbot.mouseClick(table.view.viewport(), Qt.MouseButton.LeftButton, pos=centre)


def endless(_):
    while True:
        progress.report("Working", 0.5)
        time.sleep(0.001)


def jobs():
    return [thread for thread in threading.enumerate() if thread.name == "segscope-job"]


def test_run_adds_labels_and_a_table_and_running_again_replaces_them(viewer, kmeans, run):
    assert "Converged" in run(kmeans)
    np.testing.assert_array_equal(viewer.layers["scan kmeans"].data, TRUTH)
    assert kmeans.table.frame["volume (mm³)"].tolist() == [12 * 30 * 12 * 0.75] * 3
    kmeans.form["n_classes"].value = 2
    run(kmeans)
    assert len(viewer.layers) == 2
    assert viewer.layers[-1].metadata["segscope"]["parameters"]["n_classes"] == 2


def test_a_correction_survives_running_again(viewer, kmeans, run):
    run(kmeans)
    corrected = viewer.layers[-1]
    corrected.paint((5, 5, 5), 3)
    assert "edits stay" in run(kmeans)
    assert corrected.data[5, 5, 5] == 3
    assert viewer.layers[-1].data[5, 5, 5] == 1


def test_an_output_used_as_the_mask_is_not_replaced(viewer, kmeans, run):
    run(kmeans)
    kmeans.form["mask"].value = first = viewer.layers[-1]
    run(kmeans)
    assert viewer.layers[-1] is not first


def test_memberships_become_layers_on_the_scan(viewer, kmeans, run):
    kmeans.extras["memberships"].value = True
    run(kmeans)
    np.testing.assert_array_equal(viewer.layers["scan class 2 membership"].data, TRUTH == 2)
    assert tuple(viewer.layers["scan class 2 membership"].scale) == (3, 0.5, 0.5)
    assert [layer.name for layer in viewer.layers if layer.visible] == ["scan", "scan kmeans"]
    none, full = viewer.layers["scan class 2 membership"].colormap.map([0, 1])
    assert none[3] == 0
    np.testing.assert_allclose(full, kmeans.output.layer.get_color(2), atol=1e-6)


@pytest.mark.parametrize(("channels", "rgb"), [(3, False), (3, True), (4, True)])
def test_the_layer_says_whether_the_last_axis_is_colour(viewer, dock, run, channels, rgb):
    image = np.repeat(IMAGE[0, ..., None], channels, axis=-1).astype(np.uint8)
    image[..., 3:] = np.random.default_rng(0).integers(0, 256, image[..., 3:].shape)
    viewer.add_image(image, rgb=rgb)
    run(dock("kmeans"))
    expected = TRUTH[0] if rgb else np.repeat(TRUTH[0, ..., None], 3, axis=-1)
    np.testing.assert_array_equal(viewer.layers[-1].data, expected)


@pytest.mark.parametrize("channels", [False, True])
def test_copy_as_python_reproduces_the_labels(viewer, dock, run, channels):
    name = "it's \"'); raise SystemExit #"
    other = viewer.add_image(IMAGE[:, :, ::-1] * (IMAGE > 60))
    viewer.add_image(IMAGE * (IMAGE > 60), name=name)
    widget = dock("kmeans")
    widget.form["mask"].value, widget.form["n_classes"].value = NON_ZERO, 4
    widget.form["more_channels"].value = [other] * channels
    run(widget)
    widget.copy_as_python()
    exec(QApplication.clipboard().text(), scope := {"viewer": viewer})
    np.testing.assert_array_equal(scope["result"].labels, viewer.layers[-1].data)
    np.testing.assert_array_equal(viewer.layers[-1].data > 0, IMAGE > 60)


def test_small_and_large_values_arrive_as_they_are(viewer, kmeans, run):
    kmeans.form["tolerance"].native.setText("1e-5")
    kmeans.form["max_iterations"].value = 5000
    run(kmeans)
    used = viewer.layers[-1].metadata["segscope"]["parameters"]
    assert (used["tolerance"], used["max_iterations"]) == (1e-5, 5000)


def test_choices_stay_when_layers_come_go_and_are_renamed(viewer, kmeans):
    scan, mask = viewer.layers[0], viewer.add_labels(TRUTH, name="mask")
    kmeans.form["mask"].value, kmeans.form["n_classes"].value = mask, 5
    viewer.add_image(IMAGE)
    viewer.add_labels(TRUTH, name="None")
    scan.name, mask.name = "renamed", "brain"
    chosen = [kmeans.form[name].value for name in ("image", "mask", "n_classes")]
    assert chosen == [scan, mask, 5]
    assert kmeans.form["image"].native.currentText() == "renamed"
    viewer.layers.remove(mask)
    assert kmeans.form["mask"].value is None


def test_bad_input_gets_a_sentence_and_no_layer(viewer, dock, run):
    widget = dock("kmeans")
    assert "Choose a layer" in run(widget, fails=True)
    image = viewer.add_image(np.ones((8, 8)))
    assert "constant" in run(widget, fails=True)
    image.data = np.eye(8)
    assert "too few for 3 classes" in run(widget, fails=True)
    widget.form["mask"].value = viewer.add_labels(np.zeros((8, 8), int))
    assert "mask is empty" in run(widget, fails=True)
    widget.form["mask"].value = viewer.add_labels(np.ones((8, 9), int))
    assert "8 x 9" in run(widget, fails=True)
    widget.form["tolerance"].native.setText("0,5")
    assert "tolerance should be a valid number" in run(widget, fails=True)
    assert len(viewer.layers) == 3
    assert widget.run_bar.button.isEnabled()


def test_an_unexpected_error_shows_and_run_comes_back(kmeans, run):
    def broken(_):
        raise RuntimeError("out of order")

    kmeans.compute = broken
    assert "out of order" in run(kmeans, fails=True)
    assert kmeans.run_bar.button.isEnabled()


@pytest.mark.parametrize("how", ["cancel", "delete the input", "close the dock"])
def test_a_run_can_be_stopped(viewer, kmeans, qtbot, how):
    kmeans.compute = endless
    kmeans.run()
    qtbot.waitUntil(lambda: kmeans.run_bar.bar.value() == 50)
    if how == "cancel":
        kmeans.run_bar.cancel_button.click()
    elif how == "delete the input":
        viewer.layers.clear()
    else:
        viewer.window.remove_dock_widget(kmeans.native)
    qtbot.waitUntil(lambda: not jobs())
    assert kmeans.run_bar.bar.isHidden()
    assert kmeans.run_bar.button.isEnabled()


def test_running_and_cancelling_leaks_neither_threads_nor_memory(kmeans, run, qtbot):
    def census():
        qtbot.waitUntil(lambda: not jobs(), timeout=30_000)
        gc.collect()
        return sum("napari_segscope" in repr(type(each)) for each in gc.get_objects())

    run(kmeans)
    before = census()
    for _ in range(200):
        kmeans.run()
        kmeans.run_bar.cancel_button.click()
    assert census() <= before + 2


def test_a_click_selects_the_rows_label_also_after_sorting(viewer, kmeans, run, qtbot):
    scribbles = np.zeros(IMAGE.shape, np.uint8)
    scribbles[0, 0, [2, 16, 30]] = 1, 2, 17
    kmeans.form["scribbles"].value = viewer.add_labels(scribbles, scale=(3, 0.5, 0.5), units="mm")
    run(kmeans)
    click_row(qtbot, kmeans.table, 2)
    assert kmeans.output.layer.selected_label == 17
    kmeans.table.view.sortByColumn(0, Qt.SortOrder.DescendingOrder)
    click_row(qtbot, kmeans.table, 2)
    assert kmeans.output.layer.selected_label == 1


def test_a_copied_table_keeps_text_as_text(kmeans):
    kmeans.table.show_frame(pd.DataFrame({"name": ["=1+1"], "mean": [-0.123456789]}))
    kmeans.table.copy()
    assert QApplication.clipboard().text() == "name\tmean\n'=1+1\t-0.123456789\n"


def test_a_recipe_gives_the_same_labels_in_the_widget_and_in_python(viewer, dock, run, tmp_path):
    image = IMAGE * (IMAGE > 60)
    viewer.add_image(image)
    widget = dock("kmeans")
    widget.form["mask"].value, widget.form["background"].value = NON_ZERO, "darkest"
    widget.save_recipe(tmp_path / "mine.toml")
    widget.form.set_step(io.Step("kmeans"))
    dock("gaussian_mixture").load_recipe(tmp_path / "mine.toml")  # it finds its own widget
    run(widget)
    expected = segment.kmeans(image, mask=image != 0, background="darkest").labels
    np.testing.assert_array_equal(viewer.layers[-1].data, expected)
    np.testing.assert_array_equal(
        io.read_recipe(tmp_path / "mine.toml").run(image).labels, expected
    )


def test_no_membership_outlives_its_class(viewer, kmeans, run):
    kmeans.extras["memberships"].value = True
    run(kmeans)
    kmeans.form["n_classes"].value = 2
    run(kmeans)
    names = [layer.name for layer in viewer.layers if "membership" in layer.name]
    assert names == ["scan class 1 membership", "scan class 2 membership"]


@pytest.mark.parametrize(
    ("image", "spacing", "size"),
    [(IMAGE, (2, 2), "area (mm²)"), (IMAGE[:, None], (1, 2, 2), "volume (mm³)")],
)
def test_the_frames_of_one_slice_are_no_volume(viewer, dock, run, image, spacing, size):
    data, options, _ = layer_data(io.Scan.picture(image, spacing, "mm"))
    viewer.add_image(data, **options)
    widget = dock("kmeans")
    run(widget)
    assert widget.table.frame[size].tolist() == [30 * 12 * 4] * 3 * len(image)


def test_the_table_follows_its_labels_names_them_and_goes_with_them(viewer, kmeans, run, qtbot):
    def counts():
        qtbot.waitUntil(lambda: not kmeans.table.busy, timeout=60_000)
        return dict(zip(kmeans.table.frame["label"], kmeans.table.frame["count"], strict=True))

    run(kmeans)
    layer, before = viewer.layers[-1], counts()
    layer.paint((5, 5, 5), 9)
    assert kmeans.table.frame.empty
    assert counts() == dict(zip(*np.unique(layer.data, return_counts=True), strict=True))
    layer.undo()
    assert counts() == before

    layer.data[0] = 2  # from the console, which has no event
    QApplication.clipboard().setText("")
    kmeans.table.copy()
    assert QApplication.clipboard().text() == ""
    assert counts()[2] == (layer.data == 2).sum()
    layer.name = "mine"
    counts()
    assert (kmeans.table.caption.text(), kmeans.table.file_name) == ("Of 'mine':", "mine.csv")
    viewer.layers.remove(layer)
    assert kmeans.table.isHidden()
    assert kmeans.table.frame.empty
