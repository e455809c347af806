import numpy as np
import pytest
from qtpy.QtCore import Qt
from skimage.data import chelsea

from napari_segscope import superpixels
from napari_segscope.widgets.base.hairlines import borders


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
    assert means.rgb
    assert viewer.layers.index(layer) > viewer.layers.index(means)
    assert means.contrast_limits[1] >= means.data.max()

    layer.opacity = 0.6
    run(widget)
    assert widget.output.layer.opacity == 0.6


def test_the_slider_previews_outlines(photograph, dock, qtbot):
    widget = dock("slic")
    widget.form["n_segments"].value = 100
    assert not widget.preview.switch.value
    widget.slider.setValue(widget.slider.value() + 20)
    assert widget.form["n_segments"].value == 1000
    qtbot.waitUntil(lambda: not widget.preview.busy, timeout=300_000)
    assert widget.preview.layer.data.max() == 1000
    qtbot.waitUntil(lambda: widget.outlines.layer is not None, timeout=60_000)


def test_outlines_are_not_drawn_on_a_covering_image(viewer, photograph, dock, run, qtbot):
    widget = dock("slic")
    run(widget)
    viewer.reset_view()
    qtbot.waitUntil(lambda: widget.outlines.layer is not None)
    other = viewer.add_image(np.eye(50))
    qtbot.waitUntil(lambda: widget.outlines.layer is None and not widget.outlines.busy)
    other.visible = False
    qtbot.waitUntil(lambda: widget.outlines.layer is not None)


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


def test_mean_shift_has_outlines_and_no_slider(photograph, dock, run, qtbot):
    widget = dock("mean_shift")
    run(widget)
    qtbot.waitUntil(lambda: widget.outlines.layer is not None, timeout=60_000)
    assert not hasattr(widget, "slider")


def test_borders_cover_each_crack_once():
    labels = np.random.default_rng(0).integers(0, 3, (9, 14))
    middles = [
        tuple(start + (end - start) * (step + 0.5) / n)
        for start, end in borders(labels)
        for n in [int(np.abs(end - start).sum())]
        for step in range(n)
    ]
    down, across = (np.argwhere(np.diff(labels, axis=axis)) for axis in (0, 1))
    expected = np.vstack([down + np.array([0.5, 0]), across + np.array([0, 0.5])])
    assert sorted(map(tuple, np.round(middles, 6))) == sorted(map(tuple, expected))


@pytest.mark.parametrize(("order", "zoom"), [((0, 1, 2), 0.3), ((1, 0, 2), 1), ((2, 1, 0), 4)])
def test_outlines_are_hairlines_on_the_borders(viewer, dock, run, qtbot, order, zoom):
    volume = np.random.default_rng(0).random((12, 40, 50))
    viewer.add_image(volume, scale=(3, 1, 1), translate=(7, -4, 2))
    widget, sliders = dock("slic"), viewer.dims.range
    widget.form["n_segments"].value = 60
    run(widget)
    viewer.dims.order = order
    viewer.fit_to_view()
    viewer.scene.camera.zoom *= zoom
    qtbot.waitUntil(lambda: not widget.outlines.busy, timeout=60_000)
    labels, lines = widget.output.layer, widget.outlines.layer
    assert lines.edge_width * lines.scale[0] * viewer.scene.camera.zoom == pytest.approx(1.2)
    assert (viewer.dims.range, viewer.layers.selection.active) == (sliders, labels)
    assert labels.opacity <= 0.1
    assert len(lines.data) > 3
    for start, leg in lines.data[::7]:
        middle = labels.world_to_data(lines.data_to_world(start + 0.499 * leg))
        aside = 0.3 * (np.abs(leg) < 1e-6) * (np.arange(3) != order[0])
        one, other = (labels.data[*np.rint(middle + way * aside).astype(int)] for way in (-1, 1))
        assert one != other
    labels.visible = False
    qtbot.waitUntil(lambda: len(viewer.layers) == 2, timeout=60_000)
