from docs.scripts.stage import press_run_twice, shoot, window
from napari_segscope.widgets.base.dock import open_widget
from support.noisy_regions import noisy_regions


def shot_regions():
    with window() as viewer:
        viewer.add_image(noisy_regions(7, size=400)[0], name="noisy", rgb=True)
        widget = open_widget(viewer, "region_fcm")
        widget.form.set_settings({"n_classes": 5, "n_regions": 5})
        press_run_twice(widget)
        shoot(viewer, "regions")
