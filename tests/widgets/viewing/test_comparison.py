import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from scipy import ndimage

from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.viewing.checkerboard import Checkerboard


@pytest.fixture
def pair(open_scan):
    """A white scan under a black one."""
    voxels = np.full((32, 32, 32), 100.5, np.float32)
    both = open_scan(voxels, name="white"), open_scan(voxels, name="black")
    both[0].contrast_limits = 0, 100
    both[1].contrast_limits = 200, 300
    return both


def grey_at_point(view):
    view.grab()
    return view.rendering.pixelColor(view.crosshair_position().toPoint()).red()


def canvas_greys(viewer):
    picture = viewer.screenshot(flash=False)[..., 0]
    rows, columns = np.array(picture.shape) // 2
    return picture[rows - 70 : rows + 70, columns - 70 : columns + 70]


def test_a_second_scan_opens_beside_the_first(viewer, pair, orientation, dock, settle):
    views = dock("views")
    settle()
    second_view = orientation().second_pane.view
    assert second_view.isVisible()
    assert [grey_at_point(each) for each in (second_view, *views.second_views)] == [255] * 3
    assert [grey_at_point(each) for each in views.sides] == [0] * 2
    assert np.median(canvas_greys(viewer)) == 0

    spot = second_view.rect().center() + second_view.rect().center() / 4
    QTest.mouseClick(second_view, Qt.MouseButton.LeftButton, pos=spot)
    one_voxel = viewer.scene.camera.zoom
    assert (
        orientation().crosshair.crosshair_position().toPoint() - spot
    ).manhattanLength() <= one_voxel

    labels = viewer.add_labels(np.ones((32, 32, 32), np.uint8), **layers.placement(pair[1]))
    labels.opacity = 1
    assert grey_at_point(second_view) == pytest.approx(255 * labels.get_color(1)[0], abs=1.5)
    viewer.layers.remove(pair[0])
    settle()
    assert not any(
        each.isVisible() for each in (second_view, *views.second_views, orientation().comparison)
    )


def test_blending_shows_both_and_changes_neither(viewer, pair, orientation, dock, qtbot, settle):
    side = dock("views").sides[0]
    comparison = orientation().comparison
    comparison.set_mode("Blended")
    comparison.blend.setValue(25)
    settle()
    assert grey_at_point(side) == pytest.approx(64, abs=2)
    assert np.median(canvas_greys(viewer)) == pytest.approx(64, abs=2)
    pair[0].contrast_limits = 0, 201
    assert grey_at_point(side) == pytest.approx(32, abs=2)
    assert [each.opacity for each in pair] == [1, 1]
    comparison.set_mode("Top one only")
    qtbot.waitUntil(lambda: list(viewer.layers) == list(pair))


def test_a_checkerboard_stays_between_the_scans_and_the_labels(
    viewer, pair, orientation, qtbot, settle
):
    labels = viewer.add_labels(np.zeros((32, 32, 32), np.uint8), **layers.placement(pair[1]))
    orientation().comparison.set_mode("Checkerboard")
    settle()
    greys = canvas_greys(viewer)
    assert 0.3 < np.mean(greys == 255) < 0.7
    assert 0.3 < np.mean(greys == 0) < 0.7
    assert viewer.layers[-1] is labels is viewer.layers.selection.active
    viewer.layers.move(0, 3)
    settle()
    assert [each.name for each in viewer.layers][:3] == ["black", "white", "black (checkerboard)"]
    viewer.dims.ndisplay = 3
    # The first drawing in 3D takes several seconds without a graphics card.
    qtbot.waitUntil(lambda: len(viewer.layers) == 3, timeout=60_000)


def test_deleting_the_overlay_ends_the_comparison(viewer, pair, orientation, settle):
    orientation().comparison.set_mode("Blended")
    del viewer.layers[-1]
    settle()
    assert (list(viewer.layers), orientation().comparison.other) == (list(pair), None)


def test_review_shows_no_earlier_scan_beside_its_case(viewer, pair, orientation, dock, qtbot):
    dock("review")
    orientation().comparison.refresh()
    assert not orientation().second_pane.isVisible()


def test_the_squares_are_as_long_as_wide():
    board = Checkerboard(np.ones((4, 16, 8)), (4, 1, 2))
    z, y, x = np.indices(board.shape)
    is_clear = ((z * 4 + 2) // 2 + y // 2 + x) % 2 == 1
    np.testing.assert_array_equal(np.isnan(board), is_clear)
    np.testing.assert_array_equal(np.isnan(board[:, 3]), is_clear[:, 3])


def test_a_narrow_window_has_room_for_the_second_scan(viewer, pair, orientation, settle):
    viewer.window.resize(400, 600)
    settle()
    assert orientation().second_pane.view.width() > 150


def test_a_registered_scan_is_shown_beside_its_target(open_scan, orientation, dock, run, settle):
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).random((40, 40, 40)), 3)
    target = open_scan(blobs, name="first visit")
    open_scan(np.roll(blobs, 2, axis=0), name="second visit")
    run(dock("register"))
    settle()
    assert orientation().comparison.others.count() == 2
    assert orientation().comparison.other is target


def test_a_thin_slab_opens_in_its_own_plane(open_scan, orientation):
    open_scan(np.random.default_rng(0).random((5, 60, 60)), (5, 4, 4))
    assert orientation().buttons["Sagittal"].isChecked()


def test_the_readout_forgets_a_scan_that_has_gone(viewer, pair, orientation):
    readout = orientation().readout
    readout.show_place(viewer.dims.point)
    assert "100.5" in readout.text()
    viewer.layers.clear()
    assert "100.5" not in readout.text()
