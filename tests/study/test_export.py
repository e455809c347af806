import gzip
import json
import zipfile

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import integers
from matplotlib.path import Path
from PIL import Image
from read_roi import read_roi_zip

from napari_segscope import io
from napari_segscope.cli import main
from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.export import LAYOUTS, export
from napari_segscope.study.export.outlines import shapes_of
from napari_segscope.study.review import Review
from tests.io import made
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


@settings(deadline=None, derandomize=True, max_examples=40)
@given(arrays(np.int16, (6, 7), elements=integers(-1, 2)))
def test_outlines_are_valid_and_fill_to_their_pixels(plane):
    shapes = dict(shapes_of(plane))
    assert set(shapes) == set(np.unique(plane)) - {0}
    for label, shape in shapes.items():
        assert shape.is_valid
        rings = rings_of(shape.__geo_interface__)
        np.testing.assert_array_equal(filled(rings, plane.shape), plane == label)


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
