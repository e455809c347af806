"""DICOM SEG, STL and the Surface layer, from the window."""

import numpy as np
import pydicom
import pytest
import trimesh
from napari.layers import Surface
from qtpy.QtWidgets import QFileDialog

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.source_files import own_file
from napari_segscope.widgets.base.dock import find_widget
from napari_segscope.widgets.base.save_button import ask_to_save_layer
from napari_segscope.widgets.files import open_path
from napari_segscope.widgets.writers import write_seg_layer, write_stl_layer
from support import made

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def highdicom():
    pytest.importorskip("highdicom", reason="it has no wheels for Python 3.14")


class Dialogs:
    """Accepts each save dialog under `name`, as the type whose text holds `file_type`."""

    def __init__(self, monkeypatch):
        self.name = ""
        self.file_type = ""
        self.title = ""
        self.types = []
        monkeypatch.setattr(QFileDialog, "exec", lambda dialog: self._accept(dialog))

    def _accept(self, dialog):
        self.title = dialog.windowTitle()
        self.types = dialog.nameFilters()
        if self.file_type:
            (chosen,) = (each for each in self.types if self.file_type in each)
            dialog.selectNameFilter(chosen)
            dialog.filterSelected.emit(chosen)
        if self.name:
            dialog.selectFile(self.name)
        return True


@pytest.fixture
def dialogs(monkeypatch):
    return Dialogs(monkeypatch)


def opened_series(viewer, folder, study="1.2.5"):
    made.series(folder, StudyInstanceUID=study, FrameOfReferenceUID="1.2.6")
    return open_path(viewer, folder)[0]


def painted(viewer, image):
    """A layer such as napari's button makes, which marks the bright voxels."""
    labels = (np.asarray(image.data) > 500).astype(np.uint8)
    return viewer.add_labels(labels, name="tumour", **layers.placement(image))


def save(viewer, layer):
    return ask_to_save_layer(viewer.window._qt_window, viewer, layer)


@pytest.mark.usefixtures("highdicom")
@pytest.mark.parametrize(
    ("name", "file_type"), [("tumour.dcm", ""), ("tumour", "SEG"), ("", "SEG")]
)
def test_the_dialog_offers_a_seg_and_says_what_it_carries(
    viewer, tmp_path, dialogs, name, file_type
):
    layer = painted(viewer, opened_series(viewer, tmp_path / "exam"))
    dialogs.name = name
    dialogs.file_type = file_type
    assert save(viewer, layer) == tmp_path / "tumour.dcm"
    assert "patient's and the study's identity" in dialogs.title
    assert "patient and study identity (*.dcm)" in dialogs.types[1]
    series = io.read(tmp_path / "exam")
    np.testing.assert_array_equal(
        io.read_aligned(tmp_path / "tumour.dcm", series), series.data > 500
    )
    assert pydicom.dcmread(tmp_path / "tumour.dcm").PatientID == made.PERSONAL["PatientID"]
    assert own_file(layer) is None


@pytest.mark.usefixtures("highdicom")
def test_a_result_knows_its_series_after_the_image_is_closed(viewer, tmp_path, dock, run, dialogs):
    image = opened_series(viewer, tmp_path / "exam")
    widget = dock("kmeans")
    run(widget)
    viewer.layers.remove(image)
    opened_series(viewer, tmp_path / "other", study="1.2.7").data += 1
    dialogs.name = str(tmp_path / "a.dcm")
    widget.table.save_button.click()
    assert "identity" in widget.table.note.text()
    assert pydicom.dcmread(tmp_path / "a.dcm").StudyInstanceUID == "1.2.5"


@pytest.mark.usefixtures("highdicom")
def test_labels_of_a_radiograph_are_saved_as_a_seg(viewer, tmp_path, dialogs):
    file = made.dicom(tmp_path / "chest.dcm", made.voxels()[0], StudyInstanceUID="1.2.5")
    layer = painted(viewer, open_path(viewer, file)[0])
    dialogs.file_type = "SEG"
    np.testing.assert_array_equal(io.read(save(viewer, layer)).data, layer.data)


@pytest.mark.usefixtures("highdicom")
def test_a_seg_belongs_to_the_series_that_it_names(viewer, tmp_path, dialogs):
    own = opened_series(viewer, tmp_path / "first")
    dialogs.name = "a.dcm"
    layer = painted(viewer, own)
    path = save(viewer, layer)
    viewer.layers.remove(layer)
    made.series(tmp_path / "second", made.voxels()[::-1], FrameOfReferenceUID="1.2.6")
    open_path(viewer, tmp_path / "second")
    (reopened,) = open_path(viewer, path)
    assert lineage.image_of(reopened, viewer.layers) is own


def test_labels_that_fit_two_studies_are_given_to_neither(viewer, tmp_path, dialogs):
    opened_series(viewer, tmp_path / "first")
    layer = painted(viewer, opened_series(viewer, tmp_path / "second", study="1.2.7"))
    dialogs.name = "a.dcm"
    with pytest.raises(SegscopeError, match="different studies"):
        save(viewer, layer)


@pytest.mark.parametrize(
    ("name", "cause"), [("a.dcm", "needs the DICOM series"), ("a.mha", "cannot be saved as a.mha")]
)
def test_an_ending_that_cannot_be_written_gets_a_sentence(viewer, tmp_path, dialogs, name, cause):
    layer = painted(viewer, open_path(viewer, made.nifti(tmp_path / "t1.nii"))[0])
    dialogs.name = name
    with pytest.raises(SegscopeError, match=cause):
        save(viewer, layer)
    assert "SEG" not in "".join(dialogs.types)
    assert [each.name for each in tmp_path.iterdir()] == ["t1.nii"]


@pytest.mark.usefixtures("highdicom")
def test_naparis_own_saving_writes_both(viewer, tmp_path):
    layer = painted(viewer, opened_series(viewer, tmp_path / "exam"))
    data, meta, _ = layer.as_layer_data_tuple()
    assert write_seg_layer(str(tmp_path / "a"), data, meta) == [str(tmp_path / "a.dcm")]
    assert write_stl_layer(str(tmp_path / "a"), data, meta) == [str(tmp_path / "a.stl")]
    for name in ("b.dcm", "b.stl"):
        viewer.layers.save(str(tmp_path / name), selected=True, plugin="napari-segscope")
    assert pydicom.dcmread(tmp_path / "b.dcm").Modality == "SEG"
    assert trimesh.load_mesh(tmp_path / "b.stl").is_volume


def in_world(surface):
    vertices = [surface.data_to_world(vertex) for vertex in surface.vertices]
    return trimesh.Trimesh(vertices, surface.faces)


@pytest.mark.parametrize("affine", made.AFFINES.values(), ids=made.AFFINES)
@pytest.mark.parametrize("shape", [made.SHAPE, (*made.SHAPE, 2)], ids=["3D", "4D"])
def test_the_surface_lies_on_its_labels(viewer, tmp_path, dock, run, qtbot, dialogs, affine, shape):
    (image,) = open_path(viewer, made.nifti(tmp_path / "t1.nii", affine, made.voxels(shape)))
    labels = painted(viewer, image)
    labels.data[...] = 0
    labels.data[..., :3, 2:5, 3:6] = 3
    slices = viewer.dims.range
    point = viewer.dims.point
    widget = dock("surface")
    run(widget)
    assert viewer.dims.ndisplay == 3
    assert [each for each in viewer.layers if each.visible] == [widget.layer]
    mesh = in_world(widget.layer)
    centre = labels.data_to_world([0, 1, 3, 4][-labels.ndim :])[-3:]
    np.testing.assert_allclose(mesh.center_mass, centre, atol=0.05)
    np.testing.assert_allclose(widget.layer.vertex_colors[0], labels.get_color(3)[:3], atol=0.01)
    widget.save_button.click()
    assert trimesh.load_mesh(tmp_path / "tumour.stl").volume == pytest.approx(mesh.volume, rel=1e-3)
    widget.back_button.click()
    qtbot.waitUntil(lambda: widget.layer is None)
    assert [(each, each.visible) for each in viewer.layers] == [(image, True), (labels, True)]
    assert viewer.dims.range == slices
    assert viewer.dims.point == pytest.approx(point)


def test_annotate_leads_to_a_surface_that_follows_edits(viewer, dock, qtbot):
    viewer.add_image(made.voxels())
    labels = viewer.add_labels(np.pad(np.ones((3, 3, 3), int), ((3, 3), (4, 4), (2, 2))))
    dock("annotate").next_steps.buttons["3D…"].click()
    widget = find_widget(viewer, "surface")

    def has_volume(n_voxels):
        is_shown = widget.layer is not None and widget.layer.visible
        return is_shown and in_world(widget.layer).volume == pytest.approx(n_voxels, rel=1e-3)

    qtbot.waitUntil(lambda: has_volume(27), timeout=60_000)
    viewer.dims.ndisplay = 2
    qtbot.waitUntil(lambda: widget.layer is None)
    labels.data_setitem(tuple(np.zeros((3, 1), int)), 1)
    widget.run_bar.button.click()
    qtbot.waitUntil(lambda: has_volume(28), timeout=60_000)
    labels.undo()
    qtbot.waitUntil(lambda: has_volume(27), timeout=60_000)
    assert sum(isinstance(each, Surface) for each in viewer.layers) == 1


def test_the_slices_come_back_as_they_were(viewer, tmp_path, dock, run, qtbot):
    image = opened_series(viewer, tmp_path / "exam")
    painted(viewer, image)
    widget = dock("surface")
    camera = viewer.scene.camera
    camera.zoom *= 3
    camera.center = (0, 1, 2)
    before = (*camera.center, camera.zoom)
    run(widget)
    assert np.array_equal(layers.index_to_world(widget.layer), np.eye(4)), "or it is lit wrongly"
    widget.back_button.click()
    qtbot.waitUntil(lambda: widget.layer is None)
    assert (*camera.center, camera.zoom) == pytest.approx(before)


def test_a_plane_leads_back_from_a_surface(viewer, tmp_path, dock, run, qtbot):
    image = opened_series(viewer, tmp_path / "exam")
    painted(viewer, image)
    run(dock("surface"))
    orientation = find_widget(viewer, "orientation")
    orientation.snapshot.click()
    assert "go back to the slices" in orientation.note.text()
    orientation.buttons["Coronal"].click()
    qtbot.waitUntil(lambda: image.visible)
    assert viewer.dims.displayed == (0, 2)


def test_annotates_onward_buttons_show_their_whole_text(viewer, dock):
    viewer.add_image(made.voxels())
    onward = dock("annotate").next_steps
    onward.native.setFixedWidth(300)
    onward.native.grab()
    for text, each in onward.buttons.items():
        assert each.width() >= each.fontMetrics().horizontalAdvance(text) + 8


def test_a_surface_goes_with_its_labels(viewer, tmp_path, dock, run, qtbot):
    image = opened_series(viewer, tmp_path / "exam")
    labels = painted(viewer, image)
    run(dock("surface"))
    viewer.layers.remove(labels)
    qtbot.waitUntil(lambda: image.visible)
    assert (list(viewer.layers), viewer.dims.ndisplay) == ([image], 2)
