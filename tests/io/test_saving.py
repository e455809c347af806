import csv
from io import StringIO
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile

from napari_segscope import SegscopeError, io
from support import made

SUFFIXES = [".nii.gz", ".nrrd", ".tif", ".ome.tif"]
CLASSES = {
    1: io.LabelClass('grey "matter" 灰质', (10, 200, 30)),
    17: io.LabelClass("=1+1", (0, 0, 255)),
}


@pytest.fixture
def scan(tmp_path):
    return io.read(made.nifti(tmp_path / "t1.nii", made.OBLIQUE))


@pytest.mark.parametrize("affine", made.AFFINES)
def test_labels_match_the_source_voxel_for_voxel(tmp_path, affine):
    source = made.nifti(tmp_path / "t1.nii", made.AFFINES[affine])
    scan = io.read(source)
    io.write_labels(tmp_path / "labels.nii.gz", scan.data, like=scan)
    saved = nib.load(tmp_path / "labels.nii.gz")
    np.testing.assert_array_equal(saved.dataobj, made.voxels())
    np.testing.assert_array_equal(saved.affine, nib.load(source).affine)


def test_itk_lays_nrrd_labels_on_their_nifti_source(tmp_path, scan):
    io.write_labels(tmp_path / "labels.nrrd", scan.data, like=scan)
    source, saved = (
        sitk.ReadImage(tmp_path / name, sitk.sitkInt32) for name in ("t1.nii", "labels.nrrd")
    )
    assert not sitk.GetArrayFromImage(source - saved).any()  # ITK refuses this across grids


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", ["scan", "picture"])
@pytest.mark.parametrize(
    ("shape", "n_axes"),
    [
        ((5, 6, 3), 3),
        ((1, 6, 7), 3),
        ((5, 6, 1), 3),
        ((2, 5, 6, 4), 3),
        ((6, 3), 2),
        ((4, 6, 7), 2),
    ],
)
def test_labels_reopen_on_their_grid(tmp_path, suffix, kind, shape, n_axes):
    labels = made.voxels(shape)
    like = io.Scan.picture(labels, (3, 0.5, 0.25)[-n_axes:])
    if kind == "scan":
        like = io.Scan.placed(labels, made.SAGITTAL, n_axes)
    io.write_labels(path := tmp_path / f"é{suffix}", labels, like=like)
    np.testing.assert_array_equal(io.read_aligned(path, like=like), labels)
    back = io.read(path)
    assert (back.is_labels, back.kind, back.unit) == (True, kind, like.unit)
    if n_axes == 3:
        np.testing.assert_allclose(back.affine, like.affine, atol=1e-5)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("label", [True, 300, 70_000, 4_000_000_000, 2**40, -3, 2.0])
def test_every_label_keeps_its_value(tmp_path, suffix, label):
    labels = np.eye(5, dtype=type(label)) * label
    io.write_labels(tmp_path / f"a{suffix}", labels)
    np.testing.assert_array_equal(io.read(tmp_path / f"a{suffix}").data, labels)


def test_imagej_sees_the_voxel_size(tmp_path, scan):
    io.write_labels(tmp_path / "a.tif", scan.data, like=scan)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert file.pages.first.resolution == pytest.approx((1 / 2, 1 / 1.5))
        assert (file.imagej_metadata["spacing"], file.imagej_metadata["unit"]) == (1, "mm")


def test_only_the_geometry_of_a_header_is_copied(tmp_path):
    image = nib.Nifti1Image(made.voxels(), None)
    image.set_qform(made.LPS, "scanner")
    image.set_sform(made.OBLIQUE, "mni")
    for field in ("descrip", "aux_file", "db_name", "intent_name"):
        image.header[field] = "Jane Doe"
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Jane Doe"))
    image.header.set_slope_inter(2, 1)
    nib.save(image, tmp_path / "t1.nii")
    io.write_labels(tmp_path / "a.nii", made.voxels(), like=io.read(tmp_path / "t1.nii"))
    assert b"Jane" not in (tmp_path / "a.nii").read_bytes()
    saved = nib.load(tmp_path / "a.nii")
    np.testing.assert_array_equal(saved.dataobj, made.voxels())
    np.testing.assert_allclose(saved.get_qform(), made.LPS)
    assert (saved.header["qform_code"], saved.header["sform_code"]) == (1, 4)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_classes_return_until_they_are_removed(tmp_path, scan, suffix):
    path = tmp_path / f"a{suffix}"
    io.write_labels(path, scan.data, like=scan, classes=CLASSES)
    assert io.read(path).classes == CLASSES
    assert '\n17 0 0 255 1 1 1 "=1+1"\n' in (tmp_path / f"a{suffix}.label").read_text("utf-8")
    io.write_labels(path, scan.data, like=scan, classes={})
    assert io.read(path).classes == {}


def test_nrrd_holds_its_classes_as_3d_slicer_segments(tmp_path, scan):
    io.write_labels(tmp_path / "a.seg.nrrd", scan.data, like=scan, classes=CLASSES)
    (tmp_path / "a.seg.nrrd.label").unlink()
    assert b"\nSegment16_LabelValue:=17\n" in (tmp_path / "a.seg.nrrd").read_bytes()
    assert io.read(tmp_path / "a.seg.nrrd").classes == CLASSES


def test_a_failed_save_leaves_the_earlier_files_whole(tmp_path, scan, monkeypatch):
    def fill_the_disk(_, files):
        Path(files["image"].filename).write_bytes(b"half")
        assert [found.name for found in io.find_scans([tmp_path])] == ["a", "t1"]
        raise OSError(28, "No space left on device")

    io.write_labels(tmp_path / "a.nii", scan.data, like=scan, classes=CLASSES)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(nib.Nifti1Image, "to_file_map", fill_the_disk)
    with pytest.raises(SegscopeError, match=r"a\.nii could not be saved \(No space"):
        io.write_labels(tmp_path / "a.nii", scan.data + 1, like=scan, classes={1: "new"})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "labels", "cause"),
    [
        ("a.jpg", made.voxels(), "cannot be saved as a.jpg"),
        ("a.png", made.voxels(), "PNG holds one plane"),
        ("a.nii", made.voxels().T, "shape of the labels is 7 x 11 x 9"),
        ("a.nii", made.voxels() / 2, "whole numbers"),
        ("a.nii", made.voxels() * np.nan, "whole numbers"),
    ],
)
def test_bad_requests_write_nothing(tmp_path, scan, name, labels, cause):
    with pytest.raises(SegscopeError, match=cause):
        io.write_labels(tmp_path / name, labels, like=scan)
    assert [path.name for path in tmp_path.iterdir()] == ["t1.nii"]


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_text_stays_text_and_numbers_stay_numbers(separator, dtype):
    names = pd.Series(["=1+1", "@x", " -a", "a,\t\r=b", None], dtype=dtype)
    table = pd.DataFrame({"+name": names, "mean": -1.5, "mixed": [-2, "-x", 3, 4, 5]})
    rows = list(csv.reader(StringIO(io.table_text(table, separator)), delimiter=separator))
    assert [row[0] for row in rows] == ["'+name", "'=1+1", "'@x", "' -a", "a,\t\n=b", ""]
    assert [row[1:] for row in rows[1:3]] == [["-1.5", "-2"], ["-1.5", "'-x"]]


def test_excel_is_told_of_utf8(tmp_path):
    io.write_table(tmp_path / "a.csv", pd.DataFrame({"name": ["灰质"]}))
    assert (tmp_path / "a.csv").read_bytes() == "name\n灰质\n".encode("utf-8-sig")


def test_ome_zarr_is_refused_where_it_would_lose_the_orientation(tmp_path, scan):
    turned = io.Scan.placed(scan.data, made.OBLIQUE, kind="picture")
    for like in scan, turned:
        with pytest.raises(SegscopeError, match="no orientation"):
            io.write_labels(tmp_path / "a.zarr", scan.data, like)
    assert not (tmp_path / "a.zarr").exists()
