"""The text in Inspect that gives the class memberships of the pixel under the cursor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Labels

from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.shown_result import ShownResult
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.worker import Worker
from napari_segscope.widgets.panels.inspection_plots import Legend

# The text lists at most this many classes, the likeliest first.
_MAX_CLASSES_SHOWN = 3


def segmentation_of(layer: Labels | None) -> ShownResult | None:
    """Return the result behind a layer, if it has classes and is still in memory."""
    result = None if layer is None else record_of(layer).result
    if not isinstance(result, ShownResult) or not result.classes:
        return None
    return result if result.labels.shape == layers.shape_of(layer) else None


class MembershipNote(Note):
    """A note that follows the mouse. One pixel at a time is computed on a worker thread."""

    def __init__(self, dock: DockWidget, get_layer: Callable[[], Labels | None]) -> None:
        super().__init__()
        self._viewer = dock.viewer
        self._get_layer = get_layer
        self._position: Any = None
        self.worker = Worker(self)
        self.worker.failed.connect(self.explain)
        # Two lines are reserved, so that the plots below do not jump when the text changes.
        self.setMinimumHeight(2 * self.fontMetrics().lineSpacing())
        self._viewer.mouse_move_callbacks.append(self._on_move)
        dock.on_close(lambda: self._viewer.mouse_move_callbacks.remove(self._on_move))
        dock.on_close(self.worker.cancel)
        self.reset()

    def reset(self) -> None:
        """Show a hint, or explain why there are no memberships to show."""
        self.worker.cancel()
        if segmentation_of(self._get_layer()):
            self.say("Point at a pixel to read its memberships.")
        else:
            self.say("Memberships show here for labels that a method with classes has just made.")

    def _on_move(self, _: Any, event: Any) -> None:
        self._position = event.position
        if not self.worker.busy and self.isVisible():
            self._look_up()

    def _look_up(self) -> None:
        layer = self._get_layer()
        position = self._position
        result = segmentation_of(layer)
        if layer is None or result is None or self._viewer.dims.ndisplay == 3:
            self.reset()
            return
        index = np.round(layer.world_to_data(position)).astype(int).tolist()
        if not all(
            0 <= coordinate < length
            for coordinate, length in zip(index, layers.shape_of(layer), strict=True)
        ):
            self.reset()
            return
        legend = Legend(class_names(layer), {})

        def show(memberships: Array) -> None:
            likeliest = np.argsort(-memberships, kind="stable")[:_MAX_CLASSES_SHOWN]
            parts = [f"{legend.name(result.classes[k])} {memberships[k]:.0%}" for k in likeliest]
            text = ", ".join(parts) if memberships.any() else "outside the mask"
            self.say(f"Memberships at {tuple(index)}:\n{text}")
            if self._position is not position:
                # The mouse moved while this pixel was being computed.
                self._look_up()

        pixel = tuple(slice(coordinate, coordinate + 1) for coordinate in index)
        self.worker.start(lambda: result.memberships_in(pixel).ravel(), show)
