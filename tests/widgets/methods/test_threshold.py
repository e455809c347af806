import dask.array as da
import numpy as np

from napari_segscope import segment
from napari_segscope.core import lazy
from tests.scenes import scene


def test_every_rule_and_thresholds_by_hand_work_at_the_defaults(viewer, dock, run):
    image, truth = scene()
    viewer.add_image(image)
    widget = dock("threshold")
    for rule in ("otsu", "yen", "li", "triangle"):
        widget.form.set_settings({"rule": rule})
        assert segment.threshold(image, rule=rule).summary in run(widget)
    widget.form.set_settings({"thresholds": (80, 160.5)})
    assert "Thresholds at 80, 160.5." in run(widget)
    np.testing.assert_array_equal(viewer.layers[-1].data, truth)


def test_a_large_lazy_image_gets_lazy_labels(viewer, dock, run, monkeypatch):
    monkeypatch.setattr(lazy, "TILE_VALUES", 2**9)
    image, _ = scene()
    viewer.add_image(da.from_array(image, 24))
    run(dock("threshold"))
    assert lazy.is_lazy(viewer.layers[-1].data)
    np.testing.assert_array_equal(viewer.layers[-1].data, segment.threshold(image).labels)
