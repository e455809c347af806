"""The dialog that lists the series of a DICOM folder, or the images of a file or folder."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QApplication,
    QDialog,
    QDialogButtonBox,
    QMainWindow,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
)

from napari_segscope.io.source import Source
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.parts import Note


class SeriesDialog(QDialog):
    """Opens the chosen series. The dialog is not modal, and stays open after a read error."""

    def __init__(self, found: list[Source], show: Callable[[Source], None]) -> None:
        windows = [
            window for window in QApplication.topLevelWidgets() if isinstance(window, QMainWindow)
        ]
        parent = max(windows, key=lambda window: (window.isActiveWindow(), window.isVisible()))
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Open series")
        self._found = found
        self._show = show
        self.choices = QTreeWidget()
        self.choices.setHeaderLabels(["Series", "Description", "Files", "In"])
        self.choices.setRootIsDecorated(False)
        self.choices.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.rows = [QTreeWidgetItem(self.choices, _cells(each)) for each in found]
        for column in range(self.choices.columnCount()):
            self.choices.resizeColumnToContents(column)
        largest = max(range(len(found)), key=lambda index: len(found[index].files))
        self.choices.setCurrentItem(self.rows[largest])
        self.choices.itemDoubleClicked.connect(lambda *_: self.accept())
        self.note = Note()
        buttons = QDialogButtonBox(
            QDialogButtonBox.StandardButton.Open | QDialogButtonBox.StandardButton.Cancel
        )
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        for part in (Note("Choose one or more series."), self.choices, self.note, buttons):
            layout.addWidget(part)
        self.resize(560, 320)

    def accept(self) -> None:
        """Read the selected series, and close if all of them could be read."""
        # Events are still handled while a series is read, so Open could be pressed again.
        self.setEnabled(False)
        with reporting(self.note):
            for row, series in zip(self.rows, self._found, strict=True):
                if row.isSelected():
                    self._show(series)
                    row.setSelected(False)
            super().accept()
        self.setEnabled(True)


def _cells(source: Source) -> list[str]:
    """Return the texts of a row. They are never saved, so they may include a folder's name."""
    number = "" if source.number is None else str(source.number)
    return [number, source.description, str(len(source.files) or 1), source.path.name]
