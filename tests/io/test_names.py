"""Nothing that comes of a DICOM series is named after its folder or its files."""

import pickle
import re
import shutil
from pathlib import Path

import pytest

from napari_segscope import SegscopeError, io
from napari_segscope.study.batch import Batch
from support import made

KMEANS = io.Recipe("kmeans")
FOLDERS = ["LiWei", "王小明_MR", "Mueller_Juergen", "DOB_3-7-1961", "scan", "Doe_sub-01"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_series_is_named_by_its_number_and_uid(tmp_path, folder):
    fields = {"SeriesInstanceUID": "1.2.3.4", "SeriesDescription": "T1 of Jane Doe"}
    files = made.series(tmp_path / "ward7" / folder, **fields)
    made.series(tmp_path / "elsewhere", **fields)
    scan = io.read(files[0].parent)
    assert re.fullmatch("series3_[0-9a-f]{8}", scan.name)
    alone = files[0].rename(files[0].with_name(f"{folder}.dcm"))
    assert scan.name == io.read(tmp_path / "elsewhere").name == io.read(alone).name
    for suffix in (".nii", ".nrrd", ".tif"):
        io.write_labels(path := tmp_path / f"out{suffix}", scan.data > 9, like=scan)
        content = (path.read_bytes() + pickle.dumps(scan)).lower()
        assert not [word for word in (b"jane", b"48151", b"20190417", b"ward7") if word in content]


@pytest.mark.parametrize(
    ("folder", "removed", "asked", "name"),
    [
        ("case7", "YES", False, "case7_series3"),
        ("case7", "NO", False, r"series3_\w{8}"),
        ("LiWei", "NO", True, "LiWei_series3"),
        ("sub-01", "NO", False, "sub-01_series3"),
        ("sub-01_LiWei", "NO", False, "sub-01_series3"),
        ("sub-01/LiWei", "NO", False, r"sub-01_series3_\w{8}"),
    ],
)
def test_where_a_folder_gives_its_name(tmp_path, folder, removed, asked, name):
    made.series(tmp_path / folder, PatientIdentityRemoved=removed)
    (found,) = io.find_scans(tmp_path, keep_names=asked)
    assert re.fullmatch(name, found.name)
    assert io.read(tmp_path / folder, keep_names=asked).name == found.name


@pytest.mark.parametrize("share", [0.7, 0.95], ids=["header", "pixels"])
def test_a_message_tells_a_file_by_its_place(tmp_path, share):
    files = made.series(tmp_path / "exam")
    made.cut(files[3], share).rename(tmp_path / "exam" / "Anna Li.IMA")
    with pytest.raises(SegscopeError, match=r"^File 1 of the 9 in series3_.* truncated") as caught:
        io.read(tmp_path / "exam")
    assert "Anna" not in str(caught.value)


def test_no_note_or_failure_of_a_batch_names_a_patient(tmp_path):
    for name in ("LiWei", "LiNa", "LiMing", "LiJun"):
        made.series(tmp_path / "in" / name)
    scan = io.read(tmp_path / "in/LiWei")
    for name in ("LiWei_mask", "LiNa_mask", "LiJun_mask", "LiJun_labels"):
        io.write_labels(
            tmp_path / f"m/{name}.nii", (scan.data > 9)[1:], scan.with_data(scan.data[1:])
        )
    made.cut(tmp_path / "m/LiNa_mask.nii")
    batch = Batch(KMEANS, tmp_path / "in", tmp_path / "out", companions={"mask": tmp_path / "m"})
    said = " ".join(each.message + each.name for each in batch.run().outcomes)
    assert all(cause in said for cause in ("resampled", "truncated", "No mask", "ambiguous"))
    assert not re.search("Li[A-Z]", said)


def test_a_folder_of_release_0_1_0_keeps_its_names(tmp_path):
    shutil.copytree(Path(__file__).parent / "study_0_1_0", tmp_path, dirs_exist_ok=True)
    made.series(tmp_path / "in/exam", SeriesInstanceUID="1.2.3.4")
    (outcome,) = Batch(KMEANS, tmp_path / "in", tmp_path / "out").run().outcomes
    assert outcome.output.name == "exam_series3_labels.nii.gz"
    assert list((tmp_path / "out").glob("*.nii.gz")) == [outcome.output]
