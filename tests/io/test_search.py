import pickle

import numpy as np
import pytest
import SimpleITK as sitk

from napari_segscope import SegscopeError, io
from support import made


def test_each_scan_is_listed_once_with_its_files(tmp_path):
    source = made.nifti(tmp_path / "a.v2.NII.GZ")
    made.nifti(tmp_path / "pair.hdr")
    sitk.WriteImage(sitk.ReadImage(made.nifti(tmp_path / ".hidden.nii")), tmp_path / "meta.mhd")
    made.series(tmp_path / "deep" / "exam", number=1, suffix="")
    made.series(tmp_path / "deep" / "exam", number=2)
    (tmp_path / "notes.txt").write_text("stray")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    found = pickle.loads(
        pickle.dumps(io.find_scans([source, tmp_path, tmp_path / "deep"], keep_names=True))
    )
    assert {each.name: len(each.files) for each in found} == {
        "exam_series1": 9,
        "exam_series2": 9,
        "a.v2": 1,
        "meta": 2,
        "pair": 2,
    }
    assert len(found) == 5
    for each in found:
        scan = each.read()
        assert scan.name == each.name
        np.testing.assert_array_equal(scan.data, made.voxels())


def test_a_zarr_folder_is_one_item(tmp_path):
    (store := tmp_path / "a.ome.zarr" / "0").mkdir(parents=True)
    chunk = made.nifti(store / "chunk.nii")
    assert [(each.name, each.files) for each in io.find_scans(tmp_path)] == [("a", (chunk,))]


def test_dicom_files_named_one_by_one_are_a_series(tmp_path):
    (found,) = io.find_scans(made.series(tmp_path))
    assert found.read().shape == made.SHAPE


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_broken_files_fail_on_their_own_read(tmp_path):
    made.cut(made.series(tmp_path / "in" / "exam")[0], 0.3)
    made.cut(made.nifti(tmp_path / "in" / "short.nii"))
    made.nifti(tmp_path / "in" / "whole.nii")
    for name in ("notes.txt", "junk.dcm"):
        (tmp_path / name).write_text("named, but no image")
    slices = made.series(tmp_path / "other")
    named = [tmp_path / name for name in ("in", "absent.nii", "notes.txt", "junk.dcm")]
    found = {each.name: each for each in io.find_scans(named + slices, keep_names=True)}
    assert found.pop("whole").read().shape == found.pop("other_series3").read().shape == made.SHAPE
    assert set(found) == {"exam_series3", "short", "absent", "notes.txt", "junk"}
    for each in found.values():
        with pytest.raises(SegscopeError):
            each.read()
