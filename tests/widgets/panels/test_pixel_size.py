import numpy as np

from napari_segscope.widgets import scan_of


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
