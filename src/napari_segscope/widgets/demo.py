"""The demo in a window: the phantom, segmented and scored."""

from typing import Any

import napari

from napari_segscope.widgets.base.dock import PLUGIN, find_widget, open_below, open_widget


def set_up(viewer: Any) -> None:
    """Open the phantom and start segmenting it; score it once it is done."""
    _, truth = viewer.open_sample(PLUGIN, "head_phantom")
    open_widget(viewer, "start")
    tissue = open_widget(viewer, "tissue")

    def score() -> None:
        tissue.finished.disconnect(score)
        open_below(tissue, "dice")
        dice = find_widget(viewer, "dice")
        dice.choose_layers(labels=tissue.output.layer, truth=truth)
        dice.run()

    tissue.finished.connect(score)
    tissue.run()


def show() -> None:
    """Open napari on the demo, and return when it is closed."""
    viewer = napari.Viewer(title="Segscope demo")
    viewer.window.resize(1280, 900)
    set_up(viewer)
    napari.run()
