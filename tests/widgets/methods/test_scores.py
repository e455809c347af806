"""The metric widgets and Evaluate."""

import numpy as np
import pytest
from qtpy.QtWidgets import QApplication

from napari_segscope import io, metrics
from napari_segscope.core.kinds import Kind
from napari_segscope.widgets.adapters.record import LayerRecord

APART = np.kron([[1, 0, 2, 0, 3], [0] * 5], np.ones((4, 4), np.uint8))
HALVES = np.repeat([[1, 2]] * 6, 4, axis=1)
CLUSTERED = {"metadata": LayerRecord(Kind.CLASSES, report={"method": "kmeans"}).metadata()}


@pytest.fixture
def scoring(viewer, dock):
    """Opens a widget on these labels and this reference."""

    def open_on(name, labels, truth, options=None, **both):
        found = viewer.add_labels(labels.copy(), name="found", **(options or {}) | both)
        true = viewer.add_labels(truth.copy(), name="true", **both)
        widget = dock(name)
        widget.form["labels"].value, widget.form["truth"].value = found, true
        return widget

    return open_on


def scores(widget):
    frame = widget.table.frame
    return dict(zip(frame["label"], frame.iloc[:, -1], strict=True))


@pytest.mark.parametrize(
    ("labels", "truth", "options", "pairs", "expected"),
    [
        (HALVES, (HALVES - 1) * 255, CLUSTERED, "1→0, 2→255", {255: 1}),
        (HALVES, (HALVES - 1) * 255, None, "1→0, 2→255", {255: 1}),
        (HALVES, HALVES == 2, None, "1→0, 2→1", {1: 1}),
        (7 * (HALVES - 1), HALVES == 2, None, "7→1", {1: 1}),
        (HALVES, 3 - HALVES, CLUSTERED, "1→2, 2→1", {1: 1, 2: 1}),
        (HALVES, 3 - HALVES, None, "", {1: 0, 2: 0}),
        (2 * (HALVES - 1), HALVES - 1, None, "", {1: 0, 2: 0}),
        (2 - HALVES, (HALVES - 1) * 255, None, "1→255", {255: 0}),
        (np.array([[0, 1, 2, 3]]), np.array([[0, 1, 1, 0]]) > 0, None, "2→1, 3→1", {1: 0.8}),
        (APART, np.minimum(APART, 1), None, "2→1, 3→1", {1: 1}),
    ],
)
def test_automatic_pairing(scoring, run, labels, truth, options, pairs, expected):
    widget = scoring("dice", labels, truth, options)
    said = run(widget)
    assert scores(widget) == expected
    assert widget.form["pairs"].value == pairs
    assert (pairs or "id by id") in said


def test_pairs_can_be_typed_over(scoring, run, qtbot):
    widget = scoring("dice", HALVES, (HALVES - 1) * 255)
    run(widget)
    line = widget.form["pairs"].native
    line.selectAll()
    qtbot.keyClicks(line, "1=255, 2=0")
    assert widget.table.frame.empty
    assert "1→255, 2→0" in run(widget)
    assert scores(widget) == {255: 0}
    qtbot.keyClicks(line, ", 3")
    assert "1=0, 2=255" in run(widget, fails=True)
    widget.form["pairing"].value = "id by id"
    run(widget)
    assert scores(widget) == {1: 0, 2: 0, 255: 0}


def test_copied_python_holds_the_pairing(viewer, scoring):
    scoring("dice", HALVES, 3 - HALVES, CLUSTERED).copy_as_python()
    names = {"viewer": viewer}
    exec(QApplication.clipboard().text(), names)
    assert names["result"] == {1: 1, 2: 1}


def test_distances_come_with_their_range_and_unit(scoring, run):
    box = np.pad(np.ones((3, 4, 4), int), 2)
    widget = scoring("hausdorff", np.roll(box, 1, 0), box, scale=(3, 0.5, 0.5), units="mm")
    assert "From 0 to ∞; lower is better." in widget.about.text()
    assert "Distances are in mm." in run(widget)
    assert widget.table.frame.to_dict("list") == {"label": [1], "Hausdorff distance (mm)": [3]}


@pytest.mark.parametrize("name", ["dice", "evaluate"])
def test_different_grids_get_a_message_and_no_score(viewer, scoring, run, name):
    widget = scoring(name, HALVES, HALVES)
    run(widget)
    viewer.layers["true"].translate = (0, 2)
    assert "different places" in run(widget, fails=True)
    assert widget.table.frame.empty


def test_a_row_selects_the_label_behind_it(viewer, scoring, run):
    widget = scoring("dice", 17 * (HALVES - 1) + 1, HALVES, CLUSTERED)
    run(widget)
    widget.table.view.clicked.emit(widget.table.view.model().index(1, 0))
    assert viewer.layers["found"].selected_label == 18


def test_a_new_result_is_not_scored_against_itself(viewer, dock):
    form = dock("dice").form
    truth, found = viewer.add_labels(HALVES), viewer.add_labels(HALVES, **CLUSTERED)
    assert (form["labels"].value, form["truth"].value) == (found, truth)


def test_evaluate_fills_the_table_and_maps_the_mistakes(viewer, scoring, run):
    labels, truth = np.array([[0, 0, 1, 1, 1, 2]] * 2), np.array([[0, 1, 0, 2, 1, 2]] * 2)
    image = viewer.add_image(labels * 40.0 + np.arange(6), scale=(2, 3))
    widget = scoring("evaluate", labels, truth, scale=(2, 3))
    assert widget.form["image"].value is image
    assert "the whole image, 12 pixels" in run(widget)
    expected = metrics.evaluate(labels, truth, image.data, spacing=(2, 3))
    assert widget.table.frame["value"].tolist() == expected["value"].tolist()
    shown = widget.table.frame.set_index("metric")["value"]
    assert (shown["Accuracy ↑"], shown["Foreground accuracy ↑"]) == (0.5, 0.5)
    errors = widget.error_map.layer
    assert errors.data[0].tolist() == [0, 1, 2, 3, 0, 0]
    assert tuple(errors.scale) == (2, 3)
    assert errors not in widget.form["truth"].choices
    drawn = widget.plot.figure.axes[0].images[0].get_array()
    assert drawn.tolist() == [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0.5, 0.5]]

    widget.form["mask"].value = viewer.layers["true"]
    widget.form["more_references"].value = [viewer.layers["found"]]
    said = run(widget)
    assert "inside 'true', 8 pixels" in said
    assert "mean over 2 references" in said
    assert widget.error_map.layer is errors
    assert errors.data[0].tolist() == [0, 1, 0, 3, 0, 0]


def test_evaluate_without_a_reference(viewer, dock, run):
    viewer.add_labels(HALVES)
    widget = dock("evaluate")
    assert "a reference or the image" in run(widget, fails=True)
    widget.form["image"].value = viewer.add_image(np.dstack([HALVES * 50] * 3), rgb=True)
    run(widget)
    assert len(widget.table.frame) == 6
    assert widget.error_map.layer is None


@pytest.mark.parametrize("name", ["dice", "evaluate"])
def test_scores_follow_both_layers(viewer, dock, run, qtbot, name):
    labels, truth = (viewer.add_labels(np.eye(8, dtype=np.uint8)) for _ in range(2))
    widget = dock(name)
    widget.form["labels"].value, widget.form["truth"].value = labels, truth
    run(widget)
    labels.brush_size = truth.brush_size = 1
    labels.visible = False  # napari then tells of no undo
    edits = [lambda: labels.paint((0, 5), 1), lambda: truth.paint((0, 0), 0), labels.undo]
    for edit, dice in zip(edits, (16 / 17, 14 / 16, 14 / 15), strict=True):
        edit()
        assert widget.table.frame.empty
        qtbot.waitUntil(lambda: not widget.table.frame.empty, timeout=60_000)
        assert widget.table.frame.select_dtypes(float).iloc[0, -1] == pytest.approx(dice)


def test_a_recipe_keeps_the_pairing(viewer, dock, run, tmp_path):
    labels, truth = np.eye(8, dtype=np.uint8), 255 * np.eye(8, dtype=np.uint8)
    layers = viewer.add_labels(labels), viewer.add_labels(truth)
    widget = dock("dice")
    widget.form["labels"].value, widget.form["truth"].value = layers
    widget.save_recipe(tmp_path / "dice.toml")
    assert io.read_recipe(tmp_path / "dice.toml").run(labels, truth=truth) == {255: 1}
    widget.load_recipe(tmp_path / "dice.toml")
    assert widget.scores.request().match == {1: 255}
