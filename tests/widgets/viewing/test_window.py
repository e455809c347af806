import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest

from napari_segscope.widgets.adapters.display_window import (
    Window,
    looks_like_ct,
    opening_window,
    robust_window,
)
from napari_segscope.widgets.files import open_path
from napari_segscope.widgets.start.search_index import find
from support.hands import Hands

RIGHT = Qt.MouseButton.RightButton


def ct_values():
    rng = np.random.default_rng(0)
    parts = [(-3024, 0, 2000), (-1000, 8, 4000), (40, 30, 3500), (700, 200, 500)]
    return np.concatenate([rng.normal(*part) for part in parts])


def test_a_ct_is_known_by_its_values_and_opens_on_soft_tissue():
    assert robust_window(ct_values(), is_flair=False) == (-160, 240)
    rng = np.random.default_rng(0)
    others = rng.uniform(-4096, 4096, 9000), rng.normal(0, 600, 9000), rng.uniform(0, 900, 9000)
    assert not any(map(looks_like_ct, others))


def test_padding_and_a_few_extreme_voxels_do_not_spoil_the_window():
    tissue = np.random.default_rng(0).uniform(0, 500, 20_000)
    spoilt = np.concatenate([tissue, np.full(9000, -32768), np.full(5, 1e6)])
    assert robust_window(spoilt, is_flair=False) == pytest.approx((0, 500), abs=5)


def test_a_stated_window_that_shows_nothing_is_passed_over():
    values = np.random.default_rng(0).uniform(1000, 2000, 5000)
    assert opening_window(values, Window(1200, 1300), is_flair=False) == (1200, 1300)
    assert opening_window(values, Window(0, 255), is_flair=False).low >= 1000


def test_a_dicom_file_opens_with_its_own_window_and_unit(viewer, orientation, settle, tmp_path):
    file = pydicom.dcmread(get_testdata_file("CT_small.dcm"))
    file.WindowCenter = 50
    file.WindowWidth = 350
    file.save_as(tmp_path / "ct.dcm")
    (layer,) = open_path(viewer, tmp_path / "ct.dcm")
    settle()
    controls = orientation().window_controls
    assert layer.contrast_limits == pytest.approx([-125, 225], abs=1)
    assert controls.presets.currentText() == "From the file"
    controls.apply_preset("CT lung")
    assert layer.contrast_limits == [-1350, 150]
    assert (controls.width_field.value(), controls.level_field.value()) == (1500, -600)
    controls.apply_preset("Full range")
    assert layer.contrast_limits == [layer.data.min(), layer.data.max()]

    viewer.cursor.position = layer.data_to_world((0, 70, 20))
    value, position = orientation().readout.text().splitlines()
    assert value == f"{int(file.pixel_array[70, 20]) + int(file.RescaleIntercept)} HU"
    left, back, up = np.add(file.ImagePositionPatient, np.multiply((20, 70, 0), 0.661468))
    assert position == f"R {-left:.1f}  A {-back:.1f}  I {-up:.1f} mm"


def test_typing_sets_the_window_and_a_width_of_zero_is_ignored(open_scan, orientation, noise):
    layer = open_scan(noise)
    controls = orientation().window_controls
    for field, text in ((controls.width_field, "200"), (controls.level_field, "-50")):
        field.selectAll()
        QTest.keyClicks(field, text)
        QTest.keyClick(field, Qt.Key.Key_Return)
    assert layer.contrast_limits == [-150, 50]
    controls.width_field.setValue(0)
    assert (layer.contrast_limits, controls.width_field.value()) == ([-150, 50], 200)


def test_a_right_drag_in_any_view_changes_the_window_alone(viewer, open_scan, dock, noise, settle):
    layer = open_scan(noise)
    views = dock("views")
    settle()
    before = Window(*layer.contrast_limits)
    view = viewer.dims.point, viewer.scene.camera.zoom
    Hands(viewer).drag((9, 20, 5), (9, 20, 25), button=RIGHT)
    wider = Window(*layer.contrast_limits)
    assert wider.width > 1.5 * before.width
    assert wider.level == pytest.approx(before.level)
    side = views.sides[0]
    QTest.mousePress(side, RIGHT, pos=QPoint(20, 20))
    QTest.mouseMove(side, QPoint(20, 80))
    QTest.mouseRelease(side, RIGHT, pos=QPoint(20, 80))
    assert Window(*layer.contrast_limits).level > wider.level
    assert (viewer.dims.point, viewer.scene.camera.zoom) == view


def test_a_tilted_scan_shows_the_values_of_its_file(viewer, open_scan, orientation, noise):
    open_scan(noise, name="first")
    tilted = np.eye(4)
    tilted[:2, :2] = [[np.cos(0.2), -np.sin(0.2)], [np.sin(0.2), np.cos(0.2)]]
    layer = open_scan(noise, name="second", affine=tilted)
    to_patient = np.array(layer.metadata["segscope_geometry"]["to_patient"])
    viewer.cursor.position = np.linalg.solve(to_patient, tilted @ [12, 17, 6, 1])[:3]
    assert orientation().readout.text().startswith(f"{noise[12, 17, 6]} | ")


@pytest.mark.parametrize(
    ("typed", "title"),
    [
        ("window level", "Window and level"),
        ("lung window", "Window and level"),
        ("brightness", "Window and level"),
        ("checkerboard", "Show two scans together"),
        ("side by side", "Show two scans together"),
        ("time curve", "Curves over time"),
        ("screenshot", "Save the three views"),
        ("crosshair", "Three views"),
        ("RECIST", "Measure"),
        ("STL", "Surface in 3D"),
        ("PACS", "Save the labels…"),
    ],
)
def test_the_search_knows_the_usual_words(typed, title):
    assert find(typed)[0].title == title
