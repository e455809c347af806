import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import tifffile

from benchmarks.harness import run_command, seconds, table
from napari_segscope import catalog, io, samples, segment
from support import datasets

_IMPORTS = "import numba, scipy.ndimage, pandas, nibabel"


def _best_command(scratch, *arguments, repeats=2):
    """The shortest time of a command, each time into a new folder."""
    return min(run_command(*arguments, "--out", mkdtemp(dir=scratch))[0] for _ in range(repeats))


@table(timed=True)
def start_up():
    """Commands against the functions that they run.

    Times are from the command's start to its report. The images are those of `nuclei/`, mirrored
    to 512 x 512 pixels. The head is compared with importing numba, SciPy, pandas and nibabel.
    """
    grey = [image if image.ndim == 2 else image[..., 0] for image, _ in datasets.nuclei()]
    mirrored = [np.pad(image, (0, 512), mode="symmetric")[:512, :512] for image in grey]
    images = [np.roll(mirrored[index % len(grey)], index, axis=0) for index in range(200)]
    with TemporaryDirectory() as scratch:
        folder = Path(mkdtemp(dir=scratch))
        for index, image in enumerate(images):
            tifffile.imwrite(folder / f"{index}.tif", image)
        function = seconds(lambda: [segment.objects(image).labels.max() for image in images], 1)
        command = _best_command(scratch, "segment", "objects", folder)
        yield {
            "Job": "`objects` on 200 images",
            "Command (s)": command,
            "Compared with": "the function",
            "Its time (s)": function,
            "Times": command / function,
        }

        head = min(datasets.folder("heads/ixi").glob("IXI???.nii.gz"))
        imports = seconds(partial(subprocess.run, [sys.executable, "-c", _IMPORTS], check=True), 3)
        command = _best_command(scratch, "segment", "tissue", head, repeats=3)
        yield {
            "Job": "`tissue` on one head",
            "Command (s)": command,
            "Compared with": "the imports",
            "Its time (s)": imports,
            "Times": command / imports,
        }


def _mosaic(side):
    """Generated nuclei and their labels, repeated to fill a square."""
    phantom = samples.nuclei_phantom()
    n = -(-side // min(phantom.truth.shape))
    offsets = np.kron(np.arange(n * n).reshape(n, n), np.ones(phantom.truth.shape, int))
    tiled = np.tile(phantom.truth, (n, n))
    labels = np.where(tiled > 0, tiled + offsets * int(tiled.max()), 0).astype(np.uint16)
    return np.tile(phantom.image, (n, n))[:side, :side].copy(), labels[:side, :side].copy()


def _widget_seconds(viewer, entry, data):
    from napari.qt import get_qapp

    from napari_segscope.widgets.base.dock import open_widget

    viewer.layers.clear()
    add = viewer.add_labels if entry.takes is catalog.Takes.LABELS else viewer.add_image
    add(data.copy())
    widget = open_widget(viewer, entry.name)

    def run():
        widget.run_bar.button.click()
        while widget.run_bar.worker.busy:
            get_qapp().processEvents()
            time.sleep(0.002)
        assert not widget.run_bar.note.is_warning, widget.run_bar.note.text()

    elapsed = seconds(run, 1, warm=False)
    viewer.window.remove_dock_widget(widget.native)
    return elapsed


@table(timed=True)
def operations():
    """Each operation as a function, a widget and a command.

    Seconds on generated nuclei of 512 x 512 pixels (small) and 2048 x 2048 (large), at the
    defaults. A widget is timed from the press of Run until its layer is added, without a GPU.
    """
    import napari

    viewer = napari.Viewer()
    # These need a click, a condition or a volume.
    without_defaults = ("keep_clicked", "filter_objects", "interpolate_slices")
    refinements = [entry for entry in catalog.REFINEMENTS if entry.name not in without_defaults]
    inputs = {"small": _mosaic(512), "large": _mosaic(2048)}
    for entry in (*catalog.METHODS, *refinements):
        row = {"Operation": f"`{entry.name}`"}
        for size, (image, labels) in inputs.items():
            data = labels if entry in refinements else image
            with TemporaryDirectory() as scratch:
                file = Path(scratch, "input.tif")
                tifffile.imwrite(file, data)
                run = partial(io.Recipe(entry.name).run, data)
                function = seconds(lambda run=run: run().labels, 1, warm=size == "small")
                words = [entry.name] if entry in refinements else ["segment", entry.name]
                out = Path(scratch, "out.tif" if entry in refinements else "out")
                row[f"Function, {size}"] = function
                row[f"Widget, {size}"] = _widget_seconds(viewer, entry, data)
                row[f"Command, {size}"] = run_command(*words, file, "--out", out)[0]
        yield row
    viewer.close()
