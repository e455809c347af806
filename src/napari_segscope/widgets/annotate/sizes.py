"""The table of how much each label covers, kept up to date while it is open."""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QTimer

from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.adapters.edits import watch_edits
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.parts import Fold
from napari_segscope.widgets.base.table import Table, label_of_row, swatch, with_units


class Sizes(Fold):
    """Label, name, count, and area or volume of the labels as they are now."""

    def __init__(self, workspace: Workspace) -> None:
        table = Table("sizes.csv")
        super().__init__("Sizes", table)
        self.table, self._workspace = table, workspace
        self._task = workspace.new_task()
        self._watch = ExitStack()
        self._soon = QTimer(self)
        self._soon.setSingleShot(True)
        self._soon.timeout.connect(workspace.attempt(self._measure))
        self.heading.toggled.connect(lambda: self._follow())
        table.row_chosen.connect(self._select_row)
        workspace.layers_changed.connect(self._follow)
        workspace.dock.on_close(self._watch.close)

    def _follow(self) -> None:
        self._watch.close()
        self._task.worker.cancel()
        self.table.clear()
        if self.heading.isChecked() and (layer := self._workspace.labels.value):
            self._watch.callback(self._soon.stop)
            self._watch.callback(watch_edits(self._workspace.viewer, layer, self._queue))
            layer.events.features.connect(self._queue)
            self._watch.callback(layer.events.features.disconnect, self._queue)
            self._queue()

    def _queue(self, _: Any = None) -> None:
        self._soon.start()

    def _measure(self) -> None:
        layer = self._workspace.need_labels()
        data, names, spacing = layer.data, class_names(layer), layers.spacing(layer, "mm")

        def show(table: pd.DataFrame) -> None:
            table = with_units(table, layer)
            self.table.show_frame(table, lambda row: swatch(layer, row))

        self._task.start(lambda: _sizes(data, names, spacing), show)

    def _select_row(self, row: dict[str, Any]) -> None:
        self._workspace.labels.value.selected_label = label_of_row(row)


def _sizes(labels: Array, names: dict[int, str], spacing: tuple[float, ...] | None) -> pd.DataFrame:
    ids, counts = np.unique(labels[labels != 0], return_counts=True)
    table = pd.DataFrame({"label": ids, "count": counts})
    if names:
        table.insert(1, "name", [names.get(label, "") for label in ids.tolist()])
    if spacing and labels.ndim <= 3:
        table["area" if labels.ndim == 2 else "volume"] = counts * math.prod(spacing)
    return table
