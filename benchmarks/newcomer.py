"""Somebody's first minutes in a window. It prints a line of JSON for each main job."""

import json
import os
import time

import napari
import numpy as np
import psutil
from skimage.io import imread
from skimage.measure import find_contours

from docs.scripts.stage import wait
from napari_segscope.widgets.base.dock import open_widget
from support import datasets, textures

LOOKING_SECONDS = 60


def _open(viewer, path):
    viewer.layers.clear()
    layers = viewer.open(path, plugin="napari-segscope")
    wait()
    return layers[0]


def _until(busy):
    wait(busy, settle=0.01)


def _run(name):
    def job(viewer, _):
        widget = open_widget(viewer, name)
        widget.run_bar.button.click()
        _until(lambda: widget.run_bar.worker.busy)

    return job


def _truth_of(path):
    return imread(path.with_stem(f"{path.stem}_label"))


def _outline(viewer, path):
    from support.hands import Hands

    truth = _truth_of(path) > 0
    z = int(truth.sum(axis=(1, 2)).argmax())
    edge = max(find_contours(truth[z]), key=len)
    edge, centre = edge[:: len(edge) // 12], edge.mean(axis=0)
    widget = open_widget(viewer, "annotate")
    widget.shortcuts["D"][1]()
    viewer.dims.set_current_step(0, z)
    for stroke in (centre + 0.3 * (edge[[0, 6]] - centre), centre + 1.4 * (edge - centre)):
        Hands(viewer).drag(*np.insert(stroke, 0, z, axis=1))
        _until(lambda: widget.busy)
    table = open_widget(viewer, "measure").table
    _until(lambda: table.busy)


def _teach(viewer, path):
    truth = _truth_of(path)
    strokes = textures.strokes(truth + np.uint8(truth.min() == 0), np.random.default_rng(0))
    widget = open_widget(viewer, "annotate")
    widget.shortcuts["Q"][1]()
    widget.workspace.scribbles.value.data_setitem(np.nonzero(strokes), strokes[strokes > 0])
    _until(lambda: widget.busy)


def _two(folder, pattern):
    return [p for p in sorted(datasets.folder(folder).glob(pattern)) if "_label" not in p.name][:2]


def main():
    heads = _two("heads/ixi", "IXI???.nii.gz")
    jobs = {
        "Tissues of a head": (_run("tissue"), heads),
        "Structures of a head": (_run("structures"), heads),
        "A tumour outlined and measured": (_outline, _two("outlines/glioma", "*.tif")),
        "Nuclei in a stained section": (_run("nuclei"), _two("cells/monuseg", "*.png")),
        "A texture learnt from strokes": (_teach, _two("textures/membranes", "*.png")),
    }
    viewer = napari.Viewer()
    viewer.window.resize(1280, 900)
    _open(viewer, heads[0])
    wait(settle=LOOKING_SECONDS)
    for compiler in psutil.Process().children():
        compiler.kill()  # so that the later jobs get no more time than the first
    for title, (job, paths) in jobs.items():
        seconds = []
        for path in paths:
            _open(viewer, path)
            start = time.perf_counter()
            job(viewer, path)
            seconds.append(time.perf_counter() - start)
            assert viewer.layers[-1].data.any(), title
        print(json.dumps([title, *seconds]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
