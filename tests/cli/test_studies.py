"""`evaluate`, `compare` and `measure` on folders."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from medpy.metric import binary
from PIL import Image
from scipy import ndimage, stats

from napari_segscope import io, metrics, samples
from napari_segscope.cli import main
from napari_segscope.study.cases import folder_names, labels_in
from napari_segscope.study.evaluation.study import evaluate_folders
from napari_segscope.study.review import Review

SPACING = (1.0, 1.0, 3.0)
SHAPE = (16, 18, 10)
DIAGONAL = np.linalg.norm(np.multiply(SHAPE, SPACING))
N_CASES = 6


def box(case, shift=0):
    labels = np.zeros(SHAPE, np.uint8)
    labels[2 + shift : 7 + case + shift, 3:12, 2:7] = 1
    return labels


def save(path, array):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".tif"):
        tifffile.imwrite(path, array)
    else:
        nibabel.save(nibabel.Nifti1Image(array, np.diag([*SPACING, 1])), path)


def grid_of_objects(n_objects, shift=0):
    labels = np.zeros((40, 64), np.uint16)
    for index in range(n_objects):
        top, left = divmod(index, 5)
        labels[2 + 12 * top : 10 + 12 * top, 2 + 12 * left + shift : 10 + 12 * left] = index + 1
    return labels


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for case in range(N_CASES):
        save(f"truth/p{case}_label.nii.gz", box(case))
        save(f"good/p{case}.nii.gz", box(case, 1))
        save(f"poor/p{case}_FLAIR_labels.nii.gz", box(case, 3))


@pytest.fixture
def segscope(capsys):
    def run(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return printed.out + printed.err

    return run


def scored(*methods, truth="truth", **options):
    return evaluate_folders(methods, truth, **options).results


def values(results, method, column):
    return results.case_table().query("method == @method")[column].tolist()


def test_the_tables_agree_with_medpy_and_scipy(segscope):
    segscope("evaluate good/ poor/ --truth truth/ --out scores")
    dice = {}
    cases = pd.read_csv("scores/cases.csv")
    summary = pd.read_csv("scores/summary.csv")
    assert list(summary)[:7] == ["method", "metric", "label", "n", "mean", "low", "high"]
    for method, shift in (("good", 1), ("poor", 3)):
        pairs = [(box(case, shift), box(case)) for case in range(N_CASES)]
        dice[method] = np.array([binary.dc(*pair) for pair in pairs])
        own = cases[cases["method"] == method]
        assert own["case"].tolist() == [f"p{case}" for case in range(N_CASES)]
        np.testing.assert_allclose(own["dice"], dice[method])
        np.testing.assert_allclose(own["hausdorff"], [binary.hd(*each, SPACING) for each in pairs])
        row = summary.query("method == @method and metric == 'dice'").squeeze()
        assert (row["label"], row["n"]) == (1, N_CASES)
        assert row["mean"] == pytest.approx(dice[method].mean())
        assert row["median"] == pytest.approx(np.median(dice[method]))
        assert dice[method].min() < row["low"] < row["mean"] < row["high"] < dice[method].max()
    row = pd.read_csv("scores/differences.csv").query("metric == 'dice'").squeeze()
    assert (row["method"], row["other"]) == ("good", "poor")
    assert row["difference"] == pytest.approx((dice["good"] - dice["poor"]).mean())
    assert row["p_holm"] == pytest.approx(stats.wilcoxon(dice["good"], dice["poor"]).pvalue)
    assert {"dice.svg", "dice.png", "hausdorff_95.svg"} < {
        path.name for path in Path("scores/figures").iterdir()
    }
    assert Path("scores/report.html").read_text().count("data:image/svg+xml") == 3

    segscope("evaluate good --truth truth --out scores --metrics jaccard")
    assert {path.stem for path in Path("scores/figures").iterdir()} == {"jaccard"}
    assert pd.read_csv("scores/differences.csv").empty


def test_missing_empty_and_broken_cases_stay_in_the_mean(segscope):
    Path("good/p0.nii.gz").unlink()
    save("good/p1.nii.gz", np.zeros(SHAPE, np.uint8))
    Path("good/p2.nii.gz").write_bytes(b"no scan")
    save("good/p9.nii.gz", box(0))
    results = scored("good")
    assert values(results, "good", "status")[:4] == ["missing", "empty", "failed", "scored"]
    assert values(results, "good", "dice")[:3] == [0, 0, 0]
    np.testing.assert_allclose(values(results, "good", "hausdorff_95")[:3], DIAGONAL)
    assert np.isfinite(results.summary[["mean", "low", "high"]]).all(axis=None)
    row = results.summary.query("metric == 'dice'").squeeze()
    assert (row["n"], row["missing"], row["empty"]) == (N_CASES, 2, 1)
    unbounded = values(results, "good", "variation_of_information")
    assert unbounded[0] == max(unbounded)

    said = segscope("evaluate good --truth truth --metrics dice hausdorff", status=1)
    for words in ("no file for 1 of the cases: p0", "nothing in 1 of the cases: p1", "diagonal"):
        assert words in said
    assert "count as missing: p2" in said
    assert "p9 in good" in said


def test_an_empty_reference_rewards_empty_labels_and_no_others():
    for case in range(N_CASES):
        save(f"truth/p{case}_label.nii.gz", box(case) * np.uint8(255 * (case > 1)))
    save("good/p0.nii.gz", np.zeros(SHAPE, np.uint8))
    Path("poor/p0_FLAIR_labels.nii.gz").unlink()
    results = scored("good", "poor", metrics=["dice", "hausdorff"])
    assert results.summary["label"].unique().tolist() == [255]
    assert values(results, "good", "dice")[:2] == [1, 0]
    assert values(results, "good", "dice")[2] == pytest.approx(binary.dc(box(2, 1), box(2)))
    np.testing.assert_allclose(values(results, "good", "hausdorff")[:2], [0, DIAGONAL])
    assert values(results, "poor", "dice")[:2] == [0, 0]


def test_a_faulty_reference_leaves_its_case_out_for_all_and_says_so(segscope):
    Path("truth/p3_label.nii.gz").write_bytes(b"no scan")
    said = segscope("evaluate good poor --truth truth --metrics dice --format json", status=1)
    rows = json.JSONDecoder().raw_decode(said)[0]
    assert [row["n"] for row in rows] == [N_CASES - 1] * 2
    assert "Left out for every method: p3" in said


def test_several_classes_get_a_row_each_and_their_mean():
    for case in range(N_CASES):
        two = box(case)
        two[:, 8:] *= 2
        save(f"truth/p{case}_label.nii.gz", two)
        save(f"good/p{case}.nii.gz", two if case else two * (two == 1))
        save(f"poor/p{case}_FLAIR_labels.nii.gz", np.where(two > 0, 3 - two, 0))
    results = scored("good", "poor", metrics=["dice"])
    first = results.case_table().iloc[0]
    assert (first["dice_1"], first["dice_2"], first["dice"]) == (1, 0, 0.5)
    assert values(results, "poor", "dice") == [0] * N_CASES
    assert values(scored("poor", metrics=["dice"], match=True), "poor", "dice") == [1] * N_CASES


def test_objects_are_scored_as_objects_in_every_case_however_few():
    for case, n_objects in enumerate((1, 12, 3)):
        truth = grid_of_objects(n_objects)
        save(f"cells/c{case}.tif", truth)
        save(f"numbered/c{case}.tif", np.where(truth > 1, 40 - truth, 0))
        save(f"masks/c{case}.tif", (grid_of_objects(n_objects, 1) > 0) * np.uint8(255))
        save(f"clusters/c{case}.tif", (truth == 0) + np.uint8(1))
    results = scored("numbered", "masks", "clusters", truth="cells")
    np.testing.assert_allclose(values(results, "numbered", "f1_at_50"), [0, 22 / 23, 4 / 5])
    assert values(results, "numbered", "objects_missed") == [1, 1, 1]
    assert (
        values(results, "masks", "f1_at_50") == values(results, "clusters", "f1_at_90") == [1] * 3
    )
    by_pixel = scored("masks", truth="cells", metrics=["dice"])
    np.testing.assert_allclose(values(by_pixel, "masks", "dice"), 14 / 15)


def test_numbered_lesions_count_as_a_binary_references_class():
    for case in range(N_CASES):
        lesions = np.zeros(SHAPE, np.uint8)
        lesions[1 : 2 * case + 3 : 2, 2:5, 2:5] = 1
        save(f"truth/p{case}_label.nii.gz", lesions)
        save(f"good/p{case}.nii.gz", ndimage.label(lesions)[0].astype(np.uint8))
    assert values(scored("good", metrics=["dice"]), "good", "dice") == [1] * N_CASES
    assert values(scored("good", kind="objects"), "good", "objects_found") == [1, 2, 3, 4, 5, 6]


def test_several_references_are_averaged_but_objects_are_counted_whole():
    truth = grid_of_objects(10)
    merged = np.where(truth == 2, 1, truth)
    for folder, labels in (("anna", truth), ("ben", merged), ("method", merged)):
        save(f"{folder}/a.tif", labels)
    row = scored("method", truth=["anna", "ben"]).case_table().squeeze()
    table = metrics.evaluate(merged, [truth, merged])
    counts = table[table["metric"] == "objects_merged"]
    assert counts[["reference", "value"]].to_numpy().tolist() == [[1, 1], [2, 0]]
    assert row["objects_merged"] == 1
    assert row["f1_at_70"] == pytest.approx((16 / 19 + 1) / 2)


def test_a_reference_folder_may_hold_the_images_too():
    for case in range(N_CASES):
        image = np.random.default_rng(case).normal(100.0 * box(case), 5).astype(np.float32)
        save(f"truth/p{case}_FLAIR.nii.gz", image)
    results = scored("good", metrics=["dice", "snr"], images=Path("truth"))
    assert results.summary["n"].tolist() == [N_CASES] * 2

    unsupervised = scored("good", "poor", truth=(), images=Path("truth"))
    expected = metrics.borsotti_q(box(N_CASES - 1, 1), image, channel_axis=None)
    assert values(unsupervised, "good", "borsotti_q")[-1] == pytest.approx(expected)
    assert unsupervised.best_method == "good"


def test_names_stay_text_and_folders_of_one_name_are_told_apart(segscope):
    odd = "=$a^$<b>" if Path("/").is_absolute() else "=$a^$"
    for parent, folder in ((odd, "good"), ("plain", "poor")):
        Path(parent).mkdir()
        Path(folder).rename(Path(parent, "out"))
    segscope(f"evaluate {odd}/out plain/out --truth truth --metrics dice --out scores")
    assert pd.read_csv("scores/summary.csv")["method"].tolist() == [f"'{odd}", "plain"]
    assert "<b>" not in Path("scores/report.html").read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("good", "nothing to score against"),
        ("good good/ --truth truth", "given twice"),
        ("good --truth truth --out truth/scores", "which is an input"),
        ("good --truth truth --out scores.csv", "cannot be the file"),
        ("good --truth truth --metrics dyce", "not a metric"),
        ("good --truth truth --metrics snr", "needs the image"),
        ("good other --truth truth", "No file in other pairs"),
        ("good bare --truth truth", "no labels in bare"),
        ("good/p0.nii.gz --truth truth", "folders for all"),
        ("good/p0.nii.gz good/p1.nii.gz --truth truth", "a folder of labels for each"),
    ],
)
def test_a_mistake_is_named(segscope, line, cause):
    save("other/x.nii.gz", box(0))
    Path("bare").mkdir()
    assert cause in segscope(f"evaluate {line}", status=1)
    assert not Path("scores").exists()


def test_compare_runs_methods_over_a_folder_into_the_same_summary(segscope):
    for seed in range(3):
        phantom = samples.four_class_phantom()
        image = samples.add_noise(phantom.image, amount=0.2, seed=seed)
        save(f"images/s{seed}.tif", np.asarray(image)[::4, ::4])
        save(f"masks/s{seed}_gt.tif", 5 - phantom.truth[::4, ::4])
    options = "--truth masks --n-classes 4 --metrics accuracy --out table --recipe best.toml"
    segscope(f"compare images --methods kmeans fgfcm {options}")
    cases = pd.read_csv("table/cases.csv")
    labels = io.read("table/labels/kmeans/s0_labels.tif").data
    expected = metrics.accuracy(labels, tifffile.imread("masks/s0_gt.tif"), match=True)
    assert cases["accuracy"][0] == pytest.approx(expected)
    means = pd.read_csv("table/summary.csv").set_index("method")["mean"]
    assert io.read_recipe("best.toml").method == means.idxmax()


def test_measure_gives_one_table_for_a_folder(segscope):
    for case in range(1, N_CASES):
        save(f"images/p{case}.nii.gz", np.full(SHAPE, case, np.float32))
    segscope("measure truth --out sizes.csv")
    sizes = pd.read_csv("sizes.csv")
    assert sizes["case"].tolist() == [f"p{case}" for case in range(N_CASES)]
    assert sizes["volume"].tolist() == [3 * box(case).sum() for case in range(N_CASES)]

    assert "p0: No image" in segscope("measure truth --image images --out sizes.csv", status=1)
    assert pd.read_csv("sizes.csv")["mean"].tolist() == list(range(1, N_CASES))


@pytest.mark.parametrize("whites", [(1, 1, 1, 255), (255, 255, 255, 1), (1, 255, 1, 255)])
def test_masks_of_1_and_masks_of_255_hold_the_same_class(whites):
    for case, white in enumerate(whites):
        save(f"masks/p{case}.tif", box(case) * white)
        save(f"ones/p{case}.tif", box(case, 1))
        save(f"whites/p{case}.tif", box(case, 1) * 255)
    results = scored("ones", "whites", truth="masks", metrics=["dice"])
    expected = [binary.dc(box(case, 1), box(case)) for case in range(len(whites))]
    assert values(results, "ones", "dice") == pytest.approx(expected)
    assert values(results, "whites", "dice") == pytest.approx(expected)


def test_the_soft_edge_of_a_mask_is_cut_at_half():
    soft = np.zeros((30, 30), np.uint8)
    soft[5:20, 5:20] = 255
    soft[20, 5:20] = np.linspace(10, 240, 15)
    save("soft/a.tif", soft)
    save("hard/a.tif", (soft > 127).astype(np.uint8))
    results = scored("hard", truth="soft")
    assert values(results, "hard", "dice") == [1]
    assert "soft edges" in " ".join(results.sentences)


def test_a_case_without_an_image_is_left_out_only_if_a_score_needs_it():
    for case in range(1, N_CASES):
        save(f"images/p{case}.nii.gz", box(case) * 90 + 7)
    kept = scored("good", images=Path("images"), metrics=["dice"])
    assert len(kept.cases) == N_CASES
    fewer = scored("good", images=Path("images"), metrics=["dice", "nonuniformity"])
    assert len(fewer.cases) == N_CASES - 1
    # Without the image, no method could have labelled the case.
    Path("good/p0.nii.gz").unlink()
    attempted = scored("good", images=Path("images"), metrics=["dice"])
    assert len(attempted.cases) == N_CASES - 1
    assert "no method has them: p0." in " ".join(attempted.sentences)


def test_names_that_differ_only_in_punctuation_pair_with_their_namesakes():
    for size, name in enumerate(("1-2", "1_2")):
        save(f"dashed/{name}.tif", box(size))
        save(f"copied/{name}.tif", box(size))
    assert values(scored("copied", truth="dashed", metrics=["dice"]), "copied", "dice") == [1, 1]


def test_a_patients_folder_gives_no_method_or_annotator_its_name():
    assert folder_names([Path("anna/Doe_Jane"), Path("ben/Doe_Jane")]) == ["anna", "ben"]
    folders = [Path("a/labels"), Path("b/labels"), Path("c")]
    assert folder_names(folders) == ["a/labels", "b/labels", "c"]


def test_the_figures_and_maps_of_a_consensus_are_no_cases():
    for name in ("p0_labels", "p0_disagreement", "p1_disagreement"):
        save(f"agreed/{name}.nii.gz", box(0))
    Image.new("RGB", (8, 8), "red").save("agreed/bland_altman_label_1.png")
    Path("agreed/bland_altman_label_1.svg").touch()
    Path("agreed/agreement_report.html").touch()
    assert [each.name for each in labels_in(Path("agreed"))] == ["p0_labels"]


def test_labels_that_were_corrected_or_rejected_in_review_are_named(segscope):
    for case in range(3):
        save(f"images/p{case}.nii.gz", box(case) * 90 + 7)
    segscope("segment threshold images --out batch")
    review = Review([Path("images")], Path("batch"))
    review.judge("p0", "rejected")
    case = review.read("p1")
    case.save(case.image.with_labels(box(3)))
    for line in (
        "evaluate batch --truth truth --metrics dice",
        "evaluate good --truth batch --metrics dice",
        "measure batch --out sizes.csv",
    ):
        said = " ".join(segscope(line).split())
        assert "rejected in Review: p0." in said
        assert "corrected after they were made: p1." in said


def test_compare_does_not_score_the_earlier_labels_of_an_image_that_has_gone(segscope):
    for case in range(3):
        save(f"images/p{case}.nii.gz", box(case) * 90 + 7)
    segscope("segment threshold images --out scores/labels/threshold")
    Path("images/p0.nii.gz").unlink()
    segscope("compare images --truth truth --methods threshold --metrics dice --out scores")
    assert pd.read_csv("scores/cases.csv")["case"].tolist() == ["p1", "p2"]
