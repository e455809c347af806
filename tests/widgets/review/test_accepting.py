"""Accept takes the labels that are on screen, or says why it cannot."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QKeyEvent
from qtpy.QtWidgets import QApplication

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.batch import Batch
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.review import Review
from napari_segscope.widgets.base.dock import PLUGIN
from napari_segscope.widgets.evaluate.case_layers import CaseLayers
from tests.study.folders import discs, pictures


@pytest.fixture
def user(reviewer):
    """On the first of three images, whose objects a batch has found."""
    pictures(reviewer.images, 3)
    Batch(io.Recipe("objects"), reviewer.images, reviewer.out).run()
    reviewer.open()
    return reviewer


@pytest.fixture
def accepted(user):
    """The corrected labels of the first image, which is accepted and in view again."""
    user.labels.paint((42, 55), 9)
    labels = user.labels.data.copy()
    user.press("y")
    user.go_to("cell1")
    return labels


def on_disk(user, name="cell1"):
    return io.read(user.out / f"{name}_labels.tif").data


def kept(user):
    return [io.read(path).data for path in user.out.glob("kept/*.tif")]


def scribble(user):
    user.press("q")
    strokes = user.viewer.layers.selection.active
    strokes.paint((12, 12), 2)
    strokes.paint((40, 5), 1)


@pytest.mark.parametrize("is_deleted", [True, False], ids=["deleted", "left"])
@pytest.mark.parametrize("made_by", ["new", "duplicate"])
def test_another_layer_never_reaches_the_file(user, accepted, made_by, is_deleted):
    other = user.add_new_labels() if made_by == "new" else user.duplicate(user.labels)
    user.wait()
    other.paint((2, 2), 7)
    user.wait()
    if is_deleted:
        user.viewer.layers.remove(other)
    else:
        user.press("y")
        assert "are on screen" in user.message
    user.go_to("cell2")
    np.testing.assert_array_equal(user.export()["cell1"][1], accepted)
    assert [each[2, 2] for each in kept(user)] == ([] if is_deleted else [7])


def test_a_duplicate_that_is_only_clicked_changes_nothing(user, accepted):
    before = (user.out / "cell1_labels.tif").stat()
    user.duplicate(user.labels)
    user.press("y")
    assert (user.out / "cell1_labels.tif").stat().st_mtime_ns == before.st_mtime_ns
    assert (user.names, kept(user)) == (["cell2", "cell2_labels"], [])


def test_a_new_layer_on_a_blank_image_is_what_is_accepted(reviewer):
    pictures(reviewer.images, 2)
    reviewer.open()
    layer = reviewer.add_new_labels()
    layer.paint((12, 12), 1)
    reviewer.press("y")
    np.testing.assert_array_equal(reviewer.export()["cell1"][1], layer.data)


def test_scribbles_replace_accepted_objects_only_when_asked(user, accepted):
    scribble(user)
    user.wait()
    user.wait()
    classes = user.labels.data.copy()
    user.press("y")
    assert "holds classes" in user.message
    np.testing.assert_array_equal(user.export()["cell1"][1], accepted)
    user.widget.use_button.click()
    user.wait()
    assert user.rows["cell1"][0] == ""
    np.testing.assert_array_equal(on_disk(user), classes)
    np.testing.assert_array_equal(*kept(user), accepted)
    user.widget.start_again()
    user.wait()
    assert io.read(user.out / "cell1_labels.tif").label_kind == "objects"
    np.testing.assert_array_equal(on_disk(user) > 0, discs(1)[1] > 0)


def test_labels_that_a_stroke_changes_are_open_again(reviewer):
    pictures(reviewer.images, 2)
    reviewer.open()
    scribble(reviewer)
    reviewer.wait()
    reviewer.wait()
    seen = reviewer.labels.data.copy()
    reviewer.press("y")
    reviewer.viewer.layers.selection.active.paint((34, 28), 1)
    reviewer.wait()
    reviewer.go_to("cell1")
    reviewer.wait()
    np.testing.assert_array_equal(reviewer.export()["cell1"][1], seen)
    reviewer.viewer.layers["cell1_scribbles"].paint((14, 44), 3)
    reviewer.wait()
    reviewer.wait()
    assert reviewer.rows["cell1"][0] == ""
    np.testing.assert_array_equal(*kept(reviewer), seen)


@pytest.mark.parametrize("work", ["Scribble", "Refine", "Threshold"])
def test_nothing_is_accepted_while_labels_are_being_made(user, dock, work):
    if work == "Scribble":
        scribble(user)
    else:
        widget = dock(work.lower())
        if work == "Refine":
            widget.step.value = catalog.operation("expand")
        widget.run()
    user.key("y")
    assert work in user.message
    assert (user.rows["cell1"][0], user.image.name) == ("", "cell1")


@pytest.mark.parametrize("how", ["hidden", "deleted", "covered"])
def test_labels_out_of_sight_are_shown_before_they_are_accepted(user, how):
    labels = user.labels
    labels.paint((2, 2), 9)
    if how == "hidden":
        labels.visible = False
    elif how == "deleted":
        user.viewer.layers.remove(labels)
    else:
        user.viewer.open(user.images / "cell3.tif", plugin=PLUGIN)
    user.press("y")
    assert user.rows["cell1"][0] == ""
    assert (user.viewer.layers[-1], labels.visible) == (labels, True)
    user.press("y")
    assert user.export()["cell1"][1][2, 2] == 9


def test_a_full_disk_keeps_the_image_in_hand(user, full_disk):
    labels = user.labels
    with full_disk():
        labels.paint((2, 2), 9)
        for leave in (lambda: user.key("y"), lambda: user.widget.buttons["▶"].click()):
            leave()
            user.wait()
            assert "No space left" in user.message
            assert (user.labels, user.rows["cell1"][0]) == (labels, "")
    user.press("y")
    assert user.export()["cell1"][1][2, 2] == 9


@pytest.mark.parametrize("changed", ["image", "labels"])
def test_what_another_program_has_changed_is_shown_again(user, changed):
    image, labels = discs(9)
    if changed == "image":
        tifffile.imwrite(user.images / "cell1.tif", image)
    else:
        io.write_labels(user.out / "cell1_labels.tif", labels)
    user.press("y")
    assert f"changed its {changed}" in user.message
    assert not user.export()
    shown = user.image.data, user.labels.data.copy()
    np.testing.assert_array_equal(
        *((shown[0], image) if changed == "image" else (shown[1], labels))
    )
    user.press("y")
    np.testing.assert_array_equal(user.export()["cell1"], shown)


def test_a_held_or_doubled_key_accepts_one_image(user):
    for is_repeat in (False, True, True):
        plain = Qt.KeyboardModifier.NoModifier
        press = QKeyEvent(QEvent.Type.KeyPress, Qt.Key.Key_Y, plain, "y", is_repeat)
        QApplication.sendEvent(user.canvas, press)
        user.wait()
    user.key("y", [QEvent.Type.KeyRelease])
    assert [status for status, _ in user.rows.values()] == ["accepted", "", ""]
    user.key("y")
    user.press("y")
    assert [status for status, _ in user.rows.values()] == ["accepted", "accepted", ""]


def test_the_last_verdict_does_not_lead_on_to_a_rejected_image(user):
    user.go_to("cell2")
    for key in "ryy":
        user.press(key)
    assert [status for status, _ in user.rows.values()] == ["accepted", "rejected", "accepted"]
    assert (user.image.name, user.message) == ("cell1", "That was the last.")


def test_a_refusal_is_said_once_and_goes_with_its_reason(user):
    other = user.add_new_labels()
    other.paint((2, 2), 7)
    user.wait()
    user.press("y")
    assert ("are on screen" in user.message, user.widget.saving.text()) == (True, "")
    other.visible = False
    user.wait()
    assert user.message == ""


def test_a_failure_is_told_and_not_accepted(reviewer):
    pictures(reviewer.images, 2)
    tifffile.imwrite(reviewer.images / "cell1.tif", np.zeros((48, 64), np.uint8))
    Batch(io.Recipe("kmeans"), reviewer.images, reviewer.out).run()
    reviewer.open()
    assert reviewer.image.name == "cell2"
    status, note = reviewer.rows["cell1"]
    assert (status, "constant" in note) == ("failed", True)
    reviewer.go_to("cell1")
    assert "constant" in reviewer.message
    reviewer.labels.paint((5, 5), 1)
    reviewer.wait()
    reviewer.labels.undo()
    reviewer.press("y")
    assert reviewer.rows["cell1"][0] == "failed"
    reviewer.labels.paint((5, 5), 1)
    reviewer.press("y")
    assert reviewer.export()["cell1"][1][5, 5] == 1


@pytest.mark.parametrize("mode", ["polygon", "paint"])
def test_the_next_image_is_painted_with_a_free_label(user, mode):
    user.labels.mode = mode
    user.press("y")
    assert (user.labels.mode, user.labels.selected_label) == (mode, user.labels.data.max() + 1)


def test_the_keys_work_after_the_sort_box_and_the_view_goes_to_the_first(reviewer, qtbot):
    pictures(reviewer.images, 6)
    noisy = np.random.default_rng(0).normal(discs(5)[0], 25).clip(0, 255)
    tifffile.imwrite(reviewer.images / "cell5.tif", noisy.astype(np.uint8))
    Batch(io.Recipe("threshold"), reviewer.images, reviewer.out).run()
    reviewer.open()
    box = reviewer.widget.order.native
    QApplication.instance().focusChanged.emit(None, box)
    qtbot.keyClick(box, Qt.Key.Key_Down)
    reviewer.wait()
    assert reviewer.image.name == "cell5"
    qtbot.keyClick(box, Qt.Key.Key_Y)
    reviewer.wait()
    assert reviewer.rows["cell5"][0] == "accepted"
    QApplication.instance().focusChanged.emit(None, reviewer.widget.remark)
    qtbot.keyClicks(reviewer.widget.remark, "try")
    assert reviewer.widget.remark.text() == "try"
    assert reviewer.widget.progress.note.text().startswith("1 of 6")


def test_a_lists_mask_holds_for_its_own_image(reviewer, tmp_path):
    pictures(reviewer.images, 2, tmp_path / "drawn")
    tifffile.imwrite(tmp_path / "left.tif", np.uint8(np.indices((48, 64))[1] < 30))
    rows = "images/cell1.tif,drawn/cell1_masks.png,left.tif\nimages/cell2.tif,,\n"
    reviewer.images = tmp_path / "cases.csv"
    reviewer.images.write_text(f"image,labels,mask\n{rows}")
    reviewer.open()
    np.testing.assert_array_equal(reviewer.labels.data, discs(1)[1])
    assert reviewer.annotate.workspace.mask.value.data.sum() == 48 * 30
    reviewer.press("y")
    assert (reviewer.names, reviewer.annotate.workspace.mask.value) == (
        ["cell2", "cell2_labels"],
        None,
    )


def test_an_edit_and_a_verdict_leave_the_tables_for_the_end(user, monkeypatch):
    monkeypatch.setattr("napari_segscope.widgets.model.study_tables._LEAST_PAUSE", 600)
    written, write = [], Summary.write
    monkeypatch.setattr(Summary, "write", lambda summary: written.append(write(summary)))
    user.labels.paint((42, 55), 9)
    user.wait()
    user.press("y")
    user.press("r")
    assert not written
    user.press("y")
    assert len(written) == 1
    subjects = pd.read_csv(user.out / "segscope_subjects.csv")
    assert subjects["status"].tolist() == ["accepted", "rejected", "accepted"]
    assert subjects["regions"].tolist() == [4, 3, 3]


def test_labels_that_no_longer_fit_their_image_are_not_accepted(user):
    user.go_to("cell2")
    tifffile.imwrite(user.images / "cell1.tif", discs(7)[0][:40, :50])
    user.open()
    user.go_to("cell1")
    user.press("y")
    assert "has changed and has no labels" in user.message
    assert user.rows["cell1"][0] == "changed"


def test_labels_from_a_file_count_as_on_screen_and_can_be_used(user, tmp_path):
    other = np.zeros(user.labels.data.shape, np.uint8)
    other[3:9, 3:9] = 1
    io.write_labels(tmp_path / "other.tif", other, io.read(user.images / "cell1.tif"))
    user.viewer.open(tmp_path / "other.tif", plugin=PLUGIN)
    user.wait()
    user.press("y")
    assert "are on screen" in user.message
    user.widget.use_button.click()
    user.press("y")
    np.testing.assert_array_equal(user.export()["cell1"][1], other)


def test_labels_that_were_moved_go_back_before_they_are_accepted(user):
    user.labels.translate = (9, 0)
    user.press("y")
    assert "moved off the image" in user.message
    assert not user.labels.translate.any()


def test_no_message_moves_the_buttons(user):
    accept = user.widget.buttons["Accept"]
    place = accept.mapToGlobal(accept.rect().center())
    user.add_new_labels().paint((2, 2), 7)
    user.wait()
    assert not user.widget.use_button.isHidden()
    assert accept.mapToGlobal(accept.rect().center()) == place


def test_going_back_to_the_first_labels_keeps_the_corrections(user):
    user.labels.paint((42, 55), 9)
    corrected = user.labels.data.copy()
    user.widget.start_again()
    user.go_to("cell2")
    np.testing.assert_array_equal(kept(user), [corrected])
    assert user.rows["cell1"] == ("", "")


def test_a_classifier_does_not_replace_labels_without_a_stroke(user):
    scribble(user)
    user.wait()
    before = on_disk(user, "cell2")
    user.go_to("cell2")
    user.press("q")
    assert user.annotate.session.labels.data.any()
    user.go_to("cell3")
    np.testing.assert_array_equal(on_disk(user, "cell2"), before)


def test_another_reviewers_images_are_passed_over(user):
    other = Review(user.images, user.out)
    other.judge("cell2", "rejected")
    user.press("y")
    assert user.image.name == "cell3"
    with other.hold("cell2"):
        user.widget.case_list.chosen.emit("cell2")
    assert (user.image.name, user.message) == ("cell3", "Somebody else has cell2 open.")


@pytest.mark.parametrize("verdict", ["accepted", "rejected"])
def test_a_case_that_evaluate_opened_is_not_taken_for_the_one_under_review(user, verdict):
    first = on_disk(user)
    scans = [io.read(user.images / "cell3.tif"), io.read(user.out / "cell3_labels.tif")]
    other_image, other_labels = CaseLayers(user.viewer).show(scans)
    other_labels.paint((2, 2), 9)
    with pytest.raises(SegscopeError, match="cell1 was out of sight"):
        user.widget.judge(verdict)
    np.testing.assert_array_equal(on_disk(user), first)
    assert user.rows["cell1"][0] == ""
    assert user.labels.visible
    assert user.image.visible
    assert not other_image.visible
