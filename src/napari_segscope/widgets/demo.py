"""The demo in a window: the phantom, segmented and scored."""

from typing import Any

import napari
from qtpy.QtCore import Qt

from napari_segscope.widgets.base.dock import PLUGIN, open_widget


def set_up(viewer: Any) -> Any:
    """Open the phantom and start segmenting it; score it once it is done. Return the scorer."""
    tissue = open_widget(viewer, "tissue")  # first, so that it compiles while the phantom is made
    _, truth = viewer.open_sample(PLUGIN, "head_phantom")
    dice = open_widget(viewer, "dice", tabify=False)
    below = dice.native.parentWidget()
    window = below.parentWidget()
    halves = [window.height() // 2] * 2
    window.resizeDocks([tissue.native.parentWidget(), below], halves, Qt.Orientation.Vertical)

    def score() -> None:
        tissue.finished.disconnect(score)
        dice.form["labels"].value, dice.form["truth"].value = tissue.output.layer, truth
        dice.run()

    tissue.finished.connect(score)
    tissue.run()
    return dice


def show() -> None:
    """Open napari on the demo, and return when it is closed."""
    viewer = napari.Viewer(title="Segscope demo")
    viewer.window.resize(1280, 900)
    set_up(viewer)
    napari.run()
