import re
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import QPoint, Qt

from tests.scenes import COLOURS, scene

SHAPE = (20, 30, 34)


@pytest.fixture
def inspector(viewer, dock, run):
    """Inspect, run on a segmented volume whose reference is wrong in slices 7 and 12."""
    image, truth = scene(SHAPE)
    truth[7], truth[12, :9] = 1, 1
    place = {"scale": (3, 0.5, 0.5), "translate": (10, 0, -4), "units": "mm"}
    viewer.add_image(image, name="scan", **place)
    run(dock("tissue"))
    reference = viewer.add_labels(4 - truth, name="truth", **place)
    viewer.add_image(image // 2, name="other", **place)
    widget = dock("inspect")
    widget.truth.value = reference
    run(widget)
    return widget


def test_figures_plots_and_contact_sheet(inspector, viewer, qtbot, tmp_path):
    assert inspector.image.value.name == "scan"
    assert inspector.findings.quality.noise == pytest.approx(6, rel=0.1)
    assert "1→3, 3→1" in inspector.figures.text()
    [axes] = inspector.areas.figure.axes
    assert sum(line.get_ydata()[5] for line in axes.lines[:3]) == 30 * 34 * 0.25
    inspector.save_sheet(tmp_path / "sheet.png")
    qtbot.waitUntil(lambda: not inspector.run_bar.worker.busy)
    assert Image.open(tmp_path / "sheet.png").size == (5 * 320, 4 * 282)
    viewer.dims.order = (2, 0, 1)
    qtbot.waitUntil(lambda: len(inspector.dice.figure.axes[0].lines[0].get_ydata()) == 34)


def test_going_to_slices(inspector, viewer, qtbot):
    viewer.dims.set_current_step(0, 7)  # the first press stays on the worst, also from there
    for index in (7, 12):
        inspector.worst_button.click()
        assert viewer.dims.point[0] == 10 + 3 * index
    canvas = inspector.areas.canvas
    canvas.draw()
    x, y = inspector.areas.figure.axes[0].transData.transform((15, 50)) / canvas.device_pixel_ratio
    spot = QPoint(round(x), canvas.height() - round(y))
    qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=spot)
    assert viewer.dims.point[0] == 10 + 3 * 15


def test_memberships_follow_the_cursor_until_the_dock_closes(inspector, viewer, qtbot):
    follow = viewer.mouse_move_callbacks[-1]
    for index in ((10, 15, 3), (10, 15, 23)):
        follow(viewer, SimpleNamespace(position=inspector.segmentation.value.data_to_world(index)))
    qtbot.waitUntil(lambda: "(10, 15, 23):\nLabel 3 100%" in inspector.memberships.text())
    viewer.window.remove_dock_widget(inspector.native)
    assert follow not in viewer.mouse_move_callbacks


def test_figures_never_outlive_their_layers(inspector, viewer, run, qtbot):
    inspector.segmentation.value.paint((3, 3, 3), 7)
    assert inspector.figures.text() == "Measuring again…"
    qtbot.waitUntil(lambda: "Label 7" in inspector.figures.text(), timeout=60_000)
    viewer.layers.clear()
    assert not inspector.histogram.isVisible()
    assert not inspector.worst_button.isEnabled()
    assert "nothing to inspect" in run(inspector, fails=True)


def test_a_photograph_has_no_slices(viewer, dock, run, qtbot, tmp_path):
    image, truth = scene(palette=COLOURS)
    viewer.add_image(image)
    viewer.add_labels(truth)
    widget = dock("inspect")
    run(widget)
    assert widget.histogram.isVisible()
    assert not widget.areas.isVisible()
    widget.save_sheet(tmp_path / "sheet.png")
    qtbot.waitUntil(lambda: not widget.run_bar.worker.busy)
    assert Image.open(tmp_path / "sheet.png").width == 320


def test_of_a_series_the_frame_in_view_is_inspected(viewer, dock, run):
    images, truths = zip(*(scene(SHAPE, noise) for noise in (3, 9)), strict=True)
    viewer.add_image(np.stack(images))
    viewer.add_labels(np.stack(truths))
    viewer.dims.set_point(0, 1)
    widget = dock("inspect")
    run(widget)
    assert widget.findings.quality.noise == pytest.approx(9, rel=0.1)


@pytest.mark.parametrize("has_labels", [True, False])
def test_the_figures_of_a_2d_series_follow_the_frame(viewer, dock, run, qtbot, has_labels):
    images, truths = zip(*(scene((60, 68), noise) for noise in (3, 9, 6)), strict=True)
    viewer.add_image(np.stack(images), axis_labels=("t", "y", "x"))
    if has_labels:
        viewer.add_labels(np.stack(truths))
    viewer.dims.set_point(0, 1)
    widget = dock("inspect")
    run(widget)
    for frame, noise in ((1, 9), (0, 3)):
        viewer.dims.set_point(0, frame)
        title = f"Frame {frame}\n"
        qtbot.waitUntil(lambda title=title: widget.figures.text().startswith(title), timeout=60_000)
        shown = re.search(r"Noise[:,] SD:? ([\d.]+)", widget.figures.text())
        assert float(shown[1]) == pytest.approx(noise, rel=0.15)
    if has_labels:
        assert widget.areas.figure.axes[0].get_xlabel() == "Frame"


def test_a_scan_without_labels_has_its_figures(viewer, dock, run):
    viewer.open_sample("napari-segscope", "head_phantom")
    del viewer.layers[1:]
    run(inspector := dock("inspect"))
    for title in ("Noise, SD", "Ghosting", "EFC", "Bias field", "CJV", "Contrast to noise"):
        assert title in inspector.figures.text()
