import numpy as np
import pytest
from napari.components import ViewerModel
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication
from scipy import ndimage

from napari_segscope.widgets.viewing.planes import cut_plane
from support.hands import PLAIN, Hands


def turn_wheel(widget, steps, modifier=PLAIN):
    spot = QPointF(widget.rect().center())
    no_button = Qt.MouseButton.NoButton
    phase = Qt.ScrollPhase.NoScrollPhase
    event = QWheelEvent(spot, spot, QPoint(), QPoint(0, steps), no_button, modifier, phase, False)
    QApplication.sendEvent(widget, event)


def test_the_wheel_goes_through_the_slices_of_the_scan_in_view(viewer, open_scan, noise, qtbot):
    open_scan(noise, name="thin")
    layer = open_scan(noise[..., :5], (1, 1, 4), "thick")
    canvas = Hands(viewer).canvas
    camera = viewer.scene.camera
    viewer.dims.point = layer.data_to_world((1, 5, 5))
    zoom = camera.zoom
    turn_wheel(canvas, -120)
    assert layer.world_to_data(viewer.dims.point)[0] == pytest.approx(2)
    for _ in range(4):
        turn_wheel(canvas, 30)
    assert (layer.world_to_data(viewer.dims.point)[0], camera.zoom) == (pytest.approx(1), zoom)
    turn_wheel(canvas, 120, Qt.KeyboardModifier.ControlModifier)
    assert layer.world_to_data(viewer.dims.point)[0] == pytest.approx(1)
    qtbot.waitUntil(lambda: camera.zoom > zoom)


def test_the_wheel_still_zooms_other_images(viewer, open_scan, noise, qtbot):
    open_scan(noise)
    viewer.add_image(noise)
    point = viewer.dims.point
    zoom = viewer.scene.camera.zoom
    turn_wheel(Hands(viewer).canvas, 120)
    assert viewer.dims.point == point
    qtbot.waitUntil(lambda: viewer.scene.camera.zoom > zoom)


def test_a_ring_that_ends_where_it_began_is_no_click(viewer, open_scan, noise):
    layer = open_scan(noise)
    layer.mouse_pan = False
    point = viewer.dims.point
    Hands(viewer).drag((9, 5, 5), (9, 5, 15), (9, 15, 15), (9, 5, 5))
    assert viewer.dims.point == point


def test_thick_slices_are_interpolated_in_every_view(viewer, open_scan, orientation, dock, settle):
    voxels = np.zeros((40, 40, 6), np.float32)
    voxels[..., ::2] = 100.5
    layer = open_scan(voxels, (1, 1, 6))
    side = dock("views").sides[0]
    settle()
    side.grab()
    column = [side.rendering.pixelColor(side.width() // 2, y).red() for y in range(side.height())]
    assert np.abs(np.diff(column[side.height() // 3 : -side.height() // 3])).max() < 40
    assert np.ptp(column) > 200
    for plane, interpolation in (("Coronal", "linear"), ("Axial", "nearest")):
        orientation().show_plane(plane)
        settle()
        assert layer.interpolation2d == interpolation


def test_a_change_from_the_console_reaches_the_side_views(viewer, open_scan, dock, noise, settle):
    layer = open_scan(noise)
    side = dock("views").sides[0]
    settle()
    side.grab()
    layer.data[:] = 2000
    layer.refresh()
    side.grab()
    assert side.rendering.pixelColor(side.crosshair_position().toPoint()).red() == 255


def test_a_lower_image_shows_only_where_the_upper_one_lets_it(viewer, dock, settle):
    white = np.ones((9, 9, 9), np.float32)
    viewer.add_image(white, contrast_limits=(0, 1))
    upper = viewer.add_image(0 * white, contrast_limits=(0, 1))
    side = dock("views").sides[0]
    settle()

    def shown():
        side.grab()
        return side.rendering.pixelColor(side.crosshair_position().toPoint()).red()

    assert shown() == 0
    upper.opacity = 0.5
    assert shown() == pytest.approx(127, abs=2)
    upper.opacity = 1
    upper.data = np.nan * white
    assert shown() == 255
    upper.data = 0 * white[..., :2]
    assert shown() == 255
    upper.data = 0 * white
    upper.colormap = {"name": "clear to red", "colors": [[0, 0, 0, 0], [1, 0, 0, 1]]}
    assert shown() == 255


@pytest.mark.parametrize("seed", range(12))
def test_a_plane_holds_the_nearest_voxels_wherever_the_layer_lies(seed):
    rng = np.random.default_rng(seed)
    viewer = ViewerModel()
    voxels = rng.integers(1, 200, rng.integers(2, 12, 3))
    layer = viewer.add_image(
        voxels,
        rgb=False,
        scale=rng.uniform(0.5, 3, 3) * rng.choice([1, 1, -1], 3),
        translate=rng.uniform(-9, 9, 3),
        rotate=rng.choice([0, 0, 25]),
    )
    viewer.dims.point = layer.data_to_world(np.array(voxels.shape) // 2)
    for axes in ((0, 1), (0, 2), (1, 2), (2, 1)):
        plane = cut_plane(layer, viewer.dims, axes)
        for cell in np.ndindex(plane.values.shape):
            place = np.array(viewer.dims.point)
            place[list(axes)] = plane.corner + np.add(cell, 0.5) * plane.steps
            index = np.array(layer.world_to_data(place))[:, None]
            nearest = ndimage.map_coordinates(voxels, index, order=0, mode="grid-constant")
            assert plane.values[cell] == nearest[0]
