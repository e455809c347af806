from docs.scripts.stage import add_sample, press_run, shoot, window
from napari_segscope import samples
from napari_segscope.widgets.base.dock import open_widget


def shot_start():
    with window() as viewer:
        open_widget(viewer, "start")
        shoot(viewer, "start")


def shot_compare():
    with window("light", (1280, 900)) as viewer:
        sample = samples.four_class_phantom()
        noisy = samples.add_noise(sample.image)
        _, truth = add_sample(viewer, samples.Sample(noisy, sample.truth), "phantom")
        widget = open_widget(viewer, "compare")
        widget.truth.value, widget.n_classes.value = truth, 4
        widget.methods.ticked = ["threshold", "kmeans", "fast_fcm", "hmrf_fcm"]
        press_run(widget)
        shoot(viewer, "compare")
