"""Batches on folders as people keep them, with the references that they have."""

import os
import sys

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from napari_segscope import SegscopeError, io, metrics, samples, segment
from napari_segscope.core import lazy, progress
from napari_segscope.io import nifti
from napari_segscope.study.batch import Batch
from support import made
from tests.study.batch.test_batch import IMAGE, KMEANS, TRUTH, save, statuses

TWO = io.Recipe("threshold", {"n_classes": 2})
VOXELS = made.voxels()
HALF = (VOXELS % 2).astype(np.int16)


def test_a_dicom_mask_may_share_its_folder_with_other_series(tmp_path):
    scan = made.series(tmp_path / "in", number=3)
    mask = made.series(tmp_path / "in", HALF, number=9)
    for inputs in (scan, tmp_path / "in"):
        table = Batch(KMEANS, inputs, tmp_path / "out", companions={"mask": mask}).run().table
        assert table["count"].sum() == HALF.sum()


def test_patients_folders_pair_with_their_masks_and_stay_out_of_the_results(tmp_path):
    for folder, share in (("Doe_Jane", 2), ("ZX-48151", 3), ("Doe_J_again", None)):
        made.series(tmp_path / "in" / folder / "T1")
        scan = io.read(tmp_path / "in" / folder)
        mask = VOXELS.reshape(scan.shape) % share == 0 if share else np.zeros((2, 2, 2))
        io.write_labels(tmp_path / f"m/{folder}_mask.nii", mask, scan if share else None)
    summary = Batch(
        KMEANS, tmp_path / "in", tmp_path / "out", companions={"mask": tmp_path / "m"}
    ).run()
    assert sorted(summary.table.groupby("input")["count"].sum()) == [231, 347]
    assert "shapes" in summary.failures[0].message
    for file in filter(lambda path: path.is_file(), (tmp_path / "out").rglob("*")):
        assert not any(
            word in file.name.encode() + file.read_bytes() for word in (b"Doe_", b"ZX-4")
        )


def test_a_further_patient_changes_no_earlier_name(tmp_path):
    made.series(tmp_path / "in/b/T1")
    Batch(KMEANS, tmp_path / "in", tmp_path / "out").run()
    made.series(tmp_path / "in/a/T1")
    summary = Batch(KMEANS, tmp_path / "in", tmp_path / "out").run()
    assert statuses(summary) == ["done", "skipped"]
    assert summary.table["input"].nunique() == 2


def test_results_are_not_taken_for_inputs(tmp_path):
    save(tmp_path / "a.tif", IMAGE[0])
    for out in ("first", "second", "."):
        assert statuses(Batch(KMEANS, tmp_path, tmp_path / out).run()) == ["done"]
    assert statuses(Batch(KMEANS, tmp_path.glob("*.tif"), tmp_path).run()) == ["skipped"]
    assert statuses(Batch(TWO, tmp_path / "first", tmp_path / "again").run()) == ["done"]


def test_one_folder_may_hold_scans_masks_and_references(tmp_path):
    for subject in ("01", "02"):
        for name, array in (("t1", IMAGE), ("mask", 0 * TRUTH + 1), ("seg", TRUTH)):
            save(tmp_path / f"in/{subject}/{name}.nii", array)
    companions = dict.fromkeys(("mask", "truth"), tmp_path / "in")
    summary = Batch(KMEANS, tmp_path / "in", tmp_path / "out", companions=companions).run()
    assert statuses(summary) == ["done"] * 2
    assert summary.table["dice"].tolist() == [1] * 6


def test_a_lone_mask_in_a_folder_must_still_fit_by_name(tmp_path):
    scan, mask = save(tmp_path / "a.nii", IMAGE), save(tmp_path / "m/b_mask.nii", TRUTH)
    for given, status in ((mask.parent, "failed"), (mask, "done")):
        batch = Batch(KMEANS, scan, tmp_path / "out", companions={"mask": given})
        assert statuses(batch.run()) == [status]
    with pytest.raises(SegscopeError, match="no file or folder"):
        Batch(KMEANS, scan, tmp_path / "out", companions={"mask": tmp_path / "typo"})


def test_labels_corrected_after_a_cancelled_save_are_kept(tmp_path, monkeypatch):
    def cancel(*_, **__):
        raise progress.Cancelled

    scan, out = save(tmp_path / "a.nii", IMAGE), tmp_path / "out"
    Batch(KMEANS, scan, out).run()
    with monkeypatch.context() as patch:
        patch.setattr(nifti, "write_labels", cancel)
        with pytest.raises(progress.Cancelled):
            Batch(TWO, scan, out).run()
    with io.atomic_path(out / "a_labels.nii.gz") as draft:
        draft.write_bytes((out / draft.name).read_bytes())
    save(draft, TRUTH)  # as a kill leaves it
    corrected = save(out / "a_labels.nii.gz", TRUTH + 5).read_bytes()
    Batch(TWO, scan, out).run()
    assert [path.read_bytes() for path in (out / "kept").iterdir()] == [corrected]
    assert not draft.parent.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_in_an_old_encoding_gets_its_labels(tmp_path):
    save(tmp_path / "a.tif", IMAGE[0]).rename(tmp_path / os.fsdecode(b"caf\xe9.tif"))
    summary = Batch(KMEANS, tmp_path, tmp_path / "out").run()
    assert set(summary.table["output"]) == {"caf__labels.tif"}


def scored(tmp_path, recipe, image, truth, suffix=".tif"):
    companions = {"truth": save(tmp_path / f"truth{suffix}", truth)}
    scan = save(tmp_path / f"a{suffix}", image)
    return Batch(recipe, scan, tmp_path / "out", companions=companions, match=True).run().table


def test_two_classes_are_scored_against_the_foreground_of_numbered_objects(tmp_path):
    sample = samples.nuclei_phantom()
    table = scored(tmp_path, TWO, sample.image, sample.truth)
    expected = metrics.dice(TWO.run(sample.image).labels == 2, sample.truth > 0)[1]
    assert table["dice"].dropna().tolist() == [expected]
    assert set(table["reference"]) == {"foreground"}


@pytest.mark.parametrize("recipe", [TWO, io.Recipe("objects")], ids=lambda each: each.method)
def test_a_mask_with_soft_edges_counts_from_half_way(tmp_path, recipe):
    discs = np.hypot(*(np.indices((80, 80)) % 40 - 20)) < 10
    soft = gaussian_filter(255.0 * discs, 1).round().astype(np.uint8)
    table = scored(tmp_path, recipe, 100 * discs.astype(np.uint8) + 20, soft)
    found = io.read(tmp_path / "out/a_labels.tif").data > (recipe is TWO)
    assert table["dice"].dropna().tolist() == [metrics.dice(found, soft > 127)[1]]
    assert recipe is TWO or table["object_f1"].tolist() == [1]


def test_each_frame_of_a_series_has_its_own_scores(tmp_path):
    truth = np.stack([TRUTH, np.where(TRUTH == 3, 2, TRUTH)], axis=-1)
    table = scored(tmp_path, KMEANS, np.stack([IMAGE, IMAGE], axis=-1), truth, ".nii")
    dice = table.set_index(["frame", "label"])["dice"]
    assert dice.tolist() == pytest.approx([1, 1, 1, 1, 2 / 3, 0])


def test_a_large_image_keeps_its_class_names_and_is_scored_in_tiles(tmp_path, monkeypatch):
    truth, mask = np.roll(TRUTH, 1, axis=2), np.indices(TRUTH.shape)[1] > 16
    for name, array in {"a": IMAGE.round() + 100, "truth": truth, "mask": mask}.items():
        io.write_labels(tmp_path / f"{name}.zarr", array)
    expected = segment.tissue(IMAGE.round() + 100, mask=mask).labels
    monkeypatch.setattr(lazy, "TILE_VALUES", 4000)
    companions = {role: tmp_path / f"{role}.zarr" for role in ("truth", "mask")}
    recipe = io.Recipe("tissue", {"contrast": "T1"})
    table = Batch(recipe, tmp_path / "a.zarr", tmp_path / "out", companions=companions).run().table
    assert table["dice"].tolist() == list(metrics.dice(expected, truth, mask=mask).values())
    assert io.read(tmp_path / "out/a_labels.zarr").classes[1].name == "CSF"
