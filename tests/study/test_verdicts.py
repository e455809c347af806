"""A verdict covers one image's content and one version of its labels, and nothing else."""

import gzip
import os
import shutil
import subprocess
import sys

import imagecodecs
import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile

from napari_segscope import SegscopeError, io
from napari_segscope.study.batch import Batch, job
from napari_segscope.study.export import export
from napari_segscope.study.review import Review
from support import made
from tests.released.test_release_0_2_0 import RELEASED
from tests.study.folders import discs, exported_pairs, pictures
from tests.study.test_review import OTSU, correct, statuses

OBJECTS, KMEANS = io.Recipe("objects"), io.Recipe("kmeans", {"n_classes": 4})


class Study:
    """Four accepted images, with labels of a batch or of another program."""

    def __init__(self, folder, is_batched):
        self.images, self.out = folder / "images", folder / "labels"
        pictures(self.images, 4, None if is_batched else self.out)
        if is_batched:
            Batch(OBJECTS, self.images, self.out).run()
        self.review = self.opened()
        for name in self.review.items:
            self.review.judge(name, "accepted")

    def opened(self):
        return Review(self.images, self.out)

    def exported_seeds(self, review=None, **options):
        """Which of the generated images are exported. Each must come with its own labels."""
        folder = self.out.with_name(f"set{len(list(self.out.parent.glob('set*')))}")
        export(review or self.opened(), "pairs", folder, **options)
        seeds = []
        for image, mask in exported_pairs(folder).values():
            [seed] = [each for each in range(12) if np.array_equal(discs(each)[0], image)]
            np.testing.assert_array_equal(mask > 0, discs(seed)[1] > 0)
            seeds.append(seed)
        return sorted(seeds)

    def tabled(self, table="table"):
        return pd.read_csv(self.out / f"segscope_{table}.csv")


@pytest.fixture(params=["a batch's", "another program's"])
def study(request, tmp_path):
    return Study(tmp_path, request.param == "a batch's")


@pytest.fixture
def batched(tmp_path):
    return Study(tmp_path, is_batched=True)


def renumber(folder, pattern):
    """Delete the second file and close the gap."""
    for number in (2, 3):
        (folder / pattern.format(number + 1)).replace(folder / pattern.format(number))


@pytest.mark.parametrize("is_still_open", [False, True])
def test_renumbered_images_keep_their_own_labels(study, is_still_open):
    # As after unpacking an archive, neither size nor time tells the files apart.
    for path in study.images.iterdir():
        os.utime(path, (0, 0))
    study.opened().survey()
    renumber(study.images, "cell{}.tif")
    review = study.review if is_still_open else study.opened()
    for accepted_only in (True, False):
        assert study.exported_seeds(review, accepted_only=accepted_only) == [1, 3, 4]
    for _ in range(2):
        subjects = review.survey().subjects.set_index("input")
        assert subjects["status"].tolist() == ["accepted", "missing", "accepted", "accepted"]
        assert subjects["regions"].sum() == len(study.tabled("objects")) == 9
        assert subjects["warnings"]["cell3"] == "Its image is now cell2.tif."
        assert study.tabled()["input"].tolist() == ["cell1", "cell3", "cell4"]
        review = study.opened()


def test_a_batch_follows_renumbered_images(batched):
    renumber(batched.images, "cell{}.tif")
    for _ in range(2):
        summary = Batch(OBJECTS, batched.images, batched.out).run()
        assert [each.name for each in summary.outcomes] == ["cell1", "cell3", "cell4"]
        assert batched.tabled()["input"].tolist() == ["cell1", "cell3", "cell4"]
        assert batched.exported_seeds(accepted_only=True) == [1, 3, 4]


def test_labels_that_were_renumbered_too_stay_with_their_images(study):
    renumber(study.images, "cell{}.tif")
    is_batched = (study.out / "cell1_labels.tif").exists()
    renumber(study.out, "cell{}_labels.tif" if is_batched else "cell{}_masks.png")
    assert study.exported_seeds(accepted_only=True) == [1]
    review = study.opened()
    for name in ("cell2", "cell3"):
        review.judge(name, "accepted")
    assert study.exported_seeds(accepted_only=True) == [1, 3, 4]


def test_exchanged_images_are_told_apart(study):
    first, second = study.images / "cell1.tif", study.images / "cell2.tif"
    spare = first.rename(study.out.parent / "spare")
    second.rename(first)
    spare.rename(second)
    assert study.exported_seeds(accepted_only=True) == [1, 2, 3, 4]


def test_an_overwritten_image_loses_its_verdict_until_it_is_back(study):
    tifffile.imwrite(study.images / "cell2.tif", discs(9)[0])
    assert statuses(study.opened())["cell2"] == "changed"
    for accepted_only in (True, False):
        assert study.exported_seeds(study.review, accepted_only=accepted_only) == [1, 3, 4]
    assert "cell2" not in study.opened().survey().table["input"].tolist()
    tifffile.imwrite(study.images / "cell2.tif", discs(2)[0])
    assert study.exported_seeds(accepted_only=True) == [1, 2, 3, 4]


def test_a_changed_image_can_be_labelled_and_accepted_anew(study):
    tifffile.imwrite(study.images / "cell2.tif", discs(9, (50, 70))[0])
    case = study.opened().read("cell2")
    assert not case.labels.data.any()
    correct(case)
    case.judge("accepted")
    subjects = study.opened().survey().subjects.set_index("input")
    assert subjects.at["cell2", "status"] == "accepted"
    [earlier] = (study.out / "kept").glob("*.[tp][in][fg]")
    np.testing.assert_array_equal(io.read(earlier).data > 0, discs(2)[1] > 0)


def test_a_batch_of_other_inputs_does_not_call_a_changed_image_accepted(batched):
    tifffile.imwrite(batched.images / "cell2.tif", discs(9)[0])
    summary = Batch(OBJECTS, batched.images / "cell1.tif", batched.out).run()
    assert summary.subjects["status"].tolist() == ["accepted", "changed", "accepted", "accepted"]


def test_renamed_classes_are_another_version(batched):
    (batched.out / "cell1_labels.tif.label").write_text('1 9 9 9 1 1 1 "Tumour"\n')
    assert batched.exported_seeds(accepted_only=True) == [2, 3, 4]


def test_another_batch_leaves_accepted_labels_and_reopens_the_others(batched):
    batched.review.judge("cell2", "rejected", "too few")
    batched.review.judge("cell3", "flagged")
    tifffile.imwrite(batched.images / "cell4.tif", discs(9)[0])
    summary = Batch(KMEANS, batched.images, batched.out).run()
    assert [each.status for each in summary.outcomes] == ["skipped", "done", "done", "done"]
    assert summary.subjects["status"].tolist() == ["accepted", "open", "open", "open"]
    assert batched.exported_seeds(accepted_only=True) == [1]
    [kept] = (batched.out / "kept").iterdir()
    np.testing.assert_array_equal(io.read(kept).data > 0, discs(4)[1] > 0)


def test_a_batch_passes_over_what_is_open_in_review(batched):
    batched.review.judge("cell1", "open")
    with batched.review.hold("cell1"):
        outcome = Batch(KMEANS, batched.images, batched.out).run().outcomes[0]
    assert (outcome.status, io.read(outcome.output).label_kind) == ("skipped", "objects")


@pytest.mark.parametrize("damage", [b"", b'{"format": 2, "sour', b"[1]", None])
def test_a_damaged_record_leaves_the_verdicts_as_they_are(study, damage):
    study.review.judge("cell2", "rejected")
    for name in ("cell1", "cell2"):
        path = study.out / f".segscope/{name}.json"
        path.unlink() if damage is None else path.write_bytes(damage)
    for _ in range(2):
        assert list(statuses(study.opened()).values()) == [
            "accepted",
            "rejected",
            *["accepted"] * 2,
        ]
        assert study.exported_seeds() == [1, 3, 4]
        study.opened().survey()
        Batch(OBJECTS, study.images, study.out).run()


@pytest.mark.parametrize(
    ("labels", "name"), [("study/results", "cell3"), ("foreign/masks", "cell2")]
)
def test_a_damaged_record_of_release_0_2_0_leaves_its_rejection(tmp_path, labels, name):
    out = shutil.copytree(RELEASED, tmp_path / "stored") / labels
    (out / f".segscope/{name}.json").write_text("{")
    assert Review(out.with_name("images"), out).items[name].status == "rejected"


def test_a_verdict_of_release_0_2_0_is_on_the_image_of_its_day(tmp_path):
    images = shutil.copytree(RELEASED / "study", tmp_path / "study") / "images"
    tifffile.imwrite(images / "cell2.tif", discs(2)[0], description="The same pixels.")
    assert statuses(Review(images, images.with_name("results")))["cell2"] == "changed"
    summary = Batch(OBJECTS, images, images.with_name("results")).run()
    assert summary.subjects["status"].tolist()[:2] == ["accepted", "open"]


def test_failures_and_warnings_reach_the_tables_and_review(tmp_path):
    images, out = pictures(tmp_path / "images", 3), tmp_path / "out"
    tifffile.imwrite(images / "cell1.tif", np.zeros((48, 64), np.uint8))
    tifffile.imwrite(images / "cell2.tif", np.stack([discs(2)[0]] * 2), metadata={"axes": "CYX"})
    summary = Batch(OTSU, images, out).run()
    told = [each.message for each in summary.outcomes]
    assert ("constant" in told[0], "channel" in told[1], told[2]) == (True, True, "")
    review = Review(images, out)
    for write in (lambda: None, review.survey, Batch(OTSU, images / "cell3.tif", out).run):
        write()
        subjects = pd.read_csv(out / "segscope_subjects.csv", keep_default_na=False)
        assert subjects["status"].tolist() == ["failed", "open", "open"]
        assert subjects["warnings"].tolist() == told
        assert [" ".join(item.warnings) for item in Review(images, out).items.values()] == told
    with pytest.raises(SegscopeError, match="failed and has no labels"):
        review.judge("cell1", "accepted")
    tifffile.imwrite(images / "cell1.tif", discs(1)[0])
    assert Batch(OTSU, images, out).run().subjects["status"].tolist() == ["open"] * 3


def test_a_series_that_fails_says_why_without_naming_its_patient(tmp_path):
    made.series(tmp_path / "in/Jane_Roe", 0 * made.voxels())
    made.cut(made.series(tmp_path / "in/John_Roe")[3], 0.95)
    made.series(tmp_path / "in/Jim_Roe")
    subjects = Batch(KMEANS, tmp_path / "in", tmp_path / "out").run().subjects
    reasons = " ".join(subjects["warnings"])
    assert ("constant" in reasons, "truncated" in reasons) == (True, True)
    Review(tmp_path / "in", tmp_path / "out").survey()
    files = filter(os.path.isfile, (tmp_path / "out").rglob("*"))
    assert not [path for path in files if b"_Roe" in path.read_bytes()]


def test_a_mistyped_setting_leaves_the_tables_as_they_are(batched):
    before = batched.opened().survey().table_path.read_text()
    batched.review.judge("cell1", "open")
    Batch(OBJECTS, batched.images / "cell1.tif", batched.out, channel="DAPI").run()
    assert (batched.out / "segscope_table.csv").read_text() == before
    assert statuses(batched.opened())["cell1"] == "open"


@pytest.mark.parametrize("heading", ["labels", "truth", "mask"])
def test_a_list_gives_the_labels_to_review(tmp_path, heading):
    pictures(tmp_path / "images", 2, tmp_path / "drawn", "by_anna_{}.png")
    rows = [f"images/cell{n}.tif,drawn/by_anna_cell{n}.png" for n in (1, 2)]
    (table := tmp_path / "cases.csv").write_text("\n".join([f"image,{heading}", *rows]))
    theirs = (tmp_path / "drawn/by_anna_cell1.png").read_bytes()
    review = Review(table, tmp_path / "out")
    assert review.survey().table["regions"].tolist() == [3, 3]
    mine = correct(review.read("cell1"))
    export(Review(table, tmp_path / "out"), "pairs", tmp_path / "set")
    masks = [mask for _, mask in exported_pairs(tmp_path / "set").values()]
    np.testing.assert_array_equal(masks, [mine, discs(2)[1]])
    assert (tmp_path / "drawn/by_anna_cell1.png").read_bytes() == theirs
    np.testing.assert_array_equal(review.read("cell1").first_labels().data, discs(1)[1])


def test_a_lists_mask_and_reference_serve_the_first_labels(tmp_path):
    pictures(tmp_path / "images", 1, tmp_path / "drawn")
    tifffile.imwrite(tmp_path / "left.tif", np.uint8(np.indices((48, 64))[1] < 22))
    table = tmp_path / "cases.csv"
    table.write_text("input,mask,truth\nimages/cell1.tif,left.tif,drawn/cell1_masks.png")
    review = Review(table, tmp_path / "out", OBJECTS)
    assert review.read("cell1").labels.data.max() == 1
    assert review.survey().table["dice"].tolist() == [pytest.approx(1, abs=0.1)]


PATIENTS = ["Mustermann_Erika_1961", "Roe_Jane"]


def exported_names(tmp_path, **options):
    review = Review(tmp_path / "in", tmp_path / "out", KMEANS)
    for name in review.items:
        review.judge(name, "accepted")
    folder = tmp_path / f"set{len(list(tmp_path.glob('set*')))}"
    export(review, "nnunet", folder, **options)
    return sorted(path.name.partition(".")[0] for path in folder.glob("labelsTr/*"))


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (PATIENTS, ["t1_001", "t1_002"]),
        (["19610307", "07"], ["t1", "t1_07"]),
        (["sub-01/Roe_Jane", "sub-02/Mustermann"], ["t1_sub-01", "t1_sub-02"]),
        (["sub-01/Roe_Jane", "sub-01/Mustermann"], ["t1_sub-01_001", "t1_sub-01_002"]),
    ],
)
def test_an_export_holds_no_folders_name_and_its_key_stays_behind(tmp_path, folders, names):
    for folder in folders:
        (tmp_path / "in" / folder).mkdir(parents=True)
        made.nifti(tmp_path / "in" / folder / "t1.nii")
    assert exported_names(tmp_path) == names
    key = pd.read_csv(tmp_path / "out/segscope_key_set0.csv")
    assert sorted(key["exported_as"]) == names
    assert sorted(key["input"]) == exported_names(tmp_path, keep_names=True)


def test_a_de_identified_series_keeps_its_subject_and_loses_its_folder(tmp_path):
    made.series(tmp_path / "in/sub-07" / PATIENTS[0], PatientIdentityRemoved="YES")
    [name] = exported_names(tmp_path)
    assert name.startswith("sub-07_series3_")
    assert exported_names(tmp_path, keep_names=True) == [f"sub-07_{PATIENTS[0]}_series3"]


KILLED_EXPORT = """
import os, sys
from napari_segscope import watching
from napari_segscope.study.export import export
from napari_segscope.study.review import Review

with watching(lambda stage, _: stage.startswith("cell3") and os._exit(9)):
    export(Review(*sys.argv[1:3]), "pairs", sys.argv[3])
"""


def test_a_killed_export_leaves_no_copy_to_be_shared(batched, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    command = [sys.executable, "-c", KILLED_EXPORT, batched.images, batched.out, shared / "set"]
    assert subprocess.run(command).returncode == 9
    assert not list(shared.iterdir())
    export(batched.opened(), "pairs", shared / "set")
    assert list(shared.iterdir()) == [shared / "set"]
    assert not list(batched.out.rglob("cell?.tif"))


@pytest.mark.parametrize("writer", ["batch", "review", "python"])
def test_a_verdict_outlasts_another_compression_of_its_labels(tmp_path, monkeypatch, writer):
    images = tmp_path / "images"
    images.mkdir()
    out = tmp_path / "labels"
    nibabel.Nifti1Image(np.stack([discs(0)[0]] * 3), np.eye(4)).to_filename(images / "a.nii")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(imagecodecs, "gzip_encode", lambda data, level: gzip.compress(data))
        Batch(OTSU, images, out).run()
    Review(images, out).judge("a", "flagged")
    path = out / "a_labels.nii.gz"

    if writer == "batch":
        monkeypatch.setattr(job, "__version__", "99")
        assert Batch(OTSU, images, out).run().sentence == "1 segmented."
    elif writer == "review":
        case = Review(images, out).read("a")
        case.save(case.labels)
    else:
        io.write_labels(path, io.read(path).data, like=io.read(path))
    verdict = Review(images, out).items["a"].state.verdict
    assert (verdict.status, verdict.is_edited) == ("flagged", False)

    io.write_labels(path, io.read(path).data + 1, like=io.read(path))
    assert Review(images, out).items["a"].state.status == "open"
