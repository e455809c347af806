"""The labels of all of a slide: showing, measuring, correcting and saving them."""

from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from skimage.draw import disk

from napari_segscope import io, samples
from napari_segscope.cli import main
from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io.autosave import AutosaveStore
from napari_segscope.study.export.writer import in_memory
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.autosave import enable_autosave
from napari_segscope.widgets.adapters.autosave_copies import copy_of, layer_of
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.adapters.layer_writing import write_layer
from napari_segscope.widgets.adapters.scan_layers import as_layer
from napari_segscope.widgets.base import save_button
from napari_segscope.widgets.base.dock import find_widget
from napari_segscope.widgets.methods import method
from napari_segscope.widgets.model.object_class_tracker import object_class_tracker
from support.hands import Hands

SHAPE = 4400, 4200
PATCH = np.s_[2000:2256, 1900:2156]
BROWN, BLUE = (120, 70, 30), (110, 120, 190)


@pytest.fixture(autouse=True)
def _small_slides(monkeypatch, viewer):
    """The slide of these tests is to count as too large to load."""
    monkeypatch.setattr(lazy, "MOST_IN_A_PLANE", lazy.SLIDE_PIXELS)
    canvas = Hands(viewer).canvas
    canvas.setUpdatesEnabled(False)
    yield
    canvas.setUpdatesEnabled(True)


@pytest.fixture(scope="module")
def slide_file(tmp_path_factory):
    patch = samples.nuclei_phantom().image[:256, :256]
    pixels = np.full(SHAPE, np.percentile(patch, 20), patch.dtype)
    pixels[PATCH] = patch
    path = tmp_path_factory.mktemp("slides") / "slide.tif"
    with tifffile.TiffWriter(path) as file:
        for step in (1, 4):
            file.write(
                pixels[::step, ::step],
                tile=(256, 256),
                compression="zlib",
                resolution=(2e4 / step,) * 2,
                resolutionunit="centimeter",
                subifds=1 if step == 1 else None,
                subfiletype=int(step > 1),
            )
    return path


@pytest.fixture
def image(viewer, slide_file):
    return viewer.open(slide_file, plugin="napari-segscope")[0]


@pytest.fixture
def truth():
    labels = np.zeros(SHAPE, np.uint8)
    labels[PATCH] = samples.nuclei_phantom().truth[:256, :256]
    labels[100:110, 100:110] = 255
    return labels


@pytest.fixture
def whole(viewer, image, slide_file, truth, tmp_path):
    io.write_labels(tmp_path / "slide_labels.zarr", truth, like=io.read(slide_file))
    [layer] = viewer.open(tmp_path / "slide_labels.zarr", plugin="napari-segscope")
    corners = np.array([(1999.5, 1899.5), (2255.5, 2155.5)])
    viewer.add_shapes([corners], scale=image.scale, units=image.units)
    viewer.layers.selection.active = layer
    return layer


def correct(copy, truth):
    """Delete one object and add one in the copy, and do the same to the truth."""
    copy.data_setitem(np.nonzero(copy.data == 3), 0)
    truth[truth == 3] = 0
    free = tuple(at[:5] for at in np.nonzero(copy.data == 0))
    copy.data_setitem(free, int(copy.data.max()) + 1)
    corrected = truth.astype(int)
    corrected[PATCH][free] = 256
    return corrected


def test_nuclei_in_all_of_it_show_as_a_pyramid_and_are_measured(image, take, run, settled):
    nuclei = take("Find nuclei in all of it")
    run(nuclei)
    layer = nuclei.output.layer
    assert layer.multiscale
    assert layers.has_same_placement(layer, image)
    assert all(map(lazy.is_lazy, layer.data))
    found = np.asarray(layer.data[0][PATCH])
    assert len(np.unique(found)) > 20
    table = settled(take("Measure").table).frame
    assert table["count"].sum() == np.count_nonzero(layer.data[0])


def test_classes_of_all_of_it_show_as_a_pyramid(image, dock, run):
    widget = dock("threshold")
    run(widget)
    layer = widget.output.layer
    assert layer.multiscale
    ids, counts = np.unique(np.asarray(layer.data[0]), return_counts=True)
    assert widget.table.frame["count"].tolist() == counts[ids > 0].tolist()


def test_the_time_shown_includes_labelling_the_tiles(image, dock, run, monkeypatch):
    clock = SimpleNamespace(seconds=0)
    write_labels = io.write_labels

    def write_slowly(*arguments):
        clock.seconds += 90
        write_labels(*arguments)

    monkeypatch.setattr(method, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    monkeypatch.setattr(io, "write_labels", write_slowly)
    assert "Took 90.00 s." in run(dock("threshold"))


def test_corrections_go_back_and_are_saved_over_the_open_file(whole, truth, take, settled, viewer):
    annotate = settled(take("Correct a region"))
    corrected = correct(annotate.session.labels, truth)
    annotate.region_bar.buttons["Put back"].click()
    assert annotate.session.labels is whole
    assert whole.visible
    np.testing.assert_array_equal(whole.data[0], corrected)
    np.testing.assert_array_equal(whole.data[1], corrected[::2, ::2])
    # The new label needs a wider type than the file had, which the layer was reading.
    path = save_button.proposed_path(viewer, whole)
    for _ in range(2):
        write_layer(path, whole, list(viewer.layers))
        np.testing.assert_array_equal(io.read(path).data, corrected)
    np.testing.assert_array_equal(whole.data[0], corrected)


def test_saving_takes_corrections_along_that_were_not_put_back(
    whole, truth, take, settled, viewer, monkeypatch, tmp_path
):
    corrected = correct(settled(take("Correct a region")).session.labels, truth)
    monkeypatch.setattr(save_button, "choose_file_to_save", lambda *_, **__: tmp_path / "new.zarr")
    save_button.ask_to_save_layer(None, viewer, whole)
    np.testing.assert_array_equal(io.read(tmp_path / "new.zarr").data, corrected)


def test_naparis_own_save_takes_them_along_too(whole, truth, take, settled, tmp_path):
    corrected = correct(settled(take("Correct a region")).session.labels, truth)
    whole.save(str(tmp_path / "new.zarr"), plugin="napari-segscope")
    np.testing.assert_array_equal(io.read(tmp_path / "new.zarr").data, corrected)


@pytest.fixture
def keeper(viewer, tmp_path, monkeypatch):
    """The window's autosave, with a store that holds no other test's copies."""
    keeper = enable_autosave(viewer)
    keeper.flush()
    monkeypatch.setattr(keeper, "store", AutosaveStore(tmp_path / "autosave"))
    return keeper


def test_a_save_over_the_open_file_leaves_nothing_to_restore(
    keeper, whole, truth, take, settled, tmp_path
):
    correct(settled(take("Correct a region")).session.labels, truth)
    take("Put the corrections back")
    keeper.flush()
    assert len(list(keeper.store.folder.glob("*.npz"))) == 2
    whole.save(str(tmp_path / "slide_labels.zarr"), plugin="napari-segscope")
    keeper.flush()
    assert not list(keeper.store.folder.glob("*.npz"))


def test_the_autosave_brings_back_all_of_the_corrected_labels(keeper, whole, truth, take, settled):
    corrected = correct(settled(take("Correct a region")).session.labels, truth)
    take("Put the corrections back")
    keeper.flush()
    keeper.store.close()
    later = AutosaveStore(keeper.store.root)
    copies = [copy for each in later.leftovers() for copy in later.adopt(each)[0].values()]
    [kept] = [each for each in copies if each.description["name"] == whole.name]
    # The restored labels may be closed unsaved in their turn.
    for layer in (layer_of(kept), layer_of(copy_of(layer_of(kept)))):
        np.testing.assert_array_equal(layer.data[0], corrected)
        np.testing.assert_array_equal(layer.data[2], corrected[::4, ::4])


@pytest.fixture
def scored(viewer, tmp_path):
    """A batch's labels of a slide with three blue nuclei, a brown one, and one that it missed."""
    pixels, labels = np.full((*SHAPE, 3), 240, np.uint8), np.zeros(SHAPE, np.uint8)
    nuclei = (100, BLUE), (200, BLUE), (300, BROWN), (2300, BLUE)
    for label, (left, colour) in enumerate(nuclei, 1):
        pixels[disk((100, left), 10)], labels[disk((100, left), 10)] = colour, label
    pixels[disk((200, 200), 2)] = BROWN
    tifffile.imwrite(path := tmp_path / "ki67.tif", pixels, tile=(256, 256), compression="zlib")
    options = ["--size", "20", "--dab-threshold", "0.25", "--out", str(tmp_path / "results")]
    main(["segment", "nuclei", str(path), *options])
    # The batch is run for its record, and its labels give way to ones that are known.
    output = tmp_path / "results" / "ki67_labels.zarr"
    calls = {1: "Negative", 2: "Negative", 3: "Positive", 4: "Negative"}
    io.write_labels(output, labels, classes=calls, kind="objects")
    viewer.open(path, plugin="napari-segscope")
    [layer] = viewer.open(output, plugin="napari-segscope")
    viewer.add_shapes([np.array([(0, 0), (400, 400)])])
    viewer.scene.camera.center = 200, 200
    viewer.layers.selection.active = layer
    return layer


def test_a_scored_slide_keeps_its_index_and_classes_through_a_correction(
    scored, take, settled, viewer
):
    measure = take("Measure")
    settled(measure.table)
    assert measure.counts.frame["percent_positive"].tolist() == [25]
    copy = settled(take("Correct a region")).session.labels
    copy.data_setitem(disk((200, 200), 2), int(copy.data.max()) + 1)
    take("Put the corrections back")
    assert sorted(class_names(scored).values()) == ["Negative"] * 3 + ["Positive"] * 2
    assert class_names(scored)[int(scored.data[0][200, 200])] == "Positive"
    copy = settled(take("Correct a region")).session.labels
    clicked = int(copy.data[100, 100])
    object_class_tracker(viewer).click(copy, lambda old: old.clicked(copy.data, clicked, "tumour"))
    take("Put the corrections back")
    assert class_names(scored)[clicked] == "tumour: Negative"
    assert class_names(scored)[int(scored.data[0][100, 2300])] == "Negative"


def test_the_next_region_has_the_corrections_of_the_last(whole, truth, take, settled, viewer):
    annotate = settled(take("Correct a region"))
    corrected = correct(annotate.session.labels, truth)
    viewer.layers["Shapes"].add_rectangles(np.array([(1899.5, 1799.5), (2199.5, 2099.5)]))
    annotate.region_bar.buttons["Work on a region"].click()
    np.testing.assert_array_equal(annotate.session.labels.data, corrected[1900:2200, 1800:2100])


def test_start_puts_back_classes_with_their_names(
    viewer, image, slide_file, take, settled, tmp_path
):
    labels = np.zeros(SHAPE, np.uint8)
    labels[:2100] = 1
    path = tmp_path / "slide_classes.zarr"
    io.write_labels(path, labels, like=io.read(slide_file), classes={1: "Tumour"})
    [whole] = viewer.open(path, plugin="napari-segscope")
    viewer.scene.camera.zoom = 8
    copy = settled(take("Correct a region")).session.labels
    copy.features = {"index": [1, 2], "name": ["Tumour", "Stroma"]}
    copy.data_setitem((np.array([0, 1]), np.array([0, 1])), 2)
    take("Put the corrections back")
    assert np.count_nonzero(np.asarray(whole.data[0]) == 2) == 2
    assert class_names(whole) == {1: "Tumour", 2: "Stroma"}


def test_corrections_go_back_into_labels_in_memory_as_one_undo_step(
    viewer, image, truth, take, settled
):
    whole = viewer.add_labels(truth.astype(np.uint16), **layers.placement(image))
    before = whole.data.copy()
    corners = np.array([(1999.5, 1899.5), (2255.5, 2155.5)])
    viewer.add_shapes([corners], scale=image.scale, units=image.units)
    viewer.layers.selection.active = whole
    corrected = correct(settled(take("Correct a region")).session.labels, truth)
    take("Put the corrections back")
    np.testing.assert_array_equal(whole.data, corrected)
    whole.undo()
    np.testing.assert_array_equal(whole.data, before)


def test_only_zarr_takes_them(whole, viewer, tmp_path):
    with pytest.raises(SegscopeError, match=r"save it as \.zarr"):
        write_layer(tmp_path / "labels.tif", whole, list(viewer.layers))


def test_labels_without_levels_are_given_some(slide_file, truth):
    labels = lazy.lazy_array(truth.__getitem__, SHAPE, truth.dtype, (512, 512))
    levels, options, _ = as_layer(io.read(slide_file).with_labels(labels), None)
    assert options["multiscale"]
    np.testing.assert_array_equal(levels[-1], truth[::8, ::8])


def review_of(dock, settled, slide_file, folder):
    review = dock("review")
    review.images.paths = [slide_file.parent]
    review.folder.paths = [folder]
    review.run_bar.button.click()
    return settled(review)


def test_review_shows_the_stored_pyramid_and_takes_a_verdict(
    viewer, dock, settled, slide_file, truth, tmp_path
):
    path = tmp_path / "slide_labels.zarr"
    io.write_labels(path, truth, like=io.read(slide_file))
    review = review_of(dock, settled, slide_file, tmp_path)
    editor = review.session.editor
    assert editor.labels.multiscale
    assert len(editor.case.labels.levels) == len(io.read(path).levels)
    n_layers = len(viewer.layers)
    annotate = find_widget(viewer, "annotate")
    annotate.region_bar.buttons["Work on a region"].click()
    assert "Review only judges" in annotate.note.text()
    assert len(viewer.layers) == n_layers
    review.judge("accepted")
    settled(review)
    assert editor.case.verdict.status == "accepted"
    np.testing.assert_array_equal(io.read(path).data, truth)


def test_review_makes_no_blank_labels_for_it(viewer, dock, settled, slide_file, tmp_path):
    review = review_of(dock, settled, slide_file, tmp_path)
    assert "too large to label whole" in review.note.text()
    assert not viewer.layers


def test_an_export_does_not_load_it(slide_file):
    with pytest.raises(SegscopeError, match="whole slide is too large"):
        in_memory(io.read(slide_file).data)
