import numpy as np

from tests.annotation.test_likely_mistakes import IMAGE, TRUTH, WRONG


def test_next_doubt_tours_reopened_objects_and_follows_corrections(annotate, viewer, qtbot):
    user = annotate(IMAGE, WRONG.clip(max=99).astype(np.uint8))
    user.press("u")
    assert len(viewer.layers["doubt"].data) == 3
    user.press("n")
    assert user.message == "Is an object missing here? 2 more to see."
    np.testing.assert_allclose(viewer.layers["doubtful place"].data, [[20, 100]], atol=2)

    user.labels.data_setitem(np.nonzero(TRUTH == 8), 8)
    qtbot.waitUntil(lambda: len(viewer.layers["doubt"].data) == 2, timeout=60_000)
    user.press("n")
    assert user.message == "Are these two parts of one object? 0 more to see."
    user.press("n")
    assert "No doubtful place" in user.message


def test_next_doubt_moves_the_view_only_to_a_place_outside_it(annotate, viewer):
    user = annotate(IMAGE, WRONG.clip(max=99).astype(np.uint8))
    camera = viewer.scene.camera
    whole = camera.center
    user.press("n")
    assert camera.center == whole
    camera.center, camera.zoom = (0, 0), 200
    user.press("n")
    np.testing.assert_allclose(camera.center[-2:], viewer.layers["doubtful place"].data[0])


def test_next_doubt_works_on_a_fresh_result(viewer, dock, run, qtbot):
    viewer.add_image(IMAGE)
    method = dock("objects")
    method.form.set_settings({"split": False})
    run(method)
    widget = dock("annotate")
    widget.doubts.go_to_next()
    qtbot.waitUntil(lambda: not widget.busy, timeout=60_000)
    assert "more than one object?" in widget.note.text()


def test_the_question_goes_with_its_labels(annotate, viewer):
    user = annotate(IMAGE, WRONG.clip(max=99).astype(np.uint8))
    user.press("n")
    assert "more to see" in user.message
    user.widget.session.choose_labels(viewer.add_labels(TRUTH.copy()))
    assert user.message == ""
