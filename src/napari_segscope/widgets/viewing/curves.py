"""Time curves of a 4D scan: the value under the crosshair, and the mean of each label."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from napari.layers import Image, Labels
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_segscope.geometry.grids import align
from napari_segscope.io.tables import write_table
from napari_segscope.measure.time_course import mean_over_time
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.class_style import class_names, colour_of
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scans import is_scan, snapshot
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, button
from napari_segscope.widgets.base.paths import ask_to_save
from napari_segscope.widgets.base.plot import Plot
from napari_segscope.widgets.base.progress_dialog import run_with_progress
from napari_segscope.widgets.base.worker import Worker
from napari_segscope.widgets.viewing.drawing import AMBER
from napari_segscope.widgets.viewing.readout import voxel_at

CROSSHAIR = "crosshair"

# The plot is this many screen pixels high.
_PLOT_HEIGHT = 130
# The plot is drawn once the view has stood still for this long, so that scrolling never waits.
_SETTLE_MS = 80
# More curves than this cannot be told apart in the plot. The saved table has all of them.
_MAX_CURVES = 12
# The legend is left out if there are more curves than this.
_MAX_LEGEND_ENTRIES = 6
# Names in the legend are cut to this many characters.
_MAX_NAME_LENGTH = 10
_LEGEND_ABOVE: dict[str, Any] = {
    "loc": "lower right",
    "bbox_to_anchor": (1, 1),
    "ncols": 3,
    "fontsize": 7,
    "handlelength": 1.2,
    "handletextpad": 0.3,
    "columnspacing": 0.6,
    "labelspacing": 0.1,
    "borderpad": 0,
    "borderaxespad": 0.1,
}


class Curves(QWidget):
    """A plot that follows the crosshair and every edit. A click on it goes to that frame."""

    def __init__(self, dock: DockWidget, note: Note) -> None:
        super().__init__()
        self._viewer = dock.viewer
        self._note = note
        self._series: Image | None = None
        self._labels: Labels | None = None
        self._means = pd.DataFrame()
        self._connections = ExitStack()
        self._worker = Worker(self)
        self._worker.failed.connect(note.explain)
        self._redraw_soon = single_shot(self, self._redraw, _SETTLE_MS)
        self._average_soon = single_shot(self, self._average, _SETTLE_MS)
        self.plot = Plot(dock, _PLOT_HEIGHT)
        self.plot.clicked.connect(self._go_to)
        self.save_button = button("Save curves…", self._save, "A row for each frame, as CSV.")
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        column.addWidget(self.plot)
        column.addWidget(self.save_button)
        self.plot.show()
        dock.listen(dock.viewer.dims.events.point, self._outdate_plot)
        dock.on_close(lambda: self.follow(None))

    @property
    def busy(self) -> bool:
        """Whether the plot is still to catch up."""
        return self._worker.busy or self._average_soon.isActive() or self._redraw_soon.isActive()

    def follow(self, series: Image | None) -> None:
        """Plot this series, with the means of the topmost visible labels on it."""
        self.setVisible(series is not None)
        labels = None if series is None else self._labels_on(series)
        if series is self._series and labels is self._labels:
            return
        self._series = series
        self._labels = labels
        self._connections.close()
        for layer in filter(None, (series, labels)):
            tracker = tracker_of(layer)
            for signal in (tracker.edited, tracker.moved, tracker.restyled):
                signal.connect(self._outdate_means)
                self._connections.callback(signal.disconnect, self._outdate_means)
        self._outdate_means()

    def table(self, means: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return a row for each frame, with its time, the crosshair's value and the label means."""
        series = self._series
        assert series is not None
        frames = np.arange(len(series.data))
        table = pd.DataFrame({"frame": frames})
        seconds = record_of(series).frame_seconds
        if seconds:
            table["seconds"] = frames * seconds
        voxel = voxel_at(series, self._viewer.dims.point)
        if voxel is not None:
            array, index = voxel
            table[CROSSHAIR] = np.asarray(array[:, *index[1:]], float)
        means = self._means if means is None else means
        return pd.concat([table, means.rename(columns=self._name_of)], axis=1)

    def _labels_on(self, series: Image) -> Labels | None:
        for layer in reversed(self._viewer.layers):
            if not isinstance(layer, Labels) or not layer.visible or layer.ndim < 3:
                continue
            is_auxiliary = record_of(layer).is_overlay or lineage.is_scribbles(layer)
            if not is_auxiliary and (is_scan(layer) or lineage.shares_grid(layer, series)):
                return layer
        return None

    def _name_of(self, label: Any) -> str:
        assert self._labels is not None
        return str(class_names(self._labels).get(label) or f"label {label}")

    def _outdate_plot(self) -> None:
        if self._series is not None:
            self._redraw_soon.start()

    def _outdate_means(self) -> None:
        self._worker.cancel()
        self._means = pd.DataFrame()
        self._average_soon.start()

    def _mean_job(self) -> "partial[pd.DataFrame]":
        """Read the layers now, and return a function that computes the means on any thread."""
        assert self._series is not None
        assert self._labels is not None
        return partial(_means_of, snapshot(self._series), snapshot(self._labels, self._series))

    def _average(self) -> None:
        self._redraw()
        if self._labels is not None:
            with reporting(self._note):
                self._worker.start(self._mean_job(), self._show_means)

    def _show_means(self, means: pd.DataFrame) -> None:
        self._means = means
        self._redraw()

    def _redraw(self) -> None:
        self.plot.draw(self._paint)

    def _paint(self, axes: Axes) -> None:
        series = self._series
        if series is None or series not in self._viewer.layers:
            return
        table = self.table()
        unit = "seconds" if "seconds" in table else "frame"
        times = table[unit].to_numpy()
        lines = []
        names = []
        if CROSSHAIR in table:
            lines += axes.plot(times, table[CROSSHAIR], color=AMBER, linewidth=1, linestyle="--")
            names.append(CROSSHAIR)
        for label in list(self._means)[:_MAX_CURVES]:
            assert self._labels is not None
            colour = np.divide(colour_of(self._labels, int(str(label))), 255)
            lines += axes.plot(times, self._means[label], color=colour, linewidth=1.2)
            names.append(self._name_of(label))
        frame = round(series.world_to_data(self._viewer.dims.point)[0])
        axes.axvline(times[np.clip(frame, 0, len(times) - 1)], color="gray", linewidth=0.8)
        n_labels = self._means.shape[1]
        left_out = f" ({_MAX_CURVES} of {n_labels} labels)" if n_labels > _MAX_CURVES else ""
        axes.set_xlabel(unit + left_out, labelpad=0)
        axes.set_ylabel(record_of(series).value_unit, labelpad=0)
        if 0 < len(lines) <= _MAX_LEGEND_ENTRIES:
            short = [name[:_MAX_NAME_LENGTH] for name in names]
            axes.legend(lines, short, **_LEGEND_ABOVE)

    def _go_to(self, time: float, _: float) -> None:
        if self._series is not None:
            frame = round(time / (record_of(self._series).frame_seconds or 1))
            dims = self._viewer.dims
            dims.set_point(dims.ndim - 4, self._series.data_to_world((frame, 0, 0, 0))[0])

    def _save(self) -> None:
        with reporting(self._note):
            means = pd.DataFrame() if self._labels is None else run_with_progress(self._mean_job())
            table = self.table(means)
            path = ask_to_save(self, "Save curves", "curves.csv", self._series)
            if path:
                write_table(path, table)
                self._note.say(f"Saved {path.name} in {path.parent}.")


def _means_of(read_series: Any, read_labels: Any) -> pd.DataFrame:
    """Return the mean of each label in each frame, measured on the grid of the series' file."""
    series = read_series()
    labels = read_labels()
    grid = series if labels.stack_axis is not None else replace(series, data=series.data[0])
    aligned = np.asarray(align(labels, grid, is_labels=True).data)
    means = mean_over_time(series.data, aligned)
    if aligned.ndim < series.data.ndim:
        return means
    # A label that is drawn on only one frame is measured at the same place in every frame.
    is_drawn = means.notna()
    frame_of_label = is_drawn.loc[:, is_drawn.sum() == 1].idxmax()
    for frame in frame_of_label.unique():
        labels_of_frame = frame_of_label.index[frame_of_label == frame]
        means[labels_of_frame] = mean_over_time(series.data, aligned[frame])[labels_of_frame]
    return means
