"""The button that trains the network, and what it may and may not label anew."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from napari_segscope import io, metrics, samples, segment, watching
from napari_segscope.segment.objects.nuclei.model import Channel, Validation
from napari_segscope.segment.objects.training import fitting
from napari_segscope.study.batch import Batch
from napari_segscope.study.review import Review, training
from napari_segscope.study.review.opened import note_opened
from napari_segscope.study.review.relabelling import relabel
from napari_segscope.widgets.review import training_panel
from support import drawn_objects
from tests.segment.objects.models import model_for

NAMES = "abcde"
PHANTOMS = {name: samples.nuclei_phantom(seed) for seed, name in enumerate(NAMES)}


def write_images(folder, images):
    folder.mkdir()
    for name, image in images.items():
        tifffile.imwrite(folder / f"{name}.tif", image)


def on_disk(user, name):
    return io.read(user.out / f"{name}_labels.tif").data


def correct(user, labels):
    wrong = np.nonzero(user.labels.data != labels)
    user.labels.data_setitem(wrong, labels[wrong])


def teach(user):
    user.widget.training_panel.run_bar.button.click()
    user.wait()
    return user.widget.training_panel.run_bar.note.text()


@pytest.fixture
def user(reviewer):
    """On the first of five images, in which a batch has found nothing of use."""
    write_images(reviewer.images, {name: each.image for name, each in PHANTOMS.items()})
    Batch(io.Recipe("nuclei", {"size": 150}), reviewer.images, reviewer.out).run()
    reviewer.open()
    return reviewer


@pytest.fixture
def trainings(monkeypatch):
    """The arguments of each training, for which a model that knows nuclei stands in."""

    class Trainings(list):
        has_gained = True

    def train(images, labels, masks, **options):
        calls.append({"names": [each.name for each in images], "masks": masks, **options})
        scores = {"before": 0.1, "after": 0.9, "overlap_before": 0.6, "overlap_after": 0.8}
        return replace(
            model_for(), check=Validation(**scores, n_objects=9, has_gained=calls.has_gained)
        )

    calls = Trainings()
    monkeypatch.setattr(segment, "train_objects", train)
    for module in (training, training_panel):
        monkeypatch.setattr(module, "require_pytorch", lambda: None)
    return calls


def test_from_blank_labels_to_a_labelled_folder(reviewer, monkeypatch):
    pytest.importorskip("torch", reason="pip install --group train")
    monkeypatch.setattr(fitting, "_STEPS", 80)
    drawn = {name: drawn_objects.fibres(seed) for seed, name in enumerate("abc")}
    write_images(reviewer.images, {name: image for name, (image, _) in drawn.items()})
    reviewer.open()
    correct(reviewer, drawn["a"][1])
    reviewer.press("y")
    assert "F1 went from 0.00" in teach(reviewer)
    assert metrics.object_f1(on_disk(reviewer, "c"), drawn["c"][1]) > 0.7
    assert reviewer.widget.recipe.paths == [reviewer.out / "objects_1.segmodel"]


def test_only_what_nobody_has_opened_is_labelled_anew(user, trainings):
    correct(user, PHANTOMS["a"].truth)
    user.press("y")
    user.go_to("e")
    # A look counts after the review has been closed, too.
    user.open()
    user.go_to("a")
    tifffile.imwrite(user.out / "d_labels.tif", np.eye(*PHANTOMS["d"].truth.shape, dtype=np.uint8))
    before = {name: on_disk(user, name) for name in NAMES}
    said = teach(user)
    assert trainings[0]["names"] == ["a"]
    assert "labelled 1 image that" in said
    assert "left 1 image" in said
    for name in "abde":
        np.testing.assert_array_equal(on_disk(user, name), before[name])
    assert [item.status for item in user.widget.session.review.items.values()] == [
        "accepted",
        *["open"] * 4,
    ]
    user.go_to("c")
    assert metrics.object_f1(user.labels.data, PHANTOMS["c"].truth) > 0.9
    assert user.annotate.workspace.source_of(user.labels).model.size == model_for().size
    teach(user)
    assert trainings[1]["model"].path.name == "objects_1.segmodel"


def test_without_a_gain_nothing_changes(user, trainings):
    trainings.has_gained = False
    user.press("y")
    before = on_disk(user, "c")
    teach(user)
    np.testing.assert_array_equal(on_disk(user, "c"), before)
    assert not list(user.out.glob("*.segmodel"))


def test_better_labels_of_another_method_stay(reviewer, trainings):
    write_images(reviewer.images, {name: PHANTOMS[name].image for name in "abc"})
    Batch(io.Recipe("objects"), reviewer.images, reviewer.out).run()
    reviewer.open()
    reviewer.press("y")
    before = on_disk(reviewer, "c")
    assert "first labels score 1.00" in teach(reviewer)
    np.testing.assert_array_equal(on_disk(reviewer, "c"), before)


def test_a_drawn_part_is_learnt_alone_and_survives_leaving_and_labelling_anew(user, trainings):
    truth = PHANTOMS["a"].truth
    own = truth * np.isin(truth, truth[20:121, 30:201])
    correct(user, own)
    user.widget.training_panel.draw_button.click()
    user.viewer.layers.selection.active.add_rectangles([[19.5, 29.5], [120.5, 200.5]])
    user.go_to("b")
    assert "vouched parts" not in user.names
    user.go_to("a")
    teach(user)
    expected = np.zeros(truth.shape, bool)
    expected[20:121, 30:201] = True
    np.testing.assert_array_equal(trainings[0]["masks"], [expected])
    assert user.widget.session.review.items["a"].status == "open"

    user.widget.training_panel.anew_button.click()
    user.wait()
    np.testing.assert_array_equal(user.labels.data[own > 0], own[own > 0])
    assert metrics.object_f1(on_disk(user, "a"), truth) > 0.9
    user.labels.undo()
    np.testing.assert_array_equal(user.labels.data, own)


def test_a_part_does_not_vouch_for_labels_that_were_replaced(user, trainings):
    user.widget.training_panel.draw_button.click()
    user.viewer.layers.selection.active.add_ellipses([[60, 60], [40, 50]])
    assert user.widget.session.editor.parts.mask.sum() == pytest.approx(np.pi * 2000, rel=0.02)
    user.go_to("b")
    tifffile.imwrite(user.out / "a_labels.tif", PHANTOMS["a"].truth)
    assert "nothing to learn from" in teach(user)


def test_without_pytorch_the_button_gives_the_command(user, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install "napari-segscope[train]"' in teach(user)


def test_a_cancelled_training_changes_nothing(user):
    pytest.importorskip("torch", reason="pip install --group train")
    correct(user, PHANTOMS["a"].truth)
    user.press("y")
    bar = user.widget.training_panel.run_bar
    bar.button.click()
    job = bar.worker._job
    user.qtbot.waitUntil(lambda: "Training" in bar.note.text(), timeout=120_000)
    bar.cancel_button.click()
    user.qtbot.waitUntil(job.future.cancelled, timeout=120_000)
    assert bar.note.text() == "Cancelled."
    assert not list(user.out.glob("*.segmodel"))


def test_an_image_that_is_opened_while_it_is_labelled_anew_keeps_its_labels(tmp_path):
    write_images(tmp_path / "images", {"a": PHANTOMS["a"].image})
    out = tmp_path / "out"
    Batch(io.Recipe("nuclei", {"size": 150}), tmp_path / "images", out).run()
    before = (out / "a_labels.tif").read_bytes()
    stages = []

    def open_meanwhile(stage, _):
        stages.append(stage)
        if stage.endswith("Saving"):
            note_opened(out, "a")

    with watching(open_meanwhile):
        relabel(Review(tmp_path / "images", out), model_for())
    assert any(stage.endswith("Saving") for stage in stages)
    assert (out / "a_labels.tif").read_bytes() == before


@pytest.mark.parametrize("has_empty_result", [False, True])
def test_each_loop_on_an_image_without_objects_is_an_object(reviewer, has_empty_result):
    noise = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    write_images(reviewer.images, {"a": noise})
    if has_empty_result:
        Batch(io.Recipe("nuclei"), reviewer.images, reviewer.out).run()
    else:
        reviewer.out = reviewer.images.with_name("images_labels")
        reviewer.widget = reviewer.dock("review")
        reviewer.widget.open_to_teach(reviewer.images)
        reviewer.wait()
    # What the labels are for is remembered when the review is opened again.
    reviewer.open()
    assert not reviewer.labels.data.any()
    reviewer.press("a")
    for left in (5, 35):
        reviewer.drag((10, left), (10, left + 20), (30, left + 20), (30, left), (10, left))
        reviewer.wait()
    reviewer.press("y")
    assert np.unique(on_disk(reviewer, "a")).tolist() == [0, 1, 2]


def test_labelling_anew_finds_room_for_more_objects_than_the_layer_can_number(user):
    editor = user.widget.session.editor
    editor.labels.data = editor.labels.data.astype(np.uint8)
    found = np.zeros(editor.labels.data.shape, np.int32)
    found[:20, :20] = np.arange(1, 401).reshape(20, 20)
    editor.apply_found_objects(found, ())
    editor.save()
    np.testing.assert_array_equal(on_disk(user, "a"), found)
    assert user.labels is editor.labels


@pytest.mark.parametrize("method", ["objects", "nuclei"])
def test_a_widget_goes_to_the_channel_of_its_model(viewer, dock, qtbot, tmp_path, method):
    channels = np.stack([each.image for each in PHANTOMS.values()][:3])
    tifffile.imwrite(tmp_path / "a.tif", channels, imagej=True, metadata={"axes": "CYX"})
    io.write_model(tmp_path / "m.segmodel", model_for(channel=Channel(index=1, count=3)))
    viewer.open(tmp_path / "a.tif", plugin="napari-segscope")
    widget = dock(method)
    widget.form["model"].value = tmp_path / "m.segmodel"
    widget.run_bar.button.click()
    qtbot.waitUntil(lambda: not widget.run_bar.worker.busy, timeout=120_000)
    assert metrics.object_f1(widget.result.labels, PHANTOMS["b"].truth) > 0.9
