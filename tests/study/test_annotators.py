"""Annotators' folders: their pairing, their tables, their consensus and its review."""

import json
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile

from napari_segscope import io, metrics
from napari_segscope.cli import main
from napari_segscope.core.errors import SegscopeError
from napari_segscope.metrics.consensus_rule import Rule
from napari_segscope.study import export
from napari_segscope.study.annotators import report
from napari_segscope.study.annotators.cases import find_cases
from napari_segscope.study.annotators.running import compare_annotators
from napari_segscope.study.cases import labels_in
from napari_segscope.study.review import Review
from tests.study.folders import annotators, discs, pictures


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing takes most of a run's time."""
    monkeypatch.setattr(report, "_MOST_FIGURES", 0)


def touch_all(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(root / name, discs(1)[1])
    return sorted(root.iterdir())


def test_the_command_writes_the_consensus_on_its_grid_with_tables_and_plots(tmp_path, capsys):
    affine = np.array([[0, -2.0, 0, 9], [1, 0, 0, -4], [0, 0, 5, 7], [0, 0, 0, 1]])
    folders = [tmp_path / name for name in ("=anna", "$ben$", "<chen>")]
    drawn = {}
    for extra, folder in enumerate(folders):
        folder.mkdir()
        for case in (1, 2, 3):
            labels = np.zeros((12, 10, 4), np.uint8)
            labels[: 2 * case + extra] = 2
            drawn[case, extra] = labels
            like = io.Scan.placed(labels, affine)
            io.write_labels(folder / f"p{case}_seg.nii.gz", labels, like, {2: "tumour"})
    out = tmp_path / "agreed"
    assert main(["consensus", *map(str, folders), "--out", str(out)]) == 0
    assert "3 annotators on 3 of 3 cases" in capsys.readouterr().out

    saved = nibabel.load(out / "p2_labels.nii.gz")
    np.testing.assert_array_equal(saved.dataobj, drawn[2, 1])
    np.testing.assert_allclose(saved.affine, affine)
    assert io.read(out / "p2_labels.nii.gz").classes[2].name == "tumour"
    assert io.read(out / "p2_disagreement.nii.gz").data[:7, 0, 0].tolist() == [0, 0, 0, 0, 1, 1, 0]
    assert [each.name for each in labels_in(out)] == ["p1_labels", "p2_labels", "p3_labels"]

    # A slab has 40 voxels of 10 cubic millimetres.
    volumes = pd.read_csv(out / "volume_agreement.csv").set_index("statistic")
    assert volumes.loc["bias", "value"].tolist() == pytest.approx([-0.4, -0.8, -0.4])
    assert volumes.loc["bias", "unit"].tolist() == ["mL"] * 3
    assert volumes.loc["icc_2_1", "value"] == pytest.approx(0.8)
    assert pd.read_csv(out / "agreement_cases.csv")["case"].tolist() == ["p1", "p2", "p3"]
    assert "'=anna" in (out / "agreement_summary.csv").read_text()
    assert "$ben$ minus &lt;chen&gt;" in (out / "bland_altman.svg").read_text(encoding="utf-8")
    assert (out / "bland_altman.png").read_bytes().startswith(b"\x89PNG")
    page = (out / report.REPORT).read_text(encoding="utf-8")
    assert "&lt;chen&gt;" in page
    assert "<chen>" not in page


@pytest.mark.usefixtures("without_figures")
def test_missing_empty_and_broken_cases_are_told_and_stop_no_other(tmp_path, capsys):
    anna, ben, chen = annotators(tmp_path, 5)
    (anna / "cell1.tif").unlink()
    tifffile.imwrite(ben / "cell2.tif", np.zeros((48, 64), np.uint8))
    (chen / "cell3.tif").write_bytes(b"broken")
    (anna / "cell4.tif").unlink()
    (ben / "cell4.tif").unlink()
    out = tmp_path / "agreed"
    assert main(["consensus", str(anna), str(ben), str(chen), "--out", str(out)]) == 1
    assert "cell1: No labels from anna." in capsys.readouterr().err
    cases = pd.read_csv(out / "agreement_cases.csv", index_col="case").sort_index()
    assert cases["annotators"].tolist() == [2, 3, 3, 1, 3]
    assert cases["output"].notna().tolist() == [True, True, False, False, True]
    assert cases["warnings"]["cell2"] == "Left empty by ben."
    assert cases["warnings"]["cell3"].startswith("From chen: ")
    assert cases["warnings"]["cell4"].startswith("Only chen has it")
    scores = pd.read_csv(out / "agreement_scores.csv").query("case == 'cell2' and metric == 'dice'")
    assert (scores["value"] == 0).tolist() == [True, False, True]
    assert pd.read_csv(out / "volume_agreement.csv")["n"][0] == 2


@pytest.mark.parametrize(
    ("files", "outputs"),
    [
        (["a/p1_mask", "a/p10_mask", "b/p1", "b/p10"], ["p1_labels", "p10_labels"]),
        (["a/p1_AB", "a/p2_AB", "b/p1_rater2_seg", "b/p2_rater2_seg"], ["p1_labels", "p2_labels"]),
        (["anna/p1_anna", "ben/p1_ben"], ["p1_labels"]),
        (["a/p1/mask", "a/p2/mask", "b/p1/mask", "b/p2/mask"], ["p1/labels", "p2/labels"]),
        (["a/x/p1", "a/y/p1", "b/x/p1", "b/y/p1"], ["x/p1_labels", "y/p1_labels"]),
        (
            ["a/p1_left", "a/p2_left", "b/p1_left", "b/p2_left"],
            ["p1_left_labels", "p2_left_labels"],
        ),
    ],
)
def test_cases_are_paired_by_name_and_folder(tmp_path, files, outputs):
    _, cases = find_cases(touch_all(tmp_path, [f"{name}.tif" for name in files]))
    paired = {
        case.output("labels", "").as_posix(): [each.path for each in case.files.values()]
        for case in cases
    }
    paths = [tmp_path / f"{name}.tif" for name in files]
    assert paired == {name: paths[at :: len(outputs)] for at, name in enumerate(outputs)}


@pytest.mark.usefixtures("without_figures")
def test_files_are_one_case_and_give_what_the_function_gives(tmp_path):
    files = [folder / "cell1.tif" for folder in annotators(tmp_path, 1)]
    study = compare_annotators(files, tmp_path / "agreed", Rule(method="staple"))
    assert study.annotators == ["anna", "ben", "chen"]
    scans = list(map(io.read, files))
    expected = metrics.agreement(scans, method="staple")
    assert study.summary["mean"].tolist() == pytest.approx(expected["value"].tolist())
    saved = io.read(tmp_path / "agreed" / "cell1_labels.tif")
    np.testing.assert_array_equal(saved.data, metrics.consensus(scans, method="staple"))


@pytest.mark.usefixtures("without_figures")
def test_outlines_are_filled_on_their_images(tmp_path):
    images = pictures(tmp_path / "images", 2)
    folders = [tmp_path / "anna", tmp_path / "ben"]
    for folder in folders:
        folder.mkdir()
        for number in (1, 2):
            io.write_labels(folder / f"cell{number}.geojson", discs(number)[1], kind="objects")
    study = compare_annotators(folders, tmp_path / "agreed")
    assert "give the images" in study.cases["warnings"][0]
    study = compare_annotators(folders, tmp_path / "agreed", images=images)
    assert study.cases["object_f1"].tolist() == [1, 1]
    np.testing.assert_array_equal(io.read(tmp_path / "agreed/cell2_labels.tif").data, discs(2)[1])
    assert study.volumes.query("measure == 'objects'")["value"].tolist() == [3] * 4


@pytest.mark.parametrize("out", ["anna", "anna/agreed", ".", "agreed.nii.gz"])
def test_the_results_never_go_among_the_annotators_files(tmp_path, out):
    folders = annotators(tmp_path, 1)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(SegscopeError, match="The results"):
        compare_annotators(folders, tmp_path / out)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.usefixtures("without_figures")
def test_another_run_replaces_only_what_nobody_has_touched(tmp_path):
    folders = annotators(tmp_path, 5)
    out = tmp_path / "agreed"
    out.mkdir()
    shutil.copy(folders[0] / "cell5.tif", out / "cell5_labels.tif")
    compare_annotators(folders, out)
    review = Review(pictures(tmp_path / "images", 5), out)
    assert list(review.disputes()) == ["cell4", "cell3", "cell2", "cell1"]
    review.judge("cell1", "accepted")
    case = review.read("cell2")
    case.save(case.labels.with_labels(np.ones_like(case.labels.data)))
    review.read("cell3")
    review.read("cell4")
    before = {path: io.read(path).data for path in sorted(out.glob("*_labels.tif"))}
    with review.hold("cell3"):
        study = compare_annotators(folders[:2], out)
    is_same = [np.array_equal(io.read(path).data, data) for path, data in before.items()]
    assert is_same == [True, True, True, False, True]
    assert sum("stays as it is" in each for each in study.cases["warnings"]) == 4
    review.refresh()
    assert review.items["cell1"].status == "accepted"


def test_a_verdict_names_its_reviewer_in_the_tables_and_in_no_export(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "anna")
    images = pictures(tmp_path / "images", labels_in=tmp_path / "labels")
    review = Review(images, tmp_path / "labels")
    review.judge("cell1", "accepted")
    review.reviewer = "=<b>Ben"
    review.judge("cell2", "accepted")
    review.read("cell1").judge(None, "A note leaves the verdict with its giver.")
    summary = review.survey()
    assert summary.subjects["reviewer"].tolist() == ["anna", "=<b>Ben", ""]
    assert "'=<b>Ben" in summary.subjects_path.read_text()
    assert "Accepted by =&lt;b&gt;Ben." in summary.report_path.read_text(encoding="utf-8")
    for layout in ("pairs", "nnunet", "geojson"):
        export.export(review, layout, tmp_path / layout)
        files = [each for each in (tmp_path / layout).rglob("*") if each.is_file()]
        assert files
        assert not any(b"<b>Ben" in each.read_bytes() for each in files)

    tifffile.imwrite(images / "cell1.tif", discs(9)[0])
    assert Review(images, tmp_path / "labels").items["cell1"].verdict.reviewer == ""


def test_a_verdict_of_format_1_holds_and_names_nobody(tmp_path):
    images = pictures(tmp_path / "images", 1, labels_in=tmp_path / "labels")
    Review(images, tmp_path / "labels").judge("cell1", "accepted")
    path = tmp_path / "labels/.segscope/review/cell1.json"
    digest = json.loads(path.read_text())["labels"]
    old = {"format": 1, "status": "accepted", "note": "ok", "labels": digest, "stamp": [1, 2]}
    path.write_text(json.dumps(old))
    verdict = Review(images, tmp_path / "labels").items["cell1"].verdict
    assert (verdict.status, verdict.note, verdict.reviewer) == ("accepted", "ok", "")


def test_a_consensus_that_is_not_made_again_is_named(tmp_path, without_figures):
    folders = touch_all(tmp_path, ["a/p1.tif", "a/p2.tif", "b/p1.tif", "b/p2.tif"])
    assert not compare_annotators(folders, tmp_path / "agreed").remarks
    (tmp_path / "b/p2.tif").unlink()
    study = compare_annotators(folders, tmp_path / "agreed")
    assert study.sentence.endswith("an earlier run's consensus: p2_labels.tif.")
