"""The table of how much each label covers, kept up to date while it is open."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from napari.layers import Labels

from napari_segscope.core.grid import Grid
from napari_segscope.geometry.scan import Scan
from napari_segscope.widgets.adapters import scans
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.following import LabelsTable
from napari_segscope.widgets.base.parts import Fold
from napari_segscope.widgets.base.table import in_units_of


class Sizes(Fold):
    """Label, name, count, and area or volume of the labels as they are now."""

    def __init__(self, workspace: Workspace) -> None:
        table = LabelsTable(workspace.dock)
        super().__init__("Sizes", table)
        self.table, self._workspace = table, workspace
        self.heading.toggled.connect(workspace.attempt(self._follow))
        workspace.layers_changed.connect(workspace.attempt(self._follow))

    def _follow(self) -> None:
        self.table.clear()
        if self.heading.isChecked() and self._workspace.labels.value is not None:
            self.table.follow(self._workspace.need_labels(), _measure)


def _measure(layer: Labels) -> Callable[[], pd.DataFrame]:
    read, convert = scans.snapshot(layer), in_units_of(layer)
    return lambda: convert(_sizes(read()))


def _sizes(labels: Scan) -> pd.DataFrame:
    ids, counts = np.unique(labels.data[labels.data != 0], return_counts=True)
    table = pd.DataFrame({"label": ids, "count": counts})
    if names := {label: each.name for label, each in labels.classes.items()}:
        table.insert(1, "name", [names.get(label, "") for label in ids.tolist()])
    if labels.layout["spacing"] and labels.stack_axis is None:
        grid = Grid.of(labels.shape, labels.spacing)
        table[grid.size_name] = counts * grid.pixel_size
    return table
