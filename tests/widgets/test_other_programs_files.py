"""Other programs' files through napari's reader and writer. No test needs a window."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from napari.components import ViewerModel
from napari.layers import Image, Labels
from npe2 import PluginManager
from PIL import ExifTags
from PIL import Image as Picture

from napari_segscope import SegscopeError, catalog, io
from napari_segscope.geometry.view import ScanView
from napari_segscope.widgets import files
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.panels import orientation
from support import made
from tests.io import test_nrrd, test_pictures
from tests.io.test_for_itk import micrograph
from tests.io.test_images import BLOBS, RGB, STACK
from tests.widgets.test_files import PLUGIN, save


@pytest.fixture
def model(qapp, monkeypatch):
    viewer = ViewerModel()
    monkeypatch.setattr(files.napari, "current_viewer", lambda: viewer)
    monkeypatch.setattr(files, "enable_autosave", lambda _: None)
    monkeypatch.setattr(orientation, "show_orientation", lambda _: None)
    return viewer


def test_overlapping_cropped_segments_are_layers_on_the_whole_scan(model, tmp_path):
    (scan,) = model.open(made.nifti(tmp_path / "t1.nii"), plugin=PLUGIN)
    masks = {name: mask[2:6] for name, mask in test_nrrd.OVERLAPPING.items()}
    path = test_nrrd.segmentation(tmp_path / "a.seg.nrrd", masks, made.RAS + 2 * np.eye(4, k=3))
    first, second = model.open(path, plugin=PLUGIN)
    assert (class_names(first), class_names(second)) == ({1: "organ", 2: "bone"}, {1: "lesion"})
    assert set(scan.data[second.data == 1]) == set(made.voxels()[2:6][masks["lesion"]])


def test_a_micrograph_keeps_its_unit_and_lends_it_to_a_bare_mask(model, tmp_path):
    metadata = {"axes": "CYX", "unit": "um", "Labels": ["DAPI", "GFP"]}
    tifffile.imwrite(
        tmp_path / "a.tif", STACK[:2], imagej=True, resolution=(4, 4), metadata=metadata
    )
    Picture.fromarray(BLOBS).save(tmp_path / "cells.png")
    opened = [
        layer
        for name in ("a.tif", "cells.png")
        for layer in files.open_path(model, tmp_path / name)
    ]
    assert [each.name for each in opened] == ["a DAPI", "a GFP", "cells"]
    assert {(*each.scale, str(each.units[0])) for each in opened} == {(0.25, 0.25, "micrometer")}
    save(opened[2], tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert (file.pages.first.resolution, file.imagej_metadata["unit"]) == ((4, 4), "micron")


def test_a_pyramid_is_multiscale_and_positions_are_layers(model, tmp_path):
    (slide,) = model.open(test_pictures.pyramid(tmp_path / "a.ome.tif", RGB), plugin=PLUGIN)
    assert (slide.multiscale, slide.rgb) == (True, True)
    wells = model.open(test_pictures.positions(tmp_path / "b.ome.tif"), plugin=PLUGIN)
    np.testing.assert_array_equal([each.data for each in wells], STACK[:3])


def test_a_folder_opens_as_a_stack_or_as_layers(model, tmp_path):
    assert files.get_reader(str(tmp_path)) is None
    for number, plane in enumerate(STACK):
        tifffile.imwrite(tmp_path / f"z{number}.tif", plane)
    (stack,) = model.open(tmp_path, plugin=PLUGIN)
    np.testing.assert_array_equal(stack.data, STACK)
    tifffile.imwrite(tmp_path / "a_mask.tif", BLOBS)
    assert list(map(type, model.open(tmp_path, plugin=PLUGIN))) == [Image] * 5 + [Labels]


@pytest.mark.parametrize(
    "name",
    [
        "IM1",
        "1",
        "IM-0001-0042",
        "6F2A01BC",
        "1.2.840.113619.2.5",
        "1.3.12.2.1107.30000019",
        "I.001",
        "i1234.MRDC.7",
        "Z.img",
    ],
)
def test_dicom_files_are_offered_under_scanners_names(model, tmp_path, name):
    path = made.series(tmp_path)[0].rename(tmp_path / name)
    (layer,) = model.open(path, plugin=PLUGIN)
    np.testing.assert_array_equal(layer.data, made.voxels()[::-1])


@pytest.mark.parametrize(
    "name",
    [
        "a.h5",
        "a.nd2",
        "a.mp4",
        "a.csv",
        "a.h264",
        "a.k25",
        "a.sqlite3",
        "log.1",
        "notes.2024",
        "README",
        "Makefile",
        "a.png",
        "IMG_0001.PNG",
        "file://data/a.zarr",
    ],
)
def test_other_formats_are_not_offered(model, name):
    readers = PluginManager.instance().iter_compatible_readers([name])
    assert PLUGIN not in [each.plugin_name for each in readers]


def test_a_png_is_left_to_napari_unless_it_holds_our_labels(model, tmp_path):
    Picture.fromarray(BLOBS).save(tmp_path / "a.png")
    (dropped,) = model.open(tmp_path / "a.png", plugin=None)
    assert dropped.source.reader_plugin == "napari"
    assert files.get_reader(str(tmp_path)) is None
    (chosen,) = files.open_path(model, tmp_path / "a.png")
    assert (chosen.source.reader_plugin, chosen.source.path) == (PLUGIN, str(tmp_path / "a.png"))

    io.write_labels(tmp_path / "a_labels.png", BLOBS, classes={1: "cell"})
    (labels,) = model.open(tmp_path / "a_labels.png", plugin=PLUGIN)
    assert class_names(labels) == {1: "cell"}
    assert len(model.open(tmp_path, plugin=PLUGIN)) == 2


def test_a_png_under_the_name_of_a_result_opens_as_labels(model, tmp_path):
    io.write_labels(tmp_path / "a_nuclei.png", BLOBS, classes={1: "cell"})
    (labels,) = model.open(tmp_path / "a_nuclei.png", plugin=PLUGIN)
    assert class_names(labels) == {1: "cell"}


def photograph(path, orientation):
    exif = Picture.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    pixels = np.random.default_rng(0).integers(0, 256, (12, 20), np.uint8)
    Picture.fromarray(pixels).save(path, exif=exif)
    return path


@pytest.mark.parametrize("name", ["a.jpg", "IMG_0001.JPG", "a.jpeg"])
def test_a_jpeg_is_claimed_and_turned_upright(model, tmp_path, name):
    path = photograph(tmp_path / name, 6)
    (layer,) = model.open(path, plugin=PLUGIN)
    with Picture.open(path) as stored:
        np.testing.assert_array_equal(layer.data, np.rot90(stored, -1))
    assert files.get_reader(str(tmp_path)) is files.read_layers


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("orientation", [2, 3, 6])
def test_a_photograph_that_napari_left_turned_is_refused(model, tmp_path, name, orientation):
    (image,) = model.open(photograph(tmp_path / name, orientation), plugin="napari")
    labels = model.add_labels(np.ones(image.data.shape, np.uint8))
    with pytest.raises(SegscopeError, match=f"opened {name} without turning it upright"):
        Call(catalog.CLASSIFY, {"image": image}, {})
    with pytest.raises(SegscopeError, match=f"opened {name} without turning it upright"):
        save(labels, tmp_path / "a_labels.tif")
    assert not (tmp_path / "a_labels.tif").exists()


@pytest.mark.parametrize(("orientation", "plugin"), [(1, "napari"), (6, PLUGIN)])
def test_the_labels_of_an_upright_photograph_fit_its_file(model, tmp_path, orientation, plugin):
    path = photograph(tmp_path / "a.jpg", orientation)
    (image,) = model.open(path, plugin=plugin)
    save(model.add_labels(image.data // 128), tmp_path / "a_labels.tif")
    np.testing.assert_array_equal(
        io.read(tmp_path / "a_labels.tif").data, io.read(path).data // 128
    )


@pytest.mark.parametrize("shape", [(6, 9), (7, 7), (4, 6, 9)])
@pytest.mark.parametrize("steps", [(0.25, 0.5, 3), (1, 1, 1)])
def test_labels_that_itk_saved_lie_on_their_open_picture(model, tmp_path, shape, steps):
    mask = np.zeros(shape, np.uint8)
    mask[..., :2, 1:] = 1
    micrograph(tmp_path / "a.tif", shape)
    drawn = sitk.GetImageFromArray(mask)
    drawn.SetSpacing(steps[: len(shape)])
    sitk.WriteImage(drawn, tmp_path / "a_labels.nii.gz")
    (image,) = model.open(tmp_path / "a.tif", plugin=PLUGIN)
    (labels,) = model.open(tmp_path / "a_labels.nii.gz", plugin=PLUGIN)
    assert isinstance(labels, Labels)
    assert layers.has_same_placement(labels, image)
    np.testing.assert_array_equal(labels.data, mask)


def test_the_mask_of_an_open_scan_stays_on_it_beside_a_picture_that_fits(model, tmp_path):
    model.open(made.nifti(tmp_path / "t1.nii"), plugin=PLUGIN)
    model.add_image(made.voxels())
    mask = np.zeros(made.SHAPE, np.uint8)
    mask[:3] = 1
    (labels,) = model.open(made.nifti(tmp_path / "mask.nii", made.RAS, mask), plugin=PLUGIN)
    assert isinstance(labels, Labels)
    assert scans.is_scan(labels)


def test_a_volume_in_rgba(model, tmp_path):
    data = np.ones(made.SHAPE, [(band, "u1") for band in "RGBA"])
    nib.save(nib.Nifti1Image(data, made.RAS), tmp_path / "a.nii")
    (layer,) = model.open(tmp_path / "a.nii", plugin=PLUGIN)
    assert (layer.rgb, layer.ndim) == (True, 3)


def test_the_writer_spares_an_open_image_but_replaces_labels(model, tmp_path):
    tifffile.imwrite(drawn := tmp_path / "drawn.tif", BLOBS * 60)
    model.open(drawn, plugin=PLUGIN)
    layer = model.add_labels(BLOBS)
    with pytest.raises(SegscopeError, match="not replaced"):
        save(layer, drawn)
    io.write_labels(earlier := tmp_path / "a.tif", BLOBS > 0, classes={1: "cell"})
    save(layer, earlier)
    np.testing.assert_array_equal(io.read(earlier).data, BLOBS)
    assert io.read(earlier).classes[1].name == "cell"


def test_labels_painted_on_a_dicom_series_save_in_itks_order(model, tmp_path):
    made.series(tmp_path / "exam")
    (scan,) = model.open(tmp_path / "exam", plugin=PLUGIN)
    save(model.add_labels(scan.data, **layers.placement(scan)), tmp_path / "a.nii")
    np.testing.assert_array_equal(nib.load(tmp_path / "a.nii").dataobj, made.voxels().T)
    assert ScanView.from_plain(scans.view_of(scan).plain()).is_slice_first


def test_a_volume_of_no_size_has_none_in_the_window_either(model, tmp_path):
    (layer,) = model.open(test_nrrd.typed(tmp_path / "a.nrrd", ""), plugin=PLUGIN)
    assert layers.length_unit(layer) is scans.scan_of(layer).unit is None
