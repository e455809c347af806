import json
from io import StringIO
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from imageio.v3 import imwrite

from napari_segscope import io, metrics, samples
from napari_segscope.cli import main

TRUTH = np.pad(np.ones((3, 4, 5), np.uint8), 2)
LABELS = np.roll(TRUTH, 1, axis=2)
IMAGE = (100 * TRUTH + np.random.default_rng(0).normal(20, 5, TRUTH.shape)).astype(np.float32)


def save(name, array, shift=0):
    affine = np.diag([1.0, 1, 3, 1])
    affine[0, 3] = shift
    nibabel.save(nibabel.Nifti1Image(array, affine), name)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"labels": LABELS, "truth": TRUTH, "image": IMAGE}.items():
        save(f"{name}.nii", array)


@pytest.fixture
def evaluate(capsys):
    def run(line, status=0):
        assert main(["evaluate", *line.split()]) == status
        return capsys.readouterr()

    return run


def test_a_table_says_what_was_scored(evaluate):
    printed = evaluate("labels.nii --truth truth.nii --metrics dice,hausdorff").out
    assert ["hausdorff", "1", "3.000"] in [line.split() for line in printed.splitlines()]
    for words in ("the whole image", "in mm", "id by id"):
        assert words in printed


def test_csv_holds_what_the_function_gives(evaluate):
    line = "labels.nii --truth truth.nii --truth labels.nii --image image.nii --mask image.nii"
    printed = evaluate(f"{line} --format csv --out scores.csv").out
    assert printed == Path("scores.csv").read_text()
    expected = metrics.evaluate(LABELS, [TRUTH, LABELS], IMAGE, spacing=(1, 1, 3))
    pd.testing.assert_frame_equal(pd.read_csv(StringIO(printed)), expected, check_dtype=False)


def test_json_is_strict_and_keeps_infinity(evaluate):
    save("other.nii", 2 * TRUTH)
    line = "other.nii --truth truth.nii --metrics hausdorff accuracy --format json --out s.json"
    rows = json.loads(evaluate(line).out, parse_constant=pytest.fail)
    assert rows == json.loads(Path("s.json").read_text())
    assert [(row["label"], float(row["value"])) for row in rows[:2]] == [(1, np.inf), (2, np.inf)]
    assert rows[2] == {"metric": "accuracy", "label": None, "value": (TRUTH == 0).mean()}


@pytest.mark.parametrize(("option", "dice"), [("", 0), ("--match", 1), ("--pairs 1=0,2=255", 1)])
def test_pictures_are_paired_only_when_asked(evaluate, option, dice):
    imwrite("clusters.png", TRUTH[3] + 1)
    imwrite("mask.png", np.dstack([255 * TRUTH[3]] * 3))
    printed = evaluate(f"clusters.png --truth mask.png --image mask.png {option} --format json")
    rows = json.loads(printed.out)
    assert {row["value"] for row in rows if row["metric"] == "dice"} == {dice}
    assert ("1=0, 2=255" in printed.err) == bool(option)
    assert "in pixels" in printed.err


@pytest.mark.parametrize("option", ["", "--match", "--kind objects"])
@pytest.mark.parametrize("foreground", [1, 255])
def test_numbered_objects_are_the_foreground_of_a_binary_reference(evaluate, foreground, option):
    nuclei = samples.nuclei_phantom().truth
    imwrite("found.tif", np.where(nuclei > 3, nuclei, 0).astype(np.uint16))
    imwrite("mask.png", np.uint8(foreground) * (nuclei > 0))
    printed = evaluate(f"found.tif --truth mask.png --metrics dice --format json {option}")
    (row,) = json.loads(printed.out)
    found, true = np.count_nonzero(nuclei > 3), np.count_nonzero(nuclei)
    assert (row["label"], row["value"]) == (foreground, pytest.approx(2 * found / (found + true)))
    assert "--match" not in printed.err


def test_a_mask_with_soft_edges_is_pointed_out(evaluate):
    soft = 255 * TRUTH[3]
    soft[0, :6] = [9, 40, 90, 130, 200, 250]
    imwrite("soft.png", soft)
    assert "soft edges" in evaluate("soft.png --truth soft.png --metrics accuracy").out


def test_numbered_objects_against_classes_are_pointed_out(evaluate):
    save("objects.nii", (TRUTH * np.arange(TRUTH.size).reshape(TRUTH.shape)).astype(np.int16))
    for labels, warned in (("labels", True), ("objects", False)):
        printed = evaluate(f"{labels}.nii --truth objects.nii --metrics accuracy").out
        assert ("far more ids" in printed) == warned


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("image.nii --truth truth.nii", "probability map"),
        ("labels.nii --truth moved.nii", "different places"),
        ("labels.nii --truth small.nii", "shapes"),
        ("labels.nii --truth nowhere.nii", "nowhere.nii"),
        ("labels.nii", "nothing to score against"),
        ("labels.nii --truth truth.nii --pairs 1=2,1=3", "each label once"),
        ("labels.nii --truth truth.nii --out labels.nii", ".csv"),
    ],
)
def test_bad_input_gets_a_message_and_no_score(evaluate, line, cause):
    save("moved.nii", TRUTH, shift=5)
    save("small.nii", TRUTH[1:])
    printed = evaluate(line, status=1)
    assert cause in printed.err
    assert printed.out == ""


def test_objects_are_scored_as_wholes(evaluate):
    truth = samples.nuclei_phantom().truth
    io.write_labels("nuclei.tif", truth)
    io.write_labels("found.tif", np.where(truth > 3, 61 - truth, 0))
    printed = evaluate("found.tif --truth nuclei.tif --format csv")
    assert "objects_missed,,3" in printed.out
    assert "--match" not in printed.err
    assert "jaccard" in evaluate("found.tif --truth nuclei.tif --kind classes").out
