import numpy as np
import pytest
import tifffile

from napari_segscope import catalog, io, refine
from napari_segscope.widgets.adapters.in_place import Change
from support.hands import Hands

MICRONS = {"scale": (0.5, 0.5), "units": "um"}


def pieces():
    labels = np.zeros((40, 60), np.uint8)
    labels[5:15, 5:15] = labels[30:32, 5:7] = 1
    labels[5:25, 30:50] = labels[35:37, 40:42] = 17
    labels[10:20, 35:45] = 0
    return labels


def choose(widget, name, **settings):
    widget.step.value = entry = catalog.operation(name)
    widget.forms[entry].set_settings(settings)


def test_refine_works_in_the_layers_unit_one_undo_step_each_and_saves_those_that_stand(
    viewer, dock, run, tmp_path
):
    layer = viewer.add_labels(pieces(), **MICRONS)
    widget = dock("refine")
    choose(widget, "remove_small", min_size=1.5)
    layer.selected_label, widget.only_selected.value = 17, True
    assert run(widget).startswith("Changed 4 pixels")
    after_one = layer.data.copy()
    widget.only_selected.value = False
    choose(widget, "fill_holes")
    assert run(widget).startswith("Changed 100 pixels")
    layer.undo()
    np.testing.assert_array_equal(layer.data, after_one)
    choose(widget, "filter_objects", at_most=14)
    widget.measurement.value = "length"
    run(widget)
    widget.save_recipe(tmp_path / "steps.toml")
    first, second = io.read_recipe(tmp_path / "steps.toml").steps
    assert (first.parameters["min_size"], first.parameters["label"]) == (1.5e-6, 17)
    assert (second.method, second.parameters["at_most"]) == ("filter_objects", 0.014)


def test_the_clicked_piece_is_kept_on_a_scan_that_is_shown_turned(viewer, dock, qtbot, tmp_path):
    labels = np.repeat(pieces()[..., None], 3, axis=2)
    io.write_labels(tmp_path / "a_labels.nii.gz", labels, io.Scan.placed(labels, np.eye(4)))
    (layer,) = viewer.open(tmp_path / "a_labels.nii.gz", plugin="napari-segscope")
    widget = dock("refine")
    choose(widget, "keep_clicked")
    widget.run_bar.button.click()
    viewer.reset_view()
    Hands(viewer).click(np.argwhere(layer.data == 17)[layer.data[0].size // 7])
    qtbot.waitUntil(lambda: "Changed" in widget.note.text(), timeout=60_000)
    assert np.bincount(layer.data.ravel())[[1, 17]].tolist() == [0, 900]
    assert layer.mouse_pan


def test_a_class_becomes_objects_in_a_layer_of_their_own(viewer, dock, run):
    layer = viewer.add_labels((pieces() > 0).astype(np.uint8))
    widget = dock("refine")
    choose(widget, "split_touching", neck=0)
    run(widget)
    assert (layer.data.max(), widget.layer.value.data.max()) == (1, 4)
    np.testing.assert_array_equal(widget.layer.value.data, refine.split_touching(layer.data, 0))


def test_what_is_painted_during_a_step_stays(viewer):
    layer = viewer.add_labels(np.array([[1, 5, 1]]))
    Change((1, 3), np.nonzero(layer.data), np.ones(3), np.zeros(3, int), []).write(layer)
    assert layer.data.tolist() == [[0, 5, 0]]


def test_measure_follows_edits_and_a_row_leads_to_its_label(viewer, dock, qtbot):
    for name, gain in (("DAPI", 1), ("GFP", 2)):
        viewer.add_image(pieces() * gain, name=name, **MICRONS)
    layer = viewer.add_labels(pieces(), **MICRONS)
    widget = dock("measure")
    widget.images.value = list(viewer.layers[:2])

    def column(name):
        qtbot.waitUntil(lambda: not widget.table.busy, timeout=120_000)
        return widget.table.frame[name].tolist()

    assert column("area (µm²)") == pytest.approx([26, 76])
    assert column("mean_GFP") == [2, 34]
    layer.data_setitem(tuple(np.c_[[30, 5]]), 0)
    assert column("count") == [103, 304]
    widget.table.view.clicked.emit(widget.table.view.model().index(1, 0))
    place = np.rint(layer.world_to_data(viewer.scene.camera.center[-2:])).astype(int)
    assert layer.selected_label == layer.data[*place] == 17


def test_measure_names_the_channels_of_a_file_as_the_command_does(viewer, dock, qtbot, tmp_path):
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}}
    tifffile.imwrite(tmp_path / "well.ome.tif", np.ones((2, 40, 60), np.uint8), metadata=metadata)
    viewer.open(tmp_path / "well.ome.tif", plugin="napari-segscope")
    viewer.add_labels(pieces())
    table = dock("measure").table
    qtbot.waitUntil(lambda: not table.busy, timeout=120_000)
    assert {"mean_DAPI", "mean_GFP"} <= set(table.frame)


def test_measure_says_when_the_labels_are_not_on_the_image(viewer, dock):
    image = viewer.add_image(np.zeros((9, 9)))
    viewer.add_labels(pieces())
    widget = dock("measure")
    widget.images.value = [image]
    assert "choose one made on this image" in widget.note.text()
