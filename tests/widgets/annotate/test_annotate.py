import copy

import numpy as np
import pytest
from qtpy.QtCore import QEvent, Qt
from qtpy.QtTest import QTest

from napari_segscope import io
from napari_segscope.widgets.adapters.autosave import copy_of, layer_of
from napari_segscope.widgets.adapters.class_style import classes_of
from napari_segscope.widgets.annotate.class_editor import IS_BACKGROUND, NAME
from tests.annotation.scenes import twins
from tests.widgets.annotate.conftest import Annotator


def choose_method(user, title):
    user.widget.scribble.method.native.setCurrentText(title)
    user.wait()
    return user.widget.scribble.forms.get(user.widget.scribble.method.value)


def test_labels_follow_each_stroke_and_its_undoing(annotate, viewer):
    user = annotate(scale=(2, 2), translate=(30, -7), units="mm")
    user.scribble_twins()
    assert (user.labels.data == twins()[1]).mean() > 0.99
    assert [each.name for each in viewer.layers] == ["twins", "twins labels", "twins scribbles"]
    assert user.labels.data_to_world((3, 4)) == viewer.layers[0].data_to_world((3, 4))
    user.undo()
    user.wait()
    assert user.labels.data[25, 75] == 2


def test_corrections_outlast_updates_until_they_are_undone(annotate, viewer):
    user = annotate()
    user.spread_plain_classes()
    user.press("q")
    user.stroke(1, (8, 20), (8, 100))
    user.stroke(2, (40, 20), (40, 40))
    viewer.layers.selection.active = user.labels
    user.labels.mode, user.labels.brush_size = "paint", 5
    user.stroke(2, (55, 60), (55, 80))  # from the ground into a square that has label 2 already
    user.press("q")
    user.stroke(3, (40, 80), (40, 100))
    assert user.labels.data[[55, 55, 25], [60, 78, 78]].tolist() == [2, 2, 3]
    assert "corrected pixels stay" in user.message
    assert len(viewer.layers) == 3

    user.labels.undo()
    user.stroke(3, (30, 80), (30, 100))
    assert user.labels.data[55, [60, 78]].tolist() == [1, 3]


def test_scribbles_never_write_into_a_layer_of_the_user(annotate):
    given = np.full((80, 120), 9, np.uint8)
    user = annotate(labels=given)
    user.scribble_twins()
    assert (given == 9).all()
    assert user.labels.name == "twins labels"


def test_labels_whose_scribbles_were_removed_are_left_as_they_are(annotate, viewer):
    user = annotate()
    user.scribble_twins()
    finished, before = user.labels, user.labels.data.copy()
    viewer.layers.remove("twins scribbles")
    user.press("q")
    user.stroke(1, (40, 20), (40, 40))
    assert np.array_equal(finished.data, before)
    assert (user.labels.data == 1).all()


def test_restored_work_goes_on_around_its_corrections(annotate, viewer):
    user = annotate()
    user.scribble_twins()
    user.widget.classes.set_background(1)
    user.wait()
    user.labels.paint((70, 60), 3)
    copies = [copy.deepcopy(copy_of(layer)) for layer in viewer.layers[1:]]
    viewer.layers.clear()
    for each in copies:
        viewer.add_layer(layer_of(each))
    viewer.add_image(twins()[0], name="twins")
    user.press("q")
    user.stroke(2, (75, 20), (75, 100))
    assert user.labels.data[[70, 72, 8], [60, 30, 60]].tolist() == [3, 2, 0]
    assert [each.name for each in viewer.layers] == ["twins", "twins labels", "twins scribbles"]


def test_each_image_keeps_its_own_scribbles_and_labels(annotate, viewer):
    user = annotate()
    user.scribble_twins()
    user.widget.workspace.image.value = viewer.add_image(twins(noise=0.02)[0], name="other")
    user.press("q")
    user.stroke(2, (8, 20), (8, 40))
    viewer.layers.selection.active = viewer.layers["twins scribbles"]
    user.press("q")
    user.stroke(1, (70, 20), (70, 40))
    assert (viewer.layers["other labels"].data == 2).all()
    assert (viewer.layers["twins labels"].data == twins()[1]).mean() > 0.99


def test_the_next_image_of_the_same_name_gets_layers_of_its_own(annotate, viewer):
    user = annotate()
    user.scribble_twins()
    done = [(each, each.data.copy()) for each in viewer.layers[1:]]
    viewer.layers.remove("twins")
    viewer.add_image(twins(noise=0.02)[0], name="twins")
    viewer.layers.selection.active = done[0][0]
    user.press("q")
    user.stroke(2, (8, 20), (8, 40))
    assert (user.labels.data == 2).all()
    assert all(np.array_equal(layer.data, before) for layer, before in done)


def test_labels_follow_only_their_own_scribbles_whatever_their_names(annotate, viewer):
    user = annotate()
    user.scribble_twins()
    first, before = user.labels, user.labels.data.copy()
    first.name, viewer.layers[0].name = "final", "renamed"
    other = viewer.add_labels(np.zeros((80, 120), np.uint8), visible=False)
    user.widget.workspace.scribbles.value = other
    user.press("q")
    user.stroke(2, (8, 20), (8, 40))
    assert np.array_equal(first.data, before)
    second = user.labels
    viewer.layers.selection.active = first
    user.press("q")
    user.stroke(2, (75, 20), (75, 100))
    assert first.data[[72, 8], [30, 60]].tolist() == [2, 1]
    assert (second.data == 2).all()


def test_labels_catch_up_with_strokes_made_while_the_dock_was_closed(annotate, viewer, dock):
    user = annotate()
    user.scribble_twins()
    viewer.window.remove_dock_widget(user.widget.native)
    viewer.layers["twins scribbles"].undo()
    user.widget = dock("annotate")
    user.press("q")
    assert user.labels.data[25, 75] == 2


@pytest.mark.parametrize("interruption", ["closing", "another layer"])
def test_a_fill_that_is_cut_short_is_still_one_undo_step(annotate, viewer, interruption):
    user = annotate()
    user.press("w")
    labels = user.labels
    interrupt = {
        "closing": lambda: viewer.window.remove_dock_widget(user.widget.native),
        "another layer": lambda: viewer.layers.selection.select_only(viewer.layers[0]),
    }[interruption]
    user.drag((10, 5), (10, 60), meanwhile=interrupt)
    filled = labels.data.copy()
    labels.data_setitem((np.array([70]), np.array([70])), 5)
    labels.undo()
    assert filled.any()
    assert np.array_equal(labels.data, filled)
    labels.undo()
    assert not labels.data.any()


def test_shortcuts_wait_until_the_stroke_is_over(annotate):
    user = annotate()
    user.press("q")
    QTest.mousePress(user.canvas, Qt.MouseButton.LeftButton)
    user.key("w")
    QTest.mouseRelease(user.canvas, Qt.MouseButton.LeftButton)
    assert user.widget.toolbox.current is user.widget.scribble


def test_an_aid_that_goes_does_not_shift_a_removal_onto_other_layers(annotate, viewer):
    user = annotate()
    user.scribble_twins()
    user.press("u")
    viewer.layers.move(viewer.layers.index("doubt"), 0)
    del viewer.layers[1:3]
    user.wait()
    assert [each.name for each in viewer.layers] == ["twins scribbles"]


def test_a_method_finds_unpainted_classes_and_refuses_too_many(annotate):
    image, truth = twins()
    user = annotate(image + (truth == 3))
    user.spread_plain_classes()
    user.press("q")
    form = choose_method(user, "K-means")
    form["n_classes"].value = 3
    user.stroke(7, (40, 20), (40, 40))
    assert (user.labels.data == np.array([0, 1, 7, 2])[truth]).all()
    form["n_classes"].value = 2
    user.stroke(1, (8, 20), (8, 40))
    user.stroke(2, (40, 80), (40, 100))
    assert "3 classes but only 2" in user.message


def test_scribbles_of_another_shape_get_a_message(annotate, viewer):
    user = annotate()
    user.widget.workspace.scribbles.value = viewer.add_labels(np.ones((5, 6), int), visible=False)
    user.press("q")
    assert "5 x 6" in user.message
    assert "80 x 120" in user.message


def test_classes_are_named_coloured_tabled_and_saved(annotate, viewer, tmp_path):
    user = annotate(scale=(2, 2), units="mm")
    user.scribble_twins()
    editor = user.widget.classes
    editor.table.item(1, NAME).setText("<b>left</b>")
    editor.recolour(2, (10, 200, 30))
    editor.table.item(0, IS_BACKGROUND).setCheckState(Qt.CheckState.Checked)
    user.wait()
    assert user.labels.data[[0, 40, 40], [0, 30, 90]].tolist() == [0, 2, 3]
    assert classes_of(viewer.layers["twins scribbles"]) == classes_of(user.labels)

    user.widget.sizes.set_open(True)
    user.wait()
    table = user.widget.sizes.table.frame
    assert table["name"].tolist() == ["<b>left</b>", "Class 3"]
    assert table["area (mm²)"].tolist() == pytest.approx([6400, 6400], rel=0.02)

    user.labels.save(str(tmp_path / "labels.nrrd"), plugin="napari-segscope")
    assert io.read(tmp_path / "labels.nrrd").classes[2] == ("<b>left</b>", (10, 200, 30))
    editor.add_button.click()
    assert viewer.layers.selection.active.selected_label == 4


def test_doubt_of_a_methods_own_output_is_toured_largest_first(annotate, viewer, dock, run):
    image = np.stack([twins(noise=0.01)[0]] * 6)
    image[1, 66:78, 10:22] = image[4, 4:10, 90:96] = 0.5
    user = annotate(image)
    method = dock("fcm")
    method.form["n_classes"].value = 2
    run(method)
    user.press("u")
    assert viewer.layers["doubt"].data[1, 70, 15] > 0.8 > 0.1 > viewer.layers["doubt"].data[0].max()
    for place in ((1, 71.5, 15.5), (4, 6.5, 92.5)):
        user.press("n")
        at = viewer.dims.point[0], *viewer.layers["doubtful place"].data[0, 1:]
        assert at == pytest.approx(place, abs=0.6)
    user.press("n")
    assert "No doubtful place" in user.message


def test_space_moves_the_view_instead_of_painting(annotate, viewer):
    user = annotate()
    user.press("w")
    user.canvas.setUpdatesEnabled(True)  # the camera follows only on a redraw
    centre = viewer.scene.camera.center
    user.key(" ", [QEvent.Type.KeyPress])
    user.drag((40, 30), (40, 40), (40, 50))
    user.key(" ", [QEvent.Type.KeyRelease])
    user.qtbot.waitUntil(lambda: viewer.scene.camera.center != centre, timeout=60_000)
    assert not user.labels.data.any()
    assert not viewer.scene.camera.mouse_pan


def test_closing_gives_back_mouse_and_keys(viewer, dock, qtbot):
    viewer.add_image(twins()[0])
    layer = viewer.add_labels(twins()[1])
    viewer.bind_key("N", lambda _: None, overwrite=True)

    def state():
        lists = viewer.mouse_drag_callbacks, viewer.mouse_double_click_callbacks
        taken = *lists, layer.mouse_drag_callbacks, viewer.layers
        return [list(each) for each in taken], {**viewer.keymap}, {**layer.keymap}, layer.mouse_pan

    before = state()
    user = Annotator(viewer, dock("annotate"), qtbot)
    user.press("w")
    assert state() != before
    viewer.window.remove_dock_widget(user.widget.native)
    assert state() == before
    viewer.bind_key("N", None)


def test_the_tool_is_put_down_when_napari_or_another_layer_takes_over(annotate, viewer, qtbot):
    user = annotate()
    toolbox = user.widget.toolbox
    for take_over in (
        lambda: user.key("p"),
        lambda: setattr(viewer.layers.selection, "active", viewer.layers[0]),
        lambda: viewer.layers.remove(user.labels),
        lambda: viewer.layers.remove("twins"),
    ):
        user.press("w")
        assert toolbox.current is user.widget.fill
        take_over()
        assert toolbox.current is None
        user.wait()
        qtbot.waitUntil(lambda: not user.widget.fill.outlines.busy)
        assert user.widget.fill.outlines.layer is None
    user.press("q")
    assert "Open an image" in user.message


def test_shortcuts_are_free_in_napari(dock):
    from napari.layers.points import _points_key_bindings as points_keys
    from napari.layers.shapes import _shapes_key_bindings as shapes_keys
    from napari.utils.shortcuts import default_shortcuts

    # The keys of Shapes and Points layers hold only while one is selected, and then come first.
    others = {f"napari:{name}" for each in (shapes_keys, points_keys) for name in vars(each)}
    taken = {
        str(key) for name, keys in default_shortcuts.items() if name not in others for key in keys
    }
    assert "P" in taken
    # Review takes Y from its own images.
    keys = [*dock("annotate").shortcuts, *dock("review").shortcuts]
    assert len(set(keys) - (taken - {"Y"})) == len(keys)
