import tempfile
from pathlib import Path

import numpy as np

from docs.scripts.stage import add_sample, press_run, shoot, wait, window
from napari_segscope import catalog, io, samples
from napari_segscope.widgets.base.dock import open_widget
from tests.widgets.hands import Hands


def _head_with_a_lesion():
    """The brain phantom, with a bright and lumpy lesion."""
    image = samples.brain_phantom().image.astype(np.float32)
    z, y, x = (np.indices(image.shape).T - np.multiply(image.shape, (0.55, 0.42, 0.36))).T
    lumps = 1 + 0.2 * np.sin(x / 3) * np.cos(y / 4 + z / 5)
    lesion = np.sqrt(x**2 + (y / 1.3) ** 2 + z**2) < 0.09 * image.shape[2] * lumps
    image[lesion] = 0.4 * image[lesion] + 1.1 * np.median(image[image > 0])
    return image[::-1, ::-1, ::-1].T


def shot_outline():
    with window() as viewer, tempfile.TemporaryDirectory() as folder:
        io.write_image(Path(folder) / "head.nii", io.Scan.placed(_head_with_a_lesion(), np.eye(4)))
        (image,) = viewer.open(Path(folder) / "head.nii", plugin="napari-segscope")
        widget = open_widget(viewer, "annotate")
        widget.offer.native.hide()
        widget.shortcuts["D"][1]()
        centre = np.rint(np.multiply(image.data.shape, (0.55, 0.42, 0.36)))
        viewer.dims.point = image.data_to_world(centre)
        wait()
        viewer.reset_view()
        turns = np.linspace(0, 6.1, 20)
        ring = 0.14 * image.data.shape[2] * np.c_[0 * turns, 1.25 * np.sin(turns), np.cos(turns)]
        for stroke in ([(0, -6, -3), (0, 6, 3)], ring):
            Hands(viewer).drag(*(centre + stroke))
            wait(lambda: widget.busy)
        shoot(viewer, "outline")
        views = open_widget(viewer, "views")
        wait(lambda: views.native.width() < views.native.height())
        wait()
        shoot(viewer, "views")


def shot_refine_and_measure():
    with window("light") as viewer:
        viewer.layers.remove(add_sample(viewer, samples.nuclei_phantom(), "nuclei")[1])
        press_run(open_widget(viewer, "objects"))
        widget = open_widget(viewer, "refine")
        widget.step.value = entry = catalog.operation("filter_objects")
        widget.measurement.value, widget.forms[entry]["at_most"].value = "eccentricity", 0.7
        press_run(widget)
        shoot(viewer, "refine")
        widget = open_widget(viewer, "measure")
        wait(lambda: widget.table.busy)
        shoot(viewer, "measure")
