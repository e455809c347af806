import numpy as np
import pandas as pd
from qtpy.QtWidgets import QApplication

from napari_segscope.widgets.base.dock import find_widget
from napari_segscope.widgets.files import open_path
from napari_segscope.widgets.model.object_source import source_of
from napari_segscope.widgets.start.offers import CELL_TABLE, JOBS, offers
from napari_segscope.widgets.start.viewer_state import describe_layers, find_focused_layers
from tests.channels import SPOT_COUNTS, counts_by_place, field, write_sites

JOB = next(job for job in JOBS if job.first is CELL_TABLE)


def settled(qtbot, widget):
    qtbot.waitUntil(lambda: not (widget.table.busy or widget._watch.busy), timeout=120_000)
    return widget.table.frame


def next_step(viewer, start):
    return offers(describe_layers(find_focused_layers(viewer, start.dispatcher.study)))[0]


def test_from_start_to_a_reviewed_folder(viewer, dock, run, qtbot, tmp_path):
    start = dock("start")
    start.begin(JOB, write_sites(tmp_path / "images"))
    widget = find_widget(viewer, "cells_and_spots")
    assert [choice.current_choice for choice in widget.channels.values()] == [
        "DAPI",
        "actin",
        "FISH",
    ]
    run(widget)
    table = settled(qtbot, widget)
    assert counts_by_place(table) == SPOT_COUNTS
    assert all(each.layer.visible for each in widget.outputs.values())

    start.take(next_step(viewer, start))
    batch = find_widget(viewer, "batch")
    assert run(batch).startswith("2 segmented.")
    saved = pd.read_csv(batch.summary.cells_path).query("input == 'site1'")
    np.testing.assert_allclose(saved[table.columns], table)

    batch.review()
    review = find_widget(viewer, "review")
    qtbot.waitUntil(lambda: review.session is not None and not review.busy, timeout=120_000)
    editor = review.session.editor
    assert len(editor.layers) == 6
    editor.judge("accepted")
    review.finish()


def test_the_table_follows_each_layer(viewer, dock, run, qtbot):
    viewer.add_image(field(), channel_axis=0, name=["DAPI", "actin", "FISH"])
    widget = dock("cells_and_spots")
    run(widget)
    spots = widget.outputs["spots"].layer
    spots.fill(tuple(np.argwhere(spots.data == 1)[0]), 0)
    assert settled(qtbot, widget)["spots"].sum() == sum(SPOT_COUNTS) - 1
    viewer.layers.remove(spots)
    assert "spots" not in settled(qtbot, widget)
    viewer.layers.remove("actin")
    assert widget.table.isHidden()


def test_a_click_adds_to_each_layer_from_its_own_channel(viewer, dock, run):
    images = viewer.add_image(field(), channel_axis=0, name=["DAPI", "actin", "FISH"])
    widget = dock("cells_and_spots")
    run(widget)
    for output, image in zip(widget.outputs.values(), images, strict=True):
        source = source_of(output.layer, image, viewer.layers)
        np.testing.assert_array_equal(source.images[0].pixels, image.data)
    assert source_of(widget.outputs["cells"].layer, images[1], viewer.layers).method == "grow_cells"


def test_copy_as_python_gives_the_same_labels_for_colours_with_a_size(viewer, dock, run):
    colours = (np.moveaxis(field()[::-1], 0, -1) // 5).astype(np.uint8)
    viewer.add_image(colours, scale=(0.5, 0.5), units="um")
    widget = dock("cells_and_spots")
    widget.channels["spots"].value = 0
    widget.forms["spots"]["size"].value = 2.0
    run(widget)
    widget.copy_as_python()
    scope = {"viewer": viewer}
    exec(QApplication.clipboard().text(), scope)
    assert scope["result"].kept["spots"].labels.max() == sum(SPOT_COUNTS)
    np.testing.assert_array_equal(scope["result"].labels, widget.outputs["nuclei"].layer.data)


def test_files_opened_one_by_one_reach_batch_by_their_channels(viewer, dock, run, tmp_path):
    for path in sorted(write_sites(tmp_path).glob("site1*"), reverse=True):
        open_path(viewer, path)
    start = dock("start")
    assert next_step(viewer, start) is CELL_TABLE
    widget = dock("cells_and_spots")
    widget.open_batch()
    assert [step.channel for step in dock("batch").recipe().steps] == ["DAPI", "actin", "FISH"]


def test_a_method_tried_on_one_file_runs_on_that_channel(viewer, dock, tmp_path):
    open_path(viewer, write_sites(tmp_path) / "site1_FISH.tif")
    dock("spots")._open_batch()
    assert dock("batch").recipe().main.channel == "FISH"


def test_start_asks_where_names_allow_both(viewer, dock, tmp_path):
    start = dock("start")
    start.begin(JOB, write_sites(tmp_path, names=("d0", "d1")))
    assert not viewer.layers
    assert "site1_d0.tif and site1_d1.tif" in start.note.text()
    start.dispatcher.question.join_button.click()
    assert [layer.name for layer in viewer.layers] == ["site1 d0", "site1 d1"]


def test_batch_asks_too(dock, run, qtbot, tmp_path):
    batch = dock("batch")
    batch.method.value = "threshold"
    batch.inputs.paths = [write_sites(tmp_path / "images", names=("d0", "d1"))]
    batch.out.paths = [tmp_path / "out"]
    assert run(batch, fails=True).endswith("or separate images?")
    batch.run_bar.question.apart_button.click()
    qtbot.waitUntil(lambda: batch.summary is not None, timeout=120_000)
    assert batch.summary.sentence == "4 segmented."
