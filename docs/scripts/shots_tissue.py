from docs.scripts.stage import press_run, shoot, wait, window
from napari_segscope import samples
from napari_segscope.widgets import demo
from napari_segscope.widgets.base.dock import PLUGIN, find_widget, open_widget


def shot_tissue():
    with window(size=(1400, 1100)) as viewer:
        demo.set_up(viewer, samples.head_phantom())
        wait(lambda: find_widget(viewer, "dice") is None)
        wait(lambda: find_widget(viewer, "dice").table.frame.empty)
        shoot(viewer, "tissue")


def shot_structures():
    with window(size=(1400, 1000)) as viewer:
        viewer.open_sample(PLUGIN, "head_phantom")
        press_run(open_widget(viewer, "structures"))
        shoot(viewer, "structures")


def shot_lesions():
    with window(size=(1400, 900)) as viewer:
        open_widget(viewer, "start")
        viewer.open_sample(PLUGIN, "lesion_phantom")
        widget = open_widget(viewer, "lesions")
        press_run(widget)
        wait(lambda: widget.table.busy)
        largest = widget.table.frame["volume_ml"].argmax()
        widget.table.view.clicked.emit(widget.table.view.model().index(largest, 0))
        shoot(viewer, "lesions")
