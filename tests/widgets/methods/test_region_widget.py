import numpy as np

from napari_segscope.segment import region_fcm
from napari_segscope.segment.hmrf import model
from napari_segscope.widgets.adapters.record import REPORT
from tests.scenes import scene

IMAGE = np.kron([[0, 200, 0, 90], [200, 90, 200, 0]], np.ones((14, 15)))


def test_the_slider_moves_through_the_merges(viewer, dock, run, monkeypatch):
    viewer.add_image(IMAGE, name="patches")
    widget = dock("region_fcm")
    run(widget)
    assert widget.slider.isHidden()
    widget.form["n_regions"].value = 3
    run(widget)
    assert (widget.slider.minimum(), widget.slider.value(), widget.slider.maximum()) == (1, 3, 8)

    expected, layer = region_fcm(IMAGE, n_regions=6).labels, widget.output.layer
    monkeypatch.setattr(model.FieldModel, "_fit", None)
    widget.slider.setValue(6)
    np.testing.assert_array_equal(layer.data, expected)
    assert len(viewer.layers) == 2
    assert len(widget.table.frame) == widget.form["n_regions"].value == 6
    assert "n_regions=6" in layer.metadata[REPORT]["python"]

    layer.paint((2, 2), 77)
    widget.slider.setValue(2)
    assert layer.data[2, 2] == 77
    assert widget.output.layer.data.max() == 2
    assert "Your edits stay" in widget.note.text()

    viewer.layers.remove("patches")
    assert widget.slider.isHidden()


def test_presets_and_a_superpixel_layer(viewer, dock, run):
    image, truth = scene(noise=30)
    viewer.add_image(image)
    superpixels = viewer.add_labels(truth)
    widget = dock("region_fcm")
    widget.form["preset"].value = "photograph"
    assert widget.form["dominance"].native.placeholderText() == "preset: 0.85"
    widget.form["superpixels"].value = superpixels
    run(widget)
    expected = region_fcm(image, preset="photograph", superpixels=truth)
    np.testing.assert_array_equal(widget.output.layer.data, expected.labels)

    widget.form["superpixels"].value = viewer.add_labels(truth[:30])
    assert "30 x 56" in run(widget, fails=True)
