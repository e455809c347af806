import tempfile
from pathlib import Path

from docs.scripts.shots_animation import CENTRE, STROKES, head_with_a_lesion
from docs.scripts.stage import press_run, shoot, wait, window
from napari_segscope import catalog, io, samples
from napari_segscope.widgets.base.dock import open_widget
from napari_segscope.widgets.sample_data import add_sample
from support.hands import Hands


def shot_views():
    with window() as viewer, tempfile.TemporaryDirectory() as folder:
        io.write_image(Path(folder) / "head.nii", head_with_a_lesion())
        (image,) = viewer.open(Path(folder) / "head.nii", plugin="napari-segscope")
        widget = open_widget(viewer, "annotate")
        widget.begin_with("Outline")
        viewer.dims.point = image.data_to_world(CENTRE)
        wait()
        viewer.reset_view()
        for stroke in STROKES:
            Hands(viewer).drag(*stroke)
            wait(lambda: widget.busy)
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
