"""What a person waits for. These open a window, so they need a display or xvfb-run."""

import json
import os
import subprocess
import sys
import time
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import table
from support import datasets

_FRESH = {"NAPARI_CONFIG": "", "SEGSCOPE_WARM_UP": "1"}

_NAPARI = """
import napari, os
from napari.qt import get_qapp
viewer = napari.Viewer()
get_qapp().processEvents()
print(flush=True)
os._exit(0)
"""

_DEMO = """
import os
from napari_segscope.warm_up import warm_up
warm_up("tissue", "dice")  # as `segscope demo` begins
from napari.qt import get_qapp
from napari_segscope.widgets import demo

def drawn(*_):
    get_qapp().processEvents()
    print(flush=True)
    os._exit(0)

demo.open_below = drawn
demo.show()
"""


def _wait(busy):
    from napari.qt import get_qapp

    while get_qapp().processEvents() or busy():
        time.sleep(0.0002)


@table(timed=True)
def preview():
    """Live preview of `tissue`.

    Median milliseconds over 20 BrainWeb slices, in a 1280 x 800 window with software OpenGL.
    "napari" steps to the next slice with finished labels, and "Scrolling" with the preview on.
    "Preview" is the further time until its labels are drawn.
    """
    import napari

    from napari_segscope import segment
    from napari_segscope.widgets.base.dock import open_widget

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


def _launch(script, **variables):
    """Seconds from starting Python to each line that the script prints."""
    environment = os.environ | _FRESH | variables
    start, command = time.perf_counter(), [sys.executable, "-c", script]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        return [time.perf_counter() - start for _ in process.stdout]


@table(timed=True)
def first_run():
    """The demo's first result after installing.

    Seconds from starting Python until the labels and table show. `tools/run.py` installs without
    bytecode, which slows every import; a plain `pip install` compiles it.
    """
    with TemporaryDirectory() as scratch:
        as_installed = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": ""}
        compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": scratch}
        _launch(_DEMO, **compiled)
        for bytecode, variables in {"as installed": as_installed, "compiled": compiled}.items():
            alone = min(_launch(_NAPARI, **variables)[0] for _ in range(2))
            for state in ("empty", "filled"):
                (labels,) = _launch(_DEMO, NUMBA_CACHE_DIR=f"{scratch}/{bytecode}", **variables)
                yield {
                    "Bytecode": bytecode,
                    "numba cache": state,
                    "napari alone": alone,
                    "Labels": labels,
                    "Times napari": labels / alone,
                }


@table(timed=True)
def first_results():
    """The first and the second result of each job.

    The numba cache starts empty, and compiling runs in the background for one minute. Seconds count
    from opening the widget until the labels and table show.
    """
    datasets.folder()
    with TemporaryDirectory() as scratch:
        places = {"NUMBA_CACHE_DIR": scratch, "XDG_DATA_HOME": scratch}
        command = [sys.executable, "-m", "benchmarks.newcomer"]
        lines = subprocess.check_output(command, env=os.environ | _FRESH | places).splitlines()
    for job, first, second in map(json.loads, lines):
        yield {"Job": job, "First": first, "Second": second, "Wait": first - second}
