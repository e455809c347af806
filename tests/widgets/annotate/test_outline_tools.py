import numpy as np
import pytest
from app_model.types import KeyBinding, OperatingSystem
from napari.layers import Labels
from qtpy.QtCore import QEvent, Qt

from support.hands import PLAIN, SHIFT

Z, Y, X = np.indices((21, 60, 100))
LEFT, RIGHT = (np.sqrt((Z - 10) ** 2 + (Y - 30) ** 2 + (X - x) ** 2) < 9 for x in (25, 70))
IMAGE = (100 * (LEFT | RIGHT) + np.random.default_rng(0).normal(50, 8, Z.shape)).astype(np.uint8)
RING = [(10, 30 + 14 * np.sin(a), 25 + 14 * np.cos(a)) for a in np.linspace(0, 6, 9)]


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def test_outline_follows_each_stroke_and_its_undoing_around_what_was_painted(annotate):
    given = np.zeros(Z.shape, np.uint8)
    given[12, 28:32, 22:26] = 7
    user = annotate(IMAGE, given, units="mm")
    data = user.labels.data
    user.press("d")
    user.stroke(2, (10, 30, 21), (10, 30, 29))
    assert "draw a ring" in user.message
    user.stroke(2, *RING)
    assert dice(data == 2, LEFT) > 0.97
    assert (data == 7).sum() == 16
    assert user.message == f"Label 2: {(data == 2).sum() / 1000:g} mL outlined."

    user.labels.data_setitem(tuple(np.c_[[8, 30, 22]]), 0)
    user.labels.data_setitem(tuple(np.c_[[1, 1, 1]]), 2)
    before = data.copy()
    user.viewer.dims.set_point(0, 16)
    user.stroke(2, (16, 30, 19), (16, 30, 31), modifier=SHIFT)
    assert (data[16] == 2).sum() < 0.7 * (before[16] == 2).sum()
    assert (data[8, 30, 22], data[1, 1, 1]) == (0, 2)
    user.undo()
    user.wait()
    np.testing.assert_array_equal(data, before)
    assert len(user.widget.outline.history.strokes) == 2
    user.labels.redo()
    user.wait()
    assert len(user.widget.outline.history.strokes) == 3


def test_outlines_count_from_1_and_scribbles_can_follow(annotate):
    user = annotate(IMAGE)
    user.press("d")
    for shift in (0, 45):
        for stroke in ([(10, 30, 21), (10, 30, 29)], RING):
            user.drag(*np.add(stroke, (0, 0, shift)))
            user.wait()
        user.widget.classes.add_button.click()
    outlined = user.labels.data.copy()
    assert min(dice(outlined == 1, LEFT), dice(outlined == 2, RIGHT)) > 0.97
    user.press("q")
    user.stroke(3, (10, 3, 5), (10, 3, 90))
    np.testing.assert_array_equal(user.labels.data[outlined > 0], outlined[outlined > 0])


def test_a_ring_that_came_first_is_taken_back_alone(annotate):
    user = annotate(IMAGE)
    user.press("d")
    user.labels.data_setitem(tuple(np.c_[[1, 1, 1]]), 2)
    user.stroke(2, *RING)
    assert "stroke inside" in user.message
    user.undo()
    assert (user.widget.outline.history.strokes, user.labels.data.sum()) == ((), 2)


def test_outline_takes_the_key_that_napari_undoes_with_on_a_mac(annotate, monkeypatch):
    monkeypatch.setattr(OperatingSystem, "is_mac", True)
    user = annotate(IMAGE)
    user.press("d")
    assert KeyBinding.from_str("Cmd+Z") in user.labels.keymap


def test_a_click_adds_an_object_with_a_new_label_as_one_undo_step(annotate):
    given = 4 * LEFT.astype(np.uint8)
    given[:3, :3, :3] = 1
    user = annotate(IMAGE, given.copy())
    user.press("a")
    user.click((10, 32, 68))
    user.wait()
    assert dice(user.labels.data == 5, RIGHT) > 0.97
    user.click((10, 30, 25))
    user.wait()
    assert "has a label already" in user.message
    user.undo()
    np.testing.assert_array_equal(user.labels.data, given)


def test_the_range_brush_paints_only_what_is_like_its_sample(annotate):
    user = annotate(100 * LEFT[10].astype(np.uint8) + 200 * RIGHT[10].astype(np.uint8))
    user.press("i")
    user.labels.brush_size = 5
    user.stroke(2, (30, 24), (30, 26), modifier=Qt.KeyboardModifier.ControlModifier)
    assert not user.labels.data.any()
    user.labels.brush_size = 30
    user.stroke(2, (30, 10), (30, 50), (30, 90))
    np.testing.assert_array_equal(user.labels.data, 2 * LEFT[10])
    user.undo()
    assert not user.labels.data.any()


def test_fill_between_is_one_undo_step(annotate):
    given = (LEFT * (Z % 4 == 2)).astype(np.uint8)
    user = annotate(IMAGE, given.copy())
    user.widget.next_steps.buttons["Fill between"].click()
    user.wait()
    assert dice(user.labels.data > 0, LEFT) > 0.97
    user.labels.undo()
    np.testing.assert_array_equal(user.labels.data, given)


def test_a_click_moves_the_crosshair_and_a_ring_puts_it_in_the_structure(annotate, dock):
    user = annotate(IMAGE, scale=(2, 1.5, 1.5), translate=(5, -20, 30))
    dock("views")
    user.wait()
    user.press("d")
    user.stroke(2, (10, 30, 21), (10, 30, 29))
    user.stroke(2, *RING, RING[0])
    point = user.labels.world_to_data(user.viewer.dims.point)
    np.testing.assert_allclose(point, (10, 30, 25), atol=1.01)

    before = user.labels.data.copy()
    for modifier in (PLAIN, SHIFT):
        for pixel in ((10, 30, 25), (10, 30, 70)):
            user.click(pixel, modifier=modifier)
            user.wait()
    np.testing.assert_array_equal(user.labels.data, before)
    assert len(user.widget.outline.history.strokes) == 2
    point = user.labels.world_to_data(user.viewer.dims.point)
    np.testing.assert_allclose(point, (10, 30, 70), atol=1)


@pytest.mark.parametrize("key", "qwiahjk")
def test_with_space_a_click_only_moves_the_crosshair_whatever_the_tool(annotate, dock, key):
    user = annotate(IMAGE, LEFT.astype(np.uint8))
    dock("views")
    user.wait()
    user.press(key)
    painted = [layer for layer in user.viewer.layers if isinstance(layer, Labels)]
    before = [layer.data.copy() for layer in painted]
    user.key(" ", [QEvent.Type.KeyPress])
    for pixel in ((10, 30, 25), (10, 30, 70)):
        user.click(pixel)
        user.wait()
    user.key(" ", [QEvent.Type.KeyRelease])
    np.testing.assert_allclose(user.viewer.dims.point, (10, 30, 70), atol=1)
    np.testing.assert_array_equal([layer.data for layer in painted], before)


def test_an_open_end_is_shown_until_a_stroke_answers_it(annotate):
    z, y, x = np.indices((40, 60, 100))
    image = 100.0 * (((np.hypot(y - 30, x - 25) < 9) & (z > 3)) | (z > 22))
    user = annotate(image + np.random.default_rng(0).normal(0, 8, z.shape))
    user.press("d")
    user.viewer.dims.set_point(0, 10)
    user.stroke(2, (10, 30, 21), (10, 30, 29))
    user.stroke(2, *RING)
    beyond = np.nonzero(user.labels.data)[0].max() + 1
    assert f"may go on at slice {beyond}" in user.message
    assert user.viewer.layers["where to draw"].data[:, 0].tolist() == [beyond]

    button = user.widget.outline.open_ends.button
    button.click()
    assert user.viewer.dims.point[0] == beyond
    user.stroke(2, (beyond, 30, 18), (beyond, 30, 32), modifier=SHIFT)
    user.wait()
    assert not button.isEnabled()
    assert "where to draw" not in user.viewer.layers
    user.undo()
    user.wait()
    assert button.isEnabled()
    user.press("d")
    assert "where to draw" not in user.viewer.layers
