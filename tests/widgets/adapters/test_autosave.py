import subprocess
import sys
import zipfile

import dask.array as da
import numpy as np
import pytest
import zarr
from napari.components import ViewerModel
from napari.layers import Labels

from napari_segscope import io
from napari_segscope.annotation import Corrections
from napari_segscope.core import lazy
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.io.autosave import AutosaveStore
from napari_segscope.widgets.adapters import autosave, layers
from napari_segscope.widgets.adapters.autosave import copy_of, enable_autosave, layer_of
from napari_segscope.widgets.adapters.class_style import classes_of, style_of
from napari_segscope.widgets.adapters.record import LayerRecord, record_of

PAINT_UNTIL_KILLED = """
import numpy as np
from napari.components import ViewerModel
from qtpy.QtCore import QCoreApplication, QTimer
from napari_segscope.widgets.adapters.autosave import enable_autosave

app, viewer = QCoreApplication([]), ViewerModel()
enable_autosave(viewer)
layer = viewer.add_labels(np.zeros((40, 60), np.uint8), name="cells", scale=(2, 3), units="mm")
layer.paint((10, 10), 7)
timer = QTimer()
timer.timeout.connect(lambda: layer.paint((30, 50), np.random.randint(1, 5)))
timer.start(50)
app.exec()
"""


@pytest.fixture
def model(qapp, tmp_path, monkeypatch):
    """A protected viewer without a window, whose copies go to a folder of the test."""
    monkeypatch.setattr(autosave, "AutosaveStore", lambda: AutosaveStore(tmp_path))
    viewer = ViewerModel()
    assert enable_autosave(viewer) is enable_autosave(viewer)
    yield viewer
    viewer.layers.clear()


def saved(viewer):
    enable_autosave(viewer).flush()
    paths = sorted(enable_autosave(viewer).store.folder.glob("*.npz"))
    return [dict(np.load(path))["labels"] for path in paths]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the data folder with XDG_DATA_HOME")
def test_a_killed_process_is_offered_for_restoring(viewer, dock, qtbot, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(enable_autosave(viewer), "store", AutosaveStore())
    offer = dock("annotate").restore_offer
    with subprocess.Popen([sys.executable, "-c", PAINT_UNTIL_KILLED]) as painter:
        try:
            copies = "napari-segscope/autosave/*/*.npz"
            qtbot.waitUntil(lambda: any(tmp_path.glob(copies)), timeout=300_000)
            offer.list_sessions()
            assert offer.native.isHidden()
        finally:
            painter.kill()
    offer.list_sessions()
    assert not offer.native.isHidden()
    offer.restore_button.click()
    layer = viewer.layers["cells"]
    assert layer.data[10, 10] == 7
    assert (layers.spacing(layer), layers.length_unit(layer)) == ((2, 3), "mm")
    assert offer.native.isHidden()


def test_only_edited_layers_are_saved_and_undo_counts(model):
    model.add_labels(np.ones((4, 20, 20), np.uint8))
    layer = model.add_labels(np.zeros((4, 20, 20), np.uint8))
    assert saved(model) == []
    layer.paint((1, 5, 5), 3)
    assert saved(model)[0].max() == 3
    layer.undo()
    assert saved(model)[0].max() == 0


def test_undo_counts_on_a_flat_layer_after_moving_through_a_volume(model):
    model.add_image(np.zeros((4, 20, 20)))
    layer = model.add_labels(np.zeros((20, 20), np.uint8))
    layer.paint((5, 5), 3)
    model.dims.set_point(0, 3)
    saved(model)
    layer.undo()
    assert saved(model)[0].max() == 0


def test_stepping_through_slices_saves_nothing(model, monkeypatch):
    model.add_labels(np.zeros((4, 20, 20), np.uint8)).paint((1, 5, 5), 3)
    saved(model)
    writes = []
    monkeypatch.setattr(enable_autosave(model).store, "save", lambda *each: writes.append(each))
    model.dims.set_point(0, 3)
    saved(model)
    assert writes == []


def test_a_copy_outlives_its_layer_but_not_a_real_save(model):
    for label in (1, 2):
        model.add_labels(np.zeros((20, 20), np.uint8)).paint((5, 5), label)
    model.layers.pop(0)
    assert [each.max() for each in saved(model)] == [1, 2]
    autosave.note_saved(model.layers[0].data)
    assert [each.max() for each in saved(model)] == [1]


def test_a_saved_layer_gets_a_new_copy_from_an_edit_but_not_from_a_redraw(model):
    layer = model.add_labels(np.zeros((20, 20), np.uint8))
    layer.paint((5, 5), 1)
    autosave.note_saved(layer.data)
    layer.refresh()
    assert saved(model) == []
    layer.undo()
    assert len(saved(model)) == 1


def test_a_failure_is_told_once_and_tried_again(model, monkeypatch, tmp_path):
    warnings = []
    monkeypatch.setattr(autosave, "show_warning", warnings.append)
    obstacle = enable_autosave(model).store.folder
    obstacle.touch()
    model.add_labels(np.zeros((20, 20), np.uint8)).paint((5, 5), 1)
    assert saved(model) == saved(model) == []
    assert len(warnings) == 1
    obstacle.unlink()
    assert len(saved(model)) == 1


@pytest.mark.parametrize("label", [3, 70_000])
def test_a_copy_keeps_place_classes_and_corrections_but_no_header(tmp_path, label):
    layer = Labels(
        np.full((3, 4, 5), label, np.uint32),
        scale=(3, -0.5, 0.5),
        translate=(1, 2, 3),
        rotate=20,
        affine=np.diag([2.0, 1, 1, 1]),
        units="um",
        axis_labels=("a", "b", "c"),
        metadata={"PatientName": "Doe^Jane", **LayerRecord(Kind.OBJECTS).metadata()},
        **style_of({label: LabelClass("Zellkörper", (1, 2, 3))}),
    )
    record_of(layer).edits.corrections = Corrections(np.ones((3, 4, 5), np.uint32))
    first, second = AutosaveStore(tmp_path), AutosaveStore(tmp_path)
    first.save("a", copy_of(layer))
    with zipfile.ZipFile(first.folder / "a.npz") as file:
        text = file.read("description.npy")
    assert "Zellk".encode("utf-32-le") in text
    assert "Doe".encode("utf-32-le") not in text
    first.close()
    restored = layer_of(second.adopt(*second.leftovers())[0]["a"])
    np.testing.assert_allclose(layers.index_to_world(restored), layers.index_to_world(layer))
    assert (restored.units, restored.axis_labels) == (layer.units, layer.axis_labels)
    assert classes_of(restored) == {label: ("Zellkörper", (1, 2, 3))}
    assert record_of(restored).kind is Kind.OBJECTS
    assert record_of(restored).edits.corrections.corrected(restored.data).all()


def restored(viewer):
    keeper = enable_autosave(viewer)
    keeper.flush()
    keeper.store.close()
    later = AutosaveStore(keeper.store.root)
    [copy] = later.adopt(*later.leftovers())[0].values()
    return layer_of(copy)


@pytest.mark.parametrize("is_huge", [False, True])
@pytest.mark.parametrize("storage", ["dask", "zarr", "OME-Zarr"])
def test_labels_that_are_not_in_memory_are_saved(
    model, tmp_path_factory, monkeypatch, storage, is_huge
):
    monkeypatch.setattr(lazy, "TILE_VALUES", 100 if is_huge else lazy.TILE_VALUES)
    data = np.zeros((3, 600, 40), np.uint16)
    data[0, :9, :9] = 4
    if storage == "OME-Zarr":
        io.write_labels(path := tmp_path_factory.mktemp("labels") / "a.zarr", data)
        [layer] = model.open(path, plugin="napari-segscope")
    else:
        layer = model.add_labels(
            da.from_array(data, 100) if storage == "dask" else zarr.array(data)
        )
    layer.paint((1, 512, 20), 7)
    back = np.asarray(restored(model).data)
    np.testing.assert_array_equal(back[1], layer.data[1])
    assert back[1, 510:515, 20].tolist() == [7] * 5
    assert back[0, 0, 0] == 4 or (is_huge and storage != "OME-Zarr")


def test_multiscale_labels_are_saved(model):
    layer = model.add_labels([np.zeros((n, n), np.uint8) for n in (64, 32)], multiscale=True)
    layer.data[0][5, 5] = 7
    enable_autosave(model).mark_edited(layer)
    assert restored(model).data[5, 5] == 7


def test_a_mask_painted_before_any_dock_opened_is_saved(qapp, tmp_path, monkeypatch):
    monkeypatch.setattr(autosave, "AutosaveStore", lambda: AutosaveStore(tmp_path))
    viewer = ViewerModel()
    viewer.add_labels(np.zeros((20, 20), np.uint8))
    viewer.add_labels(np.zeros((20, 20), np.uint8)).paint((5, 5), 3)
    assert restored(viewer).data[5, 5] == 3
