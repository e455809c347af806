import gzip
import json
import zipfile

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from matplotlib.path import Path
from PIL import ExifTags, Image
from read_roi import read_roi_zip

from napari_segscope import io
from napari_segscope.cli import main
from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.export import LAYOUTS, export
from napari_segscope.study.review import Review
from support import made
from tests.study.folders import discs, pictures


def filled(rings, shape):
    """The pixels whose centres lie inside an odd number of rings."""
    centres = np.indices(shape)[::-1].reshape(2, -1).T + 0.5
    inside = sum(Path(np.reshape(ring, (-1, 2))).contains_points(centres) for ring in rings)
    return (inside % 2 == 1).reshape(shape)


def rings_of(geometry):
    parts = geometry["coordinates"]
    return parts if geometry["type"] == "Polygon" else [ring for part in parts for ring in part]


@pytest.fixture
def cells(tmp_path):
    return Review(pictures(tmp_path / "images", 3, tmp_path / "labels"), tmp_path / "labels")


@pytest.fixture
def volumes(tmp_path):
    """Two scans whose classes, in pieces and with holes, have other numbers in each."""
    for name, classes in (
        ("a", {2: "Liver", 9: "Tumour/<b>"}),
        ("b", {1: "Tumour/<b>", 5: "Liver"}),
    ):
        scan = io.read(made.nifti(tmp_path / f"{name}.nii.gz"))
        io.write_image(tmp_path / "scans" / f"{name}.nii.gz", scan)
        labels = np.random.default_rng(0).choice([0, *classes], scan.shape, p=[0.2, 0.6, 0.2])
        io.write_labels(tmp_path / "seg" / f"{name}.nii.gz", labels, scan, classes)
    return Review(tmp_path / "scans", tmp_path / "seg")


def itk(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def bright_parts(images):
    """A review of one image, whose labels mark where it is over 100. Also the image's name."""
    (source,) = io.find_scans(images)
    scan = source.read()
    folder = images.parent / "labels"
    io.write_labels(folder / f"{scan.name}_labels.tif", scan.data > 100, scan)
    return Review(images, folder), scan.name


def drawn_by(layout, review, name, shape):
    """Export the outlines of one image, and fill them in a plain stack of this shape."""
    out = review.folder.parent / layout
    export(review, layout, out)
    drawn = np.zeros(shape, bool)
    if layout == "imagej":
        for roi in read_roi_zip(out / f"{name}_rois.zip").values():
            rings = roi.get("paths") or [np.column_stack([roi["x"], roi["y"]])]
            drawn[max(roi["position"] - 1, 0)] |= filled(rings, shape[1:])
    else:
        for feature in json.loads((out / f"{name}.geojson").read_text())["features"]:
            z = feature["geometry"].get("plane", {"z": 0})["z"]
            drawn[z] |= filled(rings_of(feature["geometry"]), shape[1:])
    return drawn


def test_pairs_are_laid_out_for_stardist_and_cellpose(cells, tmp_path):
    colour = np.dstack([discs(2)[0] // n for n in (1, 2, 3)])
    tifffile.imwrite(tmp_path / "images" / "cell2.tif", colour)
    export(cells, "pairs", out := tmp_path / "out")
    for number, image in ((1, discs(1)[0]), (2, colour)):
        for name in (f"images/cell{number}.tif", f"cellpose/cell{number}.tif"):
            np.testing.assert_array_equal(Image.open(out / name), image)
        for name in (f"masks/cell{number}.tif", f"cellpose/cell{number}_masks.tif"):
            np.testing.assert_array_equal(Image.open(out / name), discs(number)[1])


def test_a_volume_is_a_stack_of_its_slices(volumes, tmp_path):
    export(volumes, "pairs", out := tmp_path / "out")
    np.testing.assert_array_equal(itk(out / "images/a.tif"), itk(tmp_path / "scans/a.nii.gz"))
    np.testing.assert_array_equal(itk(out / "masks/a.tif"), itk(tmp_path / "seg/a.nii.gz"))


def test_nnunet_gets_classes_without_gaps_matched_by_name(volumes, tmp_path):
    export(volumes, "nnunet", out := tmp_path / "out")
    assert json.loads((out / "dataset.json").read_text()) == {
        "channel_names": {"0": "channel 0"},
        "labels": {"background": 0, "Tumour/<b>": 1, "Liver": 2},
        "numTraining": 2,
        "file_ending": ".nii.gz",
    }
    for name, liver, tumour in (("a", 2, 9), ("b", 5, 1)):
        paths = f"scans/{name}", f"out/imagesTr/{name}_0000", f"out/labelsTr/{name}"
        source, *written = (sitk.ReadImage(tmp_path / f"{path}.nii.gz") for path in paths)
        assert all(source.IsSameImageGeometryAs(each) for each in written)
        image, labels = map(sitk.GetArrayFromImage, written)
        np.testing.assert_array_equal(image, sitk.GetArrayFromImage(source))
        stored = itk(tmp_path / f"seg/{name}.nii.gz")
        np.testing.assert_array_equal(labels, (stored == tumour) + 2 * (stored == liver))


def test_nnunet_gets_objects_as_one_class(tmp_path):
    review = Review(pictures(tmp_path / "images"), tmp_path / "labels", io.Recipe("objects"))
    objects = review.read("cell1").labels.data
    out = tmp_path / "out"
    assert "without labels" in export(review, "nnunet", out).sentence
    assert objects.max() == 3
    np.testing.assert_array_equal(Image.open(out / "labelsTr/cell1.tif"), objects > 0)


def test_geojson_fills_to_the_labels_in_every_slice(volumes, tmp_path):
    export(volumes, "geojson", out := tmp_path / "out")
    stored = itk(tmp_path / "seg/a.nii.gz")
    drawn = np.zeros_like(stored)
    for feature in json.loads((out / "a.geojson").read_text())["features"]:
        label = {"Liver": 2, "Tumour/<b>": 9}[feature["properties"]["classification"]["name"]]
        plane = drawn[feature["geometry"].get("plane", {"z": 0})["z"]]
        plane[filled(rings_of(feature["geometry"]), plane.shape)] = label
    np.testing.assert_array_equal(drawn, stored)


def test_imagej_rois_fill_to_the_labels(cells, volumes, tmp_path):
    for review, name, stored in (
        (cells, "cell1", discs(1)[1][None]),
        (volumes, "a", itk(tmp_path / "seg/a.nii.gz")),
    ):
        export(review, "imagej", out := tmp_path / f"{name}_out")
        drawn = np.zeros_like(stored)
        for title, roi in read_roi_zip(out / f"{name}_rois.zip").items():
            rings = roi.get("paths") or [np.column_stack([roi["x"], roi["y"]])]
            plane = drawn[max(roi["position"] - 1, 0)]
            plane[filled(rings, plane.shape)] = int(title.split()[0][-4:])
        np.testing.assert_array_equal(drawn, stored)


@pytest.mark.parametrize("layout", ["imagej", "geojson"])
@pytest.mark.parametrize("order", ["numbered", "two volumes", "unnumbered"])
def test_outlines_of_a_series_follow_its_instance_numbers_or_else_its_names(
    tmp_path, layout, order
):
    heights = [0, 2, 4, 6] * 2 if order == "two volumes" else None
    fields = {"InstanceNumber": None} if order == "unnumbered" else {}
    files = made.series(tmp_path / "exam", made.voxels((8, 5, 6)), heights, **fields)
    # The names of these files count up with the instance numbers, but the positions do not.
    stack = np.array([pydicom.dcmread(file).pixel_array for file in sorted(files)])
    if order != "unnumbered":
        for number, file in enumerate(files):
            file.rename(file.with_name(f"{-number}.dcm"))
    drawn = drawn_by(layout, *bright_parts(tmp_path / "exam"), stack.shape)
    np.testing.assert_array_equal(drawn, stack > 100)


def test_outlines_of_a_multi_frame_file_follow_its_frames(tmp_path):
    frames = made.voxels((4, 5, 6)) * 2
    (tmp_path / "exam").mkdir()
    made.dicom(
        tmp_path / "exam" / "dose.dcm",
        frames,
        ImagePositionPatient=[0, 0, 0],
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        PixelSpacing=[1, 1],
        GridFrameOffsetVector=[0, -2, -4, -6],
    )
    drawn = drawn_by("imagej", *bright_parts(tmp_path / "exam"), frames.shape)
    np.testing.assert_array_equal(drawn, frames > 100)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photograph_is_outlined_as_it_is_stored(tmp_path, orientation, suffix):
    pixels = np.zeros((16, 24), np.uint8)
    pixels[2:6, 3:12] = 200
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    (tmp_path / "images").mkdir()
    Image.fromarray(pixels).save(tmp_path / "images" / f"a{suffix}", exif=exif)
    review, name = bright_parts(tmp_path / "images")
    for layout in ("imagej", "geojson"):
        np.testing.assert_array_equal(drawn_by(layout, review, name, (1, 16, 24))[0], pixels > 100)
    export(review, "pairs", out := tmp_path / "pairs")
    np.testing.assert_array_equal(itk(out / "masks/a.tif"), itk(out / "images/a.tif") > 100)


def test_cellpose_gets_a_volume_plane_by_plane(volumes, tmp_path):
    export(volumes, "pairs", out := tmp_path / "out")
    for ending, source in (("", "scans"), ("_masks", "seg")):
        paths = sorted(out.glob(f"cellpose/a_z???{ending}.tif"))
        planes = [tifffile.imread(path) for path in paths]
        np.testing.assert_array_equal(planes, itk(tmp_path / source / "a.nii.gz"))
    assert {tifffile.imread(path).ndim for path in out.glob("cellpose/*")} == {2}


def test_nnunet_reads_a_stack_as_slices_rows_and_columns(tmp_path):
    stack = made.voxels().astype(np.float32)
    stack[stack == 5] = np.nan
    (tmp_path / "images").mkdir()
    metadata = {"axes": "ZYX", "unit": "mm", "spacing": 3}
    tifffile.imwrite(
        tmp_path / "images/a.tif", stack, imagej=True, resolution=(4, 2), metadata=metadata
    )
    export(bright_parts(tmp_path / "images")[0], "nnunet", out := tmp_path / "out")
    for name, expected in (("imagesTr/a_0000", np.nan_to_num(stack)), ("labelsTr/a", stack > 100)):
        np.testing.assert_array_equal(itk(out / f"{name}.nii.gz"), expected)
        assert sitk.ReadImage(out / f"{name}.nii.gz").GetSpacing() == (0.25, 0.5, 3)


def test_nnunet_reads_a_tilted_series_as_itk_reads_its_files(tmp_path):
    files = made.series(tmp_path / "exam", ImageOrientationPatient=[1, 0, 0, 0, 0.96, 0.28])
    review, name = bright_parts(tmp_path / "exam")
    out = tmp_path / "out"
    assert "gantry tilt" in export(review, "nnunet", out).sentence
    series = sitk.ReadImage(files)
    pixels = sitk.GetArrayFromImage(series)
    for file, expected in ((f"imagesTr/{name}_0000", pixels), (f"labelsTr/{name}", pixels > 100)):
        path = out / f"{file}.nii.gz"
        assert series.IsSameImageGeometryAs(sitk.ReadImage(path))
        np.testing.assert_array_equal(itk(path), expected)
        np.testing.assert_allclose(nib.load(path).affine[:3, 2], [0, 0, 2], atol=1e-6)


def test_nnunet_reads_a_sheared_nifti_that_itk_cannot(tmp_path):
    (tmp_path / "images").mkdir()
    made.nifti(tmp_path / "images/a.nii", made.SHEARED)
    export(bright_parts(tmp_path / "images")[0], "nnunet", out := tmp_path / "out")
    np.testing.assert_array_equal(itk(out / "imagesTr/a_0000.nii.gz"), made.voxels().T)


def test_nnunet_gets_one_background_and_ignore_last(tmp_path):
    scan = io.read(made.nifti(tmp_path / "a.nii"))
    labels = scan.data % 6
    classes = {1: "Ignore", 2: "Background", 3: "Liver", 4: "background ", 5: "Tumour"}
    io.write_labels(tmp_path / "seg" / "a.nii", labels, scan, classes)
    export(Review(tmp_path / "a.nii", tmp_path / "seg"), "nnunet", out := tmp_path / "out")
    described = json.loads((out / "dataset.json").read_text())["labels"]
    assert list(described.items()) == [
        ("background", 0),
        ("Liver", 1),
        ("Tumour", 2),
        ("ignore", 3),
    ]
    expected = np.array([0, 3, 0, 1, 0, 2])[labels]
    np.testing.assert_array_equal(itk(out / "labelsTr/a.nii.gz"), expected.T)


def test_rejected_inputs_stay_out_and_so_can_the_unaccepted(cells, tmp_path, capsys):
    cells.judge("cell1", "accepted")
    Review(cells.images, cells.folder).judge("cell2", "rejected")  # by somebody else, meanwhile
    assert export(cells, "geojson", tmp_path / "all").names == ["cell1", "cell3"]
    command = ["export", *map(str, cells.images), "--labels", str(cells.folder)]
    command += ["--layout", "imagej", "--out", str(tmp_path / "some"), "--accepted-only"]
    assert main(command) == 0
    assert "Exported 1. Left out 1 rejected, 1 not accepted." in capsys.readouterr().out
    assert [path.name for path in (tmp_path / "some").iterdir()] == ["cell1_rois.zip"]


def test_no_export_lands_on_an_earlier_one_or_among_the_images(cells, tmp_path):
    (tmp_path / "out").mkdir()
    export(cells, "pairs", tmp_path / "out")
    for out, cause in (("out", "not empty"), ("images/set", "inside the study")):
        with pytest.raises(SegscopeError, match=cause):
            export(cells, "pairs", tmp_path / out)
    with pytest.raises(SegscopeError, match="nothing to export"):
        export(cells, "pairs", tmp_path / "none", accepted_only=True)
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_detail_of_a_patient_is_exported(tmp_path, layout):
    secret = {"PatientName": "Roe^Jane", "PatientID": "Roe42", "SeriesDescription": "Roe T1"}
    made.series(tmp_path / "images" / "Jane_Roe", **secret)
    review = Review(tmp_path / "images", tmp_path / "labels", io.Recipe("threshold"))
    review.judge(*review.items, "accepted", "Mrs Roe moved")
    assert len(export(review, layout, tmp_path / "out").names) == 1
    for path in (each for each in (tmp_path / "out").rglob("*") if each.is_file()):
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        assert not zipfile.is_zipfile(path) or zipfile.ZipFile(path).namelist()
        for text in (content, str(path.relative_to(tmp_path)).encode()):
            assert b"Roe" not in text.replace(b"\0", b"")
