from docs.scripts.stage import add_sample, press_run, shoot, window
from napari_segscope import samples
from napari_segscope.widgets.dock import open_widget


def shot_tissue():
    with window() as viewer:
        add_sample(viewer, samples.brain_phantom(), "brain phantom")
        widget = open_widget(viewer, "tissue")
        widget.form["contrast"].value = "T1"
        press_run(widget)
        shoot(viewer, "tissue")
