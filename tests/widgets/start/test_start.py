"""The jobs, walked from Start alone, and the one dock that holds their steps."""

import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from napari._app_model import get_app_model
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QLabel, QScrollArea

from napari_segscope import io, samples, segment
from napari_segscope.widgets.base.dock import PLUGIN
from napari_segscope.widgets.base.parts import CollapsibleSection, column
from napari_segscope.widgets.start import dispatcher
from napari_segscope.widgets.start.offers import JOBS, Action, Offer
from napari_segscope.widgets.start.viewer_state import FocusedLayers, find_focused_layers
from support.hands import Hands
from tests.pictures import bands

HEADS, LESIONS, TUMOUR, NUCLEI, TEACH, *_ = JOBS


@pytest.fixture
def start(dock):
    return dock("start")


@pytest.fixture
def follow(start, qtbot):
    """Presses the button under the step in view, once it has come, and returns the next step."""

    def press(text):
        qtbot.waitUntil(lambda: text in start.follow_ups.buttons, timeout=20_000)
        start.follow_ups.buttons[text].click()
        assert not start.note.is_warning, start.note.text()
        return start.steps.widgets[start.steps.current]

    return press


@pytest.fixture
def wells(tmp_path):
    (folder := tmp_path / "wells").mkdir()
    for seed in (1, 2, 3):
        image = samples.nuclei_phantom(seed=seed).image[:96, :96]
        tifffile.imwrite(folder / f"well_{seed}.tif", image)
    return folder


def rest(qtbot, widget):
    qtbot.wait(20)
    qtbot.waitUntil(lambda: not widget.busy, timeout=300_000)


def from_menu(name):
    get_app_model().commands.execute_command(f"{PLUGIN}.{name}").result()


def test_a_reference_that_is_opened_after_the_result_is_offered_for_scoring(viewer, start, run):
    image = np.zeros((16, 16), np.float32)
    image[4:9] = 1
    viewer.add_image(image)
    start.take(Offer("Threshold", "", "threshold"))
    run(start.steps.widgets["threshold"])
    result = viewer.layers[-1]
    reference = viewer.add_labels(image.astype(np.uint8), name="reference")
    start.refresh()
    start.offer_cards.buttons["Score against the reference"].click()
    form = start.steps.widgets["evaluate"].form
    assert form["labels"].value is result
    assert form["truth"].value is reference


def test_labels_that_evaluate_has_hidden_can_be_saved(viewer, start, follow, run, monkeypatch):
    image = np.zeros((16, 16), np.float32)
    image[4:9] = 1
    viewer.add_image(image)
    start.take(Offer("Threshold", "", "threshold"))
    run(start.steps.widgets["threshold"])
    result = viewer.layers[-1]
    viewer.add_labels(np.roll(image, 1, 0).astype(np.uint8), name="reference")
    run(follow("Score"))
    assert not result.visible
    start.refresh()
    asked = []
    monkeypatch.setattr(dispatcher, "ask_to_save_layer", lambda *given: asked.append(given[-1]))
    follow("Save…")
    assert asked == [result]


def test_the_result_is_corrected_after_agreement_with_a_reference(viewer, start, follow, run):
    image = np.zeros((16, 16), np.float32)
    image[4:9] = 1
    viewer.add_image(image)
    start.take(Offer("Threshold", "", "threshold"))
    run(start.steps.widgets["threshold"])
    result = viewer.layers[-1]
    reference = viewer.add_labels(np.roll(image, 1, 0).astype(np.uint8), name="reference")
    start.take(Offer("Agreement", "", "agreement"))
    agreement = start.steps.widgets["agreement"]
    agreement.annotators.value = [result, reference]
    run(agreement)
    viewer.layers.selection.active = agreement.disagreement.layer
    start.take(Offer("Correct", "", "annotate"))
    assert start.steps.widgets["annotate"].session.labels is result


def test_a_folder_of_labels_leaves_its_image_visible(viewer, start, qtbot, tmp_path):
    image = viewer.add_image(np.eye(16))
    io.write_labels(tmp_path / "slide_labels.zarr", np.eye(16, dtype=np.uint8))
    start.dispatcher.open_folder(tmp_path / "slide_labels.zarr")
    qtbot.waitUntil(lambda: len(viewer.layers) == 2)
    assert image.visible


def test_a_section_that_is_opened_below_the_fold_scrolls_into_view(qtbot):
    content = QLabel("content")
    content.setFixedHeight(80)
    above = QLabel("above")
    above.setFixedHeight(150)
    section = CollapsibleSection("More", content)
    scroller = QScrollArea()
    qtbot.addWidget(scroller)
    scroller.setWidgetResizable(True)
    scroller.setWidget(column(above, section))
    scroller.resize(300, 200)
    scroller.show()
    section.heading.click()
    qtbot.waitUntil(lambda: content.visibleRegion().boundingRect().height() == 80)


def test_nuclei_are_tried_run_reviewed_and_exported(viewer, start, follow, run, qtbot, wells):
    start.begin(NUCLEI, wells)
    nuclei = start.steps.widgets["nuclei"]
    assert nuclei.form["image"].value.name == "well_1"
    nuclei.form["sensitivity"].value = 0.4
    run(nuclei)
    batch = follow("Run on folder")
    assert batch.recipe().parameters["sensitivity"] == 0.4
    run(batch)
    assert list(batch.table.frame)[:2] == ["input", "regions"]
    review = follow("Review the 3 results")
    for _ in range(3):
        rest(qtbot, review)
        review.judge("accepted")
    rest(qtbot, review)
    assert start.steps.widgets["annotate"].native.isVisible()
    follow("Table")
    rest(qtbot, review)
    saved = pd.read_csv(wells.parent / "wells_nuclei/segscope_subjects.csv")
    assert review.table.frame["status"].tolist() == saved["status"].tolist() == ["accepted"] * 3
    follow("Export")
    run(review.export_panel)
    assert len(list((wells.parent / "segscope_export/images").iterdir())) == 3
    assert [each.entry.name for each in viewer.window.dock_widgets.values()] == ["start"]


@pytest.mark.parametrize(("job", "method"), [(HEADS, "structures"), (LESIONS, "lesions")])
def test_a_folder_of_heads_goes_straight_to_batch(start, wells, monkeypatch, job, method):
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(wells))
    start.jobs.buttons[job.title].click()
    batch = start.steps.widgets["batch"]
    assert (batch.recipe().method, batch.inputs.paths) == (method, [wells])
    assert batch.out.paths == [wells.parent / f"wells_{method}"]
    batch.out.paths = [wells / "mine"]
    batch.method.value = "tissue"
    assert batch.out.paths == [wells / "mine"]


def test_a_structure_is_outlined_measured_and_saved(
    viewer, start, follow, qtbot, tmp_path, monkeypatch
):
    disc = np.hypot(*(np.indices((64, 64)) - 32)) < 10
    noise = np.random.default_rng(0).normal(0, 5, disc.shape)
    tifffile.imwrite(tmp_path / "scan.tif", (50 + 100 * disc + noise).astype(np.float32))
    start.begin(TUMOUR, tmp_path / "scan.tif")
    annotate, hands = start.steps.widgets["annotate"], Hands(viewer)
    hands.drag((32, 28), (32, 36))
    hands.drag((16, 16), (16, 48), (48, 48), (48, 16), (18, 16))
    rest(qtbot, annotate)
    labels = annotate.workspace.labels.value
    assert np.unique(labels.data).tolist() == [0, 1]
    assert not any(each.isVisible() for each in annotate.offered_by_start)
    assert follow("Refine").layer.value is labels
    assert annotate.toolbox.current is None
    measure = follow("Measure")
    qtbot.waitUntil(lambda: len(measure.table.frame) == 1, timeout=300_000)
    assert np.count_nonzero(labels.data) == pytest.approx(disc.sum(), rel=0.1)
    asked = []
    monkeypatch.setattr(dispatcher, "ask_to_save_layer", lambda *given: asked.append(given[-1]))
    follow("Save…")
    assert asked == [labels]
    hands.key("h")
    assert (start.steps.current, annotate.toolbox.current.name) == ("annotate", "Delete")


def test_a_classifier_is_taught_on_two_images_and_run_on_all(start, follow, run, qtbot, wells):
    start.begin(TEACH, wells)
    annotate = start.steps.widgets["annotate"]
    for seed, title in ((1, "Next image"), (2, "Run on folder")):
        assert annotate.workspace.image.value.name == f"well_{seed}"
        is_nucleus = samples.nuclei_phantom(seed=seed).truth[:96, :96] > 0
        strokes = np.nonzero(np.indices(is_nucleus.shape)[0] % 12 == 0)
        annotate.workspace.scribbles.value.data_setitem(strokes, 1 + is_nucleus[strokes])
        rest(qtbot, annotate)
        step = follow(title)
    assert len(step.recipe().parameters["model"].labels) > 8 * 96
    run(step)
    assert [name for name in step.table.frame if name.startswith("Background")]
    found = io.read(wells.parent / "wells_classify/well_3_labels.tif").data > 0
    assert np.mean(found == (samples.nuclei_phantom(seed=3).truth[:96, :96] > 0)) > 0.9


def test_teaching_after_an_outline_has_its_two_classes(start, wells):
    start.begin(TUMOUR, wells / "well_3.tif")
    start.begin(TEACH, wells)
    annotate = start.steps.widgets["annotate"]
    assert (list(annotate.classes.classes()), annotate.session.background) == ([1, 2], 1)


def test_another_job_ends_a_review_and_shows_its_own_image(
    viewer, start, follow, run, qtbot, wells, tmp_path
):
    start.take(replace(NUCLEI.first, action=Action.BATCH), FocusedLayers(folder=wells))
    run(start.steps.widgets["batch"])
    review = follow("Review the 3 results")
    rest(qtbot, review)
    review.session.editor.labels.data_setitem(tuple(np.c_[[0, 0]]), 99)
    viewer.add_image(np.zeros((3, 9, 9)), name="far", translate=(-50, -900, -900))
    tifffile.imwrite(tmp_path / "scan.tif", np.random.default_rng(0).random((7, 41, 61)))
    start.begin(TUMOUR, tmp_path / "scan.tif")
    assert io.read(wells.parent / "wells_nuclei/well_1_labels.tif").data[0, 0] == 99
    assert [each.name for each in viewer.layers][:2] == ["far", "scan"]
    assert (viewer.dims.point[0], *viewer.scene.camera.center[-2:]) == (3, 20, 30)


def test_a_folder_is_offered_only_if_it_holds_another_image(viewer, start, tmp_path):
    for name, is_offered in (("a.tif", False), ("a_labels.tif", False), ("a_2.tif", True)):
        tifffile.imwrite(tmp_path / name, samples.nuclei_phantom().image[:64, :64])
        if not viewer.layers:
            viewer.open(tmp_path / name, plugin=PLUGIN)
        start.refresh()
        assert ("Run on the whole folder" in start.offer_cards.buttons) == is_offered


def test_it_follows_the_layers(viewer, start, qtbot):
    assert start.jobs.isVisible()
    start.samples.buttons["Nuclei"].click()
    qtbot.waitUntil(lambda: "Find nuclei" in start.offer_cards.buttons)
    assert not start.jobs.isVisible()
    viewer.layers.clear()
    qtbot.waitUntil(start.jobs.isVisible)
    assert not start.offer_cards.buttons


def test_the_keyboard_alone_finds_and_runs_a_method(viewer, start, qtbot):
    image = bands()[0]
    viewer.add_image(image)
    qtbot.keyClicks(start.search, "cluster")
    qtbot.keyClick(start.search, Qt.Key.Key_Escape)
    assert (start.search.text(), start.search.is_open) == ("", False)
    qtbot.keyClicks(start.search, "means")
    for _ in range([each.entry_name for each in start.search.found].index("kmeans")):
        qtbot.keyClick(start.search, Qt.Key.Key_Down)
    qtbot.keyClick(start.search, Qt.Key.Key_Return)
    kmeans = start.steps.widgets["kmeans"]
    qtbot.keyClick(start.native.focusWidget(), Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: kmeans.output.layer is not None, timeout=300_000)
    np.testing.assert_array_equal(kmeans.output.layer.data, segment.kmeans(image).labels)


@pytest.mark.parametrize("closed", ["step", "start"])
def test_a_job_goes_on_out_of_view_until_its_step_is_closed(viewer, start, dock, closed):
    viewer.add_image(bands()[0])
    kmeans, end = dock("kmeans"), threading.Event()
    kmeans.compute = lambda _: end.wait(60)
    kmeans.run()
    dock("measure")
    start.steps.back.click()
    start.refresh()
    assert list(start.open_steps.buttons) == ["K-means (running)", "Measure"]
    start.open_steps.buttons["K-means (running)"].click()
    assert kmeans.native.isVisible()
    if closed == "step":
        start.steps.close_button.click()
    else:
        viewer.window.remove_dock_widget(start.native)
    assert not kmeans.run_bar.worker.busy
    end.set()


def test_widgets_from_the_menu_move_into_start(viewer, dock, qtbot):
    kmeans = dock("kmeans")
    start = dock("start")
    qtbot.waitUntil(lambda: "kmeans" in start.steps.widgets)
    for name in ("dice", "kmeans", "fill_holes"):
        from_menu(name)
        qtbot.waitUntil(lambda name=name: start.steps.current == name)
    assert start.steps.widgets["kmeans"] is kmeans
    assert list(viewer.window.dock_widgets.values()) == [start]
    frame, scripted = viewer.window.add_plugin_dock_widget(PLUGIN, "SLIC")
    qtbot.wait(20)
    assert scripted.native.parentWidget() is frame


def test_start_and_its_search_import_no_method():
    script = (
        "import sys; from napari_segscope.widgets.start.search_index import find; find('otsu');"
        "loaded = {name.split('.')[1] for name in sys.modules if 'napari_segscope.' in name};"
        "assert not loaded & {'segment', 'metrics', 'superpixels', 'refine'}, loaded"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("kind", ["objects", "classes"])
def test_start_and_annotate_agree_on_what_labels_are(viewer, dock, start, kind):
    labels = np.zeros((40, 100), np.uint8)
    for blob in range(5):
        labels[10:20, 20 * blob : 20 * blob + 10] = blob + 1 if kind == "objects" else blob % 2 + 1
    viewer.add_image(labels * 20 + 5)
    viewer.add_labels(labels)
    assert start.viewer_state(find_focused_layers(viewer)).labels == kind
    assert dock("annotate").classes.kind.currentData() == kind
