"""Provide the table of a layer of lesions, with a line that gives the totals."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from napari.layers import Labels

from napari_segscope.geometry.binding import labels_on
from napari_segscope.segment.brain.lesions.method import Lesions
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.labels_table import LabelsTable
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.table import in_units_of, label_of_row

_MEASURING = "Measuring the lesions…"


class LesionTable(LabelsTable):
    """The table has a row per lesion, and a click shows that lesion. The dock places `totals`."""

    def __init__(self, dock: DockWidget) -> None:
        super().__init__(dock)
        self.totals = Note()
        """This note gives the current lesion count, lesion load and counts by location."""
        self.blanked.connect(self._await_totals)
        self.row_chosen.connect(self._go_to_lesion)
        self._worker.failed.connect(self.totals.explain)

    def follow_lesions(self, layer: Labels, find: Callable[[], Lesions]) -> None:
        """Show the layer's lesions from now on.

        `find` returns their scan's result, on any thread.
        """

        def measure(layer: Labels) -> Callable[[], pd.DataFrame]:
            read = scans.snapshot(layer, lineage.image_of(layer, self._viewer.layers))
            convert = in_units_of(layer)

            def work() -> pd.DataFrame:
                result = find()
                labels = labels_on(read(), result.like)
                table = convert(result.table_of(labels))
                table.attrs["totals"] = result.outcome_of(labels)
                return table

            return work

        self.follow(layer, measure)
        self._await_totals()

    def clear(self) -> None:
        """Hide the table and the totals, and follow no layer."""
        super().clear()
        self.totals.say("")

    def _await_totals(self) -> None:
        self.totals.say(_MEASURING)

    def _show(self, frame: pd.DataFrame) -> None:
        super()._show(frame)
        self.totals.say(frame.attrs["totals"])

    def _go_to_lesion(self, row: dict[str, Any]) -> None:
        label = label_of_row(row)
        if self.layer is not None and label is not None:
            layers.go_to_label(self._viewer, self.layer, label)
