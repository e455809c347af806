from docs.scripts.stage import press_run, shoot, window
from napari_segscope import samples
from napari_segscope.widgets.base.dock import open_widget
from napari_segscope.widgets.sample_data import add_sample


def shot_evaluate():
    with window(size=(1280, 1100)) as viewer:
        add_sample(viewer, samples.brain_phantom(), "brain phantom")
        method = open_widget(viewer, "kmeans")
        method.form["mask"].value = "Non-zero pixels"
        press_run(method)
        method.output.layer.visible = False
        press_run(open_widget(viewer, "evaluate"))
        shoot(viewer, "evaluate")
