"""Provide the table that has a row for each drawn region."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Shapes
from psygnal import Signal

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import box_shape
from napari_segscope.core.kinds import NUMBERING_KINDS
from napari_segscope.geometry.regions import Regions
from napari_segscope.measure.by_region import sums_by_region, table_by_region
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.shape_regions import drawn_regions
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.labels_table import EditWatch
from napari_segscope.widgets.base.table import Table
from napari_segscope.widgets.base.worker import Worker
from napari_segscope.widgets.model.connections import connected

_CAPTION = "By region, as far as each is labelled:"


class RegionTable(Table):
    """The table follows the edits of a Labels layer, and of the other layers of the same run."""

    labels_chosen = Signal(object)
    """A row was clicked. The signal carries the layer on which the row's region lies."""

    def __init__(self, dock: DockWidget) -> None:
        super().__init__("regions.csv")
        self._viewer = dock.viewer
        self._shapes: Shapes | None = None
        self._regions: dict[Labels, Regions] = {}
        self._worker = Worker(self)
        self._watch = EditWatch(dock, self._outdate, self._measure)
        self._connections = ExitStack()
        self._worker.failed.connect(self._explain)
        self.about_to_export.connect(self._watch.check)
        self.row_chosen.connect(self._go_to)
        dock.listen(dock.viewer.layers.events.removed, self._on_layer_removed)
        dock.on_close(lambda: self.follow(None))

    @property
    def busy(self) -> bool:
        """Return whether the table has yet to catch up with the layers."""
        return self._watch.busy or self._worker.busy

    def follow(self, layer: Labels | None, shapes: Shapes | None = None) -> None:
        """Measure labels in the regions of `shapes`, or else in the regions they were made in."""
        self._connections.close()
        self._worker.cancel()
        self._watch.watch(())
        self.clear()
        has_regions = layer is not None and (shapes is not None or record_of(layer).regions)
        self.layer = layer if has_regions else None
        self._shapes = shapes if has_regions else None
        self._regions = {}
        if self.layer is None:
            return
        if shapes is None:
            self._watch.watch(self._parts())
        else:
            self._watch.watch([*self._parts(), shapes])
            self._connections.enter_context(connected(shapes.events.features, self._on_names))
        self._measure()

    def _parts(self) -> list[Labels]:
        assert self.layer is not None
        return lineage.labels_of_same_run(self.layer, self._viewer.layers)

    def _outdate(self) -> None:
        self._worker.cancel()
        self.blank()

    def _on_names(self, _: Any) -> None:
        self._outdate()
        self._measure()

    def _measure(self) -> None:
        if self.layer is None:
            return
        shapes = self._shapes
        self._regions = {
            part: record_of(part).regions if shapes is None else drawn_regions(shapes, part)
            for part in self._parts()
        }
        if not any(self._regions.values()):
            self.clear()
            return
        try:
            self._worker.start(_table_maker(self.layer, self._regions), self._show)
        except SegscopeError as error:
            self._explain(error)

    def _explain(self, error: Exception) -> None:
        self.show()
        self.note.explain(error)

    def _show(self, frame: pd.DataFrame) -> None:
        assert self.layer is not None
        self.file_name = f"{self.layer.name} regions.csv"
        self.caption.say(_CAPTION)
        self.show_frame(frame)

    def _go_to(self, row: dict[str, Any]) -> None:
        for part, regions in self._regions.items():
            for region in regions:
                box = region.box_in(layers.shape_of(part))
                if region.number != row["region"] or 0 in box_shape(box):
                    continue
                centre = [(side.start + side.stop) // 2 for side in box]
                with reporting(self.note):
                    layers.go_to(self._viewer, part, centre)
                    self.labels_chosen.emit(part)
                return

    def _on_layer_removed(self) -> None:
        layer_list = self._viewer.layers
        shapes = self._shapes if self._shapes in layer_list else None
        if shapes is not self._shapes or any(part not in layer_list for part in self._regions):
            self.follow(self.layer if self.layer in layer_list else None, shapes)


def _table_maker(main_layer: Labels, regions: dict[Labels, Regions]) -> Callable[[], pd.DataFrame]:
    """Read the layers now, and return a function that makes the table on any thread."""
    is_series = layers.is_series(main_layer)
    n_axes = main_layer.ndim - 1 if is_series else main_layer.ndim
    all_regions = [region for part_regions in regions.values() for region in part_regions]
    if n_axes not in (2, 3) or any(region.axes[0] < -n_axes for region in all_regions):
        raise SegscopeError("A region must lie in the two or three axes of space.")
    steps = layers.spacing(main_layer, "mm") if layers.length_unit(main_layer) else None
    pixel_mm = math.prod(steps[-n_axes:]) if steps else None
    are_objects = lineage.kind_of(main_layer) in NUMBERING_KINDS
    parts = [
        (_pixels_snapshot(part), part_regions, class_names(part), record_of(part).regions)
        for part, part_regions in regions.items()
    ]

    def table_of(*frame: int) -> pd.DataFrame:
        sums = [
            sums_by_region(
                labels[frame] if frame else labels,
                part_regions,
                are_objects=are_objects,
                names=names,
                labelled=labelled,
            )
            for labels, part_regions, names, labelled in parts
        ]
        table = table_by_region(sums, all_regions, n_axes, pixel_mm)
        if frame:
            table.insert(1, "frame", frame[0])
        return table

    if not is_series:
        return table_of
    frames = range(layers.shape_of(main_layer)[0])
    return lambda: pd.concat(map(table_of, frames), ignore_index=True)


def _pixels_snapshot(layer: Labels) -> Any:
    """Return the layer's pixels, copied if they are in memory, so painting cannot change them."""
    pixels = layers.pixels(layer)
    return pixels.copy() if isinstance(pixels, np.ndarray) else pixels
