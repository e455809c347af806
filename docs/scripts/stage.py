"""What the screenshot scripts share. `python -m docs.scripts` runs every `shot_*` function."""

import time
from contextlib import contextmanager
from pathlib import Path

import napari
from napari.qt import get_qapp

IMAGES = Path(__file__).parent.parent / "images"


@contextmanager
def window(theme="dark", size=(1280, 800)):
    viewer = napari.Viewer(show=False)
    viewer.theme = theme
    viewer.show()
    viewer.window.resize(*size)
    try:
        yield viewer
    finally:
        viewer.close()


def wait(busy=lambda: False, settle=0.3):
    """Process events until `busy()` is false and the window has settled."""
    settled = time.monotonic() + settle
    while time.monotonic() < settled or busy():
        get_qapp().processEvents()
        time.sleep(0.005)
        if busy():
            settled = time.monotonic() + settle


def press_run(widget):
    widget.run_bar.button.click()
    wait(lambda: widget.run_bar.worker.busy)


def press_run_twice(widget):
    """Run again before showing a time, since the first run's includes loading the kernels."""
    press_run(widget)
    press_run(widget)


def wait_for_layout():
    # On a slow machine, one repaint can use up a wait, and nested layouts need several passes.
    for _ in range(5):
        wait()


def shoot(viewer, name, folder=IMAGES):
    """Save the whole window as NAME.png."""
    viewer.reset_view()
    wait_for_layout()
    viewer.screenshot(str(Path(folder) / f"{name}.png"), canvas_only=False, flash=False)
