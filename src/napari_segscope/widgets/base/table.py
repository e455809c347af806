"""Provide the results table, which sorts, copies, saves and reports clicks."""

import html
from collections.abc import Callable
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
    ColumnWidth,
    cell_format,
    fitted_widths,
    heading,
    informative_columns,
    wrapped,
)
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.parts import Note, button, row
from napari_segscope.widgets.base.paths import ask_to_save
from napari_segscope.widgets.base.wrapping import WrappingDelegate, unbreakable_parts

_Role = Qt.ItemDataRole
# A table with more rows than this scrolls.
_MAX_VISIBLE_ROWS = 12
# The width of a column of text is measured on this many rows.
_ROWS_MEASURED = 200
# This many pixels are added to the width of a column's text.
_PADDING = 14
# Text is not wrapped into a column of fewer pixels than this. The value was chosen by hand.
_MIN_TEXT_WIDTH = 70
# A row with one line of text is this many pixels high.
_ROW_HEIGHT = 22
# However high the rows are, the table has room for this many without scrolling.
_MIN_VISIBLE_ROWS = 5
# The column with this name is shown under each row if it does not fit beside the others.
_NOTE = "note"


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
        return {
            name: self.frame.iat[position, column] for column, name in enumerate(self.frame.columns)
        }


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
        self._delegate = WrappingDelegate(self.view)
        rows = self.view.verticalHeader()
        columns = self.view.horizontalHeader()
        assert rows is not None
        assert columns is not None
        self._rows = rows
        self._columns = columns
        self._rows.hide()
        self._columns.setResizeContentsPrecision(50)
        self._columns.setStyleSheet("QHeaderView::section { padding: 2px 4px }")
        self._widths: dict[str, ColumnWidth] = {}
        """These are the widths that the informative columns need, by column name."""
        self._scrolls_sideways = False
        self._has_wrapped_text = False
        self.n_first_columns = FIRST_COLUMNS
        """This many columns from the left matter most. Text is wrapped to fit them in."""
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
        scroll_bar: Any = self.view.verticalScrollBar()
        scroll_bar.valueChanged.connect(self._fit_visible_rows)
        self._columns.sortIndicatorChanged.connect(self._fit_height)
        self.view.clicked.connect(self._on_click)
        self.view.activated.connect(self._on_click)
        self.view.copy_asked.connect(self._copy_selection)
        self.hide()

    @property
    def frame(self) -> pd.DataFrame:
        """Return the table in the order shown. While it is blank, it has no rows."""
        return self._model.frame[:0] if self._model.is_blank else self._model.frame

    def show_frame(
        self, frame: pd.DataFrame, decorate: Any = None, row_height: int = _ROW_HEIGHT
    ) -> None:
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
        self._widths = {name: self._measure_column(name) for name in informative_columns(frame)}
        self.note.say("")
        self.show()
        self._fit_columns()
        self.shown.emit()

    def _measure_column(self, name: str) -> ColumnWidth:
        """Return the widths that a column needs for its heading and for a sample of its cells."""
        position = list(self._model.frame).index(name)
        cells = self._model.frame[name]
        is_numeric = pd.api.types.is_any_real_numeric_dtype(cells)
        if is_numeric:
            cells = pd.Series([*cells[:_MAX_VISIBLE_ROWS], cells.min(), cells.max()], dtype=object)
        texts = list(map(self._model.formats[position], cells[:_ROWS_MEASURED]))
        heading_lines = self._model.headings[position].splitlines()
        natural = self._text_width([*heading_lines, *texts])
        if position == 0:
            # Only the view knows the width of a colour swatch or a thumbnail.
            natural = max(natural, self.view.sizeHintForColumn(0))
        if is_numeric:
            return ColumnWidth(natural, natural)
        parts = [part for text in texts for part in unbreakable_parts(text)]
        narrowest = max(self._text_width([*heading_lines, *parts]), _MIN_TEXT_WIDTH)
        return ColumnWidth(min(narrowest, natural), natural)

    def _text_width(self, texts: list[str]) -> int:
        widths = map(self.view.fontMetrics().horizontalAdvance, set(texts))
        return int(max(widths, default=0)) + _PADDING

    def _fit_columns(self, *_: object) -> None:
        """Share out the width among as many columns from the left as fit."""
        names = list(self._model.frame)
        available = self.view.viewport().width()
        natural_widths = {name: column.natural for name, column in self._widths.items()}
        columns = dict(self._widths)
        if sum(natural_widths.values()) > available:
            columns.pop(_NOTE, None)
        widths = fitted_widths(columns, available, self.n_first_columns)
        n_more = len(columns) - len(widths)
        self.more.setText(f"Show {n_more} more {'column' if n_more == 1 else 'columns'}")
        self.more.setVisible(n_more > 0)
        self._scrolls_sideways = n_more > 0 and self.more.isChecked()
        if self._scrolls_sideways:
            widths = {name: min(width, available) for name, width in natural_widths.items()}
        is_note_below = _NOTE in self._widths and _NOTE not in widths
        self._delegate.note_column = names.index(_NOTE) if is_note_below else None
        is_narrowed = any(width < natural_widths[name] for name, width in widths.items())
        self._has_wrapped_text = is_note_below or is_narrowed
        for position, name in enumerate(names):
            self.view.setColumnHidden(position, name not in widths)
            if name in widths:
                self.view.setColumnWidth(position, widths[name])
        self._fit_height()

    def _fit_height(self, *_: object) -> None:
        """Make the view as high as its first rows, up to a limit."""
        n_rows = min(len(self._model.frame), _MAX_VISIBLE_ROWS + 1)
        height = sum(self._fit_row(position) for position in range(n_rows))
        self._fit_visible_rows()
        usual_row = self._rows.defaultSectionSize()
        height = min(height, max(_MAX_VISIBLE_ROWS * _ROW_HEIGHT, _MIN_VISIBLE_ROWS * usual_row))
        height += self._columns.sizeHint().height() + 2 * self.view.frameWidth()
        if self._scrolls_sideways:
            height += self.view.horizontalScrollBar().sizeHint().height()
        self.view.setFixedHeight(height)

    def _fit_visible_rows(self, *_: object) -> None:
        """Fit only the rows in view to their text, since a table may have a million rows."""
        first = max(self.view.rowAt(0), 0)
        stop = min(first + _MAX_VISIBLE_ROWS + 1, len(self._model.frame))
        for position in range(first, stop):
            self._fit_row(position)

    def _fit_row(self, position: int) -> int:
        """Make a row high enough for its wrapped text and its note, and return that height."""
        height = self._rows.defaultSectionSize()
        if self._has_wrapped_text:
            height = max(height, self.view.sizeHintForRow(position))
        self.view.setRowHeight(position, height)
        return int(height)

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
        self._delegate.note_column = None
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
