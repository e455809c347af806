"""The table of label sizes in Annotate, which is kept up to date while it is unfolded."""

from collections.abc import Callable

import pandas as pd
from napari.layers import Labels

from napari_segscope.geometry.scan import Scan
from napari_segscope.measure.sizes import label_sizes
from napari_segscope.widgets.adapters import scans
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.labels_table import LabelsTable
from napari_segscope.widgets.base.parts import CollapsibleSection
from napari_segscope.widgets.base.table import in_units_of


class SizeTable(CollapsibleSection):
    """A folding table with the name, pixel count, and area or volume of each label."""

    def __init__(self, workspace: Workspace) -> None:
        table = LabelsTable(workspace.dock)
        super().__init__("Sizes", table)
        self.table = table
        self._session = workspace.session
        self.heading.toggled.connect(workspace.attempt(self._follow))
        workspace.dock.listen(workspace.session.layers_changed, workspace.attempt(self._follow))

    def _follow(self) -> None:
        self.table.clear()
        if self.heading.isChecked() and self._session.labels is not None:
            self.table.follow(self._session.ensure_labels(), _measure)


def _measure(layer: Labels) -> Callable[[], pd.DataFrame]:
    """Read the layer now, and return a function that computes its table on any thread."""
    read = scans.snapshot(layer)
    convert = in_units_of(layer)
    return lambda: convert(_sizes(read()))


def _sizes(labels: Scan) -> pd.DataFrame:
    """Return the table, without areas or volumes if the spacing is unknown or this is a series."""
    table = label_sizes(labels)
    has_physical_size = labels.layout["spacing"] and labels.stack_axis is None
    return table if has_physical_size else table.drop(columns=["area", "volume"], errors="ignore")
