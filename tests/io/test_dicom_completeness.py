import shutil

import numpy as np
import pydicom
import pytest

from napari_segscope import io, measure
from napari_segscope.core.notes import noting
from napari_segscope.io.reading import whole_sources_in
from support import made


def numbered_series(folder, first=1, **fields):
    files = made.series(folder, **fields)
    for number, file in enumerate(files, first):
        dataset = pydicom.dcmread(file)
        dataset.InstanceNumber = number
        dataset.save_as(file)
    return files


def notes_of(path):
    with noting() as notes:
        io.read_all(path)
    return " ".join(notes)


@pytest.mark.parametrize(
    ("fields", "lost", "said"),
    [
        ({"ImagesInAcquisition": 9}, slice(7, 9), "has 7 of the 9 images"),
        ({"NumberOfSlices": 9}, slice(8, 9), "has 8 of the 9 slices"),
        ({}, slice(0, 2), "starts at image number 3"),
    ],
)
def test_a_series_without_an_end_says_so(tmp_path, fields, lost, said):
    files = numbered_series(tmp_path, **fields)
    assert notes_of(tmp_path) == ""
    for file in files[lost]:
        file.unlink()
    assert said in notes_of(tmp_path)


@pytest.mark.parametrize(
    "fields",
    [
        {"first": 0},
        {"first": 101},
        {"first": 3, "NumberOfSlices": 9},
        {"ImageType": ["DERIVED", "SECONDARY"], "ImagesInAcquisition": 200},
    ],
)
def test_a_whole_series_raises_no_alarm(tmp_path, fields):
    numbered_series(tmp_path, **fields)
    assert notes_of(tmp_path) == ""


def test_an_image_of_another_plane_counts_towards_its_series(tmp_path):
    numbered_series(tmp_path, 2, SeriesInstanceUID="1.2", ImagesInAcquisition=10)
    scout = {"SeriesInstanceUID": "1.2", "ImagesInAcquisition": 10, "InstanceNumber": 1}
    scout["ImageOrientationPatient"] = [0, 1, 0, 0, 0, 1]
    made.series(tmp_path, made.voxels()[:1], suffix="_scout.dcm", **scout)
    assert notes_of(tmp_path) == ""


def test_real_series_are_whole_until_a_last_slice_goes(real_data, tmp_path):
    folder = real_data.folder() / "formats/dicom"
    for each in (*folder.glob("series_*"), *folder.glob("[cems][oni][!r]*/*")):
        assert notes_of(each) == ""
    assert notes_of(real_data.folder() / "faults/dicom/ct") == ""
    for number in range(1, 5):
        shutil.copy(folder / f"series_sag_gre/{number}.dcm", tmp_path)
    assert "has 4 of the 5 slices" in notes_of(tmp_path)


def test_one_slice_is_not_read_or_measured_in_silence(tmp_path):
    files = made.series(tmp_path / "Jane Doe")
    with noting() as notes:
        scan = io.read(files[3])
        io.find_scans(files[3])[0].read()
        measure.regions(scan.with_labels(np.ones(scan.shape, int)))
    assert scan.shape[0] == 1
    assert "one slice of a series" in notes[0]
    assert "single slice" in notes[1]
    assert "Jane" not in " ".join(notes)


def test_a_slice_finds_its_series_and_parses_no_other(tmp_path, monkeypatch):
    files = made.series(tmp_path, number=1)
    made.series(tmp_path, number=2)
    parsed = set()
    read = pydicom.dcmread
    monkeypatch.setattr(
        pydicom, "dcmread", lambda file, **how: parsed.add(file) or read(file, **how)
    )
    (series,) = whole_sources_in(files[4])
    assert set(series.files) == parsed == set(files)
    assert series.name == io.find_scans(tmp_path)[0].name


def test_a_slice_cut_short_is_not_left_out_of_its_series(tmp_path):
    files = made.series(tmp_path)
    files[-1].write_bytes(files[-1].read_bytes()[:140])
    assert whole_sources_in(files[0])[0].broken == files[-1]
