import numpy as np
import pytest
from napari._qt.utils import QImg2array
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_segscope import io
from napari_segscope.widgets.files import open_path
from napari_segscope.widgets.viewing import snapshot


def lesion():
    x, y, z = np.indices((40, 40, 12))
    return (((x - 22) / 14) ** 2 + ((y - 18) / 7) ** 2 + ((z - 8) / 3) ** 2 < 1).astype(np.uint8)


def open_lesion(viewer, path, affine):
    io.write_labels(path, lesion(), like=io.Scan.placed(lesion(), affine))
    return open_path(viewer, path)[0]


@pytest.fixture
def click(qtbot):
    def click_row(widget, row=0):
        qtbot.waitUntil(lambda: not widget.table.busy, timeout=120_000)
        widget.table.view.clicked.emit(widget.table.view.model().index(row, 0))
        qtbot.waitUntil(lambda: not widget.lines.busy, timeout=120_000)
        drawn = widget.lines.layer
        ends = np.array([[drawn.data_to_world(end) for end in line] for line in drawn.data[:2]])
        return ends, np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)

    return click_row


def test_a_click_draws_the_tables_diameters_until_an_edit(viewer, dock, click, tmp_path):
    layer = open_lesion(viewer, tmp_path / "a.nii", np.diag([0.8, 1, 3, 1]))
    viewer.dims.order = (2, 0, 1)
    widget = dock("measure")
    ends, lengths = click(widget)
    columns = ["longest_axial_diameter (mm)", "perpendicular_diameter (mm)"]
    np.testing.assert_allclose(lengths, widget.table.frame[columns].iloc[0], rtol=1e-5)
    for name in columns:
        assert not widget.table.view.isColumnHidden(list(widget.table.frame).index(name))
    assert viewer.dims.displayed == (1, 2)
    np.testing.assert_allclose(ends[..., 0], viewer.dims.point[0], atol=1e-4)
    assert layer.get_value(ends[0].mean(axis=0), world=True) == 1
    assert list(widget.lines.layer.text.values[2:]) == [f"{each:.1f} mm" for each in lengths]
    layer.paint((3, 2, 2), 1)
    assert (widget.lines.layer, widget.lines.note.text()) == (None, "")


def test_a_scan_that_is_resampled_for_display_gets_its_own_lengths(viewer, dock, click, tmp_path):
    affine = np.diag([1.0, 1, 3, 1])
    open_lesion(viewer, tmp_path / "straight.nii", affine)
    affine[:3] = Rotation.from_euler("y", 15, degrees=True).as_matrix() @ affine[:3]
    tilted = open_lesion(viewer, tmp_path / "tilted.nii", affine)
    widget = dock("measure")
    widget.layer.value = tilted
    ends, lengths = click(widget)
    longest = widget.table.frame["longest_axial_diameter (mm)"][0]
    assert f"{longest:.1f} mm long" in widget.lines.note.text()
    assert lengths[0] == pytest.approx(longest, rel=0.06)
    assert tilted.get_value(ends[0].mean(axis=0), world=True) == 1


@pytest.mark.parametrize("shape", [(20, 30), (2, 4, 20, 30)])
def test_pictures_and_series_are_drawn_in_their_unit(viewer, dock, click, shape):
    labels = np.zeros(shape, np.uint8)
    labels[(1, 2)[: len(shape) - 2]][8, 5:25] = 3
    viewer.add_labels(labels, scale=[1, 2, 0.5, 0.5][-len(shape) :], units="um")
    widget = dock("measure")
    widget.topics["shape"].value = True
    ends, lengths = click(widget)
    np.testing.assert_allclose(lengths, [10, 0.5])
    np.testing.assert_allclose(ends[0, 0, :-2], viewer.dims.point[:-2])
    assert "10.0 µm long" in widget.lines.note.text()


def yellow_in_saved_views(viewer):
    """For each of the three views, where the longest diameter's colour is."""
    picture = snapshot.three_views(viewer)
    is_yellow = (QImg2array(picture)[..., :3] == (255, 255, 0)).all(axis=-1)
    return np.split(is_yellow, 3, axis=1)


def test_the_saved_views_show_the_diameters_on_their_slice(viewer, dock, click, tmp_path):
    affine = np.diag([1, 1, 3, 1])
    io.write_image(tmp_path / "t1.nii", io.Scan.placed(lesion() * 0.5, affine))
    open_path(viewer, tmp_path / "t1.nii")
    layer = open_lesion(viewer, tmp_path / "a.nii", affine)
    widget = dock("measure")
    _, lengths = click(widget)
    viewer.scene.camera.zoom = 1
    axial, coronal, sagittal = yellow_in_saved_views(viewer)
    assert not coronal.any()
    assert not sagittal.any()
    # The other diameter cuts the line in two, and its text lies apart from it.
    pieces, _ = ndimage.label(ndimage.binary_dilation(axial, iterations=4))
    line = np.argwhere(axial & (pieces == np.bincount(pieces[axial]).argmax()))
    per_mm = snapshot.PANE / 40
    assert np.hypot(*np.ptp(line, axis=0)) == pytest.approx(lengths[0] * per_mm, abs=4)

    viewer.dims.set_point(0, viewer.dims.point[0] + 3)
    assert not np.any(yellow_in_saved_views(viewer))
    click(widget)
    layer.paint((3, 2, 2), 1)
    assert not np.any(yellow_in_saved_views(viewer))


def test_a_click_in_3d_goes_to_the_diameters_slice(viewer, dock, run, click, qtbot, tmp_path):
    layer = open_lesion(viewer, tmp_path / "a.nii", np.diag([1, 1, 3, 1]))
    viewer.dims.set_current_step(0, 11)
    run(dock("surface"))
    ends, _ = click(dock("measure"))
    qtbot.waitUntil(lambda: layer.visible)
    np.testing.assert_allclose(ends[..., 0], viewer.dims.point[0], atol=1e-4)
