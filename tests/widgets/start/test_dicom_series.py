"""A slice opens its series, and a folder of several series offers the choice."""

import pytest
from qtpy.QtWidgets import QApplication, QFileDialog, QPushButton

from napari_segscope.widgets.adapters import open_series
from napari_segscope.widgets.base.dock import PLUGIN
from napari_segscope.widgets.panels.series_dialog import SeriesDialog
from napari_segscope.widgets.start.offers import JOBS
from support import made

_, _, TUMOUR, NUCLEI, *_ = JOBS


def test_many_slices_open_each_series_once(viewer, tmp_path):
    first = made.series(tmp_path, number=1)
    second = made.series(tmp_path, number=2)
    viewer.open([*first, *second[2:4]], plugin=PLUGIN)
    assert [layer.data.shape for layer in viewer.layers] == [made.SHAPE] * 2
    viewer.layers.clear()
    assert len(viewer.open(first[3], plugin=PLUGIN)) == 1


def test_a_slice_of_an_open_series_shows_it_and_says_so_once(viewer, tmp_path, monkeypatch):
    files = made.series(tmp_path)
    said = []
    monkeypatch.setattr(open_series, "show_info", said.append)
    monkeypatch.setattr(open_series, "monotonic", lambda: 0)
    (layer,) = viewer.open(files, plugin=PLUGIN)
    assert not said
    layer.visible = False
    monkeypatch.setattr(open_series, "monotonic", lambda: 60)
    viewer.open(files[1:4], plugin=PLUGIN)
    assert said == [f"That slice's series is open already, as {layer.name!r}."]
    assert layer.visible


def test_a_segmentation_beside_its_slices_opens_as_labels(viewer, real_data):
    (layer,) = viewer.open(real_data.folder() / "faults/dicom/two_seg.dcm", plugin=PLUGIN)
    assert layer.data.max() == 2


def test_the_tumour_job_takes_a_slice_or_a_folder(viewer, dock, tmp_path, monkeypatch):
    files = made.series(tmp_path)
    start = dock("start")
    card = start.jobs.buttons[TUMOUR.title]
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(files[2]), ""))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    for way in (card, card.findChild(QPushButton)):
        viewer.layers.clear()
        way.click()
        assert (viewer.layers[0].data.shape, start.steps.current) == (made.SHAPE, "annotate")


@pytest.mark.parametrize("job", [TUMOUR, NUCLEI])
def test_a_job_waits_for_the_choice_of_series(viewer, dock, tmp_path, job):
    made.series(tmp_path, number=1)
    made.series(tmp_path, made.voxels()[:5], number=2)
    start = dock("start")
    start.begin(job, tmp_path)
    assert (len(viewer.layers), start.steps.current) == (0, None)
    windows = QApplication.topLevelWidgets()
    (dialog,) = (each for each in windows if isinstance(each, SeriesDialog) and each.isVisible())
    dialog.choices.setCurrentItem(dialog.rows[1])
    dialog.accept()
    assert (len(viewer.layers[0].data), start.steps.current) == (5, job.first.entry_name)
