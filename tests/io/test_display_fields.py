import nibabel as nib
import numpy as np
import pydicom
import pytest

from napari_segscope import io
from napari_segscope.geometry.grids import align
from napari_segscope.geometry.resampling import resample
from support import made
from tests.io.test_dicom import group


def test_the_window_is_the_first_of_the_middle_slice(tmp_path):
    fields = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -100}
    files = made.series(tmp_path, WindowCenter=0, WindowWidth=10, **fields)
    middle = pydicom.dcmread(files[4])
    middle.update({"WindowCenter": [40, 300], "WindowWidth": [400, 1500]})
    middle.save_as(files[4])
    scan = io.read(tmp_path)
    assert (scan.window, scan.value_unit, scan.frame_seconds) == ((-160, 240), "HU", None)


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_an_inverted_window_holds_the_same_pixels(tmp_path, dtype):
    stored = made.voxels()[0].astype(dtype)
    centre = float(np.median(stored) * 2 + 7)
    fields = {"RescaleSlope": 2, "RescaleIntercept": 7, "WindowCenter": centre, "WindowWidth": 41}
    path = made.dicom(tmp_path / "a.dcm", stored, PhotometricInterpretation="MONOCHROME1", **fields)
    scan = io.read(path)
    low, high = scan.window
    inside = np.abs(stored * 2 + 7 - centre) < 20.5
    assert 0 < inside.sum() < inside.size
    np.testing.assert_array_equal((low < scan.data) & (scan.data < high), inside)


@pytest.mark.parametrize(("centre", "width"), [(40, 0), (40, -5), (40, None), (10**6, 100)])
def test_a_window_that_shows_nothing_is_dropped(tmp_path, centre, width):
    made.series(tmp_path, WindowCenter=centre, WindowWidth=width)
    assert io.read(tmp_path).window is None


def test_functional_groups_give_all_three(tmp_path):
    shared = group(
        PlaneOrientationSequence={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
        PixelMeasuresSequence={"PixelSpacing": [1, 1]},
        PixelValueTransformationSequence={"RescaleType": "Hz"},
    )
    frames = [
        group(
            PlanePositionSequence={"ImagePositionPatient": [0, 0, z]},
            FrameVOILUTSequence={"WindowCenter": 100 + z, "WindowWidth": 50},
            FrameContentSequence={"FrameAcquisitionDateTime": f"2020010112000{2 * time}"},
        )
        for time in range(3)
        for z in range(3)
    ]
    groups = {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
    scan = io.read(made.dicom(tmp_path / "a.dcm", made.voxels(), **groups))
    assert (scan.window, scan.value_unit, scan.frame_seconds) == ((76, 126), "Hz", 2)


@pytest.mark.parametrize(
    ("fields", "unit"),
    [
        ({"Modality": "PT", "Units": "BQML"}, "Bq/mL"),
        ({"Modality": "CT", "RescaleType": "MGML"}, "mg/mL"),
        ({"Modality": "MR", "RescaleType": "US"}, ""),
        ({"Modality": "MR", "RescaleType": "Jane Doe"}, ""),
    ],
)
def test_only_real_units_are_passed_on(tmp_path, fields, unit):
    made.series(tmp_path, **fields)
    assert io.read(tmp_path).value_unit == unit


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (["235958.5", "000000", "000001.5"], 1.5),
        (["120000", "120000", "120000"], None),
        (["120000", "120010", "120110"], None),
    ],
    ids=["over midnight", "echoes", "uneven"],
)
def test_the_time_step_of_dicom(tmp_path, times, step):
    for index, time in enumerate(times):
        fields = {"SeriesInstanceUID": "1.2", "AcquisitionNumber": index, "AcquisitionTime": time}
        made.series(tmp_path, suffix=f"_{index}.dcm", **fields)
    assert io.read(tmp_path).frame_seconds == step


@pytest.mark.parametrize(
    ("frames", "unit", "step"),
    [(3, "sec", 800), (3, "msec", 0.8), (3, "hz", None), (3, "unknown", None), (1, "sec", None)],
)
def test_the_time_step_of_nifti(tmp_path, frames, unit, step):
    image = nib.Nifti1Image(np.zeros((4, 5, 6, frames), np.int16), np.eye(4))
    image.header.set_zooms((1, 1, 1, 800))
    image.header.set_xyzt_units("mm", unit)
    image.header["cal_max"] = 100
    nib.save(image, tmp_path / "a.nii")
    scan = io.read(tmp_path / "a.nii")
    assert (scan.frame_seconds, scan.window) == (step, None)


def test_they_follow_the_values_and_not_the_grid(tmp_path):
    made.series(tmp_path, Modality="CT", WindowCenter=40, WindowWidth=400)
    scan = io.read(tmp_path)
    turned = io.Scan.placed(scan.data.T, scan.affine[:, [2, 1, 0, 3]])
    for moved in (align(scan, turned, is_labels=False), resample(scan, turned)):
        assert (moved.window, moved.value_unit) == ((-160, 240), "HU")
    for other in (align(turned, scan, is_labels=False), scan.with_labels(scan.data > 0)):
        assert (other.window, other.value_unit) == (None, "")
