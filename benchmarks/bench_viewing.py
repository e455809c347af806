"""Moving about in a large scan. This opens a window, so it needs a display or xvfb-run."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import table

_SHAPE = 512, 512, 400
_STEPS = 25


def _write_scans(folder):
    from napari_segscope import io

    rng = np.random.default_rng(0)
    x, y, z = np.ogrid[tuple(slice(-1, 1, length * 1j) for length in _SHAPE)]
    body = x.astype(np.float32) ** 2 + y.astype(np.float32) ** 2 < 0.8 - 0.1 * np.float32(z**2)
    labels = ((np.abs(x) < 0.3) & (np.abs(y) < 0.2) & (np.abs(z) < 0.4)).astype(np.uint8)
    affine = np.diag([0.7, 0.7, 1.25, 1])
    for name in ("first", "second"):
        voxels = rng.integers(-30, 30, _SHAPE, np.int16)
        voxels[~body] -= 1000
        scan = io.Scan.placed(voxels, affine)
        io.write_image(folder / f"{name}.nii", scan)
    io.write_labels(folder / "labels.nii", labels, like=scan)


def _milliseconds(change):
    """The median time from a change until all that it causes is drawn."""
    from napari.qt import get_qapp

    times = []
    for step in range(_STEPS):
        for _ in range(10):
            get_qapp().processEvents()
            time.sleep(0.002)
        start = time.perf_counter()
        change(step)
        # A repaint can ask for another.
        for _ in range(3):
            get_qapp().processEvents()
        times.append(1000 * (time.perf_counter() - start))
    return median(times)


@table(timed=True)
def large_scan():
    """Viewing a 512 x 512 x 400 scan with labels.

    Median milliseconds until a change is drawn, in a 1280 x 800 window with software OpenGL.
    "napari" changes the slice without our docks. "Worst" is our slowest time over that.
    """
    import napari

    from napari_segscope.widgets.base.dock import open_widget
    from napari_segscope.widgets.files import open_path
    from napari_segscope.widgets.viewing.state import top_image

    viewer = napari.Viewer()
    viewer.window.resize(1280, 800)

    def change_slice(step):
        viewer.dims.set_current_step(0, 180 + step)

    def change_window(step):
        top_image(viewer.layers).contrast_limits = -160 - step, 240 + step

    def move_crosshair(step):
        viewer.dims.set_current_step((1, 2), (230 + step, 230 + step))

    def napari_alone():
        for widget in list(viewer.window.dock_widgets.values()):
            viewer.window.remove_dock_widget(widget.native)
        viewer.reset_view()
        return _milliseconds(change_slice)

    def row(name, own):
        changes = {"Slice": change_slice, "Window": change_window, "Crosshair": move_crosshair}
        times = {title: _milliseconds(change) for title, change in changes.items()}
        return {"Shown": name, "napari": own, **times, "Worst": max(times.values()) / own}

    with TemporaryDirectory() as folder:
        _write_scans(Path(folder))
        for name in ("first", "labels"):
            open_path(viewer, Path(folder) / f"{name}.nii")
        own = napari_alone()
        open_widget(viewer, "orientation")
        yield row("One view", own)
        open_widget(viewer, "views")
        yield row("Three views", own)

        open_path(viewer, Path(folder) / "second.nii")
        viewer.layers.move(2, 1)
        own = napari_alone()
        comparison = open_widget(viewer, "orientation").comparison
        open_widget(viewer, "views")
        for mode in ("Side by side", "Blended", "Checkerboard"):
            comparison.set_mode(mode)
            yield row(f"Three views, {mode.lower()}", own)
    viewer.close()
