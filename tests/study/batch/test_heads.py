"""The table of a study of generated heads, from the command to a correction in Review."""

import json
import re
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest

from napari_segscope import SegscopeError, io, samples
from napari_segscope.cli import main
from napari_segscope.segment.brain.head import forget_fit
from napari_segscope.segment.brain.lesions.locations import LocationZones
from napari_segscope.study.batch import Batch
from napari_segscope.study.review import Review

FLAIR = "sub-01_ses-pre_FLAIR"
BEFORE = "sub-01_ses-pre_T1w"
AFTER = "sub-01_ses-post_T1w"


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    scans = {
        FLAIR: samples.lesion_phantom(2.5).scan,
        BEFORE: samples.lesion_phantom(3, "T1").scan,
        AFTER: samples.head_phantom(3.5).scan,
    }
    for name, scan in scans.items():
        io.write_image(folder.joinpath("ds", *name.split("_")[:2], "anat", f"{name}.nii.gz"), scan)
    for method in ("lesions", "structures"):
        arguments = ["segment", method, str(folder / "ds"), "--bids", "--out", str(folder / method)]
        assert main(arguments) == 0
    return folder


@pytest.fixture
def study(labelled, tmp_path):
    return shutil.copytree(labelled, tmp_path / "study")


def subjects(folder):
    table = pd.read_csv(folder / "segscope_subjects.csv", dtype={"subject": str})
    return table.set_index("input")


def millilitres(folder, pattern, labels=None):
    """Read with nibabel alone. Without `labels`, all that is not 0 counts."""
    [path] = folder.glob(f"sub-*/**/{pattern}*.nii.gz")
    image = nibabel.load(path)
    voxels = np.asarray(image.dataobj)
    count = np.count_nonzero(voxels if labels is None else np.isin(voxels, labels))
    return pytest.approx(count * np.prod(image.header.get_zooms()) / 1000, abs=2e-3)


def test_one_run_gives_totals_shares_and_the_change(labelled):
    out = labelled / "structures"
    table = subjects(out)
    assert list(table.index) == [FLAIR, BEFORE, AFTER]
    assert list(table)[:4] == ["subject", "session", "contrast", "voxel_size_mm"]
    row = table.loc[AFTER]
    assert row[:4].tolist() == ["01", "post", "T1", "3.5 x 3.5 x 3.5"]
    assert row["intracranial_ml"] == millilitres(out, "*ses-post")
    assert row["ventricles_ml"] == millilitres(out, "*ses-post", [4, 5, 14, 15, 43, 44])
    assert row["brain_ml"] + row["csf_ml"] == pytest.approx(row["intracranial_ml"], abs=2e-3)
    share = 100 * row["Left-Hippocampus volume_ml"] / row["intracranial_ml"]
    assert row["Left-Hippocampus percent_icv"] == pytest.approx(share, abs=2e-4)
    change = row["brain_ml"] - table.loc[BEFORE, "brain_ml"]
    assert row["brain_change_ml"] == pytest.approx(change, abs=2e-3)
    assert "voxel sizes differ" in row["warnings"]


def test_the_command_prints_the_totals_of_a_single_head(study, capsys):
    [flair] = study.glob("ds/**/*FLAIR.nii.gz")
    assert main(["segment", "lesions", str(flair), "--out", str(study / "lesions")]) == 0
    count = subjects(study / "lesions")["periventricular_count"][FLAIR]
    assert re.search(rf"periventricular count +{count} ", capsys.readouterr().out)


def test_totals_and_changes_follow_a_review(study):
    out = study / "structures"
    before = subjects(out).loc[AFTER]
    review = Review(study / "ds", out)
    case = review.read(AFTER)
    labels = case.labels
    flooded = np.where(labels.data == 17, 24, labels.data)
    renamed = {**labels.classes, 53: io.LabelClass("Hippocampus, right")}
    case.save(labels.with_labels(flooded, labels.label_kind, renamed))
    review.survey([AFTER])
    row = subjects(out).loc[AFTER]
    lost = before["Left-Hippocampus volume_ml"]
    for column in ("brain_ml", "grey_matter_ml", "brain_change_ml"):
        assert row[column] == pytest.approx(before[column] - lost, abs=3e-3)
    assert row["intracranial_ml"] == before["intracranial_ml"]

    review.judge(BEFORE, "rejected")
    review.survey([BEFORE])
    changes = pd.read_csv(out / "segscope_changes.csv").set_index("input_to")
    assert changes["change_ml"].isna().all()
    assert "rejected" in changes["warnings"][BEFORE]


def test_lesions_keep_their_locations_through_a_correction(study):
    out = study / "lesions"
    before = subjects(out).loc[FLAIR]
    objects = pd.read_csv(out / "segscope_objects.csv").set_index("label")
    assert before["lesion_ml"] == millilitres(out, "sub-01")
    largest = objects["volume_ml"].idxmax()
    review = Review(study / "ds", out)
    assert list(review.items) == [FLAIR]
    case = review.read(FLAIR)
    labels = case.labels
    case.save(labels.with_labels(labels.data * (labels.data != largest), labels.label_kind))
    review.survey([FLAIR])
    left = pd.read_csv(out / "segscope_objects.csv").set_index("label")
    assert left["location"].to_dict() == objects["location"].drop(largest).to_dict()
    row = subjects(out).loc[FLAIR]
    assert row["lesion_ml"] == millilitres(out, "sub-01")
    for column in ("lesion_count", f"{objects['location'][largest]}_count"):
        assert row[column] == before[column] - 1


def test_lesions_from_another_grid_are_paired_unless_rejected(study):
    def run():
        companions = {"lesions": study / "lesions"}
        scans = list(study.glob("ds/**/*T1w.nii.gz"))
        return Batch(io.Recipe("tissue"), scans, study / "tissue", companions=companions).run()

    table = run().subjects.set_index("input")
    load = subjects(study / "lesions")["lesion_ml"][FLAIR]
    assert table["lesion_ml"][BEFORE] == pytest.approx(load, rel=0.3)
    assert table["status"][AFTER] == "failed"
    assert "no lesion mask of sub-01_ses-post" in table["warnings"][AFTER]
    Review(study / "ds", study / "lesions").judge(FLAIR, "rejected")
    assert any("rejected" in each.message for each in run().failures)


def delete_largest_lesion(review):
    [case] = map(review.read, review.items)
    labels = case.labels
    case.save(labels.with_labels(labels.data * (labels.data != 1), labels.label_kind))


def test_accepted_tissues_say_when_their_lesions_have_changed(study):
    [t1] = study.glob(f"ds/**/{BEFORE}.nii.gz")
    out = study / "tissue"

    def run():
        return Batch(io.Recipe("tissue"), t1, out, companions={"lesions": study / "lesions"}).run()

    def row():
        return Review(t1, out).survey().subjects.loc[0]

    load = run().subjects["lesion_ml"][0]
    Review(t1, out).judge(BEFORE, "accepted")
    assert "lesions have changed" not in row()["warnings"]
    delete_largest_lesion(Review(study / "ds", study / "lesions"))
    assert "lesions have changed" in row()["warnings"]
    assert run().sentence == "1 left to Review."
    assert (row()["status"], row()["lesion_ml"]) == ("accepted", load)
    assert "lesions have changed" in row()["warnings"]

    Review(t1, out).judge(BEFORE, "flagged")
    assert run().subjects["lesion_ml"][0] < load
    assert "lesions have changed" not in row()["warnings"]
    Review(study / "ds", study / "lesions").judge(FLAIR, "rejected")
    assert "status rejected" in row()["warnings"]


def test_a_correction_keeps_the_locations_that_a_t1_gave(study, monkeypatch):
    scans, out = study / "flat", study / "with_t1"
    io.write_image(scans / "FLAIR.nii", samples.lesion_phantom(2.5).scan)
    io.write_image(scans / "T1.nii", samples.lesion_phantom(2.5, "T1").scan)

    def all_below(zones, flair, labels, probability):
        return replace(zones, infratentorial=np.ones_like(zones.infratentorial))

    # On a generated head the FLAIR and the T1 agree, so the T1 is made to tell something else.
    monkeypatch.setattr(LocationZones, "with_structures", all_below)
    forget_fit()
    before = Batch(io.Recipe("lesions"), scans, out, companions={"t1": scans}).run().objects
    forget_fit()
    review = Review(scans, out)
    assert list(review.items) == ["FLAIR"]
    delete_largest_lesion(review)
    assert review.survey().objects["location"].tolist() == ["infratentorial"] * (len(before) - 1)
    forget_fit()


def test_the_lesions_folder_takes_no_other_labels_made_with_them(study):
    out = study / "lesions"
    with pytest.raises(SegscopeError, match="another output folder"):
        Batch(io.Recipe("tissue"), study / "ds", out, companions={"lesions": out})


def test_a_table_of_several_methods_names_them(study):
    for method, name in (("tissue", BEFORE), ("brain_mask", AFTER)):
        summary = Batch(io.Recipe(method), study.glob(f"ds/**/{name}.nii.gz"), study / "out").run()
    assert summary.subjects["method"].tolist() == ["tissue", "brain_mask"]


def test_a_folder_of_an_earlier_release_gets_its_totals_and_then_its_contrast(study):
    out = study / "structures"
    now = subjects(out)
    path = out / ".segscope" / f"{AFTER}.json"
    record = json.loads(path.read_text())
    del record["head"]
    path.write_text(json.dumps(record))
    Review(study / "ds", out).survey()
    assert subjects(out)["brain_ml"].equals(now["brain_ml"])
    outcomes = Batch(io.Recipe("structures"), study / "ds", out).run().outcomes
    assert {each.status for each in outcomes} == {"skipped"}
    assert subjects(out)["contrast"][AFTER] == "T1"
