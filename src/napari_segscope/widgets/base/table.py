"""Provide the results table, which sorts, copies, saves and reports clicks."""

import html
from collections.abc import Callable
from itertools import islice
from numbers import Integral, Real
from typing import Any

import pandas as pd
from napari.layers import Labels, Layer
from psygnal import Signal
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QColor, QKeySequence
from qtpy.QtWidgets import QApplication, QCheckBox, QTableView, QVBoxLayout, QWidget

from napari_segscope import io
from napari_segscope.measure.columns import convert_units
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.class_style import colour_of
from napari_segscope.widgets.base.columns import (
    FIRST_COLUMNS,
    cell_format,
    count_fitting,
    heading,
    informative_columns,
    wrapped,
)
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.parts import Note, button, row
from napari_segscope.widgets.base.paths import ask_to_save

_Role = Qt.ItemDataRole
# A table with more rows than this scrolls.
_MAX_VISIBLE_ROWS = 12
# The width of a column of text is measured on this many rows.
_ROWS_MEASURED = 200
# This many pixels are added to the width of a column's text.
_PADDING = 14
_TEXT_WIDTH = 100
"""A longer text is cut short, rather than pushing one of the first columns out."""
_LEAST_TEXT_WIDTH = 60
"""Where even that is too much, it is cut down to this."""


class _Model(QAbstractTableModel):
    """The model formats only the cells in view, so the number of rows does not matter."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.frame = pd.DataFrame()
        self.decorate: Any = None
        self.is_blank = False
        self.headings: list[str] = []
        self.formats: list[Callable[[object], str]] = []

    def replace(self, frame: pd.DataFrame, is_blank: bool = False) -> None:
        self.beginResetModel()
        self.frame = frame
        self.is_blank = is_blank
        self.endResetModel()

    def rowCount(self, parent: Any = None) -> int:
        return len(self.frame)

    def columnCount(self, parent: Any = None) -> int:
        return len(self.frame.columns)

    def data(self, index: Any, role: int = _Role.DisplayRole) -> Any:
        if role == _Role.DisplayRole and self.is_blank:
            return "…"
        if role == _Role.DisplayRole:
            return self.formats[index.column()](self.frame.iat[index.row(), index.column()])
        if role == _Role.ToolTipRole and not self.is_blank:
            cell = self.frame.iat[index.row(), index.column()]
            return f"<p>{html.escape(cell)}</p>" if isinstance(cell, str) and cell else None
        if role == _Role.TextAlignmentRole:
            number = isinstance(self.frame.iat[index.row(), index.column()], Real)
            side = Qt.AlignmentFlag.AlignRight if number else Qt.AlignmentFlag.AlignLeft
            return side | Qt.AlignmentFlag.AlignVCenter
        if role == _Role.DecorationRole and index.column() == 0 and self.decorate:
            return self.decorate(self.row(index.row()))
        return None

    def headerData(self, section: int, orientation: Any, role: int = _Role.DisplayRole) -> Any:
        if role == _Role.DisplayRole and orientation == Qt.Orientation.Horizontal:
            return self.headings[section]
        return None

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        if 0 <= column < len(self.frame.columns):
            is_ascending = order == Qt.SortOrder.AscendingOrder
            name = self.frame.columns[column]
            self.replace(
                self.frame.sort_values(name, ascending=is_ascending, kind="stable"), self.is_blank
            )

    def row(self, position: int) -> dict[str, Any]:
        # The row is read cell by cell, since reading it whole would turn large labels into floats.
        return {name: self.frame.iat[position, at] for at, name in enumerate(self.frame.columns)}


class _View(QTableView):
    copy_asked = Signal()
    resized = Signal()

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self.resized.emit()

    def keyPressEvent(self, event: Any) -> None:
        if event.matches(QKeySequence.StandardKey.Copy):
            self.copy_asked.emit()
        else:
            super().keyPressEvent(event)


class Table(QWidget):
    """A table shows as many columns of a DataFrame as fit, and exports all. It starts hidden."""

    row_chosen = Signal(dict)
    """This signal carries the clicked row's values by column name, however the rows are sorted."""
    about_to_export = Signal()
    """This signal gives listeners a last chance to `blank` a table that is out of date."""
    blanked = Signal()
    shown = Signal()

    def __init__(self, file_name: str = "table.csv") -> None:
        super().__init__()
        self.file_name = file_name
        self.layer: Labels | None = None
        """The table describes this Labels layer, if any."""
        self._model = _Model(self)
        self.view: Any = _View()
        self.view.setModel(self._model)
        self.view.setSortingEnabled(True)
        self.view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.view.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.view.setShowGrid(False)
        self.view.setWordWrap(False)
        rows = self.view.verticalHeader()
        columns = self.view.horizontalHeader()
        assert rows is not None
        assert columns is not None
        self._rows = rows
        self._columns = columns
        self._rows.hide()
        self._columns.setResizeContentsPrecision(50)
        self._columns.setStyleSheet("QHeaderView::section { padding: 2px 4px }")
        self._widths: dict[int, int] = {}
        """These are the widths, in pixels, that the informative columns need, by column index."""
        self.n_first_columns = FIRST_COLUMNS
        """How many columns from the left the table is read for. Texts are cut to fit them in."""
        self.caption = Note()
        self.note = Note()
        self.more = QCheckBox()
        self.more.setToolTip("Scroll sideways to them. Copy and Save always give every column.")
        self.buttons: Any = row(button("Save table…", self._save), button("Copy table", self.copy))
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.caption)
        column.addWidget(self.view)
        column.addWidget(self.more)
        column.addWidget(self.buttons)
        column.addWidget(self.note)

        self.more.toggled.connect(self._fit_columns)
        self.view.resized.connect(self._fit_columns)
        self.view.clicked.connect(self._on_click)
        self.view.activated.connect(self._on_click)
        self.view.copy_asked.connect(self._copy_selection)
        self.hide()

    @property
    def frame(self) -> pd.DataFrame:
        """Return the table in the order shown. While it is blank, it has no rows."""
        return self._model.frame[:0] if self._model.is_blank else self._model.frame

    def show_frame(self, frame: pd.DataFrame, decorate: Any = None, row_height: int = 22) -> None:
        """Show a table. `decorate(row)` may give a QColor or QPixmap for a row's first cell."""
        self._model.decorate = decorate
        is_update = self._model.is_blank and list(frame) == list(self._model.frame)
        if not is_update:
            self._columns.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self._model.headings = [wrapped(heading(frame, name)) for name in frame.columns]
        self._model.formats = [cell_format(frame[name]) for name in frame]
        self._model.replace(frame)
        self._model.sort(self._columns.sortIndicatorSection(), self._columns.sortIndicatorOrder())
        self._rows.setDefaultSectionSize(row_height)
        self._widths = {
            at: self._needed_width(at) for at in map(list(frame).index, informative_columns(frame))
        }
        self.note.say("")
        self.show()
        self._fit_columns()
        self.shown.emit()

    def _needed_width(self, column: int) -> int:
        cells = self._model.frame.iloc[:, column]
        texts = self._model.headings[column].splitlines()
        if pd.api.types.is_any_real_numeric_dtype(cells):
            cells = pd.Series([*cells[:_MAX_VISIBLE_ROWS], cells.min(), cells.max()], dtype=object)
        texts += map(self._model.formats[column], cells[:_ROWS_MEASURED])
        width = max(map(self.view.fontMetrics().horizontalAdvance, texts), default=0) + _PADDING
        return int(max(width, self.view.sizeHintForColumn(0) if column == 0 else 0))

    def _fit_columns(self, *_: object) -> None:
        """Share out the width among as many columns from the left as fit."""
        frame = self._model.frame
        room = self.view.viewport().width()
        least = dict(self._widths)
        first = list(least)[: self.n_first_columns]
        texts = [at for at in least if pd.api.types.is_string_dtype(frame.iloc[:, at].dropna())]
        for text_width in _TEXT_WIDTH, _LEAST_TEXT_WIDTH:
            if sum(least[at] for at in first) > room:
                least |= {at: min(least[at], text_width) for at in texts}
        for at in first:  # a name matters more than a further column
            free = room - sum(least[each] for each in first)
            least[at] = min(self._widths[at], least[at] + max(free, 0))
        n_fitting = count_fitting({frame.columns[at]: width for at, width in least.items()}, room)
        n_more = len(least) - n_fitting
        self.more.setText(f"Show {n_more} more column{'s' * (n_more > 1)}")
        self.more.setVisible(n_more > 0)
        scrolls = n_more > 0 and self.more.isChecked()
        widths = dict(self._widths) if scrolls else dict(islice(least.items(), n_fitting))
        for at in widths:
            widths[at] += max(min(self._widths[at] - widths[at], room - sum(widths.values())), 0)
        spare = max(room - sum(widths.values()), 0) // max(len(widths), 1)
        for at in range(len(frame.columns)):
            self.view.setColumnHidden(at, at not in widths)
        for at, width in widths.items():
            self.view.setColumnWidth(at, width + spare)
        row_height = self._rows.defaultSectionSize()
        height = min(len(frame) * row_height, max(_MAX_VISIBLE_ROWS * 22, 5 * row_height))
        height += self._columns.sizeHint().height() + 2 * self.view.frameWidth()
        self.view.setFixedHeight(
            height + scrolls * self.view.horizontalScrollBar().sizeHint().height()
        )

    def blank(self) -> None:
        """Hide the numbers until the next `show_frame`, but keep the table's size in the dock."""
        self._model.replace(self._model.frame, is_blank=True)
        self.blanked.emit()

    def _is_current(self) -> bool:
        self.about_to_export.emit()
        if self._model.is_blank:
            self.note.warn("The labels have changed; try again when they have been measured.")
        return not self._model.is_blank

    def clear(self) -> None:
        """Hide the table, for example because its numbers do not describe the chosen layer."""
        self._model.replace(pd.DataFrame())
        self._widths = {}
        self.hide()

    def copy(self, frame: pd.DataFrame | None = None) -> None:
        """Put the table on the clipboard, ready for a spreadsheet."""
        clipboard: Any = QApplication.clipboard()
        if self._is_current():
            clipboard.setText(io.table_text(self.frame if frame is None else frame, "\t"))

    def _copy_selection(self) -> None:
        ranges = self.view.selectionModel().selection()
        rows = sorted(
            {row for selected in ranges for row in range(selected.top(), selected.bottom() + 1)}
        )
        self.copy(self._model.frame.iloc[rows] if rows else None)

    def _save(self) -> None:
        if not self._is_current():
            return
        with reporting(self.note):
            path = ask_to_save(self, "Save table", self.file_name, self.layer)
            if path is not None:
                io.write_table(path, self.frame)
                self.note.say(f"Saved {path.name} in {path.parent}.")

    def _on_click(self, index: QModelIndex) -> None:
        self.row_chosen.emit(self._model.row(index.row()))


def label_of_row(values: dict[str, Any]) -> int | None:
    """Return the label that a table's row describes, or None if the row has no label."""
    label = values.get("label")
    return int(label) if isinstance(label, Integral) else None


def in_units_of(layer: Layer) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a function that converts a table's sizes from millimetres to the layer's unit."""
    unit = layers.length_unit(layer)
    factor = layers.mm_per_unit(layer)
    return lambda table: convert_units(table, unit, factor) if unit else table


def swatch(layer: Labels | None, row: dict[str, Any]) -> QColor | None:
    """Return the colour in which the layer shows a row's label."""
    label = label_of_row(row)
    return None if layer is None or not label else QColor(*colour_of(layer, label))
