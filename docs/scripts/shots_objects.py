from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import tifffile

from docs.scripts.stage import press_run, press_run_twice, shoot, wait, window
from napari_segscope import io, samples
from napari_segscope.study.batch import Batch
from napari_segscope.widgets.base.dock import open_widget
from napari_segscope.widgets.sample_data import add_sample


def shot_nuclei():
    with window() as viewer:
        add_sample(viewer, samples.nuclei_phantom(), "well")
        viewer.layers.pop()
        press_run_twice(open_widget(viewer, "nuclei"))
        shoot(viewer, "nuclei")


def shot_evaluate_objects():
    with window(size=(1280, 1100)) as viewer:
        add_sample(viewer, samples.nuclei_phantom(), "nuclei")
        method = open_widget(viewer, "objects")
        method.form.set_settings({"split": False, "smallest": 23.0})
        press_run(method)
        press_run(open_widget(viewer, "evaluate"))
        shoot(viewer, "evaluate-objects")


def shot_evaluate_folders():
    with TemporaryDirectory() as scratch, chdir(scratch), window(size=(1280, 1040)) as viewer:
        root = Path("study")
        (root / "images").mkdir(parents=True)
        for seed in range(12):
            phantom = samples.nuclei_phantom(seed)
            tifffile.imwrite(root / "images" / f"field{seed}.tif", phantom.image)
            io.write_labels(root / "reference" / f"field{seed}.tif", phantom.truth)
        widget = open_widget(viewer, "evaluate")
        folders = widget.folders
        for method in ("threshold", "objects", "nuclei"):
            Batch(io.Recipe(method), root / "images", root / method).run()
            folders.add_button.click()
            folders.method.paths = [root / method]
        folders.truth.paths = [root / "reference"]
        folders.images.paths = [root / "images"]
        press_run(folders)
        folders.open_case("threshold", "field0")
        wait(lambda: folders.busy or widget.run_bar.worker.busy)
        wait(settle=3)
        shoot(viewer, "evaluate-folders")
