from docs.scripts.stage import press_run_twice, shoot, window
from napari_segscope import samples
from napari_segscope.widgets.base.dock import open_widget


def shot_fuzzy():
    with window(size=(1280, 900)) as viewer:
        noisy = samples.add_noise(samples.four_class_phantom().image, "gaussian", 0.28)
        viewer.add_image(noisy, name="Phantom")
        widget = open_widget(viewer, "fast_fcm")
        widget.form.set_settings({"n_classes": 4})
        press_run_twice(widget)
        widget.view.value = "Condition values"
        widget.passes.set_open(True)
        shoot(viewer, "fuzzy")


def shot_objects():
    with window() as viewer:
        viewer.add_image(samples.cracked_tile().image, name="Tile")
        widget = open_widget(viewer, "objects")
        widget.form.set_settings({"polarity": "dark"})
        press_run_twice(widget)
        shoot(viewer, "objects")
