"""A region of a slide against an image of its size. This needs a display or xvfb-run."""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import slides
from benchmarks.harness import seconds, table
from napari_segscope import catalog, io

_SLIDE_SIDE = 10_000
_SIDE = 1000
# From here the region lies across nine of the file's tiles, which is the most that it can.
_START = 5100
_METHODS = "nuclei", "slic", "kmeans", "threshold"


def _run(widget):
    """Press Run, and wait for the labels and their tables."""
    from napari.qt import get_qapp

    widget.run_bar.button.click()
    while widget.run_bar.worker.busy or widget.region_table.busy:
        get_qapp().processEvents()
        time.sleep(0.002)
    # The labels have yet to be drawn, and a repaint can ask for another.
    for _ in range(3):
        get_qapp().processEvents()
    assert not widget.note.is_warning, widget.note.text()


def _seconds_in_widget(viewer, name, image, mask):
    """Each run starts without the layers of the last, so that the region is read again."""
    from napari.qt import get_qapp

    from napari_segscope.widgets.base.dock import open_widget

    widget = open_widget(viewer, name)
    given = list(viewer.layers)
    times = []
    for _ in range(4):
        widget.choose_layers(image=image, mask=mask)
        get_qapp().processEvents()
        times.append(seconds(partial(_run, widget), repeats=1, warm=False))
        for layer in [each for each in viewer.layers if each not in given]:
            viewer.layers.remove(layer)
    viewer.window.remove_dock_widget(widget.native)
    return min(times[1:])


def _row(name, way, on_image, on_region):
    return {
        "Method": name,
        "As a": way,
        "Image, s": on_image,
        "Region, s": on_region,
        "Times": on_region / on_image,
    }


@table(timed=True)
def region():
    """A region of a slide against an image in memory.

    Both have 1000 x 1000 pixels, and the slide has 100 million. A widget's time runs until the
    labels and tables show, with software OpenGL.
    """
    import napari

    from napari_segscope.widgets.files import open_path

    box = np.s_[_START : _START + _SIDE, _START : _START + _SIDE]
    with TemporaryDirectory() as folder:
        path = Path(folder, "slide.tif")
        slides.write_slide(path, _SLIDE_SIDE)
        slide = io.read(path).data
        pixels = np.asarray(slide[box])
        for name in _METHODS:
            method = catalog.method(name).function
            on_image = seconds(lambda method=method: method(pixels).labels, repeats=3)
            on_region = seconds(lambda method=method: method(slide[box]).labels, repeats=3)
            yield _row(name, "function", on_image, on_region)

        viewer = napari.Viewer()
        viewer.window.resize(1280, 800)
        image = viewer.add_image(pixels)
        on_image = {name: _seconds_in_widget(viewer, name, image, None) for name in _METHODS}
        viewer.layers.clear()
        open_path(viewer, path)
        [image] = viewer.layers
        corners = np.array([(_START, _START), (_START + _SIDE, _START + _SIDE)]) - 0.5
        shapes = viewer.add_shapes([corners], scale=image.scale, units=image.units)
        viewer.scene.camera.center = image.data_to_world(corners.mean(axis=0))
        viewer.scene.camera.zoom *= _SLIDE_SIDE / _SIDE
        for name in _METHODS:
            on_region = _seconds_in_widget(viewer, name, image, shapes)
            yield _row(name, "widget", on_image[name], on_region)
        viewer.close()
