"""A save replaces earlier labels and nothing else, and keeps their class names."""

import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr

from napari_segscope import SegscopeError, io
from napari_segscope.core.notes import noting
from support import made
from tests.io.test_ome_zarr import save as save_zarr

SUFFIXES = [".nii.gz", ".nrrd", ".tif", ".zarr"]
CELLS = np.kron(np.arange(48).reshape(6, 8), np.ones((4, 4))).astype(np.uint16)
NOISE = np.random.default_rng(0).integers(0, 200, CELLS.shape, np.uint16)
DIM = (np.hypot(*np.indices((60, 80))) / 6).astype(np.uint8)
NAMES = {1: io.LabelClass("Läsion", (1, 2, 3))}


def by_another_program(path, data):
    match path.suffix:
        case ".gz":
            nib.save(nib.Nifti1Image(data, np.eye(4)), path)
        case ".nrrd":
            sitk.WriteImage(sitk.GetImageFromArray(data), path)
        case ".tif":
            tifffile.imwrite(path, data)
        case ".zarr":
            save_zarr(path, data, "yx")
    return path


def content(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "image", [NOISE, NOISE * (CELLS > 40), CELLS * 9 + 20, NOISE / 7, DIM, (NOISE * 2).clip(0, 255)]
)
def test_an_image_is_never_replaced(tmp_path, suffix, image):
    path = by_another_program(tmp_path / f"a{suffix}", image)
    before = content(tmp_path)
    for like in (io.read(path), None):
        with pytest.raises(SegscopeError, match="holds an image"):
            io.write_labels(path, np.ones(image.shape, int), like)
    assert content(tmp_path) == before


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_drawn_image_is_not_replaced_by_its_own_labels(tmp_path, suffix):
    path = by_another_program(tmp_path / f"a{suffix}", CELLS * 5)
    with pytest.raises(SegscopeError, match="holds an image"):
        io.write_labels(path, CELLS, io.read(path))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "earlier",
    [
        CELLS,
        CELLS * (CELLS % 4 > 0),
        (NOISE > 99) * np.uint8(255),
        NOISE % 3,
        CELLS * 0,
        CELLS * 1.0,
    ],
)
def test_any_programs_labels_are_replaced(tmp_path, suffix, earlier):
    path = by_another_program(tmp_path / f"a{suffix}", earlier)
    for labels in (CELLS % 5, CELLS % 3):
        io.write_labels(path, labels, io.Scan.picture(NOISE, (1, 1)))
        np.testing.assert_array_equal(io.read(path).data, labels)
    assert [each.path for each in io.find_scans(tmp_path)] == [path]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_flat_regions_of_any_greys_are_a_drawing_unless_a_name_says_otherwise(tmp_path, suffix):
    drawing, like = CELLS % 4 * 60, io.Scan.picture(NOISE, (1, 1))
    for name in ("scans/phantom", "scans/a_seg", "masks/a"):
        (path := tmp_path / f"{name}{suffix}").parent.mkdir(exist_ok=True)
        by_another_program(path, drawing)
        if name == "scans/phantom":
            with pytest.raises(SegscopeError, match="holds an image"):
                io.write_labels(path, CELLS, like)
        else:
            io.write_labels(path, CELLS, like)
        np.testing.assert_array_equal(io.read(path).data, drawing if "ph" in name else CELLS)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_drawing_that_passes_for_labels_is_kept(tmp_path, suffix):
    path, drawings = tmp_path / f"a{suffix}", (CELLS % 2 * 255, CELLS % 4)
    for drawing in drawings:
        shutil.rmtree(path, ignore_errors=True)
        by_another_program(path, drawing)
        with noting() as notes:
            for _ in range(2):  # our own labels need no copy
                io.write_labels(path, CELLS)
        assert len(notes) == 1
    for name, drawing in zip(("original", "2.original"), drawings, strict=True):
        kept = (tmp_path / f"{path.name}.{name}").rename(tmp_path / f"{name}{suffix}")
        np.testing.assert_array_equal(io.read(kept).data, drawing)
    assert len(list(tmp_path.iterdir())) == 3


def test_folders_and_unreadable_files_stay(tmp_path):
    for name in ("project.zarr", "project.tif"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "thesis.txt").write_text("years of work")
    io.write_labels(tmp_path / "annotated.zarr", CELLS)
    (tmp_path / "annotated.zarr" / "notes.txt").write_text("days of work")
    zarr.open_group(tmp_path / "group.zarr").create_array("raw", data=NOISE)
    made.cut(made.nifti(tmp_path / "cut.nii"))
    before = content(tmp_path)
    for path in tmp_path.iterdir():
        with pytest.raises(SegscopeError, match="not replaced"):
            io.write_labels(path, CELLS)
    assert content(tmp_path) == before


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_names_survive_every_way_of_writing_back(tmp_path, suffix):
    io.write_labels(path := tmp_path / f"a{suffix}", CELLS, classes=NAMES, kind="classes")
    scan = io.read(path)
    for name, labels, like in [("a", CELLS, None), ("b", scan, None), ("c", scan.data, scan)]:
        io.write_labels(tmp_path / f"{name}{suffix}", labels, like)
        assert io.read(tmp_path / f"{name}{suffix}").classes == NAMES
    io.write_labels(tmp_path / f"b{suffix}", CELLS, kind="objects")
    assert io.read(tmp_path / f"b{suffix}").classes == {}


def test_descriptions_from_itk_snap_stay_as_they_are(tmp_path):
    text = '\ufeff# IDX -R- -G- -B-\r\n\r\n    1     1    2    3   0.5  1  0    "Läsion"\r\n'
    (descriptions := tmp_path / "a.tif.label").write_bytes(text.encode())
    for _ in range(2):
        io.write_labels(tmp_path / "a.tif", CELLS)
        assert io.read(tmp_path / "a.tif").classes == NAMES
    assert descriptions.read_bytes() == text.encode()


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b'1 9 9 9 1 1 1 "L\xe4sion"', "not UTF-8"), (b'1 9 9 9 1 1 1 "a"\n2,liver', "Line 2 of")],
)
def test_unreadable_descriptions_are_neither_ignored_nor_deleted(tmp_path, text, cause):
    io.write_labels(path := tmp_path / "a.tif", CELLS)
    (tmp_path / "a.tif.label").write_bytes(text)
    before = content(tmp_path)
    with pytest.raises(SegscopeError, match=cause):
        io.read(path)
    for classes in (None, {}, NAMES):
        with pytest.raises(SegscopeError, match=cause):
            io.write_labels(path, CELLS + 1, classes=classes)
    assert content(tmp_path) == before
