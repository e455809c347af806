from docs.scripts.stage import IMAGES, press_run, shoot, wait, window
from napari_segscope import samples
from napari_segscope.widgets.base.dock import open_widget
from napari_segscope.widgets.sample_data import add_sample


def shot_inspect(theme="dark", folder=IMAGES):
    with window(theme, (1280, 900)) as viewer:
        _, truth = add_sample(viewer, samples.brain_phantom(), "brain phantom")
        segmenter = open_widget(viewer, "tissue")
        segmenter.form["contrast"].value = "T1"
        press_run(segmenter)
        widget = open_widget(viewer, "inspect")
        widget.truth.value = truth
        press_run(widget)
        shoot(viewer, "inspect", folder)
        widget.save_sheet(folder / "contact_sheet.png")
        wait(lambda: widget.run_bar.worker.busy)
