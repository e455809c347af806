"""Clicking objects into classes and scoring their stain, in Annotate, Measure and Review."""

import json

import numpy as np
import pandas as pd
import pytest

from napari_segscope import io
from napari_segscope.core.kinds import Kind
from napari_segscope.study.batch import Batch
from napari_segscope.study.export import export
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.autosave_copies import copy_of, layer_of
from napari_segscope.widgets.adapters.class_style import class_names, colour_of
from napari_segscope.widgets.adapters.layer_writing import write_layer
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.files import open_path
from napari_segscope.widgets.model.object_class_tracker import dab_threshold, object_class_tracker
from napari_segscope.widgets.start.offers import follow_up_offers
from napari_segscope.widgets.start.viewer_state import find_focused_layers
from support.hands import SHIFT, Hands
from tests.sections import section, write_sections

MADE = section()
FIND = io.Step("objects", {"stain": "none"})


def teach(hands, annotate, made, wait):
    """Click three large objects into "tumour", and three small ones into "lymphocyte"."""
    if annotate.session.tool != "Classify":
        hands.key("8")
    tool = annotate.classify
    for old, new, labels in (("1", "tumour", made.large), ("2", "lymphocyte", made.small)):
        tool.rename(f"Class {old}", new)
        tool.choose(new)
        for label in labels[:3]:
            hands.click(made.middle(label))
    wait()


def classes_at(layer, made):
    """The class of what lies at the middle of each object that was drawn."""
    names = class_names(layer)
    return {label: names.get(layer.data[made.middle(label)]) for label in made.dab}


def by_size(made):
    return {label: "tumour" if label in made.large else "lymphocyte" for label in made.dab}


@pytest.fixture(autouse=True)
def _nothing_taught(viewer):
    """All tests share one window."""
    yield
    object_class_tracker(viewer)._latest_classes.clear()


@pytest.fixture
def settle(viewer, qtbot):
    return lambda: qtbot.waitUntil(
        lambda: not object_class_tracker(viewer).is_waiting, timeout=60_000
    )


@pytest.fixture
def layer(viewer):
    viewer.add_image(MADE.image, name="section")
    layer = viewer.add_labels(MADE.labels.copy(), name="nuclei")
    viewer.reset_view()
    return layer


@pytest.fixture
def taught(viewer, layer, dock, settle):
    annotate = dock("annotate")
    teach(Hands(viewer), annotate, MADE, settle)
    return annotate


def test_clicks_colour_every_object_and_can_be_taken_back(viewer, layer, taught, settle):
    assert classes_at(layer, MADE) == by_size(MADE)
    assert len({colour_of(layer, label) for label in MADE.dab}) == 2
    assert taught.classes.table.isHidden()
    for label in (*MADE.large[:3], *MADE.small[:3]):
        Hands(viewer).click(MADE.middle(label), modifier=SHIFT)
    settle()
    assert class_names(layer) == {}


def test_classes_survive_split_join_delete_and_undo(viewer, layer, taught, settle):
    hands = Hands(viewer)
    row, column = MADE.middle(MADE.large[0])
    hands.key("K")
    hands.drag((row - 15, column), (row + 15, column))
    settle()
    halves = layer.data[row, column - 5], layer.data[row, column + 5]
    assert halves[0] != halves[1]
    # Each half is as small as a lymphocyte, but was clicked as tumour.
    assert [class_names(layer)[each] for each in halves] == ["tumour"] * 2
    hands.key("J")
    hands.drag(MADE.middle(35), MADE.middle(36))
    hands.key("H")
    hands.click(MADE.middle(MADE.small[0]))
    settle()
    untouched = MADE.dab.keys() - {35, 36, MADE.small[0], MADE.large[0]}
    assert all(classes_at(layer, MADE)[each] == by_size(MADE)[each] for each in untouched)
    assert class_names(layer).keys() == set(np.unique(layer.data)) - {0}
    for _ in range(3):
        hands.undo()
    settle()
    assert class_names(layer) == by_size(MADE)


def test_undo_and_redo_take_clicks_and_edits_in_their_order(viewer, layer, taught, settle):
    hands = Hands(viewer)
    deleted, clicked = MADE.small[-1], MADE.large[-1]
    states = [class_names(layer)]
    layer.fill(MADE.middle(deleted), 0)
    settle()
    states.append(class_names(layer))
    hands.click(MADE.middle(clicked))
    settle()
    states.append(class_names(layer))
    assert states[1][clicked] == "tumour"
    assert states[2][clicked] == "lymphocyte"
    for state in states[1::-1]:
        hands.undo()
        settle()
        assert class_names(layer) == state
    for state in states[1:]:
        layer.redo()
        settle()
        assert class_names(layer) == state
    taught.classify.rename("tumour", "epithelium")
    hands.undo()
    settle()
    assert class_names(layer)[clicked] == "epithelium"
    for _ in range(7):
        hands.undo()
    settle()
    assert class_names(layer) == {}
    np.testing.assert_array_equal(layer.data, MADE.labels)


def test_the_calls_of_a_batch_follow_edits_outside_review(viewer, settle, tmp_path):
    made = write_sections(tmp_path / "images", 1)["s0"]
    steps = [FIND, io.Step("score_dab", {"dab_threshold": 0.42})]
    Batch(io.Recipe(steps), [tmp_path / "images"], tmp_path / "out").run()
    open_path(viewer, tmp_path / "images" / "s0.ome.tif")
    [layer] = open_path(viewer, tmp_path / "out" / "s0_labels.tif")
    for new_label, density in ((98, 0.32), (99, 0.5)):
        label = next(label for label, dab in made.dab.items() if dab == density)
        layer.fill(made.middle(label), new_label)
    settle()
    assert [class_names(layer)[each] for each in (98, 99)] == ["Negative", "Positive"]


@pytest.mark.parametrize("way", ["file", "autosave"])
def test_classes_go_on_after_reopening(viewer, layer, taught, settle, tmp_path, way):
    write_layer(tmp_path / "nuclei.tif", layer, list(viewer.layers))
    copy = copy_of(layer)
    copy.description.update(json.loads(json.dumps(copy.description)))
    viewer.layers.remove(layer)
    if way == "file":
        open_path(viewer, tmp_path / "nuclei.tif")
    else:
        viewer.add_layer(layer_of(copy))
    again = viewer.layers["nuclei"]
    assert class_names(again) == by_size(MADE)
    again.fill(MADE.middle(MADE.large[-1]), 99)
    settle()
    assert class_names(again)[99] == "tumour"


def test_what_was_taught_carries_on_to_the_next_image(viewer, taught, settle):
    other = section(1)
    viewer.add_image(other.image, name="other")
    labels = viewer.add_labels(other.labels, name="other nuclei")
    Hands(viewer).key("8")
    settle()
    assert class_names(labels) == by_size(other)


def test_the_slider_colours_and_counts_the_objects(viewer, layer, taught, dock, qtbot, settle):
    widget = dock("measure")
    widget.stain.switch.click()
    for threshold in (0.25, 0.45):
        widget.stain.slider.setValue(threshold)
        settle()
        positive = [label for label, dab in MADE.dab.items() if dab > threshold]
        names = class_names(layer)
        assert [label for label in names if names[label].endswith(": Positive")] == positive
        assert widget.stain.note.text().startswith(f"{len(positive)} of 36 are positive")
        qtbot.waitUntil(lambda: not widget.table.busy, timeout=60_000)
        counts = widget.counts.frame.set_index("class")
        assert counts["positive"]["tumour"] == len({*positive} & {*MADE.large})
        assert counts["regions"]["lymphocyte"] == len(MADE.small)
    widget.stain.switch.click()
    assert class_names(layer) == by_size(MADE)


def test_the_threshold_is_the_last_step_for_a_folder(viewer, dock, run, settle):
    viewer.add_image(MADE.image, name="section")
    finder = dock("objects")
    finder.form.set_settings(FIND.parameters)
    run(finder)
    widget = dock("measure")
    widget.stain.switch.click()
    widget.stain.slider.setValue(0.4)
    settle()
    steps = lineage.steps_behind(widget.layer.value)
    assert [each.method for each in steps] == ["objects", "score_dab"]
    assert steps[1].parameters == {"dab_threshold": 0.4}


def subjects(reviewer):
    reviewer.widget.show_table()
    reviewer.wait()
    return pd.read_csv(reviewer.out / "segscope_subjects.csv", index_col="input")


def test_review_carries_classes_on_but_never_under_a_verdict(reviewer):
    made = write_sections(reviewer.images, 4)
    Batch(io.Recipe([FIND]), [reviewer.images], reviewer.out).run()
    reviewer.open()
    reviewer.go_to("s0")
    reviewer.press("Y")
    reviewer.go_to("s1")
    teach(reviewer, reviewer.annotate, made["s1"], reviewer.wait)
    reviewer.press("Y")
    reviewer.go_to("s2")
    assert classes_at(reviewer.labels, made["s2"]) == by_size(made["s2"])
    reviewer.go_to("s0")
    assert class_names(reviewer.labels) == {}
    table = subjects(reviewer)
    assert table["status"].tolist() == ["accepted", "accepted", "open", "open"]
    assert table["tumour regions"]["s2"] == len(made["s2"].large)

    reviewer.click(made["s0"].middle(made["s0"].small[0]))
    reviewer.wait()
    assert subjects(reviewer)["status"]["s0"] == "open"

    begin_another_day(reviewer)
    reviewer.open()
    reviewer.go_to("s3")
    assert classes_at(reviewer.labels, made["s3"]) == by_size(made["s3"])


def taught_on_first_of_three(reviewer, steps=(FIND,)):
    made = write_sections(reviewer.images, 3)
    Batch(io.Recipe(steps), [reviewer.images], reviewer.out).run()
    reviewer.open()
    reviewer.go_to("s0")
    teach(reviewer, reviewer.annotate, made["s0"], reviewer.wait)
    return made


def begin_another_day(reviewer):
    reviewer.close()
    reviewer.viewer.layers.clear()
    object_class_tracker(reviewer.viewer)._latest_classes.clear()


def test_a_class_is_renamed_in_the_whole_study_and_verdicts_hold(reviewer):
    made = taught_on_first_of_three(reviewer)
    reviewer.press("Y")
    reviewer.go_to("s2")
    reviewer.annotate.classify.rename("tumour", "epithelium")
    reviewer.wait()
    table = subjects(reviewer)
    assert "tumour regions" not in table
    assert table["epithelium regions"].tolist() == [len(each.large) for each in made.values()]
    assert table["status"].tolist() == ["accepted", "open", "open"]
    for name in ("s1", "s0"):
        reviewer.go_to(name)
        assert set(class_names(reviewer.labels).values()) == {"epithelium", "lymphocyte"}


def test_a_removed_class_does_not_return_with_the_image_of_its_clicks(reviewer):
    taught_on_first_of_three(reviewer)
    reviewer.go_to("s1")
    reviewer.annotate.classify.choose("tumour")
    reviewer.annotate.classify.remove_class()
    reviewer.wait()
    reviewer.go_to("s0")
    assert set(class_names(reviewer.labels).values()) == {"lymphocyte"}


def test_later_clicks_outlast_a_correction_of_an_accepted_image(reviewer):
    made = taught_on_first_of_three(reviewer)
    reviewer.press("Y")
    reviewer.go_to("s1")
    reviewer.click(made["s1"].middle(made["s1"].small[0]))
    reviewer.wait()
    reviewer.go_to("s0")
    reviewer.labels.fill(made["s0"].middle(made["s0"].small[-1]), 0)
    reviewer.wait()
    begin_another_day(reviewer)
    reviewer.open()
    reviewer.go_to("s2")
    assert len(object_class_tracker(reviewer.viewer).classes_for(reviewer.labels).examples) == 7


def test_another_threshold_in_batch_keeps_clicks_and_colours(reviewer, dock, run):
    steps = [FIND, io.Step("score_dab", {"dab_threshold": 0.42})]
    made = taught_on_first_of_three(reviewer, steps)["s0"]
    darkest = reviewer.labels.data[made.middle(max(made.large, key=made.dab.get))]
    colour = io.read(reviewer.out / "s0_labels.tif").classes[darkest].colour
    begin_another_day(reviewer)
    batch = dock("batch")
    batch.take_over(io.Recipe(steps), reviewer.images)
    batch.out.paths = [reviewer.out]
    batch.dab_threshold.value = 0.2
    run(batch)
    row = batch.summary.subjects.iloc[0]
    assert row["dab_threshold"] == 0.2
    assert row["tumour positive"] == sum(made.dab[label] > 0.2 for label in made.large)
    saved = io.read(reviewer.out / "s0_labels.tif").classes.values()
    assert {each.colour for each in saved if each.name == "tumour: Positive"} == {colour}
    reviewer.open()
    reviewer.go_to("s0")
    classes = object_class_tracker(reviewer.viewer).classes_for(reviewer.labels)
    assert (len(classes.own_examples), classes.dab_threshold) == (6, 0.2)


def test_measure_follows_review_and_not_the_labels_that_it_hid(reviewer, layer, dock):
    measure = dock("measure")
    write_sections(reviewer.images, 2)
    Batch(io.Recipe([FIND]), [reviewer.images], reviewer.out).run()
    reviewer.open()
    for name in ("s0", "s1"):
        reviewer.go_to(name)
        assert measure.layer.value is reviewer.labels


def test_measure_follows_labels_that_were_found_again(viewer, dock, run, settle, qtbot):
    viewer.add_image(MADE.image, name="section")
    finder = dock("objects")
    finder.form.set_settings(FIND.parameters)
    run(finder)
    measure = dock("measure")
    measure.stain.switch.click()
    settle()
    scored = measure.layer.value
    run(finder)
    qtbot.waitUntil(lambda: measure.layer.value is not scored)
    assert measure.layer.value.visible


def test_clicks_on_nuclei_do_not_classify_their_cells(reviewer):
    taught_on_first_of_three(reviewer)
    reviewer.close()
    reviewer.out = reviewer.out.with_name("cells")
    steps = [FIND, io.Step("grow_cells", {"distance": 2})]
    Batch(io.Recipe(steps), [reviewer.images], reviewer.out).run()
    reviewer.open()
    reviewer.go_to("s1")
    assert reviewer.labels.data.any()
    assert class_names(reviewer.labels) == {}


def test_review_scores_corrected_labels_at_the_threshold_shown(reviewer, dock):
    made = write_sections(reviewer.images, 2)["s0"]
    steps = [FIND, io.Step("score_dab", {"dab_threshold": 0.42})]
    Batch(io.Recipe(steps), [reviewer.images], reviewer.out).run()
    reviewer.open()
    reviewer.go_to("s0")
    assert dab_threshold(reviewer.labels) == 0.42
    darkest = max(made.dab, key=made.dab.get)
    reviewer.press("H")
    reviewer.click(made.middle(darkest))
    reviewer.wait()
    left = np.array([dab for label, dab in made.dab.items() if label != darkest])
    assert subjects(reviewer)["positive"]["s0"] == np.sum(left > 0.42)
    dock("measure").stain.slider.setValue(0.2)
    reviewer.wait()
    reviewer.widget.buttons["Accept"].click()
    reviewer.wait()
    table = subjects(reviewer)
    assert table["dab_threshold"].tolist() == [0.2, 0.42]
    assert table["positive"]["s0"] == np.sum(left > 0.2)

    export(reviewer.widget.session.review, "geojson", reviewer.out.with_name("set"))
    path = min(reviewer.out.with_name("set").glob("*.geojson"))
    features = json.loads(path.read_text())["features"]
    names = [each["properties"]["classification"]["name"] for each in features]
    assert names.count("Positive") == np.sum(left > 0.2)
    assert names.count("Negative") == np.sum(left < 0.2)


def test_start_leads_from_a_brown_stain_to_the_index_of_its_folder(
    viewer, dock, run, settle, tmp_path
):
    sections = write_sections(tmp_path / "images", 2)
    start = dock("start")
    start.dispatcher.open_folder(tmp_path / "images")
    finder = dock("objects")
    finder.form.set_settings(FIND.parameters)
    run(finder)

    def follow(step, short_title):
        focus = find_focused_layers(viewer, start.dispatcher.study)
        offer = follow_up_offers(start.viewer_state(focus), step)[0]
        assert offer.short_title == short_title
        start.dispatcher.take(offer, focus)
        settle()

    follow("objects", "Count brown")
    dock("measure").stain.slider.setValue(0.42)
    follow("measure", "Run on folder")
    run(dock("batch"))
    expected = [100 * np.mean(np.array([*e.dab.values()]) > 0.42) for e in sections.values()]
    np.testing.assert_allclose(dock("batch").table.frame["percent_positive"], expected)


def test_touching_objects_of_one_class_have_a_line_between_them(viewer, dock, qtbot):
    labels = np.zeros((20, 30), np.uint16)
    labels[5:15, 5:12] = 1
    labels[5:15, 12:20] = 2
    viewer.add_image(np.dstack([200 - 100 * (labels > 0)] * 3).astype(np.uint8), rgb=True)
    layer = viewer.add_labels(labels)
    record_of(layer).kind = Kind.OBJECTS
    viewer.reset_view()
    borders = dock("annotate").borders
    qtbot.waitUntil(lambda: not borders.busy)
    assert borders.layer is None

    object_class_tracker(viewer).change(layer, lambda each: each.changed(dab_threshold=0.25))
    qtbot.waitUntil(lambda: borders.layer is not None, timeout=60_000)
    assert borders.layer.data.tolist() == [[[4.5, 11.5], [10, 0]]]
    assert viewer.layers.selection.active is layer

    layer.fill((10, 15), 1)
    qtbot.waitUntil(lambda: len(borders.layer.data) == 0)
