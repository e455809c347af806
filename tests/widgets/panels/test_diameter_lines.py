import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from napari_segscope import io
from napari_segscope.widgets.files import open_path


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
