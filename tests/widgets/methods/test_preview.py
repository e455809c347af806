import numpy as np
import pytest
from qtpy.QtGui import QOpenGLContext

from napari_segscope import samples, segment
from napari_segscope.segment.brain.anatomy import TISSUES
from napari_segscope.widgets.adapters.class_style import colour_of
from tests.pictures import bands

IMAGE, TRUTH = bands()


@pytest.fixture
def preview(dock, qtbot):
    """Turns a widget's preview on, and returns the widget and a way to wait for its layer."""

    def start(name):
        widget = dock(name)
        widget.preview.switch.value = True

        def shown():
            qtbot.waitUntil(lambda: not widget.preview.busy, timeout=300_000)
            assert not widget.note.is_warning, widget.note.text()
            return widget.preview.layer.data

        return widget, shown

    return start


def test_only_the_slice_in_view_is_labelled_and_classes_keep_their_meaning(viewer, preview):
    viewer.add_image(IMAGE, scale=(2, 1, 0.5), translate=(10, 0, -3))
    _, shown = preview("kmeans")
    viewer.dims.set_current_step(0, 2)
    assert np.flatnonzero(shown().any(axis=(1, 2))).tolist() == [2]
    viewer.dims.order = (2, 0, 1)
    viewer.dims.set_current_step(2, 33)  # a slice that holds the brightest class alone
    assert (shown()[:, :, 33] == 3).all()


def test_a_new_setting_leaves_no_stale_slice(viewer, preview):
    viewer.add_image(IMAGE)
    widget, shown = preview("kmeans")
    shown()
    viewer.dims.set_current_step(0, 1)
    shown()
    widget.form["n_classes"].value = 2
    assert shown().max() == 2


@pytest.mark.parametrize("how", ["switch off", "close the dock", "run"])
def test_no_preview_layer_is_left_behind(viewer, preview, run, how):
    viewer.add_image(IMAGE)
    widget, shown = preview("kmeans")
    shown()
    layer = widget.preview.layer
    assert not layer.editable
    assert layer not in widget.form["mask"].choices
    if how == "switch off":
        widget.preview.switch.value = False
    elif how == "run":
        run(widget)
    else:
        viewer.window.remove_dock_widget(widget.native)
    assert len(viewer.layers) == 1 + (how == "run")
    assert layer not in viewer.layers


def test_tissue_preview_agrees_with_the_full_run_along_every_axis(viewer, preview):
    phantom = samples.brain_phantom()
    viewer.add_image(phantom.image, scale=phantom.spacing, units="mm")
    full = segment.tissue(phantom.image, spacing=phantom.spacing).labels
    _, shown = preview("tissue")
    for axis in range(3):
        viewer.dims.order = tuple(np.roll([0, 1, 2], -axis))
        viewer.dims.set_current_step(axis, 50)
        ours, theirs = shown().take(50, axis), full.take(50, axis)
        assert (ours == theirs)[theirs > 0].mean() >= 0.98


def test_superpixels_of_a_slice_are_as_wide_as_those_of_the_volume(viewer, preview):
    viewer.add_image(bands((40, 40, 40))[0])
    widget, shown = preview("slic")
    widget.form["n_segments"].value = 4**3
    assert shown().max() == 4**2


def test_superpixels_of_a_frame_are_as_many_as_asked_for(viewer, preview):
    viewer.add_image(bands((40, 40, 40))[0], axis_labels=("time", "y", "x"))
    widget, shown = preview("slic")
    widget.form["n_segments"].value = 25
    assert shown().max() == 25


def test_the_preview_follows_a_layer_that_is_moved(viewer, preview):
    image = viewer.add_image(IMAGE)
    widget, shown = preview("kmeans")
    shown()
    image.scale, image.translate = (1, 2, 3), (0, 40, -7)
    shown()
    assert widget.preview.layer.data_to_world((1, 1, 1)) == (1, 42, -4)
    assert len(viewer.layers) == 2


def test_a_slice_is_the_same_after_one_that_crosses_it(viewer, preview):
    viewer.add_image(bands((40, 40, 40))[0])
    _, shown = preview("slic")
    before = shown()[19].copy()
    assert before.all()
    for order in (1, 0, 2), (0, 1, 2):
        viewer.dims.order = order
        after = shown()[19]
    np.testing.assert_array_equal(after, before)


def test_a_slice_of_nan_is_empty_and_no_error(viewer, preview):
    image = bands((40, 40, 40))[0].astype(float)
    image[19] = np.nan
    viewer.add_image(image)
    assert not preview("slic")[1]().any()


@pytest.mark.parametrize("closed", [False, True])
def test_a_layer_is_freed_in_the_canvas_own_context(viewer, dock, closed):
    widget = dock("kmeans")
    if closed:
        viewer.window.remove_dock_widget(widget.native)
    layer = viewer.add_image(IMAGE)
    canvas = viewer.window._qt_viewer.canvas.native
    canvas.doneCurrent()
    viewer.layers.remove(layer)
    assert QOpenGLContext.currentContext() is canvas.context() is not None
    canvas.doneCurrent()
    viewer.layers.clear()  # frees what is pending, even with no layer left
    assert QOpenGLContext.currentContext() is canvas.context()


def test_the_preview_returns_once_a_mask_is_moved_onto_the_image(viewer, preview, qtbot):
    viewer.add_image(IMAGE)
    mask = viewer.add_labels(TRUTH, translate=(0, 5, 0))
    widget, shown = preview("kmeans")
    widget.form["mask"].value = mask
    qtbot.waitUntil(lambda: "different places" in widget.note.text())
    mask.translate = (0, 0, 0)
    assert shown().any()


def test_it_has_the_tissues_colours_and_hides_the_mask_meanwhile(viewer, dock, qtbot):
    image = np.repeat([30.0, 90, 150], 8) + np.random.default_rng(0).normal(0, 2, (6, 20, 24))
    viewer.add_image(image)
    mask, widget = viewer.add_labels(np.ones(image.shape, np.uint8)), dock("tissue")
    widget.form["mask"].value, widget.form["contrast"].value = mask, "T1"
    widget.preview.switch.value = True
    qtbot.waitUntil(lambda: not widget.preview.busy, timeout=300_000)
    shown = [colour_of(widget.preview.layer, label) for label in (1, 2, 3)]
    assert (shown, mask.visible) == ([each.colour for each in TISSUES], False)
    widget.preview.switch.value = False
    assert mask.visible


def test_it_follows_an_undo_on_its_mask(viewer, preview):
    viewer.add_image(IMAGE[0])
    mask = viewer.add_labels(np.ones(IMAGE[0].shape, np.uint8))
    widget, shown = preview("kmeans")
    widget.form["mask"].value = mask
    mask.paint((5, 5), 0)
    assert shown()[5, 5] == 0
    mask.undo()
    assert shown()[5, 5] == TRUTH[0, 5, 5]
