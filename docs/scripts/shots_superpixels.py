from docs.scripts.stage import press_run_twice, shoot, window
from napari_segscope import samples
from napari_segscope.widgets.base.dock import open_widget


def shot_superpixels():
    volume = samples.brain_phantom().image
    with window() as viewer:
        viewer.add_image(volume[len(volume) // 2].repeat(3, 0).repeat(3, 1), name="slice")
        widget = open_widget(viewer, "adaptive_slic")
        press_run_twice(widget)
        shoot(viewer, "superpixels")
