"""What a person waits for. These open a window, so they need a display or xvfb-run."""

import os
import subprocess
import sys
import time
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import datasets
from benchmarks.harness import table

_START_UP = """
import napari, os
from napari.qt import get_qapp
viewer = napari.Viewer()
get_qapp().processEvents()
print(flush=True)
if os.getenv("DEMO"):
    from napari_segscope.widgets import demo
    demo.set_up(viewer).finished.connect(lambda: (print(flush=True), os._exit(0)))
    napari.run()
os._exit(0)
"""


def _wait(busy):
    from napari.qt import get_qapp

    while get_qapp().processEvents() or busy():
        time.sleep(0.0002)


@table(timed=True)
def preview():
    """Live preview of `tissue` while scrolling through BrainWeb.

    Median milliseconds over 20 slices with 9% noise, in a 1280 x 800 window with software OpenGL.
    "napari" steps to the next slice and draws it with a finished Labels layer. "Scrolling" is
    that same step with the preview on. "Preview" is the further time until its labels are drawn;
    the target is at most 3 times napari's.
    """
    import napari

    from napari_segscope import segment
    from napari_segscope.widgets.dock import open_widget

    image = np.ascontiguousarray(datasets.brainweb(9)[0])
    viewer = napari.Viewer()
    viewer.window.resize(1280, 800)
    viewer.add_image(image)
    widget = open_widget(viewer, "tissue")
    finished = segment.tissue(image).labels

    def scroll(axis):
        for index in range(70, 90):
            start = time.perf_counter()
            viewer.dims.set_current_step(axis, index)
            _wait(lambda: False)
            stepped = time.perf_counter()
            _wait(lambda: widget.preview.busy)
            _wait(lambda: False)
            yield 1000 * (stepped - start), 1000 * (time.perf_counter() - stepped)

    for axis, plane in enumerate(["sagittal", "coronal", "axial"]):
        viewer.dims.order = tuple(np.roll([0, 1, 2], -axis))
        layer = viewer.add_labels(finished)
        drawing = median(step for step, _ in scroll(axis))
        viewer.layers.remove(layer)
        widget.preview.switch.value = True
        _wait(lambda: widget.preview.busy)
        scrolling, cost = map(median, zip(*scroll(axis), strict=True))
        shown, full = (
            each.take(range(70, 90), axis) for each in (widget.preview.layer.data, finished)
        )
        widget.preview.switch.value = False
        yield {
            "Plane": plane,
            "napari": drawing,
            "Scrolling": scrolling,
            "Preview": cost,
            "Times napari": cost / drawing,
            "Same as the full run": float((shown == full)[full > 0].mean()),
        }
    viewer.close()


def _launch(**variables):
    """Seconds from starting Python to the window, and from the window to the demo's scores."""
    environment = os.environ | {"NAPARI_CONFIG": ""} | variables
    marks = [time.perf_counter()]
    command = [sys.executable, "-c", _START_UP]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        marks += [time.perf_counter() for _ in process.stdout]
    return np.diff(marks)


@table(timed=True)
def first_run():
    """The demo's first result after installing.

    Seconds until napari's empty window is up, and from there until the phantom is generated,
    segmented and scored. The target with an empty numba cache is twice napari's start-up.
    """
    _launch()
    with TemporaryDirectory() as cache:
        for state in ("empty", "filled"):
            window, result = _launch(DEMO="1", NUMBA_CACHE_DIR=cache)
            yield {
                "numba cache": state,
                "napari start-up": window,
                "Then the result": result,
                "Times start-up": result / window,
                "Both, times start-up": (window + result) / window,
            }
