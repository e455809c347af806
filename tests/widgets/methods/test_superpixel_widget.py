import numpy as np
import pytest
from qtpy.QtCore import Qt
from skimage.data import chelsea

from napari_segscope import superpixels


@pytest.fixture
def photograph(viewer):
    return viewer.add_image(chelsea()[::3, ::3], name="cat")


def test_outlines_count_and_mean_colours(viewer, photograph, dock, run):
    widget = dock("adaptive_slic")
    run(widget)
    widget.extras["mean_colours"].value = True
    message = run(widget)
    expected = superpixels.adaptive_slic(photograph.data)
    assert message.startswith(f"{expected.count} superpixels.")
    layer, means = widget.output.layer, viewer.layers["cat mean colours"]
    np.testing.assert_array_equal(layer.data, expected.labels)
    np.testing.assert_array_equal(means.data, expected.mean_colours)
    assert (layer.contour, means.rgb, viewer.layers[-1]) == (1, True, layer)
    assert means.contrast_limits[1] >= means.data.max()

    layer.contour = 0
    run(widget)
    assert widget.output.layer.contour == 0


def test_the_slider_previews_outlines(photograph, dock, qtbot):
    widget = dock("slic")
    widget.form["n_segments"].value = 100
    assert not widget.preview.switch.value
    widget.slider.setValue(widget.slider.value() + 20)
    assert widget.form["n_segments"].value == 1000
    qtbot.waitUntil(lambda: not widget.preview.busy, timeout=300_000)
    assert (widget.preview.layer.data.max(), widget.preview.layer.contour) == (1000, 1)


def test_a_row_of_100_000_leads_to_its_supervoxel(viewer, dock, run):
    viewer.add_image(np.random.default_rng(0).random((20, 100, 100)), rgb=False)
    widget = dock("slic")
    widget.form["n_segments"].value = 100_000
    widget.form["max_iterations"].value = 1
    assert run(widget).startswith("100,000 supervoxels.")
    view = widget.table.view
    view.sortByColumn(0, Qt.SortOrder.DescendingOrder)
    view.clicked.emit(view.model().index(0, 0))
    layer = widget.output.layer
    assert layer.selected_label == 100_000
    assert (layer.data[viewer.dims.current_step[0]] == 100_000).any()


def test_too_many_is_a_sentence(viewer, dock, run):
    viewer.add_image(np.eye(10))
    assert "only 100 pixels" in run(dock("lsc"), fails=True)


def test_mean_shift_has_outlines_and_no_slider(photograph, dock, run):
    widget = dock("mean_shift")
    run(widget)
    assert widget.output.layer.contour == 1
    assert not hasattr(widget, "slider")
