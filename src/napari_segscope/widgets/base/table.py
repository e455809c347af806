"""The results table: it sorts, copies, saves as CSV and says which row was clicked."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import pandas as pd
from napari.layers import Labels, Layer
from psygnal import Signal
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QColor, QKeySequence
from qtpy.QtWidgets import QApplication, QTableView, QVBoxLayout, QWidget

from napari_segscope import io
from napari_segscope.core.text import heading_text, number_text
from napari_segscope.measure.columns import in_unit
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.parts import Note, ask_to_save, button, row

_Role = Qt.ItemDataRole
_ROWS_SHOWN = 12


class _Model(QAbstractTableModel):
    """Formats only the cells in view, so the number of rows does not matter."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.frame = pd.DataFrame()
        self.decorate: Any = None
        self.is_blank = False

    def replace(self, frame: pd.DataFrame, is_blank: bool = False) -> None:
        self.beginResetModel()
        self.frame, self.is_blank = frame, is_blank
        self.endResetModel()

    def rowCount(self, parent: Any = None) -> int:
        return len(self.frame)

    def columnCount(self, parent: Any = None) -> int:
        return len(self.frame.columns)

    def data(self, index: Any, role: int = _Role.DisplayRole) -> Any:
        if role == _Role.DisplayRole and self.is_blank:
            return "…"
        if role == _Role.DisplayRole:
            return number_text(self.frame.iat[index.row(), index.column()])
        if role == _Role.TextAlignmentRole:
            number = isinstance(self.frame.iat[index.row(), index.column()], Real)
            side = Qt.AlignmentFlag.AlignRight if number else Qt.AlignmentFlag.AlignLeft
            return side | Qt.AlignmentFlag.AlignVCenter
        if role == _Role.DecorationRole and index.column() == 0 and self.decorate:
            return self.decorate(self.row(index.row()))
        return None

    def headerData(self, section: int, orientation: Any, role: int = _Role.DisplayRole) -> Any:
        if role == _Role.DisplayRole and orientation == Qt.Orientation.Horizontal:
            return heading_text(self.frame.columns[section])
        return None

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        if 0 <= column < len(self.frame.columns):
            rising = order == Qt.SortOrder.AscendingOrder
            name = self.frame.columns[column]
            self.replace(
                self.frame.sort_values(name, ascending=rising, kind="stable"), self.is_blank
            )

    def row(self, position: int) -> dict[str, Any]:
        # Cell by cell, since a row taken whole would turn large labels into floats.
        return {name: self.frame.iat[position, at] for at, name in enumerate(self.frame.columns)}


class _View(QTableView):
    copy_asked = Signal()

    def keyPressEvent(self, event: Any) -> None:
        if event.matches(QKeySequence.StandardKey.Copy):
            self.copy_asked.emit()
        else:
            super().keyPressEvent(event)


class Table(QWidget):
    """Shows a DataFrame. It stays hidden until it has one."""

    row_chosen = Signal(dict)
    """Carries the row's values by column name, whatever the order of the rows."""
    about_to_export = Signal()
    """The last chance to `blank` a table that is out of date."""
    blanked = Signal()

    def __init__(self, file_name: str = "table.csv") -> None:
        super().__init__()
        self.file_name = file_name
        self._model = _Model(self)
        self.view: Any = _View()
        self.view.setModel(self._model)
        self.view.setSortingEnabled(True)
        self.view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.view.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.view.setShowGrid(False)
        self.view.setWordWrap(False)
        rows, columns = self.view.verticalHeader(), self.view.horizontalHeader()
        assert rows is not None
        assert columns is not None
        self._rows, self._columns = rows, columns
        self._rows.hide()
        self._columns.setResizeContentsPrecision(50)
        self.caption, self.note = Note(), Note()
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.caption)
        column.addWidget(self.view)
        column.addWidget(row(button("Copy table", self.copy), button("Save as CSV…", self._save)))
        column.addWidget(self.note)

        self.view.clicked.connect(self._on_click)
        self.view.activated.connect(self._on_click)
        self.view.copy_asked.connect(self._copy_selection)
        self.hide()

    @property
    def frame(self) -> pd.DataFrame:
        """The table, in the order shown; no rows while it is blank."""
        return self._model.frame[:0] if self._model.is_blank else self._model.frame

    def show_frame(self, frame: pd.DataFrame, decorate: Any = None, row_height: int = 22) -> None:
        """Show a table. `decorate(row)` may give a QColor or QPixmap for a row's first cell."""
        self._model.decorate = decorate
        is_update = self._model.is_blank and list(frame) == list(self._model.frame)
        if not is_update:
            self._columns.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self._model.replace(frame)
        self._model.sort(self._columns.sortIndicatorSection(), self._columns.sortIndicatorOrder())
        self._rows.setDefaultSectionSize(row_height)
        self._columns.setStretchLastSection(False)  # a stretched column would not shrink
        self.view.resizeColumnsToContents()
        self._columns.setStretchLastSection(True)
        rows = min(len(frame) * row_height, max(_ROWS_SHOWN * 22, 5 * row_height))
        self.view.setFixedHeight(rows + self._columns.sizeHint().height() + 20)
        self.note.say("")
        self.show()

    def blank(self) -> None:
        """Take the numbers away until the next `show_frame`, but keep the table's place."""
        self._model.replace(self._model.frame, is_blank=True)
        self.blanked.emit()

    def _is_current(self) -> bool:
        self.about_to_export.emit()
        if self._model.is_blank:
            self.note.warn("The labels have changed; try again when they have been measured.")
        return not self._model.is_blank

    def clear(self) -> None:
        """Hide the table, as when its numbers do not describe what is chosen."""
        self._model.replace(pd.DataFrame())
        self.hide()

    def copy(self, frame: pd.DataFrame | None = None) -> None:
        """Put the table on the clipboard, ready for a spreadsheet."""
        clipboard: Any = QApplication.clipboard()
        if self._is_current():
            clipboard.setText(io.table_text(self.frame if frame is None else frame, "\t"))

    def _copy_selection(self) -> None:
        ranges = self.view.selectionModel().selection()
        rows = sorted({row for each in ranges for row in range(each.top(), each.bottom() + 1)})
        self.copy(self._model.frame.iloc[rows] if rows else None)

    def _save(self) -> None:
        if self._is_current() and (path := ask_to_save(self, "Save table", self.file_name)):
            with reporting(self.note):
                io.write_table(path, self.frame)
                self.note.say(f"Saved {path.name}.")

    def _on_click(self, index: QModelIndex) -> None:
        self.row_chosen.emit(self._model.row(index.row()))


def label_of_row(values: dict[str, Any]) -> int | None:
    """The label that a table's row is about, if it is about one."""
    label = values.get("label")
    return int(label) if isinstance(label, Integral) else None


def in_units_of(layer: Layer) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """What turns the sizes in a `Scan`'s table into the layer's unit, on any thread."""
    unit, factor = layers.length_unit(layer), layers.mm_per_unit(layer)
    return lambda table: in_unit(table, unit, factor) if unit else table


def swatch(layer: Labels | None, row: dict[str, Any]) -> QColor | None:
    """The colour in which the layer shows a row's label."""
    label = label_of_row(row)
    colour = None if layer is None or not label else layer.get_color(label)
    return None if colour is None else QColor.fromRgbF(*map(float, colour[:3]))
