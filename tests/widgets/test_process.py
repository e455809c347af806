"""Faults that would take the whole process down, so they get a process of their own."""

import os
import subprocess
import sys

SCRIPT = """
import napari, numpy as np
from napari.qt import get_qapp
from napari_segscope.widgets.base.dock import open_widget

random = np.random.default_rng(0)
viewer = napari.Viewer()
viewer.add_image(random.random((40, 96, 96)))
viewer.add_labels(random.integers(0, 100_000, (40, 96, 96), np.int32))
widget = open_widget(viewer, "kmeans")
runs = []

def again_and_again(call):
    while True:
        runs.append(call.run().classes)

widget.compute = again_and_again
widget.run()
steps = 0
while steps < 20:
    viewer.dims.set_current_step(0, steps)
    get_qapp().processEvents()
    assert widget.run_bar.worker.busy, widget.note.text()
    steps += bool(runs)
viewer.close()
get_qapp().processEvents()
assert not widget.run_bar.worker.busy
"""


def test_scrolling_int32_labels_under_workqueue_and_closing_the_viewer_during_a_run(tmp_path):
    variables = {"NUMBA_THREADING_LAYER": "workqueue", "XDG_DATA_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
