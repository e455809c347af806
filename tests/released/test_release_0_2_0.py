"""What release 0.2.0 stored opens whole, and the programs of its manual run.

The files of `v0_2_0` were written by that release, in its window, from generated images. Never
write them again.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from napari.components import ViewerModel

from napari_segscope import io
from napari_segscope.io.autosave import AutosaveStore
from napari_segscope.study.batch import Batch
from napari_segscope.study.export import export
from napari_segscope.study.review import Review
from napari_segscope.widgets.adapters import autosave, lineage
from napari_segscope.widgets.adapters.class_style import classes_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.files import read_layers
from tests.study.folders import discs

RELEASED = Path(__file__).parent / "v0_2_0"
VERDICTS = {
    "cell1": ("accepted", "one added, é"),
    "cell2": ("accepted", ""),
    "cell3": ("rejected", "blurred"),
    "cell4": ("flagged", ""),
    "cell5": ("open", ""),
}
CORRECTION = np.s_[40:44, 2:7]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "stored")


def verdicts(review):
    return {name: (item.status, item.verdict.note) for name, item in review.items.items()}


@pytest.mark.parametrize("program", sorted(RELEASED.glob("manual/*")), ids=lambda path: path.stem)
def test_the_manuals_programs_run(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(program.read_text("utf-8"), program.name, "exec"), {})


def test_a_review_has_its_verdicts_corrections_and_tables(stored, tmp_path):
    results = stored / "study/results"
    tables = {path: pd.read_csv(path) for path in results.glob("*.csv")}
    review = Review(stored / "study/images", results)
    assert verdicts(review) == VERDICTS
    case = review.read("cell1")
    assert (case.labels.data[CORRECTION] == 9).all()
    np.testing.assert_array_equal(case.first_labels().data > 0, discs(1)[1] > 0)
    review.survey()
    for path, before in tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(path)[list(before)], before)
    assert export(review, "pairs", tmp_path / "set", accepted_only=True).names == ["cell1", "cell2"]


def test_a_batch_carries_on_around_the_review(stored):
    images, results = stored / "study/images", stored / "study/results"
    accepted = {path: path.read_bytes() for path in results.glob("cell[12]_labels.tif")}
    summary = Batch(io.Recipe("objects"), images, results).run()
    assert [each.name for each in summary.outcomes] == list(VERDICTS)
    assert not summary.failures
    assert {path: path.read_bytes() for path in accepted} == accepted
    assert summary.subjects["status"].tolist()[:2] == ["accepted", "accepted"]


def test_a_review_of_another_programs_labels_has_their_originals(stored):
    review = Review(stored / "foreign/images", stored / "foreign/masks")
    assert verdicts(review) == {"cell1": ("accepted", ""), "cell2": ("rejected", "")}
    case = review.read("cell1")
    assert (case.labels.data[CORRECTION] == 9).all()
    np.testing.assert_array_equal(case.first_labels().data, discs(1)[1])


def test_a_review_has_its_scribbles_and_classes(stored):
    review = Review(stored / "scribbled/images", stored / "scribbled/labels")
    assert verdicts(review) == {"cell1": ("accepted", "")}
    case = review.read("cell1")
    assert np.bincount(case.scribbles().data.ravel()).tolist() == [3054, 9, 9]
    assert case.labels.classes[2].name == "Nucleus"
    assert not case.first_labels().data.any()


def test_a_classifier_and_its_recipe_give_the_labels_that_they_gave():
    result = io.read_recipe(RELEASED / "classify.toml").run(
        io.read(RELEASED / "study/images/cell2.tif")
    )
    np.testing.assert_array_equal(result.labels, io.read(RELEASED / "classified.tif").data)
    assert io.read_classifier(RELEASED / "nuclei.segmodel").classes[2].name == "Nucleus"


def assert_annotation_goes_on(viewer, labels, scribbles):
    assert np.bincount(labels.data.ravel()).tolist() == [2625, 0, 447]
    assert np.bincount(scribbles.data.ravel()).tolist() == [3054, 9, 9]
    assert classes_of(labels)[2].name == "Nucleus"
    corrected = record_of(labels).edits.corrections.corrected(labels.data)
    assert corrected[CORRECTION].all()
    assert corrected.sum() == 20
    assert record_of(scribbles).edits.background == 1
    assert lineage.may_update(labels, viewer.add_image(discs(1)[0]), scribbles)
    viewer.layers.clear()


def test_saved_corrections_resume(stored, qapp):
    viewer = ViewerModel()
    opened = []
    for name in ("labels", "scribbles"):
        [(data, options, _)] = read_layers(str(stored / f"annotation/{name}.tif"))
        opened.append(viewer.add_labels(data, **options))
    assert_annotation_goes_on(viewer, *opened)


def test_an_autosave_restores_whole(stored, qapp, monkeypatch):
    monkeypatch.setattr(autosave, "AutosaveStore", lambda: AutosaveStore(stored / "autosave"))
    viewer = ViewerModel()
    keeper = autosave.enable_autosave(viewer)
    [leftover] = keeper.store.leftovers()
    assert keeper.restore(leftover) == []
    layers = viewer.layers
    assert_annotation_goes_on(viewer, layers["cell1 labels"], layers["cell1 scribbles"])
