import base64
import gc
import re
import threading
import weakref
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from qtpy.QtCore import QTimer

from napari_segscope import io
from napari_segscope.io.dicom.series import Series
from napari_segscope.study.batch import Batch
from napari_segscope.study.review import Review
from napari_segscope.widgets.adapters.class_style import colour_of
from napari_segscope.widgets.base.dock import PLUGIN, find_widget
from support import made
from tests.study.folders import discs, pictures


def test_a_session_saves_by_itself_and_opens_where_it_was(reviewer, qtbot):
    pictures(reviewer.images, 4, reviewer.out)
    (reviewer.images / "cell2.tif").write_text("no picture")
    reviewer.open()
    assert reviewer.names == ["cell1", "cell1_labels"]
    autosave = reviewer.widget.autosave
    autosave.flush()
    copies = set(autosave.store.folder.glob("*.npz"))  # of other tests
    reviewer.labels.paint((2, 2), 9)
    reviewer.wait()
    assert np.array(Image.open(reviewer.out / "cell1_masks.png"))[2, 2] == 9
    reviewer.labels.undo()
    reviewer.labels.paint((44, 2), 8)
    gone = weakref.ref(reviewer.labels.data)
    reviewer.widget.remark.setText("one added")
    reviewer.key("y")  # at once, before that stroke is due to be saved
    assert reviewer.names == ["cell3", "cell3_labels"]
    assert reviewer.labels.name == "cell3_labels"
    reviewer.wait()
    saved = np.array(Image.open(reviewer.out / "cell1_masks.png"))
    assert (saved[2, 2], saved[44, 2]) == (0, 8)
    reviewer.press("r")
    assert [status for status, _ in reviewer.rows.values()] == [
        "accepted",
        "broken",
        "rejected",
        "",
    ]
    qtbot.waitUntil(lambda: (gc.collect(), gone() is None)[1])  # a thread may still be ending
    reviewer.labels.paint((2, 2), 5)
    reviewer.close()
    subjects = pd.read_csv(reviewer.out / "segscope_subjects.csv")
    assert subjects["status"].tolist() == ["accepted", "broken", "rejected", "open"]
    autosave.flush()
    assert set(autosave.store.folder.glob("*.npz")) == copies

    reviewer.viewer.layers.clear()
    reviewer.widget = reviewer.dock("review")
    reviewer.wait()
    assert reviewer.names == ["cell4", "cell4_labels"]
    assert reviewer.labels.data[2, 2] == 5
    assert reviewer.rows["cell1"] == ("accepted", "one added; corrected")
    reviewer.widget.start_again()
    reviewer.wait()
    np.testing.assert_array_equal(Image.open(reviewer.out / "cell4_masks.png"), discs(4)[1])


def test_what_somebody_else_has_open_is_passed_over(reviewer):
    pictures(reviewer.images, 3, reviewer.out)
    with Review(reviewer.images, reviewer.out).hold("cell1"):
        reviewer.open()
        assert reviewer.names[0] == "cell2"
        assert "Somebody else has cell1 open" in reviewer.widget.note.text()
    theirs = np.full((48, 64), 4, np.uint16)  # saved after it was read ahead
    Image.fromarray(theirs).save(reviewer.out / "cell3_masks.png")
    reviewer.viewer.layers.selection.active = reviewer.viewer.layers["cell2"]
    reviewer.press("y")
    np.testing.assert_array_equal(reviewer.labels.data, theirs)


def test_scribbles_on_blank_labels_are_saved_and_go_on(reviewer):
    pictures(reviewer.images, 2)
    reviewer.open()
    reviewer.press("q")
    strokes = reviewer.viewer.layers.selection.active
    strokes.paint((12, 12), 2)
    strokes.paint((40, 55), 1)
    reviewer.wait()
    reviewer.wait()
    made_here = reviewer.labels.data.copy()
    assert (made_here[12, 12], made_here[40, 55]) == (2, 0)
    reviewer.press("y")
    saved = io.read(reviewer.out / "cell1_labels.tif")
    np.testing.assert_array_equal(saved.data, made_here)
    assert reviewer.annotate.toolbox.current.name == "Scribble"
    assert reviewer.labels.data[34, 28] == 2  # what was taught carries on
    reviewer.widget.step(-1)
    reviewer.wait()
    assert reviewer.names == ["cell1", "cell1_labels", "cell1_scribbles"]
    reviewer.viewer.layers["cell1_scribbles"].paint((14, 44), 3)
    reviewer.wait()
    reviewer.wait()
    assert io.read(reviewer.out / "cell1_labels.tif").data[14, 44] == 3


def test_a_methods_labels_replace_the_file_only_when_accepted(reviewer, run):
    pictures(reviewer.images, 2, reviewer.out)
    reviewer.open()
    path, first = reviewer.out / "cell1_masks.png", discs(1)[1]
    for leave in (lambda: reviewer.widget.step(1), lambda: reviewer.key("y")):
        np.testing.assert_array_equal(Image.open(path), first)
        reviewer.widget.case_list.chosen.emit("cell1")
        reviewer.wait()
        run(method := reviewer.dock("threshold"))
        result = method.output.layer.data
        reviewer.wait()
        assert "Accept saves" in reviewer.widget.saving.text()
        leave()
        reviewer.wait()
        assert reviewer.names == ["cell2", "cell2_labels"]
    np.testing.assert_array_equal(Image.open(path), result)


def test_a_row_of_batch_opens_a_scan_with_its_doubt(reviewer, run):
    reviewer.images.mkdir()
    turned = np.array([[0, 0, -2, 5], [1, 0, 0, 0], [0, -1, 0, 9], [0, 0, 0, 1]])
    for name in "ab":
        made.nifti(reviewer.images / f"{name}.nii.gz", turned)
    batch = reviewer.dock("batch")
    batch.inputs.paths, batch.out.paths, batch.method.value = (
        [reviewer.images],
        [reviewer.out],
        "fcm",
    )
    run(batch)
    batch.table.row_chosen.emit({"input": "b"})
    reviewer.widget = find_widget(reviewer.viewer, "review")
    reviewer.wait()
    assert reviewer.names == ["b", "b_labels"]
    reviewer.press("u")
    assert reviewer.viewer.layers[-1].data.max() > 0.5
    before = io.read(reviewer.out / "b_labels.nii.gz")
    image = reviewer.viewer.layers["b"].data
    reviewer.labels.data_setitem(np.nonzero(image == image.max()), 9)
    reviewer.press("y")
    after, pixels = (
        io.read(reviewer.out / "b_labels.nii.gz"),
        io.read(reviewer.images / "b.nii.gz").data,
    )
    np.testing.assert_array_equal(after.data, np.where(pixels == pixels.max(), 9, before.data))
    np.testing.assert_array_equal(after.affine, before.affine)
    assert reviewer.names == ["a", "a_labels"]


def test_the_most_suspect_come_first_and_the_accepted_are_exported(reviewer, tmp_path):
    pictures(reviewer.images, 6)
    noisy = np.random.default_rng(0).normal(discs(5)[0], 25).clip(0, 255)
    Image.fromarray(noisy.astype(np.uint8)).save(reviewer.images / "cell5.tif")
    Batch(io.Recipe("threshold"), reviewer.images, reviewer.out).run()
    reviewer.open()
    reviewer.widget.order.value = "suspect"
    reviewer.wait()
    assert next(iter(reviewer.rows.items())) == ("cell5", ("", "high noise"))
    reviewer.key("y")
    reviewer.widget.export_panel.accepted_only.value = True
    reviewer.widget.export_panel.folder.paths = [tmp_path / "set"]
    reviewer.widget.export_panel.run()
    reviewer.wait()
    assert [path.name for path in (tmp_path / "set/masks").iterdir()] == ["cell5.tif"]


def test_each_image_opens_whole_and_on_its_labels(reviewer, viewer):
    for folder in (reviewer.images, reviewer.out):
        folder.mkdir()
    for name, shape, top in (("a", (20, 30, 40), 1), ("b", (20, 90, 50), 15)):
        labels = np.zeros(shape, np.uint8)
        labels[top : top + 3, 2:8, 2:8] = 1
        options = {"imagej": True, "metadata": {"axes": "ZYX"}}
        tifffile.imwrite(reviewer.images / f"{name}.tif", labels * 99 + 7, **options)
        tifffile.imwrite(reviewer.out / f"{name}_masks.tif", labels, **options)
    reviewer.open()
    assert viewer.dims.point[0] == 2
    camera = viewer.scene.camera
    camera.center, camera.zoom = (29, 39), 80
    reviewer.press("y")
    assert viewer.dims.point[0] == 16
    assert camera.center[-2:] == (44.5, 24.5)
    assert 0.8 < max(camera.zoom * np.array([90, 50]) / viewer.canvas.size) < 1


def test_the_table_shows_each_verdict_and_the_export_its_message(reviewer, qtbot):
    pictures(reviewer.images, 2, reviewer.out)
    reviewer.open()
    reviewer.press("r")
    widget = reviewer.widget
    widget.show_table()
    reviewer.wait()
    assert [widget.table.view.model().index(0, at).data() for at in (0, 1)] == ["cell1", "rejected"]
    scrolled = []
    widget.scroll_to = scrolled.append
    widget.export_panel.run()
    reviewer.wait()
    assert "Exported 1" in scrolled[-1].note.text()


def test_scribbling_on_a_taught_image_shows_and_saves_its_labels(reviewer, viewer, dock, qtbot):
    pictures(reviewer.images, 2, reviewer.out)
    viewer.open(reviewer.images / "cell1.tif", plugin=PLUGIN)
    annotate = dock("annotate")
    annotate.begin_with("Scribble")
    strokes, taught = annotate.session.ensure_pair()
    strokes.paint((12, 12), 2)
    strokes.paint((40, 55), 1)
    qtbot.waitUntil(lambda: bool(taught.data.any()), timeout=300_000)
    reviewer.open()
    reviewer.press("q")
    assert [each for each in viewer.layers if each.visible][1:] == [taught, strokes]
    strokes.paint((34, 28), 3)
    reviewer.wait()
    reviewer.wait()
    reviewer.press("y")
    assert taught.data[34, 28] == 3
    np.testing.assert_array_equal(Image.open(reviewer.out / "cell1_masks.png"), taught.data)
    assert reviewer.names == ["cell1", "cell2", "cell2_labels"]


@pytest.mark.parametrize("method", ["objects", "threshold"])
def test_a_label_has_one_colour_in_review_the_report_and_its_file(reviewer, viewer, method):
    pictures(reviewer.images, 1)
    Batch(io.Recipe(method), reviewer.images, reviewer.out).run()
    reviewer.open()
    reviewer.labels.new_colormap()
    reviewer.labels.paint((42, 55), 9)
    reviewer.press("y")
    shown = {each: colour_of(reviewer.labels, each) for each in np.unique(reviewer.labels.data)[1:]}
    reviewer.close()
    [reopened] = viewer.open(reviewer.out / "cell1_labels.tif", plugin=PLUGIN)
    page = (reviewer.out / "segscope_report.html").read_text()
    thumbnail = Image.open(BytesIO(base64.b64decode(re.search(r"base64,([^\"']+)", page)[1])))
    pixels = np.array(thumbnail.convert("RGB"), int).reshape(-1, 3)
    for label, colour in shown.items():
        assert colour_of(reopened, label) == colour
        assert np.abs(pixels - colour).max(axis=1).min() < 26  # an outline is a tenth image


def test_the_window_works_while_a_dicom_folder_is_read(viewer, tmp_path, monkeypatch):
    made.series(tmp_path)
    has_ticked, read = threading.Event(), Series.read_layers

    def after_a_tick(series):
        has_ticked.clear()
        assert has_ticked.wait(30)
        return read(series)

    monkeypatch.setattr(Series, "read_layers", after_a_tick)
    timer = QTimer()
    timer.timeout.connect(has_ticked.set)
    timer.start(5)
    [layer] = viewer.open(tmp_path, plugin="napari-segscope")
    timer.stop()
    assert layer.data.size == made.voxels().size
