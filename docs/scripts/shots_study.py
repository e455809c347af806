import tempfile
from pathlib import Path

import tifffile

from docs.scripts.stage import press_run, press_run_twice, shoot, wait, window
from napari_segscope import io, samples
from napari_segscope.study.review import Review
from napari_segscope.widgets.base.dock import open_widget
from napari_segscope.widgets.sample_data import add_sample


def shot_start():
    with window() as viewer:
        start = open_widget(viewer, "start")
        start.samples.buttons["Nuclei"].click()
        start.refresh()
        next(iter(start.offer_cards.buttons.values())).click()
        press_run(start.steps.widgets["nuclei"])
        start.steps.back.click()
        shoot(viewer, "start")


def shot_compare():
    with window("light", (1280, 960)) as viewer:
        sample = samples.four_class_phantom()
        noisy = samples.add_noise(sample.image)
        _, truth = add_sample(viewer, samples.Sample(noisy, sample.truth), "phantom")
        widget = open_widget(viewer, "compare")
        widget.truth.value, widget.n_classes.value = truth, 4
        widget.methods.ticked = ["threshold", "kmeans", "fast_fcm", "hmrf_fcm"]
        press_run_twice(widget)
        shoot(viewer, "compare")


def shot_review():
    with window(size=(1280, 950)) as viewer, tempfile.TemporaryDirectory() as folder:
        images = Path(folder, "images")
        images.mkdir()
        for seed in range(1, 13):
            tifffile.imwrite(images / f"well_{seed}.tif", samples.nuclei_phantom(seed=seed).image)
        widget = open_widget(viewer, "review")
        widget.begin(Review(images, Path(folder, "labels"), io.Recipe("nuclei")))
        for status, note in (("accepted", ""), ("flagged", "Two may be one"), ("accepted", "")):
            wait(lambda: widget.busy)
            widget.remark.setText(note)
            widget.judge(status)
        wait(lambda: widget.busy)
        shoot(viewer, "review")
        viewer.window.remove_dock_widget(widget.native)
