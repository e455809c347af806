"""Watch layers for edits, and keep a table of their labels up to date."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import pandas as pd
from napari.layers import Labels, Layer

from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.save_button import SaveButton
from napari_segscope.widgets.base.table import Table, label_of_row, swatch
from napari_segscope.widgets.base.worker import Worker
from napari_segscope.widgets.model.connections import connected

# Changes count as paused after this many milliseconds. The value was chosen by hand.
_SETTLE_MS = 100

Measure = Callable[[Labels], Callable[[], pd.DataFrame]]
"""This function reads a layer, and returns a function that makes its table on any thread."""


class EditWatch:
    """A watch calls `outdated` as soon as a layer changes, and `settled` once the changes pause."""

    def __init__(
        self, dock: DockWidget, outdated: Callable[[], object], settled: Callable[[], object]
    ) -> None:
        self._outdated = outdated
        self._settled = settled
        self._settle_timer = single_shot(dock.native, self._settle, _SETTLE_MS)
        self._connections = ExitStack()
        self._watched: list[Layer] = []
        dock.on_close(partial(self.watch, ()))

    @property
    def busy(self) -> bool:
        """Return whether a call of `settled` is still to come."""
        return self._settle_timer.isActive()

    def watch(self, watched: Iterable[Layer]) -> None:
        """Follow these layers from now on, in place of any others."""
        self._connections.close()
        self._watched = list(dict.fromkeys(watched))
        self.check()
        for layer in self._watched:
            tracker = tracker_of(layer)
            for signal in (tracker.edited, tracker.moved, layer.events.name):
                self._connections.enter_context(connected(signal, self._on_change))
        self._settle_timer.stop()

    def check(self) -> None:
        """Check for a change now, because a change from the console sends no event."""
        for layer in self._watched:
            if isinstance(layer, Labels):
                tracker_of(layer).verify()

    def _settle(self) -> None:
        self.check()
        self._settle_timer.stop()
        self._settled()

    def _on_change(self) -> None:
        self._settle_timer.start()
        self._outdated()


class LabelsTable(Table):
    """The table measures one Labels layer again after each edit, and is hidden with the layer."""

    def __init__(self, dock: DockWidget) -> None:
        super().__init__()
        self.save_button = SaveButton(dock, lambda: self.layer, self.note)
        self.buttons.layout().insertWidget(0, self.save_button)
        self._measure: Measure | None = None
        self._viewer = dock.viewer
        self._worker = Worker(self)
        self._watch = EditWatch(dock, self._outdate, self._measure_again)
        self._worker.failed.connect(self.note.explain)
        self.progressed = self._worker.progressed
        self.about_to_export.connect(self._watch.check)
        self.row_chosen.connect(self._select)
        dock.listen(dock.viewer.layers.events.removed, self._on_layer_removed)
        dock.on_close(self.clear)

    @property
    def busy(self) -> bool:
        """Return whether the table has yet to catch up with the layer."""
        return self._watch.busy or self._worker.busy

    def follow(self, layer: Labels, measure: Measure, frame: pd.DataFrame | None = None) -> None:
        """Show the layer's table from now on.

        Pass its current table as `frame`, if that is known.
        """
        self.clear()
        self.layer = layer
        self._measure = measure
        self._watch.watch([layer])
        layer.events.colormap.connect(self._repaint)
        if frame is None:
            self._measure_again()
        else:
            self._show(frame)

    def clear(self) -> None:
        """Hide the table, and follow no layer."""
        if self.layer is not None:
            self.layer.events.colormap.disconnect(self._repaint)
        self.layer = None
        self._measure = None
        self._watch.watch(())
        self._worker.cancel()
        super().clear()

    def _outdate(self) -> None:
        self._worker.cancel()
        self.blank()

    def _measure_again(self) -> None:
        if self.layer is not None and self._measure is not None:
            with reporting(self.note):
                self._worker.start(self._measure(self.layer), self._show)

    def _show(self, frame: pd.DataFrame) -> None:
        assert self.layer is not None
        self.file_name = f"{self.layer.name}.csv"
        self.caption.say(f"Of {self.layer.name!r}:")
        self.show_frame(frame, lambda row: swatch(self.layer, row))

    def _repaint(self, _: Any) -> None:
        self.view.viewport().update()

    def _select(self, row: dict[str, Any]) -> None:
        label = label_of_row(row)
        if self.layer is not None and label is not None:
            self.layer.selected_label = label

    def _on_layer_removed(self) -> None:
        if self.layer is not None and self.layer not in self._viewer.layers:
            self.clear()
