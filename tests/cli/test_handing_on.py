"""DICOM SEG, STL and endings that cannot be written, on the command line."""

from pathlib import Path

import numpy as np
import pytest
import trimesh

from napari_segscope import io
from napari_segscope.cli import main
from napari_segscope.study.annotators.running import compare_annotators
from napari_segscope.study.evaluation.study import evaluate_folders
from napari_segscope.study.review import Review
from support import made

LABELS = np.zeros(made.SHAPE, np.uint8)
LABELS[2:6, 3:8, 1:5] = 1


@pytest.fixture(autouse=True)
def series(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made.series(tmp_path / "exam", StudyInstanceUID="1.2.5", FrameOfReferenceUID="1.2.6")
    series = io.read("exam")
    io.write_labels("tumour.nii.gz", LABELS, like=series, classes={1: "Tumour"})
    return series


def test_labels_become_a_seg_of_the_series(series, capsys):
    pytest.importorskip("highdicom", reason="it has no wheels for Python 3.14")
    assert main(["resample", "tumour.nii.gz", "--like", "exam", "--out", "a.dcm"]) == 0
    assert "identity" in capsys.readouterr().out
    np.testing.assert_array_equal(io.read_aligned("a.dcm", series), LABELS)
    assert io.read("a.dcm").classes[1].name == "Tumour"


def test_labels_become_a_surface():
    assert main(["keep_largest", "tumour.nii.gz", "--out", "a.stl"]) == 0
    assert trimesh.load_mesh("a.stl").volume == pytest.approx(0.75 * LABELS.sum(), rel=1e-3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("smooth tumour.nii.gz --out a.obj", "cannot be saved as a.obj"),
        ("smooth tumour.nii.gz --out a.dcm", "needs the DICOM series"),
        ("segment kmeans exam --out a.dcm", "is the folder"),
    ],
)
def test_a_name_that_cannot_be_written_gets_a_sentence(tmp_path, capsys, line, cause):
    assert main(line.split()) != 0
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("a.*"))


def test_annotators_segs_pair_by_their_series_and_their_consensus_finds_it(tmp_path):
    pytest.importorskip("highdicom", reason="it has no wheels for Python 3.14")
    folders = [tmp_path / "anna", tmp_path / "ben"]
    names = []
    for number in (1, 2):
        uids = {"StudyInstanceUID": f"1.3.{number}", "FrameOfReferenceUID": f"1.4.{number}"}
        made.series(tmp_path / f"exams/{number}", SeriesInstanceUID=f"1.5.{number}", **uids)
        scan = io.read(f"exams/{number}")
        names.append(scan.name)
        # Ben's files are numbered the other way round.
        for folder, file in zip(folders, (f"{number}.dcm", f"{3 - number}.dcm"), strict=True):
            folder.mkdir(exist_ok=True)
            io.write_labels(folder / file, np.roll(LABELS, number, axis=-1), like=scan)
    study = compare_annotators(folders, tmp_path / "agreed", images=tmp_path / "exams")
    assert sorted(study.cases["case"]) == sorted(names)
    disputes = Review("exams", "agreed").disputes()
    assert {name: each.score for name, each in disputes.items()} == dict.fromkeys(names, 1)

    # A method's SEGs pair in the same way, and the images link them to the consensus.
    for truth, images in (("ben", None), ("agreed", Path("exams"))):
        results = evaluate_folders("anna", truth, images=images, metrics=["dice"]).results
        assert results.case_table()["dice"].tolist() == [1, 1]
    Path("anna/1.dcm").unlink()
    results = evaluate_folders("anna", "ben", metrics=["dice"]).results
    assert sorted(results.case_table()["dice"]) == [0, 1]
