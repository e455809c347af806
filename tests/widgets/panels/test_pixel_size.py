import numpy as np
import pytest
import tifffile
from qtpy.QtCore import Qt

from napari_segscope.widgets import scan_of
from napari_segscope.widgets.adapters.layer_writing import write_layer
from napari_segscope.widgets.adapters.lineage import image_of
from napari_segscope.widgets.base.dock import PLUGIN


def test_an_image_and_its_labels_get_a_size_and_stay_on_their_slice(viewer, dock, run):
    image = viewer.add_image(np.zeros((6, 20, 20)))
    labels = viewer.add_labels(np.ones((6, 20, 20), np.uint8))
    viewer.dims.set_point(0, 4)
    widget = dock("pixel_size")
    for typed in ("", "0,5", "-1"):
        widget.steps["slice_distance"].native.setText(typed)
        assert "one number above 0" in run(widget, fails=True)
    for field, value in zip(widget.steps.values(), (5, 0.5, 0.5), strict=True):
        field.value = value
    run(widget)
    assert tuple(scan_of(image).spacing) == tuple(scan_of(labels).spacing) == (5, 0.5, 0.5)
    assert image.world_to_data(viewer.dims.point)[0] == 4


@pytest.fixture
def outlined(viewer, dock, qtbot, tmp_path):
    """Saves labels on a TIFF file whose size was typed, and returns both files."""

    def save(name, unit="mm"):
        tifffile.imwrite(tmp_path / "scan.tif", np.random.default_rng(0).random((6, 20, 30)))
        viewer.open(tmp_path / "scan.tif", plugin=PLUGIN)
        labels = viewer.add_labels((np.indices((6, 20, 30))[0] == 4).astype(np.uint8))
        widget = dock("pixel_size")
        widget.unit.value = unit
        for field, value in zip(widget.steps.values(), (5, 0.5, 0.5), strict=True):
            field.value = value
        qtbot.keyClick(field.native, Qt.Key.Key_Return)
        write_layer(tmp_path / name, labels, list(viewer.layers))
        viewer.layers.clear()
        return [tmp_path / "scan.tif", tmp_path / name]

    return save


@pytest.mark.parametrize(
    ("name", "unit", "order"),
    [
        ("tumour.tif", "mm", 1),
        ("scan_labels.tif", "µm", 1),
        ("scan_labels.tif", "mm", -1),
        ("scan_labels.zarr", "mm", 1),
        ("scan_labels.nii.gz", "mm", 1),
        ("scan_labels.seg.nrrd", "mm", 1),
    ],
)
def test_reopened_labels_bring_the_typed_size_back_to_their_image(
    viewer, outlined, name, unit, order
):
    opened = [viewer.open(each, plugin=PLUGIN)[0] for each in outlined(name, unit)[::order]]
    image, labels = opened[::order]
    assert image_of(labels, viewer.layers) is image
    assert scan_of(labels, image).data[4].all()
    assert (tuple(image.scale), f"{image.units[0]:~P}") == ((5, 0.5, 0.5), unit)


def test_another_image_of_that_shape_takes_no_size(viewer, outlined):
    image, labels = outlined("scan_labels.tif")
    viewer.open(labels, plugin=PLUGIN)
    (other,) = viewer.open(image.rename(image.with_name("can.tif")), plugin=PLUGIN)
    assert tuple(other.scale) == (1, 1, 1)


def test_a_typed_size_in_mm_gives_millilitres(viewer, outlined, dock, qtbot):
    viewer.open(outlined("scan_labels.tif")[1], plugin=PLUGIN)
    table = dock("measure").table
    qtbot.waitUntil(lambda: len(table.frame) == 1, timeout=300_000)
    assert table.frame["volume_ml"].tolist() == [20 * 30 * 5 * 0.25 / 1000]


def test_a_picture_does_not_borrow_a_scans_left_and_right(viewer, dock):
    viewer.open_sample(PLUGIN, "head_phantom")
    letters = dock("orientation").letters
    picture = viewer.add_image(np.zeros((6, 20, 20)))
    assert not any(each.visible for each in letters)
    picture.visible = False
    assert [each.text for each in letters] == list("APRL")
