import numpy as np
import pandas as pd
import pytest
import tifffile
from qtpy.QtCore import QPoint, Qt

from napari_segscope import metrics
from napari_segscope.study.evaluation.figures import points_of


def bar(length):
    labels = np.zeros((12, 24, 32), np.uint8)
    labels[8:11, 4:12, 2 : 2 + length] = 1
    return labels


@pytest.fixture
def widget(dock, qtbot, tmp_path):
    for folder, extra in (("truth", 0), ("near", 1), ("far", 8)):
        (tmp_path / folder).mkdir()
        for length in (4, 9, 20):
            path = tmp_path / folder / f"c{length}.tif"
            tifffile.imwrite(path, bar(length + extra), photometric="minisblack")
    (tmp_path / "far" / "c20.tif").unlink()
    widget = dock("evaluate")
    folders = widget.folders
    folders.method.paths = [tmp_path / "near"]
    folders.add_button.click()
    folders.method.paths = [tmp_path / "far"]
    folders.truth.paths = [tmp_path / "truth"]
    folders.metrics.value = "dice, hausdorff"
    folders.run_bar.button.click()
    qtbot.waitUntil(lambda: not folders.busy, timeout=300_000)
    return widget


def click(widget, qtbot, method, case):
    results = widget.folders.study.results
    point = points_of(results, results.keys[0]).set_index(["method", "case"]).loc[method, case]
    plot = widget.folders.plot
    x, y = plot.figure.axes[0].transData.transform((point["x"], point["value"]))
    ratio = plot.canvas.device_pixel_ratio
    place = QPoint(round(x / ratio), round(plot.canvas.height() - y / ratio))
    qtbot.mouseClick(plot.canvas, Qt.MouseButton.LeftButton, pos=place)
    qtbot.waitUntil(
        lambda: not (widget.folders.busy or widget.run_bar.worker.busy), timeout=300_000
    )
    return point["value"]


def test_a_click_opens_the_case_with_its_errors_and_keeps_painted_ones(widget, viewer, qtbot):
    value = click(widget, qtbot, "far", "c9")
    errors = viewer.layers["c9 far errors"]
    np.testing.assert_array_equal(errors.data, metrics.error_map(bar(17), bar(9)))
    assert errors.data[viewer.dims.current_step[0]].any()
    assert widget.table.frame["value"][0] == pytest.approx(value) == pytest.approx(18 / 26)
    assert widget.folders.case_note.text().startswith("Dice: 0.6923. Opened c9 of far. In the")

    click(widget, qtbot, "far", "c20")
    assert [layer.name for layer in viewer.layers] == ["c20 reference", "c20 far", "c20 far errors"]
    assert "no labels" in widget.folders.case_note.text()

    painted = viewer.layers["c20 far"]
    painted.paint((9, 8, 8), 1)
    click(widget, qtbot, "near", "c4")
    assert painted in viewer.layers
    assert viewer.layers["c4 near errors"].visible


def test_what_is_shown_is_saved_and_goes_when_a_folder_changes(widget, qtbot, tmp_path):
    folders = widget.folders
    folders.save(tmp_path / "scores")
    qtbot.waitUntil(lambda: not folders.busy, timeout=300_000)
    saved = pd.read_csv(tmp_path / "scores" / "summary.csv")
    np.testing.assert_allclose(folders.summary.frame["mean"], saved["mean"][:2])
    assert "far has no file for 1 of the cases: c20" in folders.description.text()

    folders.truth.paths = [tmp_path / "near"]
    assert folders.study is None
    assert not folders.summary.isVisibleTo(folders)


def test_a_case_that_changed_after_it_was_scored_says_so(widget, qtbot, tmp_path):
    tifffile.imwrite(tmp_path / "far" / "c9.tif", bar(9), photometric="minisblack")
    click(widget, qtbot, "far", "c9")
    assert "have changed since they were scored" in widget.folders.case_note.text()
