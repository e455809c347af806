"""Show the demo in a window, in which a head phantom is segmented and scored."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import napari

from napari_segscope.samples import HeadSample, head_phantom
from napari_segscope.widgets.base.dock import find_widget, open_below, open_widget
from napari_segscope.widgets.sample_data import add_sample


def set_up(viewer: Any, phantom: HeadSample) -> None:
    """Show the phantom and start segmenting it. The result is scored when it is ready."""
    _, truth = add_sample(viewer, phantom, "head phantom")
    open_widget(viewer, "start")
    tissue = open_widget(viewer, "tissue")

    def score() -> None:
        tissue.finished.disconnect(score)
        open_below(tissue, "dice")
        dice = find_widget(viewer, "dice")
        dice.choose_layers(labels=tissue.output.layer, truth=truth)

        def show_tables() -> None:
            dice.finished.disconnect(show_tables)
            # Half of the dock is too small to show both a form and its table.
            for widget in (tissue, dice):
                widget.scroll_to(widget.table)

        dice.finished.connect(show_tables)
        dice.run()

    tissue.finished.connect(score)
    tissue.run()


def show() -> None:
    """Open napari on the demo, and return when it is closed."""
    with ThreadPoolExecutor() as executor:
        phantom = executor.submit(head_phantom)
        viewer = napari.Viewer(title="Segscope demo")
        viewer.window.resize(1280, 900)
    set_up(viewer, phantom.result())
    napari.run()
