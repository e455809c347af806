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


OPEN_AND_CLOSE = """
import gc, threading, time
import napari, numpy as np
from napari.qt import get_qapp
from qtpy.QtCore import QEvent, QObject
from qtpy.compat import isalive
from napari_segscope import catalog
from napari_segscope.widgets.base import lifetime
from napari_segscope.widgets.base.dock import open_widget

lifetime.GRACE_MS = 0
viewer = napari.Viewer()
viewer.window._qt_viewer.canvas.native.setUpdatesEnabled(False)
viewer.add_image(np.random.default_rng(0).random((4, 32, 32)))
viewer.add_labels(np.zeros((4, 32, 32), np.uint8))

def settle():
    for _ in range(3):
        get_qapp().processEvents()
        get_qapp().sendPostedEvents(None, QEvent.Type.DeferredDelete)

settle()
gc.collect()
gc.freeze()  # which makes the collections below quick
gc.disable()
left = {}
for entry in catalog.ENTRIES:
    dock = open_widget(viewer, entry.name).native.parentWidget()
    dock.title.close_button.click()
    del dock
    settle()
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    gc.set_debug(0)
    living = {type(e).__name__ for e in gc.garbage if isinstance(e, QObject) and isalive(e)}
    left |= {entry.name: living} if living else {}
    gc.garbage.clear()
    (collector := threading.Thread(target=gc.collect)).start()
    collector.join()
assert not left, f"left to the collector: {left}"
assert not lifetime._held
viewer.close()
"""


def test_no_widget_leaves_a_qt_object_for_another_thread_to_collect(tmp_path):
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", OPEN_AND_CLOSE],
        env=os.environ | {"XDG_DATA_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert "another thread" not in done.stderr
