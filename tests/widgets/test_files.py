import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.layers import Image, Labels
from qtpy.QtWidgets import QApplication

from napari_segscope import SegscopeError, io
from napari_segscope.widgets import files, writers
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.class_style import classes_of, style_of
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.panels.orientation import OrientationWidget
from napari_segscope.widgets.panels.series_dialog import SeriesDialog
from support import made

PLUGIN = "napari-segscope"


def opened(path):
    ((data, options, kind),) = files.get_reader(str(path))(str(path))
    return {"image": Image, "labels": Labels}[kind](data, **options)


def save(layer, path):
    return writers.write_labels_layer(str(path), *layer.as_layer_data_tuple()[:2])


def new_labels(viewer):
    """Press napari's own button."""
    viewer.window._qt_viewer.layerButtons.newLabelsButton.click()
    return viewer.layers[-1]


def orientation(viewer):
    (widget,) = (w for w in viewer.window.dock_widgets.values() if isinstance(w, OrientationWidget))
    return widget


@pytest.mark.parametrize(
    ("affine", "shape"),
    [("LPS", made.SHAPE), ("sheared", made.SHAPE), ("sagittal", (5, 6, 3, 2)), ("oblique", (5, 6))],
)
def test_a_result_saves_voxel_for_voxel(viewer, tmp_path, affine, shape):
    source = made.nifti(tmp_path / "t1.nii", made.AFFINES[affine], made.voxels(shape))
    (scan,) = viewer.open(source, plugin=PLUGIN)
    result = Output(viewer).labels(scan.data, scan, "result")
    viewer.layers.remove(scan)
    result.save(str(tmp_path / "labels.nii.gz"))
    saved = nib.load(tmp_path / "labels.nii.gz")
    np.testing.assert_array_equal(saved.dataobj, made.voxels(shape))
    np.testing.assert_array_equal(saved.affine, nib.load(source).affine)


@pytest.mark.parametrize("codes", ["RAS", "LPI", "SAR", "PIL"])
def test_the_world_runs_towards_inferior_posterior_and_left(tmp_path, codes):
    source = made.nifti(tmp_path / "a.nii")
    layer = opened(made.reoriented(source, tmp_path / "b.nii", codes))
    right, anterior, superior, _ = made.RAS @ [2, 7, 5, 1]
    index = np.round(layer.world_to_data((-superior, -anterior, -right))).astype(int)
    assert layer.data[tuple(index)] == made.voxels()[2, 7, 5]
    assert layer.scale.tolist() == [2, 1.5, 1]
    assert layers.length_unit(layer) == "mm"


def test_oblique_scans_in_different_axis_orders_overlay(tmp_path):
    source = made.nifti(tmp_path / "a.nii", made.OBLIQUE)
    first, second = opened(source), opened(made.reoriented(source, tmp_path / "b.nii", "SAR"))
    np.testing.assert_array_equal(scans.pixels_on(second, first), first.data)


def test_a_new_layer_painted_in_any_plane_takes_its_scans_geometry(viewer, tmp_path):
    source = made.nifti(tmp_path / "t1.nii", made.SAGITTAL)
    (scan,) = viewer.open(source, plugin=PLUGIN)
    painted = new_labels(viewer)
    painted.brush_size = 3
    for label, button in enumerate(orientation(viewer).buttons.values(), 1):
        button.click()
        painted.paint((2 * label - 1,) * 3, label)
    painted.save(str(path := tmp_path / "painted.nrrd"), plugin=PLUGIN)
    saved = io.read(path)
    np.testing.assert_allclose(saved.affine, made.SAGITTAL, atol=1e-5)
    for label in (1, 2, 3):
        under_paint = set(scan.data[painted.data == label])
        assert set(made.voxels()[saved.data == label]) == under_paint != set()
    (reopened,) = viewer.open(path, plugin=PLUGIN)
    assert isinstance(reopened, Labels)
    np.testing.assert_array_equal(scans.pixels_on(reopened, painted), painted.data)


def test_the_writer_does_not_guess_a_geometry(viewer, tmp_path):
    source = made.nifti(tmp_path / "a.nii")
    rival = made.reoriented(source, tmp_path / "b.nii", "SAR")
    first, twin, second = viewer.open([source, source, rival], plugin=PLUGIN)
    painted = new_labels(viewer)
    with pytest.raises(SegscopeError, match="fits several scans"):
        save(painted, tmp_path / "labels.nii")
    viewer.layers.remove(second)
    save(painted, tmp_path / "labels.nii")
    np.testing.assert_array_equal(nib.load(tmp_path / "labels.nii").affine, made.RAS)
    viewer.layers.remove(first)
    viewer.layers.remove(twin)
    with pytest.raises(SegscopeError, match="no open scan"):
        save(painted, tmp_path / "lost.nii")
    save(painted, tmp_path / "kept.tif")
    assert io.read(tmp_path / "kept.tif").spacing == (2, 1.5, 1)


@pytest.mark.parametrize("suffix", [".tif", ".nrrd", ".nii"])
@pytest.mark.parametrize(
    "placement",
    [
        {"scale": (3, 0.5, 0.5)},
        {"scale": (3, 0.5, 0.5), "translate": (1, 2, 3), "units": "um"},
        {"scale": (0.5, -2), "translate": (5, 5), "rotate": 30, "units": "mm"},
    ],
)
def test_a_scaled_layer_reopens_in_its_place(viewer, tmp_path, suffix, placement):
    layer = Labels(made.voxels((4, 5, 3)[-len(placement["scale"]) :]), **placement)
    save(layer, tmp_path / f"a{suffix}")
    back = opened(tmp_path / f"a{suffix}")
    assert isinstance(back, Labels)
    np.testing.assert_array_equal(scans.pixels_on(back, layer), layer.data)


def test_class_names_and_colours_come_back(viewer, tmp_path):
    names = pd.DataFrame({"index": [1, 60], "name": ["CSF", "@x"]})
    layer = Labels(made.voxels() % 61, features=names)
    colours = layer.colormap.map(np.array([1, 60]))
    layer.show_selected_label = True
    save(layer, tmp_path / "a.tif")
    back = opened(tmp_path / "a.tif")
    assert back.features.to_dict("list") == names.to_dict("list")
    np.testing.assert_allclose(back.colormap.map(np.array([1, 60])), colours, atol=1 / 255)
    assert back.get_color(61)[3] == 1


def test_a_huge_class_id_keeps_its_colour():
    classes = {4_000_000: io.LabelClass("far", (1, 2, 3))}
    layer = Labels(np.zeros((2, 2), np.uint32), **style_of(classes))
    layer.show_selected_label = True
    assert classes_of(layer) == classes


def test_a_name_without_suffix_is_completed_but_replaces_nothing(viewer, tmp_path):
    layer = Labels(made.voxels())
    assert save(layer, tmp_path / "t1.v2 tissue") == [str(tmp_path / "t1.v2 tissue.tif")]
    with pytest.raises(SegscopeError, match="exists already"):
        save(layer, tmp_path / "t1.v2 tissue")


def test_letters_and_buttons_follow_the_view(viewer, tmp_path):
    viewer.open(made.nifti(tmp_path / "a.nii"), plugin=PLUGIN)
    widget = orientation(viewer)

    def letters():
        return "".join(overlay.text for overlay in widget.letters if overlay.visible)

    assert letters() == "APRL"
    for plane, expected in [("Sagittal", "SIAP"), ("Coronal", "SIRL")]:
        widget.buttons[plane].click()
        assert letters() == expected
        assert [name for name, button in widget.buttons.items() if button.isChecked()] == [plane]
    viewer.scene.camera.orientation2d = ("down", "left")
    mirrored = letters()
    viewer.scene.camera.orientation2d = ("down", "right")
    assert mirrored == "SILR"
    viewer.layers.clear()
    assert letters() == ""


def test_a_single_slice_opens_in_its_own_plane(viewer, tmp_path):
    sagittal = made.series(tmp_path, ImageOrientationPatient=[0, 1, 0, 0, 0, -1])[0]
    viewer.open(sagittal, plugin=PLUGIN)
    assert orientation(viewer).buttons["Sagittal"].isChecked()


def test_a_folder_offers_its_series(viewer, tmp_path):
    made.series(tmp_path, number=1, heights=[0, 2, 6], SeriesDescription="Gappy")
    made.series(tmp_path, number=2, SeriesDescription="T1")
    assert viewer.open(tmp_path, plugin=PLUGIN) == []
    (dialog,) = (w for w in QApplication.topLevelWidgets() if isinstance(w, SeriesDialog))
    assert [row.text(1) for row in dialog.rows] == ["Gappy", "T1"]
    dialog.choices.setCurrentItem(dialog.rows[0])
    dialog.accept()
    assert "missing" in dialog.note.text()
    dialog.choices.setCurrentItem(dialog.rows[1])
    dialog.accept()
    assert [layer.data.shape for layer in viewer.layers] == [made.SHAPE]
    assert not dialog.isVisible()


def test_dicom_files_open_as_a_stack(viewer, tmp_path):
    (layer,) = viewer.open(made.series(tmp_path), stack=True, plugin=PLUGIN)
    np.testing.assert_array_equal(layer.data, made.voxels()[::-1])


def test_channels_open_as_layers_in_their_files_unit(viewer, tmp_path):
    data = made.voxels((3, 4, 2, 6, 7)).astype(np.uint16)
    tifffile.imwrite(
        tmp_path / "a.tif", data, imagej=True, metadata={"axes": "TZCYX", "unit": "um"}
    )
    channels = viewer.open(tmp_path / "a.tif", plugin=PLUGIN)
    np.testing.assert_array_equal([layer.data for layer in channels], np.moveaxis(data, 2, 0))
    assert layers.spacing(channels[1])[1:] == (1,) * 3
    assert layers.length_unit(channels[1]) in ("µm", "μm")
    assert scans.scan_of(channels[1]).spacing == (0.001,) * 3


def test_a_mask_in_another_axis_order_is_no_rival_to_the_scan(viewer, tmp_path):
    source = made.nifti(tmp_path / "t1.nii")
    mask = made.nifti(tmp_path / "mask.nii", data=np.ones(made.SHAPE, np.uint8))
    viewer.open([source, made.reoriented(mask, tmp_path / "mask.nii.gz", "SAR")], plugin=PLUGIN)
    save(new_labels(viewer), tmp_path / "a.nii")
    np.testing.assert_array_equal(nib.load(tmp_path / "a.nii").affine, made.RAS)


def test_a_dicom_file_without_a_suffix_reaches_the_reader(viewer, tmp_path):
    (layer,) = viewer.open(made.series(tmp_path, suffix="")[0], plugin=PLUGIN)
    np.testing.assert_array_equal(layer.data, made.voxels()[::-1])


def test_labels_go_through_ome_zarr(viewer, tmp_path):
    layer = Labels(made.voxels(), scale=(3, 0.5, 0.5), units="mm")
    save(layer, tmp_path / "a.zarr")
    back = opened(tmp_path / "a.zarr")
    assert isinstance(back, Labels)
    np.testing.assert_array_equal(scans.pixels_on(back, layer), layer.data)


def test_float_labels_open_as_labels_unless_they_were_interpolated(tmp_path):
    mask = np.full(made.SHAPE, np.nan, np.float32)
    mask[2:7, 1:10] = 1
    layer = opened(made.nifti(tmp_path / "a.nii", data=mask))
    assert isinstance(layer, Labels)
    assert layer.data.sum() == np.nansum(mask)
    blurred = nib.Nifti1Image(mask / 2, made.RAS)
    blurred.header.set_intent("label")
    nib.save(blurred, tmp_path / "b.nii")
    assert isinstance(opened(tmp_path / "b.nii"), Image)


@pytest.mark.parametrize("rim", [255, range(40, 200, 20)])
def test_a_mask_named_like_its_image_is_known_by_its_folder(tmp_path, rim):
    mask = np.zeros((20, 20), np.uint8)
    mask[4:10, 4:12], mask[10, 4:12] = 255, rim
    for folder, kind in (("masks", Labels), ("images", Image)):
        (tmp_path / folder).mkdir()
        tifffile.imwrite(path := tmp_path / folder / "tile.tif", mask)
        assert isinstance(opened(path), kind)
