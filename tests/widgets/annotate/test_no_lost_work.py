import numpy as np
import pytest
import tifffile

from napari_segscope import annotation, io, samples
from napari_segscope.io.autosave import AutosaveStore
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.autosave import enable_autosave
from napari_segscope.widgets.base.dock import PLUGIN
from tests.annotation.scenes import twins

NUCLEI = samples.nuclei_phantom()
OTHER = np.ascontiguousarray(twins()[0][::-1, ::-1])


def test_a_stroke_after_opening_another_image_leaves_the_first_alone(annotate, viewer):
    user = annotate()
    user.scribble_twins()
    first, before = user.labels, user.labels.data.copy()
    second = viewer.add_image(OTHER, name="next")
    user.press("q")
    user.stroke(2, (8, 20), (8, 100))
    assert user.widget.workspace.image.value is second
    assert user.labels.name == "next labels"
    np.testing.assert_array_equal(first.data, before)

    viewer.layers.selection.active = first
    user.press("q")
    assert [each.name for each in viewer.layers][-3:] == [
        "twins",
        "twins labels",
        "twins scribbles",
    ]


@pytest.mark.parametrize("order", [1, -1], ids=["image first", "labels first"])
def test_fill_takes_the_superpixels_of_the_image_that_labels_came_with(
    annotate, viewer, tmp_path, order
):
    user = annotate()
    user.press("w")
    first = user.labels
    tifffile.imwrite(tmp_path / "next.tif", OTHER)
    tifffile.imwrite(tmp_path / "next_masks.tif", twins()[1].astype(np.uint16))
    viewer.open([tmp_path / "next.tif", tmp_path / "next_masks.tif"][::order], plugin=PLUGIN)
    for layer, image in ((None, OTHER), (first, twins()[0]), (viewer.layers["next_masks"], OTHER)):
        if layer is not None:
            viewer.layers.selection.active = layer
        user.press("w")
        assert user.labels is (layer or viewer.layers["next_masks"])
        expected = annotation.Mosaic(image).patches().labels
        np.testing.assert_array_equal(user.widget.fill.patches.labels, expected)


@pytest.mark.parametrize("kind", ["objects", "classes"])
def test_a_split_never_takes_the_label_that_a_new_object_waits_for(
    annotate, viewer, tmp_path, kind
):
    io.write_labels(path := tmp_path / "twins_labels.tif", twins()[1] - 1, kind=kind)
    user = annotate()
    [layer] = viewer.open(path, plugin=PLUGIN)
    user.press("m")
    waiting = layer.selected_label
    user.press("k")
    user.drag((10, 30), (70, 30))
    assert waiting == 3
    assert np.unique(layer.data).tolist() == [0, 1, 2, 4]


@pytest.mark.parametrize("seed", range(20))
def test_a_split_leaves_no_crumbs(seed):
    ends = np.random.default_rng(seed).uniform(0, NUCLEI.truth.shape, (2, 2))
    ends[:, seed % 2] = 0, NUCLEI.truth.shape[seed % 2] - 1
    labels = NUCLEI.truth.astype(int)
    pixels, new = annotation.splitting(labels, annotation.trace(ends, labels.shape))
    labels[pixels] = new
    assert np.bincount(labels.ravel()).min() > 5


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_opened_labels_have_room_for_more_objects(viewer, tmp_path, dtype):
    labels = np.arange(256, dtype=dtype).reshape(16, 16).repeat(4, 0).repeat(4, 1)
    tifffile.imwrite(path := tmp_path / "cells_masks.tif", labels)
    [layer] = viewer.open(path, plugin=PLUGIN)
    layer.paint((2, 2), 256)
    assert layer.data[2, 2] == 256


@pytest.mark.parametrize("reopened", [["scribbles"], ["labels", "scribbles"]], ids=" and ".join)
def test_saved_scribbles_resume_with_their_corrections(annotate, viewer, tmp_path, reopened):
    user = annotate()
    user.scribble_twins()
    user.widget.classes.set_background(1)
    user.wait()
    user.labels.paint((70, 5), 3)
    before = user.labels.data.copy()
    for role in reopened:
        viewer.layers[f"twins {role}"].save(str(tmp_path / f"{role}.tif"), plugin=PLUGIN)
    viewer.layers.clear()
    viewer.add_image(twins()[0])
    viewer.open([tmp_path / f"{role}.tif" for role in reopened], plugin=PLUGIN)
    user.press("q")
    np.testing.assert_array_equal(user.labels.data, before)
    user.stroke(2, (30, 80), (30, 100), (50, 100), (50, 80))
    assert user.labels.data[70, 5] == 3
    assert not np.array_equal(user.labels.data, before)
    assert len(viewer.layers) == 3


def test_restoring_offers_each_images_layers_apart_and_keeps_their_kind(
    annotate, viewer, tmp_path, monkeypatch
):
    keeper = enable_autosave(viewer)
    keeper.flush()
    monkeypatch.setattr(keeper, "store", AutosaveStore(tmp_path / "autosave"))
    user = annotate()
    user.scribble_twins()
    viewer.add_image(NUCLEI.image, name="nuclei")
    io.write_labels(path := tmp_path / "found.tif", NUCLEI.truth > 0, kind="objects")
    viewer.open(path, plugin=PLUGIN)[0].paint((5, 5), 1)
    viewer.layers.clear()
    keeper.flush()
    keeper.store.close()
    monkeypatch.setattr(keeper, "store", AutosaveStore(tmp_path / "autosave"))

    offer = user.widget.restore_offer
    offer.list_sessions()
    assert offer.sessions.count() == 2
    for image, names in (
        (NUCLEI.image, {"found"}),
        (twins()[0], {"twins labels", "twins scribbles"}),
    ):
        viewer.layers.clear()
        viewer.add_image(image)
        offer.restore_button.click()
        assert {each.name for each in viewer.layers[1:]} == names
        assert lineage.kind_of(viewer.layers[-1]) == ("objects" if "found" in names else "classes")


@pytest.mark.parametrize("n_axes", [2, 3])
@pytest.mark.parametrize("key", "gun")
def test_snap_and_doubt_work_in_the_3d_view(annotate, viewer, dock, run, key, n_axes):
    image = twins()[0] + np.random.default_rng(0).normal(0, 20, (6, *twins()[0].shape))
    user = annotate(image if n_axes == 3 else image[0])
    run(dock("fcm"))
    user.widget.session.bring_into_view(user.labels)
    user.widget.classes.rename(1, "Ground")
    user.click((3,) * n_axes)  # which leaves the pointer on the canvas
    viewer.mouse_over_canvas = True
    viewer.dims.ndisplay = 3
    for _ in range(2):
        user.press(key)
        assert not user.widget.note.is_warning, user.message
    viewer.dims.ndisplay = 2
    user.press(key)
    assert not user.widget.note.is_warning, user.message
