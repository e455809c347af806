"""Several runs into one folder lose no work, and their table is true of the labels on disk."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from napari_segscope import io, samples, watching
from napari_segscope.io import nifti
from napari_segscope.io.classes import read_colours
from napari_segscope.study.batch import Batch, job
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.replacing import with_users_classes
from tests.study.batch.test_batch import IMAGE, KMEANS, TRUTH, save, statuses

TWO_CLASSES = io.Recipe("kmeans", {"n_classes": 2})


@pytest.fixture(autouse=True)
def _in_a_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "in/a.nii", IMAGE)
    save(tmp_path / "in/b.nii", IMAGE[:, :, ::-1])


def table():
    return pd.read_csv("out/segscope_table.csv")


def correct(path, label=7, **options):
    labels = io.read(path)
    data = labels.data.astype(int)
    data[..., :2, :5] = label
    io.write_labels(path, data, like=labels, **options)
    return data


@pytest.mark.parametrize("is_twin", [False, True], ids=["two subjects", "the very same voxels"])
def test_batches_that_were_planned_together_take_different_names(tmp_path, is_twin):
    images = {"sub01": IMAGE, "sub02": IMAGE if is_twin else IMAGE[:, :, ::-1]}
    for _ in range(2):  # the second time, each finds its own
        batches = [
            Batch(KMEANS, save(tmp_path / n / "t1.nii", a), "out") for n, a in images.items()
        ]
        outcomes = [batch.run().outcomes[0] for batch in batches]
        assert [each.name for each in outcomes] == ["t1", "t1_sub02"]
        assert batches[1].sources["t1_sub02"].path.parent.name == "sub02"
        assert table()["input"].unique().tolist() == ["t1", "t1_sub02"]
    np.testing.assert_array_equal(io.read(outcomes[0].output).data, TRUTH)


def test_a_job_array_keeps_every_subject(tmp_path):
    paths = [save(tmp_path / f"sub{n}/t1.nii.gz", IMAGE[: 4 + n]) for n in range(3)]
    command = [sys.executable, "-m", "napari_segscope", "segment", "kmeans", "--out", "out"]
    processes = [subprocess.Popen([*command, str(path)]) for path in paths]
    assert [each.wait() for each in processes] == [0, 0, 0]
    assert sorted(io.read(path).shape[0] for path in tmp_path.glob("out/*.nii.gz")) == [4, 5, 6]
    assert table()["input"].nunique() == 3


@pytest.mark.parametrize("moment", ["Fitting class means", "Saving", "writing"])
def test_a_correction_saved_while_its_input_is_redone_is_kept(tmp_path, monkeypatch, moment):
    Batch(KMEANS, "in/a.nii", "out").run()
    corrected, write = [], nifti.write_labels

    def interfere(stage, _=0):
        if moment in stage and not corrected:
            corrected.append(None)
            corrected[0] = correct("out/a_labels.nii.gz")

    monkeypatch.setattr(
        nifti, "write_labels", lambda *a, **k: (write(*a, **k), interfere("writing"))
    )
    with watching(interfere):
        [outcome] = Batch(TWO_CLASSES, "in/a.nii", "out").run().outcomes
    [kept] = tmp_path.glob("out/kept/*")
    assert kept.name in outcome.message
    np.testing.assert_array_equal(io.read(kept).data, corrected[0])
    assert io.read(outcome.output).data.max() == 2


def test_a_rerun_keeps_the_names_that_a_person_gave(tmp_path):
    Batch(KMEANS, "in/a.nii", "out").run()
    (tmp_path / "out/a_labels.nii.gz.label").write_text('2 255 0 0 1 1 1 "Cortex"\n')
    for recipe in (KMEANS, TWO_CLASSES, KMEANS):
        Batch(recipe, "in/a.nii", "out").run()
        assert io.read("out/a_labels.nii.gz").classes == {2: ("Cortex", (255, 0, 0))}
        assert table().set_index("label").at[2, "name"] == "Cortex"


def test_a_rerun_keeps_the_colours_that_a_person_chose(tmp_path):
    output = tmp_path / "out/a_labels.nii.gz"
    Batch(KMEANS, "in/a.nii", "out").run()
    unnamed = {1: io.LabelClass("", (9, 8, 7))}
    io.write_labels(output, io.read(output), classes=unnamed)
    Batch(TWO_CLASSES, "in/a.nii", "out").run()
    io.write_labels(output, io.read(output))
    assert read_colours(output) == unnamed
    assert "name" not in table()

    made = {1: io.LabelClass("CSF", (0, 0, 255)), 2: io.LabelClass("Grey matter")}
    before = Record(source="", output="", named={1: "CSF", 2: "Grey matter", 3: "Gone"})
    io.write_labels(output, TRUTH, classes=made | {1: io.LabelClass("CSF", (9, 8, 7)), 3: "Gone"})
    assert with_users_classes(made, output, before) == made | {1: ("CSF", (9, 8, 7))}


@pytest.mark.parametrize("again", ["in", "in/b.nii"], ids=["in this run", "not in this run"])
def test_corrected_labels_are_measured_again_and_marked(tmp_path, again):
    truths = {"truth": [save(tmp_path / f"truth/{name}.nii", TRUTH) for name in "ab"]}
    Batch(KMEANS, "in", "out", companions=truths).run()
    data = correct("out/a_labels.nii.gz")
    Batch(KMEANS, again, "out", companions=truths).run()
    rows = table().query("input == 'a'")
    assert rows["count"].tolist() == np.bincount(data.ravel())[[1, 2, 3, 7]].tolist()
    assert rows["volume"].tolist() == (2 * rows["count"]).tolist()
    assert rows["edited"].all()
    assert not table().query("input == 'b'")["edited"].any()
    if again != "in":
        assert rows[["mean", "dice"]].isna().all(axis=None)
        Batch(KMEANS, "in", "out", companions=truths).run()
    rows = table().query("input == 'a'").set_index("label")
    assert rows.at[7, "mean"] == pytest.approx(IMAGE[data == 7].mean(), rel=1e-4)
    assert rows.at[1, "dice"] == pytest.approx(
        2 * (data == 1).sum() / ((data == 1).sum() + (TRUTH == 1).sum())
    )


@pytest.mark.parametrize("again", ["in/c.tif", "in/a.nii"])
def test_corrected_objects_are_counted_again(tmp_path, again):
    Batch(
        io.Recipe("objects"), save(tmp_path / "in/c.tif", samples.nuclei_phantom().image), "out"
    ).run()
    data = correct("out/c_labels.tif", 999)
    Batch(io.Recipe("objects"), again, "out").run()
    assert table().set_index("input").at["c", "regions"] == len(np.unique(data)) - 1


def test_a_renamed_folder_is_the_same_study_but_a_copy_is_not(tmp_path):
    Batch(KMEANS, "in", "out").run()
    data = correct("out/a_labels.nii.gz")
    (tmp_path / "in").rename("scans")
    assert statuses(Batch(KMEANS, "scans", "out").run()) == ["skipped", "skipped"]
    np.testing.assert_array_equal(io.read("out/a_labels.nii.gz").data, data)
    (tmp_path / "scans").rename("final")
    Batch(TWO_CLASSES, "final", "out").run()
    assert table()["input"].unique().tolist() == ["a", "b"]
    Batch(TWO_CLASSES, shutil.copytree("final", "twins"), "out").run()
    assert table()["input"].nunique() == 4


def test_another_setting_on_one_file_leaves_the_others_in_the_table():
    Batch(KMEANS, "in", "out").run()
    assert "recipe" not in table()
    Batch(TWO_CLASSES, "in/a.nii", "out").run()
    assert table()["input"].tolist() == ["a", "a", "b", "b", "b"]
    assert table()["recipe"].nunique() == 2


def test_a_new_release_redoes_labels_but_leaves_corrections_in_place(monkeypatch):
    Batch(KMEANS, "in", "out").run()
    data = correct("out/a_labels.nii.gz")
    monkeypatch.setattr(job, "__version__", "99")
    assert statuses(Batch(KMEANS, "in", "out").run()) == ["skipped", "done"]
    np.testing.assert_array_equal(io.read("out/a_labels.nii.gz").data, data)
