import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest

from napari_segscope import io
from support.hands import Hands


def test_the_side_views_show_and_move_the_point_and_follow_edits(viewer, dock, qtbot):
    image = np.zeros((20, 40, 50), np.uint8)
    image[3:6, 28:33, 8:13] = 255
    viewer.add_image(image, scale=(2, 1, 1), translate=(5, 0, -9))
    layer = viewer.add_labels(
        np.zeros(image.shape, np.uint8), scale=(2, 1, 1), translate=(5, 0, -9)
    )
    widget = dock("views")
    qtbot.wait(20)
    viewer.reset_view()
    viewer.dims.set_point(0, 13)
    hands = Hands(viewer)
    hands.click((4, 30, 10))
    assert layer.world_to_data(viewer.dims.point) == pytest.approx((4, 30, 10), abs=0.5)
    assert (widget.crosshair.crosshair_position() - hands._spot((4, 30, 10))).manhattanLength() < 3

    def shown(view):
        view.grab()  # Qt may put a second repaint off
        return view.rendering.pixelColor(view.crosshair_position().toPoint()).getRgb()[:3]

    assert [shown(view) for view in widget.sides] == [(255, 255, 255)] * 2
    layer.opacity = 1
    layer.data_setitem(np.nonzero(image), 3)
    assert shown(widget.sides[0]) == pytest.approx(255 * layer.get_color(3)[:3], abs=1.5)
    side = widget.sides[1]
    QTest.mouseClick(
        side, Qt.MouseButton.LeftButton, pos=side.crosshair_position().toPoint() + QPoint(0, 50)
    )
    assert viewer.dims.point[0] > 17
    assert shown(side) == (0, 0, 0)


def test_changing_plane_keeps_the_point_and_the_zoom(viewer, dock, tmp_path):
    scan = io.Scan.placed(np.random.default_rng(0).random((30, 40, 50), np.float32), np.eye(4))
    io.write_image(tmp_path / "head.nii", scan)
    (layer,) = viewer.open(tmp_path / "head.nii", plugin="napari-segscope")
    widget, camera = dock("orientation"), viewer.scene.camera
    point = layer.data_to_world((7, 9, 21))
    viewer.dims.set_point(0, point[0])
    camera.zoom, camera.center = 60, point[1:]
    for plane in ("Coronal", "Sagittal", "Axial"):
        widget.buttons[plane].click()
        assert (viewer.dims.point, camera.zoom) == (pytest.approx(point), 60)
        assert camera.center[-2:] == pytest.approx(np.take(point, viewer.dims.displayed))
    viewer.dims.point = point = layer.data_to_world((7, 11, 20))
    widget.buttons["Coronal"].click()
    assert viewer.dims.point == pytest.approx(point)
