"""A Shapes layer, or what is in view, as the place to work in."""

from functools import partial

import numpy as np
import pytest
from skimage.draw import disk

from napari_segscope import catalog, io, samples, segment
from napari_segscope.widgets import scan_of
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.layer_writing import write_layer
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.shape_regions import IN_VIEW
from napari_segscope.widgets.base.dock import find_widget
from napari_segscope.widgets.files import open_path
from napari_segscope.widgets.model.object_class_tracker import object_class_tracker
from napari_segscope.widgets.start.offers import offers
from napari_segscope.widgets.start.viewer_state import find_focused_layers
from support.hands import Hands

BOX = 10, 20, 130, 180
# An image is known again by a square of this many pixels from its middle, which lies in two chunks.
FINGERPRINT = 2 * 256**2


def run_in(dock, run, name, image, mask, **options):
    widget = dock(name)
    widget.choose_layers(image=image, mask=mask)
    return widget, run(widget, **options)


@pytest.mark.parametrize("name", [each.name for each in catalog.METHODS if each.name != "tissue"])
def test_every_method_reads_only_the_box_and_labels_it_in_place(slide, dock, run, name):
    shapes = slide.draw(BOX)
    slide.reads.clear()
    widget, _ = run_in(dock, run, name, slide.layer, shapes)
    labels = widget.output.layer
    assert slide.n_read <= 120 * 160 + FINGERPRINT
    assert slide.corner_of(labels) == [10, 20]
    assert labels.units == slide.layer.units
    alone = catalog.method(name).function(slide.patch[10:130, 20:180], spacing=(5e-4, 5e-4))
    np.testing.assert_array_equal(labels.data, alone.labels)


def test_regions_far_apart_have_a_row_each_which_follows_edits(slide, dock, run, settled):
    shapes = slide.draw(BOX, (9000, 9000, 9100, 9100), features={"name": ["Edge", "Core"]})
    slide.reads.clear()
    widget, _ = run_in(dock, run, "nuclei", slide.layer, shapes)
    assert slide.n_read <= 120 * 160 + 100**2 + FINGERPRINT
    first, second = (slide.viewer.layers[f"slide region {number} nuclei"] for number in (1, 2))
    counts = [len(np.unique(each.data)) - 1 for each in (first, second)]
    table = settled(widget.region_table).frame
    areas = np.array([120 * 160, 100**2]) * 0.0005**2
    assert table["name"].tolist() == ["Edge", "Core"]
    assert table["objects"].tolist() == counts
    np.testing.assert_allclose(table["area (mm²)"], areas)
    np.testing.assert_allclose(table["objects per mm²"], counts / areas)
    second.data_setitem(np.nonzero(second.data == 1), 0)
    assert settled(widget.region_table).frame["objects"].tolist() == [counts[0], counts[1] - 1]


def test_the_stain_is_scored_in_all_regions_of_a_run(viewer, dock, run, settled):
    pixels = np.full((3000, 3000, 3), 240, np.uint8)
    for corner, n_brown in ((0, 1), (2700, 3)):
        for index in range(4):
            colour = (120, 70, 30) if index < n_brown else (110, 120, 190)
            pixels[disk((corner + 100, corner + 50 * (index + 1)), 10)] = colour
    image = viewer.add_image(pixels)
    shapes = viewer.add_shapes([np.array([(at, at), (at + 280, at + 280)]) for at in (0, 2700)])
    run_in(dock, run, "nuclei", image, shapes)
    measure = dock("measure")
    measure.stain.set_scoring(True)
    settled(object_class_tracker(viewer), measure.region_table)
    assert measure.region_table.frame["percent_positive"].tolist() == [25, 75]


def test_labels_are_not_named_after_a_region_that_is_off_the_image(slide, dock, run):
    off = -90_000, -90_000, -89_000, -89_000
    widget, _ = run_in(dock, run, "threshold", slide.layer, slide.draw(off, BOX))
    assert widget.output.layer.name.startswith("slide region 2 ")


def test_running_again_replaces_the_labels_of_a_region(slide, dock, run):
    widget, _ = run_in(dock, run, "threshold", slide.layer, slide.draw(BOX))
    names = [each.name for each in slide.viewer.layers]
    run(widget)
    assert [each.name for each in slide.viewer.layers] == names


def test_nothing_outside_an_ellipse_is_labelled_or_counted(slide, dock, run, settled):
    corner = slide.layer.data_to_world(slide.corner - 0.5)
    square = np.array([(0, 0), (0, 100), (100, 100), (100, 0)]) + corner
    shapes = slide.viewer.add_shapes([square], shape_type="ellipse", units="um")
    widget, _ = run_in(dock, run, "kmeans", slide.layer, shapes)
    distance = np.hypot(*(np.indices((200, 200)) - 99.5))
    assert not widget.output.layer.data[distance > 100].any()
    [area] = settled(widget.region_table).frame["area (mm²)"]
    assert area == pytest.approx(np.pi * 0.05**2, rel=0.002)


def test_the_preview_shows_the_nuclei_in_view_and_follows_the_camera(slide, dock, settled):
    widget = dock("nuclei")
    widget.preview.switch.value = True
    settled(widget.preview)
    assert "zoom in" in widget.note.text()
    for centre in ((128, 128), (5000, 3000)):
        slide.look_at(*centre)
        layer = settled(widget.preview).layer
        middle = np.add(slide.corner_of(layer), np.divide(layer.data.shape, 2))
        np.testing.assert_allclose(middle, centre, atol=2)
        np.testing.assert_allclose(layer.data.shape, np.divide(slide.viewer.canvas.size, 4), atol=2)
        assert layer.data.max() > 3


@pytest.mark.parametrize(
    ("name", "box", "said"),
    [
        ("nuclei", (-30_000, 0, -25_000, 100), "lies off 'slide'"),
        ("slic", (0, 0, 9000, 9000), "9000 x 9000 pixels, and SLIC cannot work tile by tile"),
        ("slic", None, f'choose a Shapes layer or "{IN_VIEW}"'),
    ],
)
def test_a_region_that_cannot_be_worked_on_gets_a_sentence(slide, dock, run, name, box, said):
    shapes = box and slide.draw(box)
    slide.reads.clear()
    _, message = run_in(dock, run, name, slide.layer, shapes, fails=True)
    assert said in message
    assert slide.n_read <= FINGERPRINT


def test_an_empty_layer_and_a_view_beside_the_image_get_a_sentence(slide, dock, run):
    _, message = run_in(dock, run, "nuclei", slide.layer, slide.viewer.add_shapes(), fails=True)
    assert "holds no region" in message
    slide.look_at(-40_000, 0)
    _, message = run_in(dock, run, "nuclei", slide.layer, IN_VIEW, fails=True)
    assert "No part of 'slide' is in view" in message


@pytest.mark.parametrize("shape", [(60, 90), (5, 60, 90)])
def test_a_small_image_keeps_its_grid_and_python_gives_the_same(viewer, dock, run, shape):
    pixels = np.random.default_rng(0).normal(size=shape) + 5 * (np.arange(90) % 20 < 10)
    image = viewer.add_image(pixels, scale=(3, 2, 2)[-len(shape) :])
    shapes = viewer.add_shapes([np.array([(19, 39), (79, 119)])])
    widget, _ = run_in(dock, run, "threshold", image, shapes)
    mask = np.zeros(shape, bool)
    mask[..., 10:40, 20:60] = True
    labels = widget.output.layer
    np.testing.assert_array_equal(labels.data, segment.threshold(pixels, mask=mask).labels)
    corners = [(9.5, 19.5), (9.5, 59.5), (39.5, 59.5), (39.5, 19.5)]
    np.testing.assert_array_equal(scan_of([corners], like=image).data, mask)
    code = record_of(labels).report["python"]
    assert "scan_of([[[" in code


def test_the_labels_of_a_region_on_a_scan_fit_its_file(viewer, dock, run, tmp_path):
    affine = np.diag([-2.0, 1.0, 3.0, 1.0])
    scan = io.Scan.placed(np.random.default_rng(0).normal(size=(30, 40, 6)), affine)
    io.write_image(tmp_path / "scan.nii", scan)
    [image] = viewer.open(tmp_path / "scan.nii", plugin="napari-segscope")
    corners = [(2, 4.5, 4.5), (2, 4.5, 14.5), (2, 24.5, 14.5), (2, 24.5, 4.5)]
    shapes = viewer.add_shapes([np.array([image.data_to_world(at) for at in corners])], units="mm")
    widget, _ = run_in(dock, run, "kmeans", image, shapes)
    assert widget.output.layer.data[:, 5:25, 5:15].all()
    write_layer(tmp_path / "labels.nii", widget.output.layer, list(viewer.layers))
    saved = io.read(tmp_path / "labels.nii")
    np.testing.assert_allclose(saved.affine, affine)
    assert saved.data.shape == (30, 40, 6)
    assert np.count_nonzero(saved.data) == 6 * 20 * 10


@pytest.mark.parametrize("ending", [".tif", ".png", ".zarr", ".nii.gz"])
def test_saved_labels_reopen_in_place(slide, dock, run, qtbot, settled, tmp_path, ending):
    stack = slide.viewer.layers
    widget, _ = run_in(dock, run, "nuclei", slide.layer, slide.draw(BOX))
    write_layer(tmp_path / f"found{ending}", widget.output.layer, list(stack))
    n_nuclei = len(widget.table.frame)
    for layer in list(stack)[1:]:
        stack.remove(layer)
    open_path(slide.viewer, tmp_path / f"found{ending}")
    labels = stack["found"]
    qtbot.waitUntil(lambda: lineage.image_of(labels, stack) is not None)
    np.testing.assert_array_equal(lineage.image_of(labels, stack).data, slide.patch[10:130, 20:180])
    # NIfTI holds millimetres, which napari converts.
    micrometres = (1 * labels.units[0]).to("um").magnitude
    corner = slide.layer.world_to_data(labels.translate * micrometres)
    np.testing.assert_allclose(corner - slide.corner, [10, 20], atol=0.01)
    assert len(settled(dock("measure").table).frame) == n_nuclei


@pytest.mark.parametrize("is_drawn", [False, True])
def test_no_offer_of_start_reads_or_allocates_the_slide(slide, dock, qtbot, is_drawn):
    viewer, start = slide.viewer, dock("start")
    if is_drawn:
        slide.draw(BOX)
    slide.look_at(70, 100)
    given = list(viewer.layers)
    found = offers(start.viewer_state(find_focused_layers(viewer)))
    assert len(found) == 5
    for offer in found:
        viewer.layers.selection.active = given[-1]
        start.take(offer)
        qtbot.wait(50)
        assert not start.note.is_warning, start.note.text()
        for layer in [each for each in viewer.layers if each not in given]:
            assert np.size(layer.data) < 10**6
            viewer.layers.remove(layer)
    assert slide.n_read < 10**7


def test_too_much_in_view_for_annotating_gets_a_sentence(slide, take):
    assert "zoom in, or draw a smaller one" in take("Teach a classifier", fails=True)
    assert len(slide.viewer.layers) == 1


def test_a_region_is_drawn_labelled_and_measured_from_start(slide, take, run, settled):
    slide.look_at(70, 100)
    take("Draw a region")
    Hands(slide.viewer).drag(*(slide.corner + each for each in ((30, 60), (50, 80), (110, 140))))
    nuclei = take("Find nuclei in the regions")
    run(nuclei)
    np.testing.assert_allclose(nuclei.output.layer.data.shape, (80, 80), atol=1)
    measure = take("Measure")
    settled(measure.table, measure.region_table)
    assert measure.region_table.frame["objects"].tolist() == [len(measure.table.frame)]


def test_a_classifier_taught_on_a_region_labels_another(slide, take, run, settled):
    truth = samples.nuclei_phantom().truth > 0
    slide.draw((0, 0, 120, 120))
    annotate = settled(take("Teach a classifier"))
    is_stroke = np.zeros((120, 120), bool)
    is_stroke[::12] = True
    where = np.nonzero(is_stroke)
    annotate.session.scribbles.data_setitem(where, truth[where] + 1)
    settled(annotate)
    classify = take("Label all of it")
    assert classify.form["image"].value is slide.layer
    classify.choose_layers(mask=slide.draw((120, 120, 240, 240)))
    run(classify)
    assert np.mean((classify.output.layer.data > 0) == truth[120:240, 120:240]) > 0.9


def test_start_offers_the_regions_of_a_small_image(viewer, take, run, settled):
    viewer.add_image(samples.nuclei_phantom().image)
    viewer.add_shapes([np.array([(9.5, 19.5), (129.5, 179.5)])])
    nuclei = take("Find nuclei in the regions")
    run(nuclei)
    assert settled(nuclei.region_table).frame["area (pixels)"].tolist() == [120 * 160]


def test_the_network_is_taught_on_a_region(slide, take, run, settled, monkeypatch, tmp_path):
    pytest.importorskip("torch")
    monkeypatch.setattr(segment, "train_objects", partial(segment.train_objects, steps=2))
    slide.draw((0, 0, 256, 256))
    run(take("Find nuclei in the regions"))
    annotate = settled(take("Correct by hand"))
    annotate.region_bar.teach(tmp_path / "own.segmodel")
    settled(annotate)
    assert "It learnt from 1 region" in annotate.note.text()
    objects = find_widget(slide.viewer, "objects")
    slide.look_at(3000, 3000)
    run(objects)
    assert record_of(objects.output.layer).provenance.step.parameters["model"] is not None
    assert min(slide.corner_of(objects.output.layer)) > 2800
    assert objects.output.layer.data.max() > 3
