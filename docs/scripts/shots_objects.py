from docs.scripts.stage import press_run, shoot, window
from napari_segscope import samples
from napari_segscope.widgets.base.dock import open_widget
from napari_segscope.widgets.sample_data import add_sample


def shot_nuclei():
    with window() as viewer:
        add_sample(viewer, samples.nuclei_phantom(), "nuclei")
        viewer.layers.pop()
        press_run(open_widget(viewer, "nuclei"))
        shoot(viewer, "nuclei")


def shot_evaluate_objects():
    with window(size=(1280, 1040)) as viewer:
        add_sample(viewer, samples.nuclei_phantom(), "nuclei")
        method = open_widget(viewer, "objects")
        method.form.set_settings({"split": False, "smallest": 23.0})
        press_run(method)
        press_run(open_widget(viewer, "evaluate"))
        shoot(viewer, "evaluate-objects")
