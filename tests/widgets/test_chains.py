"""Operations chained in the window give what Python and the command line give."""

import nibabel as nib
import numpy as np
import pytest
import tifffile
from qtpy.QtWidgets import QApplication

from napari_segscope import geometry, io, refine, samples, segment
from napari_segscope.cli import main
from napari_segscope.widgets import scan_of
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.base.dock import PLUGIN
from support.motions import motion
from tests.geometry.test_grids import HEAD, TRUTH

NUCLEI = samples.nuclei_phantom()
SAGITTAL = np.diag([-1, 1, 1, 1])[:, [1, 2, 0, 3]]


def saved(path, data, affine):
    nib.save(nib.Nifti1Image(data, affine), path)
    return path


@pytest.fixture
def head(tmp_path):
    """An oblique T1 with its mask, and a contrast taken at another angle after a nod."""
    affine = motion([9, 0, 4], [0, 0, 0]) @ SAGITTAL @ HEAD.affine
    t1 = geometry.Scan.placed(HEAD.data, affine)
    tilted = geometry.Scan.placed(np.zeros((44, 50, 40)), motion([0, 14, 0], [2, 0, 0]) @ affine)
    second = geometry.resample(t1.with_data((250 - t1.data) * (TRUTH.data > 0)), like=tilted)
    return (
        saved(tmp_path / "t1.nii", t1.data, affine),
        saved(tmp_path / "t2.nii", second.data, motion([0, 0, 3], [0, 3, 0]) @ tilted.affine),
        saved(tmp_path / "mask.nii", TRUTH.data, affine),
    )


def pasted(viewer, widget):
    widget.copy_as_python()
    exec(QApplication.clipboard().text(), scope := {"viewer": viewer})
    return scope["result"]


def test_two_contrasts_in_the_window_in_python_and_on_the_command_line(
    viewer, dock, run, head, tmp_path
):
    t1, t2, mask = viewer.open(head, plugin=PLUGIN)
    register = dock("register")
    assert (register.form["image"].value, register.form["like"].value) == (t2, t1)
    assert "t2 was registered to t1" in run(register)
    tissue = dock("tissue")
    tissue.form["image"].value, tissue.form["mask"].value = t1, mask
    tissue.form["more_channels"].value = [register.output.layer]
    run(tissue)
    tissue.output.layer.save(str(tmp_path / "window.nii"))

    first, second, brain = map(io.read, head)
    expected = segment.tissue([first, geometry.register(second, like=first)], mask=brain).labels
    np.testing.assert_array_equal(io.read(tmp_path / "window.nii").data, expected)
    np.testing.assert_array_equal(pasted(viewer, tissue).labels, expected)
    tissue.save_recipe(recipe := tmp_path / "chain.toml")
    assert [step.method for step in io.read_recipe(recipe).steps] == ["register", "tissue"]
    words = ["run", recipe, head[0], "--channel", head[1], "--mask", head[2], "--out", tmp_path]
    assert main(list(map(str, words))) == 0
    np.testing.assert_array_equal(io.read(tmp_path / "t1_labels.nii.gz").data, expected)


def test_scans_at_different_angles_overlay(viewer, tmp_path):
    spot, paths = np.array([31.0, -42, 25, 1]), []
    for name, degrees in (("a", [12, 0, 0]), ("b", [-8, 5, 15])):
        affine = motion(degrees, [0, 0, 0]) @ motion([0, 0, 0], [-60] * 3) @ np.diag([2, 2, 2, 1])
        offsets = np.indices((60,) * 3).T - np.linalg.solve(affine, spot)[:3]
        paths.append(
            saved(tmp_path / f"{name}.nii", np.exp(-(offsets**2).sum(axis=-1).T / 4), affine)
        )
    places = []
    for layer in viewer.open(paths, plugin=PLUGIN):
        centre = np.average(np.indices(layer.data.shape).reshape(3, -1), 1, layer.data.ravel())
        places.append(layer.data_to_world(centre))
    assert np.linalg.norm(np.subtract(*places)) < 0.1


def test_a_scan_that_is_resampled_for_display_is_segmented_and_saved_on_its_own_grid(
    viewer, dock, run, head, tmp_path
):
    _, t2 = viewer.open(head[:2], plugin=PLUGIN)
    widget, second = dock("kmeans"), io.read(head[1])
    assert t2.data.shape != second.shape
    run(widget)
    layer, expected = widget.output.layer, segment.kmeans(second).labels
    layer.brush_size = 3
    layer.paint(middle := tuple(np.array(layer.data.shape) // 2), 9)
    layer.save(str(path := tmp_path / "labels.nii"))
    stored = io.read(path)
    np.testing.assert_allclose(stored.affine, second.affine)
    np.testing.assert_array_equal(stored.data[stored.data != 9], expected[stored.data != 9])
    [reopened] = viewer.open(path, plugin=PLUGIN)
    assert reopened.data[middle] == 9
    np.testing.assert_array_equal(scan_of(reopened).data, stored.data)


def test_a_mask_in_another_place_offers_resample(viewer, dock, run, head, tmp_path):
    moved = saved(
        tmp_path / "moved_mask.nii",
        TRUTH.data,
        motion([0, 0, 0], [9, 0, 0]) @ nib.load(head[0]).affine,
    )
    t1, mask = viewer.open([head[0], moved], plugin=PLUGIN)
    widget = dock("kmeans")
    widget.form["mask"].value = mask
    assert "different places" in run(widget, fails=True)
    assert not widget.run_bar.resample_button.isHidden()
    widget.run_bar.resample_button.click()
    resample = dock("resample")
    assert (resample.form["image"].value, resample.form["like"].value) == (mask, t1)
    run(resample)
    widget.form["mask"].value = resample.output.layer
    run(widget)
    assert widget.run_bar.resample_button.isHidden()
    np.testing.assert_array_equal(widget.output.layer.data > 0, resample.output.layer.data > 0)
    widget.save_recipe(tmp_path / "r.toml")
    assert (
        main(
            list(
                map(str, ["run", tmp_path / "r.toml", head[0], "--mask", moved, "--out", tmp_path])
            )
        )
        == 0
    )
    np.testing.assert_array_equal(
        io.read(tmp_path / "t1_labels.nii.gz").data, scan_of(widget.output.layer).data
    )


def test_a_chain_on_the_second_channel(viewer, dock, run, tmp_path):
    channels = np.stack([NUCLEI.image[::-1], NUCLEI.image])
    tifffile.imwrite(path := tmp_path / "a.tif", channels, imagej=True, metadata={"axes": "CYX"})
    _, second = viewer.open(path, plugin=PLUGIN)
    objects = dock("objects")
    objects.form["image"].value = second
    run(objects)
    run(border := dock("clear_border"))
    expected = refine.clear_border(segment.objects(NUCLEI.image))
    np.testing.assert_array_equal(border.output.layer.data, expected)
    assert lineage.kind_of(border.output.layer) == "objects"
    np.testing.assert_array_equal(pasted(viewer, border), expected)
    np.testing.assert_array_equal(border.recipe().run(io.read(path)).labels, expected)

    border._open_batch()
    batch = dock("batch")
    batch.inputs.paths, batch.out.paths = [path], [tmp_path / "out"]
    run(batch)
    np.testing.assert_array_equal(io.read(tmp_path / "out/a_labels.tif").data, expected)

    objects.output.layer.paint((100, 100), 99)
    border.save_recipe(tmp_path / "r.toml")
    assert "your edits" in border.note.text()
    assert pasted(viewer, border)[100, 100] == 99


def test_labels_that_served_as_a_mask_are_part_of_the_recipe(viewer, dock, run):
    viewer.add_image(NUCLEI.image)
    run(objects := dock("objects"))
    kmeans = dock("kmeans")
    kmeans.form["mask"].value = objects.output.layer
    run(kmeans)
    np.testing.assert_array_equal(
        kmeans.recipe().run(NUCLEI.image).labels, kmeans.output.layer.data
    )


def test_lengths_are_typed_in_the_layers_unit_and_stored_in_millimetres(viewer, dock, run):
    viewer.add_image(NUCLEI.image, scale=(0.5, 0.5), units="um")
    widget = dock("objects")
    widget.form["size"].value = 12.0
    run(widget)
    assert widget.recipe().parameters["size"] == 0.012
    assert widget.table.frame["area (µm²)"].tolist() == pytest.approx(
        widget.table.frame["count"] / 4
    )
